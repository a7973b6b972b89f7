//! How nodes that have never met become a cluster, with no formatting step.
//!
//! The voter with the lowest id founds it, and only when every other voter says that it is in no
//! cluster. Any other empty node, a wiped founder too, takes the id of the cluster that it finds.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::rt::WatchReceiver;
use ottla_ids::{ClusterId, NodeId};
use ottla_network::Host;
use tokio::time::{Instant, sleep};

use crate::QuorumError;
use crate::engine::Voter;
use crate::raft_node::RaftNode;
use ottla_network::HostPort;
use ottla_peer::{NodeInfo, Peers};

const ASK_EVERY: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// Waits until a node that is in no cluster knows which one it is to be in.
pub async fn discover(host: &Host, peers: &Peers, node: NodeId) -> ClusterId {
    let mut reported_at = Instant::now();
    loop {
        let probes = VoterProbes::take(peers, node).await;
        if let Some(cluster) = probes.founded().next() {
            return cluster;
        }
        if probes.founders(peers, node).is_some() {
            return ClusterId::from_random(host.random_bytes());
        }
        probes.wait(peers, &mut reported_at).await;
    }
}

/// Returns once this node has a log, or has seen that the cluster has one for it.
pub(crate) async fn found_or_join(local: &RaftNode, cluster: ClusterId) -> Result<(), QuorumError> {
    let (peers, mut reported_at) = (&local.peers, Instant::now());
    // One whose log was damaged is no new node, however empty the others are.
    let is_damaged = local.store.read(|contents| contents.state.loss.is_any());
    while !is_damaged && !local.raft.is_initialized().await.map_err(QuorumError::engine)? {
        let probes = VoterProbes::take(peers, local.me.node).await;
        if probes.founded().any(|founded| founded == cluster) {
            return Ok(());
        }
        match probes.founders(peers, local.me.node) {
            Some(mut voters) => {
                voters.insert(local.me);
                local.raft.initialize(voters).await.map_err(QuorumError::engine)?;
                tracing::info!("founded cluster {cluster}");
            }
            None => probes.wait(peers, &mut reported_at).await,
        }
    }
    peers.on_founded();
    Ok(())
}

/// Says what a node that is starting waits for. Resolves if the voters are of another cluster.
pub(crate) async fn watch_start(local: &RaftNode, expected: ClusterId) -> QuorumError {
    let mut reported_at = Instant::now();
    loop {
        sleep(10 * ASK_EVERY).await;
        let probes = VoterProbes::take(&local.peers, local.me.node).await;
        let foreign: Vec<_> = probes.founded().filter(|&found| found != expected).collect();
        if 2 * foreign.len() > local.peers.voters().len() {
            return QuorumError::OtherCluster { found: foreign[0], expected };
        }
        if !local.voters().is_empty() || probes.founded().next().is_some() {
            let awaited = "a majority of the voters to elect a controller (if most have lost their \
                disks, see `ottla cluster recover --help`)";
            probes.report(awaited, &local.peers, &mut reported_at);
        }
    }
}

/// Resolves if another process runs as this node, where the settings or the metadata have it. One
/// of the two was started on a copy of the other's files, and the one that came first stays.
pub(crate) async fn find_duplicate(local: &RaftNode) -> QuorumError {
    let node = local.me.node;
    loop {
        let image = local.publisher.image();
        let registered = image.broker(node).and_then(|own| own.cluster_endpoint());
        let registered = registered.map(|at| HostPort { host: at.host().into(), port: at.port() });
        for address in registered.into_iter().chain(local.peers.address(node)) {
            if local.peers.is_duplicate_at(&address).await {
                return QuorumError::AlreadyRunning { node, address };
            }
        }
        sleep(10 * ASK_EVERY).await;
    }
}

/// For a node without peers. Nobody else can win an election, so there is no timeout to wait for.
pub(crate) async fn lead_alone(local: &RaftNode) -> Result<(), QuorumError> {
    let raft = &local.raft;
    let voters = raft.with_raft_state(|state| {
        state.membership_state.effective().voter_ids().collect::<Vec<_>>()
    });
    match voters.await.map_err(QuorumError::engine)?[..] {
        [] => raft.initialize(BTreeSet::from([local.me])).await.map_err(QuorumError::engine)?,
        [voter] if voter == local.me => {
            raft.trigger().elect(false).await.map_err(QuorumError::engine)?;
        }
        _ => return Err(QuorumError::NotAlone),
    }
    // An entry of its own term commits all that came before it.
    let mut metrics = raft.metrics();
    let caught_up = metrics.wait_until(|now| {
        let leads = now.state.is_leader();
        let last = now.last_log_index.map(|index| (now.current_term, index));
        let applied = now.last_applied.map(|id| (id.leader_id.term, id.index));
        now.running_state.is_err() || (leads && applied == last)
    });
    caught_up.await.map_err(QuorumError::engine)?.running_state.map_err(QuorumError::engine)
}

fn lists_same_voters(other: &NodeInfo, peers: &Peers) -> bool {
    other.voters.iter().copied().eq(peers.voters())
}

/// What each of the other voters said.
struct VoterProbes(Vec<(NodeId, io::Result<NodeInfo>)>);

impl VoterProbes {
    async fn take(peers: &Peers, own: NodeId) -> Self {
        let others = peers.voters().filter(|&node| node != own);
        Self(join_all(others.map(|node| async move { (node, peers.probe(node).await) })).await)
    }

    /// The cluster of each voter that has a log.
    fn founded(&self) -> impl Iterator<Item = ClusterId> {
        let answers = self.0.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        answers.filter(|it| it.is_founded).filter_map(|it| it.cluster)
    }

    /// The other voters, if `own` is to found a cluster with them now.
    fn founders(&self, peers: &Peers, own: NodeId) -> Option<BTreeSet<Voter>> {
        if peers.voters().next() != Some(own) {
            return None;
        }
        let founder = |(node, answer): &(NodeId, io::Result<NodeInfo>)| {
            let info = answer.as_ref().ok()?;
            let is_ready = info.cluster.is_none() && lists_same_voters(info, peers);
            is_ready.then_some(Voter { node: *node, directory: info.directory })
        };
        self.0.iter().map(founder).collect()
    }

    async fn wait(&self, peers: &Peers, reported_at: &mut Instant) {
        self.report("every voter, to found the cluster", peers, reported_at);
        sleep(ASK_EVERY).await;
    }

    fn report(&self, awaited: &str, peers: &Peers, reported_at: &mut Instant) {
        if reported_at.elapsed() < REPORT_EVERY {
            return;
        }
        *reported_at = Instant::now();
        let state = |(node, answer): &(NodeId, io::Result<NodeInfo>)| match answer {
            Err(error) => format!("node {node}: {error}"),
            Ok(it) if !lists_same_voters(it, peers) => format!("node {node} lists other voters"),
            Ok(it) => match it.cluster.filter(|_| it.is_founded) {
                Some(cluster) => format!("node {node} has metadata of cluster {cluster}"),
                None => format!("node {node} has no metadata"),
            },
        };
        let states: Vec<_> = self.0.iter().map(state).collect();
        tracing::warn!("waiting for {awaited}; {}", states.join("; "));
    }
}
