//! What a round knows of keys: in memory if they fit, and otherwise by way of the disk.

use std::ops::Range;

use ottla_record::Record;

use super::offset_map::{KeyHasher, OffsetMap};
use super::spill::{KeySpill, RecordSet};
use crate::Offset;

#[derive(Debug)]
pub(super) enum Keys {
    /// The latest offset of each key that is new since the last round.
    InMemory(KeyHasher, OffsetMap),
    /// The keys of all records, on their way through the disk.
    Spilling(KeySpill),
    /// What came of that.
    Superseded(RecordSet),
}

impl Keys {
    pub(super) fn in_memory(offsets: &Range<Offset>, max_bytes: usize) -> Self {
        let keys = (offsets.end - offsets.start) as u64;
        Self::InMemory(KeyHasher::default(), OffsetMap::new(keys, max_bytes))
    }

    /// Whether a later record has this one's key. `number` counts the round's records before it.
    pub(super) fn supersede(&self, key: &[u8], record: &Record<'_>, number: u64) -> bool {
        match self {
            Self::InMemory(hasher, latest) => {
                latest.supersedes(hasher.hash(key), record.offset().get() as u64)
            }
            Self::Superseded(records) => records.contains(number),
            Self::Spilling(_) => unreachable!("a spill is resolved before anything is copied"),
        }
    }
}
