//! A locked data directory: the logs in it, and what they share.

mod cache;
mod checked;
mod durable;
mod file;
mod log_dir;
mod loss;
mod mend;
mod names;
mod salvage;
mod syncfs;
mod tail;
mod write_back;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, io};

pub(crate) use self::cache::{Cache, Evict};
pub(crate) use self::checked::{Boundary, CheckPeriod};
pub(crate) use self::file::CachedFile;
pub(crate) use self::log_dir::{Generation, LogDir};
use self::syncfs::FileSystem;
pub(crate) use self::syncfs::{FEW_FILES, SyncfsId};
pub(crate) use self::tail::Tail;
pub use self::tail::WriteMode;
use crate::disk::{Disk, File, Mode, Stat};
use crate::envelope::Envelope;
use crate::error::{Cause, Context, Error, Result};
use crate::journal::{self, Journal, RING_FILE, Ring};
use crate::lock;
use crate::log::is_log_file;

const LOCK_FILE: &str = ".lock";
/// Begins the name of a log's directory while it is being created or deleted. No topic name can
/// contain a plus sign.
const STAGING_PREFIX: &str = "+staging-";
/// Begins the name of a [`Stray`](crate::Stray)'s directory.
pub(crate) const STRAY_PREFIX: &str = "+stray-";
const MAX_NAME_BYTES: usize = 255;
const DEFAULT_MAX_OPEN_FILES: usize = 512;
/// Each takes up to two of the 65,530 mappings that Linux usually allows a process.
const MAX_MAPPED_SEGMENTS: usize = 2048;

/// A directory of logs, locked against other processes. Cheap to clone.
///
/// The lock lasts until every clone, and every log opened in the data directory, is dropped.
///
/// The name of a log or a state file is one path component of up to 255 bytes, without a backslash.
/// The data directory keeps for itself `.lock`, `lost+found`, `+journal-0`, `+journal-1`, `+ring`,
/// `+may-lack-records` and all that begin with `+staging-` or `+stray-`. A method given a name that
/// breaks these rules fails with `InvalidInput`.
#[derive(Clone)]
#[doc(alias("LogManager", "data directory", "log directory", "log.dirs"))]
pub struct Folder(Arc<Shared>);

/// The files of a deleted log. If it is dropped, they stay until the data directory is next opened.
#[derive(Debug)]
#[must_use = "its space is not free until it is removed"]
pub struct DetachedLog {
    data_dir: Folder,
    path: PathBuf,
    /// The open log, which its owner may not have dropped yet.
    log: Weak<LogDir>,
}

struct Shared {
    disk: Disk,
    path: PathBuf,
    /// Kept open, so that a rename is never left unsynced for want of a descriptor.
    directory: Mutex<File>,
    lock_file: File,
    file_system: FileSystem,
    journal: Journal,
    ring: Ring,
    tails: tail::Tails,
    write_back: write_back::WriteBack,
    loss: loss::Loss,
    failure: OnceLock<Error>,
    descriptors: Cache,
    mappings: Cache,
    check_period: AtomicU64,
    open_logs: Mutex<BTreeMap<String, Weak<LogDir>>>,
    staged: AtomicU64,
    /// How many idempotent producers the open logs remember, and how many they may.
    producers: AtomicUsize,
    max_producers: AtomicUsize,
    state_lock: Mutex<()>,
}

impl Folder {
    /// Opens and locks the data directory, creating it durably if need be. Clears away the logs
    /// that a crash left half created or half deleted, and replays the journal into the others.
    /// Blocks.
    ///
    /// # Errors
    /// `Locked` if it is open already, in this process or another.
    pub fn open(disk: &Disk, path: impl AsRef<Path>) -> Result<Self> {
        let data_dir = Self::lock(disk, path.as_ref())?;
        journal::replay(&data_dir, &[]).map(|()| data_dir)
    }

