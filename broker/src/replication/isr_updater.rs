//! Tells the controller about this node's replicas: which ISRs should shrink or expand (Kafka's
//! AlterPartition), where a log ends, and which logs are lost. Each of those is safe to say twice,
//! so it is said until the metadata shows it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ottla_controller::{IsrChange, LogReport, PartitionUpdates, ShortLeader};
use ottla_ids::{BrokerEpoch, NodeId};
use ottla_replication::Proposal;
use tokio::time::{Instant, sleep, sleep_until};

use super::may_join_isr;
use crate::config::Config;
use crate::partitions::{HostedTopic, IoClass, LastRun, Partition, PartitionId, Partitions};
use crate::{health, milestone};
use ottla_quorum::{Quorum, QuorumError};

const LAG_CHECKS_PER_LIMIT: u32 = 8;
/// What comes up within this time of a round shares the next.
const ROUND_PAUSE: Duration = Duration::from_millis(10);
/// Before saying again what had no effect, if the metadata does not change sooner.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const LOSS_CHECK_PAUSE: Duration = Duration::from_secs(1);

#[doc(alias = "AlterPartitionManager")]
pub(crate) struct IsrUpdater {
    partitions: Arc<Partitions>,
    quorum: Quorum,
    node: NodeId,
    broker_epoch: BrokerEpoch,
    max_lag: Duration,
    /// For the last followers of an ISR: long enough for the controller to hear of broken links.
    max_lag_of_all: Duration,
    /// The logs that this start found to be older copies.
    stale: BTreeSet<PartitionId>,
}

impl IsrUpdater {
    /// Call it once the logs are open.
    pub(crate) fn new(
        partitions: Arc<Partitions>,
        config: &Config,
        quorum: Quorum,
        broker_epoch: BrokerEpoch,
        last_run: &LastRun,
    ) -> Self {
        Self {
            stale: partitions.check_log_ends(last_run).into_iter().collect(),
            partitions,
            quorum,
            node: config.node_id,
            broker_epoch,
            max_lag: config.replica_lag_time_max,
            max_lag_of_all: config.replica_lag_time_max.max(3 * health::patience(config)),
        }
    }

    /// Returns once the controller knows which logs did not open, or are older copies. Until then
    /// the node must not be unfenced, or such a replica could be elected for records that it lacks.
    pub(crate) async fn report_recovery(&self) -> Result<(), QuorumError> {
        if !self.stale.is_empty() {
            let partitions = self.stale.len();
            tracing::warn!(partitions, "logs are older copies, and leave the ISR and the ELR");
            tracing::debug!(milestone = milestone::STALE_LOGS);
        }
        if self.is_metadata_older_than_logs() {
            self.quorum.skip_producer_ids().await?;
        }
        let report = async || {
            let abandoned = self.stale.iter().map(|id| (id.topic, id.index as usize)).collect();
            self.send(PartitionUpdates { abandoned, ..PartitionUpdates::default() }).await?;
            self.partitions.report_strays(&self.quorum, self.node).await?;
            self.round().await
        };
        while let Err(error) = report().await {
            tracing::debug!("the controller was not reached: {error}");
            tokio::select! {
                biased;
                error = self.quorum.failed() => return Err(error),
                () = sleep(RETRY_PAUSE) => {}
            }
        }
        Ok(())
    }

    pub(crate) async fn run(&self) -> Infallible {
        tokio::select! {
            biased;
            never = self.check_lag() => never,
            never = self.send_updates() => never,
            never = self.report_strays() => never,
            never = self.clear_losses() => never,
        }
    }

    /// Until each older copy in a directory has followed or led, the next start must know of it too.
    async fn clear_losses(&self) -> Infallible {
        let is_uncompared = |partition: &Arc<Partition>| {
            self.stale.contains(&partition.id())
                && partition.try_mutate(|state| state.replica.may_be_older_copy()) != Some(false)
        };
        let mut waiting = self.partitions.data_dirs().to_vec();
        while !waiting.is_empty() {
            sleep(LOSS_CHECK_PAUSE).await;
            for data_dir in std::mem::take(&mut waiting) {
                let storage = data_dir.storage.clone();
                if data_dir.partitions().iter().any(is_uncompared) {
                    waiting.push(data_dir);
                } else if let Err(error) =
                    data_dir.run(IoClass::Background, move || storage.clear_loss()).await
                {
                    data_dir.report(&error);
                }
            }
        }
        std::future::pending().await
    }

    /// Such metadata would give out producer ids again, and a new producer's first batches would be
    /// taken for retries of the old one's.
    fn is_metadata_older_than_logs(&self) -> bool {
        let next_id = self.quorum.image().next_producer_id();
        let has_later_producer = |partition: &Partition| {
            partition
                .inspect(|state| state.replica.log().producers().any(|it| it.id.get() >= next_id))
        };
        let is_newer = |topic: &Arc<HostedTopic>| {
            let mut indexes = 0..topic.metadata().partitions().len() as i32;
            indexes.any(|index| topic.epoch_ahead_of_metadata(index).is_some())
                || topic.partitions().any(|(_, partition)| has_later_producer(partition))
        };
        self.partitions.strays().iter().any(|log| log.stray.is_whole)
            || self.partitions.topics().iter().any(is_newer)
    }

