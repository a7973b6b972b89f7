//! The work on a log that is the same in every role: syncs, checkpoints, retention, compaction
//! and healing.

use std::sync::Arc;

#[cfg(doc)]
use ottla_storage::Log;
use ottla_storage::{
    Compaction, DamagedSegment, Healed, IoJob, IoJobDone, LogOptions, Patch, PendingSync,
    SegmentRewrite, Synced,
};

use super::{Replica, Role};
use crate::{Assignment, DeleteError, Offset};

impl Replica {
    /// Whether the high watermark waits for this replica's disk.
    pub fn must_sync(&self) -> bool {
        matches!(self.role, Role::Follower { leader_syncs: true, .. })
            || self.assignment.as_ref().is_some_and(Assignment::syncs)
    }

    /// Does as [`Log::request_sync`], if the replica [must sync](Self::must_sync).
    #[must_use]
    pub fn request_sync(&mut self) -> bool {
        // What was written behind needs its sync even if the topic has stopped syncing since.
        let is_behind = self.log.written_offset() < self.log.end_offset();
        (self.must_sync() || is_behind) && self.log.request_sync()
    }

    /// See [`Log::begin_sync`].
    pub fn begin_sync(&mut self) -> Option<PendingSync> {
        self.log.begin_sync()
    }

    /// See [`Log::end_sync`]. May move the high watermark.
    pub fn end_sync(&mut self, synced: Synced) {
        self.log.end_sync(synced);
        self.advance_high_watermark();
    }

    /// See [`Log::begin_checkpoint`].
    pub fn begin_checkpoint(&mut self) -> Option<IoJob> {
        self.log.begin_checkpoint()
    }

    /// See [`Log::finish`].
    pub fn finish(&mut self, done: IoJobDone) {
        self.log.finish(done);
    }

    /// See [`Log::set_options`].
    pub fn set_options(&mut self, options: LogOptions) -> Result<(), ottla_storage::Error> {
        self.log.set_options(options)
    }

    /// Moves the log start offset up to `offset`, or to the high watermark if none is given. Follow
    /// it with [`Self::begin_removal`].
    pub fn delete_records(&mut self, offset: Option<Offset>) -> Result<(), DeleteError> {
        self.check_leading(None)?;
        let offset = offset.unwrap_or(self.high_watermark());
        if !(Offset::ZERO..=self.high_watermark()).contains(&offset) {
            return Err(DeleteError::OutOfRange);
        }
        self.log.advance_start(offset);
        Ok(())
    }

    /// Does as [`Log::apply_retention`], to the records below the last stable offset (LSO).
    ///
    /// Only a leader removes any, and by age only if it is given a time. Followers take its start.
    /// So one follower's wrong clock empties no log that may be elected, and no follower deletes
    /// records that its leader may need for healing.
    pub fn apply_retention(&mut self, now_ms: impl Into<Option<i64>>) {
        if matches!(self.role, Role::Leader(_)) {
            // Nothing is old at the earliest time.
            self.log.apply_retention(self.log.stable_offset(), now_ms.into().unwrap_or(i64::MIN));
        }
    }

    /// See [`Log::begin_removal`].
    pub fn begin_removal(&mut self) -> Option<IoJob> {
        self.log.begin_removal()
    }

    /// See [`Log::begin_overdue_roll`].
    pub fn begin_overdue_roll(&mut self, now_ms: i64) -> Option<IoJob> {
        self.log.begin_overdue_roll(now_ms)
    }

    /// Does as [`Log::compaction_due`], for what [`Self::begin_compaction`] would cover.
    pub fn compaction_due(&mut self, now_ms: i64) -> Option<f64> {
        self.hold_tombstones();
        self.log.compaction_due(self.compaction_bound(), now_ms)
    }

    /// Does as [`Log::begin_compaction`], to the records below the LSO. A tombstone stays
    /// until every replica has compacted past it.
    pub fn begin_compaction(&mut self, now_ms: i64, max_key_bytes: usize) -> Option<Compaction> {
        let (held_from, bound) = (self.hold_tombstones(), self.compaction_bound());
        let round = self.log.begin_compaction(bound, now_ms, max_key_bytes)?;
        let droppable_below = held_from.map_or(bound, |it| it.min(bound));
        self.tombstones_dropped_below = self.tombstones_dropped_below.max(droppable_below);
        Some(round)
    }

    /// See [`Log::note_compaction_time`].
    pub fn note_compaction_time(&mut self, took_ms: i64) {
        self.log.note_compaction_time(took_ms);
    }

    /// See [`Log::swap_in`].
    pub fn swap_in(&mut self, round: &mut Compaction) {
        self.log.swap_in(round);
    }

    /// See [`Log::begin_roll_past`].
    pub fn begin_roll_past(&mut self, damaged: &DamagedSegment) -> Option<IoJob> {
        self.log.begin_roll_past(damaged)
    }

    /// See [`Log::begin_rewrite`].
    pub fn begin_rewrite(&mut self, patch: &Arc<Patch>) -> Option<SegmentRewrite> {
        self.log.begin_rewrite(patch)
    }

    /// See [`Log::end_rewrite`].
    pub fn end_rewrite(&mut self, rewrite: &mut SegmentRewrite) -> Option<Healed> {
        self.log.end_rewrite(rewrite)
    }

    /// See [`Log::expire_producers`].
    pub fn expire_producers(&mut self, idle_since_ms: i64) {
        self.log.expire_producers(idle_since_ms);
    }

    /// See [`Log::make_room_for_producers`].
    pub fn make_room_for_producers(&mut self, idle_since_ms: i64) -> usize {
        self.log.make_room_for_producers(idle_since_ms)
    }

    /// A record that may yet be taken back or aborted must not make an older one go.
    fn compaction_bound(&self) -> Offset {
        self.log.stable_offset()
    }

    /// A replica that has not compacted past a tombstone may hold the value that it deletes, and
    /// would keep that value for good if it came back to find the tombstone gone.
    fn hold_tombstones(&mut self) -> Option<Offset> {
        let held_from = match &self.role {
            Role::Leader(followers) => followers.compacted_by_all(),
            Role::Follower { compacted_by_all, .. } => Some(*compacted_by_all),
            Role::Idle => Some(Offset::ZERO),
        };
        self.log.hold_tombstones_from(held_from);
        held_from
    }
}
