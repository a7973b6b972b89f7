//! Removing the oldest records. The start moves in memory at once, a checkpoint makes that durable,
//! and only then are files unlinked.

use std::ops::Range;

use super::checkpoint::SEGMENTS_PER_CHANGE;
use super::{IoJob, Log};
use crate::Offset;
use crate::segment::Span;

/// Segments that have left the log may wait for their removal until they take this much.
const MAX_OBSOLETE_BYTES: u64 = 128 << 20;

/// A segment that has left the log, but that the state on disk may still name.
#[derive(Clone, Debug)]
pub(super) struct Obsolete {
    pub(super) span: Span,
    /// The log's count of changes, which a checkpoint must reach before the files may go.
    pub(super) since: u64,
    is_replaced: bool,
}

impl Obsolete {
    /// Whether it can go on the strength of the start offset alone. One that compaction replaced
    /// cannot, while its copy is not yet in the state on disk.
    pub(super) fn lies_below(&self, start: Offset) -> bool {
        !self.is_replaced && self.span.extent.end <= start
    }
}

impl Log {
    /// Moves the start past the oldest segments that the limits on time and size no longer cover,
    /// if they end at or below `bound`. Follow it with [`Self::begin_removal`].
    ///
    /// A segment is as old as its greatest timestamp, or as its last append if it has none. It goes
    /// for size only if the rest is still no smaller than the limit.
    pub fn apply_retention(&mut self, bound: Offset, now_ms: i64) {
        let (max_age_ms, max_bytes) = (self.options.retention_ms, self.options.retention_bytes);
        let (mut bytes_left, mut start) = (self.size_bytes(), self.start);
        for Span { extent, .. } in &self.spans {
            bytes_left -= extent.size;
            let age_ms = now_ms.saturating_sub(extent.newest_ms());
            let is_surplus = max_age_ms.is_some_and(|max| age_ms > max)
                || max_bytes.is_some_and(|max| bytes_left >= max);
            if !is_surplus || extent.end > bound {
                break;
            }
            start = extent.end;
        }
        self.advance_start(start);
    }

    /// Moves the start up to `offset`, which is held to the end offset and may lie inside a batch.
    /// Producers are remembered. Follow it with [`Self::begin_removal`].
    pub fn advance_start(&mut self, offset: Offset) {
        let offset = offset.min(self.end_offset());
        if offset > self.start {
            self.start = offset;
            self.epochs.delete_before(offset);
            self.checkpoints.note_change();
            self.drop_spans_below_start();
            self.publish();
        }
    }

    /// The next job on the way to removing from the disk what has left the log. `None` once the
    /// start offset is durable and the files are gone. It works on a full disk.
    pub fn begin_removal(&mut self) -> Option<IoJob> {
        // The last segment can go only once an empty one stands for the end offset.
        if self.start == self.end_offset() && self.active().extent.size > 0 {
            self.roll_is_due = true;
            return Some(self.roll_job());
        }
        let is_behind = self.stored_start < self.start || !self.obsolete.is_empty();
        is_behind.then(|| self.checkpoint_job())
    }

    /// Whether enough segments have left the log to be worth [a removal](Self::begin_removal), which
    /// lists all the others: one in 32, or 128 MiB.
    pub fn wants_removal(&self) -> bool {
        self.obsolete.len() * SEGMENTS_PER_CHANGE >= self.spans.len()
            || self.obsolete_bytes() >= MAX_OBSOLETE_BYTES
    }

    /// The size of the segments that have left the log, and that a removal has yet to free.
    pub fn obsolete_bytes(&self) -> u64 {
        self.obsolete.iter().map(|it| it.span.extent.size).sum()
    }

    /// The size of its segments, counting any records in the first that lie below the start.
    pub fn size_bytes(&self) -> u64 {
        self.sealed_bytes + self.active().extent.size
    }

    pub(super) fn drop_spans_below_start(&mut self) {
        let first_kept = self.span_index(self.start);
        if first_kept > 0 {
            self.splice_spans(0..first_kept, None);
        }
    }

    /// Takes sealed segments out of the log. Reads that have yet to open them fail as deleted.
    pub(super) fn splice_spans(&mut self, range: Range<usize>, successor: Option<Span>) {
        self.checkpoints.note_change();
        let (since, is_replaced) = (self.checkpoints.changes(), successor.is_some());
        for span in self.spans.splice(range, successor) {
            span.segment.file().retire();
            self.obsolete.push(Obsolete { span, since, is_replaced });
        }
        self.count_sealed_bytes();
        self.publish();
    }

    pub(super) fn count_sealed_bytes(&mut self) {
        self.sealed_bytes = self.sealed().iter().map(|span| span.extent.size).sum();
    }
}
