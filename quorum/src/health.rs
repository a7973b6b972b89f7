//! Carries a node's health report to the controller, and there commits what [`HealthMonitor`]
//! decides.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ottla_controller::{
    DirectoryFault, Fault, Faults, HealthMonitor, HealthReport, Heartbeat, Image,
};
use ottla_ids::NodeId;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::raft_node::RaftNode;
use crate::{Liveness, committer, election, milestone};

const TICK: Duration = Duration::from_millis(50);

/// What the controller tells a node in answer to its heartbeat. It needs no disk at either end, so
/// it reaches a node that the metadata does not. Its fields are part of the nodes' protocol.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Standing {
    /// How far the metadata log is committed.
    pub position: u64,
    /// See [`Image::is_demoted`].
    pub is_demoted: bool,
}

pub(crate) struct Health {
    state: Mutex<State>,
    /// Notified when the node has found a fault in itself.
    worsened: Notify,
}

struct State {
    report: HealthReport,
    /// What follows from that report.
    evident: Faults,
    /// The last answer, and whether [`Health::take_standing`] has yet to give it.
    standing: Option<(Standing, bool)>,
    /// The reports that this node got as the leader.
    monitor: HealthMonitor,
    is_resigning: bool,
}

impl Health {
    pub(crate) fn new(liveness: Liveness) -> Self {
        let state = State {
            report: HealthReport::default(),
            evident: Faults::new(),
            standing: None,
            monitor: HealthMonitor::new(liveness.heartbeat_interval),
            is_resigning: false,
        };
        Self { state: Mutex::new(state), worsened: Notify::new() }
    }

    pub(crate) fn set_report(&self, report: HealthReport) {
        let (evident, mut state) = (report.evident_faults(), self.state());
        let bad_links = |it: &HealthReport| it.broken_links.len() + it.doubtful_links.len();
        if bad_links(&report) > bad_links(&state.report) || !evident.is_subset(&state.evident) {
            self.worsened.notify_one();
        }
        (state.report, state.evident) = (report, evident);
    }

    pub(crate) fn report(&self) -> HealthReport {
        self.state().report.clone()
    }

    pub(crate) fn take_standing(&self) -> Option<Standing> {
        let mut state = self.state();
        let (standing, is_new) = state.standing.as_mut()?;
        std::mem::take(is_new).then_some(*standing)
    }

    /// Notes the answer to a heartbeat, and waits until the next is due. A node that expects to be
    /// demoted asks sooner, since it may be unable to learn that from the metadata.
    pub(crate) async fn on_answer(&self, standing: Standing, interval: Duration) {
        let expects_demotion = {
            let mut state = self.state();
            state.standing = Some((standing, true));
            !standing.is_demoted && state.evident.first().is_some_and(Fault::demotes_node)
        };
        let pause = if expects_demotion { interval.min(2 * TICK) } else { interval };
        let _due_either_way = timeout(pause, self.worsened.notified()).await;
    }

    /// Whether this node leads, and is giving that up for a fault of its own.
    pub(crate) fn is_resigning(&self) -> bool {
        self.state().is_resigning
    }

    fn decide(&self, image: &Image) -> Vec<(NodeId, Faults)> {
        self.state().monitor.decide(image, Instant::now().into_std())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// As the leader, takes the report in a heartbeat.
pub(crate) fn on_report(local: &RaftNode, heartbeat: Heartbeat, report: HealthReport) -> Standing {
    if let Some(epoch) = heartbeat.epoch {
        local.health.state().monitor.on_report(
            heartbeat.node,
            epoch,
            report,
            Instant::now().into_std(),
        );
    }
    let (image, position) = local.publisher.latest();
    Standing { position, is_demoted: image.is_demoted(heartbeat.node) }
}

/// While this node leads: records the nodes' faults, and resigns for one of its own.
pub(crate) async fn watch(local: &Arc<RaftNode>) -> Infallible {
    // Side by side, since a commit on this node's own hung disk does not return.
    tokio::select! {
        biased;
        never = record_faults(local) => never,
        never = resign_when_impaired(local) => never,
    }
}

async fn record_faults(local: &Arc<RaftNode>) -> Infallible {
    loop {
        sleep(TICK).await;
        if !local.leads() || local.health.decide(&local.publisher.image()).is_empty() {
            continue;
        }
        // Decided again as the entry is written, from the reports of that moment.
        let shared = local.clone();
        let command = move |image: &Image| image.set_faults(&shared.health.decide(image));
        if committer::decide(local, command).await.is_some() {
            tracing::debug!(milestone = milestone::FAULT_RECORDS);
        }
    }
}

async fn resign_when_impaired(local: &RaftNode) -> Infallible {
    loop {
        sleep(5 * TICK).await;
        // Falling silent is not enough, since each entry that it appends puts off an election.
        let is_unreachable = || local.state().sessions.hears_minority();
        if local.leads() && ((is_unreachable() && local.is_backed()) || has_fitter_voter(local)) {
            tracing::warn!(
                "this node's disk or network holds up the metadata; it resigns as controller"
            );
            local.health.state().is_resigning = true;
            let limit = 3 * local.liveness.controller_timeout;
            let _tried_again = timeout(limit, election::resign(local)).await;
            local.health.state().is_resigning = false;
        }
    }
}

/// Goes by the faults that are about to be recorded too, since this node may be unable to.
fn has_fitter_voter(local: &RaftNode) -> bool {
    let image = local.publisher.image();
    let changes = local.health.decide(&image);
    let faults =
        |node| changes.iter().find(|it| it.0 == node).map_or(image.faults(node), |it| &it.1);
    let impairs_raft = |fault: &Fault| match fault {
        Fault::Directory { id, cause, .. } => {
            *id == local.me.directory
                && matches!(
                    cause,
                    DirectoryFault::Slow | DirectoryFault::Full | DirectoryFault::Hung
                )
        }
        _ => *fault == Fault::Unreachable,
    };
    let is_fit = |node| !image.is_demoted(node) && !faults(node).iter().any(Fault::demotes_node);
    faults(local.me.node).iter().any(impairs_raft)
        && local.voters().iter().any(|it| is_fit(it.node))
}
