//! Writes on their way into the log. They keep their order, and many can await one sync.

use std::collections::VecDeque;
use std::mem;

use ottla_record::{BatchBuilder, Compression, Marker, Offset, ValidBatch};

use super::RawRecord;
use crate::{Producer, limits};

/// The end of a transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TxnMarker {
    /// Whose transaction it ends.
    pub producer: Producer,
    /// The decision, and the epoch of the coordinator that sends it.
    pub marker: Marker,
    /// Where the decision is in that coordinator's log, by which a partition tells a late copy of
    /// the marker from the end of the producer's next transaction. `None` for an operator's marker.
    pub decided_at: Option<Offset>,
}

/// A batch for the shard's log.
#[derive(Debug)]
pub struct PendingBatch {
    /// What to append.
    pub batch: ValidBatch,
    /// The [`TxnMarker::decided_at`] of a marker.
    pub decided_at: Option<Offset>,
}

/// What is kept or lost as one, with the `continuation` that runs once it is known which.
#[derive(Debug)]
pub(super) struct Write<C> {
    pub(super) kind: WriteKind,
    pub(super) records: Vec<RawRecord>,
    pub(super) bytes: usize,
    pub(super) continuation: C,
}

/// Only plain writes share a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WriteKind {
    Plain,
    /// The records count only if this producer's transaction commits.
    Transactional(Producer),
    /// Has no records.
    Marker(TxnMarker),
}

#[derive(Debug)]
pub(super) struct PendingWrites<C> {
    unsent: VecDeque<Write<C>>,
    /// In the batch that is being appended.
    appending: Vec<Write<C>>,
    /// With the offsets at which their batches end.
    uncommitted: VecDeque<(Offset, Write<C>)>,
}

impl TxnMarker {
    /// The control batch, stamped with `wall_ms`.
    pub fn to_batch(&self, wall_ms: i64) -> ValidBatch {
        self.marker.to_batch(self.producer.id, self.producer.epoch, wall_ms)
    }
}

impl<C> PendingWrites<C> {
    pub(super) fn new() -> Self {
        Self { unsent: VecDeque::new(), appending: Vec::new(), uncommitted: VecDeque::new() }
    }

    pub(super) fn push(&mut self, write: Write<C>) {
        self.unsent.push_back(write);
    }

    /// `None` until the last batch has been appended or refused.
    pub(super) fn next_batch(&mut self, wall_ms: i64) -> Option<PendingBatch> {
        if !self.appending.is_empty() {
            return None;
        }
        let first = self.unsent.pop_front()?;
        let (kind, mut bytes) = (first.kind, first.bytes);
        self.appending.push(first);
        let mut batch = BatchBuilder::new(Compression::None);
        match kind {
            WriteKind::Marker(marker @ TxnMarker { decided_at, .. }) => {
                return Some(PendingBatch { batch: marker.to_batch(wall_ms), decided_at });
            }
            WriteKind::Transactional(by) => batch = batch.on_behalf_of(by.id, by.epoch),
            WriteKind::Plain => {
                while let Some(write) = self.unsent.pop_front_if(|write| {
                    write.kind == WriteKind::Plain
                        && bytes + write.bytes <= limits::SHARED_BATCH_BYTES
                }) {
                    bytes += write.bytes;
                    self.appending.push(write);
                }
            }
        }
        for record in self.appending.iter().flat_map(|write| &write.records) {
            record.push_to(&mut batch, wall_ms);
        }
        let batch = batch.finish().expect("a write is neither empty nor too large for a batch");
        Some(PendingBatch { batch, decided_at: None })
    }

    /// The last batch is in the log, and ends at `end`.
    pub(super) fn on_appended(&mut self, end: Offset) {
        self.uncommitted.extend(self.appending.drain(..).map(|write| (end, write)));
    }

    /// Gives back the writes of the last batch, which the log has refused.
    pub(super) fn take_refused(&mut self) -> Vec<Write<C>> {
        mem::take(&mut self.appending)
    }

    /// The oldest write below `high_watermark`, with the offset at which its batch ends.
    pub(super) fn pop_committed(&mut self, high_watermark: Offset) -> Option<(Offset, Write<C>)> {
        self.uncommitted.pop_front_if(|(end, _)| *end <= high_watermark)
    }
}

impl<C> Write<C> {
    pub(super) fn held_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.records) + self.bytes
    }
}
