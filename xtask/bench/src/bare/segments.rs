//! A file for each partition, written late and in large pieces from a tail in memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use memmap2::MmapMut;

use super::journal::{self, CHECKPOINT_BYTES, DIRECT, PAGE, aligned_buffer};
use crate::figure::MIB;

/// From this size on a direct write is the cheaper kind, and a synced batch skips the journal.
pub(super) const LARGE_BYTES: usize = 256 << 10;

pub(super) struct Segments {
    files: Vec<File>,
    tails: Vec<Mutex<Tail>>,
    /// Buffers that have been written.
    spare: Mutex<Vec<MmapMut>>,
}

/// The end of a log, which its file does not have yet.
struct Tail {
    buffer: MmapMut,
    filled: usize,
    /// Of the buffer's start, in the file.
    position: u64,
}

/// What is left to the thread that writes behind.
pub(super) enum Job {
    Write { partition: usize, buffer: MmapMut, position: u64 },
    Checkpoint,
}

impl Segments {
    pub(super) fn create(directory: &Path, partitions: usize) -> Result<Self> {
        // Together the tails hold no more than the journal takes between two checkpoints.
        let tail_bytes = (CHECKPOINT_BYTES / partitions / PAGE * PAGE).min(MIB);
        let flags = if tail_bytes >= LARGE_BYTES { DIRECT } else { 0 };
        let file = |index: usize| journal::open(&directory.join(index.to_string()), flags);
        let tail =
            |_| Ok(Tail { buffer: aligned_buffer(tail_bytes)?, filled: 0, position: 0 }.into());
        Ok(Self {
            files: (0..partitions).map(file).collect::<Result<_>>()?,
            tails: (0..partitions).map(tail).collect::<Result<_>>()?,
            spare: Mutex::default(),
        })
    }

    /// It holds a tail of each partition, and then makes writers wait.
    pub(super) fn queue(&self) -> (SyncSender<Job>, Receiver<Job>) {
        mpsc::sync_channel(self.files.len())
    }

    /// Adds `batch` to a tail, and queues that each time it is full.
    pub(super) fn append(
        &self,
        partition: usize,
        mut batch: &[u8],
        queue: &SyncSender<Job>,
    ) -> Result<()> {
        let mut tail = lock(&self.tails[partition]);
        while !batch.is_empty() {
            batch = tail.fill(batch);
            if tail.filled == tail.buffer.len() {
                let (bytes, position) = (tail.filled, tail.position);
                let next = lock(&self.spare).pop().map_or_else(|| aligned_buffer(bytes), Ok)?;
                let next = Tail { buffer: next, filled: 0, position: position + bytes as u64 };
                let buffer = std::mem::replace(&mut *tail, next).buffer;
                let queued = queue.send(Job::Write { partition, buffer, position });
                queued.ok().context("the thread that writes segments has ended")?;
            }
        }
        Ok(())
    }

    /// Writes and syncs a large `batch` at once. Its last, partial page stays in the tail, and is
    /// written again with the next.
    pub(super) fn append_synced(&self, partition: usize, mut batch: &[u8]) -> Result<()> {
        let (mut tail, file) = (lock(&self.tails[partition]), &self.files[partition]);
        while !batch.is_empty() {
            batch = tail.fill(batch);
            let (filled, whole) = (tail.filled, tail.filled / PAGE * PAGE);
            file.write_all_at(&tail.buffer[..filled.next_multiple_of(PAGE)], tail.position)?;
            tail.buffer.copy_within(whole..filled, 0);
            tail.filled -= whole;
            tail.position += whole as u64;
        }
        Ok(file.sync_data()?)
    }

    /// Does the jobs until all senders are gone.
    pub(super) fn write_behind(&self, jobs: Receiver<Job>) -> Result<()> {
        for job in jobs {
            match job {
                Job::Write { partition, buffer, position } => {
                    self.files[partition].write_all_at(&buffer, position)?;
                    lock(&self.spare).push(buffer);
                }
                #[cfg(target_os = "linux")]
                Job::Checkpoint => nix::unistd::syncfs(&self.files[0])?,
                #[cfg(not(target_os = "linux"))]
                Job::Checkpoint => self.files.iter().try_for_each(File::sync_data)?,
            }
        }
        Ok(())
    }
}

impl Tail {
    /// Takes as much of `bytes` as fits, and returns the rest.
    fn fill<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (taken, rest) = bytes.split_at(bytes.len().min(self.buffer.len() - self.filled));
        self.buffer[self.filled..][..taken.len()].copy_from_slice(taken);
        self.filled += taken.len();
        rest
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Batches that end in the middle of a page, and whose bytes all differ from their neighbours'.
    fn batches() -> Vec<Vec<u8>> {
        (0..9)
            .map(|batch| (batch..batch + 300_001_u32).map(|n| (n % 251) as u8).collect())
            .collect()
    }

    #[test]
    fn full_tails_reach_the_file_in_order() {
        let directory = tempfile::tempdir().unwrap();
        let segments = Segments::create(directory.path(), 4).unwrap();
        let (queue, jobs) = segments.queue();
        batches().iter().for_each(|batch| segments.append(1, batch, &queue).unwrap());
        drop(queue);
        segments.write_behind(jobs).unwrap();
        assert!(fs::read(directory.path().join("1")).unwrap() == batches().concat()[..2 * MIB]);
    }

    #[test]
    fn large_batches_reach_the_file_whole_and_without_gaps() {
        let directory = tempfile::tempdir().unwrap();
        let segments = Segments::create(directory.path(), 4).unwrap();
        batches().iter().for_each(|batch| segments.append_synced(1, batch).unwrap());
        assert!(fs::read(directory.path().join("1")).unwrap().starts_with(&batches().concat()));
    }
}
