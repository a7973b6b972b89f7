//! Why a change to a cluster was not planned.

use std::fmt;

use crate::error::{counted, escaped, some_of};
use crate::{Error, TopicPartition};

/// Why a plan could not be made or applied: the cluster is in no state for it, or a call failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PlanError {
    /// A call to the cluster failed.
    Call(Error),
    /// This many partitions are still being reassigned.
    ReassignmentsInProgress(usize),
    /// This broker holds replicas, and is down.
    BrokerDown(i32),
    /// Every other live broker holds this partition already.
    NoSpareBroker(TopicPartition),
    /// These partitions are to move, and have no leader to copy from.
    NoLeader(Vec<TopicPartition>),
    /// This broker is down, so nobody knows which stray logs it has.
    StraysUnknown(i32),
    /// No broker has a stray log of the topic.
    NoStrays,
    /// The topic of this name has committed other records at the offsets of all its stray logs.
    StraysDiverged(String),
    /// Another topic has taken this name since the logs were set aside.
    NameTaken(String),
}

impl From<Error> for PlanError {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::ReassignmentsInProgress(count) => {
                write!(f, "the cluster is still moving {}", counted(*count, "partition"))
            }
            Self::BrokerDown(id) => write!(f, "broker {id} is down"),
            Self::NoSpareBroker(partition) => {
                write!(f, "no broker that is up can take its replica of {partition}")
            }
            Self::NoLeader(partitions) => {
                write!(f, "there is no leader to copy from for {}", some_of(partitions))
            }
            Self::StraysUnknown(id) => {
                write!(f, "broker {id} is down, and may hold the longest logs")
            }
            Self::NoStrays => f.write_str("no broker has stray logs of that topic"),
            Self::StraysDiverged(topic) => {
                let topic = escaped(topic);
                write!(f, "{topic} has committed other records at the offsets of its strays")
            }
            Self::NameTaken(topic) => write!(f, "another topic is called {} now", escaped(topic)),
        }
    }
}

impl std::error::Error for PlanError {}
