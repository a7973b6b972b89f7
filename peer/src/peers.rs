//! Where the other nodes are, and how a connection to one is opened.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ottla_ids::{ClusterId, DirectoryId, NodeId};
use ottla_network::{Host, HostPort, Stream};
use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout};

use crate::auth::Authenticator;
use crate::greeting::{self, Hello};
use crate::{Lane, NodeInfo, Security, Versions};

/// For the connection, authentication and the greeting together.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// What a node knows as it starts.
#[derive(Debug)]
pub struct PeersOptions {
    /// Its `node.id`.
    pub node: NodeId,
    /// The directory of its metadata log.
    pub directory: DirectoryId,
    /// The voters that its settings list. With none, the node is alone and nobody can be reached.
    pub voters: BTreeMap<NodeId, HostPort>,
    /// How nodes authenticate.
    pub security: Security,
    /// [`Versions::CURRENT`], unless a test stands in for another release.
    pub versions: Versions,
}

/// This node's view of the other nodes. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Peers(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    host: Host,
    node: NodeId,
    directory: DirectoryId,
    voters: BTreeMap<NodeId, HostPort>,
    versions: Versions,
    incarnation: u64,
    authenticator: Authenticator,
    greeted_by_0_1: SetOnce<IpAddr>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    cluster: Option<ClusterId>,
    is_founded: bool,
    /// What the metadata says.
    registered: BTreeMap<NodeId, HostPort>,
    /// What nodes with a session told the controller. A node must be reached before it can
    /// register.
    announced: BTreeMap<NodeId, HostPort>,
    /// When the last connection began, for each node that refused it.
    refused: BTreeMap<NodeId, Instant>,
}

impl Peers {
    /// Takes milliseconds for each SASL account.
    pub fn new(host: Host, options: PeersOptions) -> Self {
        let PeersOptions { node, directory, voters, security, versions } = options;
        // An election needs connections between followers that have had none so far.
        let others = voters.iter().filter(|(voter, _)| **voter != node);
        others.for_each(|(_, address)| host.resolve_ahead(&address.host));
        Self(Arc::new(Shared {
            authenticator: Authenticator::new(host.clone(), security),
            incarnation: u64::from_be_bytes(host.random_bytes()),
            host,
            node,
            directory,
            voters,
            versions,
            greeted_by_0_1: SetOnce::new(),
            state: Mutex::default(),
        }))
    }

    /// Random, and this process's own.
    pub fn incarnation(&self) -> u64 {
        self.0.incarnation
    }

    /// The voters that the settings list, in order.
    pub fn voters(&self) -> impl ExactSizeIterator<Item = NodeId> + Clone {
        self.0.voters.keys().copied()
    }

    /// Asks `node` about itself, whichever cluster either is in.
    ///
    /// # Errors
    /// If that node does not answer within 2 s.
    pub async fn probe(&self, node: NodeId) -> io::Result<NodeInfo> {
        Ok(self.greet(node, None).await?.1)
    }

    /// Whether another process answers at `address` as this very node.
    pub async fn is_duplicate_at(&self, address: &HostPort) -> bool {
        let answer = self.greet_at(address, self.0.node, None).await;
        answer.is_ok_and(|(_, other)| {
            (other.node, other.cluster) == (self.0.node, self.lock().cluster)
                && other.incarnation != self.0.incarnation
        })
    }

    /// When the last attempt to reach `node` began, if it was refused. Nothing listened at its
    /// address then, so any process that had run there before is gone.
    pub fn refused_at(&self, node: NodeId) -> Option<Instant> {
        self.lock().refused.get(&node).copied()
    }

    /// Waits until a node of Ottla 0.1 has tried to connect, and gives its address. That node has
    /// not authenticated.
    pub async fn greeted_by_0_1(&self) -> IpAddr {
        *self.0.greeted_by_0_1.wait().await
    }

    /// From now on, admits the nodes of `cluster`. The id must be on disk.
    pub fn enter(&self, cluster: ClusterId) {
        self.lock().cluster = Some(cluster);
    }

    /// Tells new nodes from now on that this one has a metadata log, and so a cluster to join.
    pub fn on_founded(&self) {
        self.lock().is_founded = true;
    }

    /// Replaces the addresses that the metadata gives.
    pub fn set_registered(&self, addresses: BTreeMap<NodeId, HostPort>) {
        self.lock().registered = addresses;
    }

