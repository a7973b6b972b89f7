//! Plans that rebalance a cluster or empty a broker, and applying them a few moves at a time.

mod pacing;
mod placement;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::Duration;

use self::pacing::MoveQueue;
use self::placement::Layout;
use super::{Admin, ElectionType, PlanError, Reassignment, TopicInfo};
use crate::{Result, TopicPartition};

/// The controller is asked which reassignments are left after a pause that doubles between these
/// bounds, for as long as no move can start.
const MIN_POLL_PAUSE: Duration = Duration::from_millis(10);
const MAX_POLL_PAUSE: Duration = Duration::from_millis(250);

/// The reassignments that take a cluster from its present placement to a better one. Made by
/// [`Admin::plan_rebalance`] or [`Admin::plan_decommission`].
#[derive(Clone, Debug)]
#[must_use = "no replica moves until the plan is applied"]
pub struct ReassignmentPlan {
    admin: Admin,
    moves: Vec<PlannedMove>,
    loads: BTreeMap<i32, LoadChange>,
    live_brokers: BTreeSet<i32>,
}

/// The new replicas of one partition. Brokers are given by their ids, the preferred leader first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedMove {
    partition: TopicPartition,
    from: Vec<i32>,
    to: Vec<i32>,
    has_leader: bool,
}

/// What a plan does to one broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadChange {
    /// What it holds now.
    pub before: BrokerLoad,
    /// What it holds once the plan is applied.
    pub after: BrokerLoad,
}

/// A broker's share of a cluster's partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerLoad {
    /// How many replicas it holds.
    pub replicas: usize,
    /// How many of those are preferred leaders.
    pub leaders: usize,
}

/// How far reassignments have come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReassignmentProgress<'a> {
    /// Those that the cluster is working on.
    pub running: &'a [Reassignment],
    /// How many of the plan's moves have yet to start.
    pub queued: usize,
}

impl Admin {
    /// Plans to spread each partition over the racks, and then replicas and preferred leaders
    /// evenly over the live brokers. It counts replicas, not bytes or traffic.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`ReassignmentsInProgress`](PlanError::ReassignmentsInProgress), or
    /// [`BrokerDown`](PlanError::BrokerDown).
    pub async fn plan_rebalance(&self) -> Result<ReassignmentPlan, PlanError> {
        self.plan_reassignment(|layout, _| {
            let mut replicas = layout.topics.iter().flatten().flatten();
            if let Some(&down) = replicas.find(|broker| !layout.racks.contains_key(broker)) {
                return Err(PlanError::BrokerDown(down));
            }
            layout.rebalance();
            Ok(())
        })
        .await
    }

    /// Plans to move every replica off `broker`, which may be down, and nothing else.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`ReassignmentsInProgress`](PlanError::ReassignmentsInProgress), or
    /// [`NoSpareBroker`](PlanError::NoSpareBroker): a replication factor is never lowered.
    pub async fn plan_decommission(&self, broker: i32) -> Result<ReassignmentPlan, PlanError> {
        self.plan_reassignment(|layout, topics| {
            layout.evacuate(broker).map_err(|(topic, index)| {
                PlanError::NoSpareBroker(TopicPartition::new(topics[topic].name(), index as i32))
            })
        })
        .await
    }

