//! One log. This file holds its state; each of the others holds one kind of work on it.

mod append;
mod bulk;
mod checkpoint;
mod compact;
mod copy;
mod entries;
mod heal;
mod inspect;
mod job;
mod loan;
mod options;
mod producer_limit;
mod read;
mod reader;
mod recover;
mod region;
mod restore;
mod retention;
mod scan;
mod scan_damage;
mod scrub;
mod search;
mod spool;
mod start_file;
mod state;
mod stray;
mod sync;
mod synced_point;
mod transactions;
mod truncate;
mod unread;

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use ottla_record::{BatchHeader, Marker};

pub use self::append::{AppendError, Appended};
pub use self::compact::{Compaction, CompactionPolicy};
pub use self::copy::{BadCopy, Copies};
pub use self::entries::{Entries, Entry, StoredEntry};
pub use self::heal::{
    DamagedSegment, Excerpt, ExcerptRead, Healed, Patch, SegmentRewrite, SegmentScan, Wanted,
};
pub use self::inspect::{IndexSummary, LogSummary, SegmentSummary};
pub use self::job::{IoJob, IoJobDone};
pub use self::options::LogOptions;
pub(crate) use self::options::is_log_file;
pub use self::read::Read;
use self::read::RecentBatches;
pub use self::reader::Reader;
pub use self::recover::Recovery;
pub use self::region::Region;
pub(crate) use self::restore::{JournalRestore, Trust};
use self::retention::Obsolete;
pub use self::scrub::{Scrub, ScrubPosition, Scrubbed};
pub use self::search::{TimeMatch, TimeSearch};
pub use self::stray::Stray;
pub(crate) use self::sync::{JournaledSync, end_of_batches};
pub use self::sync::{PendingSync, Synced};
use self::synced_point::SyncedPoint;
pub use self::transactions::AbortSearch;
use self::transactions::UnreplicatedTxns;
use self::unread::Unread;
pub use self::unread::UnreadCheck;
use crate::data_dir::{Boundary, Generation, LogDir};
use crate::epochs::LeaderEpochCache;
use crate::error::{Cause, Error, Result};
use crate::producers::ProducerTable;
use crate::segment::{FileKind, Segment, Span};
use crate::{LeaderEpoch, Offset};

/// An append-only sequence of record batches, kept in one directory.
///
/// Methods that block say so; the rest are cheap enough to call under a lock. Dropping a log syncs
/// nothing. It writes what was [held back](crate::WriteMode::Behind), and waits for a job that is
/// changing its directory.
#[derive(Debug)]
pub struct Log {
    shared: Arc<Shared>,
    /// See [`Self::lend`].
    is_placeholder: bool,
    options: LogOptions,
    recovery: Recovery,
    generation: Generation,
    /// Oldest first, without gaps, and never empty. The last is the active one.
    spans: Vec<Span>,
    /// The size of all segments but the active one.
    sealed_bytes: u64,
    obsolete: Vec<Obsolete>,
    start: Offset,
    /// The least that a crash could leave the start at.
    stored_start: Offset,
    /// The high watermark.
    committed: Offset,
    /// Below this offset no key occurs twice.
    cleaned: Offset,
    /// Unless it lies past this one, from where healing has put back records of a copy that may
    /// have been compacted less.
    recompact_from: Option<Offset>,
    tombstones_held_from: Option<Offset>,
    longest_compaction_ms: i64,
    /// A round of compaction holds a clone, and so does the rewrite of a damaged segment.
    compaction_guard: Arc<()>,
    /// Spreads the rolls of logs that were filled together. The same after a restart.
    jitter_seed: u32,
    epochs: LeaderEpochCache,
    producers: ProducerTable,
    /// How many of the producers the data directory has counted.
    counted_producers: usize,
    unreplicated_txns: UnreplicatedTxns,
    /// In order.
    unread: Vec<Unread>,
    recent: RecentBatches,
    reader: OnceLock<Reader>,
    /// Once set, the end offset stands still, so every roll job names the same new segment.
    roll_is_due: bool,
    durable: Offset,
    /// Where `durable` lies in the segments, if that is known.
    durable_tail: Option<sync::TailPosition>,
    sync_is_requested: bool,
    /// The end of the last append, if that may be only in the active segment's tail.
    written_behind_until: Offset,
    checkpoints: checkpoint::CheckpointProgress,
}

