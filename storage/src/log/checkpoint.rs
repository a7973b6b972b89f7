//! Checkpoints, which bound how much recovery has to read.
//!
//! A checkpoint is also what commits a removal or a compaction: segments that have left the log in
//! memory are unlinked by the first checkpoint that no longer names them.

use super::job::{JobKind, JobOutcome};
use super::state::State;
use super::{IoJob, Log, Obsolete, PendingSync, Shared, start_file};
use crate::data_dir::{Generation, LogDir};
use crate::error::{Error, ErrorKind, Result};
use crate::lock;
use crate::segment::{Fingerprints, Span, StoredSegment};

/// Scanning this much takes recovery a fraction of a second.
const CHECKPOINT_AFTER_BYTES: u64 = 128 << 20;
/// A checkpoint lists every segment. So that its cost for each segment that is added or replaced
/// does not grow with the log, one is due only when a segment in this many has changed.
pub(super) const SEGMENTS_PER_CHANGE: usize = 32;

/// How far the log has moved on from its last checkpoint.
#[derive(Debug, Default)]
pub(super) struct CheckpointProgress {
    changes: u64,
    changes_written: u64,
    begun: u64,
    bytes_since_begun: u64,
    /// The rolls since then justify a checkpoint of a log with up to this many segments.
    roll_credit: usize,
}

impl CheckpointProgress {
    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    pub(super) fn note_change(&mut self) {
        self.changes += 1;
    }

    pub(super) fn note_bytes(&mut self, bytes: usize) {
        self.note_change();
        self.bytes_since_begun += bytes as u64;
    }

    /// Each of the `producers` counts too, since their snapshot waits in memory for a checkpoint.
    pub(super) fn note_roll(&mut self, producers: usize) {
        self.note_change();
        self.roll_credit = self.roll_credit.saturating_add(SEGMENTS_PER_CHANGE + producers);
    }

    pub(super) fn note_urgent_change(&mut self) {
        self.note_change();
        self.roll_credit = usize::MAX;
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
    sync: PendingSync,
    contents: Contents,
}

#[derive(Debug)]
struct Contents {
    spans: Vec<Span>,
    obsolete: Vec<Obsolete>,
    moves_start: bool,
    /// Whether the log would open without its state, and so begin at its first segment.
    outlives_state: bool,
    /// Its segments are filled in as their indexes are stored.
    state: State,
}

impl Log {
    /// Whether the log has rolled, begun a leader epoch or grown by 128 MiB since the last checkpoint
    /// began. After a roll, a log of more than 32 segments waits until one in 32 is new.
    pub fn wants_checkpoint(&self) -> bool {
        let progress = &self.checkpoints;
        progress.roll_credit >= self.spans.len()
            || progress.bytes_since_begun >= CHECKPOINT_AFTER_BYTES
    }

    /// A job that syncs the log as it is now and stores its indexes, producers and epochs, so
    /// that recovery starts from here. `None` if nothing has changed since the last one finished.
    pub fn begin_checkpoint(&mut self) -> Option<IoJob> {
        let has_changed = self.checkpoints.changes > self.checkpoints.changes_written
            || self.spans.iter().any(|span| span.segment.has_rebuilt_indexes());
        has_changed.then(|| self.checkpoint_job())
    }

    /// Begins, runs and finishes a checkpoint. Blocks. Call it before closing a log, so that
    /// opening it again reads almost nothing.
    pub fn checkpoint(&mut self) -> Result<()> {
        while let Some(job) = self.begin_checkpoint() {
            self.run_now(job)?;
        }
        Ok(())
    }

