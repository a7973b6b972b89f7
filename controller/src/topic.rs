//! A topic, as the cluster knows it.

use std::sync::Arc;

use rpds::VectorSync;

use crate::{Partition, Settings, TopicId};

/// A topic at one point of the metadata log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    /// Persistent, so that a change of one partition copies none of the others.
    pub(crate) partitions: VectorSync<Partition>,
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

    /// The settings in which it overrides the broker's defaults. This crate reads only two.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Its partitions, by index. There is at least one.
    pub fn partitions(&self) -> &VectorSync<Partition> {
        &self.partitions
    }
}

/// Why one topic, partition or broker was left as it is. Each variant is one of Kafka's error
/// codes.
///
/// The message is meant for the client. What it quotes of the request is escaped and cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    /// `UNKNOWN_TOPIC_OR_PARTITION` (3): no topic has this name, or it has no such partition.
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
    /// `INVALID_REQUEST` (42): the request names a topic twice, or a broker that is in use.
    #[error("{0}")]
    InvalidRequest(String),
    /// `NOT_CONTROLLER` (41), which clients retry: the request was decided too late.
    #[error("{0}")]
    Outdated(String),
    /// `POLICY_VIOLATION` (44): too much for one request, for a broker or for the cluster.
    #[error("{0}")]
    PolicyViolation(String),
    /// `PREFERRED_LEADER_NOT_AVAILABLE` (80).
    #[error("{0}")]
    PreferredLeaderNotAvailable(String),
    /// `ELIGIBLE_LEADERS_NOT_AVAILABLE` (83).
    #[error("{0}")]
    EligibleLeadersNotAvailable(String),
    /// `ELECTION_NOT_NEEDED` (84).
    #[error("{0}")]
    ElectionNotNeeded(String),
    /// `NO_REASSIGNMENT_IN_PROGRESS` (85).
    #[error("{0}")]
    NoReassignment(String),
    /// `UNKNOWN_TOPIC_ID` (100): no topic has this id.
    #[error("{0}")]
    UnknownTopicId(String),
    /// `BROKER_ID_NOT_REGISTERED` (102).
    #[error("{0}")]
    UnknownBroker(String),
}

impl TopicError {
    pub(crate) fn named_twice() -> Self {
        Self::InvalidRequest("The request names it twice.".to_owned())
    }
}
