//! The seam between the log and the file system: the real one, or a simulated one.

mod bad_sectors;
mod faulty;
mod mapped;
mod real;
#[cfg(feature = "sim")]
mod sim;
mod unlink;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(crate) use self::bad_sectors::{BadPages, is_bad_sector};
pub use self::faulty::{FaultyDisk, NoWaiting};
use self::faulty::{Injected, RealFile};
pub(crate) use self::mapped::MappedFile;
#[cfg(feature = "sim")]
pub use self::sim::SimDisk;
use self::unlink::UnlinkedFile;

/// The least that a disk is taken to write whole. It is less than any real sector, so that the
/// simulated disk can tear small writes too.
pub(crate) const SECTOR_BYTES: usize = 64;

/// Whether a call may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// It may open files and read cold data.
    Allowed,
    /// It fails with [`ErrorKind::WouldBlock`](crate::ErrorKind::WouldBlock) instead.
    Refused,
}

/// The file system on which a [`Folder`](crate::Folder) is opened. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Disk(Backend);

#[derive(Clone, Debug)]
enum Backend {
    Real(Injected),
    #[cfg(feature = "sim")]
    Sim(sim::Boot),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// An existing file or directory, for reading and syncing.
    Read,
    /// An existing file, for [`File::read_uncached_at`] only.
    Uncached,
    /// An existing file, for writing too.
    Write,
    /// Like `Write`, but a missing file is created.
    Create,
    /// Like `Create`, for writes that go past the page cache where the file system can. Their
    /// memory, position and length must be multiples of 4 KiB.
    Direct,
    /// Like `Create`, but an existing file is emptied.
    Overwrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stat {
    Directory,
    File { len: u64 },
}

/// Evaluates one of two expressions, by whether `$value` of enum `$kind` is real or simulated.
macro_rules! either {
    ($value:expr, $kind:ident, ($real:pat) => $on_real:expr, $sim:pat => $on_sim:expr) => {
        match $value {
            $kind::Real($real) => $on_real,
            #[cfg(feature = "sim")]
            $kind::Sim($sim) => $on_sim,
        }
    };
}

impl Disk {
    /// The operating system's file system.
    pub fn real() -> Self {
        Self(Backend::Real(Injected::default()))
    }

    pub(crate) fn open(&self, path: &Path, mode: Mode) -> io::Result<File> {
        either!(&self.0, Backend,
            (faults) => match mode {
                Mode::Read | Mode::Uncached | Mode::Write => real::open(path, mode),
                Mode::Create | Mode::Direct | Mode::Overwrite => faults.change(|| real::open(path, mode)),
            }.map(|file| File::Real(faults.file(file))),
            sim => sim.open(path, mode).map(File::Sim))
    }

    /// Opens a file as [`Mode::Write`] does, if that is known not to wait for the disk.
    pub(crate) fn open_cached(&self, path: &Path) -> Option<File> {
        either!(&self.0, Backend,
            (faults) => real::open_cached(path).map(|file| File::Real(faults.file(file))),
            sim => sim.open_cached(path).map(File::Sim))
    }

    pub(crate) fn stat(&self, path: &Path) -> io::Result<Stat> {
        either!(&self.0, Backend, (_) => real::stat(path), sim => sim.stat(path))
    }

    /// The names in a directory, sorted. Those that are not UTF-8 cannot be ours and are left out.
    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        either!(&self.0, Backend, (_) => real::list(path), sim => sim.list(path))
    }

    pub(crate) fn create_dir(&self, path: &Path) -> io::Result<()> {
        either!(&self.0, Backend,
            (faults) => faults.allocate(|| std::fs::create_dir(path)),
            sim => sim.create_dir(path))
    }

    /// Takes all access from the group and from others. A simulated disk has only one user.
    pub(crate) fn make_private(&self, path: &Path) -> io::Result<()> {
        either!(&self.0, Backend, (_) => real::make_private(path), _sim => Ok(()))
    }

    /// Renames within one directory.
    pub(crate) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        either!(&self.0, Backend,
            (faults) => faults.change(|| std::fs::rename(from, to)),
            sim => sim.rename(from, to))
    }

    /// Holds a file that a rename is about to replace.
    pub(crate) fn hold_for_unlink(&self, path: &Path) -> UnlinkedFile {
        either!(&self.0, Backend, (_) => UnlinkedFile::hold(path), _ => UnlinkedFile::default())
    }

    pub(crate) fn remove_file(&self, path: &Path) -> io::Result<()> {
        either!(&self.0, Backend,
            (faults) => faults.change(|| unlink::remove_file(path)),
            sim => sim.remove(path))
    }

    pub(crate) fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        either!(&self.0, Backend,
            (faults) => faults.change(|| unlink::remove_dir_all(path)),
            sim => sim.remove_all(path))
    }

    /// A number that nobody outside the process can foresee.
    pub(crate) fn random(&self) -> u64 {
        either!(&self.0, Backend, (_) => RandomState::new().hash_one(()), sim => sim.random())
    }

    pub(crate) fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        either!(&self.0, Backend,
            (faults) => if faults.is_full() { Ok(0) } else { real::free_bytes(path) },
            sim => sim.free_bytes())
    }

    pub(crate) fn total_bytes(&self, path: &Path) -> io::Result<u64> {
        either!(&self.0, Backend, (_) => real::total_bytes(path), sim => sim.total_bytes())
    }
}

/// An open file or directory.
#[derive(Debug)]
pub(crate) enum File {
    Real(RealFile),
    #[cfg(feature = "sim")]
    Sim(sim::File),
}

impl File {
    pub(crate) fn len(&self) -> io::Result<u64> {
        either!(self, File, (file) => Ok(file.metadata()?.len()), sim => sim.len())
    }