    async fn report_strays(&self) -> Infallible {
        loop {
            self.partitions.strays_changed().await;
            while let Err(error) = self.partitions.report_strays(&self.quorum, self.node).await {
                tracing::debug!("the controller was not reached: {error}");
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Finds the followers that have passed `replica.lag.time.max.ms`.
    async fn check_lag(&self) -> Infallible {
        let interval = (self.max_lag / LAG_CHECKS_PER_LIMIT).max(ROUND_PAUSE);
        loop {
            sleep(interval).await;
            let now = Instant::now().into_std();
            let all = self.partitions.data_dirs().iter().flat_map(|data_dir| data_dir.partitions());
            for partition in all.filter(|partition| partition.is_leading()) {
                let wants_isr_change = partition.try_mutate(|state| {
                    state.replica.check_lag(now, self.max_lag);
                    state.replica.spare_last_followers(now, self.max_lag_of_all);
                    state.replica.wants_isr_change()
                });
                if wants_isr_change == Some(true) {
                    self.partitions.to_report.add(partition.id());
                }
            }
        }
    }

    async fn send_updates(&self) -> Infallible {
        let pending = &self.partitions.to_report;
        loop {
            let changed = self.partitions.next_change();
            match self.round().await {
                // Until the partitions have the outcome, they would only repeat themselves.
                Ok(()) => drop(self.partitions.reconciled(self.quorum.position()).await),
                Err(error) => tracing::debug!("the controller was not reached: {error}"),
            }
            let (is_unfinished, retry_at) = (!pending.is_empty(), Instant::now() + RETRY_PAUSE);
            sleep(ROUND_PAUSE).await;
            tokio::select! {
                biased;
                () = pending.grown() => {}
                _ = changed, if is_unfinished => {}
                () = sleep_until(retry_at), if is_unfinished => {}
            }
        }
    }

    /// Says all that there is to say. A partition stays pending until nothing is left.
    async fn round(&self) -> Result<(), QuorumError> {
        let (mut pending, mut updates) =
            (self.partitions.to_report.take(), PartitionUpdates::default());
        pending.retain(|&id| {
            let topic = self.partitions.by_id(id.topic);
            topic.is_some_and(|topic| self.collect(&topic, id, &mut updates))
        });
        self.partitions.to_report.put_back(pending);
        self.send(updates).await
    }

    async fn send(&self, updates: PartitionUpdates) -> Result<(), QuorumError> {
        self.quorum.update_partitions(self.broker_epoch, updates).await
    }

    /// Adds what there is to say of a partition, and returns whether it must be looked at again.
    fn collect(&self, hosted: &HostedTopic, id: PartitionId, out: &mut PartitionUpdates) -> bool {
        let (topic, index) = (id.topic, id.index as usize);
        let assigned = &hosted.metadata().partitions()[index];
        if hosted.is_offline(id.index) {
            // Nobody can take over from a sole replica, and as its leader it can say what is wrong.
            let is_unreported =
                assigned.replicas().len() > 1 && !assigned.offline().contains(&self.node);
            if is_unreported {
                out.abandoned.push((topic, index));
            }
            let Some(last_epoch) = hosted.epoch_ahead_of_metadata(id.index) else {
                return is_unreported;
            };
            tracing::debug!(milestone = milestone::LEADER_EPOCHS_ADVANCED);
            out.ahead.push((topic, index, last_epoch));
            return true;
        }
        // A log that is opening becomes pending again once it has opened.
        let Ok(partition) = hosted.partition(id.index) else { return false };
        let is_unfinished = partition.try_mutate(|state| {
            if let Some(leader_epoch) = state.short_leader.take() {
                out.short_leaders.push(ShortLeader { topic, index, leader_epoch });
            }
            let replica = &mut state.replica;
            if assigned.awaits_log_from(self.node) {
                if !replica.log().is_lent() {
                    out.reports.push(LogReport {
                        topic,
                        index,
                        leader_epoch: assigned.leader_epoch(),
                        last_epoch: replica.log().last_epoch(),
                        end: replica.log().end_offset(),
                        is_stale: self.stale.contains(&id) && replica.may_be_older_copy(),
                    });
                }
                return true;
            }
            let proposal =
                replica.propose(|node, epoch| may_join_isr(&self.partitions, id, node, epoch));
            out.isr_changes.extend(proposal.map(|proposal| isr_change(id, proposal)));
            replica.wants_isr_change()
        });
        is_unfinished.unwrap_or(true)
    }
}

fn isr_change(id: PartitionId, proposal: Proposal) -> IsrChange {
    let Proposal { leader_epoch, partition_epoch, staying, joining } = proposal;
    if !joining.is_empty() {
        tracing::debug!(milestone = milestone::ISR_GROWTH_REQUESTS);
    }
    // The controller checks the broker epochs of new members only.
    let staying = staying.into_iter().map(|node| (node, BrokerEpoch::default()));
    let isr = staying.chain(joining).collect();
    IsrChange { topic: id.topic, index: id.index as usize, leader_epoch, partition_epoch, isr }
}
