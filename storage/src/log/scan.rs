//! Rebuilding a log's state from its batches, and telling a torn tail from damage on the way.

use ottla_record::BatchHeader;

use super::Log;
use super::synced_point::SyncedMark;
use super::unread::Unread;
use crate::disk::{Blocking, Mode};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::segment::{Cursor, Extent, LOOKUP_WINDOW, Rewrite, SCAN_WINDOW, Segment};
use crate::{LeaderEpoch, Offset};

/// What is known of the batches that are to be scanned.
pub(super) struct Scan {
    /// Of the segment files, in order.
    bases: Vec<Offset>,
    synced: Offset,
    pub(super) mark: SyncedMark,
    /// The segments that are scanned for a second time, in order.
    known: Vec<Extent>,
    /// Nothing then says which segments are compacted.
    is_checkpoint_lost: bool,
    pub(super) now_ms: i64,
}

impl Scan {
    pub(super) fn new(bases: Vec<Offset>, mark: SyncedMark, now_ms: i64) -> Self {
        let synced = mark.offset;
        Self { bases, synced, mark, known: Vec::new(), is_checkpoint_lost: false, now_ms }
    }

    /// Below this offset a flaw is damage, and from it on a torn tail.
    pub(super) fn synced(&self) -> Offset {
        self.synced
    }

    pub(super) fn assume_synced(&mut self, offset: Offset) {
        self.synced = self.synced.max(offset);
    }

    /// The lost checkpoint may have covered any closed segment, so none is cut as a torn tail.
    pub(super) fn lose_checkpoint(&mut self) {
        self.is_checkpoint_lost = true;
        self.assume_synced(self.bases.last().copied().unwrap_or(Offset::ZERO));
    }

    pub(super) fn cover_again(&mut self, extents: Vec<Extent>) {
        self.assume_synced(extents.last().map_or(Offset::ZERO, |last| last.end));
        self.known = extents;
    }

    /// The base of the segment that could follow on from `extent`, or that comes after a gap.
    pub(super) fn base_after(&self, extent: &Extent) -> Option<Offset> {
        let least = extent.end.max(extent.base + 1);
        self.bases.get(self.bases.partition_point(|&base| base < least)).copied()
    }

    /// The highest leader epoch that a batch at `offset` can have.
    pub(super) fn highest_epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.mark.last_epoch.filter(|_| offset < self.mark.offset)
    }
}

impl Log {
    /// Takes in every sound batch past the end of the log.
    pub(super) fn scan(&mut self, scan: &Scan) -> Result<()> {
        loop {
            let ends_in_damage = self.scan_active(scan)?;
            let end = self.end_offset();
            let is_followed = scan.base_after(&self.active().extent) == Some(end);
            if !is_followed && !ends_in_damage {
                break;
            }
            let segment = self.new_segment(end);
            // Readers could not find appends that followed damage in the same segment.
            if !is_followed {
                segment.file().open(Mode::Create)?;
                self.shared.dir.sync()?;
            }
            self.roll_to(segment);
        }
        let Extent { base, end, size, .. } = self.active().extent;
        if end < scan.synced {
            let problem = format!(
                "it ends at byte {size} and offset {end}, and no segment follows on, but the log \
                 had been synced up to offset {}",
                scan.synced
            );
            return Err(Error::damaged(self.active().segment.file().path(), problem));
        }
        for &later in scan.bases.iter().filter(|&&later| later > base) {
            self.recovery.truncated_bytes += self.file_len(later)?.unwrap_or(0);
        }
        self.epochs.delete_before(self.start);
        self.unreplicated_txns.commit(self.committed);
        Ok(())
    }

    /// Scans the rest of the active segment's file. Returns whether it ends in damage.
    fn scan_active(&mut self, scan: &Scan) -> Result<bool> {
        let before = self.active().extent;
        let known = scan.known.binary_search_by_key(&before.base, |it| it.base).ok();
        let known = known.map(|index| scan.known[index]);
        let compacted = match known {
            None if scan.is_checkpoint_lost => self.guess_compacted(scan)?,
            known => known.filter(|known| known.rewrite.is_some()),
        };
        self.active_mut().extent.rewrite = compacted.map(|_| Rewrite::new(1));
        let mut cursor = self.cursor_to_file_end(&compacted.unwrap_or(before))?;
        let file_len = cursor.extend_to_file_end()?;
        // What is kept gets synced, and the disk can begin on that during the scan.
        if self.options.syncs_on_open && file_len > before.size {
            self.active().segment.file().start_writeback();
        }
        let ends_in_damage = loop {
            let flaw = self.take_sound_batches(&mut cursor, scan)?;
            let extent = self.active().extent;
            let next_base = scan.base_after(&extent);
            let mut limit = next_base.map_or(scan.synced, |it| it.min(scan.synced));
            let (keeps_damage, is_synced) = (self.options.keeps_damage, extent.end < scan.synced);
            let flaw = match flaw {
                Some(flaw) if is_synced && !keeps_damage => return Err(flaw),
                None if compacted.is_some() || !keeps_damage || extent.end >= limit => break false,
                None => cursor.flaw("the file ends early"),
                Some(_) if !keeps_damage || next_base == Some(extent.end) => break false,
                Some(flaw) if is_synced => flaw,
                Some(flaw) => match self.end_of_rot(&cursor, file_len, scan)? {
                    Some(end) => {
                        limit = end;
                        flaw
                    }
                    None => break false,
                },
            };
            tracing::warn!("{flaw}");
            if !self.pass_damage(&mut cursor, file_len, limit, scan)? {
                break true;
            }
        };
        let extent = &mut self.active_mut().extent;
        extent.end = compacted.map_or(extent.end, |compacted| compacted.end);
        if let Some(known) = known {
            (extent.rewrite, extent.appended_ms) = (known.rewrite, known.appended_ms);
        } else if compacted.is_some() {
            // The round that wrote it may have covered only part of it.
            self.cleaned = self.end_offset();
            self.recompact_from.get_or_insert(before.base);
        }
        let size = self.active().extent.size;
        self.recovery.scanned_bytes += size - before.size;
        self.recovery.truncated_bytes += file_len.saturating_sub(size);
        Ok(ends_in_damage)
    }

