//! A record on its way to the disk. It needs none of the journal's locks, so the next can be made
//! and written meanwhile.
//!
//! A record may go on from the entries of earlier ones. So it counts as written only once all before
//! it in its cycle are, and its sync then covers those too.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::BytesMut;

use super::format::{self, Cycle};
use crate::data_dir::Folder;
use crate::disk::{File, Mode};
use crate::error::{Context, Error, Result};
use crate::lock;

/// How many syncs of one file can be in flight.
const DESCRIPTORS: usize = 2;

/// A journal file's descriptors.
///
/// The kernel tells each of a write error once. So syncs on one take turns, and the data directory
/// has failed before the next can succeed.
#[derive(Debug)]
pub(super) struct OpenFile {
    pub(super) path: PathBuf,
    descriptors: Vec<(File, Mutex<()>)>,
}

/// Set once a record and all before it in its cycle have been written, or one has failed.
pub(super) type WriteOutcome = Arc<OnceLock<Result<(), Error>>>;

/// The place that a record was given.
#[derive(Debug)]
#[must_use = "later records wait until it is written"]
pub(super) struct Slot {
    pub(super) file: Arc<OpenFile>,
    pub(super) cycle: Cycle,
    /// Counts the records of the cycle.
    pub(super) number: usize,
    pub(super) position: u64,
    /// How much of the cycle is synced.
    pub(super) synced: Arc<AtomicU64>,
    pub(super) previous: Option<WriteOutcome>,
    pub(super) outcome: WriteOutcome,
}

#[derive(Debug)]
#[must_use = "it is not durable until it is synced"]
pub(crate) struct WrittenRecord {
    slot: Slot,
    end: u64,
}

impl OpenFile {
    pub(super) fn open(data_dir: &Folder, path: PathBuf) -> Result<Self> {
        let open = |_| Ok((data_dir.disk().open(&path, Mode::Direct)?, Mutex::default()));
        let descriptors = (0..DESCRIPTORS).map(open).collect::<std::io::Result<_>>();
        Ok(Self { descriptors: descriptors.context("create", &path)?, path })
    }

    pub(super) fn len(&self) -> Result<u64> {
        self.descriptors[0].0.len().context("inspect", &self.path)
    }

    /// `pages` must lie in an [aligned buffer](format::aligned_buffer).
    pub(super) fn write(&self, pages: &[u8], position: u64) -> Result<()> {
        self.descriptors[0].0.write_all_at([pages], position).context("write", &self.path)
    }

    /// Two syncs whose numbers follow each other do not wait for each other.
    pub(super) fn sync(&self, data_dir: &Folder, number: usize) -> Result<()> {
        let (file, turn) = &self.descriptors[number % DESCRIPTORS];
        let _turn = lock(turn);
        data_dir.check()?;
        data_dir.sync_file(file, &self.path)
    }
}

impl Slot {
    /// Blocks until the writes of all earlier records have returned too.
    pub(super) fn write(self, record: &mut BytesMut) -> Result<WrittenRecord> {
        let unsynced_bytes = self.position - self.synced.load(Ordering::Acquire);
        format::seal(record, self.cycle, unsynced_bytes);
        let own = self.file.write(record, self.position);
        let earlier = self.previous.as_ref().map_or(Ok(()), |previous| previous.wait().clone());
        self.outcome.get_or_init(|| earlier.and(own)).clone()?;
        Ok(WrittenRecord { end: self.position + record.len() as u64, slot: self })
    }
}

impl WrittenRecord {
    pub(crate) fn sync(&self, data_dir: &Folder) -> Result<()> {
        let Slot { file, number, synced, .. } = &self.slot;
        if synced.load(Ordering::Acquire) < self.end {
            file.sync(data_dir, *number)?;
            synced.fetch_max(self.end, Ordering::Release);
        }
        Ok(())
    }
}
