//! Finding the damaged ranges of a segment.
//!
//! A batch's checksum covers neither its offset, its length nor its leader epoch. A wrong length
//! fails the checksum, and the next batch is then searched for. A wrong epoch differs from the
//! leader epoch cache. A wrong offset does not follow on, or in a compacted segment breaks the
//! digest.

use std::ops::Range;
use std::sync::Arc;

use ottla_record::BatchHeader;

use super::{DamagedSegment, STEP_BYTES, Scanned};
use crate::data_dir::Boundary;
use crate::error::Result;
use crate::segment::{
    DIGEST_FACTOR, Findings, OffsetDigests, PrefixDigest, RawFile, Span, Stretch,
};
use crate::{Log, Offset};

/// With more damaged batches than this, all the rest of the segment counts as damaged.
const MAX_DAMAGED_BATCHES: usize = 1 << 16;
const HEADER_BYTES: u64 = BatchHeader::LEN as u64;
/// Where a header has these fields, of four bytes each.
const LENGTH: usize = 8;
const LAST_OFFSET_DELTA: usize = 23;
const RECORD_COUNT: usize = 57;
/// Multiplying by it undoes a multiplication by the digest's factor.
const INVERSE_FACTOR: u64 = 0xEF7B_DEF7_BDEF_7BDF;
const _: () = assert!(INVERSE_FACTOR.wrapping_mul(DIGEST_FACTOR) == 1);

/// A walk over all batches of one segment, which no longer needs the log.
///
/// [Step](Self::step) it until it [is done](Self::is_done), and then [finish](Self::finish) it.
#[derive(Debug)]
#[must_use = "a scan does nothing until it is stepped"]
pub struct SegmentScan {
    scanned: Scanned,
    file: Option<RawFile>,
    walk: Walk,
    is_done: bool,
}

#[derive(Debug)]
struct Walk {
    position: u64,
    /// Whether a batch is being searched for, and is not known to begin at `position`.
    is_searching: bool,
    /// The offset that follows the last sound batch.
    sound_end: Offset,
    /// The same, plus all that the damaged batches since then claim to hold.
    expected: Offset,
    /// Where each of those begins, and the offset that it claims.
    damaged: Vec<Boundary>,
    stretches: Vec<Stretch>,
    /// The same damage, batch by batch. It is true only if the digest bears it out.
    single_batches: Vec<Stretch>,
    marks: Vec<Boundary>,
    digest: u64,
    prefixes: Vec<PrefixDigest>,
    batches: u32,
    /// An intact batch of a compacted segment is out of order, and it is not known which moved.
    is_out_of_order: bool,
    /// On a second walk: what would repair the digest, if it were added to the next batch's offset.
    correction: Option<u64>,
}

/// What a header says, even one that does not parse.
pub(super) struct Claims {
    pub(super) base: Offset,
    pub(super) size: u64,
    pub(super) offsets: i64,
    pub(super) records: i64,
}

impl Log {
    /// The offsets of the segment that holds `offset`, if one does.
    pub fn segment_around(&self, offset: Offset) -> Option<Range<Offset>> {
        self.span_around(offset).map(|span| span.extent.base..span.extent.end)
    }

    fn span_around(&self, offset: Offset) -> Option<&Span> {
        let span = self.spans.get(self.spans.partition_point(|it| it.extent.end <= offset));
        span.filter(|it| it.extent.base <= offset)
    }

    /// Begins a scan of the segment that holds `offset`. `None` if there is no such segment, or
    /// the log is lent.
    pub fn begin_segment_scan(&self, offset: Offset) -> Option<SegmentScan> {
        let span = self.span_around(offset)?;
        let scanned = Scanned {
            shared: Arc::clone(&self.shared),
            generation: self.generation,
            span: span.clone(),
            epochs: self.epochs.clone(),
            is_compacted: self.is_compacted(span),
        };
        Some(SegmentScan {
            scanned,
            file: None,
            walk: Walk::new(span.extent.base, None),
            is_done: false,
        })
    }
}

