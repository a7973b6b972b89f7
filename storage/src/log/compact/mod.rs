//! Compaction, as in Kafka's log cleaner: keeping only the latest record of each key.
//!
//! A round first maps the keys that are new since the last one. It then copies what survives of
//! the segments, oldest first, and swaps each copy in as it is finished. In that order a crash
//! never leaves a value whose tombstone is gone.
//!
//! Kafka's cleaner takes as many rounds as the keys need to fit in memory, and each copies the whole
//! log. Here a round that may [use the disk](Compaction::allow_spill) covers them all.

mod filter;
mod keys;
mod offset_map;
mod policy;
mod spill;

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use ottla_record::{BatchError, BatchErrorKind};

use self::filter::{MapError, RecordFilter};
use self::keys::Keys;
pub use self::policy::CompactionPolicy;
use self::spill::{KeySpill, Resolution};
use super::spool::Spool;
use super::transactions::find_aborts;
use super::{Log, LogOptions, Shared};
use crate::Offset;
use crate::data_dir::Generation;
use crate::disk::Blocking;
use crate::error::{Error, Result};
use crate::segment::{CleanedSegment, Cursor, Extent, SCAN_WINDOW, Span};

/// A step ends after the batch that takes it past this many bytes of input.
const STEP_BYTES: usize = 1 << 20;
/// Times that count from a delete horizon take more bytes, so compaction can swell its own input.
const REWRITE_GROWTH: usize = 3;

/// One round of compaction, which needs its log only to swap segments in.
///
/// Until it [is done](Self::is_done), call [`step`](Self::step), give it to [`Log::swap_in`], and
/// run the jobs of [`Log::begin_removal`]: at the end, and meanwhile at least when the log
/// [wants that](Log::wants_removal). It may be dropped at any point, which can block.
#[derive(Debug)]
#[must_use = "a round does nothing until it is stepped"]
pub struct Compaction {
    shared: Arc<Shared>,
    generation: Generation,
    options: LogOptions,
    max_decompressed_bytes: usize,
    max_key_bytes: usize,
    /// How much of the disk the keys may take, until they have been tried there.
    max_spill_bytes: u64,
    /// The offsets that are new since the last round.
    dirty: Range<Offset>,
    /// How far they fitted in memory.
    fitted_end: Offset,
    filter: RecordFilter,
    spans: Vec<Span>,
    /// The segments that hold abort markers. Some may lie past `spans`.
    aborting: Vec<Span>,
    stage: Stage,
    /// Which of `spans` is being read, and how far.
    reading: usize,
    cursor: Option<Cursor>,
    /// The copy that is being written, and the index in `spans` of the first segment that it
    /// replaces.
    output: Option<(usize, CleanedSegment)>,
    /// Declared last, so that the cleaned segment's name is given up before another round can
    /// begin.
    _guard: Arc<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Mapping,
    /// The keys have spilled, and are read back bucket by bucket.
    Resolving,
    Copying,
    /// The cleaned segment is durable, and waits for the log.
    Swapping,
    Done,
}

