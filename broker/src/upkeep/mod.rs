//! The work on logs that no request asks for: Kafka's LogManager and LogCleaner.
//!
//! Each data directory has a thread that directs its upkeep, so that a slow disk delays no other's.
//! The work itself runs on the directory's background pool. No partition has a timer or a task.

mod checkpoints;
mod cleaner;
mod healer;
mod producers;
mod rescans;
mod retention;
mod scrubber;
mod state_file;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ottla_ids::DirectoryId;
use ottla_network::{Host, Thread};
use ottla_peer::Peers;
use ottla_storage::Error;
use tokio::time::sleep;

use self::cleaner::Cleaner;
use self::healer::Healer;
use self::scrubber::Scrubber;
use crate::config::Config;
use crate::partitions::{DataDir, IoClass, Partitions};

/// Keeps a sync that cannot be made from being tried in a tight loop.
const RESYNC_PAUSE: Duration = Duration::from_millis(100);
/// How often a full directory is measured, and its retention applied.
const ROOM_CHECK_PAUSE: Duration = Duration::from_secs(1);
/// A check of cached records holds this long at most. The kernel does not tell when their pages
/// were dropped and then read back from the disk for another program.
const CHECKS_EXPIRE_EVERY: Duration = Duration::from_secs(60);

/// The upkeep of all data directories. Dropping it stops that without waiting.
#[doc(alias = "LogManager")]
pub(crate) struct Upkeep {
    directories: Vec<Arc<DirectoryUpkeep>>,
    threads: Vec<Thread>,
}

struct DirectoryUpkeep {
    data_dir: Arc<DataDir>,
    partitions: Arc<Partitions>,
    config: Arc<Config>,
    peers: Peers,
}

impl Upkeep {
    /// `fail` is called if `vital`, the directory that the node cannot do without, fails.
    pub(crate) fn start(
        host: &Host,
        config: &Arc<Config>,
        partitions: &Arc<Partitions>,
        peers: &Peers,
        vital: DirectoryId,
        fail: impl FnOnce(Error) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let mut upkeep = Self { directories: Vec::new(), threads: Vec::new() };
        for (number, data_dir) in partitions.data_dirs().iter().cloned().enumerate() {
            let (partitions, config, fail) = (partitions.clone(), config.clone(), fail.clone());
            let peers = peers.clone();
            let directory = Arc::new(DirectoryUpkeep { data_dir, partitions, config, peers });
            upkeep.directories.push(directory.clone());
            upkeep.threads.push(host.spawn(&format!("upkeep-{number}"), async move {
                match directory.run().await {
                    error if directory.data_dir.id == vital => fail(error),
                    error => tracing::error!("{error}"),
                }
                // The thread is watched for its liveness, so it must outlast its directory.
                std::future::pending().await
            })?);
        }
        Ok(upkeep)
    }

    pub(crate) fn threads(&self) -> &[Thread] {
        &self.threads
    }

    /// Jobs that are on the pools go on.
    pub(crate) async fn stop(&mut self) {
        for thread in self.threads.drain(..) {
            thread.stop().await;
        }
    }

    /// Checkpoints every log, so that the next start has nothing to recover. Returns the first
    /// error.
    pub(crate) async fn checkpoint_for_shutdown(&self) -> Result<(), Error> {
        let finish = async |directory: &Arc<DirectoryUpkeep>| {
            if !directory.data_dir.is_failed() {
                directory.unlink_detached_logs().await;
            }
            directory.checkpoint_for_shutdown().await
        };
        join_all(self.directories.iter().map(finish)).await.into_iter().collect()
    }
}

impl DirectoryUpkeep {
    /// Runs until the directory fails.
    async fn run(&self) -> Error {
        tokio::select! {
            biased;
            error = self.watch_syncs() => error,
            never = self.measure_free_space() => match never {},
            never = self.checkpoint() => match never {},
            never = self.write_tails() => match never {},
            never = self.write_back() => match never {},
            never = self.trim_journal() => match never {},
            never = self.unlink_deleted_logs() => match never {},
            never = self.expire_producers() => match never {},
            never = self.measure_producers() => match never {},
            never = self.expire_checks() => match never {},
            never = self.watch_for_room() => match never {},
            never = self.enforce_retention() => match never {},
            never = self.make_room_for_followers() => match never {},
            never = Cleaner::new(self).run() => match never {},
            never = self.rescan_healed_logs() => match never {},
            never = Scrubber::run(self) => match never {},
            never = Healer::run(self) => match never {},
        }
    }

    /// Retries the syncs that could not be made. If one has failed for good, takes all of the
    /// directory's replicas out of service.
    async fn watch_syncs(&self) -> Error {
        loop {
            if let Some(error) = self.data_dir.failure() {
                for lost in self.data_dir.partitions() {
                    lost.resign();
                    self.partitions.to_report.add(lost.id());
                }
                return error;
            }
            self.data_dir.partitions().iter().for_each(|partition| partition.retry_sync());
            sleep(RESYNC_PAUSE).await;
            self.data_dir.signals.sync_failed.notified().await;
        }
    }

    async fn measure_free_space(&self) -> Infallible {
        loop {
            self.data_dir.measure_ahead().await;
            self.data_dir.signals.measurement_due.notified().await;
        }
    }

    async fn watch_for_room(&self) -> Infallible {
        loop {
            self.data_dir.signals.disk_full.notified().await;
            sleep(ROOM_CHECK_PAUSE).await;
            if self.data_dir.is_full() {
                // Whoever lowers a topic's retention to make room should not wait for its turn.
                self.apply_retention().await;
                self.data_dir.check_for_room().await;
            }
        }
    }

    async fn expire_checks(&self) -> Infallible {
        loop {
            sleep(CHECKS_EXPIRE_EVERY).await;
            self.data_dir.expire_checks();
        }
    }

    async fn unlink_deleted_logs(&self) -> Infallible {
        loop {
            self.data_dir.signals.log_detached.notified().await;
            self.unlink_detached_logs().await;
        }
    }

    /// One log at a time, which leaves the disk to producers.
    async fn unlink_detached_logs(&self) {
        while let Some(log) = self.data_dir.take_detached_log() {
            self.report(self.data_dir.run(IoClass::Background, move || log.remove()).await);
        }
    }

    /// Nobody waits for upkeep, so its errors go to the log, and its next round tries again.
    fn report(&self, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            self.data_dir.report(&error);
        }
    }
}
