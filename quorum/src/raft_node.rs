//! This node as a member of the quorum: what its tasks and its peers' connections share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use openraft::rt::WatchReceiver;
use openraft::{Instant as _, Raft};
use ottla_controller::{Release, SessionTimeouts, Sessions};
use ottla_ids::{BrokerEpoch, NodeId};
use ottla_network::Host;
use ottla_peer::{Call, Channels, Peers};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::acknowledged::Acknowledged;
use crate::committer::{CALL_TIMEOUT, COMMIT_TIMEOUT, Senders};
use crate::engine::{Metrics, Types, Voter};
use crate::health::Health;
use crate::publisher::ImagePublisher;
use crate::restart::{Participation, Resumption};
use crate::state_machine::StateMachine;
use crate::store::Store;
use crate::{Liveness, QuorumError};

/// How often a call to the leader looks whether another has been elected.
const LEADER_CHECK: Duration = Duration::from_millis(50);

pub(crate) struct RaftNode {
    pub(crate) me: Voter,
    pub(crate) raft: Raft<Types, StateMachine>,
    pub(crate) store: Store,
    pub(crate) publisher: Arc<ImagePublisher>,
    pub(crate) host: Host,
    pub(crate) peers: Peers,
    pub(crate) liveness: Liveness,
    pub(crate) release: Release,
    /// For calls to the leader, from any thread.
    pub(crate) channels: Channels,
    pub(crate) committer: Senders,
    pub(crate) state: Mutex<VolatileState>,
    pub(crate) health: Health,
    pub(crate) acknowledged: Arc<Acknowledged>,
    /// Notified when a leader's log contradicts what this node has applied.
    pub(crate) forked: Notify,
}

/// What is in no log.
pub(crate) struct VolatileState {
    /// Once this process has registered.
    pub(crate) epoch: Option<BrokerEpoch>,
    /// When a leader last spoke, or this node last voted.
    pub(crate) leader_heard_at: Instant,
    /// The heartbeats that this node got as the leader.
    pub(crate) sessions: Sessions,
    pub(crate) participation: Participation,
    /// Whether this node started from an older copy of its metadata.
    pub(crate) is_stale: bool,
    pub(crate) resumption: Resumption,
    /// Whether a leader has sent this process entries. None does to a clone of a running node.
    pub(crate) has_heard_leader: bool,
    /// How many calls with partition updates this process has made.
    updates_sent: u64,
}

impl VolatileState {
    pub(crate) fn new(liveness: Liveness) -> Self {
        let Liveness { heartbeat_interval, session_timeout, .. } = liveness;
        Self {
            epoch: None,
            leader_heard_at: Instant::now(),
            sessions: Sessions::new(SessionTimeouts { heartbeat_interval, session_timeout }),
            participation: Participation::None,
            is_stale: false,
            resumption: Resumption::UnderLeader,
            has_heard_leader: false,
            updates_sent: 0,
        }
    }

    pub(crate) fn next_sequence(&mut self) -> u64 {
        self.updates_sent += 1;
        self.updates_sent
    }
}

impl RaftNode {
    pub(crate) fn state(&self) -> MutexGuard<'_, VolatileState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The metrics trail openraft's state, so nothing that must be safe rests on them.
    pub(crate) fn with_metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// The leader of the newest term that this node knows. It may be gone.
    pub(crate) fn leader(&self) -> Option<NodeId> {
        // A node that has restarted finds its own name in its vote.
        let leader = self.with_metrics(|now| now.current_leader)?.node;
        (leader != self.me.node || self.leads()).then_some(leader)
    }

    /// Resolves once this node knows of a leader that is not `known`.
    pub(crate) async fn leader_other_than(&self, known: Option<NodeId>) {
        while self.leader().is_none_or(|leader| Some(leader) == known) {
            sleep(LEADER_CHECK).await;
        }
    }

    /// `None` if `leader` does not answer, or another is elected first.
    pub(crate) async fn call_leader<C: Call>(&self, leader: NodeId, call: &C) -> Option<C::Reply> {
        let channel = self.channels.only_to(leader);
        tokio::select! {
            biased;
            reply = channel.call(call, CALL_TIMEOUT) => reply.ok(),
            () = self.leader_other_than(Some(leader)) => None,
        }
    }

    pub(crate) fn leads(&self) -> bool {
        self.with_metrics(|now| now.state.is_leader())
    }

    /// Whether a majority of the voters has lately answered this node as its leader.
    pub(crate) fn is_backed(&self) -> bool {
        self.with_metrics(|now| {
            now.membership_config.voter_ids().count() == 1
                || now
                    .last_quorum_acked
                    .is_some_and(|at| at.elapsed() < self.liveness.controller_timeout)
        })
    }

    /// Those of the newest membership, committed or not.
    pub(crate) fn voters(&self) -> Vec<Voter> {
        self.with_metrics(|now| now.membership_config.voter_ids().collect())
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.peers.voters().len() == 0
    }

    /// From `base` to twice that.
    pub(crate) fn jitter(&self, base: Duration) -> Duration {
        let [random] = self.host.random_bytes();
        base + base * u32::from(random) / 256
    }

    /// Whether this node is a voter, or becomes one shortly.
    pub(crate) async fn gains_vote(&self) -> bool {
        let mut metrics = self.raft.metrics();
        let votes = metrics.wait_until(|now| {
            let sets = now.committed_membership_config.get_joint_config();
            matches!(&sets[..], [voters] if voters.contains(&self.me))
        });
        timeout(COMMIT_TIMEOUT, votes).await.is_ok()
    }

    /// Resolves when openraft has failed.
    pub(crate) async fn failure(&self) -> QuorumError {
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

impl std::fmt::Debug for RaftNode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RaftNode").field("me", &self.me).finish_non_exhaustive()
    }
}
