//! The newest bytes of a segment, in memory, and the budget that all of a directory's share. Pure.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A write of this size costs little more for each byte than a larger one.
const MAX_BYTES: usize = 256 << 10;

/// How much memory the tails of one data directory have taken, and may take.
#[derive(Debug)]
pub(super) struct Budget {
    pub(super) taken: AtomicUsize,
    pub(super) limit: AtomicUsize,
}

impl Budget {
    fn take(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Ordering::Relaxed);
        let add = |taken: usize| Some(taken + bytes).filter(|&sum| sum <= limit);
        self.taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }
}

/// Whole batches that end where the segment does. The file has the first of them, and lacks the
/// rest.
#[derive(Debug)]
pub(super) struct Buffer {
    budget: Arc<Budget>,
    /// What it has taken from the budget.
    capacity: usize,
    /// The position of `bytes` in the segment.
    start: u64,
    bytes: Vec<u8>,
    /// How many of `bytes` the file has.
    written: usize,
    /// The most that it has held since the last call of [`Self::shrink`].
    peak: usize,
}

impl Buffer {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, capacity: 0, start: 0, bytes: Vec::new(), written: 0, peak: 0 }
    }

    /// Grows if `more` bytes need it and the budget allows. False if they do not fit.
    pub(super) fn make_room(&mut self, more: usize) -> bool {
        let len = self.bytes.len() + more;
        if len > self.capacity {
            let capacity = len.next_power_of_two();
            if capacity > MAX_BYTES || !self.budget.take(capacity - self.capacity) {
                return false;
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
            self.capacity = capacity;
        }
        true
    }

    /// Adds batches that the file lacks, at the segment's end. Room must have been made for them.
    pub(super) fn push(&mut self, parts: [&[u8]; 2], position: u64) {
        if self.bytes.is_empty() {
            self.start = position;
        }
        assert_eq!(self.start + self.bytes.len() as u64, position, "a tail has no gaps");
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.peak = self.peak.max(self.bytes.len());
    }

    /// What the file lacks, and where that belongs.
    pub(super) fn unwritten(&self) -> Option<(u64, &[u8])> {
        let bytes = &self.bytes[self.written..];
        (!bytes.is_empty()).then_some((self.start + self.written as u64, bytes))
    }

    pub(super) fn note_written(&mut self) {
        self.written = self.bytes.len();
    }

    /// Those bytes of the segment, if it holds them all.
    pub(super) fn get(&self, range: Range<u64>) -> Option<&[u8]> {
        let start = range.start.checked_sub(self.start)? as usize;
        self.bytes.get(start..start + (range.end - range.start) as usize)
    }

    /// Drops what lies before `position`, as far as the file has it. If the rest of that would leave
    /// too little room for a large write, it goes too.
    pub(super) fn discard_before(&mut self, position: u64) {
        let len = position.saturating_sub(self.start).min(self.written as u64) as usize;
        let len = if self.written - len > MAX_BYTES / 2 { self.written } else { len };
        self.bytes.drain(..len);
        self.start += len as u64;
        self.written -= len;
    }

    /// Frees its memory if the file has all of it, and most of it has not been used since the last
    /// call. Returns whether it has none now.
    pub(super) fn shrink(&mut self) -> bool {
        let peak = std::mem::replace(&mut self.peak, self.bytes.len() - self.written);
        if self.unwritten().is_none() && peak <= self.capacity / 4 {
            *self = Self::new(Arc::clone(&self.budget));
        }
        !self.has_memory()
    }

    pub(super) fn has_memory(&self) -> bool {
        self.capacity > 0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.budget.taken.fetch_sub(self.capacity, Ordering::Relaxed);
    }
}
