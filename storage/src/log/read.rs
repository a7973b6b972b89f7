//! Finding the bytes that answer a fetch, without copying them.
//!
//! No batch is given out before it has been checked. A segment's file remembers which of its bytes
//! are, for as long as the page cache may be holding that same copy.

use std::collections::VecDeque;

use ottla_record::BatchHeader;

use super::{Log, Region};
use crate::Offset;
use crate::data_dir::Boundary;
use crate::disk::Blocking;
use crate::epochs::LeaderEpochCache;
use crate::error::{Cause, ErrorKind, Result};
use crate::segment::{Cursor, Extent, INLINE_CHECK_BYTES, LOOKUP_WINDOW, Span};

/// A check reads this much at a time, which stays in the processor's cache for the checksum.
const CHECK_WINDOW: usize = 128 << 10;
/// Covers what a few pipelining producers append between two fetches of a tailing reader.
const RECENT_BATCHES: usize = 32;

/// The base offsets and positions of the active segment's last batches.
#[derive(Debug, Default)]
pub(super) struct RecentBatches(VecDeque<(Offset, u64)>);

impl RecentBatches {
    pub(super) fn push(&mut self, base_offset: Offset, position: u64) {
        if self.0.len() == RECENT_BATCHES {
            self.0.pop_front();
        }
        self.0.push_back((base_offset, position));
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// The batch that holds `offset`, in an active segment of `size` bytes.
    fn find(&self, offset: Offset, size: u64) -> Option<BatchLocation> {
        let after = self.0.partition_point(|&(base_offset, _)| base_offset <= offset);
        let (offset, position) = self.0[after.checked_sub(1)?];
        let start = Boundary { position, offset };
        let end = self.0.get(after).map_or(size, |&(_, next)| next);
        Some(BatchLocation { start, end, check_from: start })
    }
}

/// Where a batch lies, by headers that may not have been checked yet.
#[derive(Clone, Copy, Debug)]
struct BatchLocation {
    start: Boundary,
    end: u64,
    /// The batches from here on must be sound for this to be the right one.
    check_from: Boundary,
}

impl Log {
    /// Prepares to read from `offset` up to `bound`, which is held to the end offset.
    ///
    /// At or past `bound` there is nothing to read, which is no error.
    ///
    /// # Errors
    /// `OutOfRange` unless `offset` lies from the start offset to the end offset.
    pub fn read_from(&self, offset: Offset, bound: Offset) -> Result<Read> {
        self.shared.dir.check()?;
        self.check_range(offset)?;
        let bound = bound.min(self.end_offset());
        if offset >= bound {
            return Ok(Read(None));
        }
        let spans = self.spans_to_read(offset);
        let (span, next) = (spans[0].clone(), spans.get(1).cloned().map(Box::new));
        let size = span.extent.size;
        // An offset in a sealed segment is below every recent one, and is not found.
        let first_batch = self.recent.find(offset, size);
        let bound_position = if bound >= span.extent.end {
            Some(size)
        } else {
            self.recent.find(bound, size).map(|batch| batch.start.position)
        };
        let epochs = self.epochs.clone();
        let later_bytes = match &self.spans[self.span_index(offset) + 1..] {
            [] => 0,
            [active] => active.extent.size,
            _ => u64::MAX,
        };
        Ok(Read(Some(ReadPlan {
            span,
            next,
            epochs,
            offset,
            bound,
            first_batch,
            bound_position,
            later_bytes,
        })))
    }

