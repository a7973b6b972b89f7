//! An in-memory disk that keeps only the promises that POSIX makes.

mod copies;
mod file_system;
mod inode;

use std::fmt;
use std::hash::Hash;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use self::file_system::{SimFileSystem, UNLIMITED_BYTES};
use self::inode::{Contents, Directory, Inode, InodeId};
use super::{Backend, Disk, Mode, Stat};
use crate::lock;

/// The controls of a simulated disk. Clones control the same one.
///
/// The same seed and the same calls give the same outcome. Operations, which are the calls that
/// would be system calls, are numbered from 0.
///
/// It is meant for tests. Which operations a log makes, and what a given seed spares, may change
/// with any release: count from [`Self::operations`], and try many seeds.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<SimFileSystem>>);

impl SimDisk {
    /// An empty disk. The seed decides what survives each power cut.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(SimFileSystem::new(seed))))
    }

    /// A handle that works until the next [`kill`](Self::kill) or [`power_cut`](Self::power_cut).
    pub fn disk(&self) -> Disk {
        Disk(Backend::Sim(Boot { disk: self.clone(), number: lock(&self.0).boot }))
    }

    /// Ends the process, as `kill -9` does: its handles fail for ever and its locks are released,
    /// but unsynced changes stay in the cache. Cancels [`cut_power_at`](Self::cut_power_at).
    pub fn kill(&self) {
        lock(&self.0).end_process();
    }

    /// Like [`kill`](Self::kill), but each unsynced sector, length and directory entry may be
    /// lost, whatever the order in which they were written.
    pub fn power_cut(&self) {
        lock(&self.0).lose_power();
    }

    /// How many operations have been tried, which is also the number of the next one.
    pub fn operations(&self) -> u64 {
        lock(&self.0).operations
    }

    /// How many of the operations were syncs: of a file, a directory or the whole file system.
    pub fn syncs(&self) -> u64 {
        lock(&self.0).syncs
    }

    /// How many bytes all writes so far have put into files.
    pub fn written_bytes(&self) -> u64 {
        lock(&self.0).written_bytes
    }

    /// Makes that operation and all later ones fail, until a kill or a power cut.
    pub fn cut_power_at(&self, operation: u64) {
        lock(&self.0).power_ends_at = Some(operation);
    }

    /// Makes that one operation fail with an [`io::Error`] or [`io::ErrorKind`]. A write stops half
    /// way. A file's sync drops the unsynced bytes, so that the next one succeeds without them.
    pub fn fail_at(&self, operation: u64, error: impl Into<io::Error>) {
        lock(&self.0).faults.insert(operation, error.into());
    }

    /// Limits the total length of all files. A write that crosses the limit is cut short.
    pub fn set_capacity(&self, bytes: u64) {
        lock(&self.0).capacity = Some(bytes);
    }

    /// Makes it a file system that cannot be synced as a whole, for data directories opened from
    /// now on.
    pub fn sync_files_only(&self) {
        lock(&self.0).can_syncfs = false;
    }

    /// Keeps the case of names but ignores it, as macOS's file system does.
    pub fn ignore_case(&self) {
        lock(&self.0).ignores_case = true;
    }

    /// The total length of all files, with what they have taken ahead. The capacity limits this.
    pub fn used_bytes(&self) -> u64 {
        lock(&self.0).used_bytes()
    }

    /// Empties the page cache: data is cold until a blocking read or a write touches it.
    pub fn drop_caches(&self) {
        lock(&self.0).files().for_each(Contents::evict_pages);
    }

    /// Flips the lowest bit of one byte of a file, in the cache and on the platter.
    ///
    /// # Errors
    /// If there is no such file, or it ends at or before `position`.
    pub fn flip_byte(&self, path: impl AsRef<Path>, position: u64) -> io::Result<()> {
        lock(&self.0).file_with(path.as_ref(), position)?.flip(position as usize, 1);
        Ok(())
    }

    /// Flips one bit (0 to 7) of a file's byte on the platter only. If its page is cached, reads
    /// give the true byte until [`drop_caches`](Self::drop_caches) or a power cut.
    ///
    /// # Errors
    /// If there is no such file, or it ends at or before `position`.
    pub fn flip_bit(&self, path: impl AsRef<Path>, position: u64, bit: u8) -> io::Result<()> {
        let mut file_system = lock(&self.0);
        file_system
            .file_with(path.as_ref(), position)?
            .flip_on_platter(position as usize, 1 << bit);
        Ok(())
    }

    /// Makes reads of the 4 KiB page around a file's byte fail with `EIO`, until one write covers it.
    ///
    /// # Errors
    /// If there is no such file, or it ends at or before `position`.
    pub fn spoil_page(&self, path: impl AsRef<Path>, position: u64) -> io::Result<()> {
        lock(&self.0).file_with(path.as_ref(), position)?.spoil_page(position);
        Ok(())
    }

    /// Cuts a file off at `position`, durably, and even while it is open.
    ///
    /// # Errors
    /// If there is no such file, or it ends at or before `position`.
    pub fn cut_file(&self, path: impl AsRef<Path>, position: u64) -> io::Result<()> {
        let mut file_system = lock(&self.0);
        let file = file_system.file_with(path.as_ref(), position)?;
        file.set_len(position as usize);
        file.sync();
        Ok(())
    }

    /// A hash of all operations so far and of all contents. Comparable within one build.
    pub fn digest(&self) -> u64 {
        lock(&self.0).digest()
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimDisk").finish_non_exhaustive()
    }
}

