//! Speaks to the controller for this node's replicas: who is in sync, where a log ends, and which
//! logs are lost. Each of those is safe to say twice, so it is said until the metadata shows it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ottla_controller::{Decision, Image, IsrChange, LogReport, ShortLeader};
use ottla_ids::{BrokerEpoch, NodeId, TopicId};
use ottla_replication::LeaderEpoch;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::topic::Slot;
use super::{HostedTopic, Key, LastRun, Partitions};
use crate::config::Config;
use ottla_quorum::{Quorum, QuorumError};

const LAG_CHECKS_PER_LIMIT: u32 = 8;
/// Keeps a command far below the size of one entry of the metadata log.
const MAX_PARTITIONS_PER_COMMAND: usize = 10_000;
/// What comes up within this time of a round shares the next.
const ROUND_PAUSE: Duration = Duration::from_millis(10);
/// Before saying again what had no effect, if the metadata does not change sooner.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The partitions about which there may be something to say.
#[derive(Default)]
pub(super) struct Agenda {
    keys: Mutex<BTreeSet<Key>>,
    grown: Notify,
}

pub(crate) struct Liaison {
    partitions: Arc<Partitions>,
    quorum: Quorum,
    node: NodeId,
    epoch: BrokerEpoch,
    max_lag: Duration,
    /// The logs that this run found to be older copies.
    stale: BTreeSet<Key>,
}

#[derive(Default)]
struct Business {
    abandoned: Vec<(TopicId, usize)>,
    ahead: Vec<(TopicId, usize, LeaderEpoch)>,
    reports: Vec<LogReport>,
    short_leaders: Vec<ShortLeader>,
    changes: Vec<IsrChange>,
}

