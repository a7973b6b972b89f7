//! Reading batches for another copy of the log, which has lost them. It reads around any damage
//! that a scan has found here.

use std::ops::Range;

use super::STEP_BYTES;
use crate::disk::Blocking;
use crate::epochs::LeaderEpochCache;
use crate::error::{ErrorKind, Result};
use crate::segment::{Cursor, Findings, Span};
use crate::{LeaderEpoch, Log, Offset};

const WINDOW: usize = 64 << 10;

/// What a [`Patch`](crate::Patch) needs next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    /// Never empty.
    pub offsets: Range<Offset>,
    /// The one in which all of them were written, or with a `witness` the lowest that may be.
    pub epoch: LeaderEpoch,
    /// Set if damage hides their epochs: a later offset, and the highest epoch that it can have. A
    /// copy that has this epoch there has the same batches before it.
    pub witness: Option<(Offset, LeaderEpoch)>,
}

/// What one copy of a log has of some [`Wanted`] offsets, from the first of them on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Excerpt {
    /// All that it has below `end`, which lies past the first.
    Whole {
        /// Whole batches, about a mebibyte at most.
        batches: Vec<u8>,
        /// Where to go on.
        end: Offset,
        /// Below this offset, compaction may have left gaps.
        compacted: Offset,
        /// Whether any other copy that has these offsets is to be preferred.
        is_last_resort: bool,
    },
    /// It is damaged there, or never had those records, or no longer has them.
    Lacking {
        /// The first offset that it may have.
        until: Offset,
    },
}

/// The read of an [`Excerpt`], which no longer needs the log.
#[derive(Debug)]
#[must_use = "run it"]
pub struct ExcerptRead(Result<Plan, Offset>);

#[derive(Debug)]
struct Plan {
    span: Span,
    epochs: LeaderEpochCache,
    offsets: Range<Offset>,
    compacted: Offset,
    is_last_resort: bool,
}

impl Log {
    /// Prepares to read what another copy wants. `None` while the log is lent.
    pub fn read_excerpt(&self, Wanted { offsets, epoch, witness }: &Wanted) -> Option<ExcerptRead> {
        if self.is_placeholder {
            return None;
        }
        if offsets.start < self.start {
            return Some(ExcerptRead(Err(self.start.min(offsets.end))));
        }
        // With another epoch at this offset, one of the two logs has diverged.
        let epochs = *epoch..=witness.map_or(*epoch, |(_, highest)| highest);
        let own = self.epochs.at(offsets.start).filter(|own| epochs.contains(own));
        let Some(epoch) = own.filter(|_| offsets.start < self.end_offset()) else {
            return Some(ExcerptRead(Err(offsets.end)));
        };
        let may_have_diverged = witness.is_some_and(|(offset, epoch)| {
            offset >= self.end_offset() || self.epochs.at(offset) != Some(epoch)
        });
        let span = self.spans[self.span_index(offsets.start)].clone();
        let end = offsets.end.min(span.extent.end).min(self.end_of_epoch(epoch).1);
        Some(ExcerptRead(Ok(Plan {
            span,
            epochs: self.epochs.clone(),
            offsets: offsets.start..end,
            compacted: self.cleaned,
            is_last_resort: may_have_diverged || self.recompact_from.is_some_and(|from| from < end),
        })))
    }
}

impl ExcerptRead {
    /// Reads and checks the batches. Blocks.
    ///
    /// # Errors
    /// `Damaged` at damage that no scan has found yet.
    pub fn run(self) -> Result<Excerpt> {
        match self.0 {
            Ok(plan) => plan.run(),
            Err(until) => Ok(Excerpt::Lacking { until }),
        }
    }
}

impl Plan {
    fn run(&self) -> Result<Excerpt> {
        let (findings, first) = (self.span.segment.findings(), self.offsets.start);
        let mut end = self.offsets.end;
        if let Some(stretch) = findings.as_ref().and_then(|it| it.stretch_from(first)) {
            if stretch.offsets.start <= first {
                return Ok(Excerpt::Lacking { until: end.min(stretch.offsets.end) });
            }
            end = end.min(stretch.offsets.start);
        }
        let (mut cursor, mut batches) = (self.cursor(findings.as_deref())?, Vec::new());
        while cursor.offset() < end {
            let header = match cursor.verified_header() {
                Ok(Some(header)) if header.base_offset() < end => header,
                Ok(_) => break,
                // The other copy gets the error if it asks for this batch.
                Err(error) if error.kind() == ErrorKind::Damaged && !batches.is_empty() => {
                    end = cursor.offset();
                    break;
                }
                Err(error) => return Err(error),
            };
            if header.next_offset() > first {
                batches.extend_from_slice(cursor.batch(&header)?);
            }
            cursor.skip(&header);
            if batches.len() as u64 >= STEP_BYTES {
                end = end.min(cursor.offset());
            }
        }
        let is_last_resort = self.is_last_resort || findings.is_some_and(|it| !it.is_proven);
        Ok(Excerpt::Whole { batches, end, compacted: self.compacted, is_last_resort })
    }

    /// At or before the first batch. After a scan it needs neither the index nor the digests,
    /// which cannot be had from a damaged segment.
    fn cursor(&self, findings: Option<&Findings>) -> Result<Cursor> {
        let (span, first) = (&self.span, self.offsets.start);
        let mut cursor = span.cursor(WINDOW, Blocking::Allowed)?;
        let Some(findings) = findings else {
            cursor.verify_against(&self.epochs, span.offset_digests(Blocking::Allowed)?);
            cursor.jump_to_indexed(span.floor(first, Blocking::Allowed)?)?;
            return Ok(cursor);
        };
        cursor.verify_against(&self.epochs, None);
        let start = findings.mark_before(first).unwrap_or(cursor.boundary());
        cursor.jump(start.position, start.offset);
        cursor.stop_at(findings.stretch_from(first).map_or(span.extent.size, |it| it.bytes.start));
        Ok(cursor)
    }
}
