//! The producer table as it stood at a segment's base. A truncation replays from there.

use super::{FileKind, SCAN_WINDOW, Segment, Span};
use crate::disk::Blocking;
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::lock;
use crate::producers::ProducerTable;

const ENVELOPE: Envelope = Envelope { magic: *b"OTPR", version: 1 };
/// A rebuild forgets the longest idle of more producers than this, which is twice what a log keeps.
const MAX_REBUILT_PRODUCERS: usize = 200_000;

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

    /// Like [`Self::load_snapshot`], but a damaged one is rebuilt from the `previous` segment.
    pub(crate) fn load_or_replay_snapshot(&self, previous: Option<&Span>) -> Result<ProducerTable> {
        // Compaction removes batches that a replay would need.
        match (self.load_snapshot(), previous.filter(|it| it.extent.rewrite.is_none())) {
            (Err(error), Some(previous)) if error.kind() == ErrorKind::Damaged => {
                producers_at_end(previous)
            }
            (outcome, _) => outcome,
        }
    }

    /// Whether its snapshot has a file, which the disk does not hold whole.
    pub(crate) fn is_snapshot_damaged(&self) -> Result<bool> {
        let path = self.path(FileKind::ProducerSnapshot);
        let is_stored = matches!(*lock(&self.snapshot), Snapshot::Stored);
        Ok(is_stored && !self.file.dir().data_dir().is_sound_on_disk(&path)?)
    }
}

fn producers_at_end(span: &Span) -> Result<ProducerTable> {
    let mut producers = span.segment.load_snapshot()?;
    let mut cursor = span.cursor(SCAN_WINDOW, Blocking::Allowed)?;
    while let Some(header) = cursor.verified_header()? {
        producers.record(&header, cursor.marker(&header)?, 0);
        if producers.idle_count() > MAX_REBUILT_PRODUCERS {
            producers.evict(MAX_REBUILT_PRODUCERS / 2, i64::MAX);
        }
        cursor.skip(&header);
    }
    Ok(producers)
}
