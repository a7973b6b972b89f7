//! Nodes inside the caller's process, for its tests.

use std::net::{Ipv4Addr, SocketAddr};
use std::{fmt, io};

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::Mutex;

use crate::{Config, ConfigBuilder, ConfigError, Node, NodeError};

/// A cluster for tests, on loopback, free ports and temporary folders. Its one node has the id 1.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ottla_broker::ClusterError> {
/// let cluster = ottla_broker::Cluster::builder().set("num.partitions", "4").start().await?;
/// println!("point any Kafka client at {}", cluster.bootstrap());
/// cluster.kill(1).await?;
/// cluster.restart(1).await?;
/// # Ok(())
/// # }
/// ```
///
/// The nodes are the ones that `ottla serve` runs, on threads of their own. Dropping the cluster
/// blocks for the few milliseconds that it takes to end them and free their ports and folders.
pub struct Cluster {
    members: Vec<Member>,
}

/// The settings of a [`Cluster`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder {
    settings: ConfigBuilder,
}

/// Why a [`Cluster`] could not do as it was asked.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ClusterError(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error("cannot get a free port and a temporary folder: {0}")]
    Io(#[from] io::Error),
    #[error("the cluster has no node {0}; ids count from 1")]
    NoSuchNode(i32),
}

struct Member {
    config: Config,
    /// `None` while it is down.
    node: Mutex<Option<Node>>,
    port: Port,
    _folder: TempDir,
}

/// A port that stays a node's own while the node is down.
struct Port {
    address: SocketAddr,
    /// Bound but not listening, which keeps the system from handing the port out. Only Linux lets
    /// the node bind it as well.
    _claim: Option<TcpSocket>,
}

impl Cluster {
    /// Starts from a node's defaults, but with few threads, so that many clusters fit a process.
    pub fn builder() -> ClusterBuilder {
        let settings = Config::builder().set("num.network.threads", "1").set("num.io.threads", "2");
        ClusterBuilder { settings }
    }

    /// What a client's `bootstrap.servers` should be. It holds for the cluster's life.
    pub fn bootstrap(&self) -> String {
        let addresses = self.members.iter().map(|member| member.port.address.to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Ends a node, if it is up, as `kill -9` would: connections break, and the next start has to
    /// recover. The page cache stays intact, so this is no power cut. If cancelled, the node still
    /// ends, but a restart may find its folder locked for a moment.
    pub async fn kill(&self, node: i32) -> Result<(), ClusterError> {
        Ok(self.member(node)?.kill().await?)
    }

    /// Starts a node again on the same port and data, after an orderly stop if it is up. If
    /// cancelled, the node may be left down.
    pub async fn restart(&self, node: i32) -> Result<(), ClusterError> {
        Ok(self.member(node)?.restart().await?)
    }

    fn member(&self, node: i32) -> Result<&Member, Cause> {
        let found = self.members.iter().find(|member| member.config.node_id.get() == node);
        found.ok_or(Cause::NoSuchNode(node))
    }
}

impl ClusterBuilder {
    /// Sets one key of every node, by its name in Kafka. The cluster chooses the nodes' ids,
    /// addresses and folders itself.
    pub fn set(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        Self { settings: self.settings.set(key, value) }
    }

    /// Returns once the cluster serves. Cancelling this leaves no node running.
    pub async fn start(self) -> Result<Cluster, ClusterError> {
        let cluster = Cluster { members: vec![Member::new(self.settings, 1)?] };
        cluster.restart(1).await?;
        Ok(cluster)
    }
}

impl Member {
    fn new(settings: ConfigBuilder, id: i32) -> Result<Self, Cause> {
        let (port, folder) = (Port::claim()?, TempDir::with_prefix("ottla-")?);
        let settings = settings.node_id(id).listen(&port.address.to_string());
        let config = settings.data_dir(folder.path()).build()?;
        Ok(Self { config, node: Mutex::default(), port, _folder: folder })
    }

    async fn kill(&self) -> Result<(), Cause> {
        let mut slot = self.node.lock().await;
        if let Some(node) = slot.take() {
            node.kill().await?;
        }
        Ok(())
    }

    async fn restart(&self) -> Result<(), Cause> {
        let mut slot = self.node.lock().await;
        if let Some(node) = slot.take() {
            node.stop().await?;
        }
        *slot = Some(Node::start(self.config.clone()).await?);
        Ok(())
    }
}

impl Port {
    fn claim() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        Ok(Self { address, _claim: cfg!(target_os = "linux").then_some(socket) })
    }
}

/// A node that is still writing would keep its folder from being removed.
impl Drop for Member {
    fn drop(&mut self) {
        let Some(node) = self.node.get_mut().take() else { return };
        // On a thread of its own, since the caller's may be inside a runtime.
        let end = || -> Result<(), Cause> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
            Ok(runtime.block_on(node.kill())?)
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(end).join()) {
            tracing::warn!("a node of a test cluster ended badly: {error}");
        }
    }
}

impl From<Cause> for ClusterError {
    fn from(cause: Cause) -> Self {
        Self(cause)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("bootstrap", &self.bootstrap()).finish_non_exhaustive()
    }
}
