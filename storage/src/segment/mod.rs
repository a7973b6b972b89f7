//! A log segment: its file of batches, its sparse indexes and its producer snapshot.
//!
//! A `Segment` is shared with readers and I/O jobs. How much of it they may see is a separate
//! value, the [`Extent`], which they copy under the log's lock.

mod cleaned;
mod cursor;
mod findings;
mod index;
mod index_files;
mod offset_digests;
mod raw_file;
mod snapshot;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use ottla_record::BatchHeader;

pub(crate) use self::cleaned::{CleanedSegment, cleaned_name, parse_cleaned_name};
pub(crate) use self::cursor::{
    Bookmark, CHECKSUM, Cursor, INLINE_CHECK_BYTES, LOOKUP_WINDOW, SCAN_WINDOW,
};
pub(crate) use self::findings::{Findings, Stretch};
use self::index::IndexBuffer;
pub(crate) use self::index::{
    AppendTimes, DIGEST_FACTOR, Extent, NO_TIMESTAMP, OffsetPosition, Rewrite, dated_ms,
};
use self::index_files::Indexes;
pub(crate) use self::index_files::{Fingerprint, Fingerprints};
use self::offset_digests::LazyOffsetDigests;
pub(crate) use self::offset_digests::{OffsetDigests, PrefixDigest};
pub(crate) use self::raw_file::RawFile;
use self::snapshot::Snapshot;
use crate::data_dir::{CachedFile, CheckPeriod, Evict, LogDir};
use crate::disk::Blocking;
use crate::error::Result;
use crate::{AbortedTxn, Offset, lock};

/// Kafka's indexes hold positions in 31 bits.
pub(crate) const MAX_SEGMENT_BYTES: u64 = i32::MAX as u64;

/// The files that are named after a segment's base offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Batches,
    OffsetIndex,
    TimeIndex,
    AbortIndex,
    ProducerSnapshot,
}

impl FileKind {
    const ALL: [Self; 5] = [
        Self::Batches,
        Self::OffsetIndex,
        Self::TimeIndex,
        Self::AbortIndex,
        Self::ProducerSnapshot,
    ];

    pub(crate) fn name(self, base: Offset) -> String {
        format!("{:020}.{}", base.get(), self.extension())
    }

    pub(crate) fn parse(name: &str) -> Option<(Offset, Self)> {
        let (digits, extension) = name.split_once('.')?;
        let kind = Self::ALL.into_iter().find(|kind| kind.extension() == extension)?;
        Some((parse_offset(digits)?, kind))
    }

    /// The base offsets of the `.log` files among `names`, in their order.
    pub(crate) fn segment_bases(names: &[String]) -> impl Iterator<Item = Offset> {
        let files = names.iter().filter_map(|name| Self::parse(name));
        files.filter(|&(_, kind)| kind == Self::Batches).map(|(base, _)| base)
    }

    /// Whether the index has no file while it has no entry.
    fn is_optional(self) -> bool {
        self == Self::AbortIndex
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Batches => "log",
            Self::OffsetIndex => "index",
            Self::TimeIndex => "timeindex",
            Self::AbortIndex => "txnindex",
            Self::ProducerSnapshot => "producers",
        }
    }
}

/// The offset that a file's name begins with.
pub(crate) fn parse_offset(digits: &str) -> Option<Offset> {
    let is_padded = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_padded).map(Offset::new)
}

/// A segment as a checkpoint left it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredSegment {
    pub(crate) extent: Extent,
    pub(crate) indexes: Fingerprints,
    pub(crate) has_snapshot: bool,
}

impl StoredSegment {
    pub(crate) fn empty(base: Offset) -> Self {
        Self { extent: Extent::empty(base), indexes: Default::default(), has_snapshot: false }
    }
}

#[derive(Debug)]
pub(crate) struct Segment {
    base: Offset,
    file: Arc<CachedFile>,
    name_is_durable: AtomicBool,
    sealed_extent: OnceLock<Extent>,
    index_interval_bytes: usize,
    /// Appends take this lock, so it is never held across I/O.
    indexes: Mutex<Indexes>,
    /// What the index files hold, or `None` if they must be replaced. Held across their I/O.
    stored_indexes: Mutex<Option<Fingerprints>>,
    /// When the mapped indexes were last held to their checksums.
    indexes_checked_in: Mutex<CheckPeriod>,
    index_used: AtomicBool,
    index_rebuilt: AtomicBool,
    offset_digests: LazyOffsetDigests,
    findings: Mutex<Option<Arc<Findings>>>,
    /// Shared with its successors, as the file is.
    snapshot: Arc<Mutex<Snapshot>>,
}

impl Segment {
    /// A segment with nothing indexed yet. Touches no file.
    pub(crate) fn new(dir: &Arc<LogDir>, base: Offset, index_interval_bytes: usize) -> Self {
        Self {
            base,
            file: CachedFile::new(dir, &FileKind::Batches.name(base)),
            name_is_durable: AtomicBool::new(false),
            sealed_extent: OnceLock::new(),
            index_interval_bytes,
            indexes: Mutex::new(Indexes::Buffered(IndexBuffer::default())),
            stored_indexes: Mutex::new(None),
            indexes_checked_in: Mutex::default(),
            index_used: AtomicBool::new(false),
            index_rebuilt: AtomicBool::new(false),
            offset_digests: LazyOffsetDigests::default(),
            findings: Mutex::default(),
            snapshot: Arc::new(Mutex::new(Snapshot::NoProducers)),
        }
    }

