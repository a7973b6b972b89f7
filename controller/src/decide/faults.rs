//! Recording the nodes' faults, and moving leaders and ISRs away from them.

use ottla_ids::{BrokerEpoch, NodeId, TopicId};

use super::change_set::ChangeSet;
use super::partition_change::PartitionChangeBuilder;
use crate::health::Fitness;
use crate::record::Kind;
use crate::{Broker, Decision, ElectionKind, Fault, Faults, Image, Partition, Record, Topic};

impl Image {
    /// Replaces the faults of registered brokers, and has each partition avoid its impaired
    /// replicas. A broker that has recovered rejoins ISRs by catching up, and leads again through
    /// [`Image::restore_preferred_leaders`].
    pub fn set_faults(&self, changes: &[(NodeId, Faults)]) -> Decision<()> {
        let record = |(node, faults): &(NodeId, Faults)| {
            Record(Kind::Faults { node: node.get(), faults: faults.clone() })
        };
        Decision { records: changes.iter().map(record).collect(), reply: () }
            .then(self, |next| next.revise_for_faults(self, changes))
    }

    /// Revises the partitions that are affected by how `changes` differ from the faults `before`.
    fn revise_for_faults(&self, before: &Image, changes: &[(NodeId, Faults)]) -> Decision<()> {
        let mut change_set = ChangeSet::new(self);
        for (node, faults) in changes {
            let mut is_node_wide = false;
            for fault in faults.symmetric_difference(before.faults(*node)) {
                match *fault {
                    Fault::Replica { topic, index, .. } => {
                        _ = change_set.revise(topic, index, |_| ())
                    }
                    _ => is_node_wide = true,
                }
            }
            if is_node_wide {
                change_set.revise_replicas_on(*node, |_| ());
            }
        }
        change_set.decide(())
    }

    /// Whether a replica that caught up under this broker epoch may be added to the ISR.
    pub fn may_join_isr(
        &self,
        topic: TopicId,
        index: usize,
        node: NodeId,
        epoch: BrokerEpoch,
    ) -> bool {
        let Some(topic) = self.topic_by_id(topic) else { return false };
        let Some(partition) = topic.partitions.get(index) else { return false };
        self.broker_at_epoch(node, epoch).is_some()
            && partition.replicas.contains(&node)
            && self.is_usable(partition, node)
            && self.fitness(topic, index, partition).is_none_or(|it| it.admits(node))
    }

    /// Whether that replica could lead or follow now, if perhaps badly.
    pub(crate) fn is_usable(&self, partition: &Partition, node: NodeId) -> bool {
        self.broker(node).is_some_and(Broker::is_active) && !partition.offline.contains(&node)
    }

    /// `None` while no node has a fault.
    pub(super) fn fitness<'a>(
        &'a self,
        topic: &Topic,
        index: usize,
        partition: &'a Partition,
    ) -> Option<Fitness<'a>> {
        (!self.faults.is_empty()).then(|| Fitness {
            image: self,
            topic: topic.id,
            index,
            partition,
            min_isr: self.min_isr(topic),
        })
    }
}

impl PartitionChangeBuilder<'_, '_> {
    /// Gives the leadership to the fittest replica, and then takes out of the ISR those that would
    /// hold up its writes.
    pub(super) fn avoid_faults(&mut self) {
        if let Some(leader) = self.fitness().and_then(|it| it.better_leader()) {
            self.install(leader, ElectionKind::InSync);
        }
        // The leader lives, and may hold the only copy of writes with acks=1.
        if self.policy.allows_unclean
            && let Some(leader) = self.fitness().and_then(|it| it.eligible_successor())
        {
            self.install(leader, ElectionKind::Eligible);
        }
        if let Some(isr) = self.fitness().map(|it| it.trimmed_isr()) {
            self.set_isr(|node| isr.contains(&node));
        }
    }

    pub(super) fn fitness(&self) -> Option<Fitness<'_>> {
        self.image.fitness(self.topic, self.index, &self.partition)
    }
}
