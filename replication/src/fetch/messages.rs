//! The messages of the fetch protocol.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Answer, BrokerEpoch, NodeId, Position, TopicId};

/// A partition, by its topic's id and its index.
#[doc(alias = "TopicIdPartition")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    /// Its topic.
    pub topic: TopicId,
    /// Its place in the topic, from 0.
    pub index: i32,
}

/// Who fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetcherId {
    /// The follower.
    pub node: NodeId,
    /// That of the follower's process.
    pub broker_epoch: BrokerEpoch,
    /// Tells apart the connections that one follower keeps to one leader.
    pub number: u32,
}

/// How long a fetch may wait, and how much it may bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchLimits {
    /// The leader responds at least this often, as a sign of life.
    pub max_wait_ms: u32,
    /// No further partition is read once the response has this much.
    pub max_bytes: u32,
    /// The most of one partition, unless its first batch is larger.
    pub partition_max_bytes: u32,
}

/// Asks for records. The leader gives one [`FetchResponse`] for each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchRequest {
    /// Who asks.
    pub fetcher: FetcherId,
    /// The bounds of the response.
    pub limits: FetchLimits,
    /// The positions that have changed since the connection's last message.
    pub reports: Vec<PositionReport>,
}

/// Reports positions while a fetch waits. It gets no response of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PositionUpdate {
    /// The positions that have changed since the connection's last message.
    pub reports: Vec<PositionReport>,
}

/// Where a follower stands in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PositionReport {
    /// The partition.
    pub partition: PartitionId,
    /// `None` takes the partition out of the session.
    pub position: Option<Position>,
}

/// The answers for the partitions that have something to tell. Their batches follow it as one
/// payload, in the same order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchResponse {
    pub(super) answers: Vec<PartitionAnswer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PartitionAnswer {
    pub(super) partition: PartitionId,
    /// Has the length of its batches in their place.
    pub(super) answer: Answer<usize>,
}

/// A payload is not as long as its [`FetchResponse`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the batches of a fetch response do not have the lengths that it states")]
pub struct WrongPayloadLength;

impl FetchLimits {
    /// [`Self::max_wait_ms`] as a duration.
    pub fn max_wait(&self) -> Duration {
        Duration::from_millis(self.max_wait_ms.into())
    }
}

type AnswerWithBatches<'a> = (PartitionId, Answer<&'a [u8]>);

impl FetchResponse {
    /// Gives each answer its batches out of `payload`.
    pub fn with_payload(
        self,
        mut payload: &[u8],
    ) -> Result<Vec<AnswerWithBatches<'_>>, WrongPayloadLength> {
        let mut answers = Vec::with_capacity(self.answers.len());
        for PartitionAnswer { partition, answer } in self.answers {
            let batches = |len| payload.split_off(..len).ok_or(WrongPayloadLength);
            answers.push((partition, answer.try_map(batches)?));
        }
        if payload.is_empty() { Ok(answers) } else { Err(WrongPayloadLength) }
    }
}
