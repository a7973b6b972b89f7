//! Gathering the batches of damaged ranges, and writing them over the damage.

use std::ops::Range;

use ottla_record::BatchHeader;

use super::{DamagedSegment, Healed, STEP_BYTES, Scanned, Wanted};
use crate::disk::Blocking;
use crate::error::{Context, Error, Result};
use crate::log::spool::Spool;
use crate::log::unread::Unread;
use crate::segment::Stretch;
use crate::{Copies, LeaderEpoch, Log, Offset};

/// What other copies have given for one damaged segment. Dropping it can block.
///
/// While something is [wanted](Self::wanted), [take](Self::take) it or [skip](Self::skip) it. Then
/// [write it in place](Self::write_in_place), and if that is not all, [rewrite](Log::begin_rewrite).
#[derive(Debug)]
pub struct Patch {
    pub(super) scanned: Scanned,
    pub(super) parts: Vec<Part>,
    pub(super) spool: Spool,
    /// The ranges that the scan found, which one part may stand for.
    pub(super) stretches: usize,
    /// Those of the log. A rescan that changes them for this segment also replaces it.
    pub(super) unread: Vec<Unread>,
    /// Nothing below it is wanted.
    log_start: Offset,
    /// Whether its copies all hold the same bytes.
    is_verbatim: bool,
    /// The part that is being gathered, and how far.
    current: usize,
    at: Offset,
    missing: Vec<Range<Offset>>,
}

/// A range, and the batches that take its place.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) stretch: Stretch,
    pub(super) spooled: Range<u64>,
    /// The offset that follows the last of them.
    end: Offset,
    /// How many of the bytes follow on from the start of the range without a gap.
    head_bytes: u64,
    /// How many of them follow the last gap.
    tail_bytes: u64,
}

impl Log {
    /// An empty patch. `None` unless the log [holds](Self::holds) the segment.
    pub fn begin_patch(&self, damaged: &DamagedSegment) -> Option<Patch> {
        let DamagedSegment { scanned, findings } = damaged;
        self.index_of(scanned)?;
        let mut patch = Patch {
            scanned: scanned.clone(),
            parts: Vec::new(),
            spool: Spool::new(&self.shared.dir, scanned.span.extent.base),
            stretches: findings.stretches.len(),
            unread: self.unread.clone(),
            log_start: self.start,
            is_verbatim: self.options.compaction.is_none(),
            current: 0,
            at: self.start,
            missing: Vec::new(),
        };
        // A rewrite would give a new digest to offsets that the old one could not vouch for.
        let stretches = if findings.is_proven {
            findings.stretches.clone()
        } else {
            vec![patch.whole_segment()]
        };
        patch.gather(stretches);
        Some(patch)
    }
}

impl Patch {
    /// What to ask the other copies for next, and this log itself if none of them has it.
    pub fn wanted(&self) -> Option<Wanted> {
        let stretch = &self.parts.get(self.current)?.stretch;
        let end = if stretch.is_one_batch { self.at + 1 } else { stretch.offsets.end };
        let epoch = self.scanned.epochs.at(self.at).unwrap_or(LeaderEpoch::ZERO);
        let epochs = &self.scanned.epochs;
        let (until, witness) = match epochs.doubt_at(self.at) {
            Some(doubt) => (doubt.offsets.end, Some(epochs.witness_of(doubt))),
            None => (epochs.next_begins_after(self.at).unwrap_or(end), None),
        };
        Some(Wanted { offsets: self.at..end.min(until), epoch, witness })
    }

    /// Takes the fields of a [whole excerpt](crate::Excerpt::Whole) of what is wanted. May block.
    ///
    /// # Errors
    /// `InvalidInput`, which changes nothing, if they are not batches that this log held there.
    ///
    /// # Panics
    /// If nothing is wanted.
    pub fn take(&mut self, bytes: &[u8], end: Offset, compacted: Offset) -> Result<()> {
        let Wanted { offsets, epoch, witness } = self.wanted().expect("something is wanted");
        let epochs = epoch..=witness.map_or(epoch, |(_, highest)| highest);
        let refuse = |problem: &dyn std::fmt::Display| {
            let problem = format!("the other copy of offset {} is unfit: {problem}", offsets.start);
            Error::invalid(self.scanned.span.segment.file().path(), problem)
        };
        let copies = Copies::check(bytes, offsets.start, compacted, *epochs.end());
        let headers =
            Vec::from_iter(copies.map_err(|it| refuse(&it))?.batches().map(|it| *it.header()));
        if headers
            .iter()
            .any(|it| !epochs.contains(&it.leader_epoch()) || it.base_offset() >= offsets.end)
        {
            return Err(refuse(&"a batch has another leader epoch or offset"));
        }
        let reached = headers.last().map_or(offsets.start, BatchHeader::next_offset);
        if end <= offsets.start || end > offsets.end.min(reached.max(compacted)) {
            return Err(refuse(&format_args!("it does not reach offset {end}")));
        }
        let part = &self.parts[self.current];
        let fits = |it: &BatchHeader| {
            it.base_offset() >= part.end && it.next_offset() <= part.stretch.offsets.end
        };
        if !headers.iter().all(|it| it.is_filler() || fits(it)) {
            if part.stretch == self.whole_segment() {
                return Err(refuse(&"a batch lies across another, or across the segment's end"));
            }
            // The scan took a record that holds a batch for the batch that follows the damage.
            self.is_verbatim = false;
            self.gather(vec![self.whole_segment()]);
            return Ok(());
        }
        let mut rest = bytes;
        for header in headers {
            let batch = rest.split_off(..header.size()).expect("it was parsed from there");
            // Copies divide the offsets that hold no record in different ways.
            if !header.is_filler() {
                self.spool.push(batch)?;
                self.parts[self.current].push(&header, self.spool.len());
            }
        }
        self.go_to(end.max(reached));
        Ok(())
    }

