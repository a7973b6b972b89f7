//! What brokers say about their replicas: who is in sync, what a log holds, which logs are gone.
//!
//! A broker that speaks under any but its latest epoch is ignored.

use ottla_ids::{LeaderEpoch, NodeId, Offset};

use super::draft::Draft;
use super::revision::Revision;
use crate::partition::LogEnd;
use crate::{BrokerEpoch, Decision, Image, Mandate, TopicId};

/// A leader's proposal for the ISR of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShortLeader {
    /// The partition's topic.
    pub topic: TopicId,
    /// The partition's index.
    pub index: usize,
    /// The epoch of that leader.
    pub leader_epoch: LeaderEpoch,
}

impl Image {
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
        let mut revision = Revision::new(self);
        for change in changes.iter().filter(|_| self.run_of(node, epoch).is_some()) {
            revision.revise(change.topic, change.index, |draft| draft.alter_isr(node, change));
        }
        revision.decide(())
    }

    /// Takes the answers to [`awaits_log_from`](crate::Partition::awaits_log_from). The last one
    /// that an election waits for decides it.
    pub fn report_logs(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        reports: &[LogReport],
    ) -> Decision<()> {
        let mut revision = Revision::new(self);
        for report in reports.iter().filter(|_| self.run_of(node, epoch).is_some()) {
            revision.revise(report.topic, report.index, |draft| draft.take_report(node, report));
        }
        revision.decide(())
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
        let mut revision = Revision::new(self);
        for &(topic, index) in partitions.iter().filter(|_| self.run_of(node, epoch).is_some()) {
            revision.revise(topic, index, |draft| draft.take_offline(node));
        }
        revision.decide(())
    }

    /// Replaces each leader that lacks committed records which its follower `node` holds, unless
    /// it was elected uncleanly. Another replica of the ISR or the ELR leads, or else `node`.
    pub fn replace_short_leaders(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        leaders: &[ShortLeader],
    ) -> Decision<()> {
        let mut revision = Revision::new(self);
        for short in leaders.iter().filter(|_| self.run_of(node, epoch).is_some()) {
            let replace = |draft: &mut Draft| draft.replace_short_leader(node, short.leader_epoch);
            revision.revise(short.topic, short.index, replace);
        }
        revision.decide(())
    }

    /// Raises each partition's leader epoch past the one given, which a log of `node` has already.
    /// That happens when the metadata is an older copy.
    pub fn advance_leader_epochs(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        logs: &[(TopicId, usize, LeaderEpoch)],
    ) -> Decision<()> {
        let mut revision = Revision::new(self);
        for &(topic, index, last) in logs.iter().filter(|_| self.run_of(node, epoch).is_some()) {
            revision.revise(topic, index, |draft| {
                let partition = &mut draft.partition;
                if partition.leader_epoch < last && partition.replicas.contains(&node) {
                    partition.leader_epoch = LeaderEpoch::new(last.get().saturating_add(1));
                }
            });
        }
        revision.decide(())
    }
}

impl Draft<'_, '_> {
    fn alter_isr(&mut self, leader: NodeId, change: &IsrChange) {
        let now = &self.partition;
        if (now.leader, now.leader_epoch) != (Some(leader), change.leader_epoch)
            || now.partition_epoch != change.partition_epoch
        {
            return;
        }
        let may_belong = |&(node, epoch): &(NodeId, BrokerEpoch)| {
            let has_log = now.replicas.contains(&node) && !now.offline.contains(&node);
            now.isr.contains(&node) || (has_log && self.image.may_join_isr(node, epoch))
        };
        let is_member = |node| change.isr.iter().any(|&(member, _)| member == node);
        if is_member(leader) && change.isr.iter().all(may_belong) {
            self.set_isr(is_member);
        }
        self.touch();
    }

    fn take_report(&mut self, node: NodeId, report: &LogReport) {
        if self.partition.leader_epoch != report.leader_epoch || self.is_lost(node) {
            return;
        }
        let partition = &mut self.partition;
        partition.offline.retain(|&offline| offline != node);
        let survivor = partition.survivors.iter_mut().find(|survivor| survivor.node == node);
        if let Some(survivor) = survivor.filter(|_| partition.leader.is_none()) {
            survivor.log = Some(LogEnd { last_epoch: report.last_epoch, end: report.end });
            // Its directory may have been removed or restored, and any other replica may hold more.
            if (report.end == Offset::ZERO || report.is_stale) && partition.holders().count() == 1 {
                self.ask_all_replicas();
            }
        }
    }

    fn replace_short_leader(&mut self, follower: NodeId, leader_epoch: LeaderEpoch) {
        let now = &self.partition;
        let Some(leader) = now.leader.filter(|&leader| leader != follower) else { return };
        if now.leader_epoch != leader_epoch
            || now.mandate == Mandate::Unclean
            || !now.replicas.contains(&follower)
            || !self.is_usable(follower)
        {
            return;
        }
        let isr = now.isr.clone();
        self.set_isr(|node| node != leader && isr.contains(&node));
        self.partition.eligible.retain(|&node| node != leader);
        if isr.contains(&follower) {
            self.install(follower, Mandate::InSync);
        } else if self.partition.isr.is_empty() && self.partition.eligible.is_empty() {
            self.install(follower, Mandate::LongestLog);
        }
    }
}