    /// Waits, with no deadline, until the cluster has no reassignment in progress.
    ///
    /// Cancelling it changes nothing.
    pub async fn wait_for_reassignments(
        &self,
        on_progress: impl FnMut(ReassignmentProgress<'_>),
    ) -> Result<()> {
        self.drive_reassignments(MoveQueue::default(), on_progress).await
    }

    async fn plan_reassignment(
        &self,
        change: impl FnOnce(&mut Layout, &[TopicInfo]) -> Result<(), PlanError>,
    ) -> Result<ReassignmentPlan, PlanError> {
        // A partition that is moving lists its old and its new replicas, and would keep them all.
        if let count @ 1.. = self.reassignments().await?.len() {
            return Err(PlanError::ReassignmentsInProgress(count));
        }
        let cluster = self.describe_cluster().await?;
        let topics = self.list_topics().await?;
        let replicas =
            |topic: &TopicInfo| topic.partitions().map(|it| it.replicas().into()).collect();
        let racks = cluster.brokers().iter().map(|it| (it.id(), it.rack().map(str::to_owned)));
        let mut layout =
            Layout { topics: topics.iter().map(replicas).collect(), racks: racks.collect() };
        let live_brokers = layout.racks.keys().copied().collect();
        change(&mut layout, &topics)?;

        let loads = layout.racks.keys().map(|&broker| (broker, LoadChange::default())).collect();
        let mut plan =
            ReassignmentPlan { admin: self.clone(), moves: Vec::new(), loads, live_brokers };
        for (topic, planned) in topics.iter().zip(layout.topics) {
            for (partition, to) in topic.partitions().zip(planned) {
                plan.add(PlannedMove {
                    partition: TopicPartition::new(topic.name(), partition.partition()),
                    from: partition.replicas().into(),
                    to,
                    has_leader: partition.leader().is_some(),
                });
            }
        }
        Ok(plan)
    }

    /// Starts the `queued` moves as their turns come, until none is in progress.
    async fn drive_reassignments(
        &self,
        mut queued: MoveQueue<'_>,
        mut on_progress: impl FnMut(ReassignmentProgress<'_>),
    ) -> Result<()> {
        let mut pause = MIN_POLL_PAUSE;
        loop {
            let running = self.reassignments().await?;
            if running.is_empty() && queued.len() == 0 {
                return Ok(());
            }
            on_progress(ReassignmentProgress { running: &running, queued: queued.len() });
            let next = queued.take_next(running.iter().map(Reassignment::topic_partition));
            let next = Vec::from_iter(next.iter().map(|it| (it.partition.clone(), it.to.clone())));
            pause = if next.is_empty() { MAX_POLL_PAUSE.min(2 * pause) } else { MIN_POLL_PAUSE };
            let outcomes = self.reassign_keeping_replication_factor(next).await;
            outcomes.into_iter().collect::<Result<()>>()?;
            tokio::time::sleep(pause).await;
        }
    }
}

impl ReassignmentPlan {
    /// The partitions whose replicas change, in order. None if there is nothing to improve.
    pub fn moves(&self) -> &[PlannedMove] {
        &self.moves
    }

    /// What each broker holds before and after, by its id.
    pub fn loads(&self) -> &BTreeMap<i32, LoadChange> {
        &self.loads
    }

    /// How many replicas have to be copied. A move that only changes the preferred leader has none.
    pub fn replicas_to_copy(&self) -> usize {
        self.moves.iter().map(PlannedMove::replicas_to_copy).sum()
    }

    /// Whether `broker` was live when the plan was made.
    pub fn is_live(&self, broker: i32) -> bool {
        self.live_brokers.contains(&broker)
    }

    /// Checks that every move could finish, as [`apply`](Self::apply) does first.
    ///
    /// # Errors
    /// [`NoLeader`](PlanError::NoLeader).
    pub fn check(&self) -> Result<(), PlanError> {
        let leaderless = self.moves.iter().filter(|it| !it.has_leader);
        let leaderless = Vec::from_iter(leaderless.map(|it| it.partition.clone()));
        if leaderless.is_empty() { Ok(()) } else { Err(PlanError::NoLeader(leaderless)) }
    }

    /// Makes the moves, `parallel` at a time, and waits with no deadline until all have finished.
    /// Partitions of up to 1 MiB go first, and 128 of those count as one.
    ///
    /// If it fails or is cancelled, the moves that have started carry on, and the rest never start.
    ///
    /// # Errors
    /// As [`check`](Self::check), or if the controller refuses a move or does not answer.
    pub async fn apply(
        &self,
        parallel: NonZeroUsize,
        on_progress: impl FnMut(ReassignmentProgress<'_>),
    ) -> Result<(), PlanError> {
        self.check()?;
        let sizes = self.admin.partition_sizes(&self.live_brokers).await;
        let queued = MoveQueue::new(&self.moves, &sizes, parallel.get());
        Ok(self.admin.drive_reassignments(queued, on_progress).await?)
    }

    /// Makes the preferred replica lead in each partition that has moved. Call it after
    /// [`apply`](Self::apply).
    ///
    /// If it fails or is cancelled, some may lead already. It is safe to repeat.
    pub async fn elect_preferred_leaders(&self) -> Result<()> {
        let partitions = Vec::from_iter(self.moves.iter().map(|it| it.partition.clone()));
        self.admin.elect_leaders(ElectionType::Preferred, partitions).await.into_iter().collect()
    }

    fn add(&mut self, planned: PlannedMove) {
        for (rank, &broker) in planned.from.iter().enumerate() {
            self.loads.entry(broker).or_default().before.add_replica(rank == 0);
        }
        for (rank, &broker) in planned.to.iter().enumerate() {
            self.loads.entry(broker).or_default().after.add_replica(rank == 0);
        }
        if planned.from != planned.to {
            self.moves.push(planned);
        }
    }
}

impl PlannedMove {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Its replicas when the plan was made.
    pub fn from(&self) -> &[i32] {
        &self.from
    }

    /// Its replicas once the plan is applied.
    pub fn to(&self) -> &[i32] {
        &self.to
    }

    fn replicas_to_copy(&self) -> usize {
        self.to.iter().filter(|to| !self.from.contains(to)).count()
    }
}

impl BrokerLoad {
    fn add_replica(&mut self, is_leader: bool) {
        self.replicas += 1;
        self.leaders += usize::from(is_leader);
    }
}