    pub(crate) fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        either!(self, File,
            (file) => file.read_exact_at(buffer, position),
            sim => sim.read_exact_at(buffer, position))
    }

    /// Reads what the disk holds, and leaves the page cache as it is. The file must have been
    /// opened as [`Mode::Uncached`].
    pub(crate) fn read_uncached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        either!(self, File,
            (file) => real::read_aligned_at(file, buffer, position),
            sim => sim.read_uncached_at(buffer, position))
    }

    /// Writes the parts one after the other. After an error, any prefix may have been written.
    pub(crate) fn write_all_at<const N: usize>(
        &self,
        parts: [&[u8]; N],
        mut position: u64,
    ) -> io::Result<()> {
        let mut parts = parts.map(IoSlice::new);
        let mut rest = &mut parts[..];
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            let outcome = either!(self, File,
                (file) => {
                    let end = || position + rest.iter().map(|it| it.len() as u64).sum::<u64>();
                    file.write_up_to(end, || real::write_at(file, rest, position))
                },
                sim => sim.write_at(rest, position));
            match outcome {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    position += written as u64;
                    IoSlice::advance_slices(&mut rest, written);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Gives the file blocks for `bytes`, and leaves its length. Setting that frees those past it.
    /// Fails with `Unsupported` where the system cannot.
    pub(crate) fn reserve(&self, bytes: Range<u64>) -> io::Result<()> {
        either!(self, File,
            (file) => file.write_up_to(|| bytes.end, || real::reserve(file, bytes.clone())),
            sim => sim.reserve(bytes.end))
    }

    pub(crate) fn set_len(&self, len: u64) -> io::Result<()> {
        either!(self, File,
            (file) => file.faults.change(|| file.set_len(len)),
            sim => sim.set_len(len))
    }

    /// Makes a file's bytes and length durable, but not its name.
    pub(crate) fn sync_data(&self) -> io::Result<()> {
        either!(self, File,
            (file) => file.faults.sync(|| real::sync_data(file)),
            sim => sim.sync())
    }

    /// Makes a directory's entries durable.
    pub(crate) fn sync_entries(&self) -> io::Result<()> {
        either!(self, File,
            (file) => file.faults.sync(|| file.sync_all()),
            sim => sim.sync())
    }

    /// Whether [`Self::sync_file_system`] covers all in this directory, and reports every failure.
    pub(crate) fn can_sync_file_system(&self, path: &Path) -> bool {
        either!(self, File, (file) => real::can_sync_file_system(file, path), sim => sim.can_syncfs())
    }

    /// Makes all files and names durable. Fails if any write has since this directory was opened.
    pub(crate) fn sync_file_system(&self) -> io::Result<()> {
        either!(self, File,
            (file) => file.faults.sync(|| real::sync_file_system(file)),
            sim => sim.sync_all())
    }

    /// Has reads go to the disk again. The simulated one does that by itself when a sync fails.
    pub(crate) fn forget_cached_pages(&self) {
        either!(self, File, (file) => real::forget_cached_pages(file, None), _ => ())
    }

    /// Frees the clean pages that lie before `end`.
    pub(crate) fn forget_cached_pages_before(&self, end: u64) {
        either!(self, File, (file) => real::forget_cached_pages(file, Some(end)), sim => sim.evict(end))
    }

    /// Asks the kernel to begin writing dirty pages. It promises nothing.
    pub(crate) fn start_writeback(&self) {
        either!(self, File, (file) => real::start_writeback(file, None), _ => ())
    }

    /// Like [`Self::start_writeback`], for a part of the file.
    pub(crate) fn start_writeback_of(&self, bytes: Range<u64>) {
        either!(self, File, (file) => real::start_writeback(file, Some(bytes)), _ => ())
    }

    /// Whether the whole range is known to be in the page cache.
    pub(crate) fn is_cached(&self, range: Range<u64>) -> bool {
        either!(self, File, (file) => real::is_cached(file, range), sim => sim.is_cached(range))
    }

    /// Whether some of the range is known to have left the page cache. Cheap enough for every
    /// append, and so always false on a system that has no cheap way to tell.
    pub(crate) fn is_evicted(&self, range: Range<u64>) -> bool {
        either!(self, File, (file) => real::is_evicted(file, range), sim => !sim.is_cached(range))
    }

    /// Takes the exclusive lock, if it is free, for as long as this handle lives.
    pub(crate) fn try_lock(&self) -> io::Result<bool> {
        either!(self, File, (file) => real::try_lock(file), sim => sim.try_lock())
    }

    /// Maps the first `len` bytes, which must exist and must never change.
    pub(crate) fn map(&self, len: usize) -> io::Result<Mapping> {
        either!(self, File,
            (file) => real::map(file, 0, len).map(Mapping::Real),
            sim => sim.map(len).map(Mapping::Sim))
    }

    pub(crate) fn as_fd(&self) -> Option<BorrowedFd<'_>> {
        either!(self, File, (file) => Some(file.as_fd()), _ => None)
    }
}

/// A read-only mapping. It holds no descriptor.
#[derive(Debug)]
pub(crate) enum Mapping {
    Real(memmap2::Mmap),
    #[cfg(feature = "sim")]
    Sim(sim::Mapping),
}

impl Mapping {
    pub(crate) fn bytes(&self) -> &[u8] {
        either!(self, Mapping, (map) => map, sim => sim.bytes())
    }

    /// Whether every page is in memory, so that reading neither waits nor raises SIGBUS.
    pub(crate) fn is_resident(&self) -> bool {
        either!(self, Mapping, (map) => real::is_resident(map), sim => sim.is_resident())
    }
}