impl Log {
    /// Begins a round over the closed segments, if one is due and no other is under way.
    ///
    /// Nothing at or past `bound` is changed, or makes an older record go, so it must lie at or
    /// below all that could yet be truncated, and every open transaction. The keys take up to
    /// `max_key_bytes`, at 24 to 28 bytes each; if they do not fit, the round covers less and
    /// leaves the rest to the next, unless it [may spill](Compaction::allow_spill) them.
    pub fn begin_compaction(
        &mut self,
        bound: Offset,
        now_ms: i64,
        max_key_bytes: usize,
    ) -> Option<Compaction> {
        self.compaction_due(bound, now_ms)?;
        Arc::get_mut(&mut self.compaction_guard)?;
        let policy = self.options.compaction?;
        let spans = self.cleanable(&policy, bound, now_ms).to_vec();
        let end = spans.last()?.extent.end;
        let mapped = self.first_dirty().max(self.start).min(end)..end;
        Some(Compaction {
            shared: Arc::clone(&self.shared),
            generation: self.generation,
            options: self.options.clone(),
            max_decompressed_bytes: policy.max_decompressed_bytes,
            max_key_bytes,
            max_spill_bytes: 0,
            dirty: mapped.clone(),
            fitted_end: mapped.start,
            reading: spans.partition_point(|span| span.extent.end <= mapped.start),
            filter: RecordFilter {
                keys: Keys::in_memory(&mapped, max_key_bytes),
                records_passed: 0,
                log_start: self.start,
                mapped,
                producer_ends: self.producers.batch_ends().collect(),
                aborts: Default::default(),
                open_txns: Default::default(),
                now_ms,
                due_horizon: self.due_horizon(now_ms),
                tombstone_retention_ms: policy.tombstone_retention_ms,
                // A copied tombstone may come with a horizon from before this log compacted it.
                tombstones_held_from: (self.tombstones_held_from.unwrap_or(end))
                    .min(self.first_dirty()),
            },
            spans,
            aborting: self.spans.iter().filter(|span| span.extent.aborts > 0).cloned().collect(),
            stage: Stage::Mapping,
            cursor: None,
            output: None,
            _guard: Arc::clone(&self.compaction_guard),
        })
    }

    /// Puts a segment that the round has finished, if it has, in the place of those that it was
    /// made from. If they have left the log meanwhile, or it compacts no more, the round ends.
    pub fn swap_in(&mut self, round: &mut Compaction) {
        let is_wanted =
            self.is_current(&round.shared, round.generation) && self.options.compaction.is_some();
        if !is_wanted {
            round.stage = Stage::Done;
        }
        let (Stage::Swapping, Some((first, _))) = (round.stage, &round.output) else { return };
        let Some(place) = self.place_of(&round.spans[*first..round.reading]) else {
            round.stage = Stage::Done;
            return;
        };
        let copy = round.output.take().expect("it was just seen").1.take();
        let cleaned = copy.extent.end.min(round.filter.mapped.end);
        self.cleaned = self.cleaned.max(cleaned);
        self.recompact_from =
            self.recompact_from.map(|it| it.max(cleaned)).filter(|&it| it < self.cleaned);
        self.splice_spans(place, Some(copy));
        round.stage = if round.next_to_copy().is_some() { Stage::Copying } else { Stage::Done };
    }

    /// Segments leave from the front, so the rest are still there if the first is.
    fn place_of(&self, originals: &[Span]) -> Option<Range<usize>> {
        let first = &originals[0];
        let index = self.spans.partition_point(|span| span.extent.base < first.extent.base);
        let is_there = Arc::ptr_eq(&self.spans.get(index)?.segment, &first.segment);
        is_there.then(|| index..index + originals.len())
    }
}

impl Compaction {
    /// Lets keys that do not fit in memory take up to `max_bytes` of the log's disk, in a temporary
    /// file: 20 bytes for each record of the round's segments. The round then covers up to four
    /// records for each byte of memory. Call it before the first step.
    pub fn allow_spill(&mut self, max_bytes: u64) {
        self.max_spill_bytes = max_bytes;
    }

    /// Whether the round has ended, with or without finishing its work.
    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Reads about a mebibyte, and returns how many bytes it wrote. Blocks.
    ///
    /// An error ends the round, and the log keeps what was swapped in before. It is of kind
    /// [`Deleted`](crate::ErrorKind::Deleted) if the segments were removed under the round, and
    /// `InvalidInput` at a batch past [`CompactionPolicy::max_decompressed_bytes`].
    pub fn step(&mut self) -> Result<usize> {
        let outcome = match self.stage {
            Stage::Mapping => {
                let before = self.spilled_bytes();
                self.map().map(|()| self.spilled_bytes().saturating_sub(before) as usize)
            }
            Stage::Resolving => self.resolve().map(|()| 0),
            Stage::Copying => self.copy(),
            Stage::Swapping | Stage::Done => Ok(0),
        };
        if outcome.is_err() {
            (self.stage, self.output) = (Stage::Done, None);
        }
        outcome
    }

