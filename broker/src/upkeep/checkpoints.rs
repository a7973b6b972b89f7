//! Getting written records onto the disk: tails, write-back, recovery checkpoints and the journal's trim.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use ottla_storage::{Error, Folder, IoJob};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::DirectoryUpkeep;
use crate::partitions::{IoClass, Partition};

/// An append waits in its log's tail for at most twice this long.
const TAIL_PAUSE: Duration = Duration::from_millis(500);
/// This long without a sync means that a load is over.
const QUIET: Duration = Duration::from_secs(1);
/// This many checkpoints begin together, so that they can share a sync of the whole file system.
const CHECKPOINTS_AT_ONCE: usize = 4096;
/// At a stop, one thread writes this many of them between two such syncs.
const CHECKPOINTS_PER_THREAD: usize = 1024;

impl DirectoryUpkeep {
    /// Checkpoints all logs at each interval, and in between those that ask for it. One log at a
    /// time, so that checkpoints never take much of the disk from producers.
    pub(super) async fn checkpoint(&self) -> Infallible {
        let wanted = &self.data_dir.signals.checkpoints;
        let mut next_round = Instant::now() + self.config.checkpoint_interval;
        loop {
            let is_round = next_round <= Instant::now()
                || timeout_at(next_round, wanted.grown()).await.is_err();
            let wanted = wanted.take().into_iter().filter_map(|id| self.data_dir.partition(id));
            // Such a removal is a checkpoint too.
            let wanted = wanted.filter(|partition| !partition.has_large_removal());
            let due = if is_round { self.data_dir.partitions() } else { wanted.collect() };
            for (partition, job) in due.chunks(CHECKPOINTS_AT_ONCE).flat_map(begin_checkpoints) {
                self.report(partition.run(IoClass::Background, job).await);
            }
            if is_round {
                self.report(self.on_storage(Folder::empty_journal).await);
                next_round = Instant::now() + self.config.checkpoint_interval;
            }
        }
    }

    /// Returns the first error. Some of the logs may still want a checkpoint afterwards.
    async fn checkpoint_in_bulk(&self, partitions: &[Arc<Partition>]) -> Result<(), Error> {
        let (partitions, jobs): (Vec<_>, Vec<_>) =
            begin_checkpoints(partitions).into_iter().unzip();
        let storage = self.data_dir.storage.clone();
        let run = move || storage.checkpoint_in_bulk(jobs);
        let results = self.data_dir.run(IoClass::Background, run).await;
        let finished = partitions.iter().zip(results).map(|(partition, result)| {
            result.map(|done| partition.mutate(|state| state.replica.finish(done)))
        });
        finished.fold(Ok(()), Result::and)
    }

    /// Returns the first error.
    pub(super) async fn checkpoint_for_shutdown(&self) -> Result<(), Error> {
        let mut outcome = self.on_storage(Folder::empty_journal).await;
        for some in self.data_dir.partitions().chunks(CHECKPOINTS_AT_ONCE) {
            let shares = some.chunks(CHECKPOINTS_PER_THREAD).map(|it| self.checkpoint_in_bulk(it));
            outcome = join_all(shares).await.into_iter().fold(outcome, Result::and);
            let checkpoints = stream::iter(begin_checkpoints(some))
                .map(
                    |(partition, job)| async move { partition.run(IoClass::Background, job).await },
                )
                .buffer_unordered(self.config.io_threads);
            outcome = checkpoints.fold(outcome, async |first, next| first.and(next)).await;
        }
        outcome
    }

    /// Writes the tails that fill too slowly to be written by an append.
    pub(super) async fn write_tails(&self) -> Infallible {
        loop {
            self.data_dir.signals.tails_held.take().await;
            sleep(TAIL_PAUSE).await;
            while self.data_dir.storage.tail_bytes() > 0 {
                if let Err(error) = self.on_storage(Folder::write_tails).await {
                    self.data_dir.report_write(&error);
                }
                sleep(TAIL_PAUSE).await;
            }
        }
    }

    pub(super) async fn write_back(&self) -> Infallible {
        let (started, cache_bytes) = (Instant::now(), self.config.write_cache_bytes);
        loop {
            self.data_dir.signals.much_written.notified().await;
            let (storage, now_ms) = (self.data_dir.storage.clone(), started.elapsed().as_millis());
            let write_back = move || storage.write_back(cache_bytes, now_ms as i64);
            self.data_dir.run(IoClass::Background, write_back).await;
        }
    }

    /// Once a load that has filled half the journal is over, the rest is emptied too, so that a
    /// crash leaves little to replay.
    pub(super) async fn trim_journal(&self) -> Infallible {
        let due = &self.data_dir.signals.journal_trim_due;
        let sync_rounds = || self.data_dir.sync_times.get_sample_count();
        loop {
            due.notified().await;
            loop {
                self.report(self.on_storage(Folder::trim_journal).await);
                let before = sync_rounds();
                if timeout(QUIET, due.notified()).await.is_err() && sync_rounds() == before {
                    break self.report(self.on_storage(Folder::empty_journal).await);
                }
            }
        }
    }

    async fn on_storage(&self, work: fn(&Folder) -> Result<(), Error>) -> Result<(), Error> {
        if self.data_dir.is_failed() {
            return Ok(());
        }
        let storage = self.data_dir.storage.clone();
        self.data_dir.run(IoClass::Background, move || work(&storage)).await
    }
}

fn begin_checkpoints(partitions: &[Arc<Partition>]) -> Vec<(Arc<Partition>, IoJob)> {
    let begin = |partition: &Arc<Partition>| {
        Some((partition.clone(), partition.mutate(|state| state.replica.begin_checkpoint())?))
    };
    partitions.iter().filter_map(begin).collect()
}