impl Agenda {
    pub(super) fn add(&self, keys: impl IntoIterator<Item = Key>) {
        let mut known = self.lock();
        let before = known.len();
        known.extend(keys);
        let has_grown = known.len() > before;
        drop(known);
        if has_grown {
            self.grown.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<Key>> {
        self.keys.lock().expect("no panic while the agenda is held")
    }
}

impl Liaison {
    pub(crate) fn new(
        partitions: Arc<Partitions>,
        config: &Config,
        quorum: Quorum,
        epoch: BrokerEpoch,
        last_run: &LastRun,
    ) -> Self {
        Self {
            stale: partitions.check_log_ends(last_run).into_iter().collect(),
            partitions,
            quorum,
            node: config.node_id,
            epoch,
            max_lag: config.replica_lag_time_max,
        }
    }

    /// Returns once the controller knows which logs did not open, or are older copies. Until then
    /// this node must not be unfenced, nor start any of those logs afresh.
    pub(crate) async fn account_for_logs(&self) -> Result<(), QuorumError> {
        let stale: Vec<_> = self.stale.iter().map(|&(id, index)| (id, index as usize)).collect();
        if !stale.is_empty() {
            let partitions = stale.len();
            tracing::warn!(
                partitions,
                "logs are older copies, and will not lead on their old standing"
            );
            tracing::debug!(milestone = crate::milestone::STALE_LOGS);
        }
        if self.is_metadata_older_than_logs() {
            self.quorum.skip_producer_ids().await?;
        }
        let account = async || {
            self.submit(&stale, Image::abandon_replicas).await?;
            self.partitions.report_strays(&self.quorum, self.node).await?;
            self.round().await
        };
        while account().await.is_err() {
            tokio::select! {
                biased;
                error = self.quorum.failed() => return Err(error),
                () = sleep(RETRY_PAUSE) => {}
            }
        }
        Ok(())
    }

    /// Such metadata would give out producer ids again, and a new producer's first batches would be
    /// taken for retries of the old one's.
    fn is_metadata_older_than_logs(&self) -> bool {
        let next_id = self.quorum.image().next_producer_id();
        let is_newer = |slot: &Slot| match slot {
            Slot::Open(partition) => {
                partition.lock().replica.log().producers().any(|it| it.id.get() >= next_id)
            }
            Slot::AheadOfMetadata { .. } => true,
            Slot::Offline { .. } | Slot::Elsewhere => false,
        };
        self.partitions.strays().iter().any(|log| log.stray.is_whole)
            || self.partitions.topics().iter().any(|topic| topic.slots.iter().any(is_newer))
    }

    pub(crate) async fn run(&self) -> Infallible {
        tokio::select! {
            biased;
            never = self.check_lag() => never,
            never = self.attend() => never,
            never = self.report_strays() => never,
        }
    }

    async fn report_strays(&self) -> Infallible {
        loop {
            let settled = self.partitions.next_settling();
            match self.partitions.report_strays(&self.quorum, self.node).await {
                Ok(()) => drop(settled.await),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn check_lag(&self) -> Infallible {
        let interval = (self.max_lag / LAG_CHECKS_PER_LIMIT).max(ROUND_PAUSE);
        loop {
            sleep(interval).await;
            let now = Instant::now().into_std();
            for topic in self.partitions.topics() {
                for (index, partition) in topic.partitions().filter(|(_, it)| it.is_leading()) {
                    let mut state = partition.lock();
                    state.replica.check_lag(now, self.max_lag);
                    let wants_change = state.replica.wants_change();
                    drop(state);
                    self.partitions.agenda.add(wants_change.then_some((topic.id(), index)));
                }
            }
        }
    }

    async fn attend(&self) -> Infallible {
        let agenda = &self.partitions.agenda;
        loop {
            let settled = self.partitions.next_settling();
            match self.round().await {
                // Until then the partitions would only repeat themselves.
                Ok(()) => drop(self.partitions.reconciled(self.quorum.position()).await),
                Err(error) => tracing::debug!("the controller was not reached: {error}"),
            }
            let (is_open, retry_at) = (!agenda.lock().is_empty(), Instant::now() + RETRY_PAUSE);
            sleep(ROUND_PAUSE).await;
            tokio::select! {
                biased;
                () = agenda.grown.notified() => {}
                _ = settled, if is_open => {}
                () = sleep_until(retry_at), if is_open => {}
            }
        }
    }

    /// Says all that there is to say. A partition leaves the agenda when nothing is left.
    async fn round(&self) -> Result<(), QuorumError> {
        let agenda = &self.partitions.agenda;
        let (mut keys, mut business) = (mem::take(&mut *agenda.lock()), Business::default());
        keys.retain(|&(topic, index)| {
            let topic = self.partitions.by_id(topic);
            topic.is_some_and(|topic| self.gather(&topic, index, &mut business))
        });
        agenda.lock().append(&mut keys);
        self.submit(&business.abandoned, Image::abandon_replicas).await?;
        self.submit(&business.ahead, Image::advance_leader_epochs).await?;
        self.submit(&business.short_leaders, Image::replace_short_leaders).await?;
        self.submit(&business.reports, Image::report_logs).await?;
        self.submit(&business.changes, Image::alter_isr).await
    }

    /// Returns whether the partition must be looked at again.
    fn gather(&self, hosted: &HostedTopic, index: i32, out: &mut Business) -> bool {
        let (partition, is_offline) = (hosted.partition(index), hosted.is_offline(index));
        let (key, topic, index) = ((hosted.id(), index), hosted.id(), index as usize);
        let assigned = &hosted.metadata.partitions()[index];
        if is_offline {
            // Nobody can take over from a sole replica, and as its leader it can say what is wrong.
            let is_news = assigned.replicas().len() > 1 && !assigned.offline().contains(&self.node);
            out.abandoned.extend(is_news.then_some((topic, index)));
            let Slot::AheadOfMetadata { last_epoch } = hosted.slots[index] else { return is_news };
            tracing::debug!(milestone = "leader epochs advanced");
            out.ahead.push((topic, index, last_epoch));
            return true;
        }
        let Ok(partition) = partition else { return false };
        let mut state = partition.lock();
        if let Some(leader_epoch) = state.short_leader.take() {
            out.short_leaders.push(ShortLeader { topic, index, leader_epoch });
        }
        let replica = &mut state.replica;
        if assigned.awaits_log_from(self.node) {
            let (log, leader_epoch) = (replica.log(), assigned.leader_epoch());
            let (last_epoch, end) = (log.last_epoch(), log.end_offset());
            let is_stale = self.stale.contains(&key) && replica.may_be_older_copy();
            let report = LogReport { topic, index, leader_epoch, last_epoch, end, is_stale };
            out.reports.extend((!log.is_lent()).then_some(report));
            return true;
        }
        let proposal = replica.propose(|node, run| self.partitions.may_join(key, node, run));
        out.changes.extend(proposal.map(|proposal| {
            if !proposal.joining.is_empty() {
                tracing::debug!(milestone = crate::milestone::ISR_GROWTH_REQUESTS);
            }
            let staying = proposal.staying.iter().map(|&node| (node, BrokerEpoch::default()));
            let joining = proposal.joining.iter().map(|&(node, run)| (node, run));
            IsrChange {
                topic,
                index,
                leader_epoch: proposal.leader_epoch,
                partition_epoch: proposal.partition_epoch,
                isr: staying.chain(joining).collect(),
            }
        }));
        replica.wants_change()
    }

    async fn submit<T: Clone + Send + Sync + 'static>(
        &self,
        items: &[T],
        command: fn(&Image, NodeId, BrokerEpoch, &[T]) -> Decision<()>,
    ) -> Result<(), QuorumError> {
        for items in items.chunks(MAX_PARTITIONS_PER_COMMAND) {
            let (node, epoch, items) = (self.node, self.epoch, items.to_vec());
            self.quorum.submit(move |image| command(image, node, epoch, &items)).await?;
        }
        Ok(())
    }
}