    fn map(&mut self) -> Result<()> {
        let span = self.spans.get(self.reading);
        let Some(span) =
            span.filter(|span| span.extent.end.min(self.filter.mapped.end) > self.place())
        else {
            return self.end_mapping();
        };
        let limit = self.decompression_limit(&span.extent);
        let cursor = resume(&mut self.cursor, span, &self.aborting, &mut self.filter)?;
        let mut read = 0;
        while read < STEP_BYTES && cursor.offset() < self.filter.mapped.end {
            let header = cursor.verified_header()?.expect("the offset is short of the end");
            if header.next_offset() > self.filter.mapped.start {
                match self.filter.map_keys(cursor.batch(&header)?, limit) {
                    Ok(()) => {}
                    Err(MapError::Batch(error)) => return Err(explain(cursor, span, error)),
                    Err(MapError::Spill(error)) => return Err(error),
                }
            }
            cursor.skip(&header);
            read += header.size();
            if cursor.header()?.is_none() {
                (self.reading, self.cursor) = (self.reading + 1, None);
                break;
            }
        }
        Ok(())
    }

    fn end_mapping(&mut self) -> Result<()> {
        let end = self.filter.mapped.end;
        match &mut self.filter.keys {
            Keys::Spilling(spill) if end > self.fitted_end => {
                spill.seal()?;
                self.stage = Stage::Resolving;
            }
            Keys::Spilling(_) => self.map_in_memory(),
            _ if end < self.dirty.end && self.max_spill_bytes > 0 => self.begin_spill(),
            _ => self.begin_pass(Stage::Copying, Offset::ZERO),
        }
        Ok(())
    }

    /// Maps all segments again, the clean ones too, since no table will be there to look them up in.
    fn begin_spill(&mut self) {
        let all = self.spans[0].extent.base..self.dirty.end;
        let (records, spool) =
            ((all.end - all.start) as u64, Spool::new(&self.shared.dir, all.end));
        let disk_bytes = mem::take(&mut self.max_spill_bytes);
        self.filter.keys =
            Keys::Spilling(KeySpill::new(spool, records, self.max_key_bytes, disk_bytes));
        self.fitted_end = mem::replace(&mut self.filter.mapped, all).end;
        self.begin_pass(Stage::Mapping, Offset::ZERO);
    }

    /// Makes do with what fits, after a spill that came to nothing.
    fn map_in_memory(&mut self) {
        self.filter.keys = Keys::in_memory(&self.dirty, self.max_key_bytes);
        self.filter.mapped = self.dirty.clone();
        self.begin_pass(Stage::Mapping, self.dirty.start);
    }

    fn resolve(&mut self) -> Result<()> {
        let Keys::Spilling(spill) = &mut self.filter.keys else { unreachable!("they spilled") };
        match spill.resolve_next()? {
            Resolution::Unfinished => {}
            Resolution::Superseded(records) => {
                self.filter.keys = Keys::Superseded(records);
                self.begin_pass(Stage::Copying, Offset::ZERO);
            }
            Resolution::Overflow => self.map_in_memory(),
        }
        Ok(())
    }

    fn begin_pass(&mut self, stage: Stage, from: Offset) {
        self.reading = self.spans.partition_point(|span| span.extent.end <= from);
        (self.stage, self.cursor, self.filter.records_passed) = (stage, None, 0);
    }

    fn spilled_bytes(&self) -> u64 {
        match &self.filter.keys {
            Keys::Spilling(spill) => spill.written_bytes(),
            _ => 0,
        }
    }

    /// The offset that reading has reached, in a segment that exists.
    fn place(&self) -> Offset {
        self.cursor.as_ref().map_or(self.spans[self.reading].extent.base, Cursor::offset)
    }

