//! Nodes inside the caller's process, for its tests.

mod faults;
mod node;
mod proxy;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::try_join_all;
use ottla_controller::{Image, Partition};
use ottla_ids::NodeId;
use ottla_storage::FaultyDisk;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::node::{Ports, TestNode};
use self::proxy::{LinkFault, PeerProxy};
use crate::{Config, ConfigBuilder, ConfigError, NodeError};

const MAX_NODES: i32 = 64;
const VOTERS: usize = 3;
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A cluster for tests, on loopback, free ports and temporary directories. Ids count from 1, and
/// the first three nodes are the voters.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ottla_broker::ClusterError> {
/// use ottla_broker::Cluster;
///
/// let cluster = Cluster::builder().nodes(3).set("num.partitions", "4").start().await?;
/// println!("point any Kafka client at {}", cluster.bootstrap());
/// cluster.kill(1).await?;
/// cluster.restart(1).await?;
/// cluster.wait_in_sync().await?;
/// # Ok(())
/// # }
/// ```
///
/// The nodes are the ones that `ottla serve` runs, on threads of their own. Dropping the cluster
/// blocks for the few milliseconds that it takes to end them and free their ports and directories.
///
/// A method that takes a node's id and returns a `Result` fails if the cluster has no such node.
/// One that ends a node also fails if that node had failed by itself, and the node is down all the
/// same.
pub struct Cluster {
    members: Vec<TestNode>,
    link_faults: watch::Sender<BTreeSet<LinkFault>>,
    _ports: Ports,
}

/// The settings of a [`Cluster`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder {
    settings: ConfigBuilder,
    nodes: i32,
}

/// Why a [`Cluster`] could not do as it was asked. Displays as one line.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ClusterError(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error("cannot get a free port and a temporary directory: {0}")]
    Io(#[from] io::Error),
    #[error("the cluster has no node {0}; ids count from 1")]
    NoSuchNode(i32),
    #[error("cannot corrupt offset {offset} of {log:?} on node {node}: {error}")]
    Corrupt { node: i32, log: String, offset: i64, error: io::Error },
    #[error("a cluster has from 1 to {MAX_NODES} nodes, not {0}")]
    Size(i32),
    #[error("waited {limit} in vain for {0}", limit = humantime::format_duration(WAIT_TIMEOUT))]
    Timeout(String),
}

/// What a node that is up and not isolated has acted on.
struct NodeView {
    node: NodeId,
    image: Arc<Image>,
    controller: Option<NodeId>,
    /// How many faults its disk and its links have. With any, it may be behind the others for good.
    faults: usize,
}

impl Cluster {
    /// Starts from one node with the defaults, but with few threads, so that many fit a process.
    pub fn builder() -> ClusterBuilder {
        let settings = Config::builder().set("num.network.threads", "1").set("num.io.threads", "2");
        ClusterBuilder { settings, nodes: 1 }
    }

