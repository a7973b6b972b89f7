//! Which bytes of a segment are known to be sound as the page cache holds them. Pure.

use std::ops::Range;

use crate::Offset;

/// Readers at more places of one segment than this only cause more checks.
const MAX_RANGES: usize = 8;

/// A place between two batches of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Boundary {
    pub(crate) position: u64,
    /// Where the next batch begins, or in a compacted segment the least that it may begin at.
    pub(crate) offset: Offset,
}

/// Counts the calls of [`Folder::expire_checks`](super::Folder::expire_checks).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CheckPeriod(pub(super) u64);

#[derive(Debug, Default)]
pub(super) struct CheckedRanges {
    period: CheckPeriod,
    /// Runs of whole batches that do not touch, with the one that grew last at the back.
    ranges: Vec<(u64, Boundary)>,
}

impl CheckedRanges {
    /// Where the range that holds `position` ends.
    pub(super) fn end_from(&mut self, position: u64, period: CheckPeriod) -> Option<Boundary> {
        self.enter(period);
        let holds = |&&(start, end): &&(u64, Boundary)| (start..end.position).contains(&position);
        self.ranges.iter().find(holds).map(|&(_, end)| end)
    }

    pub(super) fn insert(&mut self, mut start: u64, mut end: Boundary, period: CheckPeriod) {
        self.enter(period);
        let added: Range<u64> = start..end.position;
        if added.is_empty() {
            return;
        }
        self.ranges.retain(|&(other_start, other_end)| {
            let touches = other_start <= added.end && added.start <= other_end.position;
            if touches {
                start = start.min(other_start);
                end = std::cmp::max_by_key(end, other_end, |it| it.position);
            }
            !touches
        });
        if self.ranges.len() == MAX_RANGES {
            self.ranges.remove(0);
        }
        self.ranges.push((start, end));
    }

    pub(super) fn clear(&mut self) {
        self.ranges.clear();
    }

    fn enter(&mut self, period: CheckPeriod) {
        if period > self.period {
            self.period = period;
            self.clear();
        }
    }
}