    fn copy(&mut self) -> Result<usize> {
        let span = &self.spans[self.reading];
        let limit = self.decompression_limit(&span.extent);
        let successor = self.spans.get(self.reading + 1).map(|next| &next.extent);
        let successor = successor.filter(|next| next.base < self.filter.mapped.end);
        let cursor = resume(&mut self.cursor, span, &self.aborting, &mut self.filter)?;
        let (_, output) = match &mut self.output {
            Some(output) => output,
            none => none.insert((self.reading, CleanedSegment::create(span)?)),
        };
        let mut read = 0;
        while read < STEP_BYTES {
            let Some(header) = cursor.verified_header()? else { break };
            // The round's last batch takes readers to the end of the log, and no segment is empty.
            let must_stay = cursor.position() + header.size() as u64 == span.extent.size
                && successor.is_none_or(|next| {
                    output.extent().size == 0 && !can_merge(&self.options, output.extent(), next)
                });
            match self.filter.filter_batch(cursor.batch(&header)?, must_stay, limit) {
                Ok(Some((survivors, abort))) => output.push(&survivors, abort, &span.extent)?,
                Ok(None) => {}
                Err(error) => return Err(explain(cursor, span, error)),
            }
            cursor.skip(&header);
            read += header.size();
        }
        let written = output.flush()?;
        if cursor.header()?.is_none() {
            (self.reading, self.cursor) = (self.reading + 1, None);
            if !successor.is_some_and(|next| can_merge(&self.options, output.extent(), next)) {
                output.seal(span.extent.end)?;
                self.stage = Stage::Swapping;
            }
        }
        Ok(written)
    }

    fn next_to_copy(&self) -> Option<&Span> {
        self.spans.get(self.reading).filter(|span| span.extent.base < self.filter.mapped.end)
    }

    fn decompression_limit(&self, extent: &Extent) -> usize {
        let growth = if extent.rewrite.is_some() { REWRITE_GROWTH } else { 1 };
        self.max_decompressed_bytes.saturating_mul(growth)
    }
}

/// The cursor in `span`, unless that has left the log. A new cursor also loads the segment's
/// aborted transactions into `filter`.
fn resume<'a>(
    cursor: &'a mut Option<Cursor>,
    span: &Span,
    aborting: &[Span],
    filter: &mut RecordFilter,
) -> Result<&'a mut Cursor> {
    span.segment.file().check()?;
    Ok(match cursor {
        Some(cursor) => cursor,
        none => {
            let aborts =
                find_aborts(aborting, span.extent.base..span.extent.end, Blocking::Allowed)?;
            filter.aborts = aborts.into_iter().map(|it| ((it.producer, it.marker), it)).collect();
            none.insert(span.cursor(SCAN_WINDOW, Blocking::Allowed)?)
        }
    })
}

/// Whether a cleaned segment has room for all of the next segment.
fn can_merge(options: &LogOptions, output: &Extent, next: &Extent) -> bool {
    let indexed_batches = output.indexed_batches + 1 + next.indexed_batches;
    let aborts = output.aborts + next.aborts;
    let lifetime_ms = next.appended_ms.last.saturating_sub(output.appended_ms.first);
    let has_room = output.size + next.size <= options.segment_bytes
        && !Extent { indexed_batches, aborts, ..*output }.fills_index(options.index_bytes)
        // A segment expires by its newest record, so one that kept taking in more never would.
        && options.retention_ms.is_none_or(|retention_ms| lifetime_ms <= retention_ms);
    (has_room || output.size == 0) && next.end - output.base <= i32::MAX.into()
}

/// A batch with a good checksum that is too large to open is not damage.
fn explain(cursor: &Cursor, span: &Span, error: BatchError) -> Error {
    match error.kind() {
        BatchErrorKind::DecompressedTooLarge | BatchErrorKind::TooLarge => {
            let offset = cursor.offset();
            Error::invalid(span.segment.file().path(), format!("near offset {offset}, {error}"))
        }
        _ => cursor.flaw(error),
    }
}
