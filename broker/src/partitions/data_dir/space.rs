//! Keeps writes out of the space that is reserved for the metadata log.
//!
//! A measurement lets writers use a part of what is free above the reserve. Upkeep measures again
//! after each 32 MiB while they go on, so a writer waits for `statvfs` only on a disk that is
//! nearly full.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use tokio::sync::Mutex;

use super::{DataDir, IoClass};
use crate::partitions::PartitionError;

/// Free space is measured again after this many bytes, since others may be filling the disk too.
const MEASURE_EVERY_BYTES: i64 = 32 << 20;
/// Writers may overdraw by one part in this many of what they could be granted. Several data
/// directories may be on one file system, and each counts on the same free bytes.
const OVERDRAFT_PARTS: i64 = 16;

const PREALLOCATION_PARTS: u64 = 4;

/// How full a write may leave the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    /// It stays out of the reserve.
    Ordinary,
    /// It may use half of the reserve, as reading or freeing space depends on it. The other half is
    /// for the metadata log and for checkpoints.
    Reserve,
}

#[derive(Default)]
pub(super) struct FreeSpace {
    /// Kept free for the metadata log, so that a full disk can still delete topics.
    reserve_bytes: u64,
    /// How much more may be written before the next measurement is due. Negative after that.
    allowance: AtomicI64,
    /// How far below zero the allowance may go before writers must wait for that measurement.
    overdraft: AtomicI64,
    /// Measurements made side by side would each count on the same free bytes.
    measuring: Mutex<()>,
    /// The size of the last write that found no room, or 0 if there is room.
    refused_bytes: AtomicU64,
    /// Since the node started.
    claimed_bytes: AtomicU64,
}

impl FreeSpace {
    pub(super) fn new(reserve_bytes: u64) -> Self {
        Self { reserve_bytes, ..Self::default() }
    }
}

impl DataDir {
    /// Whether a write was refused for want of space, and there is still no room for it.
    pub(crate) fn is_full(&self) -> bool {
        self.space.refused_bytes.load(Ordering::Relaxed) > 0
    }

    /// Accounts for `bytes` about to be written, unless they would take more than `space` allows.
    pub(crate) async fn claim_space(
        &self,
        bytes: usize,
        space: Space,
    ) -> Result<(), PartitionError> {
        self.space.claimed_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        if self.draw_allowance(bytes) {
            return Ok(());
        }
        let _measuring = self.space.measuring.lock().await;
        if self.draw_allowance(bytes) {
            return Ok(());
        }
        let reserve = self.space.reserve_bytes;
        let floor = match space {
            Space::Ordinary => reserve,
            Space::Reserve => reserve / 2,
        };
        let free = self.measure_for(bytes as u64).await?;
        if free < floor.saturating_add(bytes as u64) {
            let path = self.storage.path();
            self.log_error(format_args!(
                "refusing writes to {path:?}: {free} bytes are free, and {reserve} are kept in reserve"
            ));
            return Err(PartitionError::DiskFull);
        }
        Ok(())
    }

    /// Renews the writers' allowance if it is used up, before they have to wait for that.
    pub(crate) async fn measure_ahead(&self) {
        let _measuring = self.space.measuring.lock().await;
        if self.space.allowance.load(Ordering::Relaxed) <= 0 && !self.is_full() {
            let _reported = self.measure(0).await;
        }
    }

    /// Finds out whether a full directory has room again, with no write there to ask.
    pub(crate) async fn check_for_room(&self) {
        let _measuring = self.space.measuring.lock().await;
        if let refused_bytes @ 1.. = self.space.refused_bytes.load(Ordering::Relaxed) {
            let _reported = self.measure_for(refused_bytes).await;
        }
    }

    /// Syncs a byte, and notes if the disk is full although no write has found that out. Blocks.
    pub(crate) fn probe(&self) {
        if self.is_failed() {
            return;
        }
        match self.storage.probe().and_then(|()| self.storage.free_bytes()) {
            Ok(free) if free <= self.space.reserve_bytes && !self.is_full() => self.note_full(1),
            Ok(_) => {}
            Err(error) => drop(self.report_write(&error)),
        }
    }

