//! Connections between the nodes of a cluster.
//!
//! A node has one listener for its peers. A connection starts with [`proof`] and a greeting, which
//! names the cluster and chooses a [`Lane`]. It then carries length-prefixed frames to that lane's
//! server.

mod door;
mod frame;
mod greeting;
mod proof;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ottla_ids::{ClusterId, DirectoryId, NodeId};
use ottla_network::{Host, Stream};
use tokio::time::{Instant, timeout};

pub(crate) use self::door::Lanes;
pub(crate) use self::frame::{is_still_open, read_frame, write_frame};
use self::greeting::Hello;
pub(crate) use self::greeting::{Lane, Standing, overhear};
use self::proof::Proof;
use crate::config::{HostPort, PeerProtection, Peering};

/// For the connection, the proof and the greeting together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Knows where the other nodes are, and opens connections to them. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Peers(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    host: Host,
    node: NodeId,
    directory: DirectoryId,
    voters: BTreeMap<NodeId, HostPort>,
    incarnation: u64,
    proof: Proof,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    cluster: Option<ClusterId>,
    is_founded: bool,
    /// What the metadata says.
    registered: BTreeMap<NodeId, HostPort>,
    /// What nodes told the controller. A node must be reached before it can register.
    announced: BTreeMap<NodeId, HostPort>,
    /// When the last connection began, for each node that refused it.
    refused: BTreeMap<NodeId, Instant>,
}

impl Peers {
    /// `directory` is that of the metadata log. With no `peering`, nobody can be reached.
    pub(crate) fn new(
        host: Host,
        node: NodeId,
        directory: DirectoryId,
        peering: Option<&Peering>,
        protection: PeerProtection,
    ) -> Self {
        let voters = peering.map(|peering| peering.voters.clone()).unwrap_or_default();
        // An election needs connections between followers that have had none so far.
        let others = voters.iter().filter(|(voter, _)| **voter != node);
        others.for_each(|(_, address)| host.resolve_ahead(&address.host));
        let proof = Proof::new(host.clone(), protection);
        let (incarnation, state) = (u64::from_be_bytes(host.random_bytes()), Mutex::default());
        Self(Arc::new(Shared { host, node, directory, voters, incarnation, proof, state }))
    }

    /// Random, and this process's own.
    pub(crate) fn incarnation(&self) -> u64 {
        self.0.incarnation
    }

    /// Whether another process answers at `address` as this very node.
    pub(crate) async fn is_twin_at(&self, address: &HostPort) -> bool {
        let answer = self.greet_at(address, self.0.node, None).await;
        answer.is_ok_and(|(_, other)| {
            (other.node(), other.cluster()) == (self.0.node, self.lock().cluster)
                && other.incarnation != self.0.incarnation
        })
    }

    /// Opens a connection to `node` within [`CONNECT_TIMEOUT`], if it is that node and of this
    /// cluster.
    pub(crate) async fn connect(&self, node: NodeId, lane: Lane) -> io::Result<Stream> {
        let (stream, standing) = self.greet(node, Some(lane)).await?;
        match standing.cluster() {
            Some(cluster) if Some(cluster) == self.lock().cluster => Ok(stream),
            Some(other) => Err(io::Error::other(format!("it is in another cluster, {other}"))),
            None => Err(io::Error::other("it has yet to join the cluster")),
        }
    }

    /// Asks `node` what it is, whichever cluster either is in.
    pub(crate) async fn probe(&self, node: NodeId) -> io::Result<Standing> {
        Ok(self.greet(node, None).await?.1)
    }

    /// What the wall clock of `node` shows, in milliseconds since 1970.
    pub(crate) async fn time_of(&self, node: NodeId) -> io::Result<i64> {
        Ok(self.probe(node).await?.wall_ms)
    }

    /// The voters that the settings list, in order.
    pub(crate) fn voters(&self) -> impl ExactSizeIterator<Item = NodeId> + Clone {
        self.0.voters.keys().copied()
    }

    /// When the last attempt to reach `node` began, if it was refused. Nothing listened at its
    /// address then, so any process that had run there before is gone.
    pub(crate) fn refused_at(&self, node: NodeId) -> Option<Instant> {
        self.lock().refused.get(&node).copied()
    }

    /// From now on, admits the nodes of `cluster`. The id must be on disk.
    pub(crate) fn enter(&self, cluster: ClusterId) {
        self.lock().cluster = Some(cluster);
    }

    /// Tells new nodes from now on that this one has a metadata log, and so a cluster to join.
    pub(crate) fn on_founded(&self) {
        self.lock().is_founded = true;
    }

    pub(crate) fn set_registered(&self, addresses: BTreeMap<NodeId, HostPort>) {
        self.lock().registered = addresses;
    }

    pub(crate) fn on_announced(&self, node: NodeId, address: HostPort) {
        self.lock().announced.insert(node, address);
    }

    pub(crate) fn address(&self, node: NodeId, lane: Option<Lane>) -> Option<HostPort> {
        let state = self.lock();
        let announced =
            state.announced.get(&node).filter(|_| matches!(lane, None | Some(Lane::Control)));
        self.0.voters.get(&node).or(announced).or(state.registered.get(&node)).cloned()
    }

    async fn greet(&self, node: NodeId, lane: Option<Lane>) -> io::Result<(Stream, Standing)> {
        let unknown = || io::Error::new(io::ErrorKind::NotFound, "its address is not known");
        let address = self.address(node, lane).ok_or_else(unknown)?;
        let began = Instant::now();
        let outcome = self.greet_at(&address, node, lane).await;
        match &outcome {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                self.lock().refused.insert(node, began)
            }
            _ => self.lock().refused.remove(&node),
        };
        let (stream, standing) = outcome?;
        if standing.node() != node {
            return Err(io::Error::other(format!("{address} is node {}", standing.node())));
        }
        Ok((stream, standing))
    }

    async fn greet_at(
        &self,
        address: &HostPort,
        node: NodeId,
        lane: Option<Lane>,
    ) -> io::Result<(Stream, Standing)> {
        let hello = Hello::new(node, self.lock().cluster, lane);
        let exchange = async {
            let stream = self.0.host.connect(&address.host, address.port).await?;
            let mut stream = self.0.proof.offer(stream, self.0.node, &address.host).await?;
            greeting::send(&mut stream, &hello).await?;
            let standing: Standing = greeting::receive(&mut stream).await?;
            io::Result::Ok((stream, standing))
        };
        timeout(CONNECT_TIMEOUT, exchange).await.unwrap_or_else(|late| {
            Err(match self.0.host.is_resolving(&address.host) {
                true => io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("DNS has not answered for {}", address.host),
                ),
                false => late.into(),
            })
        })
    }

    fn standing(&self) -> Standing {
        let state = self.lock();
        let Shared { host, node, directory, .. } = &*self.0;
        Standing::new(
            *node,
            *directory,
            state.cluster,
            state.is_founded,
            self.voters(),
            host.now_ms(),
            self.0.incarnation,
        )
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
