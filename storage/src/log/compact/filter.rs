//! Which records and batches survive a round of compaction.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ottla_record::{Batch, BatchError, BatchHeader, Record};

use super::keys::Keys;
use crate::error::Error;
use crate::{AbortedTxn, Offset, ProducerId};

/// What is left of a batch, and the transaction that this still aborts.
type Retained<'a> = (Cow<'a, [u8]>, Option<AbortedTxn>);

#[derive(Debug)]
pub(super) struct RecordFilter {
    pub(super) keys: Keys,
    /// How many records the batches had that this pass over the segments has been given.
    pub(super) records_passed: u64,
    pub(super) log_start: Offset,
    /// The offsets whose keys are in `keys`. Its end comes down if they do not all fit.
    pub(super) mapped: Range<Offset>,
    /// Where the last batch of each remembered producer ends. A copy of the log learns the
    /// producer's sequence from that batch.
    pub(super) producer_ends: BTreeSet<Offset>,
    /// Those that reach into the segment in hand, by producer and marker.
    pub(super) aborts: BTreeMap<(ProducerId, Offset), AbortedTxn>,
    /// The producers of which the round has kept a transactional batch since their last marker.
    pub(super) open_txns: BTreeSet<ProducerId>,
    pub(super) now_ms: i64,
    pub(super) due_horizon: i64,
    pub(super) tombstone_retention_ms: i64,
    pub(super) tombstones_held_from: Offset,
}

/// Why the keys of a batch were not noted.
pub(super) enum MapError {
    Batch(BatchError),
    Spill(Error),
}

impl From<BatchError> for MapError {
    fn from(error: BatchError) -> Self {
        Self::Batch(error)
    }
}

impl RecordFilter {
    /// Notes the keys of a batch, or of as much of it as there is room for. Blocks if they spill.
    pub(super) fn map_keys(&mut self, bytes: &[u8], limit: usize) -> Result<(), MapError> {
        let batch = Batch::parse(bytes)?;
        let numbers = self.number_records(batch.header());
        if matches!(&self.keys, Keys::Spilling(spill) if numbers.end > spill.max_records()) {
            self.mapped.end = self.mapped.end.min(batch.header().base_offset());
            return Ok(());
        }
        if batch.header().is_control() || self.abort_of(batch.header()).is_some() {
            return Ok(());
        }
        for (record, number) in batch.records(limit)?.iter().zip(numbers.start..) {
            let record = record?;
            let offset = record.offset();
            let Some(key) = record.key().filter(|_| self.mapped.contains(&offset)) else {
                continue;
            };
            match &mut self.keys {
                Keys::InMemory(hasher, latest) => {
                    if latest.replace(hasher.hash(key), offset.get() as u64).is_err() {
                        self.mapped.end = offset;
                    }
                }
                Keys::Spilling(spill) => spill.push(key, number).map_err(MapError::Spill)?,
                Keys::Superseded(_) => unreachable!("mapping has ended by then"),
            }
        }
        Ok(())
    }

    /// What is left of a batch. One that `must_stay` leaves at least its header.
    pub(super) fn filter_batch<'a>(
        &mut self,
        bytes: &'a [u8],
        must_stay: bool,
        limit: usize,
    ) -> Result<Option<Retained<'a>>, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let first_number = self.number_records(&header).start;
        let producer = header.producer().filter(|_| header.is_transactional()).map(|it| it.id());
        // Even an empty batch opens a transaction in a copy of the log, so its marker must stay.
        let is_awaited =
            header.is_control() && producer.is_some_and(|id| self.open_txns.remove(&id));
        let left = match is_awaited || header.base_offset() >= self.mapped.end {
            true => Some(bytes.into()),
            false => self.thin(bytes, first_number, must_stay, limit)?,
        };
        let Some(left) = left else { return Ok(None) };
        self.open_txns.extend(producer.filter(|_| !header.is_control()));
        // A reader that heard of an abort and met no marker would drop the producer's later
        // records.
        let is_marker = header.is_control() && left.len() > BatchHeader::LEN;
        Ok(Some((left, self.abort_of(&header).filter(|_| is_marker))))
    }

    /// The numbers of the next batch's records.
    fn number_records(&mut self, header: &BatchHeader) -> Range<u64> {
        let first = self.records_passed;
        self.records_passed += u64::try_from(header.record_count()).unwrap_or(0);
        first..self.records_passed
    }

    /// A marker that no record needs any more goes as a tombstone does.
    fn thin<'a>(
        &self,
        bytes: &'a [u8],
        first_number: u64,
        must_stay: bool,
        limit: usize,
    ) -> Result<Option<Cow<'a, [u8]>>, BatchError> {
        let batch = Batch::parse(bytes)?;
        let header = batch.header();
        let is_aborted = self.abort_of(header).is_some();
        let old_horizon = header.delete_horizon();
        let tombstones_are_due = old_horizon.is_some_and(|horizon| horizon <= self.due_horizon)
            && header.next_offset() <= self.tombstones_held_from;
        let records = batch.records(limit)?;
        let (mut verdicts, mut has_tombstone) = (Vec::new(), false);
        for (record, number) in records.iter().zip(first_number..) {
            let record = record?;
            let is_kept = match header.is_control() {
                true => !tombstones_are_due,
                false => !is_aborted && self.keeps(&record, number, tombstones_are_due),
            };
            has_tombstone |= is_kept && (record.value().is_none() || header.is_control());
            verdicts.push(is_kept);
        }
        let is_needed = must_stay || self.producer_ends.contains(&header.next_offset());
        if !verdicts.contains(&true) && !is_needed {
            return Ok(None);
        }
        // A tombstone's time runs only once all that it deletes is gone.
        let new_horizon = (header.next_offset() <= self.mapped.end)
            .then(|| self.now_ms.saturating_add(self.tombstone_retention_ms));
        // A copied one may have a horizon already, while this log still served what it deletes.
        let horizon = match header.next_offset() > self.mapped.start {
            true => old_horizon.max(new_horizon),
            false => old_horizon.or(new_horizon),
        };
        let horizon = horizon.filter(|_| has_tombstone);
        if horizon == old_horizon && !verdicts.contains(&false) {
            return Ok(Some(bytes.into()));
        }
        // They all parsed a moment ago.
        let kept = records.iter().flatten().zip(verdicts).filter(|&(_, is_kept)| is_kept);
        Ok(Some(batch.thinned(kept.map(|(record, _)| record), horizon)?.into()))
    }

    /// The aborted transaction that the batch is part of, or is the marker of.
    fn abort_of(&self, header: &BatchHeader) -> Option<AbortedTxn> {
        let producer = header.producer().filter(|_| header.is_transactional())?.id();
        let (_, next) = self.aborts.range((producer, header.base_offset())..).next()?;
        (next.producer == producer && next.first <= header.base_offset()).then_some(*next)
    }

    fn keeps(&self, record: &Record<'_>, number: u64, tombstones_are_due: bool) -> bool {
        let offset = record.offset();
        if tombstones_are_due && record.value().is_none() {
            return false;
        }
        let is_latest = |key| !self.keys.supersede(key, record, number);
        offset >= self.mapped.end
            || (offset >= self.log_start && record.key().is_some_and(is_latest))
    }
}