    /// The segment of `offset`, and the next if compaction may have left nothing from there to its
    /// end.
    pub(super) fn spans_to_read(&self, offset: Offset) -> &[Span] {
        let from = &self.spans[self.span_index(offset)..];
        &from[..from.len().min(1 + usize::from(from[0].extent.rewrite.is_some()))]
    }
}

/// A read that no longer needs the log. Later appends do not show in it.
#[derive(Clone, Debug)]
pub struct Read(Option<ReadPlan>);

#[derive(Clone, Debug)]
struct ReadPlan {
    span: Span,
    next: Option<Box<Span>>,
    epochs: LeaderEpochCache,
    offset: Offset,
    bound: Offset,
    /// The batch that holds `offset`, if the log remembered it.
    first_batch: Option<BatchLocation>,
    /// Where the last batch below `bound` ends, if the log knew.
    bound_position: Option<u64>,
    /// The size of the later segments, or `u64::MAX` if there are several.
    later_bytes: u64,
}

impl Read {
    /// The bytes of one segment, from the batch that holds the offset, or the next if that was
    /// compacted away, short of the batch that holds the bound. The tail is cut at `max_bytes`,
    /// even in mid-batch.
    ///
    /// Each batch in it has its true checksum, offset and leader epoch. Batches are read and
    /// verified unless that was done before, or they were appended to the active segment, and the
    /// page cache has held them since. The region ends short of a damaged batch.
    ///
    /// A first batch larger than `max_bytes` is returned whole if `first_batch_whole`; otherwise,
    /// as when there is nothing to read, the result is `None`.
    ///
    /// The region is in the page cache on return. With [`Blocking::Refused`], whatever would wait
    /// for the disk is an error for which [`would_block`](crate::Error::would_block) is true, and
    /// so is a check of more than 16 KiB.
    ///
    /// # Errors
    /// `Damaged` if the first batch is, or a header on the way to it.
    pub fn region(
        &self,
        max_bytes: usize,
        first_batch_whole: bool,
        blocking: Blocking,
    ) -> Result<Option<Region>> {
        match &self.0 {
            Some(plan) if first_batch_whole || max_bytes >= BatchHeader::LEN => {
                plan.region(max_bytes, first_batch_whole, blocking)
            }
            _ => Ok(None),
        }
    }
}

impl ReadPlan {
    fn region(
        &self,
        max_bytes: usize,
        first_batch_whole: bool,
        blocking: Blocking,
    ) -> Result<Option<Region>> {
        let Span { segment, extent } = &self.span;
        let mut cursor = self.span.cursor(LOOKUP_WINDOW, blocking)?;
        cursor.verify_against(&self.epochs, self.span.offset_digests(blocking)?);
        let sound_until = self.sound_until();
        cursor.stop_at(sound_until);
        let first = self.find_first_batch(&mut cursor, blocking)?;
        if first.start.position == extent.size {
            self.check(&cursor, &first, extent.size, true, blocking)?;
            let next = self.in_next_segment();
            return next
                .map_or(Ok(None), |next| next.region(max_bytes, first_batch_whole, blocking));
        }
        let mut end = first.start.position.saturating_add(max_bytes as u64);
        if end < first.end {
            if !first_batch_whole {
                return Ok(None);
            }
            end = first.end;
        }
        let (end, is_bounded) = match self.hold_to_bound(end, &mut cursor, blocking) {
            Ok(end) if end >= first.end => (end, true),
            Err(error)
                if error.kind() != ErrorKind::Damaged && error.damaged_offset().is_none() =>
            {
                return Err(error);
            }
            // A damaged header must neither hide the batches before it nor pass for the bound. The
            // check stops at whichever it is.
            _ => {
                segment.file().forget_checks();
                (end.min(extent.size), false)
            }
        };
        let end = self.check(&cursor, &first, end.min(sound_until), is_bounded, blocking)?;
        if (extent.size - first.start.position).saturating_add(self.later_bytes) > max_bytes as u64
        {
            segment.file().dir().note_lagging_reader();
        }
        Ok((end >= first.end).then(|| Region {
            start: Box::new(cursor.fork(first.start, CHECK_WINDOW, Blocking::Allowed)),
            len: (end - first.start.position) as usize,
            first_batch_len: (first.end - first.start.position) as usize,
            segment_end: extent.end,
            bound: self.bound,
        }))
    }

    /// Where the next known damage begins, or else the segment ends. A read that went on into a bad
    /// sector would fail for the batches before it too.
    fn sound_until(&self) -> u64 {
        let Span { segment, extent } = &self.span;
        // Among gaps, a reader that stopped short would take the damaged batches for one.
        let findings = extent.rewrite.is_none().then(|| segment.findings()).flatten();
        let next = findings.as_ref().and_then(|it| it.stretch_from(self.offset));
        next.filter(|it| it.offsets.start > self.offset).map_or(extent.size, |it| it.bytes.start)
    }