    /// Whether a truncation or a rescan has to wait for room. One that cannot store its checkpoint
    /// leaves its log out of use until the node restarts. Blocks.
    ///
    /// A disk that cannot be measured is not waited for, so that the work itself meets its error.
    pub(crate) fn is_too_full_to_rewrite(&self) -> bool {
        self.storage.free_bytes().is_ok_and(|free| free <= self.space.reserve_bytes / 4)
    }

    /// The size of the directory's file system and its free space, in bytes.
    pub(crate) async fn total_and_free_bytes(&self) -> Result<(u64, u64), PartitionError> {
        let storage = self.storage.clone();
        let measure = move || Ok((storage.total_bytes()?, storage.free_bytes()?));
        self.run(IoClass::Background, measure).await.map_err(|error| self.report(&error))
    }

    /// How much is free above the reserve. Nothing is if measuring fails, which is logged.
    pub(crate) async fn spare_bytes(&self) -> u64 {
        let measured = self.total_and_free_bytes().await;
        measured.map_or(0, |(_, free)| free.saturating_sub(self.space.reserve_bytes))
    }

    pub(super) fn claimed_bytes(&self) -> u64 {
        self.space.claimed_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn note_full(&self, bytes: u64) {
        self.space.overdraft.store(0, Ordering::Relaxed);
        self.space.allowance.store(0, Ordering::Relaxed);
        self.space.refused_bytes.store(bytes.max(1), Ordering::Relaxed);
        self.signals.disk_full.notify_one();
    }

    fn draw_allowance(&self, bytes: usize) -> bool {
        let before = self.space.allowance.fetch_sub(bytes as i64, Ordering::Relaxed);
        let left = before - bytes as i64;
        if left >= 0 {
            return true;
        }
        if before >= 0 {
            self.signals.much_written.notify_one();
            self.signals.measurement_due.notify_one();
        }
        left >= -self.space.overdraft.load(Ordering::Relaxed)
    }

    /// Gives the free space, having noted whether a write of `bytes` fits above the reserve.
    async fn measure_for(&self, bytes: u64) -> Result<u64, PartitionError> {
        let free = self.measure(bytes).await?;
        if free < self.space.reserve_bytes.saturating_add(bytes) {
            self.note_full(bytes);
        } else {
            self.space.refused_bytes.store(0, Ordering::Relaxed);
        }
        Ok(free)
    }

    /// Gives the free space, having set the allowance by what is left after `bytes` and the
    /// reserve.
    async fn measure(&self, bytes: u64) -> Result<u64, PartitionError> {
        let FreeSpace { reserve_bytes, allowance, overdraft, .. } = &self.space;
        let unspent =
            || (allowance.load(Ordering::Relaxed) + overdraft.load(Ordering::Relaxed)).max(0);
        let (storage, unspent_before) = (self.storage.clone(), unspent());
        let free = self.run(IoClass::Foreground, move || storage.free_bytes()).await;
        let free = free.map_err(|error| {
            // Writers must not go on for long without a measurement.
            overdraft.store(0, Ordering::Relaxed);
            self.report(&error)
        })?;
        // Half, because files take whole blocks, and indexes are not counted here.
        let granted = (free.saturating_sub(reserve_bytes.saturating_add(bytes)) / 2) as i64;
        // The measurement may not have seen what was claimed while it was made.
        let granted = (granted - (unspent_before - unspent())).max(0);
        // Nobody claims what segments take ahead, so it gets only a part of the other half.
        self.storage.allow_preallocation(granted as u64 / PREALLOCATION_PARTS);
        overdraft
            .store((granted - MEASURE_EVERY_BYTES).max(0) / OVERDRAFT_PARTS, Ordering::Relaxed);
        allowance.store(granted.min(MEASURE_EVERY_BYTES), Ordering::Relaxed);
        Ok(free)
    }
}
