//! Which faults the controller holds against each node, and for how long. Pure: the caller supplies
//! the time.
//!
//! Like sessions, the reports are the Raft leader's own knowledge. A new leader finds the faults in
//! the metadata, and holds each for the shortest time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ottla_ids::{BrokerEpoch, NodeId};

use super::report::Baseline;
use super::{Fault, Faults, HealthReport, ReplicaFault};
use crate::{Broker, Image};

/// A fault is held for this long after it was last seen, and twice as long after each relapse.
const FIRST_HOLD: Duration = Duration::from_secs(5);
const MAX_HOLD: Duration = Duration::from_secs(300);

/// A fault that comes this soon after the node's last has ended is a relapse.
const RELAPSE_WITHIN: Duration = Duration::from_secs(600);

/// A node that has missed this many heartbeats may be dead, which is a matter for fencing.
const MISSED_HEARTBEATS: u32 = 3;

/// Turns the nodes' reports into their faults.
#[derive(Debug)]
pub struct HealthMonitor {
    max_report_age: Duration,
    /// One for each registered broker that has reported.
    nodes: BTreeMap<NodeId, Watched>,
}

#[derive(Debug)]
struct Watched {
    epoch: BrokerEpoch,
    report: HealthReport,
    heard_at: Instant,
    /// When each fault that is held was last seen.
    last_seen: BTreeMap<Fault, Instant>,
    hold: Duration,
    /// When the last fault that was held ended.
    recovered_at: Option<Instant>,
}

/// Some links, each from the node that opens it.
struct Links(BTreeSet<(NodeId, NodeId)>);

/// See the fields of these names in [`HealthReport`].
struct Network {
    broken_links: Links,
    doubtful_links: Links,
}

impl HealthMonitor {
    /// Has heard nobody.
    pub fn new(heartbeat_interval: Duration) -> Self {
        Self { max_report_age: heartbeat_interval * MISSED_HEARTBEATS, nodes: BTreeMap::new() }
    }

    /// Takes the report in a heartbeat that [`Sessions`](crate::Sessions) has taken.
    pub fn on_report(
        &mut self,
        node: NodeId,
        epoch: BrokerEpoch,
        report: HealthReport,
        now: Instant,
    ) {
        if let Some(known) = self.nodes.get_mut(&node).filter(|it| it.epoch == epoch) {
            (known.report, known.heard_at) = (report, now);
            return;
        }
        let (last_seen, hold) = (BTreeMap::new(), FIRST_HOLD);
        let watched = Watched { epoch, report, heard_at: now, last_seen, hold, recovered_at: None };
        self.nodes.insert(node, watched);
    }

    /// The faults of each node that has lately reported, where they differ from those in `image`.
    /// Commit them with [`Image::set_faults`].
    pub fn decide(&mut self, image: &Image, now: Instant) -> Vec<(NodeId, Faults)> {
        self.nodes.retain(|&node, it| image.broker_at_epoch(node, it.epoch).is_some());
        let mut changes = Vec::new();
        for (node, seen) in self.observe(image, now) {
            let watched = self.nodes.get_mut(&node).expect("only those that report are observed");
            let faults = watched.hold(seen, image.faults(node), now);
            if faults != *image.faults(node) {
                changes.push((node, faults));
            }
        }
        changes
    }

