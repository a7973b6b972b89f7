//! One of `log.dirs` in service: its partitions, syncer, pools and free space, and its errors.

mod damage;
mod pools;
mod route;
mod space;
mod strays;
mod syncs;
mod write_errors;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use damage::DamagedLogs;
pub(crate) use damage::{Damage, DiscardError, DiscardRequest, Discarded};
use ottla_ids::DirectoryId;
use ottla_replication::NotLeading;
use ottla_storage::{DetachedLog, Error, ErrorKind, Folder};
pub(crate) use pools::{IoClass, IoPools};
use prometheus::Histogram;
use space::FreeSpace;
pub(crate) use space::Space;
pub(super) use strays::StrayLog;
use strays::Strays;
pub(crate) use syncs::{CopySyncs, SyncerThread, Syncs};
use tokio::sync::Notify;
use tokio::time::Instant;
use write_errors::WriteErrors;

use super::admission::AdmissionCell;
use super::read::ReplyFiles;
use super::{Partition, PartitionError, PartitionId, PendingPartitions};
use crate::metrics::sync_histogram;

/// Clients retry, so a directory's errors are logged no more often than this.
const LOG_ERRORS_EVERY: Duration = Duration::from_secs(10);
/// Damage is logged at this many places of a directory between two expiries of its checks.
const MAX_DAMAGE_REPORTS: usize = 16;
/// For damage to a partition's log that healing does not reach.
pub(super) const DAMAGE_ADVICE: &str = "if another replica is sound, stop this node and move the \
    partition's directory away, and it is copied anew; otherwise restore that directory from a backup";

#[doc(alias = "log directory")]
pub(crate) struct DataDir {
    pub(crate) id: DirectoryId,
    pub(crate) storage: Folder,
    /// How long the rounds of the syncer took, in seconds.
    pub(crate) sync_times: Histogram,
    pub(crate) scrubbing: ScrubMeters,
    pub(crate) signals: UpkeepSignals,
    pub(crate) damaged_logs: DamagedLogs,
    pub(super) reply_files: ReplyFiles,
    pub(super) admission: AdmissionCell,
    /// Whether any of its logs has been [marked](Partition::mark_broken) so since the start.
    pub(super) has_broken_log: AtomicBool,
    /// Held while many bytes are being freed.
    pub(super) large_removal: tokio::sync::Mutex<()>,
    pools: IoPools,
    syncs: Syncs,
    space: FreeSpace,
    strays: Strays,
    /// Those that are open here. Weak, since each holds its directory.
    partitions: Mutex<BTreeMap<PartitionId, Weak<Partition>>>,
    /// The deleted logs that have yet to be unlinked.
    detached: Mutex<Vec<DetachedLog>>,
    /// See [`Self::may_hold_log`]. `None` until the directory has been listed.
    log_names: Mutex<Option<BTreeSet<String>>>,
    /// The bits of an `f64`. See [`Self::fullest_producer_table`].
    fullest_producer_table: AtomicU64,
    last_error_at: Mutex<Option<Instant>>,
    write_errors: Mutex<Option<WriteErrors>>,
    /// What has been logged since the checks last expired.
    reported_damage: Mutex<BTreeSet<String>>,
}

/// What the scrubber has done in a directory.
#[derive(Default)]
pub(crate) struct ScrubMeters {
    /// Since the node started.
    pub(crate) bytes: AtomicU64,
    /// In milliseconds since 1970, or 0 if no pass has ended.
    pub(crate) last_pass_ended_ms: AtomicI64,
}

/// How the rest of the node calls for a directory's upkeep between its rounds.
#[derive(Default)]
pub(crate) struct UpkeepSignals {
    /// For good, which has failed the directory, or for now, as when descriptors ran out.
    pub(crate) sync_failed: Notify,
    /// The logs that have rolled, or grown much, since their last checkpoint.
    pub(crate) checkpoints: PendingPartitions,
    /// The logs that have opened with damage which recovery could not read.
    pub(crate) rescans: PendingPartitions,
    pub(crate) journal_trim_due: Notify,
    /// Some appends may wait in memory to be written to their segments.
    pub(crate) tails_held: Flag,
    /// The directory has taken up to 32 MiB since the last signal.
    pub(crate) much_written: Notify,
    pub(crate) measurement_due: Notify,
    pub(crate) log_detached: Notify,
    pub(crate) disk_full: Notify,
}

/// A signal that costs one read while it is up, for a caller that raises it at each append.
#[derive(Default)]
pub(crate) struct Flag {
    is_up: AtomicBool,
    raised: Notify,
}

impl Flag {
    pub(crate) fn raise(&self) {
        if !self.is_up.load(Ordering::Relaxed) && !self.is_up.swap(true, Ordering::Relaxed) {
            self.raised.notify_one();
        }
    }

    /// Waits until it is up, and takes it down.
    pub(crate) async fn take(&self) {
        self.raised.notified().await;
        self.is_up.store(false, Ordering::Relaxed);
    }
}

