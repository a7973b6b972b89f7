//! A sync in three steps: take a ticket under the lock, sync outside it, publish the result.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use ottla_record::Batch;

use super::{Log, Shared};
use crate::Offset;
use crate::data_dir::{CachedFile, Folder, Generation, SyncOfAll};
use crate::disk::{Blocking, Mode};
use crate::error::{Context, Result};
use crate::journal::Stretch;
use crate::segment::Segment;

/// All that a log had not synced at one moment.
#[derive(Debug)]
#[must_use = "the log is not synced until the ticket is"]
pub struct PendingSync {
    shared: Arc<Shared>,
    generation: Generation,
    end: Offset,
    /// A log that restarts past its end has no records below the new start, so the synced point
    /// moves only with records.
    covers_records: bool,
    segments: Vec<Arc<Segment>>,
    tip: Tip,
    /// What is not durable, if it is all in the one segment.
    stretch: Option<Range<u64>>,
    /// This one does the ticket's work.
    sync_of_all: SyncOfAll,
}

/// The base and the size of a log's last segment, at some moment.
pub(super) type Tip = (Offset, u64);

/// What is left to do for a ticket that the journal has covered. It keeps no log alive.
#[derive(Debug)]
pub(crate) struct Cover {
    shared: Weak<Shared>,
    generation: Generation,
    end: Offset,
    file: Weak<CachedFile>,
    path: Arc<Path>,
    sync_of_all: SyncOfAll,
}

/// Proof that a [`PendingSync`] was synced.
#[derive(Debug)]
#[must_use = "give it to `Log::end_sync`"]
pub struct Synced {
    shared: Arc<Shared>,
    generation: Generation,
    end: Offset,
    tip: Tip,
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

    /// Takes a ticket for all that has been appended. Later appends need a new request.
    ///
    /// `None` only if nothing is unsynced and no request is waiting, so each request is answered.
    pub fn begin_sync(&mut self) -> Option<PendingSync> {
        self.unwritten_bytes = 0;
        let was_requested = std::mem::take(&mut self.sync_is_requested);
        (was_requested || self.durable < self.end_offset()).then(|| self.ticket())
    }

    /// Moves the durable offset up to what was synced, unless the log was truncated since.
    pub fn end_sync(&mut self, synced: Synced) {
        if self.is_current(&synced.shared, synced.generation) && synced.end >= self.durable {
            (self.durable, self.durable_tip) = (synced.end, Some(synced.tip));
        }
    }

    /// Makes all that has been appended durable. Blocks. If the disk refuses, that is final.
    pub fn sync(&mut self) -> Result<()> {
        self.unwritten_bytes = 0;
        self.ticket().sync().map(|synced| self.end_sync(synced))
    }

    pub(super) fn ticket(&self) -> PendingSync {
        // A segment that ends at the durable offset may hold the unsynced cut of a failed write.
        let first = self.spans.partition_point(|span| span.extent.end < self.durable);
        // Until a checkpoint is written, recovery reads through the segments that have left the log.
        let left = self.obsolete.iter().map(|obsolete| &obsolete.span);
        let spans = left.filter(|span| span.extent.end >= self.durable).chain(&self.spans[first..]);
        let segments: Vec<_> = spans.map(|span| Arc::clone(&span.segment)).collect();
        let tip @ (base, size) = self.tip();
        let from =
            self.durable_tip.filter(|&(old_base, old_size)| old_base == base && old_size < size);
        let is_plain = matches!(&segments[..], [only] if only.name_is_durable());
        PendingSync {
            shared: Arc::clone(&self.shared),
            generation: self.generation,
            end: self.end_offset(),
            covers_records: self.durable < self.end_offset(),
            segments,
            tip,
            stretch: from.filter(|_| is_plain).map(|(_, from)| from..size),
            sync_of_all: self.shared.dir.data_dir().next_sync_of_all(),
        }
    }

    pub(super) fn tip(&self) -> Tip {
        (self.active().extent.base, self.active().extent.size)
    }
}

