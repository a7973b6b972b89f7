//! The task of one shard: load, then take requests, append their records and await the commits.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use ottla_coordinator::WriteError;
use ottla_coordinator::runtime::{Loader, PendingBatch};
use ottla_ids::{LeaderEpoch, Offset, TopicId};
use ottla_protocol::{ErrorCode, Str};
use tokio::sync::{broadcast, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use super::handle::{ShardHandle, ShardRequest, ShardSlot};
use super::host::{Coordinator, ShardHost};
use super::loader::{ShardError, load};
use super::metadata::DeletedTopics;
use super::runtime::CoordinatorRuntime;
use super::timers::Timers;
use crate::health::ShardState;
use crate::partitions::{AppendOrigin, Commit, Partition, PartitionError, PartitionId};

/// How many requests may wait for a shard. Further senders wait for a place.
const QUEUED_REQUESTS: usize = 256;
const RELOAD_AFTER: Duration = Duration::from_secs(1);

/// One leader epoch of one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Leadership {
    pub(super) topic: TopicId,
    pub(super) index: i32,
    pub(super) epoch: LeaderEpoch,
}

pub(super) struct Driver<C: Coordinator> {
    pub(super) leadership: Leadership,
    pub(super) runtime: Arc<CoordinatorRuntime<C>>,
    pub(super) slot: Arc<ShardSlot<C::Machine>>,
}

impl<C: Coordinator> Driver<C> {
    /// Runs until it is dropped. After an error only the log knows which writes took effect, so the
    /// shard is loaded again.
    pub(super) async fn run(self) {
        let (topic, partition) = (C::KIND.topic, self.leadership.index);
        let id = PartitionId { topic: self.leadership.topic, index: partition };
        let watch = self.runtime.partitions.health.shards.watch(id, self.leadership.epoch);
        let mut has_failed = false;
        loop {
            let Err(error) = self.load_and_serve(|state| watch.set(state)).await;
            let has_just_gone_offline = self.slot.clear() || !has_failed;
            has_failed = true;
            match error {
                ShardError::Damaged { .. } => {
                    tracing::error!(topic, partition, "its coordinator stays offline: {error}");
                    std::future::pending().await
                }
                // The supervisor is about to stop this task.
                ShardError::Partition(PartitionError::NotLeading(_)) => {}
                _ if has_just_gone_offline => {
                    tracing::warn!(topic, partition, "its coordinator is offline: {error}")
                }
                _ => {}
            }
            sleep(RELOAD_AFTER).await;
        }
    }

    async fn load_and_serve(&self, note: impl Fn(ShardState)) -> Result<Infallible, ShardError> {
        let (Leadership { topic, index, epoch }, partitions) =
            (self.leadership, &self.runtime.partitions);
        note(ShardState::Loading);
        let partition = partitions.opened(topic, index).await?;
        let loaded = load(&partition, epoch, partitions.cpu_pool()).await;
        note(match &loaded {
            Ok(_) => ShardState::Loaded,
            Err(ShardError::Damaged { .. }) => ShardState::Unreplayable,
            Err(ShardError::Partition(PartitionError::NotLeading(_) | PartitionError::Healing)) => {
                ShardState::Loading
            }
            Err(_) => ShardState::Failed,
        });
        Ok(self.serve(loaded?, &partition).await?)
    }