    /// Opens several data directories as [`Self::open`] does. A log that was moved from one of them
    /// to another after a crash still gets the records that the first one's journal holds for it.
    pub fn open_all(disk: &Disk, paths: &[PathBuf]) -> Result<Vec<Self>> {
        let data_dirs =
            paths.iter().map(|path| Self::lock(disk, path)).collect::<Result<Vec<_>>>()?;
        data_dirs.iter().try_for_each(|data_dir| journal::replay(data_dir, &data_dirs))?;
        Ok(data_dirs)
    }

    /// All of opening it but the replay of its journal.
    fn lock(disk: &Disk, path: &Path) -> Result<Self> {
        durable::create_dirs(disk, path)?;
        let directory = disk.open(path, Mode::Read).context("open", path)?;
        let lock_path = path.join(LOCK_FILE);
        let lock_file = disk.open(&lock_path, Mode::Create).context("create", &lock_path)?;
        if !lock_file.try_lock().context("lock", &lock_path)? {
            return Err(Cause::Locked(path.to_owned()).into());
        }
        let data_dir = Self(Arc::new(Shared {
            disk: disk.clone(),
            path: path.to_owned(),
            directory: Mutex::new(directory),
            lock_file,
            file_system: FileSystem::new(disk.open(path, Mode::Read).context("open", path)?, path),
            journal: Journal::new(path),
            ring: Ring::default(),
            tails: tail::Tails::new(),
            write_back: write_back::WriteBack::default(),
            loss: loss::Loss::default(),
            failure: OnceLock::new(),
            descriptors: Cache::new(DEFAULT_MAX_OPEN_FILES),
            mappings: Cache::new(MAX_MAPPED_SEGMENTS),
            check_period: AtomicU64::new(0),
            open_logs: Mutex::default(),
            staged: AtomicU64::new(0),
            producers: AtomicUsize::new(0),
            max_producers: AtomicUsize::new(usize::MAX),
            state_lock: Mutex::default(),
        }));
        // A killed process may have left renames unsynced. Nothing may build on those.
        data_dir.sync_names()?;
        for name in disk.list(path).context("list", path)? {
            if name == loss::FILE {
                data_dir.0.loss.recall();
            } else if name.starts_with(STAGING_PREFIX) {
                let staging = path.join(name);
                disk.remove_dir_all(&staging).context("remove", &staging)?;
            }
        }
        Ok(data_dir)
    }

    /// Lets only its owner into the log or the file `name`, if there is one. New files are private
    /// anyway. Blocks.
    pub fn make_private(&self, name: &str) -> Result<()> {
        let path = self.path().join(name);
        match self.0.disk.make_private(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.context("restrict", &path),
        }
    }

    /// The path that it was opened with.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Bounds the descriptors that the data directory's logs keep open: 512 unless set, and at
    /// least 1.
    ///
    /// A busy log uses two. Past the bound the least used are closed. Closing a file with
    /// unsynced writes costs a sync, except on ext4, XFS and Btrfs under Linux 5.8 or later. Each
    /// operation under way, and each [`Region`](crate::Region), may hold one more.
    pub fn set_max_open_files(&self, files: usize) {
        self.0.descriptors.set_capacity(files);
    }

    /// See [`Self::set_max_open_files`].
    pub fn max_open_files(&self) -> usize {
        self.0.descriptors.capacity()
    }

    /// Bounds the idempotent producers that the data directory's logs remember together: no bound
    /// unless set. Past it, a log that remembers its even share or more, and at least 16, treats
    /// that as its [limit](crate::LogOptions::max_producers).
    pub fn set_max_producers(&self, producers: usize) {
        self.0.max_producers.store(producers, Ordering::Relaxed);
    }

    /// Has every range of a segment, and every index, checked again before its next use. Does no
    /// I/O.
    ///
    /// A log notices when its own reads go to the disk. It cannot notice that pages left the cache
    /// and another program, such as a backup, brought them back. Calling this now and then bounds
    /// how long such pages pass for checked.
    pub fn expire_checks(&self) {
        self.0.check_period.fetch_add(1, Ordering::Relaxed);
    }

