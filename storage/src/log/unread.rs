//! Damage that recovery had to pass over, and the rescan once it has been healed.
//!
//! A log knows its producers, transactions and leader epochs from reading its batches. Of a range
//! that it never read, it knows only the offsets. So it holds back whatever could be wrong without
//! the rest, and rebuilds all of it when the range can be read.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, TryGetError};

use super::Log;
use super::scan::{Scan, unless_damaged};
use super::synced_point::SyncedMark;
use crate::disk::Blocking;
use crate::envelope::Envelope;
use crate::epochs::{EpochDoubt, LeaderEpochCache};
use crate::error::{Error, ErrorKind, Result};
use crate::segment::{LOOKUP_WINDOW, Span};
use crate::{LeaderEpoch, Offset};

/// Lists the ranges, since a checkpoint moves the recovery point past them. One that is listed
/// wrongly costs only a rescan.
const FILE: &str = "ottla.unread";
const ENVELOPE: Envelope = Envelope { magic: *b"OTUR", version: 1 };
/// Any further range is joined to the last.
const MAX_UNREAD: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unread {
    pub(super) offsets: Range<Offset>,
    /// Set if an epoch may begin in it: the highest that it may hold.
    pub(super) highest_epoch: Option<LeaderEpoch>,
    /// Set if it may hold part of a transaction: where that would begin. The LSO stays there, since
    /// a marker that was not read could make aborted records pass for committed.
    pub(super) transactions_from: Option<Offset>,
}

/// A look at the ranges that recovery could not read, which no longer needs the log.
#[derive(Debug)]
#[must_use = "run it"]
pub struct UnreadCheck {
    stretches: Vec<(Span, Range<Offset>)>,
    epochs: LeaderEpochCache,
}

impl Log {
    /// The offsets that recovery [passed over](crate::LogOptions::keep_damage), and that no
    /// [rescan](Self::rescan) has read since. Compaction stops before them, and so does the stable
    /// offset if they may hold part of a transaction.
    pub fn unread_offsets(&self) -> Vec<Range<Offset>> {
        self.unread().map(|unread| unread.offsets.clone()).collect()
    }

    /// Whether damage hides how far this log agrees with a copy that ends at `end`, with a batch of
    /// `epoch`. [`Self::end_of_epoch`] may then be wrong either way.
    pub fn is_epoch_in_doubt(&self, epoch: LeaderEpoch, end: Offset) -> bool {
        self.epochs.doubts().iter().any(|EpochDoubt { offsets, highest }| {
            // The first batch after the range bounds its epochs too.
            let after = self.epochs.at(offsets.end).filter(|_| offsets.end < self.end_offset());
            offsets.end > self.start
                && end > offsets.start
                && self.epochs.at(offsets.start) <= Some(epoch)
                && epoch < after.map_or(*highest, |after| after.min(*highest))
        })
    }

    /// Prepares to find out whether a [rescan](Self::rescan) would get further than the last.
    pub fn check_unread(&self) -> UnreadCheck {
        let stretch = |Unread { offsets, .. }: &Unread| {
            let offsets = offsets.start.max(self.start)..offsets.end;
            (self.spans[self.span_index(offsets.start)].clone(), offsets)
        };
        UnreadCheck { stretches: self.unread().map(stretch).collect(), epochs: self.epochs.clone() }
    }

    /// Rebuilds the producers, transactions, epochs and indexes, from the first segment with
    /// [unread offsets](Self::unread_offsets) on. Blocks while it reads all that; on return the
    /// whole log is durable. No record changes.
    pub fn rescan(&mut self, now_ms: i64) -> Result<()> {
        let Some(first) = self.unread().next() else { return Ok(()) };
        let index = self.span_index(first.offsets.start.max(self.start));
        self.sync()?;
        // Gives replaced segments their final names.
        self.checkpoint()?;
        let (end, last_epoch) = (self.end_offset(), self.certain_last_epoch());
        let bases = self.spans.iter().map(|span| span.extent.base).collect();
        let mut scan =
            Scan::new(bases, SyncedMark { offset: end, last_epoch, log_id: None }, now_ms);
        // A truncation may have cut the active file under a reader.
        let roll_is_due = self.roll_is_due;
        self.rewrite(|log| {
            let before = log.unread.clone();
            log.rewind(index, &mut scan)?;
            log.scan(&scan)?;
            if log.end_offset() != end {
                return Err(Error::damaged(log.path(), format!("it no longer ends at {end}")));
            }
            log.roll_is_due = roll_is_due && log.active().extent.size > 0;
            log.spans.iter().for_each(|span| span.segment.set_name_durable());
            log.durable_tail = Some(log.tail());
            // Until the checkpoint is written, a crash must lead to another rescan.
            log.write_unread(before.iter().chain(&log.unread))?;
            log.checkpoint()?;
            log.store_unread()
        })
    }

    pub(super) fn unread(&self) -> impl Iterator<Item = &Unread> {
        self.unread.iter().filter(|unread| unread.offsets.end > self.start)
    }

