//! The chores that no request asks for. One loop serves all partitions: none has a timer or task.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ottla_storage::Error;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::cleaner::Cleaner;
use super::{DataFolder, Partition, Partitions, retention};
use crate::config::Config;

/// Keeps a sync that cannot be made from being tried in a tight loop.
const RESYNC_PAUSE: Duration = Duration::from_millis(100);
/// How often a full folder is measured, and its retention applied.
const ROOM_CHECK_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Upkeep {
    partitions: Arc<Partitions>,
    config: Arc<Config>,
    bells: Arc<Bells>,
}

/// How the rest of the node calls for upkeep between its rounds.
#[derive(Default)]
pub(crate) struct Bells {
    /// For good, which has failed its folder, or for now, as when descriptors ran out.
    pub(super) sync_failed: Notify,
    pub(super) checkpoint_wanted: Notify,
    pub(super) disk_full: Notify,
}

impl Upkeep {
    pub(crate) fn new(partitions: Arc<Partitions>, config: Arc<Config>, bells: Arc<Bells>) -> Self {
        Self { partitions, config, bells }
    }

    /// Runs until `vital`, the folder that the node cannot do without, fails.
    pub(crate) async fn run(&self, vital: &DataFolder) -> Error {
        let (partitions, config) = (&*self.partitions, &*self.config);
        tokio::select! {
            biased;
            error = self.watch_folders(vital) => error,
            never = self.checkpoint() => match never {},
            never = self.expire_producers() => match never {},
            never = self.watch_for_room() => match never {},
            never = retention::run(partitions, config.retention_check_interval) => match never {},
            never = Cleaner::new(partitions, config).run() => match never {},
        }
    }

    /// Checkpoints every log, so that the next start has nothing to recover. Returns the first error.
    pub(crate) async fn checkpoint_for_shutdown(&self) -> Result<(), Error> {
        let checkpoints = stream::iter(self.partitions.all())
            .map(|partition| async move { partition.checkpoint().await })
            .buffer_unordered(self.config.io_threads);
        checkpoints.fold(Ok(()), async |first, next| first.and(next)).await
    }

    async fn watch_folders(&self, vital: &DataFolder) -> Error {
        let mut healthy: Vec<_> = self.partitions.folders.iter().collect();
        loop {
            for folder in healthy.extract_if(.., |folder| folder.is_failed()) {
                for topic in self.partitions.topics() {
                    for (index, lost) in
                        topic.partitions().filter(|(_, it)| it.folder.id == folder.id)
                    {
                        lost.resign();
                        self.partitions.agenda.add([(topic.id(), index)]);
                    }
                }
                if let Some(error) = folder.failure().filter(|_| folder.id != vital.id) {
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
            for partition in self.partitions.all() {
                if (is_round || partition.wants_checkpoint())
                    && let Err(error) = partition.checkpoint().await
                {
                    partition.folder.report(&error);
                }
            }
            if is_round {
                next_round = Instant::now() + self.config.checkpoint_interval;
            }
        }
    }

    async fn watch_for_room(&self) -> Infallible {
        loop {
            self.bells.disk_full.notified().await;
            sleep(ROOM_CHECK_PAUSE).await;
            for folder in self.partitions.folders.iter().filter(|folder| folder.is_full()) {
                // Whoever lowers a topic's retention to make room should not wait for its turn.
                retention::apply(&self.partitions, folder).await;
                folder.check_for_room().await;
            }
        }
    }

    async fn expire_producers(&self) -> Infallible {
        let expiration_ms = self.config.producer_id_expiration.as_millis() as i64;
        loop {
            sleep(self.config.producer_id_expiration_check_interval).await;
            let idle_since_ms = self.partitions.now_ms() - expiration_ms;
            self.partitions
                .all()
                .iter()
                .for_each(|partition| partition.expire_producers(idle_since_ms));
        }
    }
}