/// What pending syncs and jobs use while the log is unlocked.
#[derive(Debug)]
struct Shared {
    dir: Arc<LogDir>,
    id: [u8; 16],
    synced_point: SyncedPoint,
    /// The last segment that a roll created.
    newest_segment: Mutex<Option<Arc<Segment>>>,
    /// The number of the last checkpoint to begin writing.
    newest_checkpoint: Mutex<u64>,
}

impl Log {
    /// The default options, from which a log is opened or created.
    pub fn options() -> LogOptions {
        LogOptions::default()
    }

    /// The id that it was created with. A stand-alone log's is all zeros.
    pub fn id(&self) -> [u8; 16] {
        self.shared.id
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        self.shared.dir.path()
    }

    /// Changes its settings. A new index interval applies from the next segment on.
    ///
    /// # Errors
    /// `InvalidInput` if one is out of range. The old ones then stay.
    pub fn set_options(&mut self, options: LogOptions) -> Result<()> {
        options.check(self.path())?;
        self.options = options;
        Ok(())
    }

    /// What opening it found.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// The first offset that can be read.
    pub fn start_offset(&self) -> Offset {
        self.start
    }

    /// The log end offset (LEO): the offset that the next record will get.
    #[doc(alias("LEO", "log_end_offset"))]
    pub fn end_offset(&self) -> Offset {
        self.active().extent.end
    }

    /// Every record below this offset survives a power cut. A checkpoint does not move it.
    pub fn durable_offset(&self) -> Offset {
        self.durable
    }

    /// Every record below this offset survives the end of the process. It is the end offset, unless
    /// appends that are [written behind](crate::WriteMode::Behind) have yet to be synced.
    pub fn written_offset(&self) -> Offset {
        if self.written_behind_until > self.durable { self.durable } else { self.end_offset() }
    }

    /// The least that a crash could leave the start offset at.
    pub fn durable_start_offset(&self) -> Offset {
        self.stored_start
    }

    /// The offset last given to [`Self::commit`], kept from the start offset to the end offset.
    /// After a crash it is that of the last checkpoint. For a partition, this is the high
    /// watermark.
    #[doc(alias = "high_watermark")]
    pub fn committed_offset(&self) -> Offset {
        self.committed.max(self.start)
    }

    /// Raises the committed offset, and with it perhaps the [stable](Self::stable_offset) one.
    /// `offset` is held to the end offset, and one that would lower it is ignored.
    pub fn commit(&mut self, offset: Offset) {
        let offset = offset.min(self.end_offset());
        if offset > self.committed {
            self.committed = offset;
            self.unreplicated_txns.commit(offset);
            self.checkpoints.note_change();
        }
    }

