//! The background work that no request asks for. One loop serves all partitions: none has a timer or task.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use ottla_storage::{Error, Folder, IoJob};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::cleaner::Cleaner;
use super::{DataDir, Partition, Partitions, producers, retention};
use crate::config::Config;

/// Keeps a sync that cannot be made from being tried in a tight loop.
const RESYNC_PAUSE: Duration = Duration::from_millis(100);
/// How often a full directory is measured, and its retention applied.
const ROOM_CHECK_PAUSE: Duration = Duration::from_secs(1);
/// Unsynced appends gather for this long before they are sent to the disk.
const WRITEBACK_PAUSE: Duration = Duration::from_secs(1);
/// This long without a sync means that a load is over.
const QUIET: Duration = Duration::from_secs(1);
/// A check of cached records holds this long at most. The kernel does not tell when their pages were
/// dropped and then read back from the disk for another program.
const CHECKS_EXPIRE_EVERY: Duration = Duration::from_secs(60);
/// This many checkpoints begin together, so that they can share a sync of the whole file system.
const CHECKPOINTS_AT_ONCE: usize = 4096;

pub(crate) struct Upkeep {
    partitions: Arc<Partitions>,
    config: Arc<Config>,
    bells: Arc<Bells>,
}

/// How the rest of the node calls for upkeep between its rounds.
#[derive(Default)]
pub(crate) struct Bells {
    /// For good, which has failed its directory, or for now, as when descriptors ran out.
    pub(super) sync_failed: Notify,
    pub(super) checkpoint_wanted: Notify,
    pub(super) trim_wanted: Notify,
    /// A directory has taken up to 32 MiB since it last rang.
    pub(super) much_written: Notify,
    pub(super) debris_left: Notify,
    pub(super) disk_full: Notify,
}

impl Upkeep {
    pub(crate) fn new(partitions: Arc<Partitions>, config: Arc<Config>, bells: Arc<Bells>) -> Self {
        Self { partitions, config, bells }
    }

    /// Runs until `vital`, the directory that the node cannot do without, fails.
    pub(crate) async fn run(&self, vital: &DataDir) -> Error {
        let (partitions, config) = (&*self.partitions, &*self.config);
        tokio::select! {
            biased;
            error = self.watch_data_dirs(vital) => error,
            never = self.checkpoint() => match never {},
            never = self.write_back() => match never {},
            never = self.trim_journals() => match never {},
            never = self.clear_debris() => match never {},
            never = producers::expire(partitions, config) => match never {},
            never = producers::make_room(partitions) => match never {},
            never = self.expire_checks() => match never {},
            never = self.watch_for_room() => match never {},
            never = retention::run(partitions, config.retention_check_interval) => match never {},
            never = Cleaner::new(partitions, config).run() => match never {},
        }
    }

    /// Checkpoints every log, so that the next start has nothing to recover. Returns the first error.
    pub(crate) async fn checkpoint_for_shutdown(&self) -> Result<(), Error> {
        let mut outcome = Ok(());
        for data_dir in self.partitions.data_dirs.iter().filter(|data_dir| !data_dir.is_failed()) {
            data_dir.clear_debris().await;
            outcome = outcome.and(data_dir.tend_journal(Folder::empty_journal).await);
        }
        for some in self.partitions.all().chunks(CHECKPOINTS_AT_ONCE) {
            let checkpoints = stream::iter(begin_checkpoints(some))
                .map(|(partition, job)| async move { partition.run(job).await })
                .buffer_unordered(self.config.io_threads);
            outcome = checkpoints.fold(outcome, async |first, next| first.and(next)).await;
        }
        outcome
    }

    /// One log at a time, which keeps the disk's queue short for those who wait for a sync.
    async fn write_back(&self) -> Infallible {
        loop {
            self.bells.much_written.notified().await;
            sleep(WRITEBACK_PAUSE).await;
            for partition in self.partitions.all() {
                if let Some(job) = partition.begin_writeback()
                    && let Err(error) = partition.run(job).await
                {
                    partition.data_dir.report(&error);
                }
            }
        }
    }