impl SegmentScan {
    /// The offsets of its segment.
    pub fn segment_offsets(&self) -> Range<Offset> {
        self.scanned.span.extent.base..self.scanned.span.extent.end
    }

    /// Whether all has been read.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Reads about a mebibyte, as a reader would see it, and returns how many bytes. Blocks.
    ///
    /// # Errors
    /// Never `Damaged`, and never for a bad sector or a short file: those are findings.
    pub fn step(&mut self) -> Result<u64> {
        let Self { scanned, file, walk, .. } = self;
        let file = match file {
            Some(file) => file,
            none => none.insert(RawFile::open(&scanned.span)?),
        };
        let (extent, start) = (&scanned.span.extent, walk.position);
        while walk.position < extent.size && walk.position - start < STEP_BYTES {
            match walk.is_searching {
                true => walk.search(file, scanned)?,
                false => walk.examine(file, scanned)?,
            }
        }
        let read = walk.position.min(file.end()).saturating_sub(start);
        if walk.position >= extent.size {
            self.end_walk();
        }
        Ok(read)
    }

    /// `None` if the segment is sound. Otherwise reads of it go around the damage from now on.
    ///
    /// # Panics
    /// Unless it is done.
    pub fn finish(self) -> Option<DamagedSegment> {
        assert!(self.is_done, "the scan has not ended");
        let is_proven = self.digest_error() == 0 && !self.walk.is_out_of_order;
        let Self { scanned, walk: Walk { mut stretches, mut marks, .. }, .. } = self;
        let (extent, mut digests) = (scanned.span.extent, None);
        if scanned.is_compacted && is_proven {
            stretches = self.walk.single_batches;
            let mut prefixes = self.walk.prefixes;
            prefixes.push(PrefixDigest { position: extent.size, digest: self.walk.digest });
            digests = Some(Arc::new(OffsetDigests(prefixes)));
        } else if !is_proven && (self.walk.is_out_of_order || stretches.is_empty()) {
            // Some batch that looks sound has a wrong offset, and it could be any.
            let (bytes, offsets) = (0..extent.size, extent.base..extent.end);
            (stretches, marks) =
                (vec![Stretch { bytes, offsets, is_one_batch: false }], Vec::new());
        }
        let findings =
            (!stretches.is_empty()).then_some(Findings { stretches, marks, is_proven, digests });
        let findings = findings.map(Arc::new);
        scanned.span.segment.set_findings(findings.clone());
        if findings.is_some() {
            scanned.span.segment.file().forget_checks();
        }
        findings.map(|findings| DamagedSegment { scanned, findings })
    }

    /// The digest is a polynomial in the offsets, so its error tells what each batch would have to
    /// be off by. A second walk looks for the one for which that is a single flipped bit.
    fn end_walk(&mut self) {
        let extent = self.scanned.span.extent;
        if self.walk.damaged.is_empty()
            && !self.scanned.is_compacted
            && self.walk.sound_end < extent.end
        {
            self.walk.damaged.push(Boundary { position: extent.size, offset: self.walk.sound_end });
        }
        self.walk.close_stretch(Boundary { position: extent.size, offset: extent.end });
        let error = self.digest_error();
        self.is_done = error == 0 || self.walk.correction.is_some();
        if !self.is_done {
            let undo = INVERSE_FACTOR.wrapping_pow(self.walk.batches.saturating_sub(1));
            self.walk = Walk::new(extent.base, Some(error.wrapping_mul(undo)));
        }
    }

    fn digest_error(&self) -> u64 {
        let rewrite = self.scanned.span.extent.rewrite.filter(|_| self.scanned.is_compacted);
        rewrite.map_or(0, |it| it.offsets_digest.wrapping_sub(self.walk.digest))
    }
}

impl Walk {
    fn new(base: Offset, correction: Option<u64>) -> Self {
        Self {
            position: 0,
            is_searching: false,
            sound_end: base,
            expected: base,
            damaged: Vec::new(),
            stretches: Vec::new(),
            single_batches: Vec::new(),
            marks: Vec::new(),
            digest: 0,
            prefixes: vec![PrefixDigest::default()],
            batches: 0,
            is_out_of_order: false,
            correction,
        }
    }