    /// A cursor at the end of the active segment as scanned so far, which takes it for `extent`.
    fn cursor_to_file_end(&self, extent: &Extent) -> Result<Cursor> {
        let active = self.active();
        let mut cursor =
            Cursor::new(active.segment.file(), extent, SCAN_WINDOW, Blocking::Allowed)?;
        cursor.jump(active.extent.size, active.extent.end);
        if self.options.keeps_damage {
            cursor.pass_bad_sectors();
        }
        Ok(cursor)
    }

    /// What the active segment covers, if it is closed and compaction has left gaps in its offsets.
    fn guess_compacted(&self, scan: &Scan) -> Result<Option<Extent>> {
        let empty = self.active().extent;
        let Some(end) = scan.base_after(&empty) else { return Ok(None) };
        let extent = Extent { end, rewrite: Some(Rewrite::new(1)), ..empty };
        let mut cursor = self.cursor_to_file_end(&extent)?;
        let (file_len, mut has_gap) = (cursor.extend_to_file_end()?, false);
        while let Some(header) = unless_damaged(cursor.header())? {
            has_gap |= header.base_offset() > cursor.offset();
            cursor.skip(&header);
        }
        let (is_whole, compacts) =
            (cursor.position() == file_len, self.options.compaction.is_some());
        // Each of these signs could come from damage too, so it takes two.
        let ends_in_gap = is_whole && file_len > 0 && cursor.offset() < end;
        Ok(((has_gap && (is_whole || compacts)) || (ends_in_gap && compacts)).then_some(extent))
    }

    /// Returns the flaw that stopped it, if one did.
    fn take_sound_batches(&mut self, cursor: &mut Cursor, scan: &Scan) -> Result<Option<Error>> {
        loop {
            let header = match self.next_sound_batch(cursor, scan) {
                Ok(Some(header)) => header,
                Ok(None) => return Ok(None),
                Err(flaw) if flaw.kind() == ErrorKind::Damaged => return Ok(Some(flaw)),
                // A read that fails says nothing about the bytes.
                Err(error) => return Err(error),
            };
            let (position, end) = (cursor.position(), self.end_offset());
            // After a gap that compaction left, the epoch before must not seem longer than it was.
            self.note_epoch(header.leader_epoch(), end);
            self.track_batch(&header, cursor.marker(&header)?, scan.now_ms);
            cursor.skip(&header);
            if self.unread.last().is_some_and(|last| last.offsets.end == end) {
                self.active_mut().index_last_batch(position);
            }
            if header.is_transactional() {
                self.unread.iter_mut().for_each(Unread::note_transactions);
            }
            if self.producers.idle_count() > self.options.max_producers.saturating_mul(4) {
                self.producers.evict(self.options.max_producers, i64::MAX);
            }
        }
    }

    pub(super) fn next_sound_batch(
        &self,
        cursor: &mut Cursor,
        scan: &Scan,
    ) -> Result<Option<BatchHeader>> {
        let Some(header) = cursor.verified_header()? else { return Ok(None) };
        let epoch = header.leader_epoch();
        match self.epochs.last() {
            Some(last) if epoch < last => {
                Err(cursor.flaw(format_args!("leader epoch {epoch} follows epoch {last}")))
            }
            // A log's first batch has no earlier one to show that up. Kafka's "unknown" is -1.
            None if epoch.get() < -1 => {
                Err(cursor.flaw(format_args!("its leader epoch is {epoch}")))
            }
            last if last < Some(epoch) && self.is_epoch_too_high(cursor, &header, scan)? => {
                Err(cursor.flaw(format_args!("leader epoch {epoch} precedes a lower one")))
            }
            _ => Ok(Some(header)),
        }
    }

    /// For a batch that begins an epoch. If its epoch is damaged, the sound batches after it would
    /// all seem to go back.
    fn is_epoch_too_high(&self, at: &Cursor, header: &BatchHeader, scan: &Scan) -> Result<bool> {
        let (epoch, highest) = (header.leader_epoch(), scan.highest_epoch_at(header.base_offset()));
        if highest.is_some_and(|highest| epoch > highest) {
            return Ok(true);
        }
        let mut cursor = at.fork(at.boundary(), LOOKUP_WINDOW, Blocking::Allowed);
        cursor.skip(header);
        let mut next_epoch = || -> Result<_> {
            let header = unless_damaged(cursor.header())?.inspect(|header| cursor.skip(header));
            Ok(header.map(|header| header.leader_epoch()))
        };
        let (second, third) = (next_epoch()?, next_epoch()?.or(highest));
        // If the third agrees with this one, it is the second that is damaged.
        Ok(second.is_some()
            && second >= self.epochs.last()
            && second < Some(epoch)
            && third != Some(epoch))
    }
}

/// Makes a file that is missing or too short that long, durably but for its name. What it lacks is
/// then damage like any other.
pub(super) fn fill_with_zeros(segment: &Segment, len: u64) -> Result<()> {
    let file = segment.file();
    file.open(Mode::Create)?.set_len(len).context("extend", file.path())?;
    file.cut_and_sync(len)
}

pub(super) fn unless_damaged<T>(outcome: Result<Option<T>>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        outcome => outcome,
    }
}
