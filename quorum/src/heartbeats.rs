//! Sends this node's heartbeats, and as the controller carries out what [`Sessions`] decides.
//!
//! [`Sessions`]: ottla_controller::Sessions

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ottla_controller::{Decision, Fencing, Heartbeat, Image};
use ottla_network::HostPort;
use ottla_peer::{Channels, Lane};
use tokio::time::{Instant, sleep};

use crate::calls::BrokerHeartbeat;
use crate::raft_node::RaftNode;
use crate::{Standing, committer, health};

const TICK: Duration = Duration::from_millis(50);
/// A tick that is this late means that the controller itself was not running.
const STALL: Duration = Duration::from_millis(500);

/// `None` unless this node leads, and has taken the heartbeat.
///
/// A leader that the voters no longer answer notes it, and gives `None` too. It may have been
/// replaced, and the sender would stay with it while the real controller fenced that sender.
pub(crate) fn on_heartbeat(local: &RaftNode, call: BrokerHeartbeat) -> Option<Standing> {
    let BrokerHeartbeat { heartbeat, health, host, port } = call;
    let is_impostor = heartbeat.node == local.me.node && heartbeat.directory != local.me.directory;
    let is_taken = local.leads()
        && !is_impostor
        && local.state().sessions.on_heartbeat(heartbeat, Instant::now().into_std());
    let standing = is_taken.then(|| {
        local.peers.set_announced(heartbeat.node, Some(HostPort { host, port }));
        health::on_report(local, heartbeat, health)
    });
    standing.filter(|_| local.is_backed())
}

/// A node that is no member yet is told of no leader, so it tries each voter.
pub(crate) async fn send(local: &RaftNode, address: HostPort) -> Infallible {
    // Their own, or a large proposal ahead of a heartbeat could get this node fenced.
    let channels = Channels::new(&local.peers, Lane::Control);
    let mut voters = local.peers.voters().cycle();
    let (mut taken_by, mut tried_leader) = (None, false);
    loop {
        let leader = local.leader();
        let to_leader = leader.filter(|_| !tried_leader);
        let target = taken_by.or(to_leader).or_else(|| voters.next()).expect("there is a voter");
        tried_leader = Some(target) == leader;
        let heartbeat = Heartbeat {
            node: local.me.node,
            directory: local.me.directory,
            epoch: local.state().epoch,
            incarnation: local.peers.incarnation(),
        };
        let call = || BrokerHeartbeat {
            heartbeat,
            health: local.health.report(),
            host: address.host.clone(),
            port: address.port,
        };
        // A leader that is hung or cut off does not know that it has been replaced. It keeps its
        // own session, and looks for the controller like any other node.
        let own = local.leads().then(|| on_heartbeat(local, call())).flatten();
        let exchange = async {
            let standing = if target == local.me.node {
                own
            } else {
                let timeout = local.liveness.session_timeout / 2;
                channels.only_to(target).call(&call(), timeout).await.ok().flatten()
            };
            match standing {
                Some(it) => local.health.on_answer(it, local.liveness.heartbeat_interval).await,
                None => sleep(TICK).await,
            }
            standing.is_some()
        };
        tokio::select! {
            biased;
            () = local.leader_other_than(leader) => (taken_by, tried_leader) = (None, false),
            is_taken = exchange => taken_by = is_taken.then_some(target),
        }
    }
}

/// While this node leads: fences brokers that are gone, and restores preferred leaders.
pub(crate) async fn watch_brokers(local: &Arc<RaftNode>) -> Infallible {
    let mut balanced_at = Instant::now();
    loop {
        let slept_at = Instant::now();
        sleep(TICK).await;
        let now = Instant::now();
        let expired = local.state().sessions.expire(now.into_std());
        expired.into_iter().for_each(|node| local.peers.set_announced(node, None));
        if !local.leads() || now - slept_at > STALL {
            local.state().sessions.restart();
            continue;
        }
        let heard_minority = local.state().sessions.hears_minority();
        let is_balance_due =
            local.liveness.rebalance_interval.is_some_and(|every| now - balanced_at >= every);
        match decide(local, now) {
            Fencing::Fence { .. } => fence(local).await,
            Fencing::HearsMinority if !heard_minority => {
                tracing::warn!("the controller hears from too few voters, and fences nobody");
            }
            Fencing::Nobody if is_balance_due => {
                if !restore_preferred_leaders(local).await {
                    balanced_at = now;
                }
            }
            Fencing::HearsMinority | Fencing::Nobody => {}
        }
    }
}

/// Decides again as the entry is written: heartbeats may resume while another is being committed.
async fn fence(local: &Arc<RaftNode>) {
    let shared = local.clone();
    let command = move |image: &Image| {
        let fencing = decide(&shared, Instant::now());
        let records = match fencing {
            Fencing::Fence { node, epoch, .. } => image.fence_broker(node, epoch).records,
            Fencing::Nobody | Fencing::HearsMinority => Vec::new(),
        };
        Decision { records, reply: fencing }
    };
    match committer::decide(local, command).await {
        Some(Fencing::Fence { node, epoch, reason }) => {
            local.state().sessions.on_fenced(node, epoch);
            tracing::warn!("node {node} is fenced: {reason}");
        }
        Some(Fencing::Nobody | Fencing::HearsMinority) => {}
        // It is this node that is cut off.
        None => local.state().sessions.restart(),
    }
}

fn decide(local: &RaftNode, now: Instant) -> Fencing {
    let voters = Vec::from_iter(local.voters().iter().map(|voter| voter.node));
    let refused_at = |node| local.peers.refused_at(node).map(Instant::into_std);
    local.state().sessions.decide(&local.publisher.image(), &voters, refused_at, now.into_std())
}

/// Returns whether there was any to restore.
async fn restore_preferred_leaders(local: &RaftNode) -> bool {
    if local.publisher.image().restore_preferred_leaders().reply == 0 {
        return false;
    }
    if let Some(moved @ 1..) = committer::decide(local, Image::restore_preferred_leaders).await {
        tracing::info!("{moved} partitions are back with their preferred leaders");
    }
    true
}
