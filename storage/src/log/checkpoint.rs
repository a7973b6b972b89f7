//! Checkpoints, which bound how much recovery has to read.

use super::chore::{Outcome, Task};
use super::state::State;
use super::{Chore, Log, Shared, SyncTicket};
use crate::error::Result;
use crate::folder::Generation;
use crate::segment::{Span, StoredSegment};
use crate::{Offset, lock};

/// Scanning this much takes recovery a fraction of a second.
const CHECKPOINT_AFTER_BYTES: u64 = 128 << 20;

/// How far the log has moved on from its last checkpoint.
#[derive(Debug, Default)]
pub(super) struct Progress {
    changes: u64,
    changes_written: u64,
    begun: u64,
    bytes_since_begun: u64,
    rolled_since_begun: bool,
}

impl Progress {
    pub(super) fn note_change(&mut self) {
        self.changes += 1;
    }

    pub(super) fn note_bytes(&mut self, bytes: usize) {
        self.note_change();
        self.bytes_since_begun += bytes as u64;
    }

    pub(super) fn note_roll(&mut self) {
        self.note_change();
        self.rolled_since_begun = true;
    }

    pub(super) fn note_written(&mut self, changes: u64) {
        self.changes_written = self.changes_written.max(changes);
    }
}

/// The log at one moment, on its way to the disk.
#[derive(Debug)]
pub(super) struct Checkpoint {
    number: u64,
    changes: u64,
    ticket: SyncTicket,
    spans: Vec<Span>,
    /// Its segments are filled in as their indexes are stored.
    state: State,
}

impl Log {
    /// Whether the log has rolled, or grown by 128 MiB, since the last checkpoint began.
    pub fn wants_checkpoint(&self) -> bool {
        let progress = &self.checkpoints;
        progress.rolled_since_begun || progress.bytes_since_begun >= CHECKPOINT_AFTER_BYTES
    }

    /// A chore that syncs the log as it is now and stores its indexes, producers and epochs, so
    /// that recovery starts from here. `None` if nothing has changed since the last one finished.
    pub fn begin_checkpoint(&mut self) -> Option<Chore> {
        let has_changed = self.checkpoints.changes > self.checkpoints.changes_written
            || self.spans.iter().any(|span| span.segment.has_rebuilt_indexes());
        has_changed.then(|| self.checkpoint_chore(self.start))
    }

    /// Begins, runs and finishes a checkpoint. Blocks. Call it before closing a log, so that
    /// opening it again reads almost nothing.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.begin_checkpoint().map_or(Ok(()), |chore| self.run_now(chore))
    }

    /// A checkpoint of the log from `start` on.
    pub(super) fn checkpoint_chore(&mut self, start: Offset) -> Chore {
        let progress = &mut self.checkpoints;
        progress.begun += 1;
        (progress.bytes_since_begun, progress.rolled_since_begun) = (0, false);
        let mut epochs = self.epochs.clone();
        epochs.delete_before(start);
        let producers = self.producers.clone();
        self.chore(Task::Checkpoint(Box::new(Checkpoint {
            number: self.checkpoints.begun,
            changes: self.checkpoints.changes,
            ticket: self.ticket(),
            spans: self.spans[self.span_index(start)..].to_vec(),
            state: State { id: self.id, start, segments: Vec::new(), epochs, producers },
        })))
    }
}

impl Checkpoint {
    pub(super) fn write(self, shared: &Shared, generation: Generation) -> Result<Outcome> {
        let Self { number, changes, ticket, spans, mut state } = self;
        drop(ticket.sync()?);

        let Some(_entered) = shared.dir.enter(generation)? else { return Ok(Outcome::Nothing) };
        let mut newest = lock(&shared.newest_checkpoint);
        if number < *newest {
            // It would bring back an older start offset, and name segments that are gone.
            return Ok(Outcome::Nothing);
        }
        *newest = number;
        for (i, Span { segment, extent }) in spans.iter().enumerate() {
            state.segments.push(StoredSegment {
                extent: *extent,
                indexes: segment.store_indexes(extent, i + 1 < spans.len())?,
                has_snapshot: segment.store_snapshot()?,
            });
        }
        state.replace(&shared.dir)?;
        Ok(Outcome::Checkpointed { changes })
    }
}
