//! This node's seat in the quorum: what its tasks and its peers' connections share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use openraft::Raft;
use openraft::rt::WatchReceiver;
use ottla_ids::{BrokerEpoch, NodeId};
use ottla_network::Host;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};

use super::QuorumError;
use super::acknowledged::Acknowledged;
use super::desk::{COMMIT_TIMEOUT, Proposal};
use super::engine::{Metrics, Types, Voter};
use super::feed::Feed;
use super::restart::{Participation, Resumption};
use super::sessions::Session;
use super::state_machine::StateMachine;
use crate::config::Liveness;
use crate::peer::Peers;

pub(super) struct Seat {
    pub(super) me: Voter,
    pub(super) raft: Raft<Types, StateMachine>,
    pub(super) feed: Arc<Feed>,
    pub(super) host: Host,
    pub(super) peers: Peers,
    pub(super) liveness: Liveness,
    /// To this node's own desk.
    pub(super) proposals: mpsc::Sender<Proposal>,
    pub(super) notes: Mutex<Notes>,
    pub(super) acknowledged: Arc<Acknowledged>,
    /// Notified when a leader's log contradicts what this node has applied.
    pub(super) forked: Notify,
}

/// What is in no log.
pub(super) struct Notes {
    /// Once this run has registered.
    pub(super) epoch: Option<BrokerEpoch>,
    /// When a leader last spoke, or this node last voted.
    pub(super) led_at: Instant,
    /// The heartbeats that this node got as the leader.
    pub(super) sessions: BTreeMap<NodeId, Session>,
    /// Whether it leads, and most voters' heartbeats have stopped reaching it.
    pub(super) is_deaf: bool,
    pub(super) participation: Participation,
    /// Whether this node started from an older copy of its metadata.
    pub(super) is_stale: bool,
    pub(super) resumption: Resumption,
    /// Whether a leader has sent this process entries. None does to a clone of a running node.
    pub(super) has_heard_leader: bool,
}

impl Seat {
    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// They trail the engine, so nothing that must be safe rests on them.
    pub(super) fn with_metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// The leader of the newest term that this node knows. It may be gone.
    pub(super) fn leader(&self) -> Option<NodeId> {
        // A node that has restarted finds its own name in its vote.
        let leader = self.with_metrics(|now| now.current_leader)?.node;
        (leader != self.me.node || self.leads()).then_some(leader)
    }

    pub(super) fn leads(&self) -> bool {
        self.with_metrics(|now| now.state.is_leader())
    }

    /// Those of the newest membership, committed or not.
    pub(super) fn voters(&self) -> Vec<Voter> {
        self.with_metrics(|now| now.membership_config.voter_ids().collect())
    }

    pub(super) fn is_alone(&self) -> bool {
        self.peers.voters().len() == 0
    }

    /// From `base` to twice that.
    pub(super) fn jitter(&self, base: Duration) -> Duration {
        let [random] = self.host.random_bytes();
        base + base * u32::from(random) / 256
    }

    /// Whether this node is a voter, or becomes one shortly.
    pub(super) async fn gains_vote(&self) -> bool {
        let mut metrics = self.raft.metrics();
        let votes = metrics.wait_until(|now| {
            let sets = now.committed_membership_config.get_joint_config();
            matches!(&sets[..], [voters] if voters.contains(&self.me))
        });
        timeout(COMMIT_TIMEOUT, votes).await.is_ok()
    }

    /// Resolves when the engine has failed.
    pub(super) async fn failure(&self) -> QuorumError {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_and_update().running_state {
                return QuorumError::engine(fatal);
            }
            if let Err(gone) = metrics.changed().await {
                return QuorumError::engine(gone);
            }
        }
    }
}

impl std::fmt::Debug for Seat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Seat").field("me", &self.me).finish_non_exhaustive()
    }
}
