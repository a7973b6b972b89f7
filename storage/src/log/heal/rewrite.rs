//! Writing a damaged segment anew from its sound batches and a patch, when the patch does not fit
//! the damage byte for byte. The copy takes the segment's place as a compacted one does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ottla_record::{Batch, BatchError, BatchHeader};

use super::stand_ins::{StandIn, StandIns};
use super::{DamagedSegment, Healed, Patch, STEP_BYTES};
use crate::disk::Blocking;
use crate::epochs::LeaderEpochCache;
use crate::error::{Error, Result};
use crate::producers::ProducerTable;
use crate::segment::{CleanedSegment, Cursor, SCAN_WINDOW, Segment, Span};
use crate::{IoJob, LeaderEpoch, Log, Offset};

/// [Step](Self::step) it until it [is done](Self::is_done), give it to [`Log::end_rewrite`], and
/// run the jobs of [`Log::begin_removal`]. It may be dropped at any point, which can block.
#[derive(Debug)]
#[must_use = "a rewrite does nothing until it is stepped"]
pub struct SegmentRewrite {
    source: Source,
    stage: Stage,
    /// Declared last, as a round of compaction's is.
    _guard: Arc<()>,
}

#[derive(Debug)]
struct Source {
    patch: Arc<Patch>,
    /// The segment may have grown since its scan.
    span: Span,
    previous: Option<Span>,
    next: Arc<Segment>,
    epochs: LeaderEpochCache,
    /// Offsets may be left out below this one.
    gaps_below: Offset,
}

#[derive(Debug)]
enum Stage {
    New,
    Planning(Merge, StandIns),
    Copying(Merge, Box<Output>),
    /// It is durable, and waits for the log.
    Sealed(Box<Output>),
    Ended,
}

/// The sound batches of the segment and those of the patch, in order.
#[derive(Debug)]
struct Merge {
    cursor: Box<Cursor>,
    /// The next part of the patch, and how much of it has been passed.
    part: usize,
    passed: u64,
    /// The offset that follows the last batch.
    end: Offset,
}

#[derive(Debug)]
struct Output {
    segment: CleanedSegment,
    stand_ins: BTreeMap<Offset, StandIn>,
    producers: ProducerTable,
    last_epoch: LeaderEpoch,
}

impl Log {
    /// A job that closes the damaged segment, if it is the active one. A rewrite needs that.
    /// Follow it with a checkpoint, so that no recovery has to read the damage.
    pub fn begin_roll_past(&mut self, damaged: &DamagedSegment) -> Option<IoJob> {
        (self.index_of(&damaged.scanned)? == self.sealed().len()).then(|| {
            self.roll_is_due = true;
            self.roll_job()
        })
    }

    /// Begins to write the patch's segment anew. That **discards** the offsets that the patch is
    /// [missing](Patch::missing), though not the ends of transactions among them.
    ///
    /// `None` if the segment is active or has left the log, or while the log is being compacted.
    ///
    /// # Panics
    /// If the patch still wants something.
    pub fn begin_rewrite(&mut self, patch: &Arc<Patch>) -> Option<SegmentRewrite> {
        assert!(patch.wanted().is_none(), "the patch is not complete");
        let index = self.index_of(&patch.scanned)?;
        let next = Arc::clone(&self.spans.get(index + 1)?.segment);
        Arc::get_mut(&mut self.compaction_guard)?;
        let span = self.spans[index].clone();
        let source = Source {
            patch: Arc::clone(patch),
            previous: self.spans[..index].last().cloned(),
            next,
            epochs: self.epochs.clone(),
            gaps_below: if self.is_compacted(&span) { self.cleaned } else { span.extent.base },
            span,
        };
        Some(SegmentRewrite {
            source,
            stage: Stage::New,
            _guard: Arc::clone(&self.compaction_guard),
        })
    }

