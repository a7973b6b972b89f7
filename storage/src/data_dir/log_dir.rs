//! The directory of an open log, and whether work on it may still go ahead.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock, RwLockReadGuard, Weak};

use super::{CachedFile, Folder};
use crate::error::{Context, Error, Result};
use crate::{POISONED, lock};

/// Counts the times that a log's history was rewritten. Work begun in an earlier one is void.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

#[derive(Debug)]
pub(crate) struct LogDir {
    data_dir: Folder,
    path: PathBuf,
    /// In its data directory. A stand-alone log has none.
    name: Option<Arc<str>>,
    is_synced_from_the_start: bool,
    /// Whether the data directory's journal may have entries for it. Set by work that has entered.
    is_journaled: AtomicBool,
    /// Why the log is out of use, once it is.
    ended: OnceLock<Error>,
    /// Unlocked work holds this shared while it changes the directory.
    generation: RwLock<Generation>,
    /// As with a file, a sync must not succeed while an earlier one's failure is still unreported.
    sync_lock: Mutex<()>,
    /// The last segment to have used its tail. A roll writes the tail of the one before.
    tail: Mutex<Weak<CachedFile>>,
    /// By the time of the directory's [write-back](Folder::write_back).
    reader_lagged_ms: AtomicI64,
}

impl LogDir {
    pub(super) fn new(
        data_dir: Folder,
        name: Option<&str>,
        is_synced_from_the_start: bool,
    ) -> Self {
        let path =
            name.map_or_else(|| data_dir.path().to_owned(), |name| data_dir.path().join(name));
        Self {
            data_dir,
            path,
            name: name.map(Arc::from),
            is_synced_from_the_start,
            is_journaled: AtomicBool::new(false),
            ended: OnceLock::new(),
            generation: RwLock::default(),
            sync_lock: Mutex::default(),
            tail: Mutex::default(),
            reader_lagged_ms: AtomicI64::new(i64::MIN),
        }
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref()
    }

    /// Whether all that it held when it was claimed was durable already.
    pub(crate) fn is_synced_from_the_start(&self) -> bool {
        self.is_synced_from_the_start
    }

    pub(crate) fn note_journaled(&self) {
        self.is_journaled.store(true, Ordering::Relaxed);
    }

    /// See [`Journal::void`](crate::journal::Journal::void). Call it after
    /// [`Self::next_generation`].
    pub(crate) fn void_journal(&self) -> Result<()> {
        match self.name.as_ref().filter(|_| self.is_journaled.swap(false, Ordering::Relaxed)) {
            Some(name) => self.data_dir.journal().void(&self.data_dir, name),
            None => Ok(()),
        }
    }

    /// See [`Ring::void`](crate::journal::Ring::void).
    pub(crate) fn void_ring(&self) -> Result<()> {
        self.name.as_ref().map_or(Ok(()), |name| self.data_dir.ring().void(&self.data_dir, name))
    }

    pub(crate) fn data_dir(&self) -> &Folder {
        &self.data_dir
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if the log or its data directory is out of use.
    pub(crate) fn check(&self) -> Result<()> {
        self.data_dir.check()?;
        self.ended.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// Lets work begun in `generation` change the directory for as long as it holds the guard, or
    /// returns `None` if that work is void.
    pub(crate) fn enter(
        &self,
        generation: Generation,
    ) -> Result<Option<RwLockReadGuard<'_, Generation>>> {
        let current = self.hold()?;
        Ok((*current == generation).then_some(current))
    }

    /// Keeps the directory this log's own for as long as the guard lives.
    pub(crate) fn hold(&self) -> Result<RwLockReadGuard<'_, Generation>> {
        let current = self.generation.read().expect(POISONED);
        self.check().map(|()| current)
    }

    /// Waits for the work that has entered, and voids all the rest.
    pub(crate) fn next_generation(&self) -> Generation {
        let mut current = self.generation.write().expect(POISONED);
        current.0 += 1;
        *current
    }

    /// Takes the log out of use, waits for the work that has entered, and writes its tail. If that
    /// fails, so does the data directory.
    pub(crate) fn end(&self, reason: Error) {
        self.ended.get_or_init(|| reason);
        drop(self.generation.write());
        if let Err(error) = self.write_tail() {
            // The journal may hold the only copy of synced records, and a failed directory keeps it.
            self.data_dir.fail("write the newest records of", &self.path, io::Error::other(error));
        }
        self.file_with_tail().inspect(|file| file.tail().abandon());
    }

    /// Whether the log has ended, and its files hold all that they ever will.
    pub(super) fn is_free(&self) -> bool {
        self.ended.get().is_some()
            && !self.file_with_tail().is_some_and(|it| it.tail().is_pending())
    }

    pub(super) fn note_tail(&self, file: &Arc<CachedFile>) {
        *lock(&self.tail) = Arc::downgrade(file);
    }

    pub(super) fn write_tail(&self) -> Result<()> {
        self.file_with_tail().map_or(Ok(()), |file| file.write_tail())
    }

    fn file_with_tail(&self) -> Option<Arc<CachedFile>> {
        lock(&self.tail).upgrade()
    }

    /// Notes that a reader has more before it than one read takes.
    pub(crate) fn note_lagging_reader(&self) {
        self.reader_lagged_ms.store(self.data_dir.write_back_time_ms(), Ordering::Relaxed);
    }

    pub(super) fn reader_lagged_ms(&self) -> i64 {
        self.reader_lagged_ms.load(Ordering::Relaxed)
    }

    /// Makes the names in the directory durable.
    pub(crate) fn sync(&self) -> Result<()> {
        let _guard = lock(&self.sync_lock);
        self.data_dir.sync_dir(&self.path)
    }

    pub(crate) fn list(&self) -> Result<Vec<String>> {
        self.data_dir.disk().list(&self.path).context("list", &self.path)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (self.path.join(from), self.path.join(to));
        self.data_dir.disk().rename(&from, &to).context("rename", &from)
    }

    /// Unlinks a file, if it exists.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        self.data_dir.disk().remove_file(&path).optional("remove", &path).map(drop)
    }
}
