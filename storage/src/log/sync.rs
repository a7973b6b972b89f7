//! A sync in three steps: take a ticket under the lock, sync outside it, publish the result.

use std::sync::Arc;

use super::{Log, Shared};
use crate::Offset;
use crate::error::Result;
use crate::folder::{CachedFile, Generation};
use crate::segment::Segment;

/// All that a log had not synced at one moment.
#[derive(Debug)]
#[must_use = "the log is not synced until the ticket is"]
pub struct SyncTicket {
    shared: Arc<Shared>,
    generation: Generation,
    end: Offset,
    /// A log that restarts past its end has no records below the new start, so the synced point
    /// moves only with records.
    covers_records: bool,
    segments: Vec<Arc<Segment>>,
}

/// Proof that a [`SyncTicket`] was synced.
#[derive(Debug)]
#[must_use = "give it to `Log::end_sync`"]
pub struct Synced {
    shared: Arc<Shared>,
    generation: Generation,
    end: Offset,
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
    pub fn begin_sync(&mut self) -> Option<SyncTicket> {
        let was_requested = std::mem::take(&mut self.sync_is_requested);
        (was_requested || self.durable < self.end_offset()).then(|| self.ticket())
    }

    /// Moves the durable offset up to what was synced, unless the log was truncated since.
    pub fn end_sync(&mut self, synced: Synced) {
        if self.is_current(&synced.shared, synced.generation) {
            self.durable = self.durable.max(synced.end);
        }
    }

    /// Makes all that has been appended durable. Blocks. If the disk refuses, that is final.
    pub fn sync(&mut self) -> Result<()> {
        self.ticket().sync().map(|synced| self.end_sync(synced))
    }

    pub(super) fn ticket(&self) -> SyncTicket {
        // A segment that ends at the durable offset may hold the unsynced cut of a failed write.
        let first = self.spans.partition_point(|span| span.extent.end < self.durable);
        // Until a checkpoint is written, recovery reads through the segments that have left the log.
        let left = self.obsolete.iter().map(|obsolete| &obsolete.span);
        let spans = left.filter(|span| span.extent.end >= self.durable).chain(&self.spans[first..]);
        SyncTicket {
            shared: Arc::clone(&self.shared),
            generation: self.generation,
            end: self.end_offset(),
            covers_records: self.durable < self.end_offset(),
            segments: spans.map(|span| Arc::clone(&span.segment)).collect(),
        }
    }
}

impl SyncTicket {
    /// Syncs this ticket alone. Blocks, and needs no lock.
    pub fn sync(self) -> Result<Synced> {
        let Self { shared, generation, end, covers_records, segments } = self;
        for segment in &segments {
            segment.file().sync()?;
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
        Ok(Synced { shared, generation, end })
    }

    pub(crate) fn dirty_files(&self) -> impl Iterator<Item = &Arc<CachedFile>> {
        self.segments.iter().map(|segment| segment.file()).filter(|file| file.is_dirty())
    }
}