    /// Puts a finished rewrite in the place of the damaged segment. `None` if that has left the log
    /// or the rewrite is not finished.
    pub fn end_rewrite(&mut self, rewrite: &mut SegmentRewrite) -> Option<Healed> {
        let patch = &rewrite.source.patch;
        let index = self.index_of(&patch.scanned)?;
        let output = match std::mem::replace(&mut rewrite.stage, Stage::Ended) {
            Stage::Sealed(output) => output,
            unfinished => {
                rewrite.stage = unfinished;
                return None;
            }
        };
        // The other copy may hold values that this one had removed. If no round saw them again,
        // they would outlive the tombstones that delete them.
        let copied_from = patch.parts.iter().find(|part| !part.spooled.is_empty());
        let copied_from = copied_from.map(|part| part.stretch.offsets.start);
        self.recompact_from = copied_from
            .into_iter()
            .chain(self.recompact_from)
            .min()
            .filter(|&it| it < self.cleaned);
        self.splice_spans(index..index + 1, Some(output.segment.take()));
        let bytes = patch.parts.iter().map(|part| part.spooled.end - part.spooled.start).sum();
        Some(Healed { ranges: patch.stretches, bytes })
    }
}

impl SegmentRewrite {
    /// Whether there is nothing left to step.
    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Sealed(_) | Stage::Ended)
    }

    /// Reads about a mebibyte, and returns how many bytes it wrote. Blocks. An error ends it.
    ///
    /// # Errors
    /// `InvalidInput` if discarding the missing offsets could make aborted records visible.
    pub fn step(&mut self) -> Result<usize> {
        let (source, mut written) = (&self.source, 0);
        let end = source.span.extent.end;
        source.span.segment.file().check()?;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::New => Stage::Planning(Merge::new(source)?, source.begin_plan()?),
            Stage::Planning(mut merge, mut plan) => {
                let has_more = merge.step(source, |from, batch, _| {
                    plan.on_batch_after(from, batch.header(), batch.marker());
                    Ok(())
                })?;
                if has_more {
                    Stage::Planning(merge, plan)
                } else {
                    let stand_ins = plan.finish(merge.end..end).map_err(|it| source.refusal(it))?;
                    let output = Output::create(source, stand_ins)?;
                    Stage::Copying(Merge::new(source)?, Box::new(output))
                }
            }
            Stage::Copying(mut merge, mut output) => {
                let has_more = merge.step(source, |_, batch, bytes| {
                    output.fill(batch.header().base_offset(), source)?;
                    output.push(bytes, source)
                })?;
                if !has_more {
                    output.fill(end, source)?;
                }
                written = output.segment.flush()?;
                if has_more {
                    Stage::Copying(merge, output)
                } else {
                    output.segment.seal(end)?;
                    Stage::Sealed(output)
                }
            }
            done => done,
        };
        Ok(written)
    }
}

impl Source {
    fn producers_at_base(&self) -> Result<ProducerTable> {
        self.span.segment.load_or_replay_snapshot(self.previous.as_ref())
    }

    /// For a batch that was sound when it was last read.
    fn changed(&self, error: BatchError) -> Error {
        let problem = format!("a batch changed while the segment was being healed: {error}");
        Error::damaged(self.span.segment.file().path(), problem).near(self.span.extent.base)
    }

    fn refusal(&self, Range { start, end }: Range<Offset>) -> Error {
        let problem = format!(
            "offsets {start} to {} may have held a transaction's marker, and more transactions were \
             open there than they have room to abort; to get past them, delete the records before \
             offset {end} with `ottla topic trim`",
            end + -1
        );
        Error::invalid(self.span.segment.file().path(), problem)
    }

    fn begin_plan(&self) -> Result<StandIns> {
        let Span { segment, extent } = &self.span;
        let (at_base, at_end) = (self.producers_at_base()?, self.next.load_snapshot()?);
        let unread = self.patch.unread.iter().map(|it| it.offsets.clone()).collect();
        let aborts = segment.aborts()?.ok_or(extent.aborts);
        Ok(StandIns::new(extent.base, [&at_base, &at_end], aborts, self.patch.remains()?, unread))
    }
}

