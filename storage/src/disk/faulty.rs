//! The real file system, with faults that a test switches on and off.

use std::fs;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use nix::errno::Errno;

use super::{Backend, Disk};
use crate::{POISONED, lock};

/// A full disk still takes the writes that end within the blocks that a file has.
const BLOCK_BYTES: u64 = 4096;

/// The controls of a real disk that fills up, hangs or slows down on demand, for tests. Clones
/// control the same one.
///
/// The faults need no privileges, and reach only what is opened through [`Self::disk`].
#[derive(Clone, Debug, Default)]
pub struct FaultyDisk(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    faults: Mutex<Faults>,
    changed: Condvar,
}

#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    is_full: bool,
    is_hung: bool,
    sync_delay: Duration,
    /// How many [`NoWaiting`] exist.
    waivers: usize,
}

/// While it lives, its disk neither hangs nor is slow. See [`FaultyDisk::without_waiting`].
#[derive(Debug)]
#[must_use = "the disk waits again when this is dropped"]
pub struct NoWaiting(FaultyDisk);

impl FaultyDisk {
    /// A disk with no fault yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The operating system's file system, subject to these faults.
    pub fn disk(&self) -> Disk {
        Disk(Backend::Real(Injected(Some(self.clone()))))
    }

    /// Acts as if another program took every free block: there is no free space, and a write or a
    /// new directory that needs a block fails with `ENOSPC`.
    pub fn fill(&self) {
        self.change(|faults| faults.is_full = true);
    }

    /// Acts as `fsfreeze` does: each call that changes or syncs anything blocks its thread, and
    /// reads go on.
    pub fn hang(&self) {
        self.change(|faults| faults.is_hung = true);
    }

    /// Makes each sync take `delay` longer.
    pub fn slow(&self, delay: Duration) {
        self.change(|faults| faults.sync_delay = delay);
    }

    /// Ends every fault. The calls that were waiting go ahead.
    pub fn heal(&self) {
        self.change(|faults| *faults = Faults { waivers: faults.waivers, ..Faults::default() });
    }

    /// Whether it is full, hung or slow.
    pub fn has_fault(&self) -> bool {
        let faults = self.faults();
        faults.is_full || faults.is_hung || !faults.sync_delay.is_zero()
    }

    /// Suspends hanging and slowness, so that the threads that use the disk can be joined.
    pub fn without_waiting(&self) -> NoWaiting {
        self.change(|faults| faults.waivers += 1);
        NoWaiting(self.clone())
    }

    fn change(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.faults());
        self.0.changed.notify_all();
    }

    fn faults(&self) -> MutexGuard<'_, Faults> {
        lock(&self.0.faults)
    }

    fn wait_while_hung(&self) -> MutexGuard<'_, Faults> {
        let is_hung = |faults: &mut Faults| faults.is_hung && faults.waivers == 0;
        self.0.changed.wait_while(self.faults(), is_hung).expect(POISONED)
    }
}

impl Drop for NoWaiting {
    fn drop(&mut self) {
        self.0.change(|faults| faults.waivers -= 1);
    }
}

/// The faults that the system calls of a real disk pass through. Outside tests there are none.
#[derive(Clone, Debug, Default)]
pub(super) struct Injected(Option<FaultyDisk>);

impl Injected {
    pub(super) fn is_full(&self) -> bool {
        self.0.as_ref().is_some_and(|disk| disk.faults().is_full)
    }

    /// Makes a call that changes the file system and needs no free block.
    pub(super) fn change<T>(&self, call: impl FnOnce() -> T) -> T {
        if let Some(disk) = &self.0 {
            drop(disk.wait_while_hung());
        }
        call()
    }

    /// Makes a call that needs a free block.
    pub(super) fn allocate<T>(&self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.change(|| if self.is_full() { Err(Errno::ENOSPC.into()) } else { call() })
    }

