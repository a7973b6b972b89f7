//! Records on their way into the log. They keep their order, and many can await one sync.

use std::collections::VecDeque;
use std::mem;

use ottla_protocol::ErrorCode;
use ottla_record::{BatchBuilder, Compression, Marker, Offset, ValidBatch};

use crate::record::Encoded;
use crate::transaction::Producer;
use crate::{Refusal, limits};

/// Why a batch is certainly not in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteError {
    /// It would never fit.
    TooLarge,
    /// The log takes nothing for now, as on a full disk.
    Unavailable,
    /// It belongs to a transaction that is over.
    Fenced(ErrorCode),
}

/// What is kept or lost as one, and the `purpose` that is served once it is known which.
#[derive(Debug)]
pub(crate) struct Write<T> {
    pub(crate) kind: Kind,
    pub(crate) records: Vec<Encoded>,
    pub(crate) bytes: usize,
    pub(crate) purpose: T,
}

/// Only plain writes share a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Plain,
    /// The records count only if this producer's transaction commits.
    Pending(Producer),
    /// It has no records, and ends that transaction.
    Marker(Producer, Marker),
}

#[derive(Debug)]
pub(crate) struct Writes<T> {
    unsent: VecDeque<Write<T>>,
    /// In the batch that is being appended.
    appending: Vec<Write<T>>,
    /// With the offsets at which their batches end.
    uncommitted: VecDeque<(Offset, Write<T>)>,
}

impl<T> Writes<T> {
    pub(crate) fn new() -> Self {
        Self { unsent: VecDeque::new(), appending: Vec::new(), uncommitted: VecDeque::new() }
    }

    pub(crate) fn push(&mut self, write: Write<T>) {
        self.unsent.push_back(write);
    }

    pub(crate) fn next_batch(&mut self, wall_ms: i64) -> Option<ValidBatch> {
        if !self.appending.is_empty() {
            return None;
        }
        let first = self.unsent.pop_front()?;
        let (kind, mut bytes) = (first.kind, first.bytes);
        self.appending.push(first);
        let mut batch = BatchBuilder::new(Compression::None);
        match kind {
            Kind::Marker(by, marker) => return Some(marker.to_batch(by.id, by.epoch, wall_ms)),
            Kind::Pending(by) => batch = batch.on_behalf_of(by.id, by.epoch),
            Kind::Plain => {
                while let Some(write) = self.unsent.pop_front_if(|write| {
                    write.kind == Kind::Plain && bytes + write.bytes <= limits::SHARED_BATCH_BYTES
                }) {
                    bytes += write.bytes;
                    self.appending.push(write);
                }
            }
        }
        for record in self.appending.iter().flat_map(|write| &write.records) {
            record.push_to(&mut batch, wall_ms);
        }
        Some(batch.finish().expect("a write is neither empty nor too large for a batch"))
    }

    pub(crate) fn place_batch(&mut self, end: Offset) {
        self.uncommitted.extend(self.appending.drain(..).map(|write| (end, write)));
    }

    pub(crate) fn withdraw_batch(&mut self) -> Vec<Write<T>> {
        mem::take(&mut self.appending)
    }

    /// Also gives the offset at which its batch ends.
    pub(crate) fn pop_committed(&mut self, committed: Offset) -> Option<(Offset, Write<T>)> {
        self.uncommitted.pop_front_if(|(end, _)| *end <= committed)
    }
}

impl<T> Write<T> {
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.records) + self.bytes
    }
}

impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::TooLarge => Self::new(
                ErrorCode::UNKNOWN_SERVER_ERROR,
                "The change is too large for one batch of the coordinator's log.",
            ),
            WriteError::Unavailable => Self::new(
                ErrorCode::COORDINATOR_NOT_AVAILABLE,
                "The coordinator cannot write to its log for now.",
            ),
            WriteError::Fenced(code) => code.into(),
        }
    }
}
