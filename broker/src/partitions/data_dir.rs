//! One of `log.dirs` in service: its syncer, its free space and its troubles.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ottla_ids::DirectoryId;
use ottla_network::Pool;
use ottla_storage::{DetachedLog, Error, ErrorKind, Folder, Syncer};
use prometheus::Histogram;
use tokio::time::Instant;

use super::read::ReplyFiles;
use super::strays::Strays;
use super::{Bells, PartitionError};
use crate::metrics::sync_histogram;

/// Free space is measured again after this many bytes, since others may be filling the disk too.
const MEASURE_EVERY_BYTES: u64 = 32 << 20;
/// Clients retry, so a directory's trouble is logged no more often than this.
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
/// Damage is logged at this many places of a directory between two expiries of its checks.
const MAX_DAMAGE_REPORTS: usize = 16;
/// For a partition's log, not for the metadata's.
pub(super) const DAMAGE_ADVICE: &str = "if another replica is sound, stop this node and move the \
    partition's directory away, and it is copied anew; otherwise restore that directory from a backup";

/// How full a write may leave the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    /// It stays out of the reserve.
    Ordinary,
    /// It may use half of the reserve, as reading or freeing space depends on it. The other half is
    /// for the metadata log and for checkpoints.
    Reserve,
}

pub(crate) struct DataDir {
    pub(crate) id: DirectoryId,
    pub(crate) storage: Folder,
    pub(super) pool: Pool,
    pub(super) reply_files: ReplyFiles,
    pub(super) syncer: Syncer,
    /// How long the rounds of the syncer took, in seconds.
    pub(crate) sync_times: Histogram,
    pub(super) bells: Arc<Bells>,
    /// Kept free for the metadata log, so that a full disk can still delete topics.
    reserve_bytes: u64,
    /// How much more may be written before the next measurement.
    allowance: AtomicI64,
    /// Writes that measured side by side would each count on the same free bytes.
    measuring_turn: tokio::sync::Mutex<()>,
    /// The size of the last write that found no room, or 0 if there is room.
    refused_bytes: AtomicU64,
    last_complaint: Mutex<Option<Instant>>,
    /// What has been logged since the checks last expired.
    reported_damage: Mutex<BTreeSet<String>>,
    /// One for each deleted log that has yet to be unlinked.
    detached: Mutex<Vec<DetachedLog>>,
    pub(super) strays: Strays,
}

impl DataDir {
    pub(crate) fn new(
        id: DirectoryId,
        storage: Folder,
        pool: Pool,
        bells: Arc<Bells>,
        reserve_bytes: u64,
    ) -> Self {
        let (syncer, allowance, measuring_turn, refused_bytes, last_complaint) = Default::default();
        Self {
            id,
            reply_files: ReplyFiles::new(&storage),
            storage,
            pool,
            syncer,
            sync_times: sync_histogram(),
            bells,
            reserve_bytes,
            allowance,
            measuring_turn,
            refused_bytes,
            last_complaint,
            reported_damage: Mutex::default(),
            detached: Mutex::default(),
            strays: Strays::default(),
        }
    }

    pub(crate) fn is_failed(&self) -> bool {
        self.storage.is_failed()
    }

