//! The producer table as it stood at a segment's base. A truncation replays from there.

use super::{FileKind, Segment};
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::lock;
use crate::producers::ProducerTable;

const ENVELOPE: Envelope = Envelope { magic: *b"OTPR", version: 1 };

#[derive(Clone, Debug)]
pub(super) enum Snapshot {
    NoProducers,
    /// Encoded, and waiting for a checkpoint.
    Pending(Vec<u8>),
    Stored,
}

impl Segment {
    /// Called once, as the segment joins its log.
    pub(crate) fn set_snapshot(&self, producers: &ProducerTable) {
        if !producers.is_empty() {
            let mut encoded = Vec::new();
            producers.encode(&mut encoded);
            *lock(&self.snapshot) = Snapshot::Pending(encoded);
        }
    }

    /// Like [`Self::set_snapshot`] and [`Self::store_snapshot`], for a segment that takes the place
    /// of one with the same base. A crash must not leave that one with half a file.
    pub(crate) fn replace_snapshot(&self, producers: &ProducerTable) -> Result<()> {
        if !producers.is_empty() {
            let (dir, mut encoded) = (self.file.dir(), Vec::new());
            producers.encode(&mut encoded);
            dir.data_dir().replace_file(
                &self.path(FileKind::ProducerSnapshot),
                ENVELOPE,
                &encoded,
            )?;
            dir.sync()?;
            *lock(&self.snapshot) = Snapshot::Stored;
        }
        Ok(())
    }

    /// Makes the snapshot durable. Returns whether the segment has one.
    pub(crate) fn store_snapshot(&self) -> Result<bool> {
        let mut snapshot = lock(&self.snapshot);
        if let Snapshot::Pending(encoded) = &*snapshot {
            let dir = self.file.dir();
            dir.data_dir().write_file(&self.path(FileKind::ProducerSnapshot), ENVELOPE, encoded)?;
            // The name must be durable before a state that relies on it can be.
            dir.sync()?;
            *snapshot = Snapshot::Stored;
        }
        Ok(matches!(*snapshot, Snapshot::Stored))
    }

    pub(crate) fn load_snapshot(&self) -> Result<ProducerTable> {
        let path = self.path(FileKind::ProducerSnapshot);
        let snapshot = lock(&self.snapshot).clone();
        let encoded = match snapshot {
            Snapshot::NoProducers => return Ok(ProducerTable::default()),
            Snapshot::Pending(encoded) => encoded,
            Snapshot::Stored => (self.file.dir().data_dir().read_file(&path, ENVELOPE)?)
                .ok_or_else(|| Error::damaged(&path, "it is missing"))?,
        };
        ProducerTable::decode(&mut &encoded[..]).map_err(|error| Error::damaged(&path, error))
    }
}
