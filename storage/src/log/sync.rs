//! A sync in three steps: note what is unsynced under the log's lock, fsync outside it, and publish
//! the result.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use bytes::BytesMut;
use ottla_record::Batch;

use super::{Log, Shared};
use crate::data_dir::{CachedFile, Folder, Generation, SyncfsId};
use crate::disk::{Blocking, Mode};
use crate::error::{Context, Result};
use crate::journal::{JournalMark, LARGE_BYTES, SegmentRange};
use crate::segment::Segment;
use crate::{LeaderEpoch, Offset};

/// All that a log had not synced at one moment.
#[derive(Debug)]
#[must_use = "the log is not durable until this is synced"]
pub struct PendingSync {
    shared: Arc<Shared>,
    generation: Generation,
    end: Offset,
    last_epoch: Option<LeaderEpoch>,
    /// A log that restarts past its end has no records below the new start, so the synced point
    /// moves only with records.
    covers_records: bool,
    segments: Vec<Arc<Segment>>,
    tail: TailPosition,
    /// The bytes that are not durable, if they are all in one segment. Only then can the journal
    /// take them.
    range: Option<Range<u64>>,
    /// Once this `syncfs` has finished, the segments are durable and need no sync of their own.
    /// `None` if their files lacked a tail.
    syncfs: Option<SyncfsId>,
}

/// The base and the size of a log's last segment, at some moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct TailPosition {
    base: Offset,
    size: u64,
}

/// What is left to do for a pending sync that the journal has covered. It keeps no log alive.
#[derive(Debug)]
pub(crate) struct JournaledSync {
    shared: Weak<Shared>,
    generation: Generation,
    end: Offset,
    last_epoch: Option<LeaderEpoch>,
    file: Weak<CachedFile>,
    path: Arc<Path>,
}

/// Proof that a [`PendingSync`] was synced.
#[derive(Debug)]
#[must_use = "give it to `Log::end_sync`"]
pub struct Synced {
    shared: Arc<Shared>,
    generation: Generation,
    end: Offset,
    tail: TailPosition,
}

impl Log {
    /// Asks for all that has been appended to be synced.
    ///
    /// If this returns true, the caller must hand the log's owner to
    /// [`Syncer::enqueue`](crate::Syncer::enqueue). Otherwise it is queued already, or all durable.
    #[must_use]
    pub fn request_sync(&mut self) -> bool {
        let must_enqueue = !self.sync_is_requested && self.durable < self.end_offset();
        self.sync_is_requested |= must_enqueue;
        must_enqueue
    }

    /// Whether the journal could take what is unsynced: it is little, and all in a segment that has
    /// been synced before.
    pub fn has_small_sync(&self) -> bool {
        let tail = self.tail();
        let is_small =
            |old: TailPosition| old.base == tail.base && tail.size - old.size < LARGE_BYTES as u64;
        self.durable_tail.is_some_and(is_small) && self.active().segment.name_is_durable()
    }

    /// Begins a sync of all that has been appended. Later appends need a new request.
    ///
    /// `None` only if nothing is unsynced and no request is waiting, so each request is answered.
    pub fn begin_sync(&mut self) -> Option<PendingSync> {
        let was_requested = std::mem::take(&mut self.sync_is_requested);
        (was_requested || self.durable < self.end_offset()).then(|| self.pending_sync())
    }

    /// Moves the durable offset up to what was synced, unless the log was truncated since.
    pub fn end_sync(&mut self, synced: Synced) {
        if self.is_current(&synced.shared, synced.generation) && synced.end >= self.durable {
            (self.durable, self.durable_tail) = (synced.end, Some(synced.tail));
        }
    }

    /// Makes all that has been appended durable. Blocks. If the disk refuses, that is final.
    pub fn sync(&mut self) -> Result<()> {
        self.pending_sync().sync().map(|synced| self.end_sync(synced))
    }