    /// Judges the batch that begins at the position, and moves past it if its end is known.
    fn examine(&mut self, file: &mut RawFile, scanned: &Scanned) -> Result<()> {
        let (position, extent) = (self.position, &scanned.span.extent);
        let bytes = file.header_bytes(position)?;
        let (claims, prefix) = (Claims::of(&bytes), PrefixDigest { position, digest: self.digest });
        let last_prefix = self.prefixes.last().map_or(0, |it| it.position);
        if !self.damaged.is_empty() || position - last_prefix >= STEP_BYTES {
            self.prefixes.push(prefix);
        }
        let base = self.digest_offset(claims.base, extent.base..extent.end);
        let intact = match BatchHeader::parse(&bytes) {
            Ok(header) => file.is_intact(position, &header)?.then_some(header),
            Err(_) => None,
        };
        if let Some(header) = intact.filter(|_| base == claims.base) {
            if self.is_in_place(&header, file, scanned)? {
                self.take_sound(&header);
                return Ok(());
            }
            self.is_out_of_order |=
                scanned.is_compacted && (extent.base..self.sound_end).contains(&base);
        }
        self.damaged.push(Boundary { position, offset: base });
        self.prefixes.push(prefix);
        self.expected = self.expected + claims.offsets;
        let end = position + claims.size;
        if self.damaged.len() + self.single_batches.len() > MAX_DAMAGED_BATCHES {
            self.position = extent.size;
        } else if intact.is_some() || self.is_boundary(end, file, scanned)? {
            self.position = end;
        } else if let Some(end) = self.end_by_checksum(bytes, file, scanned)? {
            self.position = end;
        } else {
            (self.position, self.is_searching) = (position + HEADER_BYTES, true);
        }
        Ok(())
    }