    pub(super) fn checkpoint_job(&mut self) -> IoJob {
        // Checkpoints that begin together can share a `syncfs` only if their files lack nothing.
        // If this fails, the job tries again.
        let _retried = self.active().segment.file().write_tail_if_open();
        let progress = &mut self.checkpoints;
        progress.begun += 1;
        (progress.bytes_since_begun, progress.roll_credit) = (0, 0);
        self.job(JobKind::Checkpoint(Box::new(Checkpoint {
            number: self.checkpoints.begun,
            changes: self.checkpoints.changes,
            sync: self.pending_sync(),
            contents: Contents {
                spans: self.spans.clone(),
                obsolete: self.obsolete.clone(),
                moves_start: self.stored_start < self.start,
                outlives_state: self.options.keeps_damage,
                state: State {
                    id: self.id(),
                    start: self.start,
                    committed: self.committed,
                    cleaned: self.cleaned,
                    recompact_from: self.recompact_from,
                    segments: Vec::new(),
                    epochs: self.epochs.clone(),
                    producers: self.producers.clone(),
                    unreplicated_txns: self.unreplicated_txns.clone(),
                },
            },
        })))
    }
}

impl Checkpoint {
    pub(super) fn write(self, shared: &Shared, generation: Generation) -> Result<JobOutcome> {
        let Self { number, changes, sync, mut contents } = self;
        drop(sync.sync()?);

        let Some(_entered) = shared.dir.enter(generation)? else { return Ok(JobOutcome::Nothing) };
        let mut newest = lock(&shared.newest_checkpoint);
        if number < *newest {
            // It would bring back an older start offset, and name segments that are gone.
            return Ok(JobOutcome::Nothing);
        }
        *newest = number;
        let start = contents.state.start;
        let is_full = |error: &Error| error.kind() == ErrorKind::Full;
        match contents.store(&shared.dir) {
            Err(error) if is_full(&error) && contents.can_make_room() => {
                contents.make_room(&shared.dir)?;
                match contents.store(&shared.dir) {
                    Err(error) if is_full(&error) => return Ok(JobOutcome::Trimmed { start }),
                    outcome => outcome?,
                }
            }
            outcome => outcome?,
        }
        contents.remove(|_| true)?;
        if contents.moves_start && contents.outlives_state && contents.spans[0].extent.base < start
        {
            match start_file::write(&shared.dir, start) {
                Err(error) if is_full(&error) => tracing::warn!("the start has no spare: {error}"),
                outcome => outcome?,
            }
        }
        contents.spans.iter().try_for_each(|span| span.segment.file().settle())?;
        Ok(JobOutcome::Checkpointed { changes, start })
    }
}

/// A checkpoint whose state is written under a temporary name, and not synced.
pub(super) struct StagedCheckpoint {
    number: u64,
    pub(super) outcome: JobOutcome,
}

impl Checkpoint {
    /// The first half of [`Self::write`], for a caller that syncs the whole file system after each
    /// half. `None` if it was overtaken, or has files to remove.
    pub(super) fn stage(
        self,
        shared: &Shared,
        generation: Generation,
    ) -> Result<Option<StagedCheckpoint>> {
        let Self { number, changes, sync, mut contents } = self;
        if contents.moves_start || !contents.obsolete.is_empty() {
            return Ok(None);
        }
        let _synced = sync.sync()?;
        let Some(_entered) = shared.dir.enter(generation)? else { return Ok(None) };
        let mut newest = lock(&shared.newest_checkpoint);
        if number < *newest {
            return Ok(None);
        }
        *newest = number;
        contents
            .describe_segments(|active| active.segment.write_indexes_unsynced(&active.extent))?;
        let path = shared.dir.path().join(State::NEW_FILE);
        contents.state.write_unsynced(shared.dir.data_dir(), &path)?;
        let outcome = JobOutcome::Checkpointed { changes, start: contents.state.start };
        Ok(Some(StagedCheckpoint { number, outcome }))
    }
}

impl StagedCheckpoint {
    /// Puts the state in place, unless a later checkpoint has taken its temporary name.
    pub(super) fn rename(self, shared: &Shared, generation: Generation) -> Result<Option<Self>> {
        let Some(_entered) = shared.dir.enter(generation)? else { return Ok(None) };
        let newest = lock(&shared.newest_checkpoint);
        if *newest != self.number {
            return Ok(None);
        }
        shared.dir.rename(State::NEW_FILE, State::FILE).map(|()| Some(self))
    }
}

impl Contents {
    fn store(&mut self, dir: &LogDir) -> Result<()> {
        self.describe_segments(|active| active.segment.store_indexes(&active.extent, false))?;
        self.state.replace(dir)
    }

    /// Stores the files that go with the segments, and lists those in the state.
    fn describe_segments(
        &mut self,
        write_active_indexes: impl Fn(&Span) -> Result<Fingerprints>,
    ) -> Result<()> {
        self.state.segments.clear();
        for (i, span @ Span { segment, extent }) in self.spans.iter().enumerate() {
            self.state.segments.push(StoredSegment {
                extent: *extent,
                indexes: match i + 1 < self.spans.len() {
                    true => segment.store_indexes(extent, true)?,
                    false => write_active_indexes(span)?,
                },
                has_snapshot: segment.store_snapshot()?,
            });
        }
        Ok(())
    }

    fn can_make_room(&self) -> bool {
        self.moves_start || self.obsolete.iter().any(|old| old.lies_below(self.state.start))
    }

    fn make_room(&self, dir: &LogDir) -> Result<()> {
        start_file::write(dir, self.state.start)?;
        self.remove(|old| old.lies_below(self.state.start))
    }

    /// The unlinks need no sync: recovery removes whatever the state does not name.
    fn remove(&self, may_remove: impl Fn(&Obsolete) -> bool) -> Result<()> {
        for Obsolete { span, .. } in self.obsolete.iter().filter(|old| may_remove(old)) {
            let successor =
                self.spans.binary_search_by_key(&span.extent.base, |live| live.extent.base);
            span.remove(successor.is_ok())?;
        }
        Ok(())
    }
}
