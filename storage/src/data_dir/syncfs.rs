//! `syncfs`: syncing the whole file system, which is far cheaper than syncing thousands of files in
//! it.
//!
//! It is also the one way to hear of a failed write to a file that has been closed since.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Folder;
use crate::disk::{File, Mode};
use crate::error::Result;
use crate::lock;

/// Up to this many files are better synced one by one, which waits for no other file's writes.
pub(crate) const FEW_FILES: usize = 128;

/// Numbers the syncs of a file system from 1, as they begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SyncfsId(u64);

pub(super) struct FileSystem {
    /// Open since before any write, so that it is told of every failure. `None` where such a sync
    /// cannot be trusted.
    handle: Option<Mutex<File>>,
    begun: AtomicU64,
    done: AtomicU64,
}

impl FileSystem {
    pub(super) fn new(directory: File, path: &Path) -> Self {
        let handle = directory.can_sync_file_system(path).then(|| Mutex::new(directory));
        Self { handle, begun: 0.into(), done: 0.into() }
    }
}

impl Folder {
    /// Syncs all logs at once where the system can, so that each need not sync itself as it opens.
    /// Blocks until all that the file system holds unwritten is on the disk, so it pays only for
    /// a great many.
    pub fn prepare_to_open_many(&self) -> Result<()> {
        if self.can_syncfs() { self.ensure_syncfs(SyncfsId(1)) } else { Ok(()) }
    }

    pub(crate) fn can_syncfs(&self) -> bool {
        self.0.file_system.handle.is_some()
    }

    /// The first `syncfs` that will cover all that has been written so far.
    pub(crate) fn next_syncfs(&self) -> SyncfsId {
        SyncfsId(self.0.file_system.begun.load(Ordering::SeqCst) + 1)
    }

    pub(crate) fn has_done(&self, sync: SyncfsId) -> bool {
        self.0.file_system.done.load(Ordering::SeqCst) >= sync.0
    }

    /// Whether all that earlier processes wrote is durable.
    pub(super) fn has_run_syncfs(&self) -> bool {
        self.has_done(SyncfsId(1))
    }

    /// The data directory [must be able to](Self::can_syncfs).
    pub(crate) fn sync_all(&self) -> Result<()> {
        self.ensure_syncfs(self.next_syncfs())
    }

    pub(crate) fn ensure_syncfs(&self, sync: SyncfsId) -> Result<()> {
        let FileSystem { handle, begun, done } = &self.0.file_system;
        if !self.has_done(sync) {
            let handle =
                lock(handle.as_ref().expect("only a directory that can sync all is asked to"));
            self.check()?;
            if !self.has_done(sync) {
                let number = begun.fetch_add(1, Ordering::SeqCst) + 1;
                if let Err(error) = handle.sync_file_system() {
                    let error = self.fail("sync", self.path(), error);
                    self.forget_cached_pages();
                    return Err(error);
                }
                done.store(number, Ordering::SeqCst);
            }
        }
        Ok(())
    }

    /// The failure names no file, so the next process must read them all from the disk. Further
    /// errors are likely here, and would add nothing to the first.
    fn forget_cached_pages(&self) {
        for log in self.logs().unwrap_or_default().iter().map(|name| self.path().join(name)) {
            for name in self.disk().list(&log).unwrap_or_default() {
                if let Ok(file) = self.disk().open(&log.join(name), Mode::Read) {
                    file.forget_cached_pages();
                }
            }
        }
    }
}
