//! The quorum as its leader sees it.

use std::time::Duration;

use openraft::{Instant as _, LogIdOptionExt};
use ottla_ids::{DirectoryId, NodeId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::calls::DescribeQuorum;
use crate::generation::Generation;
use crate::raft_node::RaftNode;

const TIMEOUT: Duration = Duration::from_secs(2);

/// What DescribeQuorum answers with. Its fields are part of the nodes' protocol.
#[derive(Debug, Serialize, Deserialize)]
pub struct QuorumInfo {
    /// The controller.
    pub leader: NodeId,
    /// Its Raft term, counted from the last recovery if there was one.
    pub term: u64,
    /// The number of committed entries.
    pub committed: u64,
    /// The voters and the observers, in order of id.
    pub members: Vec<ReplicaInfo>,
}

/// One node's copy of the metadata log.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReplicaInfo {
    /// Whose it is.
    pub node: NodeId,
    /// The directory that holds it.
    pub directory: DirectoryId,
    /// Otherwise the node is an observer.
    pub is_voter: bool,
    /// The number of entries that it holds, if it has answered this leader.
    pub held: Option<u64>,
    /// The time since then.
    pub silent_ms: Option<u64>,
    /// The host and port of the node's controller listener.
    pub address: Option<(String, u16)>,
}

/// `None` if no leader answers.
pub(crate) async fn ask_leader(local: &RaftNode) -> Option<QuorumInfo> {
    match local.leader()? {
        leader if leader == local.me.node => as_leader(local),
        leader => timeout(TIMEOUT, local.call_leader(leader, &DescribeQuorum)).await.ok()??,
    }
}

/// `None` unless this node leads, and a majority has answered it lately.
pub(crate) fn as_leader(local: &RaftNode) -> Option<QuorumInfo> {
    let now = local.with_metrics(Clone::clone);
    let (held, heard) = (now.replication.as_ref()?, now.heartbeat.as_ref()?);
    let members = now.membership_config.membership();
    if !local.is_backed() {
        return None;
    }
    let progress = members.nodes().map(|(&member, _)| {
        let silence = heard.get(&member).copied().flatten().map(|at| at.elapsed());
        ReplicaInfo {
            node: member.node,
            directory: member.directory,
            is_voter: members.voter_ids().any(|voter| voter == member),
            held: held.get(&member).copied().flatten().map(|last| last.index + 1),
            silent_ms: if member == local.me {
                Some(0)
            } else {
                silence.map(|it| it.as_millis() as u64)
            },
            address: local.peers.address(member.node).map(|it| (it.host, it.port)),
        }
    });
    Some(QuorumInfo {
        leader: local.me.node,
        term: now.current_term - Generation::of(now.current_term).first_term(),
        committed: now.last_applied.next_index(),
        members: progress.collect(),
    })
}