    /// Takes the address in a heartbeat, or `None` when the heartbeats have stopped. Kept any
    /// longer, it would hide a newer registration, and a healthy node would be fenced as gone.
    pub fn set_announced(&self, node: NodeId, address: Option<HostPort>) {
        match address {
            Some(address) => self.lock().announced.insert(node, address),
            None => self.lock().announced.remove(&node),
        };
    }

    /// Where the controller listener of `node` is.
    pub fn address(&self, node: NodeId) -> Option<HostPort> {
        self.address_for(node, None)
    }

    /// Opens a connection to `node`, if it is that node and of this cluster. Also gives the
    /// protocol version.
    pub(crate) async fn connect(&self, node: NodeId, lane: Lane) -> io::Result<(Stream, u16)> {
        let (stream, other) = self.greet(node, Some(lane)).await?;
        let version = self.0.versions.negotiate(other.versions).expect("the greeting checks that");
        match other.cluster {
            Some(cluster) if Some(cluster) == self.lock().cluster => Ok((stream, version)),
            Some(other) => Err(io::Error::other(format!("it is in another cluster, {other}"))),
            None => Err(io::Error::other("it has yet to join the cluster")),
        }
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    pub(crate) fn authenticator(&self) -> &Authenticator {
        &self.0.authenticator
    }

    pub(crate) fn on_greeted_by_0_1(&self, from: IpAddr) {
        let _the_first_is_enough = self.0.greeted_by_0_1.set(from);
    }

    pub(crate) fn own_info(&self) -> NodeInfo {
        let state = self.lock();
        NodeInfo {
            node: self.0.node,
            directory: self.0.directory,
            cluster: state.cluster,
            is_founded: state.is_founded,
            voters: self.voters().collect(),
            wall_ms: self.0.host.now_ms(),
            incarnation: self.0.incarnation,
            versions: self.0.versions,
        }
    }

    /// Records go only to an address that is in the settings or the metadata.
    fn address_for(&self, node: NodeId, lane: Option<Lane>) -> Option<HostPort> {
        let state = self.lock();
        let announced =
            state.announced.get(&node).filter(|_| matches!(lane, None | Some(Lane::Control)));
        self.0.voters.get(&node).or(announced).or(state.registered.get(&node)).cloned()
    }

    async fn greet(&self, node: NodeId, lane: Option<Lane>) -> io::Result<(Stream, NodeInfo)> {
        let unknown = || io::Error::new(io::ErrorKind::NotFound, "its address is not known");
        let address = self.address_for(node, lane).ok_or_else(unknown)?;
        let began = Instant::now();
        let outcome = self.greet_at(&address, node, lane).await;
        match &outcome {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                self.lock().refused.insert(node, began)
            }
            _ => self.lock().refused.remove(&node),
        };
        let (stream, other) = outcome?;
        let (ours, theirs) = (self.0.versions, other.versions);
        if other.node != node {
            Err(io::Error::other(format!("{address} is node {}", other.node)))
        } else if ours.negotiate(theirs).is_none() {
            Err(io::Error::other(format!(
                "it speaks versions {theirs} of the nodes' protocol, and this release {ours}; \
                 upgrade by way of a release between the two"
            )))
        } else {
            Ok((stream, other))
        }
    }

    async fn greet_at(
        &self,
        address: &HostPort,
        to: NodeId,
        lane: Option<Lane>,
    ) -> io::Result<(Stream, NodeInfo)> {
        let (cluster, lane) = (self.lock().cluster, lane.map(|lane| lane as u8));
        let hello = Hello { to, cluster, lane, versions: self.0.versions };
        let exchange = async {
            let stream = self.0.host.connect(&address.host, address.port).await?;
            let greet = async {
                let mut stream =
                    self.0.authenticator.connect(stream, self.0.node, &address.host).await?;
                greeting::send(&mut stream, &hello).await?;
                let other = greeting::receive(&mut stream).await?;
                Ok((stream, other))
            };
            greet.await.map_err(explain_hang_up)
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

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A node says nothing to a caller that has not authenticated.
fn explain_hang_up(error: io::Error) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error.kind() {
        kind @ (BrokenPipe | ConnectionReset | UnexpectedEof) => io::Error::new(
            kind,
            "it closed the connection during the greeting, as a node does that runs Ottla 0.1 or \
             has other security settings; its log says which",
        ),
        _ => error,
    }
}