    fn in_next_segment(&self) -> Option<Self> {
        let span = self.next.as_deref()?.clone();
        let Extent { base, end, size, .. } = span.extent;
        (base < self.bound).then(|| Self {
            span,
            next: None,
            epochs: self.epochs.clone(),
            offset: base,
            bound: self.bound,
            first_batch: None,
            bound_position: (self.bound >= end).then_some(size),
            later_bytes: self.later_bytes,
        })
    }

    /// Gives the end of the segment, as a batch of no size, if compaction has left none to find.
    fn find_first_batch(&self, cursor: &mut Cursor, blocking: Blocking) -> Result<BatchLocation> {
        if let Some(known) = self.first_batch {
            return Ok(known);
        }
        let findings = self.span.segment.findings();
        match self.span.floor(self.offset, blocking).and_then(|it| cursor.jump_to_indexed(it)) {
            // A damaged index cannot be rebuilt from a damaged segment. The scan's marks will do.
            Err(error) if findings.is_some() && error.damaged_offset().is_some() => {}
            outcome => outcome?,
        }
        // A damaged header would hide the batches between it and the next indexed one.
        let mark = findings.and_then(|it| it.mark_before(self.offset));
        if let Some(mark) = mark.filter(|mark| mark.position > cursor.position()) {
            cursor.jump(mark.position, mark.offset);
        }
        let indexed = cursor.boundary();
        let (offset, size) = match cursor.seek(self.offset)? {
            Some(header) => (header.base_offset(), header.size() as u64),
            None => (self.span.extent.end, 0),
        };
        let start = Boundary { position: cursor.position(), offset };
        // What looks like a gap may be a batch whose damaged header had the seek pass it.
        let check_from = if start.offset > self.offset { indexed } else { start };
        Ok(BatchLocation { start, end: start.position + size, check_from })
    }

    /// Verifies the batches that begin before `end`, unless that has been done. Returns how far
    /// they are sound and below the bound, which `end` is known to be if it `is_bounded`.
    fn check(
        &self,
        cursor: &Cursor,
        first: &BatchLocation,
        end: u64,
        is_bounded: bool,
        blocking: Blocking,
    ) -> Result<u64> {
        let (file, start) = (self.span.segment.file(), first.check_from.position);
        let is_cached = cursor.prepare_to_read(start..end)?;
        // What another reader has checked meanwhile may reach past this one's bound.
        let checked = (is_cached && is_bounded).then(|| file.checked_from(start)).flatten();
        let from = checked.unwrap_or(first.check_from);
        let unchecked_bytes = end.saturating_sub(from.position) as usize;
        if unchecked_bytes == 0 {
            return Ok(end);
        }
        if blocking == Blocking::Refused && unchecked_bytes > INLINE_CHECK_BYTES {
            return Err(Cause::WouldBlock.into());
        }
        let window_bytes = unchecked_bytes.clamp(LOOKUP_WINDOW, CHECK_WINDOW);
        let mut cursor = cursor.fork(from, window_bytes, blocking);
        while cursor.position() < end {
            match cursor.verified_header() {
                Ok(Some(header)) if header.last_offset() < self.bound => cursor.skip(&header),
                Ok(_) => break,
                // The reader gets the error when it asks for this batch.
                Err(error)
                    if error.kind() == ErrorKind::Damaged && cursor.position() >= first.end =>
                {
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        file.note_checked(start, cursor.boundary());
        Ok(end.min(cursor.position()))
    }

    fn hold_to_bound(&self, end: u64, cursor: &mut Cursor, blocking: Blocking) -> Result<u64> {
        if let Some(known) = self.bound_position {
            return Ok(end.min(known));
        }
        let near_bound = self.span.floor(self.bound, blocking)?;
        if near_bound.is_some_and(|indexed| indexed.position >= end) {
            return Ok(end);
        }
        cursor.jump_to_indexed(near_bound)?;
        cursor.seek(self.bound)?;
        Ok(end.min(cursor.position()))
    }
}
