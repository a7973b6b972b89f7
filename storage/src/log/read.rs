//! Finding the bytes that answer a fetch, without copying them.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use super::Log;
use crate::Offset;
use crate::disk::{Blocking, File};
use crate::error::{Context, Error, Result};
use crate::segment::{Cursor, LOOKUP_WINDOW, Span};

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

    /// The bytes of the batch that holds `offset`, in an active segment of `size` bytes.
    fn find(&self, offset: Offset, size: u64) -> Option<Range<u64>> {
        let after = self.0.partition_point(|&(base_offset, _)| base_offset <= offset);
        let (_, start) = self.0[after.checked_sub(1)?];
        Some(start..self.0.get(after).map_or(size, |&(_, next)| next))
    }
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
        let span = self.spans[self.span_index(offset)].clone();
        let size = span.extent.size;
        // An offset in a sealed segment is below every recent one, and is not found.
        let first_batch = self.recent.find(offset, size);
        let bound_position = if bound >= span.extent.end {
            Some(size)
        } else {
            self.recent.find(bound, size).map(|batch| batch.start)
        };
        Ok(Read(Some(Plan { span, offset, bound, first_batch, bound_position })))
    }
}

/// A read that no longer needs the log. Later appends do not show in it.
#[derive(Clone, Debug)]
pub struct Read(Option<Plan>);

#[derive(Clone, Debug)]
struct Plan {
    span: Span,
    offset: Offset,
    bound: Offset,
    /// The bytes of the batch that holds `offset`, if the log remembered them.
    first_batch: Option<Range<u64>>,
    /// Where the last batch below `bound` ends, if the log knew.
    bound_position: Option<u64>,
}

impl Read {
    /// The bytes of one segment, from the batch that holds the offset, or the next if that was
    /// compacted away, short of the batch that holds the bound. The tail is cut at `max_bytes`,
    /// even in mid-batch. No checksum is verified.
    ///
    /// A first batch larger than `max_bytes` is returned whole if `first_batch_whole`; otherwise,
    /// as when there is nothing to read, the result is `None`.
    ///
    /// The region is in the page cache on return. With [`Blocking::Refused`], whatever would wait
    /// for the disk is an error for which [`Error::would_block`] is true.
    pub fn region(
        &self,
        max_bytes: usize,
        first_batch_whole: bool,
        blocking: Blocking,
    ) -> Result<Option<Region>> {
        let Some(plan) = &self.0 else { return Ok(None) };
        let mut cursor = plan.span.cursor(LOOKUP_WINDOW, blocking)?;
        let first = plan.find_first_batch(&mut cursor, blocking)?;
        let mut end = first.start.saturating_add(max_bytes as u64);
        if end < first.end {
            if !first_batch_whole {
                return Ok(None);
            }
            end = first.end;
        }
        let end = plan.hold_to_bound(end, &mut cursor, blocking)?;
        if end < first.end {
            return Ok(None);
        }
        cursor.warm(first.start..end)?;
        let Span { segment, extent } = &plan.span;
        Ok(Some(Region {
            file: Arc::clone(cursor.file()),
            path: Arc::clone(segment.file().path()),
            position: first.start,
            len: (end - first.start) as usize,
            has_later_segment: plan.bound > extent.end,
        }))
    }
}

impl Plan {
    fn find_first_batch(&self, cursor: &mut Cursor, blocking: Blocking) -> Result<Range<u64>> {
        if let Some(known) = &self.first_batch {
            return Ok(known.clone());
        }
        cursor.jump_to_landmark(self.span.floor(self.offset, blocking)?)?;
        let header = cursor.seek(self.offset)?;
        Ok(cursor.position()..cursor.position() + header.size() as u64)
    }

    fn hold_to_bound(&self, end: u64, cursor: &mut Cursor, blocking: Blocking) -> Result<u64> {
        if let Some(known) = self.bound_position {
            return Ok(end.min(known));
        }
        let near_bound = self.span.floor(self.bound, blocking)?;
        if near_bound.is_some_and(|landmark| landmark.position >= end) {
            return Ok(end);
        }
        cursor.jump_to_landmark(near_bound)?;
        cursor.seek(self.bound)?;
        Ok(end.min(cursor.position()))
    }
}

/// Bytes of a segment, never none, that begin with a whole batch.
///
/// It owns its open file, so it outlives the deletion of its segment or its log.
#[derive(Clone, Debug)]
pub struct Region {
    file: Arc<File>,
    path: Arc<Path>,
    position: u64,
    len: usize,
    has_later_segment: bool,
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl Region {
    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Where it begins in its file.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The file, for `sendfile`. `None` on a simulated disk. A truncation can make it end early.
    pub fn as_fd(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_fd()
    }

    /// Whether there is more below the bound in a later segment. No new record can then make the
    /// same read longer, so a reader should not wait for one.
    pub fn has_later_segment(&self) -> bool {
        self.has_later_segment
    }

    /// Fills `buffer` from `offset` bytes into the region. Blocks if they have left the cache.
    ///
    /// # Errors
    /// `InvalidInput` if that goes past the end of the region, and `Io` if a truncation has cut the
    /// bytes off.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> Result<()> {
        if offset.saturating_add(buffer.len()) > self.len {
            return Err(Error::invalid(&self.path, "the read goes past the end of the region"));
        }
        self.file.read_exact_at(buffer, self.position + offset as u64).context("read", &self.path)
    }
}
