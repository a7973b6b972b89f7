//! Healing: putting the damaged ranges of a segment back from other copies of the log.
//!
//! | Step | Type | Job |
//! |---|---|---|
//! | 1 | [`SegmentScan`] | Finds which bytes and offsets of a segment are damaged |
//! | 2 | [`ExcerptRead`] | On another copy: reads the batches that are [`Wanted`] |
//! | 3 | [`Patch`] | Checks and gathers them, and writes them over the damage if they fit exactly |
//! | 4 | [`SegmentRewrite`] | Otherwise writes the segment anew, as compaction does |
//!
//! Two logs that have the same leader epoch at an offset have the same batch there. So a patch
//! takes only the batches that its log held, whether or not they are committed, and whichever
//! copy leads.

mod excerpt;
mod patch;
mod remains;
mod rewrite;
mod segment_scan;
mod stand_ins;

use std::ops::Range;
use std::sync::Arc;

pub use self::excerpt::{Excerpt, ExcerptRead, Wanted};
pub use self::patch::Patch;
pub use self::rewrite::SegmentRewrite;
pub use self::segment_scan::SegmentScan;
use super::{Log, Shared};
use crate::Offset;
use crate::data_dir::Generation;
use crate::epochs::LeaderEpochCache;
use crate::error::Error;
use crate::segment::{Findings, Span};

/// A step ends with the batch that takes it past this.
const STEP_BYTES: u64 = 1 << 20;

/// A segment, and what its log knew of it when the scan began.
#[derive(Clone, Debug)]
struct Scanned {
    shared: Arc<Shared>,
    generation: Generation,
    span: Span,
    epochs: LeaderEpochCache,
    is_compacted: bool,
}

/// A segment in which a [`SegmentScan`] found damage.
#[derive(Clone, Debug)]
pub struct DamagedSegment {
    scanned: Scanned,
    findings: Arc<Findings>,
}

/// What was put back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Healed {
    /// The ranges that are whole again.
    pub ranges: usize,
    /// The size of the batches that were copied in.
    pub bytes: u64,
}

impl DamagedSegment {
    /// The offsets that the segment had when it was scanned.
    pub fn segment_offsets(&self) -> Range<Offset> {
        self.scanned.span.extent.base..self.scanned.span.extent.end
    }

    /// The offsets of each damaged range, in order.
    pub fn offsets(&self) -> impl Iterator<Item = Range<Offset>> {
        self.findings.stretches.iter().map(|stretch| stretch.offsets.clone())
    }
}

impl Log {
    /// Whether the segment is still part of the log, which has not been truncated since the scan.
    pub fn holds(&self, damaged: &DamagedSegment) -> bool {
        self.index_of(&damaged.scanned).is_some()
    }

    fn index_of(&self, Scanned { shared, generation, span, .. }: &Scanned) -> Option<usize> {
        let index = self.spans.binary_search_by_key(&span.extent.base, |it| it.extent.base).ok()?;
        let is_same = Arc::ptr_eq(&self.spans[index].segment, &span.segment);
        (is_same && self.is_current(shared, *generation)).then_some(index)
    }
}

impl Scanned {
    fn gone(&self) -> Error {
        Error::deleted(self.span.segment.file().path())
    }
}

/// Whether any of the `ranges`, which are in order, has one of the `offsets`.
fn overlaps(ranges: &[Range<Offset>], offsets: &Range<Offset>) -> bool {
    let nearest = ranges.get(ranges.partition_point(|it| it.end <= offsets.start));
    nearest.is_some_and(|it| it.start < offsets.end)
}