    /// A segment that a checkpoint described. Touches no file.
    pub(crate) fn restore(
        dir: &Arc<LogDir>,
        stored: &StoredSegment,
        interval_bytes: usize,
    ) -> Self {
        let snapshot = if stored.has_snapshot { Snapshot::Stored } else { Snapshot::NoProducers };
        Self {
            indexes: Mutex::new(Indexes::OnDisk),
            stored_indexes: Mutex::new(Some(stored.indexes)),
            snapshot: Arc::new(Mutex::new(snapshot)),
            ..Self::new(dir, stored.extent.base, interval_bytes)
        }
    }

    /// A new handle on the same files, with nothing indexed, to stand for a prefix of this segment.
    pub(crate) fn successor(&self) -> Self {
        Self {
            snapshot: Arc::clone(&self.snapshot),
            ..Self::new(self.file.dir(), self.base, self.index_interval_bytes)
        }
    }

    pub(crate) fn base(&self) -> Offset {
        self.base
    }

    pub(crate) fn file(&self) -> &Arc<CachedFile> {
        &self.file
    }

    pub(crate) fn name_is_durable(&self) -> bool {
        self.name_is_durable.load(Ordering::Acquire)
    }

    pub(crate) fn set_name_durable(&self) {
        self.name_is_durable.store(true, Ordering::Release);
    }

    fn path(&self, kind: FileKind) -> PathBuf {
        self.file.dir().path().join(kind.name(self.base))
    }
}

/// A segment, and how much of it there is.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) segment: Arc<Segment>,
    pub(crate) extent: Extent,
}

impl Span {
    pub(crate) fn empty(segment: Arc<Segment>) -> Self {
        Self { extent: Extent::empty(segment.base), segment }
    }

    /// Takes in a batch that lies at the end of the file, and the transaction that it aborts.
    pub(crate) fn push(&mut self, header: &BatchHeader, abort: Option<AbortedTxn>) {
        let is_due = self.extent.push(header, self.segment.index_interval_bytes);
        if !is_due && abort.is_none() {
            return;
        }
        let Indexes::Buffered(buffer) = &mut *lock(&self.segment.indexes) else {
            unreachable!("an active segment's indexes are in memory")
        };
        if is_due {
            buffer.push(&self.extent);
        }
        if let Some(abort) = abort {
            self.extent.push_abort(&abort);
            abort.encode(&mut buffer.aborts);
        }
    }

    /// Gives an index entry to the batch that was just pushed at `position`, due or not.
    pub(crate) fn index_last_batch(&mut self, position: u64) {
        if let Indexes::Buffered(buffer) = &mut *lock(&self.segment.indexes)
            && self.extent.last_indexed_position < position
        {
            self.extent.indexed_batches += 1;
            self.extent.last_indexed_position = position;
            buffer.push(&self.extent);
        }
    }

    /// Whether it has the marker of an aborted transaction that may reach into `offsets`.
    pub(crate) fn aborts_any_of(&self, offsets: &Range<Offset>) -> bool {
        self.extent.end > offsets.start && self.extent.first_aborted < offsets.end
    }

    /// Ends the appends. Does no I/O.
    pub(crate) fn seal(&self) {
        self.segment.sealed_extent.get_or_init(|| self.extent);
        // Only the tail of a log is served on the strength of having been written by this process.
        self.segment.file.forget_checks();
        if let Indexes::Buffered(buffer) = &mut *lock(&self.segment.indexes) {
            buffer.push_time(&self.extent);
        }
    }

    /// Frees the space of a retired segment. If `keeps_name`, its files are its successor's now.
    pub(crate) fn remove(&self, keeps_name: bool) -> Result<()> {
        let Self { segment, extent } = self;
        // Closing the last handle on an unlinked file is slow, and must not fall to the log's lock.
        segment.file.close();
        segment.evict();
        let dir = segment.file.dir();
        if let Some(rewrite) = extent.rewrite {
            dir.remove(&cleaned_name(extent.base, rewrite.revision))?;
        }
        if !keeps_name {
            FileKind::ALL.iter().try_for_each(|kind| dir.remove(&kind.name(extent.base)))?;
        }
        Ok(())
    }

    pub(crate) fn cursor(&self, window_bytes: usize, blocking: Blocking) -> Result<Cursor> {
        Cursor::new(&self.segment.file, &self.extent, window_bytes, blocking)
    }

    /// The last indexed batch that ends at or below `offset`.
    pub(crate) fn floor(
        &self,
        offset: Offset,
        blocking: Blocking,
    ) -> Result<Option<OffsetPosition>> {
        if offset <= self.extent.base {
            return Ok(None);
        }
        self.segment.look_up(&self.extent, blocking, |index| index.floor(offset))
    }
}
