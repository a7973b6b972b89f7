//! Going on from one node's metadata, after most voters have lost their disks.

use ottla_ids::{ClusterId, LeaderEpoch, NodeId};

use super::change_set::ChangeSet;
use super::partition_change::PartitionChangeBuilder;
use crate::broker::BrokerState;
use crate::partition::LastKnownReplica;
use crate::record::{Kind, Owner};
use crate::{Broker, BrokerEpoch, CLEANUP_PAUSED, Decision, Image, Record};

/// A recovery raises every leader epoch by this and up to a sixteenth more, which is far past what
/// the old voters can have reached, or can reach if they come back.
const LEADER_EPOCHS_SKIPPED: i32 = 1 << 24;
const BROKER_EPOCHS_SKIPPED: i64 = 1 << 32;

/// What a recovery keeps, and what it may lose.
#[derive(Clone, Debug)]
pub struct RecoveryPlan {
    /// The cluster, which keeps its id.
    pub cluster: ClusterId,
    /// The surviving node.
    pub node: NodeId,
    /// Whether an earlier run has done it all, so that nothing is left to change.
    pub is_done: bool,
    /// Where the node's metadata log ends.
    pub position: u64,
    /// When it last learnt of a commit, by its own clock, in milliseconds since 1970.
    pub changed_at_ms: Option<i64>,
    /// How many topics its metadata has.
    pub topics: usize,
    /// What is wrong with its files. Entries from the first damaged one on are lost.
    pub damage: Vec<String>,
    /// The voters that answer with another directory, or were declared lost. Nothing waits for their logs again.
    pub lost_voters: Vec<NodeId>,
    /// The partitions whose ISR and ELR lay on those voters alone.
    pub partitions: Vec<PartitionAtRisk>,
}

/// A partition whose ISR and ELR lay on lost disks alone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionAtRisk {
    /// The name of its topic.
    pub topic: String,
    /// Its index.
    pub index: usize,
    /// Its replicas on other nodes, which may lack its newest records. With none it stays offline.
    pub replicas_left: Vec<NodeId>,
}

/// Whether the cluster was recovered between these two leader epochs of one partition.
pub fn spans_recovery(earlier: LeaderEpoch, later: LeaderEpoch) -> bool {
    later.get().saturating_sub(earlier.get()) >= LEADER_EPOCHS_SKIPPED / 2
}

impl Image {
    /// Readies metadata that may be out of date to be the cluster's only copy, and gives up the
    /// directories of the `lost` nodes. `random` keeps two recoveries of one copy apart.
    ///
    /// Every broker is fenced, and no epoch or producer id that later metadata may have given out
    /// can come again. The ISRs may be out of date too, so the longest log that is left leads.
    /// So may the topics' settings, so retention and compaction are paused.
    pub fn recover(&self, lost: &[NodeId], random: u32) -> Decision<Vec<PartitionAtRisk>> {
        let mut epoch = self.last_broker_epoch.get() + BROKER_EPOCHS_SKIPPED + i64::from(random);
        let mut records = self.skip_producer_ids(random).records;
        records.extend(self.pause_cleanup().records);
        for broker in self.brokers() {
            let mut registration = broker.registration.clone();
            if lost.contains(&broker.id()) {
                registration.directories.clear();
            }
            epoch += 1;
            let epoch = BrokerEpoch::new(epoch);
            let broker = Broker { registration, epoch, state: BrokerState::STARTING };
            records.push(Record(Kind::Broker((&broker).into())));
        }
        let skipped = LEADER_EPOCHS_SKIPPED + (random >> 12).cast_signed();
        Decision { records, reply: self.partitions_at_risk(lost) }.then(self, |next| {
            let mut change_set = ChangeSet::new(next);
            change_set.revise_all(|builder| builder.recover(lost, skipped));
            change_set.decide(())
        })
    }

    /// Stops retention and compaction, whose settings may be older than the records.
    pub(super) fn pause_cleanup(&self) -> Decision<()> {
        let mut settings = self.cluster_settings().clone();
        settings.insert(CLEANUP_PAUSED.into(), "true".into());
        let record = Record(Kind::Settings { owner: Owner::Cluster, settings });
        Decision { records: vec![record], reply: () }
    }

    fn partitions_at_risk(&self, lost: &[NodeId]) -> Vec<PartitionAtRisk> {
        let mut at_risk = Vec::new();
        for topic in self.topics() {
            for (index, partition) in topic.partitions.iter().enumerate() {
                if partition.holders().all(|node| lost.contains(&node)) {
                    let left = partition.replicas.iter().filter(|node| !lost.contains(node));
                    let (topic, replicas_left) = (topic.name.to_string(), left.copied().collect());
                    at_risk.push(PartitionAtRisk { topic, index, replicas_left });
                }
            }
        }
        at_risk
    }
}

impl PartitionChangeBuilder<'_, '_> {
    fn recover(&mut self, lost: &[NodeId], skipped: i32) {
        let partition = &mut self.partition;
        let epoch = partition.leader_epoch.get().saturating_add(skipped);
        partition.leader_epoch = LeaderEpoch::new(epoch);
        let mut left = partition.replicas.to_vec();
        left.retain(|node| !lost.contains(node));
        // A log that cannot be opened would hold up the election, and nothing rests on it.
        let counts =
            |node: &NodeId| partition.is_holder(*node) || !partition.offline.contains(node);
        if left.iter().any(counts) {
            left.retain(counts);
        }
        // With no replica left it waits, since the disks may yet turn up.
        if !left.is_empty() {
            (partition.leader, partition.isr, partition.elr) = (None, [].into(), Vec::new());
            let unheard = |node| LastKnownReplica { node, log: None };
            partition.last_known_elr = left.into_iter().map(unheard).collect();
        }
    }
}