    /// What the reports say at this moment.
    fn observe(&self, image: &Image, now: Instant) -> Vec<(NodeId, Faults)> {
        let fresh = self.nodes.iter().filter(|(_, it)| now - it.heard_at <= self.max_report_age);
        let fresh = BTreeMap::from_iter(fresh.map(|(&node, it)| (node, &it.report)));
        // One that is starting or rejoining is behind, and out of reach, for a good reason.
        let is_serving = |node: &NodeId| {
            fresh.contains_key(node) && image.broker(*node).is_some_and(Broker::is_active)
        };
        let links = |select: fn(&HealthReport) -> &[NodeId]| {
            let all =
                fresh.iter().flat_map(|(&from, it)| select(it).iter().map(move |&to| (from, to)));
            Links(all.filter(|(from, to)| is_serving(from) && is_serving(to)).collect())
        };
        let network = Network {
            broken_links: links(|it| &it.broken_links),
            doubtful_links: links(|it| &it.doubtful_links),
        };

        let observe = |(&node, report): (&NodeId, &&HealthReport)| {
            let known = image.faults(node);
            // The best case for a fault first, since most reports show none and need no baseline.
            let mut faults = report.faults(Baseline::default(), known);
            if !faults.is_empty() {
                let peers = fresh.iter().filter(|(peer, _)| **peer != node && is_serving(peer));
                faults = match Baseline::of(&Vec::from_iter(peers.map(|(_, it)| *it))) {
                    Some(baseline) => report.faults(baseline, known),
                    None => report.evident_faults(),
                };
            }
            if !is_serving(&node) {
                faults.remove(&Fault::StaleMetadata);
            }
            faults.extend(network.faults_of(node));
            (node, faults)
        };
        fresh.iter().map(observe).collect()
    }
}

impl Watched {
    /// What is `seen` now, and what is `recorded` and was seen too lately to be trusted to be over.
    fn hold(&mut self, mut seen: Faults, recorded: &Faults, now: Instant) -> Faults {
        // Damage that has been healed does not come back.
        let may_recur = |fault: &&Fault| {
            !matches!(fault, Fault::Replica { cause: ReplicaFault::Damaged { .. }, .. })
        };
        let was_well = self.last_seen.is_empty();
        self.last_seen.retain(|fault, _| recorded.contains(fault));
        for fault in recorded.iter().filter(may_recur) {
            self.last_seen.entry(fault.clone()).or_insert(now);
        }
        for (_, at) in self.last_seen.iter_mut().filter(|(fault, _)| seen.contains(fault)) {
            *at = now;
        }
        match (was_well, self.last_seen.is_empty()) {
            (false, true) => self.recovered_at = Some(now),
            (true, false) if self.recovered_at.is_some_and(|at| now - at < RELAPSE_WITHIN) => {
                self.hold = (self.hold * 2).min(MAX_HOLD);
            }
            (true, false) => self.hold = FIRST_HOLD,
            _ => {}
        }
        let held = self.last_seen.iter().filter(|(_, at)| now - **at < self.hold);
        seen.extend(held.map(|(fault, _)| fault.clone()));
        seen
    }
}

impl Network {
    /// A node with more broken links than most at their other ends is the cause of them. If all
    /// ends have as many, the whole network is in trouble, and moving leaders would not help.
    fn faults_of(&self, node: NodeId) -> Vec<Fault> {
        if self.is_unreachable(node) {
            return vec![Fault::Unreachable];
        }
        let is_isolated_case =
            |&to: &NodeId| !self.is_unreachable(to) && self.doubts(node).min(self.doubts(to)) == 1;
        let opened = self.broken_links.0.iter().filter(|link| link.0 == node).map(|link| link.1);
        opened.filter(is_isolated_case).map(|to| Fault::BrokenLink { to }).collect()
    }

    fn is_unreachable(&self, node: NodeId) -> bool {
        let ends = self.broken_links.ends(node);
        let better_off = ends.iter().filter(|&&other| self.doubts(other) < ends.len());
        ends.len() > 1 && better_off.count() > ends.len() / 2
    }

    fn doubts(&self, node: NodeId) -> usize {
        self.doubtful_links.ends(node).len()
    }
}

impl Links {
    /// The nodes to or from which `node` has one of them.
    fn ends(&self, node: NodeId) -> BTreeSet<NodeId> {
        let own = self.0.iter().filter(|&&(from, to)| from == node || to == node);
        own.map(|&(from, to)| if from == node { to } else { from }).collect()
    }
}