    /// The names of the directories in the data directory, sorted. Blocks.
    ///
    /// It leaves out reserved names, and directories that are somebody else's, as a file server's
    /// `.snapshot` is: those that neither hold a log's files nor are named as a partition is.
    pub fn logs(&self) -> Result<Vec<String>> {
        let mut logs = Vec::new();
        for name in self.disk().list(self.path()).context("list", self.path())? {
            let Ok(path) = self.child(&name) else { continue };
            let is_log = match is_partition_name(&name) {
                true => {
                    self.disk().stat(&path).optional("inspect", &path)? == Some(Stat::Directory)
                }
                false => self.holds_log_files(&path)?,
            };
            logs.extend(is_log.then_some(name));
        }
        Ok(logs)
    }

    fn holds_log_files(&self, path: &Path) -> Result<bool> {
        let listed = self.disk().stat(path).and_then(|node| match node {
            Stat::Directory => self.disk().list(path),
            Stat::File { .. } => Ok(Vec::new()),
        });
        match listed {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
            listed => Ok(listed
                .optional("list", path)?
                .is_some_and(|it| it.iter().any(|it| is_log_file(it)))),
        }
    }

    /// The space left on the data directory's file system for an unprivileged user, or `u64::MAX`
    /// if that reports no size. Blocks.
    pub fn free_bytes(&self) -> Result<u64> {
        self.disk().free_bytes(self.path()).context("measure", self.path())
    }

    /// The size of the data directory's file system, or `u64::MAX` if it reports none. Blocks.
    pub fn total_bytes(&self) -> Result<u64> {
        self.disk().total_bytes(self.path()).context("measure", self.path())
    }

    /// Whether the data directory holds a file or a directory of that name. Blocks.
    pub fn has_file(&self, name: &str) -> Result<bool> {
        let path = self.child(name)?;
        Ok(self.disk().stat(&path).optional("inspect", &path)?.is_some())
    }

    /// Whether a sync has failed. From then on, every log in the data directory refuses all work.
    pub fn is_failed(&self) -> bool {
        self.0.failure.get().is_some()
    }

    /// Reads what [`write_state`](Self::write_state) stored, or `None` if there is no such file.
    /// Blocks. One flipped bit is [corrected](Self::mend_state).
    ///
    /// # Errors
    /// `Damaged` for another magic number or a bad checksum, and `Unsupported` for another version.
    pub fn read_state(&self, name: &str, magic: [u8; 4], version: u16) -> Result<Option<Vec<u8>>> {
        self.read_file(&self.child(name)?, Envelope { magic, version })
    }

    /// Durably replaces a checksummed file of under 1 GiB. A crash leaves the old or the new one.
    ///
    /// Blocks. `magic` and `version` are the caller's own, and say what `state` is. It is written
    /// as `<name>.new` first, so that name must be valid and unused too.
    ///
    /// # Errors
    /// `InvalidInput` if `state` is too large.
    pub fn write_state(
        &self,
        name: &str,
        magic: [u8; 4],
        version: u16,
        state: &[u8],
    ) -> Result<()> {
        let _guard = lock(&self.0.state_lock);
        self.replace_file(&self.child(name)?, Envelope { magic, version }, state)?;
        self.sync_names()
    }

    /// Like [`Self::read_state`], for a file in a log's directory.
    pub fn read_log_state(
        &self,
        log: &str,
        name: &str,
        magic: [u8; 4],
        version: u16,
    ) -> Result<Option<Vec<u8>>> {
        self.read_file(&self.child(log)?.join(name), Envelope { magic, version })
    }

