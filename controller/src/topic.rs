//! A topic and its partitions, as the cluster knows them.

use std::sync::Arc;

use ottla_replication::{LeaderEpoch, NodeId};

use crate::{DirectoryId, Settings, TopicId};

/// A topic at one point of the metadata log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    pub(crate) partitions: Vec<Partition>,
}

impl Topic {
    /// Tells it from earlier and later topics of the same name.
    pub fn id(&self) -> TopicId {
        self.id
    }

    /// Its name, which has passed [`check_topic_name`](crate::check_topic_name).
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// The settings in which it overrides the broker's defaults. They mean nothing to this crate.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Its partitions, by index. There is at least one.
    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }
}

/// Where a partition is kept, and who leads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub(crate) replicas: Arc<[NodeId]>,
    /// One for each replica, in the same order.
    pub(crate) directories: Arc<[DirectoryId]>,
    pub(crate) isr: Arc<[NodeId]>,
    pub(crate) leader: Option<NodeId>,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) partition_epoch: i32,
}

impl Partition {
    /// The replica that takes writes, if any does. It is in the ISR.
    pub fn leader(&self) -> Option<NodeId> {
        self.leader
    }

    /// Rises with each new leader, and when the leader's process restarts.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch
    }

    /// Rises with every change to the partition.
    pub fn partition_epoch(&self) -> i32 {
        self.partition_epoch
    }

    /// The brokers that keep it, the preferred leader first. There is at least one.
    pub fn replicas(&self) -> &[NodeId] {
        &self.replicas
    }

    /// The replicas that are in sync.
    pub fn isr(&self) -> &[NodeId] {
        &self.isr
    }

    /// The log directory in which `node` keeps it, or `None` if `node` is not a replica.
    ///
    /// A broker that lacks this directory has lost a disk, and must not start an empty log.
    pub fn directory(&self, node: NodeId) -> Option<DirectoryId> {
        self.places().find(|&(replica, _)| replica == node).map(|(_, directory)| directory)
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = (NodeId, DirectoryId)> {
        self.replicas.iter().copied().zip(self.directories.iter().copied())
    }
}

/// Why one topic was not created, changed or deleted. Each variant is one of Kafka's error codes.
///
/// The message is meant for the client. What it quotes of the request is escaped and cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    /// `UNKNOWN_TOPIC_OR_PARTITION` (3): no topic has this name.
    #[error("{0}")]
    UnknownTopic(String),
    /// `INVALID_TOPIC_EXCEPTION` (17): the name is illegal, or collides with another.
    #[error("{0}")]
    InvalidTopic(String),
    /// `TOPIC_ALREADY_EXISTS` (36).
    #[error("{0}")]
    AlreadyExists(String),
    /// `INVALID_PARTITIONS` (37).
    #[error("{0}")]
    InvalidPartitions(String),
    /// `INVALID_REPLICATION_FACTOR` (38).
    #[error("{0}")]
    InvalidReplicationFactor(String),
    /// `INVALID_REPLICA_ASSIGNMENT` (39).
    #[error("{0}")]
    InvalidReplicaAssignment(String),
    /// `INVALID_REQUEST` (42): the request names a topic twice.
    #[error("{0}")]
    InvalidRequest(String),
    /// `POLICY_VIOLATION` (44): too much for one request, for a broker or for the cluster.
    #[error("{0}")]
    PolicyViolation(String),
    /// `UNKNOWN_TOPIC_ID` (100): no topic has this id.
    #[error("{0}")]
    UnknownTopicId(String),
}

impl TopicError {
    pub(crate) fn named_twice() -> Self {
        Self::InvalidRequest("The request names it twice.".to_owned())
    }
}
