//! Connections that are opened when they are needed, and again after they break.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ottla_ids::NodeId;
use tokio::runtime::Handle;

use crate::connection::MAX_IN_FLIGHT;
use crate::{Call, CallError, Connection, Lane, Peers};

/// Calls one node, over one connection at a time. Clones share it.
///
/// Its task runs on the runtime of the caller that found it closed.
#[derive(Clone, Debug)]
pub struct Channel {
    dialer: Dialer,
    node: NodeId,
    connection: Arc<Mutex<Option<Connection>>>,
}

/// A [`Channel`] to each node that is called. Clones share them.
#[derive(Clone, Debug)]
pub struct Channels {
    dialer: Dialer,
    /// At most one for each node that the cluster has had.
    by_node: Arc<Mutex<BTreeMap<NodeId, Channel>>>,
}

#[derive(Clone, Debug)]
struct Dialer {
    peers: Peers,
    lane: Lane,
    runtime: Option<Handle>,
    max_in_flight: usize,
}

impl Channel {
    /// Connects at the first call.
    pub fn new(peers: &Peers, node: NodeId, lane: Lane) -> Self {
        Dialer::new(peers, lane).channel(node)
    }

    /// Has each call wait for the reply to the last, even if that one's caller has left. A caller
    /// that retries sooner than a slow node answers then adds nothing to that node's backlog.
    #[must_use]
    pub fn one_at_a_time(mut self) -> Self {
        self.dialer.max_in_flight = 1;
        self
    }

    /// See [`Connection::call`].
    ///
    /// # Errors
    /// See [`CallError`]. The next call connects anew if need be.
    pub async fn call<C: Call>(&self, call: &C, timeout: Duration) -> Result<C::Reply, CallError> {
        self.connection().call(call, timeout).await
    }

    fn connection(&self) -> Connection {
        let mut slot = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        slot.take_if(|connection| connection.is_closed());
        slot.get_or_insert_with(|| self.dialer.open(self.node)).clone()
    }
}

impl Channels {
    /// Connects to each node at the first call to it.
    pub fn new(peers: &Peers, lane: Lane) -> Self {
        Self { dialer: Dialer::new(peers, lane), by_node: Arc::default() }
    }

    /// Runs the connections' tasks on `runtime`, so that a busy caller's thread delays nobody else.
    #[must_use]
    pub fn driven_by(mut self, runtime: Handle) -> Self {
        self.dialer.runtime = Some(runtime);
        self
    }

    /// The channel to `node`.
    pub fn to(&self, node: NodeId) -> Channel {
        let mut by_node = self.by_node.lock().unwrap_or_else(PoisonError::into_inner);
        by_node.entry(node).or_insert_with(|| self.dialer.clone().channel(node)).clone()
    }

    /// The channel to `node`, for a caller that has no more use for the others, such as those to
    /// former leaders. An idle connection to a machine that has lost power never closes by itself,
    /// and would swallow the first call after that machine's return.
    pub fn only_to(&self, node: NodeId) -> Channel {
        self.by_node.lock().unwrap_or_else(PoisonError::into_inner).retain(|&it, _| it == node);
        self.to(node)
    }
}

impl Dialer {
    fn new(peers: &Peers, lane: Lane) -> Self {
        Self { peers: peers.clone(), lane, runtime: None, max_in_flight: MAX_IN_FLIGHT }
    }

    fn channel(self, node: NodeId) -> Channel {
        Channel { dialer: self, node, connection: Arc::default() }
    }

    fn open(&self, node: NodeId) -> Connection {
        let runtime = self.runtime.clone().unwrap_or_else(Handle::current);
        Connection::open_on(&runtime, &self.peers, node, self.lane, self.max_in_flight)
    }
}
