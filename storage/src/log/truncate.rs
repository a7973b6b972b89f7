//! Removing records from either end. The state file changes first, and the segments follow it.

use std::sync::Arc;

use super::{Log, start_file};
use crate::disk::{Blocking, Mode};
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::producers::ProducerTable;
use crate::segment::{FileKind, LOOKUP_WINDOW, SCAN_WINDOW, Span};
use crate::{Offset, lock};

/// Leaves a log that is restarted here more offsets than it could ever use.
const MAX_START: Offset = Offset::new(i64::MAX / 2);
/// How many forgotten producers a replay gathers, at least, before it drops them again.
const REPLAY_SLACK: usize = 1024;

impl Log {
    /// Removes the records from `offset` on, and the epochs that begin there or later. Producers
    /// go back to where they stood. Blocks; on return the whole log is durable.
    ///
    /// A crash on the way leaves the log ending anywhere from `offset` to its old end. Regions past
    /// the cut come up short, but never show a later append. Damage that recovery could not read is
    /// not cut in two: all of it goes.
    ///
    /// # Errors
    /// `OutOfRange` for an offset below the start, and `InvalidInput` for one inside a batch or in
    /// a compacted segment. Neither changes the log.
    pub fn truncate_from(&mut self, offset: Offset) -> Result<()> {
        self.check_range(offset.min(self.end_offset()))?;
        if offset >= self.end_offset() {
            return self.sync();
        }
        let unread = self.unread().find(|unread| unread.offsets.contains(&offset));
        let offset = unread.map_or(offset, |unread| unread.offsets.start.max(self.start));
        let index = self.span_index(offset);
        let before = self.spans[..index].last().filter(|before| before.extent.end == offset);
        if self.spans[index..].iter().any(|span| self.is_compacted(span))
            // No batch would be left to take a reader from that gap to the end of the log.
            || before.map_or(Ok(false), ends_in_gap)?
        {
            return Err(Error::invalid(self.path(), format!("offset {offset} has been compacted")));
        }
        if self.spans[index..].iter().any(|span| span.extent.rewrite.is_some()) {
            // A healed segment gets its name from the checkpoint that follows its rewrite.
            self.checkpoint()?;
        }
        let (kept, producers) = self.replay(&self.spans[index], offset)?;
        self.sync()?;
        self.rewrite(|log| {
            log.producers = producers;
            log.recount_producers();
            log.unreplicated_txns.truncate_from(offset);
            log.epochs.truncate_from(offset);
            log.cut_back_to(index, kept)
        })
    }

    /// Forgets all records, epochs and producers, and goes on from `offset`, which may lie outside
    /// the log. Blocks; on return that is durable.
    ///
    /// A crash on the way leaves the log as it was, or starting at `offset` with any of the records
    /// that it had from there on.
    ///
    /// # Errors
    /// `InvalidInput` if `offset` is negative or above `i64::MAX / 2`, or the log is lent.
    pub fn reset_to(&mut self, offset: Offset) -> Result<()> {
        self.reset_with_producers(offset, &[])
    }

    /// What it remembers of producers from records that are deleted, for a copy that
    /// [begins again](Self::reset_with_producers). Empty if there is nothing. The bytes are not for
    /// storing: another release may encode them differently.
    pub fn producers_before_start(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        let earlier = (self.start > Offset::ZERO).then(|| self.producers.before(self.start));
        earlier.iter().filter(|it| !it.is_empty()).for_each(|it| it.encode(&mut encoded));
        encoded
    }

    /// Like [`Self::reset_to`], but goes on with another log's
    /// [`producers`](Self::producers_before_start), and so recognises the retries that it does.
    ///
    /// # Errors
    /// Also `InvalidInput` if `producers` is malformed.
    pub fn reset_with_producers(&mut self, offset: Offset, mut producers: &[u8]) -> Result<()> {
        self.check_new_start(offset)?;
        let decoded = (!producers.is_empty()).then(|| ProducerTable::decode(&mut producers));
        let malformed = |_| Error::invalid(self.path(), "the other log's producers are malformed");
        let producers = decoded.transpose().map_err(malformed)?.unwrap_or_default().before(offset);
        // After this checkpoint `ottla.state` holds the start offset, so the `.start` files can go.
        // One that stayed would raise the start again after a reset to a lower offset.
        self.checkpoint()?;
        start_file::remove_all(&self.shared.dir)?;
        self.rewrite(|log| {
            let segment = log.new_segment(offset);
            segment.replace_snapshot(&producers)?;
            log.producers = producers;
            log.unreplicated_txns = Default::default();
            log.epochs = Default::default();
            log.forget_unread_from(Offset::ZERO);
            log.recount_producers();
            (log.start, log.stored_start, log.cleaned) = (offset, offset, offset);
            (log.committed, log.recompact_from) = (offset, None);
            log.cut_back_to(0, Span::empty(segment))
        })
    }

    /// Moves the start offset up to `offset`, and deletes the segments that lie wholly below it.
    /// Blocks; on return the whole log is durable. Producers are remembered.
    ///
    /// An offset at or past the end empties the log, which then goes on from that offset.
    ///
    /// # Errors
    /// `InvalidInput` if `offset` is above `i64::MAX / 2`, or the log is lent.
    pub fn delete_before(&mut self, offset: Offset) -> Result<()> {
        self.check_new_start(offset.max(Offset::ZERO))?;
        self.sync()?;
        if offset > self.end_offset() {
            self.rewrite(|log| log.restart_at(offset))?;
            // The unlinks need no sync: recovery removes whatever lies below the start.
            return self.remove_orphan_files(&self.shared.dir.list()?).map(drop);
        }
        self.advance_start(offset);
        while let Some(job) = self.begin_removal() {
            self.run_now(job)?;
        }
        Ok(())
    }

