//! When a log is due for compaction, and how much of it.

use crate::segment::{Extent, Span};
use crate::{IoJob, Log, Offset};

/// The settings of compaction. The defaults are Kafka's, except for the limit on decompression.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct CompactionPolicy {
    min_dirty_ratio: f64,
    min_lag_ms: i64,
    max_lag_ms: i64,
    pub(super) tombstone_retention_ms: i64,
    pub(super) max_decompressed_bytes: usize,
}

impl Default for CompactionPolicy {
    fn default() -> Self {
        Self {
            min_dirty_ratio: 0.5,
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            tombstone_retention_ms: 86_400_000,
            max_decompressed_bytes: 64 << 20,
        }
    }
}

impl CompactionPolicy {
    /// A round is due when more than this share of the bytes that it would cover was never
    /// compacted. From 0 to 1, and a half unless set.
    pub fn min_dirty_ratio(self, min_dirty_ratio: f64) -> Self {
        Self { min_dirty_ratio, ..self }
    }

    /// A segment waits until its newest record is this old: 0 unless set.
    pub fn min_lag_ms(self, min_lag_ms: i64) -> Self {
        Self { min_lag_ms, ..self }
    }

    /// A round is due, whatever the ratio, when the first batch of a segment is this old: never
    /// unless set.
    pub fn max_lag_ms(self, max_lag_ms: i64) -> Self {
        Self { max_lag_ms, ..self }
    }

    /// How long a tombstone outlives the round that first covers it: a day unless set.
    pub fn tombstone_retention_ms(self, tombstone_retention_ms: i64) -> Self {
        Self { tombstone_retention_ms, ..self }
    }

    /// A round fails at a batch that was appended with more than this in it: 64 MiB unless set.
    pub fn max_decompressed_bytes(self, max_decompressed_bytes: usize) -> Self {
        Self { max_decompressed_bytes, ..self }
    }

    fn is_overdue(&self, extent: &Extent, now_ms: i64) -> bool {
        extent.size > 0 && now_ms.saturating_sub(extent.appended_ms.first) > self.max_lag_ms
    }

    fn is_past_min_lag(&self, extent: &Extent, now_ms: i64) -> bool {
        // With no lag asked for, a timestamp in the future holds nothing up.
        self.min_lag_ms == 0 || now_ms.saturating_sub(extent.newest_ms()) >= self.min_lag_ms
    }
}

impl Log {
    /// Below this offset, compaction has left no key twice.
    pub fn compacted_offset(&self) -> Offset {
        self.cleaned
    }

    /// Keeps the tombstones from `offset` on past their time, for a copy of the log that may still
    /// hold what they delete. `None`, as after opening, holds none.
    pub fn hold_tombstones_from(&mut self, offset: Option<Offset>) {
        self.tombstones_held_from = offset;
    }

    /// Notes how long a round took. A delete horizon counts from the start of its round, while
    /// readers can get the deleted values until its end. So tombstones stay past their horizons
    /// for as long as the longest round has taken since the log was opened.
    pub fn note_compaction_time(&mut self, took_ms: i64) {
        self.longest_compaction_ms = self.longest_compaction_ms.max(took_ms);
    }

    /// The latest delete horizon whose tombstones may go.
    pub(super) fn due_horizon(&self, now_ms: i64) -> i64 {
        now_ms.saturating_sub(self.longest_compaction_ms)
    }

    /// A job that closes the active segment, if its first record has waited longer for
    /// compaction than the policy allows.
    pub fn begin_overdue_roll(&mut self, now_ms: i64) -> Option<IoJob> {
        self.options.compaction?.is_overdue(&self.active().extent, now_ms).then(|| {
            self.roll_is_due = true;
            self.roll_job()
        })
    }

    /// If [`Self::begin_compaction`] is due, the share of the bytes that were never compacted.
    pub fn compaction_due(&self, bound: Offset, now_ms: i64) -> Option<f64> {
        let policy = self.options.compaction?;
        let due_horizon = self.due_horizon(now_ms);
        let (mut dirty_bytes, mut bytes, mut is_forced) = (0, 0, false);
        for Span { extent, .. } in self.cleanable(&policy, bound, now_ms) {
            bytes += extent.size;
            if extent.end > self.first_dirty() {
                dirty_bytes += extent.size;
                is_forced |= policy.is_overdue(extent, now_ms) || self.recompact_from.is_some();
            }
            is_forced |= extent.rewrite.is_some_and(|rewrite| rewrite.first_horizon <= due_horizon)
                && self.tombstones_held_from.is_none_or(|held| extent.end <= held);
        }
        let ratio = dirty_bytes as f64 / bytes.max(1) as f64;
        (is_forced || ratio > policy.min_dirty_ratio).then_some(ratio)
    }

    /// Where the next round begins to map keys.
    pub(super) fn first_dirty(&self) -> Offset {
        self.recompact_from.unwrap_or(self.cleaned)
    }

    /// The closed segments below `bound`, up to the first that is too young.
    pub(super) fn cleanable(
        &self,
        policy: &CompactionPolicy,
        bound: Offset,
        now_ms: i64,
    ) -> &[Span] {
        // A rescan needs every batch from there on.
        let bound = self.unread().next().map_or(bound, |first| first.offsets.start.min(bound));
        let is_cleanable = |Span { extent, .. }: &&Span| {
            extent.end <= bound
                && (extent.end <= self.cleaned || policy.is_past_min_lag(extent, now_ms))
        };
        let closed = self.sealed();
        &closed[..closed.iter().take_while(is_cleanable).count()]
    }
}
