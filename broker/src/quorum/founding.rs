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

use super::QuorumError;
use super::engine::Voter;
use super::seat::Seat;
use crate::config::HostPort;
use crate::peer::{Peers, Standing};

const ASK_EVERY: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// Waits until a node that is in no cluster knows which one it is to be in.
pub(crate) async fn discover(host: &Host, peers: &Peers, node: NodeId) -> ClusterId {
    let mut reported_at = Instant::now();
    loop {
        let census = Census::take(peers, node).await;
        if let Some(cluster) = census.founded().next() {
            return cluster;
        }
        if census.founders(peers, node).is_some() {
            return ClusterId::from_random(host.random_bytes());
        }
        census.wait(peers, &mut reported_at).await;
    }
}

/// Returns once this node has a log, or has seen that the cluster has one for it.
pub(super) async fn found_or_join(seat: &Seat, cluster: ClusterId) -> Result<(), QuorumError> {
    let (peers, mut reported_at) = (&seat.peers, Instant::now());
    while !seat.raft.is_initialized().await.map_err(QuorumError::engine)? {
        let census = Census::take(peers, seat.me.node).await;
        if census.founded().any(|founded| founded == cluster) {
            return Ok(());
        }
        match census.founders(peers, seat.me.node) {
            Some(mut voters) => {
                voters.insert(seat.me);
                seat.raft.initialize(voters).await.map_err(QuorumError::engine)?;
                tracing::info!("founded cluster {cluster}");
            }
            None => census.wait(peers, &mut reported_at).await,
        }
    }
    peers.on_founded();
    Ok(())
}

/// Says what a node that is starting waits for. Resolves if the voters are of another cluster.
pub(super) async fn watch_start(seat: &Seat, expected: ClusterId) -> QuorumError {
    let mut reported_at = Instant::now();
    loop {
        sleep(10 * ASK_EVERY).await;
        let census = Census::take(&seat.peers, seat.me.node).await;
        let strangers: Vec<_> = census.founded().filter(|&found| found != expected).collect();
        if 2 * strangers.len() > seat.peers.voters().len() {
            return QuorumError::OtherCluster { found: strangers[0], expected };
        }
        if !seat.voters().is_empty() || census.founded().next().is_some() {
            census.report("a majority of the voters", &seat.peers, &mut reported_at);
        }
    }
}

/// Resolves if another process runs as this node, where the settings or the metadata have it. One of
/// the two was started on a copy of the other's files, and the one that came first stays.
pub(super) async fn find_twin(seat: &Seat) -> QuorumError {
    let node = seat.me.node;
    loop {
        let image = seat.feed.image();
        let registered = image.broker(node).and_then(|own| own.cluster_endpoint());
        let registered = registered.map(|at| HostPort { host: at.host().into(), port: at.port() });
        for address in registered.into_iter().chain(seat.peers.address(node, None)) {
            if seat.peers.is_twin_at(&address).await {
                return QuorumError::AlreadyRunning { node, address };
            }
        }
        sleep(10 * ASK_EVERY).await;
    }
}

/// For a node without peers. Nobody else can win an election, so there is no timeout to wait for.
pub(super) async fn lead_alone(seat: &Seat) -> Result<(), QuorumError> {
    let raft = &seat.raft;
    let voters = raft.with_raft_state(|state| {
        state.membership_state.effective().voter_ids().collect::<Vec<_>>()
    });
    match voters.await.map_err(QuorumError::engine)?[..] {
        [] => raft.initialize(BTreeSet::from([seat.me])).await.map_err(QuorumError::engine)?,
        [voter] if voter == seat.me => {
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

/// What each of the other voters said.
struct Census(Vec<(NodeId, io::Result<Standing>)>);

impl Census {
    async fn take(peers: &Peers, own: NodeId) -> Self {
        let others = peers.voters().filter(|&node| node != own);
        Self(join_all(others.map(|node| async move { (node, peers.probe(node).await) })).await)
    }

    /// The cluster of each voter that has a log.
    fn founded(&self) -> impl Iterator<Item = ClusterId> {
        let answers = self.0.iter().filter_map(|(_, answer)| answer.as_ref().ok());
        answers.filter(|it| it.is_founded).filter_map(Standing::cluster)
    }

    /// The other voters, if `own` is to found a cluster with them now.
    fn founders(&self, peers: &Peers, own: NodeId) -> Option<BTreeSet<Voter>> {
        if peers.voters().next() != Some(own) {
            return None;
        }
        let founder = |(node, answer): &(NodeId, io::Result<Standing>)| {
            let standing = answer.as_ref().ok()?;
            let is_ready = standing.cluster().is_none() && standing.voters().eq(peers.voters());
            is_ready.then(|| Voter { node: *node, directory: standing.directory() })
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
        let state = |(node, answer): &(NodeId, io::Result<Standing>)| match answer {
            Err(error) => format!("node {node}: {error}"),
            Ok(it) if !it.voters().eq(peers.voters()) => format!("node {node} lists other voters"),
            Ok(it) => match it.cluster() {
                Some(cluster) => format!("node {node} is in cluster {cluster}"),
                None => format!("node {node} is empty"),
            },
        };
        let states: Vec<_> = self.0.iter().map(state).collect();
        tracing::warn!("waiting for {awaited}; {}", states.join("; "));
    }
}
