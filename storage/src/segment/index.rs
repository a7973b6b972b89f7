//! The sparse index of offsets, the sparse index of times and the transaction index, in Kafka's
//! formats. A look-up is a binary search. Pure.
//!
//! An offset entry is a batch's last offset and its position. A time entry is the greatest
//! timestamp so far and the last offset of the first batch to reach it. Offsets are 32 bits,
//! relative to the segment's base. An aborted transaction is in the index of its marker's segment.

use std::ops::Range;

use bytes::{Buf, BufMut};
use ottla_record::BatchHeader;

use crate::{AbortedTxn, Offset};

pub(crate) const NO_TIMESTAMP: i64 = -1;
const OFFSET_ENTRY_BYTES: usize = 8;
const TIME_ENTRY_BYTES: usize = 12;

/// A summary of the first `size` bytes of a segment. It stays true while the segment grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    pub(crate) size: u64,
    pub(crate) max_timestamp: i64,
    /// The last offset of the first batch that holds `max_timestamp`.
    pub(crate) max_timestamp_at: Offset,
    pub(crate) indexed_batches: u32,
    pub(crate) last_indexed_position: u64,
    /// How many transactions it aborts.
    pub(crate) aborts: u32,
    /// Where the earliest of them begins, which may be in an earlier segment.
    pub(crate) first_aborted: Offset,
    /// Meaningless while the segment is empty.
    pub(crate) appended_ms: AppendTimes,
    /// Set if compaction or healing wrote the segment. Only then may its offsets have gaps, also
    /// between its last batch and `end`. It has at least one batch.
    pub(crate) rewrite: Option<Rewrite>,
}

/// The times that a segment's age goes by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AppendTimes {
    /// The [date](dated_ms) of its first batch.
    pub(crate) first: i64,
    /// When its last batch arrived, on the clock that appends are given.
    pub(crate) last: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rewrite {
    /// Counts the rewrites of the segment at this base offset, from 1.
    pub(crate) revision: u64,
    /// The earliest delete horizon of any batch, or `i64::MAX`.
    pub(crate) first_horizon: i64,
    /// Stands in for the order of offsets, which cannot show a batch that moved within a gap.
    pub(crate) offsets_digest: u64,
}

impl Rewrite {
    pub(crate) fn new(revision: u64) -> Self {
        Self { revision, first_horizon: i64::MAX, offsets_digest: 0 }
    }
}

/// A batch's greatest timestamp, or its arrival at `now_ms` if it has none.
pub(crate) fn dated_ms(header: &BatchHeader, now_ms: i64) -> i64 {
    Some(header.max_timestamp()).filter(|&timestamp| timestamp > NO_TIMESTAMP).unwrap_or(now_ms)
}

/// It is odd, so a change to any one offset changes the digest.
pub(crate) const DIGEST_FACTOR: u64 = 31;

/// Adds a batch to a digest.
pub(super) fn digest_offset(digest: u64, header: &BatchHeader) -> u64 {
    digest.wrapping_mul(DIGEST_FACTOR).wrapping_add(header.base_offset().get() as u64)
}

impl Extent {
    pub(crate) fn empty(base: Offset) -> Self {
        Self {
            base,
            end: base,
            size: 0,
            max_timestamp: NO_TIMESTAMP,
            max_timestamp_at: base,
            indexed_batches: 0,
            last_indexed_position: 0,
            aborts: 0,
            first_aborted: Offset::new(i64::MAX),
            appended_ms: AppendTimes::default(),
            rewrite: None,
        }
    }

    /// Call it before the batch is [pushed](Self::push).
    pub(crate) fn note_arrival(&mut self, header: &BatchHeader, now_ms: i64) {
        if self.size == 0 {
            self.appended_ms.first = dated_ms(header, now_ms);
        }
        self.appended_ms.last = now_ms;
    }

    /// Takes in the next batch. Returns whether it is due an index entry.
    pub(crate) fn push(&mut self, header: &BatchHeader, index_interval_bytes: usize) -> bool {
        if header.max_timestamp() > self.max_timestamp {
            self.max_timestamp = header.max_timestamp();
            self.max_timestamp_at = header.last_offset();
        }
        let is_due = self.size - self.last_indexed_position > index_interval_bytes as u64;
        if is_due {
            self.indexed_batches += 1;
            self.last_indexed_position = self.size;
        }
        if let Some(rewrite) = &mut self.rewrite {
            let horizon = header.delete_horizon().unwrap_or(i64::MAX);
            rewrite.first_horizon = rewrite.first_horizon.min(horizon);
            rewrite.offsets_digest = digest_offset(rewrite.offsets_digest, header);
        }
        self.size += header.size() as u64;
        self.end = header.next_offset();
        is_due
    }

    pub(super) fn push_abort(&mut self, abort: &AbortedTxn) {
        self.aborts += 1;
        self.first_aborted = self.first_aborted.min(abort.first);
    }

    /// The time that the segment's age counts from.
    pub(crate) fn newest_ms(&self) -> i64 {
        if self.max_timestamp > NO_TIMESTAMP { self.max_timestamp } else { self.appended_ms.last }
    }

    /// Whether one more batch, and then sealing, could take an index past `index_bytes`.
    pub(crate) fn fills_index(&self, index_bytes: usize) -> bool {
        (self.indexed_batches as usize + 2) * TIME_ENTRY_BYTES > index_bytes
            || self.aborts as usize * AbortedTxn::BYTES > index_bytes
    }
}