    /// Like [`Self::write_state`], for a file in a log's directory, which it moves and goes with.
    /// `name` must be none of the log's own.
    pub fn write_log_state(
        &self,
        log: &str,
        name: &str,
        magic: [u8; 4],
        version: u16,
        state: &[u8],
    ) -> Result<()> {
        let directory = self.child(log)?;
        self.replace_file(&directory.join(name), Envelope { magic, version }, state)?;
        self.sync_dir(&directory)
    }

    /// Durably removes what [`write_state`](Self::write_state) stored, if it is there. Blocks.
    pub fn remove_state(&self, name: &str) -> Result<()> {
        let path = self.child(name)?;
        self.disk().remove_file(&path).optional("remove", &path)?;
        self.sync_names()
    }

    /// Deletes a log, durably. A crash leaves all of it or none. Succeeds if there is no such log.
    ///
    /// Blocks. If the log is open, it fails from now on with
    /// [`Deleted`](crate::ErrorKind::Deleted). Regions of it stay readable.
    pub fn delete_log(&self, name: &str) -> Result<()> {
        self.detach_log(name)?.map_or(Ok(()), DetachedLog::remove)
    }

    /// Like [`Self::delete_log`], but leaves the freeing of its space for later. The name is free
    /// on return. `None` if there is no such log.
    pub fn detach_log(&self, name: &str) -> Result<Option<DetachedLog>> {
        let path = self.end_log(name)?;
        if self.disk().stat(&path).optional("inspect", &path)? != Some(Stat::Directory) {
            return Ok(None);
        }
        let staging = self.staging_path();
        self.disk().rename(&path, &staging).context("delete", &path)?;
        // Removed only after the rename. If that fails the log stays, and the entry tells whoever
        // opens it next that it may have unsynced writes.
        let log = lock(&self.0.open_logs).remove(name).unwrap_or_default();
        self.sync_names()?;
        self.forget_journaled(name)?;
        Ok(Some(DetachedLog { data_dir: self.clone(), path: staging, log }))
    }

    /// Takes the log of that name from whoever has it open, and gives its path.
    pub(crate) fn end_log(&self, name: &str) -> Result<PathBuf> {
        let path = self.child(name)?;
        self.check()?;
        let open = lock(&self.0.open_logs).get(name).and_then(Weak::upgrade);
        if let Some(dir) = open {
            // While the log is still in use, a refusal costs nothing.
            dir.write_tail()?;
            dir.end(Error::deleted(&path));
        }
        self.check().map(|()| path)
    }

    /// Readies a free name for another log, and gives its path.
    pub(crate) fn reserve_name(&self, name: &str) -> Result<PathBuf> {
        let path = self.child(name)?;
        self.check()?;
        if self.has_file(name)? {
            return Err(Cause::AlreadyExists(path).into());
        }
        self.forget_journaled(name).map(|()| path)
    }

    /// Voids the entries of the journal and the ring for a log that has gone. Otherwise a replay would
    /// write them into a later log of the same name, in any data directory.
    pub(crate) fn forget_journaled(&self, name: &str) -> Result<()> {
        self.ring().void(self, name)?;
        if self.journal().mentions(name) { self.journal().void(self, name) } else { Ok(()) }
    }

    /// Creates a log's directory, which appears with the files that `fill` synced, or not at all.
    pub(crate) fn create_log(&self, name: &str, fill: impl Fn(&Path) -> Result<()>) -> Result<()> {
        let path = self.reserve_name(name)?;
        let staging = self.staging_path();
        self.disk().create_dir(&staging).context("create", &path)?;
        let created = fill(&staging)
            .and_then(|()| self.sync_dir(&staging))
            .and_then(|()| self.disk().rename(&staging, &path).context("create", &path));
        if created.is_err() {
            // The first error is the one to report. The next `open` clears what stays behind.
            let _ = self.disk().remove_dir_all(&staging);
        }
        created.and_then(|()| self.sync_names())
    }