    /// What a client's `bootstrap.servers` should be. It holds for the cluster's life.
    pub fn bootstrap(&self) -> String {
        let addresses = self.members.iter().map(|member| member.address.to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Where clients reach one node.
    pub fn address(&self, node: i32) -> Result<SocketAddr, ClusterError> {
        Ok(self.member(node)?.address)
    }

    /// Where a node serves health and metrics, if it is up and `http.listener` is set.
    pub async fn http_address(&self, node: i32) -> Option<SocketAddr> {
        self.member(node).ok()?.run.lock().await.as_ref()?.node.http_address()
    }

    /// Ends a node, if it is up, as `kill -9` would: connections break, and the next start has to
    /// recover. The page cache stays intact, so this is no power cut. If cancelled, the node still
    /// ends, but a restart may find its directory locked for a moment.
    pub async fn kill(&self, node: i32) -> Result<(), ClusterError> {
        Ok(self.member(node)?.kill().await?)
    }

    /// Ends a node, if it is up, as `SIGTERM` would: it hands its leaderships over first.
    pub async fn stop(&self, node: i32) -> Result<(), ClusterError> {
        Ok(self.member(node)?.stop().await?)
    }

    /// Kills a node and empties its directory, as if its disk had been replaced.
    pub async fn wipe(&self, node: i32) -> Result<(), ClusterError> {
        Ok(self.member(node)?.wipe().await?)
    }

    /// Starts a node again on the same port and data, after an orderly stop if it is up. Returns
    /// once it serves, which waits for a majority of the voters, with no deadline. If cancelled, it
    /// may be left down.
    ///
    /// # Errors
    /// As [`Node::stop`](crate::Node::stop) and [`Node::start`](crate::Node::start).
    pub async fn restart(&self, node: i32) -> Result<(), ClusterError> {
        Ok(self.member(node)?.restart().await?)
    }

    /// Like [`Self::restart`], for all nodes at once. After an error, any of them may be down.
    pub async fn restart_all(&self) -> Result<(), ClusterError> {
        Ok(try_join_all(self.members.iter().map(TestNode::restart)).await.map(drop)?)
    }

    /// The node that leads the metadata quorum. Like [`Self::leader`], it waits for agreement.
    ///
    /// # Errors
    /// When there is none after a minute.
    pub async fn controller(&self) -> Result<i32, ClusterError> {
        self.wait_for("a controller", |views| agreed(views, |view| view.controller)).await
    }

    /// The leader of a partition. Waits until all nodes that are up and not isolated name the same
    /// one among themselves. A node with a fault of its disk or links may be named, but is not asked.
    ///
    /// # Errors
    /// When they do not after a minute, as for a partition that does not exist.
    pub async fn leader(&self, topic: &str, partition: i32) -> Result<i32, ClusterError> {
        let index = usize::try_from(partition).ok();
        let leader = |view: &NodeView| view.image.topic(topic)?.partitions().get(index?)?.leader();
        let what = format!("a leader of partition {partition} of {topic:?}");
        self.wait_for(&what, |views| agreed(views, leader)).await
    }

    /// Waits until the nodes that are up and not isolated hold exactly the in-sync replicas of
    /// every partition, and each of them knows it. A node with a fault of its disk or links may be
    /// in sync or not.
    ///
    /// # Errors
    /// When that is not so after a minute.
    pub async fn wait_in_sync(&self) -> Result<(), ClusterError> {
        self.wait_for("every replica to be in sync", |views| {
            let is_as_due = |node, is_in_service: bool| {
                let view = views.iter().find(|view| view.node == node);
                view.map_or(!is_in_service, |view| is_in_service || view.faults > 0)
            };
            let is_in_sync = |it: &Partition| {
                it.replicas().iter().all(|&node| is_as_due(node, it.isr().contains(&node)))
            };
            let first = witnesses(views).next();
            let is_settled = |NodeView { image, .. }: &NodeView| {
                first.is_some_and(|first| *image == first.image)
                    && image.brokers().all(|broker| is_as_due(broker.id(), broker.is_active()))
                    && image.topics().all(|topic| topic.partitions().iter().all(is_in_sync))
            };
            witnesses(views).all(is_settled).then_some(())
        })
        .await
    }

    async fn wait_for<T>(
        &self,
        what: &str,
        find: impl Fn(&[NodeView]) -> Option<T>,
    ) -> Result<T, ClusterError> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while Instant::now() < deadline {
            let views: Vec<_> = self.members.iter().filter_map(|it| self.view(it)).collect();
            match find(&views) {
                Some(found) => return Ok(found),
                None => sleep(POLL_INTERVAL).await,
            }
        }
        Err(Cause::Timeout(what.to_owned()).into())
    }

    fn view(&self, member: &TestNode) -> Option<NodeView> {
        let node = member.config.node_id;
        let (image, controller) = member.run.try_lock().ok()?.as_ref()?.node.outlook()?;
        let links = self.link_faults.borrow();
        let broken_links = links.iter().filter(|it| it.involves(node)).count();
        let faults = broken_links + usize::from(member.disk.has_fault());
        let view = NodeView { node, image, controller, faults };
        (!links.contains(&LinkFault::Isolated(node))).then_some(view)
    }

    fn member(&self, node: i32) -> Result<&TestNode, Cause> {
        let found = self.members.iter().find(|member| member.config.node_id.get() == node);
        found.ok_or(Cause::NoSuchNode(node))
    }
}

/// The views of the nodes with the fewest faults. Cuts from all others to one node involve them all.
fn witnesses(views: &[NodeView]) -> impl Iterator<Item = &NodeView> {
    let fewest = views.iter().map(|view| view.faults).min();
    views.iter().filter(move |view| Some(view.faults) == fewest)
}

/// The one of `views` that all their witnesses name.
fn agreed(views: &[NodeView], name: impl Fn(&NodeView) -> Option<NodeId>) -> Option<i32> {
    let mut nodes = views.iter().map(|view| view.node);
    nodes.find(|&node| witnesses(views).all(|view| name(view) == Some(node))).map(NodeId::get)
}

impl ClusterBuilder {
    /// Sets the number of nodes, from 1 to 64. [`Self::start`] refuses any other.
    pub fn nodes(self, nodes: i32) -> Self {
        Self { nodes, ..self }
    }

    /// Sets one key of every node, by its name in Kafka. The cluster chooses the nodes' ids,
    /// addresses and directories itself.
    pub fn set(self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        Self { settings: self.settings.set(key, value), ..self }
    }

    /// Returns once every node serves and knows of all the others. Cancelling this leaves no node
    /// running.
    ///
    /// # Errors
    /// When a setting or the number of nodes is refused, there is no port or directory to be had,
    /// or a node does not start.
    pub async fn start(self) -> Result<Cluster, ClusterError> {
        let cluster = self.plan_nodes()?;
        cluster.restart_all().await?;
        cluster.wait_in_sync().await?;
        Ok(cluster)
    }

    fn plan_nodes(self) -> Result<Cluster, Cause> {
        if !(1..=MAX_NODES).contains(&self.nodes) {
            return Err(Cause::Size(self.nodes));
        }
        let (mut ports, link_faults) = (Ports::default(), watch::Sender::default());
        let mut proxies = Vec::new();
        for node in (1..=self.nodes).map(NodeId::new).filter(|_| self.nodes > 1) {
            let (outer, inner) = (ports.claim()?, ports.claim()?);
            proxies.push(PeerProxy { node, outer, inner, faults: link_faults.subscribe() });
        }
        let voters = proxies.iter().take(VOTERS).map(|it| format!("{}@{}", it.node, it.outer));
        let voters = voters.collect::<Vec<_>>().join(",");

        let (mut members, mut proxies) = (Vec::new(), proxies.into_iter());
        for id in 1..=self.nodes {
            let (address, data_dir) = (ports.claim()?, TempDir::with_prefix("ottla-")?);
            let mut settings = self.settings.clone().node_id(id).listen(&address.to_string());
            let proxy = proxies.next();
            if let Some(PeerProxy { outer, inner, .. }) = &proxy {
                settings = settings.peers(&voters).cluster_listen(&inner.to_string());
                settings = settings.cluster_advertise(&outer.to_string());
            }
            let config = settings.data_dir(data_dir.path()).build()?;
            let (run, disk) = (None.into(), FaultyDisk::new());
            members.push(TestNode { config, address, proxy, run, disk, data_dir });
        }
        Ok(Cluster { members, link_faults, _ports: ports.share() })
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