    fn check_new_start(&self, offset: Offset) -> Result<()> {
        // A placeholder shares its directory with the log that is away.
        if self.is_placeholder {
            return Err(Error::invalid(self.path(), "cannot move the start while the log is lent"));
        }
        if !(Offset::ZERO..=MAX_START).contains(&offset) {
            return Err(Error::invalid(self.path(), format!("a log cannot start at {offset}")));
        }
        Ok(())
    }

    /// Makes `last`, which takes the place of the segments from `index` on, the end of the log.
    fn cut_back_to(&mut self, index: usize, last: Span) -> Result<()> {
        self.shared.synced_point.lower(last.extent.end)?;
        self.committed = self.committed.min(last.extent.end);
        self.forget_unread_from(last.extent.end);
        self.replace_spans(index, last)?;
        self.remove_orphan_files(&self.shared.dir.list()?)?;
        self.cut_active()?;
        self.shared.dir.sync()
    }

    /// What a segment and the producers were when the log ended at `end`. Changes nothing.
    fn replay(&self, span: &Span, end: Offset) -> Result<(Span, ProducerTable)> {
        let mut kept = Span::empty(Arc::new(span.segment.successor()));
        kept.extent.appended_ms = span.extent.appended_ms;
        let mut producers = self.producers_at_base(self.span_index(span.extent.base))?;
        let mut cursor = span.cursor(SCAN_WINDOW, Blocking::Allowed)?;
        while kept.extent.end < end {
            let header = cursor.verified_header()?;
            let header = header.ok_or_else(|| cursor.flaw("the file ends early"))?;
            if header.next_offset() > end {
                let (first, last) = (header.base_offset(), header.last_offset());
                let problem = format!("offset {end} lies inside the batch of {first} to {last}");
                return Err(Error::invalid(self.path(), problem));
            }
            let marker = cursor.marker(&header)?;
            let completed = producers.record(&header, marker, 0);
            // A segment may name far more producers than the log ever remembered at once.
            if producers.idle_count() > 2 * self.producers.idle_count() + REPLAY_SLACK {
                producers.adopt_idle_times(&self.producers);
            }
            kept.push(&header, completed.and_then(|completed| completed.abort));
            cursor.skip(&header);
        }
        producers.adopt_idle_times(&self.producers);
        Ok((kept, producers))
    }

    /// The producers as they stood at the base of the segment at `index`.
    pub(super) fn producers_at_base(&self, index: usize) -> Result<ProducerTable> {
        let Span { segment, extent } = &self.spans[index];
        match segment.load_or_replay_snapshot(self.spans[..index].last()) {
            // The live table does not tell where a transaction began that has ended since. That
            // matters only if it was aborted, and has records in an earlier segment.
            Err(error)
                if error.kind() == ErrorKind::Damaged && (index == 0 || extent.aborts == 0) =>
            {
                tracing::warn!(%error, "the producers are taken from what the log remembers");
                Ok(self.producers.before(extent.base))
            }
            outcome => outcome,
        }
    }

    /// Runs steps that change the log's history, having voided every pending sync and I/O job.
    pub(super) fn rewrite(&mut self, steps: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        // First, since this writes other logs' tails too, and their errors must not end this one.
        self.shared.dir.void_ring()?;
        self.generation = self.shared.dir.next_generation();
        *lock(&self.shared.newest_segment) = None;
        (self.roll_is_due, self.written_behind_until) = (false, Offset::ZERO);
        self.recent.clear();
        // The log is synced by now, and its entries in the journal would undo the steps.
        (self.shared.dir.void_journal().and_then(|()| steps(self)))
            .map_err(|cause| self.interrupt(cause))
    }

    /// Takes the log out of use, because memory and disk may now disagree.
    fn interrupt(&self, cause: Error) -> Error {
        let error = Error::from(Cause::Interrupted { path: self.path().to_owned(), cause });
        self.shared.dir.end(error.clone());
        error
    }

    fn restart_at(&mut self, offset: Offset) -> Result<()> {
        let segment = self.new_segment(offset);
        segment.file().open(Mode::Overwrite)?;
        segment.set_snapshot(&self.producers);
        self.start = offset;
        self.epochs.delete_before(offset);
        self.replace_spans(0, Span::empty(segment))
    }

    /// Puts one segment in the place of those from `index` on, in memory and in the state file.
    fn replace_spans(&mut self, index: usize, last: Span) -> Result<()> {
        self.spans.drain(index..).for_each(|span| span.segment.file().retire());
        self.durable = last.extent.end;
        self.spans.push(last);
        self.durable_tail = Some(self.tail());
        self.count_sealed_bytes();
        self.publish();
        self.checkpoints.note_change();
        self.checkpoint()
    }

    /// Cuts the active file to its extent. A reader may hold the old length, so later appends go
    /// to another inode.
    fn cut_active(&mut self) -> Result<()> {
        let Span { segment, extent } = self.active();
        if extent.size == 0 {
            self.shared.dir.remove(&FileKind::Batches.name(extent.base))?;
            segment.file().open(Mode::Create)?;
        } else {
            segment.file().cut_and_sync(extent.size)?;
            self.roll_is_due = true;
        }
        Ok(())
    }
}

/// Whether compaction has removed the batch that a closed segment ended with.
fn ends_in_gap(span: &Span) -> Result<bool> {
    if span.extent.rewrite.is_none() {
        return Ok(false);
    }
    let last = span.extent.end + -1;
    let mut cursor = span.cursor(LOOKUP_WINDOW, Blocking::Allowed)?;
    cursor.jump_to_indexed(span.floor(last, Blocking::Allowed)?)?;
    Ok(cursor.seek(last)?.is_none())
}