    /// The failed sync that took the directory out of service, if one has.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.storage.check().err()
    }

    /// Syncs logs as they ask for it, until [`Self::stop_syncing`]. Blocks its thread meanwhile.
    pub(crate) async fn run_syncer(self: Arc<Self>) {
        while let Some(round) = self.syncer.next_round().await {
            // Free on a thread of its own. In a simulation, it lets writes land during a round.
            tokio::task::yield_now().await;
            let started = Instant::now();
            let synced = round.sync();
            self.sync_times.observe(started.elapsed().as_secs_f64());
            synced.publish();
            if self.storage.journal_wants_trim() {
                self.bells.trim_wanted.notify_one();
            }
        }
    }

    /// Leaves the unlinking to upkeep, so that no change of leadership waits behind it.
    pub(super) fn discard(&self, detached: DetachedLog) {
        self.detached.lock().expect("no panic while listing detached logs").push(detached);
        self.bells.debris_left.notify_one();
    }

    /// One log at a time, which leaves the disk to producers.
    pub(super) async fn clear_debris(&self) {
        let next = || self.detached.lock().expect("no panic while listing detached logs").pop();
        while let Some(detached) = next() {
            if let Err(error) = self.pool.run(move || detached.remove()).await {
                self.report(&error);
            }
        }
    }

    /// Does work on the journal that blocks.
    pub(super) async fn tend_journal(
        &self,
        work: fn(&Folder) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let storage = self.storage.clone();
        self.pool.run(move || work(&storage)).await
    }

    pub(crate) fn stop_syncing(&self) {
        self.syncer.close();
    }

    /// Whether a write was refused for want of space, and there is still no room for it.
    pub(crate) fn is_full(&self) -> bool {
        self.refused_bytes.load(Ordering::Relaxed) > 0
    }

    /// Accounts for `bytes` about to be written, unless they would take more than `space` allows.
    pub(super) async fn claim_space(
        &self,
        bytes: usize,
        space: Space,
    ) -> Result<(), PartitionError> {
        if self.draw_allowance(bytes) {
            return Ok(());
        }
        let _turn = self.measuring_turn.lock().await;
        if self.draw_allowance(bytes) {
            return Ok(());
        }
        self.bells.much_written.notify_one();
        let floor = match space {
            Space::Ordinary => self.reserve_bytes,
            Space::Reserve => self.reserve_bytes / 2,
        };
        let free = self.measure(bytes as u64).await?;
        if free < floor.saturating_add(bytes as u64) {
            let (path, reserve) = (self.storage.path(), self.reserve_bytes);
            self.complain(format_args!(
                "refusing writes to {path:?}: {free} bytes are free, and {reserve} are kept in reserve"
            ));
            return Err(PartitionError::DiskFull);
        }
        Ok(())
    }

    /// Finds out whether a full directory has room again, with no write there to ask.
    pub(super) async fn check_for_room(&self) {
        let _turn = self.measuring_turn.lock().await;
        let refused_bytes = self.refused_bytes.load(Ordering::Relaxed);
        if refused_bytes > 0 {
            let _reported = self.measure(refused_bytes).await;
        }
    }

    fn draw_allowance(&self, bytes: usize) -> bool {
        self.allowance.fetch_sub(bytes as i64, Ordering::Relaxed) >= bytes as i64
    }

    /// Gives the free space, having noted what it leaves after `bytes` and the reserve.
    async fn measure(&self, bytes: u64) -> Result<u64, PartitionError> {
        let storage = self.storage.clone();
        let free = self.pool.run(move || storage.free_bytes()).await;
        let free = free.map_err(|error| self.report(&error))?;
        let Some(spare) = free.checked_sub(self.reserve_bytes.saturating_add(bytes)) else {
            self.note_full(bytes);
            return Ok(free);
        };
        // Half, because files take whole blocks, and indexes are not counted here.
        self.allowance.store((spare / 2).min(MEASURE_EVERY_BYTES) as i64, Ordering::Relaxed);
        self.refused_bytes.store(0, Ordering::Relaxed);
        Ok(free)
    }

    fn note_full(&self, bytes: u64) {
        self.allowance.store(0, Ordering::Relaxed);
        self.refused_bytes.store(bytes.max(1), Ordering::Relaxed);
        self.bells.disk_full.notify_one();
    }

    /// Tells the operator of a storage error, and returns what a client may hear of it.
    pub(super) fn report(&self, error: &Error) -> PartitionError {
        match error.kind() {
            ErrorKind::OutOfRange => return PartitionError::OutOfRange,
            ErrorKind::Deleted => return ottla_replication::NotLeading::NotLeader.into(),
            _ if self.is_failed() => self.bells.sync_failed.notify_one(),
            ErrorKind::Damaged => self.report_damage(error),
            _ => self.complain(format_args!("{error}")),
        }
        match error.kind() {
            ErrorKind::Full => {
                self.note_full(1);
                PartitionError::DiskFull
            }
            ErrorKind::Damaged => PartitionError::Damaged,
            _ => PartitionError::Storage,
        }
    }

    /// Once for each place, so that readers who retry at one neither flood the log nor hide another.
    fn report_damage(&self, error: &Error) {
        let mut reported = self.reported_damage.lock().expect("no panic while listing damage");
        if reported.len() < MAX_DAMAGE_REPORTS && reported.insert(error.to_string()) {
            drop(reported);
            tracing::error!("{error}; {DAMAGE_ADVICE}");
        }
    }

    /// Has all records checked again before they are served, and damage logged again when it is met.
    pub(super) fn expire_checks(&self) {
        self.storage.expire_checks();
        self.reported_damage.lock().expect("no panic while listing damage").clear();
    }

    pub(super) fn complain(&self, message: std::fmt::Arguments<'_>) {
        let mut last = self.last_complaint.lock().expect("no panic while complaining");
        if last.is_none_or(|last| last.elapsed() >= COMPLAIN_EVERY) {
            *last = Some(Instant::now());
            drop(last);
            tracing::error!("{message}");
        }
    }
}