/// The disk as one process sees it.
#[derive(Clone, Debug)]
pub(super) struct Boot {
    disk: SimDisk,
    number: u64,
}

impl Boot {
    pub(super) fn open(&self, path: &Path, mode: Mode) -> io::Result<File> {
        let mut file_system = self.operate(("open", path, mode))?;
        let id = match file_system.resolve(path) {
            Ok(id) if mode == Mode::Overwrite => {
                file_system.file(id)?.set_len(0);
                id
            }
            Err(_) if matches!(mode, Mode::Create | Mode::Direct | Mode::Overwrite) => {
                file_system.create(path, Inode::File(Contents::default()))?
            }
            found => found?,
        };
        Ok(File { boot: self.clone(), id, holds_lock: AtomicBool::new(false) })
    }

    /// A file's name counts as cached if its first byte is.
    pub(super) fn open_cached(&self, path: &Path) -> Option<File> {
        let file = self.open(path, Mode::Write).ok()?;
        file.is_cached(0..1).then_some(file)
    }

    pub(super) fn stat(&self, path: &Path) -> io::Result<Stat> {
        let mut file_system = self.operate(("stat", path))?;
        let id = file_system.resolve(path)?;
        let len = file_system.file(id).map(|file| file.bytes.len() as u64);
        Ok(len.map_or(Stat::Directory, |len| Stat::File { len }))
    }

    pub(super) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let mut file_system = self.operate(("list", path))?;
        let id = file_system.resolve(path)?;
        Ok(file_system.directory(id)?.entries.keys().cloned().collect())
    }

    pub(super) fn create_dir(&self, path: &Path) -> io::Result<()> {
        let directory = Inode::Directory(Directory::default());
        self.operate(("create_dir", path))?.create(path, directory).map(drop)
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.operate(("rename", from, to))?.rename(from, to)
    }

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        self.operate(("remove", path))?.remove(path)
    }

    pub(super) fn remove_all(&self, path: &Path) -> io::Result<()> {
        self.list(path)?.iter().try_for_each(|name| self.remove(&path.join(name)))?;
        self.remove(path)
    }

    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.operate("free_bytes")?.free_bytes())
    }

    pub(super) fn total_bytes(&self) -> io::Result<u64> {
        Ok(self.operate("total_bytes")?.capacity.unwrap_or(UNLIMITED_BYTES))
    }

    /// Differs from call to call, given an operation in between.
    pub(super) fn random(&self) -> u64 {
        self.disk.operations()
    }

    /// Starts an operation that a fault stops before it has any effect.
    fn operate(&self, what: impl Hash) -> io::Result<MutexGuard<'_, SimFileSystem>> {
        let mut file_system = lock(&self.disk.0);
        match file_system.begin(self.number, what)? {
            Some(fault) => Err(fault),
            None => Ok(file_system),
        }
    }

    fn is_cached(&self, id: InodeId, range: Range<u64>) -> bool {
        let mut file_system = lock(&self.disk.0);
        file_system.boot == self.number
            && file_system.file(id).is_ok_and(|file| file.is_warm(range))
    }
}

#[derive(Debug)]
pub(crate) struct File {
    boot: Boot,
    id: InodeId,
    holds_lock: AtomicBool,
}

impl File {
    pub(super) fn len(&self) -> io::Result<u64> {
        Ok(self.boot.operate(("len", self.id))?.file(self.id)?.bytes.len() as u64)
    }