    /// The epoch that `offset` was written in. The end offset counts as part of the last. `None`
    /// outside the log, and before its first batch.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset).filter(|_| (self.start..=self.end_offset()).contains(&offset))
    }

    /// How far a copy whose last batch is of `epoch` can agree with this log: the greatest epoch
    /// here that is no greater, and the offset at which it ends. An epoch before all known ones
    /// ends where they begin.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
        self.epochs.end_of(epoch, self.end_offset())
    }

    /// The epochs that offsets from `offset` on may be missing from, each with its first offset.
    /// A copy needs them, since compaction may have removed the batches that began them.
    pub fn compacted_epochs(&self, offset: Offset) -> &[(LeaderEpoch, Offset)] {
        self.epochs.within(offset..self.cleaned)
    }

    /// The epoch of the last batch, even if that has been deleted. An epoch in which nothing was
    /// written leaves no trace.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// Forgets the producers whose last append was before `idle_since_ms`, on the clock that
    /// appends are given, and counts them. A forgotten producer may go on at any sequence. One with
    /// an open transaction stays.
    pub fn expire_producers(&mut self, idle_since_ms: i64) -> usize {
        let expired = self.producers.expire(idle_since_ms);
        if expired > 0 {
            self.checkpoints.note_change();
            self.recount_producers();
        }
        expired
    }

    /// Takes in a batch that lies at the end of the active segment, appended or recovered.
    fn track_batch(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        self.recent.push(header.base_offset(), self.active().extent.size);
        self.note_epoch(header.leader_epoch(), header.base_offset());
        let completed = self.producers.record(header, marker, now_ms);
        self.recount_producers();
        if let Some(completed) = completed {
            self.unreplicated_txns.push(completed.first..header.base_offset());
        }
        let active = self.active_mut();
        active.extent.note_arrival(header, now_ms);
        let start = active.extent.size;
        active.push(header, completed.and_then(|completed| completed.abort));
        let end = Boundary { position: active.extent.size, offset: active.extent.end };
        active.segment.file().note_checked(start, end);
        self.checkpoints.note_bytes(header.size());
        self.publish_append();
    }

    /// No checksum covers a batch's epoch, so recovery would believe one that has rotted to a lower
    /// value. Only a checkpoint keeps it from having to. Epoch 0 has no lower value.
    fn note_epoch(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if epoch > self.epochs.last().unwrap_or(LeaderEpoch::ZERO) {
            self.checkpoints.note_urgent_change();
        }
        self.epochs.note(epoch, offset);
    }

    fn recount_producers(&mut self) {
        let count = self.producers.idle_count();
        let before = std::mem::replace(&mut self.counted_producers, count);
        self.shared.dir.data_dir().recount_producers(before, count);
    }

    /// Seals the active segment, and goes on in one that begins at the end offset.
    fn roll_to(&mut self, segment: Arc<Segment>) {
        self.active().seal();
        segment.set_snapshot(&self.producers);
        self.sealed_bytes += self.active().extent.size;
        self.spans.push(Span::empty(segment));
        self.recent.clear();
        self.roll_is_due = false;
        self.checkpoints.note_roll(self.counted_producers);
        self.publish();
    }

    fn new_segment(&self, base: Offset) -> Arc<Segment> {
        Arc::new(Segment::new(&self.shared.dir, base, self.options.index_interval_bytes))
    }

    /// Whether the segment's offsets may have gaps. Healing leaves none where there were none.
    fn is_compacted(&self, span: &Span) -> bool {
        span.extent.rewrite.is_some() && span.extent.base < self.cleaned
    }

    fn sealed(&self) -> &[Span] {
        &self.spans[..self.spans.len() - 1]
    }

    fn active(&self) -> &Span {
        self.spans.last().expect("a log has a segment")
    }

    fn active_mut(&mut self) -> &mut Span {
        self.spans.last_mut().expect("a log has a segment")
    }

    /// Which segment holds `offset`, or will. It must be in range.
    fn span_index(&self, offset: Offset) -> usize {
        self.spans.partition_point(|span| span.extent.base <= offset) - 1
    }

    fn check_range(&self, offset: Offset) -> Result<()> {
        check_range(self.path(), self.start..self.end_offset(), offset)
    }

    /// Unlinks the files of segments that are not part of the log. Returns whether there were any.
    fn remove_orphan_files(&self, names: &[String]) -> Result<bool> {
        let mut found = false;
        for name in names {
            if let Some((base, _)) = FileKind::parse(name)
                && self.spans.binary_search_by_key(&base, |span| span.extent.base).is_err()
            {
                self.shared.dir.remove(name)?;
                found = true;
            }
        }
        Ok(found)
    }
}

/// The end offset is in range, though nothing is there yet.
fn check_range(path: &Path, valid: Range<Offset>, offset: Offset) -> Result<()> {
    if offset < valid.start || offset > valid.end {
        return Err(Cause::OutOfRange { path: path.to_owned(), offset, valid }.into());
    }
    Ok(())
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.dir.data_dir().recount_producers(self.counted_producers, 0);
        // Jobs that outlive the log must not touch a directory that may be opened again.
        if !self.is_placeholder {
            self.shared.dir.end(Error::deleted(self.path()));
        }
    }
}
