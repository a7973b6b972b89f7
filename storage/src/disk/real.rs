//! The system calls. All of this crate's unsafe code is here.
#![allow(unsafe_code)]

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use memmap2::{Mmap, MmapMut, MmapOptions};
use nix::libc;
use nix::sys::statvfs::{Statvfs, statvfs};

use super::{Mode, Stat};

pub(super) fn open(path: &Path, mode: Mode) -> io::Result<File> {
    if !matches!(mode, Mode::Uncached | Mode::Direct) {
        return open_with(path, mode, 0);
    }
    match open_with(path, mode, platform::DIRECT) {
        // The file system has no direct I/O, and going through its cache is all there is.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => open_with(path, mode, 0),
        opened => opened,
    }
}

fn open_with(path: &Path, mode: Mode, flags: libc::c_int) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(!matches!(mode, Mode::Read | Mode::Uncached))
        .create(matches!(mode, Mode::Create | Mode::Direct | Mode::Overwrite))
        .truncate(mode == Mode::Overwrite)
        // A log may hold credentials, or records that not every user of the machine may read.
        .mode(0o600);
    // Otherwise each read that follows a write changes the inode. Only its owner may ask for this.
    match options.custom_flags(flags | platform::NO_ACCESS_TIME).open(path) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
            options.custom_flags(flags).open(path)
        }
        opened => opened,
    }
}

pub(super) fn stat(path: &Path) -> io::Result<Stat> {
    let metadata = fs::metadata(path)?;
    Ok(if metadata.is_dir() { Stat::Directory } else { Stat::File { len: metadata.len() } })
}

pub(super) fn make_private(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o077)),
    }
}

pub(super) fn list(path: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        names.extend(entry?.file_name().into_string());
    }
    names.sort_unstable();
    Ok(names)
}

pub(super) fn free_bytes(path: &Path) -> io::Result<u64> {
    measure(path, Statvfs::blocks_available)
}

pub(super) fn total_bytes(path: &Path) -> io::Result<u64> {
    measure(path, Statvfs::blocks)
}

#[allow(clippy::useless_conversion, reason = "the widths differ between platforms")]
fn measure(path: &Path, blocks: fn(&Statvfs) -> libc::fsblkcnt_t) -> io::Result<u64> {
    let stats = statvfs(path)?;
    // A file system that keeps no count, such as ramfs or many on FUSE, reports no blocks at all.
    if stats.blocks() == 0 {
        return Ok(u64::MAX);
    }
    Ok(u64::from(blocks(&stats)).saturating_mul(u64::from(stats.fragment_size())))
}

