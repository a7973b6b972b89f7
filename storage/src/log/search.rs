//! Finding a record by its time.

use std::ops::Range;

use ottla_record::BatchHeader;

use super::Log;
use crate::disk::Blocking;
use crate::epochs::LeaderEpochCache;
use crate::error::Result;
use crate::segment::{Cursor, Extent, LOOKUP_WINDOW, NO_TIMESTAMP, OffsetPosition, Span};
use crate::{LeaderEpoch, Offset};

/// A search that no longer needs the log.
#[derive(Clone, Debug)]
#[must_use = "a search does nothing until it is run"]
pub struct TimeSearch {
    /// The segments that could hold the answer, or why the log cannot be read.
    spans: Result<Vec<Span>>,
    epochs: LeaderEpochCache,
    offsets: Range<Offset>,
    /// `None` stands for the greatest timestamp.
    timestamp: Option<i64>,
}

/// The record that a [`TimeSearch`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeMatch {
    offset: Offset,
    timestamp: i64,
    leader_epoch: LeaderEpoch,
}

impl TimeMatch {
    /// Its offset.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Its own time, in milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The epoch that it was written in.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch
    }
}

impl Log {
    /// Prepares to find the first record below `bound` whose time is `timestamp_ms` or later.
    pub fn search_time(&self, timestamp_ms: i64, bound: Offset) -> TimeSearch {
        // The first candidate can fail only through matches below the start offset.
        let candidates = self.spans.iter().filter(|span| span.extent.max_timestamp >= timestamp_ms);
        self.search(candidates.take(2), Some(timestamp_ms), bound)
    }

    /// Prepares to find the first record with the greatest time below `bound`, if any has a time.
    pub fn search_max_time(&self, bound: Offset) -> TimeSearch {
        self.search(self.spans.iter(), None, bound)
    }

    fn search<'a>(
        &self,
        candidates: impl Iterator<Item = &'a Span>,
        timestamp: Option<i64>,
        bound: Offset,
    ) -> TimeSearch {
        let spans = candidates.filter(|span| span.extent.size > 0 && span.extent.base < bound);
        let spans = self.shared.dir.check().map(|()| spans.cloned().collect());
        TimeSearch { spans, epochs: self.epochs.clone(), offsets: self.start..bound, timestamp }
    }
}

impl TimeSearch {
    /// Searches. Blocks, and may decompress batches.
    pub fn run(&self) -> Result<Option<TimeMatch>> {
        let spans = self.spans.as_ref().map_err(Clone::clone)?;
        let timestamp = match self.timestamp {
            Some(timestamp) => timestamp,
            None => match self.max_timestamp(spans)? {
                NO_TIMESTAMP => return Ok(None),
                greatest => greatest,
            },
        };
        for span in spans.iter().filter(|span| span.extent.max_timestamp >= timestamp) {
            if let Some(found) = self.first_in(span, timestamp)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn first_in(&self, span: &Span, timestamp: i64) -> Result<Option<TimeMatch>> {
        let Span { segment, extent } = span;
        let older = segment.look_up(extent, Blocking::Allowed, |i| i.floor_by_time(timestamp))?;
        let mut cursor = self.cursor(span, older)?;
        let mut found = None;
        while found.is_none()
            && let Some(header) = self.next_header(&mut cursor)?
        {
            if header.max_timestamp() >= timestamp {
                let leader_epoch = header.leader_epoch();
                cursor.records(&header, |record| {
                    let (offset, time) = (record.offset(), record.timestamp());
                    if time >= timestamp && self.offsets.contains(&offset) {
                        found.get_or_insert(TimeMatch { offset, timestamp: time, leader_epoch });
                    }
                })?;
            }
            cursor.skip(&header);
        }
        Ok(found)
    }

    fn max_timestamp(&self, spans: &[Span]) -> Result<i64> {
        spans.iter().try_fold(NO_TIMESTAMP, |max, span| Ok(max.max(self.max_timestamp_in(span)?)))
    }

    fn max_timestamp_in(&self, span: &Span) -> Result<i64> {
        let Extent { base, max_timestamp, max_timestamp_at, .. } = span.extent;
        let (mut max, mut summed_up) = (NO_TIMESTAMP, None);
        // What the extent and the index sum up counts only if none of it has been deleted.
        if base >= self.offsets.start {
            if max_timestamp_at < self.offsets.end {
                return Ok(max_timestamp);
            }
            (max, summed_up) = span.segment.look_up(&span.extent, Blocking::Allowed, |index| {
                let last = index.floor(self.offsets.end + -1);
                (last.map_or(NO_TIMESTAMP, |last| index.max_timestamp_through(last)), last)
            })?;
        }
        let mut cursor = self.cursor(span, summed_up)?;
        while let Some(header) = self.next_header(&mut cursor)? {
            if header.base_offset() >= self.offsets.start && header.last_offset() < self.offsets.end
            {
                max = max.max(header.max_timestamp());
            } else if header.max_timestamp() > max {
                cursor.records(&header, |record| {
                    if self.offsets.contains(&record.offset()) {
                        max = max.max(record.timestamp());
                    }
                })?;
            }
            cursor.skip(&header);
        }
        Ok(max)
    }

    /// A cursor at `indexed`, or near the start offset if that is later.
    fn cursor(&self, span: &Span, indexed: Option<OffsetPosition>) -> Result<Cursor> {
        let mut cursor = span.cursor(LOOKUP_WINDOW, Blocking::Allowed)?;
        cursor.verify_against(&self.epochs, span.offset_digests(Blocking::Allowed)?);
        cursor.jump_to_indexed(indexed)?;
        cursor.jump_to_indexed(span.floor(self.offsets.start, Blocking::Allowed)?)?;
        Ok(cursor)
    }

    /// Verified, since a batch is passed over on the word of its header's time.
    fn next_header(&self, cursor: &mut Cursor) -> Result<Option<BatchHeader>> {
        Ok(cursor.verified_header()?.filter(|header| header.base_offset() < self.offsets.end))
    }
}