    async fn expire_checks(&self) -> Infallible {
        loop {
            sleep(CHECKS_EXPIRE_EVERY).await;
            self.partitions.data_dirs.iter().for_each(|data_dir| data_dir.expire_checks());
        }
    }

    async fn clear_debris(&self) -> Infallible {
        loop {
            self.bells.debris_left.notified().await;
            join_all(self.partitions.data_dirs.iter().map(|data_dir| data_dir.clear_debris()))
                .await;
        }
    }

    /// Once a load that has filled half a journal is over, the rest is emptied too, so that a crash
    /// leaves little to replay.
    async fn trim_journals(&self) -> Infallible {
        let data_dirs = &self.partitions.data_dirs;
        let rounds = || data_dirs.iter().map(|it| it.sync_times.get_sample_count()).sum::<u64>();
        loop {
            self.bells.trim_wanted.notified().await;
            loop {
                self.tend_journals(Folder::trim_journal).await;
                let before = rounds();
                if timeout(QUIET, self.bells.trim_wanted.notified()).await.is_err()
                    && rounds() == before
                {
                    break self.tend_journals(Folder::empty_journal).await;
                }
            }
        }
    }

    async fn tend_journals(&self, work: fn(&Folder) -> Result<(), Error>) {
        let healthy = self.partitions.data_dirs.iter().filter(|data_dir| !data_dir.is_failed());
        let tend = async |data_dir: &Arc<DataDir>| {
            if let Err(error) = data_dir.tend_journal(work).await {
                data_dir.report(&error);
            }
        };
        join_all(healthy.map(tend)).await;
    }

    async fn watch_data_dirs(&self, vital: &DataDir) -> Error {
        let mut healthy: Vec<_> = self.partitions.data_dirs.iter().collect();
        loop {
            for data_dir in healthy.extract_if(.., |data_dir| data_dir.is_failed()) {
                for topic in self.partitions.topics() {
                    for (index, lost) in
                        topic.partitions().filter(|(_, it)| it.data_dir.id == data_dir.id)
                    {
                        lost.resign();
                        self.partitions.agenda.add([(topic.id(), index)]);
                    }
                }
                if let Some(error) = data_dir.failure().filter(|_| data_dir.id != vital.id) {
                    tracing::error!("{error}");
                }
            }
            if let Some(error) = vital.failure() {
                return error;
            }
            self.partitions.all().iter().for_each(Partition::resume_syncing);
            sleep(RESYNC_PAUSE).await;
            self.bells.sync_failed.notified().await;
        }
    }

    /// One log at a time, so that checkpoints never take much of the disk from producers.
    async fn checkpoint(&self) -> Infallible {
        let mut next_round = Instant::now() + self.config.checkpoint_interval;
        loop {
            let is_round = next_round <= Instant::now()
                || timeout_at(next_round, self.bells.checkpoint_wanted.notified()).await.is_err();
            let mut due = self.partitions.all();
            due.retain(|partition| is_round || partition.wants_checkpoint());
            for (partition, job) in due.chunks(CHECKPOINTS_AT_ONCE).flat_map(begin_checkpoints) {
                if let Err(error) = partition.run(job).await {
                    partition.data_dir.report(&error);
                }
            }
            if is_round {
                self.tend_journals(Folder::empty_journal).await;
                next_round = Instant::now() + self.config.checkpoint_interval;
            }
        }
    }

    async fn watch_for_room(&self) -> Infallible {
        loop {
            self.bells.disk_full.notified().await;
            sleep(ROOM_CHECK_PAUSE).await;
            for data_dir in self.partitions.data_dirs.iter().filter(|data_dir| data_dir.is_full()) {
                // Whoever lowers a topic's retention to make room should not wait for its turn.
                retention::apply(&self.partitions, data_dir).await;
                data_dir.check_for_room().await;
            }
        }
    }
}

fn begin_checkpoints(partitions: &[Arc<Partition>]) -> Vec<(Arc<Partition>, IoJob)> {
    partitions.iter().filter_map(|it| Some((it.clone(), it.begin_checkpoint()?))).collect()
}
