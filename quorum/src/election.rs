//! Controller election: when a voter becomes a candidate, and when the leader sends Raft
//! heartbeats.
//!
//! Openraft's own election timer is off: it cannot tell a leader that is gone from one that is
//! slow, and its randomness would not come from the host.
//!
//! Every attempt starts with a pre-vote, so one that is mistaken disturbs nobody.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::engine::{self, Voter};
use crate::raft_node::RaftNode;
use crate::restart::Participation;

const TICK: Duration = Duration::from_millis(25);
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) async fn run_timers(local: &RaftNode) -> Infallible {
    let step = local.liveness.controller_timeout / 10;
    let heartbeat_every = engine::lease(local.liveness.controller_timeout) / 4;
    let (mut attempts, mut known, mut next_heartbeat) = (0, None, Instant::now());
    loop {
        // A leader that most voters cannot reach falls silent, so that they elect another.
        if local.leads()
            && !local.state().sessions.hears_minority()
            && !local.health.is_resigning()
            && next_heartbeat <= Instant::now()
        {
            next_heartbeat = Instant::now() + heartbeat_every;
            let _the_driver_reports_a_failure = local.raft.trigger().heartbeat().await;
        }
        if local.leader() != known {
            known = local.leader();
            known.inspect(|leader| tracing::info!("the controller is node {leader}"));
        }
        if is_election_due(local, step).await {
            let _the_driver_reports_a_failure = local.raft.trigger().elect(true).await;
            attempts = (attempts + 1).min(5);
            sleep(local.jitter(step * attempts)).await;
        } else {
            attempts = 0;
            sleep(local.jitter(TICK)).await;
        }
    }
}

async fn is_election_due(local: &RaftNode, step: Duration) -> bool {
    if local.leads() {
        local.state().leader_heard_at = Instant::now();
        return false;
    }
    if local.state().participation != Participation::Full {
        return false;
    }
    let (voters, leader) = (local.voters(), local.leader());
    let candidates = voters.iter().filter(|voter| Some(voter.node) != leader);
    let Some(rank) = candidates.into_iter().position(|&voter| voter == local.me) else {
        return false;
    };
    // One after another, so that the votes are not split.
    let (leader_heard_at, timeout_full) =
        (local.state().leader_heard_at, local.liveness.controller_timeout);
    // One whose disk is at fault lets all the others try first.
    let is_impaired =
        local.publisher.with_image(|it| it.is_directory_faulty(local.me.node, local.me.directory));
    let turn = rank + if is_impaired { voters.len() } else { 0 };
    let silence = leader_heard_at.elapsed().saturating_sub(step * turn as u32);
    let Some(leader) = leader else { return voters.len() == 1 || silence >= step };
    if silence < engine::lease(timeout_full) {
        return false;
    }
    let _noted_if_refused = timeout(PROBE_TIMEOUT, local.peers.probe(leader)).await;
    silence >= timeout_full || local.peers.refused_at(leader).is_some_and(|at| at > leader_heard_at)
}

/// If this node leads, has the fittest voter take over, and waits until it has.
pub(crate) async fn resign(local: &RaftNode) {
    let image = local.publisher.image();
    let successor = local.with_metrics(|now| {
        let (held, heard) = (now.replication.as_ref()?, now.heartbeat.as_ref()?);
        let others = now.membership_config.voter_ids().filter(|&voter| voter != local.me);
        let others = others.filter(|voter| local.peers.refused_at(voter.node).is_none());
        others.max_by_key(|voter| {
            (!image.is_demoted(voter.node), held.get(voter).copied(), heard.get(voter).copied())
        })
    });
    let Some(successor) = successor else { return };
    if local.raft.trigger().transfer_leader(successor).await.is_ok() {
        while local.leader().is_none_or(|leader| leader == local.me.node) {
            sleep(TICK / 5).await;
        }
    }
}

/// Resolves once so many voters refuse connections that nothing can be committed.
pub(crate) async fn majority_gone(local: &RaftNode) {
    loop {
        sleep(PROBE_TIMEOUT).await;
        let voters = local.voters();
        let is_gone = |&Voter { node, .. }| async move {
            let _noted_if_refused = timeout(PROBE_TIMEOUT, local.peers.probe(node)).await;
            local.peers.refused_at(node).is_some()
        };
        let gone = join_all(voters.iter().map(is_gone)).await;
        if 2 * gone.iter().filter(|&&is_gone| is_gone).count() >= voters.len() {
            return;
        }
    }
}
