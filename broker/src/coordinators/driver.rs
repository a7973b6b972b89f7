//! The life of one shard: load, then take requests, append their records and report the commits.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use ottla_coordinator::WriteError;
use ottla_network::WaitList;
use ottla_protocol::ErrorCode;
use ottla_record::{Offset, ValidBatch};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::alarms::Alarms;
use super::door::Door;
use super::load::{Fault, load};
use super::{Machine, Term};
use crate::partitions::{AppendOrigin, Commit, Partition, PartitionError, Partitions};

/// How many requests may wait for a shard. Further senders wait for a place.
const MAILBOX_LEN: usize = 256;
const RELOAD_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Driver<M: Machine> {
    pub(super) term: Term,
    pub(super) partitions: Arc<Partitions>,
    pub(super) shared: Arc<M::Shared>,
    pub(super) door: Arc<Door<M>>,
    /// The position in the metadata log by which the latest deletion of a topic had happened.
    pub(super) deletions: WaitList,
}

impl<M: Machine> Driver<M> {
    /// Runs until it is dropped. After a fault only the log knows which writes took effect, so the
    /// shard starts over from there.
    pub(super) async fn run(self) {
        let (topic, partition) = (M::TOPIC, self.term.index);
        let mut is_known_offline = false;
        loop {
            let Err(fault) = self.load_and_serve().await;
            let is_news = self.door.shut() || !is_known_offline;
            is_known_offline = true;
            match fault {
                Fault::Damaged { .. } | Fault::Partition(PartitionError::Damaged) => {
                    tracing::error!(topic, partition, "its coordinator stays offline: {fault}");
                    std::future::pending().await
                }
                Fault::Partition(PartitionError::NotLeading(_)) => {}
                _ if is_news => {
                    tracing::warn!(topic, partition, "its coordinator is offline: {fault}")
                }
                _ => {}
            }
            sleep(RELOAD_AFTER).await;
        }
    }

    async fn load_and_serve(&self) -> Result<Infallible, Fault> {
        let partition = self.partitions.opened(self.term.topic, self.term.index).await?;
        let loader = load::<M>(&partition, self.term.epoch, self.partitions.cpu_pool()).await?;
        // Starting removes what belongs to topics that are gone by now.
        let pruned = self.partitions.position();
        let machine = M::start(loader, self.term.epoch, self.shared.clone());
        let (mailbox, requests) = mpsc::channel(MAILBOX_LEN);
        self.door.open(mailbox);
        Ok(self.serve(machine, &partition, requests, pruned).await?)
    }

    async fn serve(
        &self,
        mut machine: M,
        partition: &Arc<Partition>,
        mut requests: mpsc::Receiver<M::Request>,
        pruned: u64,
    ) -> Result<Infallible, PartitionError> {
        let mut alarms = Alarms::new(Instant::now().into_std());
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut deletion = self.deletions.watch(pruned as i64 + 1);
        let mut commits = FuturesOrdered::new();
        let mut errands = FuturesUnordered::new();
        loop {
            while let Some((batch, decided_at)) = machine.poll_batch() {
                match self.append(partition, &batch, decided_at).await? {
                    Ok((end, commit)) => {
                        machine.appended(Ok(end));
                        commits.push_back(committed(end, commit));
                    }
                    Err(refusal) => machine.appended(Err(refusal)),
                }
            }
            machine.flush(|key, deadline| alarms.set(key, deadline));
            errands.extend(std::iter::from_fn(|| machine.poll_errand()));
            let next_check = alarms.next_check().map(Instant::from_std);
            if let Some(next_check) = next_check.filter(|&at| at != timer.deadline()) {
                timer.set(sleep_until(next_check));
            }

            // A shard that always has work must still let the others run.
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                Ok(()) = &mut deletion => {
                    deletion = self.deletions.watch(self.partitions.position() as i64 + 1);
                    machine.forget_deleted_topics();
                }
                Some(end) = commits.next() => machine.committed(end?),
                Some(done) = errands.next() => machine.handle(done),
                () = &mut timer, if next_check.is_some() => {}
                Some(request) = requests.recv() => machine.handle(request),
            }
            // Requests that wait together share a batch. They also go before the alarms, so that no
            // session ends for a heartbeat that has arrived.
            let now = Instant::now().into_std();
            let waiting = std::iter::from_fn(|| requests.try_recv().ok());
            waiting.take(MAILBOX_LEN).for_each(|request| machine.handle(request));
            while let Some(key) = alarms.pop_due(now) {
                machine.wake(&key);
            }
        }
    }

    /// The outer error leaves it open whether the batch is in the log.
    async fn append(
        &self,
        partition: &Arc<Partition>,
        batch: &ValidBatch,
        decided_at: Option<Offset>,
    ) -> Result<Result<(Offset, Option<Commit>), WriteError>, PartitionError> {
        let origin = match batch.header().is_control() {
            true => AppendOrigin::Marker { epoch: Some(self.term.epoch), decided_at },
            false => AppendOrigin::Coordinator(self.term.epoch),
        };
        match partition.append(batch, origin, self.partitions.now_ms()).await {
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