    pub(super) fn sync<T>(&self, call: impl FnOnce() -> T) -> T {
        if let Some(disk) = &self.0 {
            let faults = disk.wait_while_hung();
            let delay = faults.sync_delay;
            let is_slow = |it: &mut Faults| !it.sync_delay.is_zero() && it.waivers == 0;
            drop(disk.0.changed.wait_timeout_while(faults, delay, is_slow).expect(POISONED));
        }
        call()
    }

    pub(super) fn file(&self, file: fs::File) -> RealFile {
        RealFile { file, faults: self.clone() }
    }
}

/// An open file or directory of a real disk.
#[derive(Debug)]
pub(crate) struct RealFile {
    file: fs::File,
    pub(super) faults: Injected,
}

impl RealFile {
    /// Makes a call that writes up to the position that `end` gives.
    pub(super) fn write_up_to<T>(
        &self,
        end: impl FnOnce() -> u64,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.faults.change(|| {
            let allocated =
                |it: fs::Metadata| it.len().next_multiple_of(BLOCK_BYTES).max(it.blocks() * 512);
            if self.faults.is_full() && end() > allocated(self.metadata()?) {
                return Err(Errno::ENOSPC.into());
            }
            call()
        })
    }
}

impl Deref for RealFile {
    type Target = fs::File;

    fn deref(&self) -> &fs::File {
        &self.file
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use std::sync::mpsc;
    use std::time::Instant;

    use super::*;
    use crate::disk::Mode;

    #[test]
    fn a_full_disk_takes_only_writes_that_need_no_new_block() {
        let (directory, faulty) = (tempfile::tempdir().unwrap(), FaultyDisk::new());
        let (disk, path) = (faulty.disk(), directory.path());
        let file = disk.open(&path.join("file"), Mode::Create).unwrap();
        file.write_all_at([b"first"], 0).unwrap();

        faulty.fill();
        assert_eq!(disk.free_bytes(path).unwrap(), 0);
        file.write_all_at([b"last"], BLOCK_BYTES - 4).unwrap();
        let error = file.write_all_at([b"more"], BLOCK_BYTES).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        assert!(disk.create_dir(&path.join("log")).is_err());

        faulty.heal();
        assert_ne!(disk.free_bytes(path).unwrap(), 0);
        file.write_all_at([b"more"], BLOCK_BYTES).unwrap();
    }

    #[test]
    fn a_hung_disk_serves_reads_and_holds_changes_until_it_may_not_wait() {
        let (directory, faulty) = (tempfile::tempdir().unwrap(), FaultyDisk::new());
        let (disk, path) = (faulty.disk(), |name| directory.path().join(name));
        let file = disk.open(&path("file"), Mode::Create).unwrap();
        file.write_all_at([b"a"], 0).unwrap();
        let changes: [&(dyn Fn() -> io::Result<()> + Sync); 4] = [
            &|| file.write_all_at([b"b"], 1),
            &|| file.sync_data(),
            &|| disk.open(&path("new"), Mode::Create).map(drop),
            &|| disk.rename(&path("file"), &path("renamed")),
        ];

        faulty.hang();
        let (done, outcomes) = mpsc::channel();
        std::thread::scope(|scope| {
            for change in changes {
                scope.spawn(|| done.send(change()).unwrap());
            }
            let early = outcomes.recv_timeout(Duration::from_millis(50));
            let read = file.read_exact_at(&mut [0], 0);
            let _no_waiting = faulty.without_waiting();
            assert!(early.is_err() && read.is_ok(), "{early:?}, {read:?}");
            outcomes.iter().take(changes.len()).for_each(Result::unwrap);
        });
    }

    #[test]
    fn a_slow_disk_delays_a_sync() {
        let (directory, faulty) = (tempfile::tempdir().unwrap(), FaultyDisk::new());
        let file = faulty.disk().open(&directory.path().join("file"), Mode::Create).unwrap();
        let (delay, started) = (Duration::from_millis(50), Instant::now());
        faulty.slow(delay);
        file.sync_data().unwrap();
        assert!(started.elapsed() >= delay);
    }
}
