//! Records on their way into the log. They keep their order, and many can await one sync.

use std::collections::VecDeque;
use std::mem;

use ottla_protocol::{ErrorCode, Str};
use ottla_record::{BatchBuilder, Compression, Offset, ValidBatch};

use super::line::Job;
use crate::group::Access;
use crate::record::Encoded;
use crate::{Answer, Refusal, Ticket, limits};

/// Why a batch is certainly not in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteError {
    /// It would never fit.
    TooLarge,
    /// The log takes nothing for now, as on a full disk.
    Unavailable,
}

/// The records of one turn.
#[derive(Debug)]
pub(super) struct Write {
    pub(super) group: Str,
    pub(super) access: Access,
    pub(super) records: Vec<Encoded>,
    pub(super) bytes: usize,
    pub(super) then: Then,
}

#[derive(Debug)]
pub(super) enum Then {
    Nothing,
    Answer(Option<Ticket>, Answer),
    Again(Job),
}

#[derive(Debug, Default)]
pub(super) struct Writes {
    unsent: VecDeque<Write>,
    /// In the batch that is being appended.
    appending: Vec<Write>,
    /// With the offsets at which their batches end.
    uncommitted: VecDeque<(Offset, Write)>,
}

impl Writes {
    pub(super) fn push(&mut self, write: Write) {
        self.unsent.push_back(write);
    }

    pub(super) fn next_batch(&mut self, wall_ms: i64) -> Option<ValidBatch> {
        if !self.appending.is_empty() {
            return None;
        }
        let first = self.unsent.pop_front()?;
        let mut bytes = first.bytes;
        self.appending.push(first);
        while let Some(write) =
            self.unsent.pop_front_if(|write| bytes + write.bytes <= limits::SHARED_BATCH_BYTES)
        {
            bytes += write.bytes;
            self.appending.push(write);
        }
        let mut batch = BatchBuilder::new(Compression::None);
        for record in self.appending.iter().flat_map(|write| &write.records) {
            batch.push(wall_ms, Some(&record.key), record.value.as_deref(), &[]);
        }
        Some(batch.finish().expect("a write is neither empty nor too large for a batch"))
    }

    pub(super) fn place_batch(&mut self, end: Offset) {
        self.uncommitted.extend(self.appending.drain(..).map(|write| (end, write)));
    }

    pub(super) fn withdraw_batch(&mut self) -> Vec<Write> {
        mem::take(&mut self.appending)
    }

    pub(super) fn pop_committed(&mut self, committed: Offset) -> Option<Write> {
        self.uncommitted.pop_front_if(|(end, _)| *end <= committed).map(|(_, write)| write)
    }
}

impl Write {
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.records) + self.bytes
    }
}

impl WriteError {
    pub(super) fn refusal(self, access: Access) -> Refusal {
        match self {
            Self::TooLarge if access == Access::Commit => {
                ErrorCode::INVALID_COMMIT_OFFSET_SIZE.into()
            }
            Self::TooLarge => Refusal::new(
                ErrorCode::UNKNOWN_SERVER_ERROR,
                "The change to the group is too large for one batch of the coordinator's log.",
            ),
            Self::Unavailable => Refusal::new(
                ErrorCode::COORDINATOR_NOT_AVAILABLE,
                "The coordinator cannot write to its log for now.",
            ),
        }
    }
}