/// Direct I/O takes only whole blocks, into memory that is aligned likewise.
pub(super) fn read_aligned_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
    const BLOCK: usize = 4096;
    let skipped = (position % BLOCK as u64) as usize;
    let (start, wanted) = (position - skipped as u64, skipped + buffer.len());
    let mut memory = vec![0; wanted.next_multiple_of(BLOCK) + BLOCK];
    let padding = memory.as_ptr().addr().wrapping_neg() % BLOCK;
    let blocks = &mut memory[padding..][..wanted.next_multiple_of(BLOCK)];
    let mut filled = 0;
    while filled < wanted {
        match file.read_at(&mut blocks[filled..], start + filled as u64) {
            // Only the end of the file gives a part of a block.
            Ok(read) if filled + read < wanted && (read == 0 || !read.is_multiple_of(BLOCK)) => {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    buffer.copy_from_slice(&blocks[skipped..wanted]);
    Ok(())
}

pub(super) fn write_at(file: &File, parts: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
    let position = position.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
    Ok(nix::sys::uio::pwritev(file, parts, position)?)
}

pub(super) fn sync_data(file: &File) -> io::Result<()> {
    file.sync_data().inspect_err(|_| forget_cached_pages(file, None))
}

pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(super) fn map(file: &File, position: u64, len: usize) -> io::Result<Mmap> {
    // SAFETY: the only mappings that are read are of sealed indexes. Those lie in a locked data
    // directory, and are replaced by unlinking, never rewritten or shortened.
    unsafe { MmapOptions::new().offset(position).len(len).map(file) }
}

pub(super) fn map_for_writing(file: BorrowedFd<'_>, len: usize) -> io::Result<MmapMut> {
    // SAFETY: the file lies in a locked data directory. Its one owner writes to it by other means
    // only past its end, touches no page there, and unmaps it before it is cut or unlinked.
    unsafe { MmapOptions::new().len(len).map_mut(&file) }
}

pub(super) fn is_cached(file: &File, range: Range<u64>) -> bool {
    // Only a yes from the cheap call counts: on overlayfs it sees no pages at all.
    has_all_pages(file, &range) == Some(true) || maps_all_pages(file, &range)
}

pub(super) fn is_evicted(file: &File, range: Range<u64>) -> bool {
    has_all_pages(file, &range) == Some(false) && !maps_all_pages(file, &range)
}

fn has_all_pages(file: &File, range: &Range<u64>) -> Option<bool> {
    if range.is_empty() {
        return Some(true);
    }
    let (start, len) = from_page_boundary(range);
    platform::cached_pages(file, start, len).map(|pages| pages >= len.div_ceil(page_size() as u64))
}

fn maps_all_pages(file: &File, range: &Range<u64>) -> bool {
    let (start, len) = from_page_boundary(range);
    map(file, start, len as usize).is_ok_and(|map| is_resident(&map))
}

/// The start and the length of the range, extended back to where its first page begins.
fn from_page_boundary(range: &Range<u64>) -> (u64, u64) {
    let start = range.start - range.start % page_size() as u64;
    (start, range.end - start)
}

/// `map` must begin on a page boundary.
pub(super) fn is_resident(map: &Mmap) -> bool {
    const PAGES: usize = 1024;
    let page = page_size();
    let mut flags = [0u8; PAGES];
    (0..map.len()).step_by(PAGES * page).all(|start| {
        let len = (map.len() - start).min(PAGES * page);
        let address = map.as_ptr().wrapping_add(start).cast_mut();
        // SAFETY: the range is mapped, and `flags` has a byte for each of its pages.
        let status = unsafe { libc::mincore(address.cast(), len, flags.as_mut_ptr().cast()) };
        status == 0 && flags[..len.div_ceil(page)].iter().all(|flag| flag & 1 == 1)
    })
}

pub(super) fn page_size() -> usize {
    // SAFETY: it takes no pointers, and POSIX requires this name to have a value.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(super) use self::platform::{
    can_map_for_writing, can_sync_file_system, forget_cached_pages, is_open_nowhere_else,
    open_cached, reserve, start_writeback, sync_file_system,
};

#[cfg(target_os = "linux")]
mod platform {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    use nix::libc;
    use nix::sys::statfs::{self, fstatfs};

    pub(super) const NO_ACCESS_TIME: libc::c_int = libc::O_NOATIME;
    pub(super) const DIRECT: libc::c_int = libc::O_DIRECT;

    /// `syncfs` reports failed writes since Linux 5.8. Stacked, user-space and network file systems
    /// need not pass it on, or its errors back. And a log may be a link to another disk, or a
    /// mount.
    pub(in crate::disk) fn can_sync_file_system(directory: &File, path: &std::path::Path) -> bool {
        let local = [statfs::EXT4_SUPER_MAGIC, XFS, statfs::BTRFS_SUPER_MAGIC];
        let device = |path: &std::path::Path| path.metadata().map(|it| it.dev()).ok();
        let own = device(path);
        let is_all_here =
            |mut all: std::fs::ReadDir| all.all(|it| it.is_ok_and(|it| device(&it.path()) == own));
        is_linux_at_least([5, 8])
            && path.read_dir().is_ok_and(is_all_here)
            && fstatfs(directory).is_ok_and(|it| local.contains(&it.filesystem_type()))
    }

    /// Always `None` before Linux 5.12, and for another user's file.
    pub(in crate::disk) fn open_cached(path: &std::path::Path) -> Option<File> {
        use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
        let how = OpenHow::new().flags(OFlag::O_RDWR | OFlag::O_CLOEXEC | OFlag::O_NOATIME);
        let how = how.resolve(ResolveFlag::from_bits_retain(libc::RESOLVE_CACHED));
        openat2(AT_FDCWD, path, how).ok().map(File::from)
    }

    /// Only then is a write lease granted. False also where the file system has no leases.
    pub(in crate::disk) fn is_open_nowhere_else(file: &File) -> bool {
        /// `libc` lacks it. It differs only on PA-RISC, which Rust does not support.
        const F_SETSIG: libc::c_int = 10;
        // SAFETY: these commands take an integer, and the descriptor is open.
        let set =
            |command, to: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, to) == 0 };
        // Whoever opens the file meanwhile has us signalled, and the usual SIGIO ends a process.
        set(F_SETSIG, libc::SIGURG)
            && set(libc::F_SETLEASE, libc::F_WRLCK)
            && set(libc::F_SETLEASE, libc::F_UNLCK)
    }

    pub(in crate::disk) fn reserve(
        file: &File,
        bytes: std::ops::Range<u64>,
    ) -> std::io::Result<()> {
        use nix::fcntl::{FallocateFlags, fallocate};
        // It reports success, and reserves nothing.
        if fstatfs(file)?.filesystem_type() == ZFS {
            return Err(std::io::ErrorKind::Unsupported.into());
        }
        let (start, len) = (bytes.start as _, (bytes.end - bytes.start) as _);
        Ok(fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, start, len)?)
    }

    /// Where an overwrite needs a new block, a full disk raises `SIGBUS`. And before Linux 6.7, a
    /// page fault that waits for a hung disk holds a lock that the whole process needs.
    pub(in crate::disk) fn can_map_for_writing(directory: std::os::fd::BorrowedFd<'_>) -> bool {
        let in_place = [statfs::EXT4_SUPER_MAGIC, XFS];
        is_linux_at_least([6, 7])
            && fstatfs(directory).is_ok_and(|it| in_place.contains(&it.filesystem_type()))
    }

    fn is_linux_at_least(version: [u32; 2]) -> bool {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        release.split(['.', '-']).map_while(|number| number.trim().parse::<u32>().ok()).ge(version)
    }

    const ZFS: statfs::FsType = statfs::FsType(0x2FC1_2FC1);
    /// `nix` lacks it on musl.
    const XFS: statfs::FsType = statfs::FsType(0x5846_5342);

    pub(in crate::disk) fn sync_file_system(directory: &File) -> std::io::Result<()> {
        nix::unistd::syncfs(directory)?;
        // Without a journal of its own, ext4 writes inodes after it has flushed the disk's cache.
        directory.sync_all()
    }

    pub(in crate::disk) fn start_writeback(file: &File, bytes: Option<std::ops::Range<u64>>) {
        // A length of 0 reaches to the end of the file.
        let (start, len) = bytes.map_or((0, 0), |it| (it.start as _, (it.end - it.start) as _));
        // Without a WAIT flag this consumes no write error: the fdatasync that follows reports it.
        // SAFETY: it takes no pointers, and the descriptor is open.
        unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) };
    }

    /// Linux keeps the pages of a failed write-back and calls them clean. Dropping them lets the
    /// next process recover from what the disk really holds.
    pub(in crate::disk) fn forget_cached_pages(file: &File, before: Option<u64>) {
        let len = before.map_or(0, |end| end as _);
        // SAFETY: it takes no pointers, and the descriptor is open.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, len, libc::POSIX_FADV_DONTNEED) };
    }

    /// What `cachestat` counts in the range, unless that call is missing (before Linux 6.5).
    pub(super) fn cached_pages(file: &File, start: u64, len: u64) -> Option<u64> {
        const CACHESTAT: libc::c_long = 451;
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            return None;
        }
        let range = [start, len];
        let mut counts = [0u64; 5];
        // SAFETY: on these architectures the number is cachestat's. It reads two u64 and writes
        // five, of which the first counts cached pages.
        let status = unsafe {
            libc::syscall(CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0)
        };
        (status == 0).then_some(counts[0])
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::fs::File;

    pub(super) const NO_ACCESS_TIME: i32 = 0;
    pub(super) const DIRECT: i32 = 0;

    pub(in crate::disk) fn can_sync_file_system(_: &File, _: &std::path::Path) -> bool {
        false
    }

    pub(in crate::disk) fn sync_file_system(_: &File) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(in crate::disk) fn reserve(_: &File, _: std::ops::Range<u64>) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(in crate::disk) fn can_map_for_writing(_: std::os::fd::BorrowedFd<'_>) -> bool {
        false
    }

    pub(in crate::disk) fn open_cached(_: &std::path::Path) -> Option<File> {
        None
    }

    pub(in crate::disk) fn is_open_nowhere_else(_: &File) -> bool {
        false
    }

    pub(in crate::disk) fn start_writeback(_: &File, _: Option<std::ops::Range<u64>>) {}

    pub(in crate::disk) fn forget_cached_pages(_: &File, _before: Option<u64>) {}

    pub(super) fn cached_pages(_: &File, _start: u64, _len: u64) -> Option<u64> {
        None
    }
}
