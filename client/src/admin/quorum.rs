//! The nodes that keep the cluster's metadata.

use std::time::Duration;

use ottla_protocol::describe_quorum::{
    DescribeQuorumRequest, Partition, ReplicaState, RequestedPartition, RequestedTopic,
};

use super::Admin;
use super::route::check_code;
use crate::{Error, Result};

const METADATA_LOG: &str = "__cluster_metadata";
/// Several times what a voter that is up lets pass between two messages to the controller.
const VOTER_TIMEOUT: Duration = Duration::from_secs(5);

/// The metadata quorum, as its leader sees it.
#[derive(Clone, Debug)]
pub struct QuorumInfo {
    leader: i32,
    voters: Vec<VoterInfo>,
}

/// A node that votes for the controller.
#[derive(Clone, Debug)]
pub struct VoterInfo {
    id: i32,
    since_last_fetch: Option<Duration>,
}

impl Admin {
    /// The active controller and its voters. It takes a working quorum to answer, and the right to
    /// describe the cluster.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the cluster has no such quorum, as under
    /// ZooKeeper.
    pub async fn describe_quorum(&self) -> Result<QuorumInfo> {
        self.read("find the controller".to_owned(), || self.try_describe_quorum()).await
    }

    async fn try_describe_quorum(&self) -> Result<QuorumInfo> {
        let partitions = vec![RequestedPartition { partition_index: 0 }];
        let topics = vec![RequestedTopic { topic_name: METADATA_LOG.into(), partitions }];
        let connection = self.client.any_connection().await?;
        let reply = connection.call(&DescribeQuorumRequest { topics });
        let reply = self.client.with_short_timeout(&connection, reply).await?;
        let from = connection.endpoint();
        check_code(reply.error_code, None, from)?;
        let log = reply.topics.iter().flat_map(|topic| &topic.partitions).next();
        let log = log.ok_or_else(|| Error::missing_from_reply(from))?;
        // This broker may be cut off from a quorum that works.
        check_code(log.error_code, None, from).inspect_err(|_| self.client.rotate_any_broker())?;
        Ok(QuorumInfo::new(log))
    }
}

impl QuorumInfo {
    fn new(log: &Partition) -> Self {
        // The times are by a broker's clock, so only their differences mean anything here.
        let now_ms = log.current_voters.iter().map(|it| it.last_fetch_timestamp).max();
        let voter = |state: &ReplicaState| {
            let heard_ms = Some(state.last_fetch_timestamp).filter(|&ms| ms >= 0);
            let since_last_fetch = match state.replica_id == log.leader_id {
                true => Some(0),
                false => now_ms.zip(heard_ms).map(|(now, heard)| now.abs_diff(heard)),
            };
            VoterInfo {
                id: state.replica_id,
                since_last_fetch: since_last_fetch.map(Duration::from_millis),
            }
        };
        let mut voters = Vec::from_iter(log.current_voters.iter().map(voter));
        voters.sort_by_key(VoterInfo::id);
        Self { leader: log.leader_id, voters }
    }

    /// The node that is the active controller. In Apache Kafka it need not be a broker.
    pub fn leader(&self) -> i32 {
        self.leader
    }

    /// The voters, by id.
    pub fn voters(&self) -> &[VoterInfo] {
        &self.voters
    }
}

impl VoterInfo {
    /// Its `node.id`.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The time since the controller last heard from it. `None` if this controller never has, or if
    /// the broker is too old to say.
    pub fn since_last_fetch(&self) -> Option<Duration> {
        self.since_last_fetch
    }

    /// Whether the controller has not heard from it in the last 5 seconds.
    pub fn is_down(&self) -> bool {
        self.since_last_fetch.is_none_or(|time| time > VOTER_TIMEOUT)
    }
}