/// The indexes of a segment, in memory.
#[derive(Debug, Default)]
pub(super) struct IndexBuffer {
    pub(super) offsets: Vec<u8>,
    pub(super) times: Vec<u8>,
    pub(super) aborts: Vec<u8>,
}

impl IndexBuffer {
    /// Adds entries for the batch that `extent` has just taken in.
    pub(super) fn push(&mut self, extent: &Extent) {
        self.offsets.put_u32((extent.end - extent.base - 1) as u32);
        self.offsets.put_u32(extent.last_indexed_position as u32);
        self.push_time(extent);
    }

    /// Adds the greatest timestamp, if it is new. A sealed segment's time index ends with it.
    pub(super) fn push_time(&mut self, extent: &Extent) {
        let last = self.times.last_chunk().map(|entry| time_entry(extent.base, entry).0);
        if extent.max_timestamp > last.unwrap_or(NO_TIMESTAMP) {
            self.times.put_i64(extent.max_timestamp);
            self.times.put_u32((extent.max_timestamp_at - extent.base) as u32);
        }
    }

    pub(super) fn view(&self, extent: &Extent) -> Index<'_> {
        Index::new(extent, [&self.offsets, &self.times, &self.aborts])
    }
}

/// An entry of the offset index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OffsetPosition {
    pub(crate) last_offset: Offset,
    pub(crate) position: u64,
}

/// The entries that lie within an extent, wherever they are held.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Index<'a> {
    base: Offset,
    offsets: &'a [[u8; OFFSET_ENTRY_BYTES]],
    times: &'a [[u8; TIME_ENTRY_BYTES]],
    aborts: &'a [[u8; AbortedTxn::BYTES]],
}

impl<'a> Index<'a> {
    pub(super) fn new(extent: &Extent, [offsets, times, aborts]: [&'a [u8]; 3]) -> Self {
        let (base, end) = (extent.base, extent.end);
        let offsets =
            prefix(offsets.as_chunks().0, |entry| offset_entry(base, entry).last_offset < end);
        let times = prefix(times.as_chunks().0, |entry| time_entry(base, entry).1 < end);
        let aborts = prefix(aborts.as_chunks().0, |entry| AbortedTxn::decode(entry).marker < end);
        Self { base, offsets, times, aborts }
    }

    /// The first indexed batch that begins at or past `position`.
    pub(crate) fn ceiling_by_position(self, position: u64) -> Option<OffsetPosition> {
        let before =
            prefix(self.offsets, |entry| offset_entry(self.base, entry).position < position);
        self.offsets.get(before.len()).map(|entry| offset_entry(self.base, entry))
    }

    /// The aborted transactions that reach into `offsets`, in the order of their markers.
    pub(crate) fn aborts_within(self, offsets: &Range<Offset>) -> Vec<AbortedTxn> {
        let over = prefix(self.aborts, |entry| AbortedTxn::decode(entry).marker < offsets.start);
        let mut found = Vec::new();
        for abort in self.aborts[over.len()..].iter().map(AbortedTxn::decode) {
            found.extend((abort.first < offsets.end).then_some(abort));
            if abort.stable >= offsets.end {
                break;
            }
        }
        found
    }

    /// The last indexed batch that ends at or below `offset`.
    pub(crate) fn floor(self, offset: Offset) -> Option<OffsetPosition> {
        let below =
            prefix(self.offsets, |entry| offset_entry(self.base, entry).last_offset <= offset);
        below.last().map(|entry| offset_entry(self.base, entry))
    }

    /// The last indexed batch up to which every record is older than `timestamp`.
    pub(crate) fn floor_by_time(self, timestamp: i64) -> Option<OffsetPosition> {
        if timestamp <= NO_TIMESTAMP {
            return None;
        }
        let older = prefix(self.times, |entry| time_entry(self.base, entry).0 < timestamp).len();
        match self.times.get(older) {
            Some(first_as_late) => self.floor(time_entry(self.base, first_as_late).1 + -1),
            None => self.floor(Offset::new(i64::MAX)),
        }
    }

    /// The greatest timestamp up to and including an indexed batch.
    pub(crate) fn max_timestamp_through(self, batch: OffsetPosition) -> i64 {
        let within =
            prefix(self.times, |entry| time_entry(self.base, entry).1 <= batch.last_offset);
        within.last().map_or(NO_TIMESTAMP, |entry| time_entry(self.base, entry).0)
    }

    /// The contents of the three files.
    pub(super) fn files(self) -> [&'a [u8]; 3] {
        [self.offsets.as_flattened(), self.times.as_flattened(), self.aborts.as_flattened()]
    }
}

/// The leading entries that satisfy `holds`. Readers are mostly near the end, so that comes first.
fn prefix<T>(entries: &[T], holds: impl Fn(&T) -> bool) -> &[T] {
    if entries.last().is_none_or(&holds) {
        entries
    } else {
        &entries[..entries.partition_point(holds)]
    }
}

fn offset_entry(base: Offset, entry: &[u8; OFFSET_ENTRY_BYTES]) -> OffsetPosition {
    let mut entry = &entry[..];
    OffsetPosition { last_offset: base + entry.get_u32().into(), position: entry.get_u32().into() }
}

fn time_entry(base: Offset, entry: &[u8; TIME_ENTRY_BYTES]) -> (i64, Offset) {
    let mut entry = &entry[..];
    (entry.get_i64(), base + entry.get_u32().into())
}
