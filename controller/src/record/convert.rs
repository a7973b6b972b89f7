//! Between the plain values of records and the types of the image. Replay checks the result.

use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId, Offset};

use super::{
    BrokerRecord, ElectionRecord, Leadership, LogEndRecord, PartitionRecord, ReleaseRecord,
    TopicRecord,
};
use crate::broker::BrokerState;
use crate::partition::{LastKnownReplica, LogEnd, Reassignment};
use crate::{
    Broker, BrokerEpoch, DirectoryId, ElectionKind, Endpoint, FormatLevel, Partition, Registration,
    Release, Topic, TopicId,
};

impl From<&Broker> for BrokerRecord {
    fn from(Broker { registration, epoch, state }: &Broker) -> Self {
        let endpoint = |at: &Endpoint| (at.listener().to_owned(), at.host().to_owned(), at.port());
        Self {
            node: registration.node.get(),
            epoch: epoch.get(),
            rack: registration.rack.clone(),
            endpoints: registration.endpoints.iter().map(endpoint).collect(),
            directories: registration.directories.iter().map(|id| id.to_bytes()).collect(),
            cluster_endpoint: registration.cluster_endpoint.as_ref().map(endpoint),
            clean_epoch: registration.clean_epoch.map(BrokerEpoch::get),
            min_isr: registration.min_isr as u64,
            unclean_election: registration.unclean_election,
            is_fenced: state.is_fenced,
            is_stopping: state.is_stopping,
        }
    }
}

impl From<&BrokerRecord> for Broker {
    fn from(record: &BrokerRecord) -> Self {
        let endpoint =
            |(name, host, port): &(String, String, u16)| Endpoint::new(name, host, *port);
        let registration = Registration {
            node: NodeId::new(record.node),
            rack: record.rack.clone(),
            endpoints: record.endpoints.iter().map(endpoint).collect(),
            directories: record.directories.iter().copied().map(DirectoryId::from_bytes).collect(),
            cluster_endpoint: record.cluster_endpoint.as_ref().map(endpoint),
            clean_epoch: record.clean_epoch.map(BrokerEpoch::new),
            min_isr: usize::try_from(record.min_isr).unwrap_or(usize::MAX),
            unclean_election: record.unclean_election,
        };
        let state = BrokerState { is_fenced: record.is_fenced, is_stopping: record.is_stopping };
        Self { registration, epoch: BrokerEpoch::new(record.epoch), state }
    }
}

impl ReleaseRecord {
    pub(crate) fn new(node: NodeId, release: &Release) -> Self {
        Self {
            node: node.get(),
            version: release.version.clone(),
            oldest_level: release.levels.start().get(),
            newest_level: release.levels.end().get(),
        }
    }
}

impl From<&ReleaseRecord> for Release {
    fn from(record: &ReleaseRecord) -> Self {
        let levels = FormatLevel::new(record.oldest_level)..=FormatLevel::new(record.newest_level);
        Self { version: record.version.clone(), levels }
    }
}

impl From<&Topic> for TopicRecord {
    fn from(topic: &Topic) -> Self {
        Self {
            id: topic.id.to_bytes(),
            name: topic.name.to_string(),
            settings: topic.settings.clone(),
            partitions: topic.partitions.iter().map(PartitionRecord::from).collect(),
        }
    }
}

impl From<&TopicRecord> for Topic {
    fn from(record: &TopicRecord) -> Self {
        Self {
            id: TopicId::from_bytes(record.id),
            name: record.name.as_str().into(),
            settings: record.settings.clone(),
            partitions: record.partitions.iter().map(Partition::from).collect(),
        }
    }
}

impl From<&Partition> for PartitionRecord {
    fn from(partition: &Partition) -> Self {
        let replicas = partition.places().map(|(node, id)| (node.get(), id.to_bytes())).collect();
        let moving = partition.reassignment.as_ref();
        let reassignment = moving.map(|it| (numbers(&it.original), it.target_len as u32));
        Self { replicas, reassignment, leadership: partition.into() }
    }
}

impl From<&PartitionRecord> for Partition {
    fn from(record: &PartitionRecord) -> Self {
        let places = record.replicas.iter();
        let reassignment = record.reassignment.as_ref().map(|(original, target_len)| {
            Arc::new(Reassignment { original: nodes(original), target_len: *target_len as usize })
        });
        record.leadership.with(
            places.clone().map(|&(node, _)| NodeId::new(node)).collect(),
            places.map(|&(_, id)| DirectoryId::from_bytes(id)).collect(),
            reassignment,
        )
    }
}

impl From<&Partition> for Leadership {
    fn from(partition: &Partition) -> Self {
        let log = |log: LogEnd| (log.last_epoch.map(LeaderEpoch::get), log.end.get());
        let last_known_elr = partition.last_known_elr.iter();
        Self {
            leader: partition.leader.map(NodeId::get),
            isr: numbers(&partition.isr),
            leader_epoch: partition.leader_epoch.get(),
            partition_epoch: partition.partition_epoch,
            election_kind: match partition.election_kind {
                ElectionKind::InSync => ElectionRecord::InSync,
                ElectionKind::Eligible => ElectionRecord::Eligible,
                ElectionKind::LongestLog => ElectionRecord::LongestLog,
                ElectionKind::Unclean => ElectionRecord::Unclean,
            },
            elr: numbers(&partition.elr),
            last_known_elr: last_known_elr.map(|it| (it.node.get(), it.log.map(log))).collect(),
            offline: numbers(&partition.offline),
        }
    }
}

impl Leadership {
    /// The partition that is placed like `placed`, and has this leadership.
    pub(crate) fn of(&self, placed: &Partition) -> Partition {
        self.with(placed.replicas.clone(), placed.directories.clone(), placed.reassignment.clone())
    }

    fn with(
        &self,
        replicas: Arc<[NodeId]>,
        directories: Arc<[DirectoryId]>,
        reassignment: Option<Arc<Reassignment>>,
    ) -> Partition {
        let isr = self.isr.iter().copied().map(NodeId::new);
        let all_in_sync = isr.clone().eq(replicas.iter().copied());
        let log = |(last_epoch, end): LogEndRecord| LogEnd {
            last_epoch: last_epoch.map(LeaderEpoch::new),
            end: Offset::new(end),
        };
        let member = |&(node, end): &(i32, Option<_>)| LastKnownReplica {
            node: NodeId::new(node),
            log: end.map(log),
        };
        Partition {
            isr: if all_in_sync { replicas.clone() } else { isr.collect() },
            replicas,
            directories,
            reassignment,
            elr: nodes(&self.elr),
            last_known_elr: self.last_known_elr.iter().map(member).collect(),
            offline: nodes(&self.offline),
            leader: self.leader.map(NodeId::new),
            election_kind: match self.election_kind {
                ElectionRecord::InSync => ElectionKind::InSync,
                ElectionRecord::Eligible => ElectionKind::Eligible,
                ElectionRecord::LongestLog => ElectionKind::LongestLog,
                ElectionRecord::Unclean => ElectionKind::Unclean,
            },
            leader_epoch: LeaderEpoch::new(self.leader_epoch),
            partition_epoch: self.partition_epoch,
        }
    }
}

fn numbers(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.get()).collect()
}

fn nodes(numbers: &[i32]) -> Vec<NodeId> {
    numbers.iter().copied().map(NodeId::new).collect()
}