    /// The epoch of the last batch, unless damage hides it.
    pub(super) fn certain_last_epoch(&self) -> Option<LeaderEpoch> {
        let doubt = self.epochs.doubts().last().filter(|it| it.offsets.end == self.end_offset());
        self.last_epoch().filter(|&last| doubt.is_none_or(|doubt| doubt.highest == last))
    }

    /// Forgets the segments from `index` on, for `scan` to take them in again.
    pub(super) fn rewind(&mut self, index: usize, scan: &mut Scan) -> Result<()> {
        self.producers = self.producers_at_base(index)?;
        self.recount_producers();
        let first = Span::empty(Arc::new(self.spans[index].segment.successor()));
        let base = first.extent.base;
        let old = self.spans.splice(index.., [first]).inspect(|span| span.segment.file().retire());
        scan.cover_again(old.map(|span| span.extent).collect());
        self.epochs.truncate_from(base);
        self.unreplicated_txns.truncate_from(base);
        self.forget_unread_from(base);
        self.count_sealed_bytes();
        self.checkpoints.note_urgent_change();
        self.publish();
        Ok(())
    }

    pub(super) fn add_unread(&mut self, unread: Unread) {
        match self.unread.get_mut(MAX_UNREAD - 1) {
            Some(last) => {
                last.offsets.end = unread.offsets.end;
                last.highest_epoch = last.highest_epoch.max(unread.highest_epoch);
                last.transactions_from = last.transactions_from.or(unread.transactions_from);
            }
            None => self.unread.push(unread),
        }
        self.note_doubts();
    }

    pub(super) fn forget_unread_from(&mut self, offset: Offset) {
        self.unread.retain(|unread| unread.offsets.start < offset);
        self.note_doubts();
    }

    /// Takes in the ranges that lie below the recovery point. Recovery finds the others again.
    pub(super) fn load_unread(&mut self, names: &[String]) -> Result<()> {
        if !names.iter().any(|name| name == FILE) {
            return Ok(());
        }
        let payload = self.shared.dir.data_dir().read_file(&self.path().join(FILE), ENVELOPE);
        let stored = unless_damaged(payload)?.and_then(|payload| decode(&payload).ok());
        // Without the list, the first record stands for all, and has the whole log rescanned.
        let offsets = self.start..self.start + 1;
        let all = Unread { offsets, highest_epoch: None, transactions_from: Some(self.start) };
        self.unread = stored.unwrap_or_else(|| vec![all]);
        self.unread.sort_by_key(|unread| unread.offsets.start);
        let end = self.end_offset();
        self.unread.retain(|unread| unread.offsets.end <= end);
        self.note_doubts();
        Ok(())
    }

    pub(super) fn store_unread(&self) -> Result<()> {
        match self.unread().next() {
            Some(_) => self.write_unread(self.unread()),
            None => self.shared.dir.remove(FILE),
        }
    }

    fn write_unread<'a>(&self, all: impl Iterator<Item = &'a Unread>) -> Result<()> {
        let mut payload = Vec::new();
        for Unread { offsets, highest_epoch, transactions_from } in all {
            payload.put_i64(offsets.start.get());
            payload.put_i64(offsets.end.get());
            payload.put_i32(highest_epoch.map_or(-1, LeaderEpoch::get));
            payload.put_i64(transactions_from.map_or(-1, Offset::get));
        }
        self.shared.dir.data_dir().replace_file(&self.path().join(FILE), ENVELOPE, &payload)?;
        self.shared.dir.sync()
    }

    fn note_doubts(&mut self) {
        let doubt = |it: &Unread| {
            Some(EpochDoubt { offsets: it.offsets.clone(), highest: it.highest_epoch? })
        };
        self.epochs.set_doubts(self.unread.iter().filter_map(doubt).collect());
    }
}

impl Unread {
    /// Notes that the log has transactions after the range.
    pub(super) fn note_transactions(&mut self) {
        self.transactions_from.get_or_insert(self.offsets.start);
    }
}

impl UnreadCheck {
    /// Whether any range can be read by now. Blocks.
    pub fn run(self) -> Result<bool> {
        for (span, offsets) in &self.stretches {
            match self.read(span, offsets) {
                Ok(()) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::Damaged || error.is_bad_sector() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    fn read(&self, span: &Span, offsets: &Range<Offset>) -> Result<()> {
        let mut cursor = span.cursor(LOOKUP_WINDOW, Blocking::Allowed)?;
        cursor.verify_against(&self.epochs, None);
        cursor.jump_to_indexed(span.floor(offsets.start, Blocking::Allowed)?)?;
        cursor.seek(offsets.start)?;
        while cursor.offset() < offsets.end
            && let Some(header) = cursor.verified_header()?
        {
            cursor.skip(&header);
        }
        Ok(())
    }
}

fn decode(mut input: &[u8]) -> Result<Vec<Unread>, TryGetError> {
    let mut all = Vec::new();
    while !input.is_empty() {
        all.push(Unread {
            offsets: Offset::new(input.try_get_i64()?)..Offset::new(input.try_get_i64()?),
            highest_epoch: Some(input.try_get_i32()?).filter(|&it| it >= 0).map(LeaderEpoch::new),
            transactions_from: Some(input.try_get_i64()?).filter(|&it| it >= 0).map(Offset::new),
        });
    }
    Ok(all)
}