    /// Makes it durable how far the log has been synced, at the cost of one more sync. Damage before
    /// there is then never taken for a torn tail, even after a power cut. Blocks.
    pub fn store_synced_point(&mut self) -> Result<()> {
        let is_whole = self.durable == self.end_offset();
        self.shared.synced_point.store(self.durable, self.certain_last_epoch().filter(|_| is_whole))
    }

    pub(super) fn pending_sync(&self) -> PendingSync {
        // A segment that ends at the durable offset may hold the unsynced cut of a failed write.
        let first = self.spans.partition_point(|span| span.extent.end < self.durable);
        // Until a checkpoint is written, recovery reads through the segments that have left the
        // log.
        let left = self.obsolete.iter().map(|obsolete| &obsolete.span);
        let spans = left.filter(|span| span.extent.end >= self.durable).chain(&self.spans[first..]);
        let segments: Vec<_> = spans.map(|span| Arc::clone(&span.segment)).collect();
        let tail = self.tail();
        let from = self.durable_tail.filter(|old| old.base == tail.base && old.size < tail.size);
        let is_plain = matches!(&segments[..], [only] if only.name_is_durable());
        let is_written = !segments.iter().any(|segment| segment.file().tail().is_pending());
        PendingSync {
            shared: Arc::clone(&self.shared),
            generation: self.generation,
            end: self.end_offset(),
            last_epoch: self.certain_last_epoch(),
            covers_records: self.durable < self.end_offset(),
            segments,
            tail,
            range: from.filter(|_| is_plain).map(|from| from.size..tail.size),
            syncfs: is_written.then(|| self.shared.dir.data_dir().next_syncfs()),
        }
    }

    pub(super) fn tail(&self) -> TailPosition {
        TailPosition { base: self.active().extent.base, size: self.active().extent.size }
    }
}

impl PendingSync {
    /// Syncs this log by itself, without the journal. Blocks, and needs no lock. If the disk
    /// refuses, that is final for every log in the data directory.
    pub fn sync(self) -> Result<Synced> {
        let &Self { ref shared, ref segments, generation, end, covers_records, .. } = &self;
        if !self.syncfs.is_some_and(|syncfs| self.data_dir().has_done(syncfs)) {
            segments.iter().try_for_each(|segment| segment.file().sync())?;
        }
        if let Some(_entered) = shared.dir.enter(generation)? {
            if !segments.iter().all(|segment| segment.name_is_durable()) {
                shared.dir.sync()?;
                segments.iter().for_each(|segment| segment.set_name_durable());
            }
            if covers_records {
                shared.synced_point.raise(end, self.last_epoch);
            }
        }
        Ok(self.into_synced())
    }

    pub(crate) fn into_synced(self) -> Synced {
        Synced { shared: self.shared, generation: self.generation, end: self.end, tail: self.tail }
    }

    pub(crate) fn data_dir(&self) -> &Folder {
        self.shared.dir.data_dir()
    }

    /// Whether syncing it alone would sync the whole file system.
    pub(crate) fn needs_syncfs(&self) -> bool {
        self.segments.iter().any(|segment| segment.file().needs_syncfs())
    }

    /// Its log's name and what the journal of `data_dir` has yet to copy in that cycle, if it
    /// could make the log durable.
    pub(crate) fn range_in(
        &self,
        data_dir: &Folder,
        cycle: u32,
    ) -> Option<(&Arc<str>, SegmentRange)> {
        let Range { start, end } = self.range.clone().filter(|_| self.data_dir().is(data_dir))?;
        // An earlier record may still be in flight. A later one's sync covers it too.
        let mark = self.segments[0].file().tail().journaled();
        let mark = mark.filter(|it| it.cycle == cycle && (start..end).contains(&it.position));
        let start = mark.map_or(start, |mark| mark.position);
        let (position, len) = (start.try_into().ok()?, (end - start).try_into().ok()?);
        let range = SegmentRange {
            log_id: self.shared.id,
            base: self.tail.base,
            position,
            len,
            end: self.end,
        };
        Some((self.shared.dir.name()?, range))
    }

