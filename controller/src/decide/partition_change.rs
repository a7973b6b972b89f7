//! One partition while a command changes it: who counts as holding its committed records.

use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId};

use super::placement::PlannedLoad;
use crate::partition::LastKnownReplica;
use crate::{Broker, DirectoryId, Image, Partition, Topic};

/// What a topic's settings ask of its partitions.
#[derive(Clone, Copy)]
pub(super) struct TopicPolicy {
    pub(super) min_isr: usize,
    pub(super) allows_unclean: bool,
}

impl TopicPolicy {
    pub(super) fn of(image: &Image, topic: &Topic) -> Self {
        let allows_unclean = image.allows_unclean_election(topic);
        Self { min_isr: image.min_isr(topic), allows_unclean }
    }
}

pub(super) struct PartitionChangeBuilder<'r, 'a> {
    pub(super) image: &'a Image,
    pub(super) planned: &'r mut PlannedLoad<'a>,
    pub(super) policy: TopicPolicy,
    pub(super) topic: &'r Topic,
    pub(super) index: usize,
    pub(super) committed: &'r Partition,
    pub(super) partition: Partition,
}

impl PartitionChangeBuilder<'_, '_> {
    /// Draws every consequence of the brokers' states, the settings and what the command changed.
    pub(super) fn build(&mut self) {
        self.drop_departed();
        self.replace_lost_logs();
        self.elect_if_leaderless();
        self.advance_reassignment();
        self.avoid_faults();
        let partition = &mut self.partition;
        if partition.isr.len() >= partition.effective_min_isr(self.policy.min_isr) {
            // The high watermark can move again, and will leave them behind.
            partition.elr.clear();
            partition.last_known_elr.clear();
        }
    }

    /// Those that leave become eligible, which lasts only while the ISR is too small.
    pub(super) fn set_isr(&mut self, is_member: impl Fn(NodeId) -> bool) {
        let partition = &mut self.partition;
        let members = || partition.replicas.iter().copied().filter(|&node| is_member(node));
        if members().eq(partition.isr.iter().copied()) {
            return;
        }
        let isr: Arc<[NodeId]> = members().collect();
        partition.elr.extend(partition.isr.iter());
        partition.elr.retain(|node| !isr.contains(node));
        partition.last_known_elr.retain(|member| !isr.contains(&member.node));
        partition.isr = isr;
    }

    /// Stops counting on `node` to hold what it has confirmed.
    pub(super) fn move_to_last_known_elr(&mut self, node: NodeId) {
        if !self.partition.is_holder(node) {
            return;
        }
        let isr = self.partition.isr.clone();
        self.set_isr(|member| member != node && isr.contains(&member));
        self.partition.elr.retain(|&eligible| eligible != node);
        self.partition.last_known_elr.retain(|member| member.node != node);
        self.partition.last_known_elr.push(LastKnownReplica { node, log: None });
    }

    /// Anything may have happened to a log while its broker was down.
    pub(super) fn forget_report(&mut self, node: NodeId) {
        let own = self.partition.last_known_elr.iter_mut().filter(|member| member.node == node);
        own.for_each(|member| member.log = None);
    }

    /// Has every replica's log compared before the next election.
    pub(super) fn ask_all_replicas(&mut self) {
        for &node in self.partition.replicas.clone().iter() {
            // A recovery has discarded the logs of a broker that has no directory.
            let is_given_up = self.image.broker(node).is_some_and(|it| it.directories().is_empty());
            if !self.partition.is_holder(node) && !is_given_up {
                self.partition.last_known_elr.push(LastKnownReplica { node, log: None });
            }
        }
    }

    pub(super) fn take_offline(&mut self, node: NodeId) {
        if self.partition.replicas.contains(&node) && !self.partition.offline.contains(&node) {
            self.move_to_last_known_elr(node);
            self.partition.offline.push(node);
        }
    }

    /// Whether the directory of this replica is not among those that its broker started with.
    pub(super) fn is_lost(&self, node: NodeId) -> bool {
        let directories = self.image.broker(node).map_or(&[][..], Broker::directories);
        self.partition.directory(node).is_some_and(|id| !directories.contains(&id))
    }

    /// Whether this replica could lead or follow now.
    pub(super) fn is_usable(&self, node: NodeId) -> bool {
        self.image.is_usable(&self.partition, node)
    }

    /// Raises the partition epoch. One that cannot rise any more is refused at replay.
    pub(super) fn bump_partition_epoch(&mut self) {
        self.partition.partition_epoch = self.committed.partition_epoch.saturating_add(1);
    }

    pub(super) fn bump_leader_epoch(&mut self) {
        let next = self.committed.leader_epoch.get().saturating_add(1);
        self.partition.leader_epoch = self.partition.leader_epoch.max(LeaderEpoch::new(next));
    }

    /// Gives a lost replica an empty log, if its broker has any directory.
    pub(super) fn start_afresh(&mut self, node: NodeId) {
        let Some(fresh) = self.planned.take_directory(node) else { return };
        let directory = |(replica, id): (_, DirectoryId)| if replica == node { fresh } else { id };
        self.partition.directories = self.partition.places().map(directory).collect();
        self.partition.offline.retain(|&offline| offline != node);
        self.partition.last_known_elr.retain(|member| member.node != node);
    }

    /// The last copy is waited for, since its disk may only be unmounted.
    pub(super) fn replace_lost_logs(&mut self) {
        for node in self.partition.offline.clone() {
            if self.is_lost(node) && self.partition.holders().any(|other| !self.is_lost(other)) {
                self.start_afresh(node);
            }
        }
    }

    /// A leader that is stopping stays for as long as nobody can take over.
    fn drop_departed(&mut self) {
        let isr = self.partition.isr.clone();
        if isr.iter().all(|&node| self.is_usable(node)) {
            return;
        }
        let mut staying: Vec<_> = isr.iter().copied().filter(|&it| self.is_usable(it)).collect();
        if staying.is_empty() {
            let is_up = |&node: &NodeId| self.image.broker(node).is_some_and(|it| !it.is_fenced());
            staying.extend(self.partition.leader.filter(|it| isr.contains(it)).filter(is_up));
        }
        self.set_isr(|node| staying.contains(&node));
    }
}
