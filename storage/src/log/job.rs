//! I/O jobs: blocking work that a log hands out, to be done while it is unlocked.
//!
//! Any number of jobs may run at once, late, or never. Each checks for itself that it is still
//! wanted, and so does [`Log::finish`].

use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::{Log, Shared};
use crate::data_dir::Generation;
use crate::disk::{Blocking, Mode};
use crate::error::{ErrorKind, Result};
use crate::segment::Segment;
use crate::{Offset, lock};

/// Blocking work for a log that does not need its lock. Dropping it unrun is harmless.
#[derive(Debug)]
#[must_use = "run it, and give the result to `Log::finish`"]
pub struct IoJob {
    pub(super) shared: Arc<Shared>,
    pub(super) generation: Generation,
    pub(super) kind: JobKind,
}

#[derive(Debug)]
pub(super) enum JobKind {
    Open(Arc<Segment>),
    Roll { previous: Arc<Segment>, next: Arc<Segment> },
    Checkpoint(Box<Checkpoint>),
}

/// The result of a [`IoJob`].
#[derive(Debug)]
#[must_use = "give it to `Log::finish`"]
pub struct IoJobDone {
    pub(super) shared: Arc<Shared>,
    pub(super) generation: Generation,
    pub(super) outcome: JobOutcome,
}

#[derive(Debug)]
pub(super) enum JobOutcome {
    Nothing,
    Rolled(Arc<Segment>),
    Checkpointed {
        changes: u64,
        start: Offset,
    },
    /// The disk had no room for a checkpoint, but the start is durable and all below it is gone.
    Trimmed {
        start: Offset,
    },
}

impl IoJob {
    /// Does the work. Blocks. After an error the log is as it was, and will ask again.
    pub fn run(self) -> Result<IoJobDone> {
        let Self { shared, generation, kind } = self;
        let outcome = match kind {
            JobKind::Open(segment) => open(&shared, &segment)?,
            JobKind::Roll { previous, next } => roll(&shared, generation, &previous, next)?,
            JobKind::Checkpoint(checkpoint) => checkpoint.write(&shared, generation)?,
        };
        Ok(IoJobDone { shared, generation, outcome })
    }
}

fn open(shared: &Shared, segment: &Segment) -> Result<JobOutcome> {
    match segment.file().get(Blocking::Allowed) {
        // If only the segment has gone, the next append will find its successor.
        Err(error) if error.kind() == ErrorKind::Deleted => shared.dir.check()?,
        opened => drop(opened?),
    }
    Ok(JobOutcome::Nothing)
}

/// Creates the next segment's file, and syncs nothing: the next pending sync covers both the old
/// segment and the new name.
fn roll(
    shared: &Shared,
    generation: Generation,
    previous: &Segment,
    segment: Arc<Segment>,
) -> Result<JobOutcome> {
    let Some(_entered) = shared.dir.enter(generation)? else { return Ok(JobOutcome::Nothing) };
    let mut newest = lock(&shared.newest_segment);
    if let Some(created) = newest.as_ref().filter(|created| created.base() >= segment.base()) {
        return Ok(JobOutcome::Rolled(Arc::clone(created)));
    }
    // After `kill -9`, a gap in the previous segment would cost all that was written to the next.
    previous.file().end_appends()?;
    segment.file().open(Mode::Overwrite)?;
    *newest = Some(Arc::clone(&segment));
    Ok(JobOutcome::Rolled(segment))
}

impl Log {
    /// Takes in the result of a job. One that was overtaken, or is another log's, is ignored.
    pub fn finish(&mut self, done: IoJobDone) {
        if !self.is_current(&done.shared, done.generation) {
            return;
        }
        match done.outcome {
            JobOutcome::Rolled(segment)
                if self.roll_is_due && segment.base() == self.end_offset() =>
            {
                self.roll_to(segment);
                self.drop_spans_below_start();
            }
            JobOutcome::Checkpointed { changes, start } => {
                self.checkpoints.note_written(changes);
                self.stored_start = self.stored_start.max(start);
                self.obsolete.retain(|obsolete| obsolete.since > changes);
            }
            JobOutcome::Trimmed { start } => {
                self.stored_start = self.stored_start.max(start);
                self.obsolete.retain(|obsolete| !obsolete.lies_below(start));
            }
            JobOutcome::Rolled(_) | JobOutcome::Nothing => {}
        }
    }

    /// Whether work was begun by this log, and since its last truncation.
    pub(super) fn is_current(&self, shared: &Arc<Shared>, generation: Generation) -> bool {
        Arc::ptr_eq(shared, &self.shared) && generation == self.generation && !self.is_placeholder
    }

    pub(super) fn run_now(&mut self, job: IoJob) -> Result<()> {
        job.run().map(|done| self.finish(done))
    }

    pub(super) fn open_job(&self) -> IoJob {
        self.job(JobKind::Open(Arc::clone(&self.active().segment)))
    }

    pub(super) fn roll_job(&self) -> IoJob {
        let previous = Arc::clone(&self.active().segment);
        self.job(JobKind::Roll { previous, next: self.new_segment(self.end_offset()) })
    }

    pub(super) fn job(&self, kind: JobKind) -> IoJob {
        IoJob { shared: Arc::clone(&self.shared), generation: self.generation, kind }
    }
}