    /// Adds that range to `record`, under the journal's lock. `None` if it cannot, or the pending
    /// sync is void.
    pub(crate) fn copy_range(
        &self,
        range: &SegmentRange,
        cycle: u32,
        record: &mut BytesMut,
    ) -> Option<JournaledSync> {
        let _entered = self.shared.dir.enter(self.generation).ok()??;
        let (file, start) = (self.segments[0].file(), u64::from(range.position));
        let mark = JournalMark { cycle, position: start + u64::from(range.len) };
        if !file.tail().copy_to_journal(start, mark, record) {
            let filled = record.len();
            record.resize(filled + range.len as usize, 0);
            self.read_back(&mut record[filled..], start)?;
            file.tail().note_journaled(mark);
        }
        self.shared.dir.note_journaled();
        Some(JournaledSync {
            shared: Arc::downgrade(&self.shared),
            generation: self.generation,
            end: self.end,
            last_epoch: self.last_epoch,
            file: Arc::downgrade(file),
            path: Arc::clone(file.path()),
        })
    }

    fn read_back(&self, into: &mut [u8], position: u64) -> Option<()> {
        let file = self.segments[0].file();
        let (opened, in_file) =
            (file.get(Blocking::Allowed).ok()?, file.tail().read(into, position));
        file.forget_checks_if_evicted(&opened, position..position + in_file.len() as u64);
        opened.read_exact_at(in_file, position).ok()?;
        // After a failed write-back the page cache may have lost these bytes, and the journal would
        // store garbage as durable. So they are verified; if that fails, the segment's own fsync
        // reports the error.
        (end_of_batches(into)? == self.end).then_some(())
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<CachedFile>> {
        self.segments.iter().map(|segment| segment.file())
    }
}

/// `None` unless `bytes` are whole batches with the right checksums.
pub(crate) fn end_of_batches(mut bytes: &[u8]) -> Option<Offset> {
    loop {
        let batch = Batch::parse(bytes).ok().filter(|batch| batch.verify_checksum().is_ok())?;
        bytes = &bytes[batch.header().size()..];
        if bytes.is_empty() {
            return Some(batch.header().next_offset());
        }
    }
}

impl JournaledSync {
    /// Whether `other` reaches further in the same log, and so stands for this one too.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        self.shared.ptr_eq(&other.shared)
            && self.generation == other.generation
            && self.end < other.end
    }

    /// Gives the segment's file what only its tail and the journal have. A log does that as it ends.
    pub(crate) fn write_tail(&self) -> Result<()> {
        self.file.upgrade().map_or(Ok(()), |file| file.write_tail())
    }

    pub(crate) fn start_writeback(&self) {
        self.file.upgrade().inspect(|file| file.start_writeback());
    }

    /// `syncfs` is one that covers all that has been written so far.
    pub(crate) fn sync(&self, data_dir: &Folder, syncfs: SyncfsId) -> Result<()> {
        if let Some(file) = self.file.upgrade() {
            return file.sync();
        }
        // Its segment was removed, or its log was closed with no checkpoint.
        match data_dir.disk().open(&self.path, Mode::Read).optional("open", &self.path)? {
            Some(_) if data_dir.can_syncfs() => data_dir.ensure_syncfs(syncfs),
            Some(file) => data_dir.sync_file(&file, &self.path),
            None => Ok(()),
        }
    }

    /// Call it once the segment is synced. Recovery can then tell damage from a torn tail without
    /// the journal.
    pub(crate) fn note_synced(&self) {
        if let Some(shared) = self.shared.upgrade()
            && let Ok(Some(_entered)) = shared.dir.enter(self.generation)
        {
            shared.synced_point.raise_once(self.end, self.last_epoch);
        }
    }
}