impl DataDir {
    pub(crate) fn new(
        id: DirectoryId,
        storage: Folder,
        pools: IoPools,
        syncs: Syncs,
        reserve_bytes: u64,
    ) -> Self {
        Self {
            id,
            reply_files: ReplyFiles::new(&storage),
            storage,
            sync_times: sync_histogram(),
            scrubbing: ScrubMeters::default(),
            signals: UpkeepSignals::default(),
            damaged_logs: DamagedLogs::default(),
            syncs,
            admission: AdmissionCell::default(),
            has_broken_log: AtomicBool::new(false),
            large_removal: Default::default(),
            pools,
            space: FreeSpace::new(reserve_bytes),
            strays: Strays::default(),
            partitions: Mutex::default(),
            detached: Mutex::default(),
            log_names: Mutex::default(),
            fullest_producer_table: AtomicU64::new(0),
            last_error_at: Mutex::default(),
            write_errors: Mutex::default(),
            reported_damage: Mutex::default(),
        }
    }

    /// Runs a job that waits for this directory's disk.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        class: IoClass,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.pools.of(class).run(job).await
    }

    pub(crate) fn is_failed(&self) -> bool {
        self.storage.is_failed()
    }

    /// The failed sync that took the directory out of service, if one has.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.storage.check().err()
    }

    /// The partitions that are open here, in the order of their ids.
    pub(crate) fn partitions(&self) -> Vec<Arc<Partition>> {
        lock(&self.partitions).values().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn partition(&self, id: PartitionId) -> Option<Arc<Partition>> {
        lock(&self.partitions).get(&id)?.upgrade()
    }

    /// The first of [`Self::partitions`] that has that id or a later one.
    pub(crate) fn partition_from(&self, id: PartitionId) -> Option<Arc<Partition>> {
        lock(&self.partitions).range(id..).find_map(|(_, partition)| partition.upgrade())
    }

    pub(super) fn add_partition(&self, partition: &Arc<Partition>) {
        lock(&self.partitions).insert(partition.id(), Arc::downgrade(partition));
    }

    pub(super) fn remove_partition(&self, id: PartitionId) {
        lock(&self.partitions).remove(&id);
        self.damaged_logs.forget(id);
    }

    /// Whether it may hold a log of that name. It is known without the disk, so that work on a log
    /// in another directory never waits for this one, which may hang.
    pub(super) fn may_hold_log(&self, name: &str) -> bool {
        lock(&self.log_names).as_ref().is_none_or(|names| names.contains(name))
    }

    pub(super) fn set_log_names(&self, names: &[String]) {
        *lock(&self.log_names) = Some(names.iter().cloned().collect());
    }

    /// Call it before a log gets that name here.
    pub(super) fn note_log_name(&self, name: &str) {
        lock(&self.log_names).as_mut().map(|names| names.insert(name.to_owned()));
    }

    /// Call it once no log has that name here.
    pub(super) fn forget_log_name(&self, name: &str) {
        lock(&self.log_names).as_mut().map(|names| names.remove(name));
    }

    /// Leaves the unlinking to upkeep, so that the log's name is free at once.
    pub(super) fn unlink_later(&self, log: DetachedLog) {
        lock(&self.detached).push(log);
        self.signals.log_detached.notify_one();
    }

    pub(crate) fn take_detached_log(&self) -> Option<DetachedLog> {
        lock(&self.detached).pop()
    }

    /// The greatest share of its own limit on producers that any partition was lately seen to use.
    pub(crate) fn fullest_producer_table(&self) -> f64 {
        f64::from_bits(self.fullest_producer_table.load(Ordering::Relaxed))
    }

    pub(crate) fn set_fullest_producer_table(&self, share: f64) {
        self.fullest_producer_table.store(share.to_bits(), Ordering::Relaxed);
    }

    /// Tells the operator of a storage error, and returns what a client may hear of it.
    pub(crate) fn report(&self, error: &Error) -> PartitionError {
        match error.kind() {
            ErrorKind::OutOfRange => return PartitionError::OutOfRange,
            ErrorKind::Deleted => return NotLeading::NotLeader.into(),
            _ if self.is_failed() => self.signals.sync_failed.notify_one(),
            ErrorKind::Damaged => self.report_damage(error),
            _ => self.log_error(format_args!("{error}")),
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

    /// Has all records checked again before they are served, and damage logged again when it is
    /// met.
    pub(crate) fn expire_checks(&self) {
        self.storage.expire_checks();
        lock(&self.reported_damage).clear();
    }

    /// Logs `message`, unless the directory has lately logged another.
    pub(crate) fn log_error(&self, message: fmt::Arguments<'_>) {
        let mut last = lock(&self.last_error_at);
        if last.is_none_or(|last| last.elapsed() >= LOG_ERRORS_EVERY) {
            *last = Some(Instant::now());
            drop(last);
            tracing::error!("{message}");
        }
    }

    /// Once for each place, so that readers who retry at one neither flood the log nor hide
    /// another.
    fn report_damage(&self, error: &Error) {
        let mut reported = lock(&self.reported_damage);
        if reported.len() < MAX_DAMAGE_REPORTS && reported.insert(error.to_string()) {
            drop(reported);
            match error.damaged_offset() {
                Some(_) => tracing::warn!("{error}"),
                None => tracing::error!("{error}; {DAMAGE_ADVICE}"),
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic while a directory's state is held")
}
