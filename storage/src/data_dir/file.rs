//! A file of a log, whose descriptor comes and goes with the data directory's cache.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::checked::CheckedRanges;
use super::{Boundary, Evict, LogDir, SyncfsId, Tail};
use crate::disk::{Blocking, File, Mode};
use crate::error::{Cause, Context, Error, Result};
use crate::lock;

/// The kernel may forget a file's write error once its last descriptor is closed. So a dirty file
/// is synced as it is evicted, or else its next sync is one of the whole file system.
#[derive(Debug)]
pub(crate) struct CachedFile {
    dir: Arc<LogDir>,
    path: Arc<Path>,
    /// Where the file is until it [settles](Self::settle). Held across an open and the rename.
    temporary_path: Mutex<Option<PathBuf>>,
    descriptor: Mutex<Option<Arc<File>>>,
    /// Changes only while `descriptor` is locked.
    dirty: AtomicBool,
    /// The `syncfs` that covers the writes which were unsynced when the file was closed. Changes
    /// only while `descriptor` is locked.
    needed_syncfs: Mutex<SyncfsId>,
    used: AtomicBool,
    retired: AtomicBool,
    /// The kernel tells only one caller of a write error. Syncs take turns, so that the data
    /// directory has failed before the next one can succeed.
    sync_lock: Mutex<()>,
    checked: Mutex<CheckedRanges>,
    tail: Arc<Tail>,
}

impl CachedFile {
    pub(crate) fn new(dir: &Arc<LogDir>, name: &str) -> Arc<Self> {
        Arc::new(Self {
            dir: Arc::clone(dir),
            path: dir.path().join(name).into(),
            temporary_path: Mutex::default(),
            descriptor: Mutex::default(),
            dirty: AtomicBool::new(false),
            needed_syncfs: Mutex::default(),
            used: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            sync_lock: Mutex::default(),
            checked: Mutex::default(),
            tail: dir.data_dir().0.tails.new_tail(),
        })
    }

    /// The file that is to be `name`, and is `temporary_name` so far.
    pub(crate) fn under_temporary_name(
        dir: &Arc<LogDir>,
        name: &str,
        temporary_name: &str,
    ) -> Arc<Self> {
        let file = Self::new(dir, name);
        *lock(&file.temporary_path) = Some(dir.path().join(temporary_name));
        file
    }

    /// Renames a `.cleaned` file over the file that it replaces, which must be retired.
    pub(crate) fn settle(&self) -> Result<()> {
        let mut temporary_path = lock(&self.temporary_path);
        let Some(temporary) = &*temporary_path else { return Ok(()) };
        let disk = self.dir.data_dir().disk();
        let replaced = disk.hold_for_unlink(&self.path);
        disk.rename(temporary, &self.path).context("rename", temporary)?;
        *temporary_path = None;
        drop(temporary_path);
        replaced.free();
        Ok(())
    }

    pub(crate) fn dir(&self) -> &Arc<LogDir> {
        &self.dir
    }

    pub(crate) fn path(&self) -> &Arc<Path> {
        &self.path
    }

    pub(crate) fn tail(&self) -> &Arc<Tail> {
        &self.tail
    }

    /// The descriptor, for a reader that does not look at the [tail](Self::tail). Blocks.
    pub(crate) fn get_whole(self: &Arc<Self>) -> Result<Arc<File>> {
        self.write_tail()?;
        self.get(Blocking::Allowed)
    }

    pub(super) fn if_open(&self) -> Option<Arc<File>> {
        lock(&self.descriptor).clone()
    }

    /// The descriptor, for reading.
    pub(crate) fn get(self: &Arc<Self>, blocking: Blocking) -> Result<Arc<File>> {
        self.used.store(true, Ordering::Relaxed);
        match (self.if_open(), blocking) {
            (Some(file), _) => Ok(file),
            (None, Blocking::Allowed) => self.open(Mode::Write),
            (None, Blocking::Refused) => Err(Cause::WouldBlock.into()),
        }
    }

    /// Opens the file and caches the descriptor.
    pub(crate) fn open(self: &Arc<Self>, mode: Mode) -> Result<Arc<File>> {
        let data_dir = self.dir.data_dir();
        data_dir.descriptors().make_room();
        let opened =
            data_dir.disk().open(lock(&self.temporary_path).as_deref().unwrap_or(&self.path), mode);
        self.keep(opened)
    }

    /// Opens the file for reads that go past the page cache. The descriptor is not cached.
    pub(crate) fn open_uncached(&self) -> Result<File> {
        let disk = self.dir.data_dir().disk();
        let opened =
            disk.open(lock(&self.temporary_path).as_deref().unwrap_or(&self.path), Mode::Uncached);
        self.check()?;
        opened.context("open", &self.path)
    }

    /// Opens the file if neither that nor closing another can wait for the disk.
    pub(crate) fn open_at_once(self: &Arc<Self>) -> Option<Arc<File>> {
        let data_dir = Some(self.dir.data_dir()).filter(|data_dir| data_dir.can_syncfs())?;
        let is_settled = self.temporary_path.try_lock().is_ok_and(|cleaned| cleaned.is_none());
        let opened = is_settled.then(|| data_dir.disk().open_cached(&self.path))??;
        data_dir.descriptors().make_room();
        self.keep(Ok(opened)).ok()
    }

    fn keep(self: &Arc<Self>, opened: io::Result<File>) -> Result<Arc<File>> {
        // A file is retired before its name is reused. So if the check passes after the open, the
        // descriptor is this file's, and not that of a successor with the same name. The same
        // goes for a tail that is still to be written.
        self.check().or_else(|error| if self.owes_tail() { Ok(()) } else { Err(error) })?;
        let opened = Arc::new(opened.context("open", &self.path)?);
        let mut descriptor = lock(&self.descriptor);
        if let Some(rival) = &*descriptor {
            return Ok(Arc::clone(rival));
        }
        *descriptor = Some(Arc::clone(&opened));
        drop(descriptor);
        self.dir.data_dir().descriptors().admit(Arc::downgrade(self) as _);
        Ok(opened)
    }