    pub(super) fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let end = position + buffer.len() as u64;
        let mut file_system = self.boot.operate(("read", self.id, position, end))?;
        let file = file_system.file(self.id)?;
        file.check_pages(position..end)?;
        let bytes = file.bytes.get(position as usize..end as usize);
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        file.warm(position..end);
        Ok(())
    }

    pub(super) fn read_uncached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let mut file_system = self.boot.operate(("read_uncached", self.id, position))?;
        let file = file_system.file(self.id)?;
        file.check_pages(position..position + buffer.len() as u64)?;
        let is_there = file.read_platter(buffer, position as usize);
        if is_there { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    pub(super) fn write_at(&self, parts: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        let mut bytes = Vec::new();
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        let mut file_system = lock(&self.boot.disk.0);
        let fault =
            file_system.begin(self.boot.number, ("write", self.id, position, bytes.len()))?;
        let free = file_system.free_bytes();
        let file = file_system.file(self.id)?;
        let room = free.saturating_add(file.allocated_bytes()).saturating_sub(position);
        if room == 0 {
            return Err(ErrorKind::StorageFull.into());
        }
        let wanted = if fault.is_some() { bytes.len() / 2 } else { bytes.len() };
        let written = room.min(wanted as u64) as usize;
        bytes.truncate(written);
        file.write(position as usize, bytes);
        file_system.written_bytes += written as u64;
        fault.map_or(Ok(written), Err)
    }

    pub(super) fn reserve(&self, end: u64) -> io::Result<()> {
        let mut file_system = self.boot.operate(("reserve", self.id, end))?;
        let free = file_system.free_bytes();
        let file = file_system.file(self.id)?;
        if end > free.saturating_add(file.allocated_bytes()) {
            return Err(ErrorKind::StorageFull.into());
        }
        file.reserved = file.reserved.max(end);
        Ok(())
    }

    pub(super) fn set_len(&self, len: u64) -> io::Result<()> {
        self.boot.operate(("set_len", self.id, len))?.file(self.id)?.set_len(len as usize);
        Ok(())
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        let mut file_system = lock(&self.boot.disk.0);
        let fault = file_system.begin(self.boot.number, ("sync", self.id))?;
        file_system.syncs += 1;
        match (file_system.inodes.get_mut(&self.id), &fault) {
            (Some(Inode::File(file)), None) => file.sync(),
            (Some(Inode::File(file)), Some(_)) => file.drop_unsynced(),
            (Some(Inode::Directory(directory)), None) => directory.sync(),
            _ => {}
        }
        fault.map_or(Ok(()), Err)
    }

    pub(super) fn can_syncfs(&self) -> bool {
        lock(&self.boot.disk.0).can_syncfs
    }

    pub(super) fn sync_all(&self) -> io::Result<()> {
        let mut file_system = lock(&self.boot.disk.0);
        let fault = file_system.begin(self.boot.number, "sync_all")?;
        file_system.syncs += 1;
        for inode in file_system.inodes.values_mut() {
            match (inode, &fault) {
                (Inode::File(file), None) => file.sync(),
                (Inode::File(file), Some(_)) => file.drop_unsynced(),
                (Inode::Directory(directory), None) => directory.sync(),
                (Inode::Directory(_), Some(_)) => {}
            }
        }
        fault.map_or(Ok(()), Err)
    }

    pub(super) fn is_cached(&self, range: Range<u64>) -> bool {
        self.boot.is_cached(self.id, range)
    }

    pub(super) fn evict(&self, end: u64) {
        let mut file_system = lock(&self.boot.disk.0);
        if file_system.boot == self.boot.number
            && let Ok(file) = file_system.file(self.id)
        {
            file.evict_pages_before(end);
        }
    }

    pub(super) fn try_lock(&self) -> io::Result<bool> {
        let mut file_system = self.boot.operate(("lock", self.id))?;
        let was_free = !std::mem::replace(&mut file_system.file(self.id)?.locked, true);
        self.holds_lock.fetch_or(was_free, Ordering::Relaxed);
        Ok(was_free)
    }

    pub(super) fn map(&self, len: usize) -> io::Result<Mapping> {
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, 0)?;
        Ok(Mapping { boot: self.boot.clone(), id: self.id, bytes })
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if *self.holds_lock.get_mut()
            && let Ok(mut file_system) = self.boot.disk.0.lock()
            && file_system.boot == self.boot.number
            && let Ok(file) = file_system.file(self.id)
        {
            file.locked = false;
        }
    }
}

#[derive(Debug)]
pub(crate) struct Mapping {
    boot: Boot,
    id: InodeId,
    bytes: Vec<u8>,
}

impl Mapping {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn is_resident(&self) -> bool {
        self.boot.is_cached(self.id, 0..self.bytes.len() as u64)
    }
}
