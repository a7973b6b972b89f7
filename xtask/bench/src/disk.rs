//! What the disk has been given, and the housekeeping that keeps one run out of the next.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_harness::wait_for;

use crate::figure::{GIB, MIB, Sample};
use crate::threads::on_threads;

/// Runs `work`, and fills in what the device under `directory` wrote for each of `replicas`, up to
/// the end of a `sync` that follows it. Other processes' writes to that device count too.
pub(crate) fn counting_writes(
    directory: &Path,
    replicas: usize,
    work: impl FnOnce() -> Result<Sample>,
) -> Result<Sample> {
    let written = || {
        nix::unistd::sync();
        device_bytes_written(directory)
    };
    let before = written();
    let sample = work()?;
    let disk_bytes =
        written().zip(before).map(|(after, before)| (after - before) / replicas as u64);
    Ok(Sample { disk_bytes, ..sample })
}

/// `None` unless `path` is on a block device of Linux.
fn device_bytes_written(path: &Path) -> Option<u64> {
    const SECTORS_WRITTEN: usize = 6;
    let device = path.metadata().ok()?.dev();
    let (major, minor) = (device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xfff00);
    let counters = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
    Some(counters.split_whitespace().nth(SECTORS_WRITTEN)?.parse::<u64>().ok()? * 512)
}

/// Fails unless `bytes` fit under `directory`. Then writes and deletes a file: a virtual machine
/// hands free memory back to its host within seconds, and a run that had to take it again would
/// measure that.
pub(crate) fn prepare_for(directory: &Path, bytes: usize) -> Result<()> {
    let room = nix::sys::statvfs::statvfs(directory)?;
    let free = room.blocks_available() as usize * room.fragment_size() as usize;
    let needed = bytes + 2 * GIB;
    ensure!(free > needed, "this row needs {} GiB free in {}", needed / GIB, directory.display());
    let (mut file, chunk) = (tempfile::tempfile_in(directory)?, vec![1; MIB]);
    Ok((0..(2 * bytes).min(GIB) / MIB).try_for_each(|_| file.write_all(&chunk))?)
}

/// Waits until the segments under `path` are back to `bytes`, and nothing is left to write.
pub(crate) fn await_quiet(path: &Path, bytes: u64) -> Result<()> {
    // The slack is for the logs of the metadata and of the brokers, which have grown meanwhile.
    wait_for("the topic's files to go", Duration::from_secs(180), || {
        Ok((segment_bytes(path)? <= bytes + (512 << 10)).then_some(()))
    })?;
    nix::unistd::sync();
    Ok(())
}

/// Deletes all that `directory` holds, and waits until nothing is left to write.
pub(crate) fn clear(directory: &Path) -> Result<()> {
    remove_contents(directory)?;
    nix::unistd::sync();
    Ok(())
}

fn remove_contents(directory: &Path) -> Result<()> {
    // Each deletion may wait for the disk, so thousands of them go on side by side.
    const ENTRIES_PER_THREAD: usize = 500;
    let entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    let remove = |entries: &[fs::DirEntry]| {
        entries.iter().try_for_each(|entry| {
            if !entry.file_type()?.is_dir() {
                return Ok(fs::remove_file(entry.path())?);
            }
            remove_contents(&entry.path())?;
            Ok(fs::remove_dir(entry.path())?)
        })
    };
    match Vec::from_iter(entries.chunks(ENTRIES_PER_THREAD)) {
        few if few.len() <= 1 => remove(&entries),
        shares => on_threads(shares.len(), |index| remove(shares[index])).map(drop),
    }
}

/// The size of all `.log` files under `path`, which the broker may be deleting meanwhile.
pub(crate) fn segment_bytes(path: &Path) -> io::Result<u64> {
    let size = if path.is_dir() {
        fs::read_dir(path).and_then(|entries| entries.map(|e| segment_bytes(&e?.path())).sum())
    } else if path.extension().is_some_and(|extension| extension == "log") {
        path.metadata().map(|metadata| metadata.len())
    } else {
        Ok(0)
    };
    size.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(0) } else { Err(error) })
}
