//! Broker heartbeats, and who is fenced for the lack of them. Pure: the caller supplies the time.
//!
//! Sessions are the Raft leader's own knowledge, and are in no log. A new leader starts them
//! afresh.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use ottla_ids::{BrokerEpoch, DirectoryId, NodeId};
use serde::{Deserialize, Serialize};

use crate::Image;

/// Heartbeats of further nodes are refused.
const MAX_SESSIONS: usize = 4096;

/// A node's sign of life. Its fields are part of the nodes' protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Whose it is.
    pub node: NodeId,
    /// The directory of that node's metadata log.
    pub directory: DirectoryId,
    /// `None` until the process has registered.
    pub epoch: Option<BrokerEpoch>,
    /// Random, and the process's own.
    pub incarnation: u64,
}

/// How long the controller waits for a node.
#[derive(Clone, Copy, Debug)]
pub struct SessionTimeouts {
    /// `broker.heartbeat.interval.ms`.
    pub heartbeat_interval: Duration,
    /// `broker.session.timeout.ms`.
    pub session_timeout: Duration,
}

/// What the controller should do now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fencing {
    /// Every broker that is not fenced is alive, or still has time.
    Nobody,
    /// Commit [`Image::fence_broker`].
    Fence {
        /// The broker.
        node: NodeId,
        /// The process of it that is gone.
        epoch: BrokerEpoch,
        /// How that is known.
        reason: FencingReason,
    },
    /// A broker seems gone, but so does a majority of the voters. The fault is probably the
    /// controller's own, and to fence would take healthy brokers out of every ISR.
    HearsMinority,
}

/// How a broker is known to be gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FencingReason {
    /// Its machine has refused a connection since its last heartbeat.
    ConnectionRefused,
    /// No heartbeat has come for a whole session timeout.
    SessionExpired,
}

/// What Kafka's `BrokerHeartbeatManager` keeps.
#[derive(Debug)]
pub struct Sessions {
    timeouts: SessionTimeouts,
    /// Each node's last heartbeat, and when it came.
    heard: BTreeMap<NodeId, (Heartbeat, Instant)>,
    /// Since when each unfenced process has been expected to send heartbeats to this controller.
    expected: BTreeMap<(NodeId, BrokerEpoch), Instant>,
    hears_minority: bool,
}

impl Sessions {
    /// Has heard nobody.
    pub fn new(timeouts: SessionTimeouts) -> Self {
        Self { timeouts, heard: BTreeMap::new(), expected: BTreeMap::new(), hears_minority: false }
    }

    /// Returns whether the heartbeat is taken. It is not if another process has the node's session.
    pub fn on_heartbeat(&mut self, heartbeat: Heartbeat, now: Instant) -> bool {
        let is_refused = match self.heard.get(&heartbeat.node) {
            // Two processes that were given one id must not take turns.
            Some(&(other, at)) if other.directory != heartbeat.directory => {
                now - at < 2 * self.timeouts.heartbeat_interval
            }
            // Only its registration shows that a process succeeds the last, and is not its clone.
            Some((other, _)) => {
                other.incarnation != heartbeat.incarnation && heartbeat.epoch <= other.epoch
            }
            None => self.heard.len() >= MAX_SESSIONS,
        };
        if !is_refused {
            self.heard.insert(heartbeat.node, (heartbeat, now));
        }
        !is_refused
    }

    /// The last heartbeat of each node that has a session.
    pub fn alive(&self) -> impl Iterator<Item = &Heartbeat> {
        self.heard.values().map(|(heartbeat, _)| heartbeat)
    }

    /// Ends the sessions that have timed out, and returns their nodes.
    pub fn expire(&mut self, now: Instant) -> Vec<NodeId> {
        let timeout = self.timeouts.session_timeout;
        self.heard.extract_if(.., |_, (_, at)| now - *at > timeout).map(|(node, _)| node).collect()
    }

    /// Gives every broker a whole session timeout from the next decision on. For when this node
    /// could not have heard them: it did not lead, was not running, or was cut off.
    pub fn restart(&mut self) {
        self.expected.clear();
        self.hears_minority = false;
    }

    /// Whether the last decision was [`Fencing::HearsMinority`].
    pub fn hears_minority(&self) -> bool {
        self.hears_minority
    }

    /// Says whom to fence, after [`Self::expire`]. `refused_at` gives the start of the last attempt
    /// to connect to a node, if that was refused.
    pub fn decide(
        &mut self,
        image: &Image,
        voters: &[NodeId],
        refused_at: impl Fn(NodeId) -> Option<Instant>,
        now: Instant,
    ) -> Fencing {
        let unfenced = image.brokers().filter(|it| !it.is_fenced()).map(|it| (it.id(), it.epoch()));
        let since = |process| (process, self.expected.get(&process).copied().unwrap_or(now));
        self.expected = unfenced.map(since).collect();

        let gone = self.expected.iter().find_map(|(&(node, epoch), &since)| {
            let reason = self.why_gone(node, epoch, since, refused_at(node), now)?;
            Some(Fencing::Fence { node, epoch, reason })
        });
        let heard = voters.iter().filter(|voter| self.heard.contains_key(voter)).count();
        if gone.is_some() && 2 * heard <= voters.len() {
            self.hears_minority = true;
            Fencing::HearsMinority
        } else if self.hears_minority {
            self.restart();
            Fencing::Nobody
        } else {
            let is_silent =
                matches!(gone, Some(Fencing::Fence { reason: FencingReason::SessionExpired, .. }));
            gone.filter(|_| !is_silent || self.has_lately_heard_most(voters, now))
                .unwrap_or(Fencing::Nobody)
        }
    }

    /// When the controller itself is cut off, the sessions end one after another. The node whose
    /// session ends first must not be fenced for that.
    fn has_lately_heard_most(&self, voters: &[NodeId], now: Instant) -> bool {
        let SessionTimeouts { heartbeat_interval, session_timeout } = self.timeouts;
        let lately = (session_timeout / 2).max(2 * heartbeat_interval);
        let is_heard =
            |voter: &&NodeId| self.heard.get(voter).is_some_and(|it| now - it.1 <= lately);
        2 * voters.iter().filter(is_heard).count() > voters.len()
    }

    /// To be called once a fencing is committed. The broker may unfence itself before the next
    /// decision, and is then owed a whole session timeout.
    pub fn on_fenced(&mut self, node: NodeId, epoch: BrokerEpoch) {
        self.expected.remove(&(node, epoch));
    }

    fn why_gone(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        expected_since: Instant,
        refused_at: Option<Instant>,
        now: Instant,
    ) -> Option<FencingReason> {
        let session = self.heard.get(&node).filter(|(heartbeat, _)| heartbeat.epoch >= Some(epoch));
        let last_sign = session.map_or(expected_since, |&(_, at)| at.max(expected_since));
        if refused_at.is_some_and(|refused_at| refused_at > last_sign) {
            return Some(FencingReason::ConnectionRefused);
        }
        let is_silent = session.is_none() && now - expected_since > self.timeouts.session_timeout;
        is_silent.then_some(FencingReason::SessionExpired)
    }
}

impl fmt::Display for FencingReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ConnectionRefused => "nothing listens at its address",
            Self::SessionExpired => "its heartbeats have stopped",
        })
    }
}
