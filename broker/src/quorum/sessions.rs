//! Heartbeats: every node sends them to the leader, which fences those that stop.
//!
//! They are the leader's own knowledge. A new leader starts every session afresh.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use ottla_controller::{Decision, Image};
use ottla_ids::{BrokerEpoch, NodeId};
use tokio::time::{Instant, sleep};

use super::desk;
use super::engine::{Records, Voter};
use super::link::Link;
use super::seat::Seat;
use super::wire::{Heartbeat, Request, Verdict};
use crate::config::HostPort;

const TICK: Duration = Duration::from_millis(50);
/// A tick that is this late means that the leader itself was not running.
const STALL: Duration = Duration::from_millis(500);
const MAX_SESSIONS: usize = 4096;

pub(super) struct Session {
    pub(super) member: Voter,
    epoch: Option<BrokerEpoch>,
    incarnation: u64,
    heard_at: Instant,
}

/// Returns whether this node leads, and has taken the heartbeat.
pub(super) fn on_heartbeat(seat: &Seat, heartbeat: &Heartbeat) -> bool {
    let (member, now) = (Voter::from(heartbeat.member), Instant::now());
    if !seat.leads() || (member.node == seat.me.node && member != seat.me) {
        return false;
    }
    let (epoch, incarnation) = (heartbeat.epoch.map(BrokerEpoch::new), heartbeat.incarnation);
    let sessions = &mut seat.notes().sessions;
    let is_refused = match sessions.get(&member.node) {
        // Two processes that were given one id must not take turns.
        Some(other) if other.member != member => {
            now - other.heard_at < 2 * seat.liveness.heartbeat_interval
        }
        // Only its registration shows that a process has succeeded the last, and is not its clone.
        Some(other) => other.incarnation != incarnation && epoch <= other.epoch,
        None => sessions.len() >= MAX_SESSIONS,
    };
    if !is_refused {
        sessions.insert(member.node, Session { member, epoch, incarnation, heard_at: now });
        let address = HostPort { host: heartbeat.host.clone(), port: heartbeat.port };
        seat.peers.on_announced(member.node, address);
    }
    !is_refused
}

/// A node that is no member yet is told of no leader, so it tries each voter.
pub(super) async fn send_heartbeats(seat: &Seat, address: HostPort) -> Infallible {
    let (mut voters, mut link) = (seat.peers.voters().cycle(), None);
    let (mut taken_by, mut tried_leader) = (None, false);
    loop {
        let leader = seat.leader();
        let to_leader = leader.filter(|_| !tried_leader);
        let target = taken_by.or(to_leader).or_else(|| voters.next()).expect("there is a voter");
        tried_leader = Some(target) == leader;
        let heartbeat = Heartbeat {
            member: seat.me.into(),
            epoch: seat.notes().epoch.map(BrokerEpoch::get),
            incarnation: seat.peers.incarnation(),
            host: address.host.clone(),
            port: address.port,
        };
        let exchange = async {
            if target == seat.me.node {
                return on_heartbeat(seat, &heartbeat);
            }
            let link = Link::keep(&mut link, &seat.peers, target);
            let request = Request::Heartbeat(heartbeat);
            link.call(&request, seat.liveness.session_timeout / 2).await.unwrap_or(false)
        };
        let beat = async {
            let is_taken = exchange.await;
            sleep(if is_taken { seat.liveness.heartbeat_interval } else { TICK }).await;
            is_taken
        };
        let new_leader = async {
            while seat.leader().is_none_or(|now| Some(now) == leader) {
                sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            () = new_leader => (taken_by, tried_leader) = (None, false),
            is_taken = beat => taken_by = is_taken.then_some(target),
        }
    }
}

/// While this node leads: fences brokers that are gone, and restores preferred leaders.
pub(super) async fn watch_brokers(seat: &Seat) -> Infallible {
    // Since when each unfenced run has been expected to send heartbeats here.
    let mut expected = BTreeMap::<(NodeId, BrokerEpoch), Instant>::new();
    let mut balanced_at = Instant::now();
    loop {
        let slept_at = Instant::now();
        sleep(TICK).await;
        let now = Instant::now();
        seat.notes().sessions.retain(|_, it| now - it.heard_at <= seat.liveness.session_timeout);
        if !seat.leads() || now - slept_at > STALL {
            expected.clear();
            seat.notes().is_deaf = false;
            continue;
        }
        let (image, position) = seat.feed.latest();
        let runs = image.brokers().filter(|it| !it.is_fenced()).map(|it| (it.id(), it.epoch()));
        expected = runs.map(|run| (run, expected.get(&run).copied().unwrap_or(now))).collect();

        let gone =
            expected.iter().find_map(|(&run, &since)| Some((run, why_gone(seat, run, since)?)));
        let is_deaf = gone.is_some() && !hears_majority(seat);
        let was_deaf = std::mem::replace(&mut seat.notes().is_deaf, is_deaf);
        if is_deaf {
            if !was_deaf {
                tracing::warn!("the controller hears from too few voters, and fences nobody");
            }
        } else if was_deaf {
            // Each node gets a whole session in which to be heard again.
            expected.clear();
        } else if let Some(((node, epoch), why)) = gone {
            match commit(seat, &image, position, image.fence_broker(node, epoch)).await {
                Verdict::Committed => {
                    expected.remove(&(node, epoch));
                    tracing::warn!("node {node} is fenced: {why}");
                }
                Verdict::Behind { .. } => {}
                // It is this node that is cut off.
                Verdict::NotLeader | Verdict::Unknown => expected.clear(),
            }
        } else if seat.liveness.rebalance_interval.is_some_and(|every| now - balanced_at >= every) {
            let decision = image.restore_preferred_leaders();
            let moved = decision.reply;
            if moved == 0 {
                balanced_at = now;
            } else if commit(seat, &image, position, decision).await == Verdict::Committed {
                tracing::info!("{moved} partitions are back with their preferred leaders");
            }
        }
    }
}

/// If not, the fault may well be this node's: it can connect to the others, but they cannot to it.
fn hears_majority(seat: &Seat) -> bool {
    let (voters, notes) = (seat.voters(), seat.notes());
    2 * voters.iter().filter(|voter| notes.sessions.contains_key(&voter.node)).count()
        > voters.len()
}

fn why_gone(
    seat: &Seat,
    (node, epoch): (NodeId, BrokerEpoch),
    expected_since: Instant,
) -> Option<&'static str> {
    let notes = seat.notes();
    let session = notes.sessions.get(&node).filter(|session| session.epoch >= Some(epoch));
    let last_sign = session.map_or(expected_since, |it| it.heard_at.max(expected_since));
    if seat.peers.refused_at(node).is_some_and(|refused_at| refused_at > last_sign) {
        return Some("nothing listens at its address");
    }
    // A session ends only when its last heartbeat is too old, so none means none in that time.
    let is_silent = session.is_none() && expected_since.elapsed() > seat.liveness.session_timeout;
    is_silent.then_some("its heartbeats have stopped")
}

async fn commit<T>(seat: &Seat, image: &Image, position: u64, decision: Decision<T>) -> Verdict {
    if let Err(error) = desk::rehearse(image, &decision.records) {
        tracing::error!("the controller's own change was not made: {error}");
        sleep(seat.liveness.session_timeout).await;
        return Verdict::NotLeader;
    }
    desk::propose(seat, seat.me.node, position, Some(Records::encode(&decision.records))).await
}
