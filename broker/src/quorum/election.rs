//! When to stand for election, and to show that one leads. The engine's own timer is off: it cannot
//! tell a leader that is gone from one that is slow, and its chance would not come from the host.
//!
//! Every attempt starts with a pre-vote, so one that is mistaken disturbs nobody.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::engine::{self, Voter};
use super::restart::Participation;
use super::seat::Seat;

const TICK: Duration = Duration::from_millis(25);
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) async fn keep_a_leader(seat: &Seat) -> Infallible {
    let step = seat.liveness.controller_timeout / 10;
    let beat_every = engine::lease(seat.liveness.controller_timeout) / 4;
    let (mut attempts, mut known, mut next_beat) = (0, None, Instant::now());
    loop {
        // A deaf leader falls silent, so that the others elect one whom they can reach.
        if seat.leads() && !seat.notes().is_deaf && next_beat <= Instant::now() {
            next_beat = Instant::now() + beat_every;
            let _the_driver_reports_a_failure = seat.raft.trigger().heartbeat().await;
        }
        if seat.leader() != known {
            known = seat.leader();
            known.inspect(|leader| tracing::info!("the controller is node {leader}"));
        }
        if is_time_to_stand(seat, step).await {
            let _the_driver_reports_a_failure = seat.raft.trigger().elect(true).await;
            attempts = (attempts + 1).min(5);
            sleep(seat.jitter(step * attempts)).await;
        } else {
            attempts = 0;
            sleep(seat.jitter(TICK)).await;
        }
    }
}

async fn is_time_to_stand(seat: &Seat, step: Duration) -> bool {
    if seat.leads() {
        seat.notes().led_at = Instant::now();
        return false;
    }
    if seat.notes().participation != Participation::Full {
        return false;
    }
    let (voters, leader) = (seat.voters(), seat.leader());
    let candidates = voters.iter().filter(|voter| Some(voter.node) != leader);
    let Some(rank) = candidates.into_iter().position(|&voter| voter == seat.me) else {
        return false;
    };
    // One after another, so that the votes are not split.
    let (led_at, timeout_full) = (seat.notes().led_at, seat.liveness.controller_timeout);
    let silence = led_at.elapsed().saturating_sub(step * rank as u32);
    let Some(leader) = leader else { return voters.len() == 1 || silence >= step };
    if silence < engine::lease(timeout_full) {
        return false;
    }
    let _noted_if_refused = timeout(PROBE_TIMEOUT, seat.peers.probe(leader)).await;
    silence >= timeout_full || seat.peers.refused_at(leader).is_some_and(|at| at > led_at)
}

/// If this node leads, has the voter that it heard from last take over, and waits until it has.
pub(super) async fn abdicate(seat: &Seat) {
    let heir = seat.with_metrics(|now| {
        let (held, heard) = (now.replication.as_ref()?, now.heartbeat.as_ref()?);
        let others = now.membership_config.voter_ids().filter(|&voter| voter != seat.me);
        let others = others.filter(|voter| seat.peers.refused_at(voter.node).is_none());
        others.max_by_key(|voter| (held.get(voter).copied(), heard.get(voter).copied()))
    });
    let Some(heir) = heir else { return };
    if seat.raft.trigger().transfer_leader(heir).await.is_ok() {
        while seat.leader().is_none_or(|leader| leader == seat.me.node) {
            sleep(TICK / 5).await;
        }
    }
}

/// Resolves once so many voters refuse connections that nothing can be committed.
pub(super) async fn majority_gone(seat: &Seat) {
    loop {
        sleep(PROBE_TIMEOUT).await;
        let voters = seat.voters();
        let is_gone = |&Voter { node, .. }| async move {
            let _noted_if_refused = timeout(PROBE_TIMEOUT, seat.peers.probe(node)).await;
            seat.peers.refused_at(node).is_some()
        };
        let gone = join_all(voters.iter().map(is_gone)).await;
        if 2 * gone.iter().filter(|&&is_gone| is_gone).count() >= voters.len() {
            return;
        }
    }
}
