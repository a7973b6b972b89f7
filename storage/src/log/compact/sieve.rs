//! Which records and batches survive a round. Pure.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use ottla_record::{Batch, BatchError, Record};

use super::keys::LatestOffsets;
use crate::Offset;

#[derive(Debug)]
pub(super) struct Sieve {
    pub(super) latest: LatestOffsets,
    pub(super) log_start: Offset,
    /// The offsets whose keys are in `latest`. Its end comes down if they do not all fit.
    pub(super) mapped: Range<Offset>,
    /// Where the last batch of each remembered producer ends. A copy of the log learns the
    /// producer's sequence from that batch.
    pub(super) producer_ends: BTreeSet<Offset>,
    pub(super) now_ms: i64,
    pub(super) tombstone_retention_ms: i64,
    pub(super) tombstones_held_from: Offset,
}

impl Sieve {
    /// Notes the keys of a batch, or of as much of it as there is room for.
    pub(super) fn learn(&mut self, bytes: &[u8], limit: usize) -> Result<(), BatchError> {
        let batch = Batch::parse(bytes)?;
        if batch.header().is_control() {
            return Ok(());
        }
        for record in batch.records(limit)?.iter() {
            let record = record?;
            if let Some(key) = record.key().filter(|_| self.mapped.contains(&record.offset()))
                && !self.latest.insert(key, record.offset())
            {
                self.mapped.end = record.offset();
            }
        }
        Ok(())
    }

    /// What is left of a batch. One that `ends_segment` leaves at least its header, so that a
    /// reader at any offset of a segment finds a batch there that takes it on to the next.
    pub(super) fn sift<'a>(
        &self,
        bytes: &'a [u8],
        ends_segment: bool,
        limit: usize,
    ) -> Result<Option<Cow<'a, [u8]>>, BatchError> {
        let batch = Batch::parse(bytes)?;
        let header = batch.header();
        if header.is_control() || header.base_offset() >= self.mapped.end {
            return Ok(Some(bytes.into()));
        }
        let old_horizon = header.delete_horizon();
        let tombstones_are_due = old_horizon.is_some_and(|horizon| horizon <= self.now_ms)
            && header.next_offset() <= self.tombstones_held_from;
        let records = batch.records(limit)?;
        let (mut verdicts, mut has_tombstone) = (Vec::new(), false);
        for record in records.iter() {
            let record = record?;
            let is_kept = self.keeps(&record, tombstones_are_due);
            has_tombstone |= is_kept && record.value().is_none();
            verdicts.push(is_kept);
        }
        let is_needed = ends_segment || self.producer_ends.contains(&header.next_offset());
        if !verdicts.contains(&true) && !is_needed {
            return Ok(None);
        }
        // A tombstone's time runs only once all that it deletes is gone.
        let new_horizon = (header.next_offset() <= self.mapped.end)
            .then(|| self.now_ms.saturating_add(self.tombstone_retention_ms));
        let horizon = old_horizon.or(new_horizon).filter(|_| has_tombstone);
        if horizon == old_horizon && !verdicts.contains(&false) {
            return Ok(Some(bytes.into()));
        }
        // They all parsed a moment ago.
        let kept = records.iter().flatten().zip(verdicts).filter(|&(_, is_kept)| is_kept);
        Ok(Some(batch.thinned(kept.map(|(record, _)| record), horizon)?.into()))
    }

    fn keeps(&self, record: &Record<'_>, tombstones_are_due: bool) -> bool {
        let offset = record.offset();
        if tombstones_are_due && record.value().is_none() {
            return false;
        }
        let is_latest = |key| !self.latest.supersedes(key, offset);
        offset >= self.mapped.end
            || (offset >= self.log_start && record.key().is_some_and(is_latest))
    }
}
