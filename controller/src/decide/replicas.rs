//! What brokers say about their replicas: who is in sync, what a log holds, which logs are gone.
//!
//! A broker that speaks under any but its latest epoch is ignored.

use ottla_ids::{LeaderEpoch, NodeId, Offset};
use serde::{Deserialize, Serialize};

use super::change_set::ChangeSet;
use super::partition_change::PartitionChangeBuilder;
use crate::partition::LogEnd;
use crate::{BrokerEpoch, Decision, Delta, ElectionKind, Image, TopicId};

/// A leader's proposal for the ISR of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    /// The partition's topic.
    pub topic: TopicId,
    /// The partition's index.
    pub index: usize,
    /// The epoch in which the proposer leads.
    pub leader_epoch: LeaderEpoch,
    /// The version of the partition that the proposal changes.
    pub partition_epoch: i32,
    /// The whole new set, with the leader. The epoch of a replica that joins is the one under which
    /// it caught up. Those of the others are not looked at.
    pub isr: Vec<(NodeId, BrokerEpoch)>,
}

/// Where a replica's log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    /// The partition's topic.
    pub topic: TopicId,
    /// The partition's index.
    pub index: usize,
    /// The partition's leader epoch, in the metadata that asked for the report.
    pub leader_epoch: LeaderEpoch,
    /// The leader epoch of the log's last batch, if it ever had one.
    pub last_epoch: Option<LeaderEpoch>,
    /// The offset after its last record.
    pub end: Offset,
    /// Whether the log is known to be an older copy, which may lack records that it once confirmed.
    pub is_stale: bool,
}

/// A follower's word that its leader lacks committed records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShortLeader {
    /// The partition's topic.
    pub topic: TopicId,
    /// The partition's index.
    pub index: usize,
    /// The epoch of that leader.
    pub leader_epoch: LeaderEpoch,
}

/// All that one broker has to say about its replicas at one time: Kafka's AlterPartition, and more.
///
/// The broker sends it to the Raft leader, which decides many of them in one entry. So its fields,
/// and those of its parts, are part of the nodes' protocol.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionUpdates {
    /// For [`Image::abandon_replicas`].
    pub abandoned: Vec<(TopicId, usize)>,
    /// For [`Image::advance_leader_epochs`].
    pub ahead: Vec<(TopicId, usize, LeaderEpoch)>,
    /// For [`Image::replace_short_leaders`].
    pub short_leaders: Vec<ShortLeader>,
    /// For [`Image::report_logs`].
    pub reports: Vec<LogReport>,
    /// For [`Image::alter_isr`].
    pub isr_changes: Vec<IsrChange>,
}

impl PartitionUpdates {
    /// How many updates there are, of all kinds.
    pub fn len(&self) -> usize {
        let Self { abandoned, ahead, short_leaders, reports, isr_changes } = self;
        abandoned.len() + ahead.len() + short_leaders.len() + reports.len() + isr_changes.len()
    }

    /// Whether there is nothing to say.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes out up to `most`, in the order in which they are decided.
    #[must_use]
    pub fn take(&mut self, mut most: usize) -> Self {
        fn take<T>(from: &mut Vec<T>, most: &mut usize) -> Vec<T> {
            let taken = Vec::from_iter(from.drain(..from.len().min(*most)));
            *most -= taken.len();
            taken
        }
        Self {
            abandoned: take(&mut self.abandoned, &mut most),
            ahead: take(&mut self.ahead, &mut most),
            short_leaders: take(&mut self.short_leaders, &mut most),
            reports: take(&mut self.reports, &mut most),
            isr_changes: take(&mut self.isr_changes, &mut most),
        }
    }
}

impl Image {
    /// Decides the updates of several brokers as if each kind of each had been committed in turn.
    pub fn update_partitions<'a>(
        &self,
        batch: impl IntoIterator<Item = (NodeId, BrokerEpoch, &'a PartitionUpdates)>,
    ) -> Decision<()> {
        let (mut image, mut records) = (self.clone(), Vec::new());
        let mut step = |decide: &dyn Fn(&Self) -> Decision<()>| {
            let decided = decide(&image).records;
            // After a failure the caller's own replay fails too, and says why.
            let _reported_by_the_caller = image.replay(&decided, &mut Delta::default());
            records.extend(decided);
        };
        for (node, epoch, updates) in batch {
            step(&|image| image.abandon_replicas(node, epoch, &updates.abandoned));
            step(&|image| image.advance_leader_epochs(node, epoch, &updates.ahead));
            step(&|image| image.replace_short_leaders(node, epoch, &updates.short_leaders));
            step(&|image| image.report_logs(node, epoch, &updates.reports));
            step(&|image| image.alter_isr(node, epoch, &updates.isr_changes));
        }
        Decision { records, reply: () }
    }

    /// Takes each proposal that `node` made as the leader of the partition as it now is.
    ///
    /// The partition epoch of such a proposal rises even if its set is refused. So a leader that
    /// sees a higher one knows that its proposal is over, and that no copy of it can succeed later.
    pub fn alter_isr(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        changes: &[IsrChange],
    ) -> Decision<()> {
        let mut change_set = ChangeSet::new(self);
        for change in changes.iter().filter(|_| self.broker_at_epoch(node, epoch).is_some()) {
            change_set
                .revise(change.topic, change.index, |builder| builder.alter_isr(node, change));
        }
        change_set.decide(())
    }