impl PendingSync {
    /// Syncs this ticket alone. Blocks, and needs no lock. If the disk refuses, that is final for
    /// every log in the data directory.
    pub fn sync(self) -> Result<Synced> {
        let &Self { ref shared, ref segments, generation, end, covers_records, .. } = &self;
        if !self.data_dir().has_done(self.sync_of_all) {
            segments.iter().try_for_each(|segment| segment.file().sync())?;
        }
        if let Some(_entered) = shared.dir.enter(generation)? {
            if !segments.iter().all(|segment| segment.name_is_durable()) {
                shared.dir.sync()?;
                segments.iter().for_each(|segment| segment.set_name_durable());
            }
            if covers_records {
                shared.mark.raise(end);
            }
        }
        Ok(self.into_synced())
    }

    pub(crate) fn into_synced(self) -> Synced {
        Synced { shared: self.shared, generation: self.generation, end: self.end, tip: self.tip }
    }

    pub(crate) fn data_dir(&self) -> &Folder {
        self.shared.dir.data_dir()
    }

    /// Whether syncing it alone would sync the whole file system.
    pub(crate) fn needs_sync_of_all(&self) -> bool {
        self.segments.iter().any(|segment| segment.file().needs_sync_of_all())
    }

    /// Its log's name and what it has to make durable, if the journal of `data_dir` could do that.
    pub(crate) fn stretch_in(&self, data_dir: &Folder) -> Option<(&Arc<str>, Stretch)> {
        let Range { start, end } = self.stretch.clone().filter(|_| self.data_dir().is(data_dir))?;
        let (position, len) = (start.try_into().ok()?, (end - start).try_into().ok()?);
        let stretch =
            Stretch { log_id: self.shared.id, base: self.tip.0, position, len, end: self.end };
        Some((self.shared.dir.name()?, stretch))
    }

    /// Reads that stretch, under the journal's lock. `None` if it cannot, or the ticket is void.
    pub(crate) fn copy_stretch(&self, into: &mut [u8]) -> Option<Cover> {
        let _entered = self.shared.dir.enter(self.generation).ok()??;
        let (file, position) = (self.segments[0].file(), self.stretch.as_ref()?.start);
        let opened = file.get(Blocking::Allowed).ok()?;
        file.forget_checks_if_evicted(&opened, position..position + into.len() as u64);
        opened.read_exact_at(into, position).ok()?;
        // After a failed write-back the cache may have lost them. A sync of their own tells of that.
        (end_of_batches(into)? == self.end).then(|| self.shared.dir.note_journaled())?;
        Some(Cover {
            shared: Arc::downgrade(&self.shared),
            generation: self.generation,
            end: self.end,
            file: Arc::downgrade(file),
            path: Arc::clone(file.path()),
            sync_of_all: self.sync_of_all,
        })
    }

    pub(crate) fn dirty_files(&self) -> impl Iterator<Item = &Arc<CachedFile>> {
        self.segments.iter().map(|segment| segment.file()).filter(|file| file.is_dirty())
    }
}

/// `None` unless `bytes` are whole batches with the right checksums.
fn end_of_batches(mut bytes: &[u8]) -> Option<Offset> {
    loop {
        let batch = Batch::parse(bytes).ok().filter(|batch| batch.verify_checksum().is_ok())?;
        bytes = &bytes[batch.header().size()..];
        if bytes.is_empty() {
            return Some(batch.header().next_offset());
        }
    }
}

impl Cover {
    pub(crate) fn start_writeback(&self) {
        self.file.upgrade().inspect(|file| file.start_writeback());
    }

    pub(crate) fn sync(&self, data_dir: &Folder) -> Result<()> {
        if let Some(file) = self.file.upgrade() {
            return file.sync();
        }
        // Its segment was removed, or its log was closed with no checkpoint.
        match data_dir.disk().open(&self.path, Mode::Read).optional("open", &self.path)? {
            Some(_) if data_dir.can_sync_all() => data_dir.catch_up_with(self.sync_of_all),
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
            shared.mark.raise_once(self.end);
        }
    }
}