    /// Reserves a log's directory for one user, until that user ends it.
    pub(crate) fn claim(&self, name: &str) -> Result<Arc<LogDir>> {
        let path = self.child(name)?;
        let is_journaled = self.journal().mentions(name);
        let mut open_logs = lock(&self.0.open_logs);
        if open_logs.get(name).and_then(Weak::upgrade).is_some_and(|dir| !dir.is_free()) {
            return Err(Cause::Locked(path).into());
        }
        let is_synced = self.has_run_syncfs() && !open_logs.contains_key(name);
        let dir = Arc::new(LogDir::new(self.clone(), Some(name), is_synced));
        if is_journaled {
            dir.note_journaled();
        }
        open_logs.insert(name.to_owned(), Arc::downgrade(&dir));
        Ok(dir)
    }

    /// Makes the data directory itself the directory of a stand-alone log.
    pub(crate) fn into_log_dir(self) -> Arc<LogDir> {
        Arc::new(LogDir::new(self, None, false))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// How many producers without an open transaction its logs remember, and
    /// [how many they may](Self::set_max_producers).
    pub fn producers_and_limit(&self) -> (usize, usize) {
        (self.0.producers.load(Ordering::Relaxed), self.0.max_producers.load(Ordering::Relaxed))
    }

    /// What each log may still grow to once the data directory is at its limit.
    pub(crate) fn share_of_producers(&self) -> usize {
        self.producers_and_limit().1 / lock(&self.0.open_logs).len().max(1)
    }

    /// Notes that a log which remembered `before` producers now remembers `after`.
    pub(crate) fn recount_producers(&self, before: usize, after: usize) {
        if before != after {
            self.0.producers.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    pub(crate) fn check_period(&self) -> CheckPeriod {
        CheckPeriod(self.0.check_period.load(Ordering::Relaxed))
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.0.journal
    }

    pub(crate) fn ring(&self) -> &Ring {
        &self.0.ring
    }

    pub(crate) fn disk(&self) -> &Disk {
        &self.0.disk
    }

    pub(crate) fn mappings(&self) -> &Cache {
        &self.0.mappings
    }

    fn descriptors(&self) -> &Cache {
        &self.0.descriptors
    }

    pub(crate) fn staging_path(&self) -> PathBuf {
        let number = self.0.staged.fetch_add(1, Ordering::Relaxed);
        self.path().join(format!("{STAGING_PREFIX}{number}"))
    }

    fn child(&self, name: &str) -> Result<PathBuf> {
        let problem = if name.len() > MAX_NAME_BYTES {
            format!("a name has at most {MAX_NAME_BYTES} bytes, not {}", name.len())
        } else if matches!(name, "" | "." | "..") || name.contains(['/', '\\', '\0']) {
            format!("the name {name:?} is not one plain path component")
        } else if matches!(name, LOCK_FILE | RING_FILE | loss::FILE | "lost+found")
            || journal::FILES.contains(&name)
            || name.starts_with(STAGING_PREFIX)
            || name.starts_with(STRAY_PREFIX)
        {
            format!("the name {name:?} is reserved")
        } else {
            return Ok(self.path().join(name));
        };
        Err(Error::invalid(self.path(), problem))
    }
}

/// A hidden directory, such as `.Trash-1000`, is judged by what it holds.
fn is_partition_name(name: &str) -> bool {
    let index = name.rsplit_once('-').map(|(_, index)| index.parse::<u32>());
    !name.starts_with('.') && matches!(index, Some(Ok(_)))
}

impl DetachedLog {
    /// Unlinks the files. Blocks, for about a second for each 2 GiB.
    pub fn remove(self) -> Result<()> {
        // Close the cached descriptors first. Otherwise the last close would free all the blocks at
        // once, on the thread of the log's owner.
        self.log.upgrade().inspect(|log| self.data_dir.descriptors().abandon(log));
        self.data_dir.disk().remove_dir_all(&self.path).context("remove", &self.path)
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Folder").field(&self.0.path).finish()
    }
}