    /// Takes the answers to [`awaits_log_from`](crate::Partition::awaits_log_from). The last one
    /// that an election waits for decides it.
    pub fn report_logs(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        reports: &[LogReport],
    ) -> Decision<()> {
        let mut change_set = ChangeSet::new(self);
        for report in reports.iter().filter(|_| self.broker_at_epoch(node, epoch).is_some()) {
            change_set
                .revise(report.topic, report.index, |builder| builder.take_report(node, report));
        }
        change_set.decide(())
    }

    /// Takes logs that `node` cannot use out of the ISR, the eligible replicas and leadership.
    ///
    /// They are [`offline`](crate::Partition::offline) until it reports them or registers again.
    pub fn abandon_replicas(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        partitions: &[(TopicId, usize)],
    ) -> Decision<()> {
        let mut change_set = ChangeSet::new(self);
        for &(topic, index) in
            partitions.iter().filter(|_| self.broker_at_epoch(node, epoch).is_some())
        {
            change_set.revise(topic, index, |builder| builder.take_offline(node));
        }
        change_set.decide(())
    }

    /// Replaces each leader that lacks committed records which its follower `node` holds, unless
    /// it was elected uncleanly. Another replica of the ISR or the ELR leads, or else `node`.
    pub fn replace_short_leaders(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        leaders: &[ShortLeader],
    ) -> Decision<()> {
        let mut change_set = ChangeSet::new(self);
        for short in leaders.iter().filter(|_| self.broker_at_epoch(node, epoch).is_some()) {
            let replace = |builder: &mut PartitionChangeBuilder| {
                builder.replace_short_leader(node, short.leader_epoch)
            };
            change_set.revise(short.topic, short.index, replace);
        }
        change_set.decide(())
    }

    /// Raises each partition's leader epoch past the one given, which a log of `node` has already.
    /// That happens when the metadata is an older copy.
    pub fn advance_leader_epochs(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        logs: &[(TopicId, usize, LeaderEpoch)],
    ) -> Decision<()> {
        let mut change_set = ChangeSet::new(self);
        for &(topic, index, last) in
            logs.iter().filter(|_| self.broker_at_epoch(node, epoch).is_some())
        {
            change_set.revise(topic, index, |builder| {
                let partition = &mut builder.partition;
                if partition.leader_epoch < last && partition.replicas.contains(&node) {
                    partition.leader_epoch = LeaderEpoch::new(last.get().saturating_add(1));
                }
            });
        }
        change_set.decide(())
    }
}

impl PartitionChangeBuilder<'_, '_> {
    fn alter_isr(&mut self, leader: NodeId, change: &IsrChange) {
        let now = &self.partition;
        if (now.leader, now.leader_epoch) != (Some(leader), change.leader_epoch)
            || now.partition_epoch != change.partition_epoch
        {
            return;
        }
        let may_belong = |&(node, epoch): &(NodeId, BrokerEpoch)| {
            now.isr.contains(&node)
                || self.image.may_join_isr(change.topic, change.index, node, epoch)
        };
        let is_member = |node| change.isr.iter().any(|&(member, _)| member == node);
        if is_member(leader) && change.isr.iter().all(may_belong) {
            self.set_isr(is_member);
        }
        self.bump_partition_epoch();
    }

    fn take_report(&mut self, node: NodeId, report: &LogReport) {
        if self.partition.leader_epoch != report.leader_epoch || self.is_lost(node) {
            return;
        }
        let partition = &mut self.partition;
        partition.offline.retain(|&offline| offline != node);
        let member = partition.last_known_elr.iter_mut().find(|member| member.node == node);
        if let Some(member) = member.filter(|_| partition.leader.is_none()) {
            member.log = Some(LogEnd { last_epoch: report.last_epoch, end: report.end });
            // Its directory may have been removed or restored, and any other replica may hold more.
            // The other candidates may have been restored with it.
            if report.is_stale || (report.end == Offset::ZERO && partition.holders().count() == 1) {
                self.ask_all_replicas();
            }
        }
    }

    fn replace_short_leader(&mut self, follower: NodeId, leader_epoch: LeaderEpoch) {
        let now = &self.partition;
        let Some(leader) = now.leader.filter(|&leader| leader != follower) else { return };
        if now.leader_epoch != leader_epoch
            || now.election_kind == ElectionKind::Unclean
            || !now.replicas.contains(&follower)
            || !self.is_usable(follower)
        {
            return;
        }
        let isr = now.isr.clone();
        self.set_isr(|node| node != leader && isr.contains(&node));
        self.partition.elr.retain(|&node| node != leader);
        if isr.contains(&follower) {
            self.install(follower, ElectionKind::InSync);
        } else if self.partition.isr.is_empty() && self.partition.elr.is_empty() {
            self.install(follower, ElectionKind::LongestLog);
        }
    }
}
