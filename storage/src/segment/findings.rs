//! What a scan found in a damaged segment, and how to read around it. Pure.

use std::ops::Range;
use std::sync::Arc;

use super::{OffsetDigests, Segment};
use crate::data_dir::Boundary;
use crate::{Offset, lock};

/// Bytes between sound batches that are not sound batches, and the offsets that they stood for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub(crate) bytes: Range<u64>,
    pub(crate) offsets: Range<Offset>,
    /// It was the batch that begins at its first offset. Compaction had removed all else in it.
    pub(crate) is_one_batch: bool,
}

#[derive(Debug)]
pub(crate) struct Findings {
    /// In order.
    pub(crate) stretches: Vec<Stretch>,
    /// Places to read from, in order: the end of each range, and one in each mebibyte.
    pub(crate) marks: Vec<Boundary>,
    /// False if the digest of a compacted segment can no longer vouch for the offsets of the
    /// batches outside the ranges.
    pub(crate) is_proven: bool,
    /// If it can: digests on either side of each range, so that no check of a sound batch has to
    /// walk through the damage.
    pub(crate) digests: Option<Arc<OffsetDigests>>,
}

impl Findings {
    /// The first range that holds `offset` or lies past it.
    pub(crate) fn stretch_from(&self, offset: Offset) -> Option<&Stretch> {
        self.stretches.get(self.stretches.partition_point(|it| it.offsets.end <= offset))
    }

    /// A place from which no range lies on the way to `offset`, unless one holds it.
    pub(crate) fn mark_before(&self, offset: Offset) -> Option<Boundary> {
        self.marks[..self.marks.partition_point(|it| it.offset <= offset)].last().copied()
    }
}

impl Segment {
    /// Those of the last scan, if it found damage that has not been healed.
    pub(crate) fn findings(&self) -> Option<Arc<Findings>> {
        lock(&self.findings).clone()
    }

    pub(crate) fn set_findings(&self, findings: Option<Arc<Findings>>) {
        *lock(&self.findings) = findings;
    }
}