    /// Leaves what is wanted below `until` [missing](Self::missing), and at least one offset.
    ///
    /// # Panics
    /// If nothing is wanted.
    pub fn skip(&mut self, until: Offset) {
        let Stretch { offsets, is_one_batch, .. } = &self.parts[self.current].stretch;
        let until = if *is_one_batch { offsets.end } else { until.clamp(self.at + 1, offsets.end) };
        match self.missing.last_mut().filter(|last| last.end == self.at) {
            Some(last) => last.end = until,
            None => self.missing.push(self.at..until),
        }
        self.go_to(until);
    }

    /// The offsets that were skipped, in order. A rewrite discards them.
    pub fn missing(&self) -> &[Range<Offset>] {
        &self.missing
    }

    /// Writes over the damage, durably, all that is known to belong exactly there. Also returns
    /// whether that was all of it. Blocks.
    ///
    /// Only damaged bytes are written, so a crash leaves the segment no worse than it was.
    pub fn write_in_place(&self) -> Result<(Healed, bool)> {
        let Scanned { span, .. } = &self.scanned;
        let mut healed = Healed::default();
        if span.extent.rewrite.is_some() {
            return Ok((healed, false));
        }
        for part in &self.parts {
            let (Stretch { bytes, offsets, .. }, spooled) = (&part.stretch, &part.spooled);
            let (room, len) = (bytes.end - bytes.start, spooled.end - spooled.start);
            let reaches_end = part.end == offsets.end;
            if reaches_end && part.head_bytes == len && len == room {
                healed.bytes += self.write(spooled.clone(), bytes.start)?;
                healed.ranges += 1;
            } else if self.is_verbatim && !self.missing.is_empty() && len < room {
                // The rest may have to wait for long, and readers need not wait for these.
                let tail_bytes = if reaches_end { part.tail_bytes } else { 0 };
                let head = spooled.start..spooled.start + part.head_bytes;
                healed.bytes += self.write(head, bytes.start)?;
                healed.bytes +=
                    self.write(spooled.end - tail_bytes..spooled.end, bytes.end - tail_bytes)?;
            }
        }
        if healed.bytes > 0 {
            span.segment.file().adopt_changes()?;
            span.segment.file().sync()?;
        }
        let is_whole = healed.ranges == self.parts.len();
        if is_whole {
            span.segment.set_findings(None);
        }
        Ok((healed, is_whole))
    }

    fn write(&self, mut spooled: Range<u64>, mut position: u64) -> Result<u64> {
        let Scanned { shared, generation, span, .. } = &self.scanned;
        let (file, len) = (span.segment.file(), spooled.end - spooled.start);
        while !spooled.is_empty() {
            // A write into part of a page reads the rest of it, which a bad sector would fail.
            let end = spooled.end.min(spooled.start + STEP_BYTES - position % STEP_BYTES);
            let (bytes, opened) =
                (self.spool.read(spooled.start..end)?, file.get(Blocking::Allowed)?);
            // After a truncation, the write would bring the batches back.
            let _entered = shared.dir.enter(*generation)?.ok_or_else(|| self.scanned.gone())?;
            file.forget_checks();
            opened.write_all_at([&bytes], position).context("write", file.path())?;
            (spooled.start, position) = (end, position + bytes.len() as u64);
        }
        Ok(len)
    }

    fn whole_segment(&self) -> Stretch {
        let extent = &self.scanned.span.extent;
        Stretch { bytes: 0..extent.size, offsets: extent.base..extent.end, is_one_batch: false }
    }

    /// Begins anew, with these to gather.
    fn gather(&mut self, stretches: Vec<Stretch>) {
        let new_part = |stretch: Stretch| Part {
            end: stretch.offsets.start,
            stretch,
            spooled: 0..0,
            head_bytes: 0,
            tail_bytes: 0,
        };
        self.parts = stretches.into_iter().map(new_part).collect();
        self.missing.clear();
        self.enter(0);
    }

    fn go_to(&mut self, offset: Offset) {
        let stretch = &self.parts[self.current].stretch;
        match stretch.is_one_batch || offset >= stretch.offsets.end {
            true => self.enter(self.current + 1),
            false => self.at = offset,
        }
    }

    /// Goes on with the first part from `index` on that has offsets in the log.
    fn enter(&mut self, index: usize) {
        self.current = index;
        while let Some(Part { stretch, .. }) = self.parts.get(self.current) {
            self.at = stretch.offsets.start.max(self.log_start);
            if self.at < stretch.offsets.end {
                break;
            }
            self.current += 1;
        }
    }
}

impl Part {
    /// Notes a batch that ends the spool, at `spool_end`.
    fn push(&mut self, header: &BatchHeader, spool_end: u64) {
        let (size, len) = (header.size() as u64, self.spooled.end - self.spooled.start);
        let follows = header.base_offset() == self.end;
        if follows && self.head_bytes == len {
            self.head_bytes += size;
        }
        self.tail_bytes = size + if follows { self.tail_bytes } else { 0 };
        (self.spooled, self.end) = (spool_end - size - len..spool_end, header.next_offset());
    }
}