    async fn serve(
        &self,
        loader: Loader<C::Machine>,
        partition: &Arc<Partition>,
    ) -> Result<Infallible, PartitionError> {
        // Before the shard starts and looks for deleted topics, so that none falls in between.
        let deletions = self.runtime.deletions.subscribe();
        let mut host = ShardHost::new(loader, &self.runtime);
        let (sender, mut requests) = mpsc::channel(QUEUED_REQUESTS);
        let leader_epoch = self.leadership.epoch;
        self.slot.fill(ShardHandle { leader_epoch, requests: sender });

        let perform = |key: Str, action| async move {
            let task = self.runtime.coordinator.perform(&key, action, leader_epoch).await;
            ShardRequest::Task(key, task)
        };
        let mut timers = Timers::new(Instant::now().into_std());
        let mut next_timer = pin!(sleep(Duration::ZERO));
        let mut deletion = pin!(next_deletion(deletions));
        let mut commits = FuturesOrdered::new();
        let mut actions = FuturesUnordered::new();
        loop {
            while let Some(batch) = host.poll_batch() {
                let appended = self.append(partition, &batch).await?.map(|(end, commit)| {
                    commits.push_back(committed(end, commit));
                    end
                });
                host.update(|shard, env| shard.on_appended(appended, env));
            }
            host.flush(&mut timers, |key, action| actions.push(perform(key, action)));
            let next_check = timers.next_check().map(Instant::from_std);
            if let Some(next_check) = next_check.filter(|&at| at != next_timer.deadline()) {
                next_timer.set(sleep_until(next_check));
            }

            // A shard that always has work must still let the others on its thread run.
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                (deleted, deletions) = &mut deletion => {
                    deletion.set(next_deletion(deletions));
                    host.update(|shard, env| C::on_topics_deleted(shard, &deleted, env));
                }
                Some(end) = commits.next() => {
                    let end = end?;
                    host.update(|shard, env| shard.on_committed(end, env));
                }
                Some(task) = actions.next() => host.handle(task),
                () = &mut next_timer, if next_check.is_some() => {}
                Some(request) = requests.recv() => host.handle(request),
            }
            // Requests that wait together share a batch. They also go before the timers, so that no
            // session ends for want of a heartbeat that has arrived.
            let now = Instant::now().into_std();
            let waiting = std::iter::from_fn(|| requests.try_recv().ok());
            waiting.take(QUEUED_REQUESTS).for_each(|request| host.handle(request));
            while let Some(key) = timers.pop_due(now) {
                host.update(|shard, env| shard.on_timer(&key, env));
            }
        }
    }

    /// Gives where the batch ends, and the wait for its commit. After the inner error the batch is
    /// certainly not in the log, and after the outer one that is unknown.
    async fn append(
        &self,
        partition: &Arc<Partition>,
        PendingBatch { batch, decided_at }: &PendingBatch,
    ) -> Result<Result<(Offset, Option<Commit>), WriteError>, PartitionError> {
        let origin = match batch.header().is_control() {
            true => {
                AppendOrigin::Marker { epoch: Some(self.leadership.epoch), decided_at: *decided_at }
            }
            false => AppendOrigin::Coordinator(self.leadership.epoch),
        };
        match partition.append(batch, origin, self.runtime.partitions.now_ms()).await {
            Ok(written) => {
                let end = written.base_offset.get() + i64::from(batch.header().record_count());
                Ok(Ok((Offset::new(end), written.commit)))
            }
            Err(PartitionError::LargerThanSegment) => Ok(Err(WriteError::TooLarge)),
            Err(
                PartitionError::DiskFull
                | PartitionError::NotEnoughReplicas
                | PartitionError::NotVerified,
            ) => Ok(Err(WriteError::Unavailable)),
            Err(error @ (PartitionError::StaleProducer(_) | PartitionError::StaleMarker)) => {
                Ok(Err(WriteError::Fenced(ErrorCode::from(error))))
            }
            Err(error) => Err(error),
        }
    }
}

async fn committed(end: Offset, commit: Option<Commit>) -> Result<Offset, PartitionError> {
    if let Some(commit) = commit {
        commit.wait().await?;
    }
    Ok(end)
}

/// Owns the receiver, so that one wait can outlast many turns of the driver's loop. Each new wait
/// takes a lock that all shards share.
async fn next_deletion(
    mut deletions: broadcast::Receiver<DeletedTopics>,
) -> (DeletedTopics, broadcast::Receiver<DeletedTopics>) {
    // The runtime keeps the channel open, so an error means that the shard has missed deletions.
    (deletions.recv().await.unwrap_or(DeletedTopics::Unknown), deletions)
}