    /// Where the batch at the position ends, if all that is wrong is one bit of its length.
    fn end_by_checksum(
        &self,
        header: [u8; BatchHeader::LEN],
        file: &mut RawFile,
        scanned: &Scanned,
    ) -> Result<Option<u64>> {
        for bit in 0..32 {
            let mut repaired = header;
            repaired[LENGTH + bit / 8] ^= 1 << (bit % 8);
            let Ok(repaired) = BatchHeader::parse(&repaired) else { continue };
            let end = self.position + repaired.size() as u64;
            if self.is_boundary(end, file, scanned)? && file.is_intact(self.position, &repaired)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    /// Moves on to the next sound batch among the bytes in hand, or else past those bytes.
    fn search(&mut self, file: &mut RawFile, scanned: &Scanned) -> Result<()> {
        let (bytes, end) = (file.bytes(self.position)?, scanned.span.extent.end);
        if bytes.len() < BatchHeader::LEN {
            self.position = scanned.span.extent.size;
            return Ok(());
        }
        let mut places = bytes.windows(BatchHeader::LEN).enumerate();
        let found = places.find_map(|(skipped, bytes)| {
            let header = BatchHeader::parse(bytes).ok()?;
            self.is_in_order(&header, end).then_some((skipped, header))
        });
        let Some((skipped, header)) = found else {
            self.position += (bytes.len() + 1 - BatchHeader::LEN) as u64;
            return Ok(());
        };
        self.position += skipped as u64;
        match self.is_in_place(&header, file, scanned)? && file.is_intact(self.position, &header)? {
            true => self.is_searching = false,
            false => self.position += 1,
        }
        Ok(())
    }

    fn is_in_order(&self, header: &BatchHeader, end: Offset) -> bool {
        header.base_offset() >= self.sound_end && header.next_offset() <= end
    }

    /// Whether a batch at the position has its true offset and epoch, as far as the walk can tell.
    fn is_in_place(
        &self,
        header: &BatchHeader,
        file: &mut RawFile,
        Scanned { span, epochs, is_compacted, .. }: &Scanned,
    ) -> Result<bool> {
        let has_epoch = epochs.allows(header.last_offset(), header.leader_epoch());
        if !(has_epoch && self.is_in_order(header, span.extent.end)) {
            return Ok(false);
        }
        if *is_compacted || header.base_offset() == self.expected {
            return Ok(true);
        }
        // After damage of unknown extent, only what comes next can bear an offset out.
        let end = self.position + header.size() as u64;
        let next = match end == span.extent.size {
            true => span.extent.end,
            false => Claims::of(&file.header_bytes(end)?).base,
        };
        Ok(!self.damaged.is_empty() && next == header.next_offset())
    }

    /// Whether a damaged batch ends at `position`, as it claims to.
    fn is_boundary(&self, position: u64, file: &mut RawFile, scanned: &Scanned) -> Result<bool> {
        let extent = &scanned.span.extent;
        if position < self.position + HEADER_BYTES || position > extent.size {
            return Ok(false);
        }
        if position == extent.size {
            return Ok(scanned.is_compacted || self.expected == extent.end);
        }
        let bytes = file.header_bytes(position)?;
        let next = Claims::of(&bytes).base;
        Ok(match scanned.is_compacted {
            true => {
                (next > self.sound_end && next < extent.end) || BatchHeader::parse(&bytes).is_ok()
            }
            false => next == self.expected,
        })
    }

    /// Takes a batch's offset into the digest, and gives it with any correction that fits it.
    fn digest_offset(&mut self, claimed: Offset, segment: Range<Offset>) -> Offset {
        let (mut base, end) = (claimed, segment.end);
        // Most flips throw an offset far out of its segment, and only one bit brings it back.
        if !segment.contains(&claimed) {
            let flips = (0..64).map(|bit| Offset::new(claimed.get() ^ (1 << bit)));
            let mut fitting = flips.filter(|it| (self.sound_end..end).contains(it));
            if let (Some(only), None) = (fitting.next(), fitting.next()) {
                base = only;
            }
        }
        if let Some(correction) = &mut self.correction {
            let corrected = Offset::new(base.get().wrapping_add(*correction as i64));
            *correction = correction.wrapping_mul(DIGEST_FACTOR);
            if corrected != base
                && (corrected.get() ^ claimed.get()).count_ones() == 1
                && (self.sound_end..end).contains(&corrected)
            {
                (base, *correction) = (corrected, 0);
            }
        }
        self.digest = self.digest.wrapping_mul(DIGEST_FACTOR).wrapping_add(base.get() as u64);
        self.batches += 1;
        base
    }

    fn take_sound(&mut self, header: &BatchHeader) {
        let here = Boundary { position: self.position, offset: header.base_offset() };
        let last_mark = self.marks.last().map_or(0, |mark| mark.position);
        if self.damaged.is_empty() && here.position - last_mark >= STEP_BYTES {
            self.marks.push(here);
        }
        self.close_stretch(here);
        self.position += header.size() as u64;
        (self.sound_end, self.expected) = (header.next_offset(), header.next_offset());
    }

    fn close_stretch(&mut self, end: Boundary) {
        let Some(first) = self.damaged.first() else { return };
        let (bytes, offsets) = (first.position..end.position, self.sound_end..end.offset);
        self.stretches.push(Stretch { bytes, offsets, is_one_batch: false });
        self.damaged.push(end);
        self.single_batches.extend(self.damaged.windows(2).map(|pair| Stretch {
            bytes: pair[0].position..pair[1].position,
            offsets: pair[0].offset..pair[1].offset,
            is_one_batch: true,
        }));
        self.damaged.clear();
        self.marks.push(end);
    }
}

impl Claims {
    pub(super) fn of(header: &[u8; BatchHeader::LEN]) -> Self {
        let word = |at: usize| u32::from_be_bytes(std::array::from_fn(|i| header[at + i]));
        Self {
            base: Offset::new(i64::from_be_bytes(std::array::from_fn(|i| header[i]))),
            size: (LENGTH + 4) as u64 + u64::from(word(LENGTH)),
            offsets: i64::from(word(LAST_OFFSET_DELTA)) + 1,
            records: i64::from(word(RECORD_COUNT)),
        }
    }
}