    fn owes_tail(&self) -> bool {
        self.tail.is_pending() && !self.dir.data_dir().is_failed()
    }

    /// Makes a change that the next sync will cover, or returns `None` if the file is not open.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&File) -> T) -> Option<T> {
        let descriptor = lock(&self.descriptor);
        let file = descriptor.as_ref()?;
        self.used.store(true, Ordering::Relaxed);
        self.dirty.store(true, Ordering::Relaxed);
        Some(change(file))
    }

    /// Drops whatever lies past `len`, and syncs the rest, whichever process wrote it.
    pub(crate) fn cut_and_sync(self: &Arc<Self>, len: u64) -> Result<()> {
        let cut = |file: &File| -> io::Result<()> {
            if file.len()? > len { file.set_len(len) } else { Ok(()) }
        };
        loop {
            match self.change(cut) {
                Some(outcome) => break outcome.context("truncate", &self.path)?,
                None => self.open(Mode::Write)?,
            };
        }
        self.sync()
    }

    /// Has the next sync cover what an earlier process wrote.
    pub(crate) fn adopt_changes(self: &Arc<Self>) -> Result<()> {
        while self.change(|_| ()).is_none() {
            self.open(Mode::Write)?;
        }
        Ok(())
    }

    pub(crate) fn needs_syncfs(&self) -> bool {
        !self.dir.data_dir().has_done(*lock(&self.needed_syncfs))
    }

    pub(crate) fn is_dirty(&self) -> bool {
        self.dirty.load(Ordering::Relaxed)
    }

    pub(crate) fn start_writeback(&self) {
        if let Some(file) = self.if_open() {
            file.start_writeback();
        }
    }

    /// Makes every finished change durable. Costs no system call if there was none.
    pub(crate) fn sync(self: &Arc<Self>) -> Result<()> {
        self.write_tail()?;
        self.sync_with(|descriptor| descriptor.clone())?;
        let needed_syncfs = *lock(&self.needed_syncfs);
        self.dir.data_dir().ensure_syncfs(needed_syncfs)
    }

    fn sync_with(&self, get: fn(&mut Option<Arc<File>>) -> Option<Arc<File>>) -> Result<()> {
        let _guard = lock(&self.sync_lock);
        let (file, was_dirty) = {
            let mut descriptor = lock(&self.descriptor);
            (get(&mut descriptor), self.dirty.swap(false, Ordering::Relaxed))
        };
        let data_dir = self.dir.data_dir();
        data_dir.check()?;
        match file {
            Some(file) if was_dirty => data_dir.sync_file(&file, &self.path),
            _ => Ok(()),
        }
    }

    /// Where the checked batches end that follow on from `position`, if any do. Ask the page cache
    /// first: a read that brings pages back forgets the checks before it begins.
    pub(crate) fn checked_from(&self, position: u64) -> Option<Boundary> {
        lock(&self.checked).end_from(position, self.dir.data_dir().check_period())
    }

    /// Notes that the batches from `start` to `end` were just verified or written.
    pub(crate) fn note_checked(&self, start: u64, end: Boundary) {
        lock(&self.checked).insert(start, end, self.dir.data_dir().check_period());
    }

    /// Call it before any read that goes to the disk. The kernel reads ahead, so that read may
    /// bring back any part of the file, which would then pass for the copy that was checked.
    pub(crate) fn forget_checks(&self) {
        lock(&self.checked).clear();
    }

    /// Like [`Self::forget_checks`], but only if `bytes` have left the page cache. For bytes that
    /// are nearly always cached.
    pub(crate) fn forget_checks_if_evicted(&self, file: &File, bytes: Range<u64>) {
        if file.is_evicted(bytes) {
            self.forget_checks();
        }
    }

    /// Gives up the descriptor. May block.
    pub(crate) fn close(&self) {
        let data_dir = self.dir.data_dir();
        if data_dir.can_syncfs() {
            let mut descriptor = lock(&self.descriptor);
            if self.dirty.swap(false, Ordering::Relaxed) {
                *lock(&self.needed_syncfs) = data_dir.next_syncfs();
            }
            let closed = descriptor.take();
            drop(descriptor);
            return drop(closed);
        }
        // The error is not lost: it has failed the data directory, where this file's owner will
        // meet it.
        let _ = self.sync_with(Option::take);
    }

    /// Ends this handle's use of the path. Call it before unlinking or cutting the file.
    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::SeqCst);
    }

    /// Fails if the file, its log or its data directory is out of use.
    pub(crate) fn check(&self) -> Result<()> {
        self.dir.check()?;
        if self.retired.load(Ordering::SeqCst) { Err(Error::deleted(&self.path)) } else { Ok(()) }
    }
}

impl Evict for CachedFile {
    fn gets_second_chance(&self) -> bool {
        self.used.swap(false, Ordering::Relaxed)
            || (self.is_dirty() && !self.dir.data_dir().can_syncfs())
    }

    fn evict(&self) {
        // The last close of an unlinked file frees its blocks. Its owner is about to do that.
        if !(self.dir.data_dir().can_syncfs() && self.retired.load(Ordering::SeqCst)) {
            self.close();
        }
    }

    fn abandon(&self, deleted: &LogDir) {
        if std::ptr::eq(&*self.dir, deleted) {
            lock(&self.descriptor).take();
        }
    }
}
