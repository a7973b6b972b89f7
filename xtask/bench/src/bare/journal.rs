//! A ring on the disk that is written straight from the buffers that requests arrived in.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use memmap2::MmapMut;
use nix::libc;

use crate::figure::MIB;

/// What a direct write is aligned to: in memory, in the file and in length.
pub(super) const PAGE: usize = 4096;
/// Half of the ring. While one half fills, the segments that the other covers are synced.
pub(super) const CHECKPOINT_BYTES: usize = 128 * MIB;

#[cfg(target_os = "linux")]
pub(super) const DIRECT: i32 = libc::O_DIRECT;
#[cfg(not(target_os = "linux"))]
pub(super) const DIRECT: i32 = 0;

/// Any number of threads may write at once.
pub(super) struct Journal {
    file: File,
    is_synced: bool,
    written: AtomicUsize,
}

impl Journal {
    /// One that is not synced lives in the page cache, where it survives `kill -9`.
    pub(super) fn create(directory: &Path, is_synced: bool) -> Result<Self> {
        let flags = if is_synced { DIRECT | libc::O_DSYNC } else { 0 };
        let mut file = open(&directory.join("journal"), flags)?;
        // Written out, so that no later write changes the file's metadata or needs a new page.
        let zeros = aligned_buffer(4 * MIB)?;
        (0..2 * CHECKPOINT_BYTES / zeros.len()).try_for_each(|_| file.write_all(&zeros))?;
        Ok(Self { file, is_synced, written: 0.into() })
    }

    /// Writes the first bytes of each buffer, as many as is given with it, in one call. Returns
    /// whether a checkpoint has become due.
    pub(super) fn write<'a>(
        &self,
        parts: impl Iterator<Item = (&'a MmapMut, usize)>,
    ) -> Result<bool> {
        let unit = if self.is_synced { PAGE } else { 1 };
        let parts =
            parts.map(|(buffer, bytes)| IoSlice::new(&buffer[..bytes.next_multiple_of(unit)]));
        let parts = Vec::from_iter(parts);
        let bytes = parts.iter().map(|part| part.len()).sum();
        let start = self.written.fetch_add(bytes, Ordering::Relaxed);
        let position = (start % (2 * CHECKPOINT_BYTES)).min(2 * CHECKPOINT_BYTES - bytes);
        let written = nix::sys::uio::pwritev(&self.file, &parts, position.try_into()?)?;
        ensure!(written == bytes, "the disk is full");
        Ok(self.is_synced && start % CHECKPOINT_BYTES + bytes >= CHECKPOINT_BYTES)
    }
}

/// Memory that a direct write can take as it is.
pub(super) fn aligned_buffer(bytes: usize) -> io::Result<MmapMut> {
    let buffer = MmapMut::map_anon(bytes)?;
    // The disk then gets a few long pieces of memory, and not one for each page.
    #[cfg(target_os = "linux")]
    if bytes >= MIB && Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        buffer.advise(memmap2::Advice::HugePage)?;
    }
    Ok(buffer)
}

/// Creates a file to write to, without [`DIRECT`] where the file system refuses that.
pub(super) fn open(path: &Path, flags: i32) -> Result<File> {
    let open = |flags| {
        File::options().write(true).create(true).truncate(true).custom_flags(flags).open(path)
    };
    Ok(match open(flags) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => open(flags & !DIRECT),
        opened => opened,
    }?)
}