impl Merge {
    fn new(source: &Source) -> Result<Self> {
        let mut cursor = Box::new(source.span.cursor(SCAN_WINDOW, Blocking::Allowed)?);
        cursor.verify_against(&source.epochs, None);
        let end = source.span.extent.base;
        cursor.jump(0, end);
        Ok(Self { cursor, part: 0, passed: 0, end })
    }

    /// Visits some batches, each with the offset that follows the one before. Returns whether
    /// there may be more.
    fn step(
        &mut self,
        source: &Source,
        mut visit: impl FnMut(Offset, Batch<'_>, &[u8]) -> Result<()>,
    ) -> Result<bool> {
        let mut read = 0;
        while read < STEP_BYTES {
            let Some(bytes) = self.next(source)? else { return Ok(false) };
            let batch = Batch::parse(&bytes).and_then(|it| it.verify_checksum().map(|()| it));
            let batch = batch.map_err(|error| source.changed(error))?;
            let from = std::mem::replace(&mut self.end, batch.header().next_offset());
            visit(from, batch, &bytes)?;
            read += bytes.len() as u64;
        }
        Ok(true)
    }

    fn next(&mut self, source: &Source) -> Result<Option<Vec<u8>>> {
        let Patch { parts, spool, .. } = &*source.patch;
        loop {
            let part = parts.get(self.part);
            self.cursor.stop_at(part.map_or(source.span.extent.size, |it| it.stretch.bytes.start));
            if let Some(header) = self.cursor.verified_header()? {
                let bytes = self.cursor.batch(&header)?.to_vec();
                self.cursor.skip(&header);
                return Ok(Some(bytes));
            }
            let Some(part) = part else { return Ok(None) };
            let start = part.spooled.start + self.passed;
            if start < part.spooled.end {
                let header = spool.read(start..start + BatchHeader::LEN as u64)?;
                let size = BatchHeader::parse(&header).map_err(|it| source.changed(it))?.size();
                self.passed += size as u64;
                return spool.read(start..part.spooled.end.min(start + size as u64)).map(Some);
            }
            self.cursor.jump(part.stretch.bytes.end, part.stretch.offsets.end);
            (self.part, self.passed) = (self.part + 1, 0);
        }
    }
}

impl Output {
    fn create(source: &Source, stand_ins: BTreeMap<Offset, StandIn>) -> Result<Self> {
        let (segment, producers) =
            (CleanedSegment::create(&source.span)?, source.producers_at_base()?);
        Ok(Self { segment, stand_ins, producers, last_epoch: LeaderEpoch::ZERO })
    }

    fn push(&mut self, bytes: &[u8], source: &Source) -> Result<()> {
        let batch = Batch::parse(bytes).expect("it was just checked or built");
        self.last_epoch = batch.header().leader_epoch();
        let abort = self.producers.replay_abort(batch.header(), batch.marker());
        self.segment.push(bytes, abort, &source.span.extent)
    }

    /// Takes up the offsets below `until` that have no batch. A copy of the log takes any gap that
    /// compaction did not leave for damage, and a reader needs a last batch to reach the end.
    fn fill(&mut self, until: Offset, source: &Source) -> Result<()> {
        let extent = &source.span.extent;
        let mut at = self.segment.extent().end;
        while at < until {
            // The log forgets the epochs of records that lie below its start.
            let epoch = source.epochs.at(at).unwrap_or(self.last_epoch);
            if let Some(stand_in) = self.stand_ins.remove(&at) {
                self.push(&stand_in.to_batch(at, epoch, extent.newest_ms()), source)?;
            } else {
                let next = self.stand_ins.keys().next().map_or(until, |&next| next.min(until));
                if next <= source.gaps_below && next < extent.end {
                    at = next;
                    continue;
                }
                let end = source.epochs.next_begins_after(at).map_or(next, |it| it.min(next));
                self.push(BatchHeader::filler(at..end, epoch).as_bytes(), source)?;
            }
            at = self.segment.extent().end;
        }
        Ok(())
    }
}
