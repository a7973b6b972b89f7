//! From the nodes' reports to their faults.

use std::time::{Duration, Instant};

use ottla_controller::{
    DirectoryFault, DirectoryReport, Fault, HealthMonitor, HealthReport, SyncTimes,
};
use ottla_ids::NodeId;

use crate::impaired::disk;
use crate::{Cluster, directory, nodes};

const HEARTBEAT: Duration = Duration::from_millis(500);

/// Three nodes, of which those in `reports` send heartbeats.
struct Watch {
    cluster: Cluster,
    monitor: HealthMonitor,
    now: Instant,
}

impl Watch {
    fn new() -> Self {
        let (cluster, monitor) = (Cluster::with_brokers(3), HealthMonitor::new(HEARTBEAT));
        Self { cluster, monitor, now: Instant::now() }
    }

    /// One round of heartbeats. Gives the faults of each node afterwards.
    fn beat(&mut self, reports: &[HealthReport]) -> [Vec<Fault>; 3] {
        self.now += HEARTBEAT;
        for (node, report) in (1..).zip(reports) {
            let (node, epoch) = self.cluster.broker_at_epoch(node);
            self.monitor.on_report(node, epoch, report.clone(), self.now);
        }
        let changes = self.monitor.decide(&self.cluster.image, self.now);
        self.cluster.run(|image| image.set_faults(&changes));
        assert_eq!(self.monitor.decide(&self.cluster.image, self.now), []);
        [1, 2, 3].map(|node| self.cluster.image.faults(NodeId::new(node)).iter().cloned().collect())
    }

    /// How long node 1 keeps its faults once all is well.
    fn time_to_recover(&mut self) -> Duration {
        let began = self.now;
        while !self.beat(&[well(), well(), well()])[0].is_empty() {}
        self.now - began
    }
}

fn with_disk(change: impl FnOnce(&mut DirectoryReport)) -> HealthReport {
    let mut report = DirectoryReport {
        id: directory(1),
        path: "/a".to_owned(),
        is_full: false,
        has_write_errors: false,
        is_failed: false,
        stalled_for: Duration::ZERO,
        sync_times: SyncTimes::default(),
    };
    change(&mut report);
    HealthReport { directories: vec![report], ..HealthReport::default() }
}

fn well() -> HealthReport {
    syncs([1, 1, 2])
}

fn syncs(millis: [u64; 3]) -> HealthReport {
    let [min, median, max] = millis.map(Duration::from_millis);
    with_disk(|it| it.sync_times = SyncTimes { min, median, max })
}

fn stalled(seconds: u64) -> HealthReport {
    with_disk(|it| it.stalled_for = Duration::from_secs(seconds))
}

fn cannot_reach(others: &[i32]) -> HealthReport {
    HealthReport { broken_links: nodes(others), doubtful_links: nodes(others), ..well() }
}

fn only_first(fault: Fault) -> [Vec<Fault>; 3] {
    [vec![fault], Vec::new(), Vec::new()]
}

const NONE: [Vec<Fault>; 3] = [const { Vec::new() }; 3];

#[test]
fn a_disk_is_slow_only_if_every_probe_is_far_slower_than_those_of_its_peers() {
    let judge = |own, peers| Watch::new().beat(&[syncs(own), syncs(peers), syncs(peers)]);
    assert_eq!(judge([200; 3], [1, 1, 2]), only_first(disk(DirectoryFault::Slow)));
    assert_eq!(judge([1, 900, 900], [1, 1, 2]), NONE);
    assert_eq!(judge([30; 3], [0; 3]), NONE, "a hard disk beside SSDs");
    assert_eq!(judge([200; 3], [1, 200, 200]), NONE);
}

#[test]
fn a_pause_of_all_disks_is_held_against_none_as_it_begins_or_as_it_ends() {
    let mut watch = Watch::new();
    assert_eq!(watch.beat(&[stalled(5), stalled(4), stalled(4)]), NONE);
    assert_eq!(watch.beat(&[stalled(20), syncs([1, 1, 19_000]), syncs([1, 1, 19_000])]), NONE);
    assert_eq!(watch.beat(&[stalled(4), well(), well()]), NONE);
    assert_eq!(watch.beat(&[stalled(5), well(), well()]), only_first(disk(DirectoryFault::Hung)));
    assert!(stalled(5).evident_faults().contains(&disk(DirectoryFault::Hung)));
}

#[test]
fn old_metadata_is_a_fault_only_if_the_others_have_the_new() {
    let behind = || HealthReport { behind_for: Duration::from_secs(4), ..well() };
    assert_eq!(Watch::new().beat(&[behind(), behind(), behind()]), NONE);
    assert_eq!(Watch::new().beat(&[behind(), well(), well()]), only_first(Fault::StaleMetadata));
}

#[test]
fn broken_links_are_put_down_to_the_node_that_they_have_in_common() {
    let judge = |a: &[i32], b: &[i32], c: &[i32]| Watch::new().beat(&[a, b, c].map(cannot_reach));
    assert_eq!(judge(&[], &[1], &[1]), only_first(Fault::Unreachable));
    assert_eq!(judge(&[2, 3], &[], &[]), only_first(Fault::Unreachable));
    assert_eq!(judge(&[2], &[], &[]), only_first(Fault::BrokenLink { to: NodeId::new(2) }));
    assert_eq!(judge(&[2, 3], &[1, 3], &[1, 2]), NONE);
}

#[test]
fn the_first_node_to_find_the_whole_network_broken_is_not_blamed() {
    let doubts = |others| HealthReport { doubtful_links: nodes(others), ..well() };
    assert_eq!(Watch::new().beat(&[cannot_reach(&[2, 3]), doubts(&[1, 3]), doubts(&[1, 2])]), NONE);
}

#[test]
fn two_nodes_that_nobody_can_reach_are_both_found() {
    let mut watch = Watch { cluster: Cluster::with_brokers(4), ..Watch::new() };
    let links: [&[i32]; 4] = [&[2, 3, 4], &[1, 3, 4], &[1, 2], &[1, 2]];
    let unreachable = || vec![Fault::Unreachable];
    assert_eq!(watch.beat(&links.map(cannot_reach)), [unreachable(), unreachable(), Vec::new()]);
}

#[test]
fn a_link_to_a_node_that_is_silent_or_fenced_is_no_fault() {
    let mut watch = Watch::new();
    assert_eq!(watch.beat(&[cannot_reach(&[3]), cannot_reach(&[3])]), NONE);
    watch.cluster.fence(&[3]);
    assert_eq!(watch.beat(&[cannot_reach(&[3]), cannot_reach(&[3]), well()]), NONE);
}

#[test]
fn a_fault_that_keeps_coming_back_is_held_longer_each_time() {
    let mut watch = Watch::new();
    let relapse = |watch: &mut Watch| {
        watch.beat(&[with_disk(|it| it.is_full = true), well(), well()]);
        watch.time_to_recover().as_secs()
    };
    let holds: [_; 8] = std::array::from_fn(|_| relapse(&mut watch));
    assert_eq!(holds, [5, 10, 20, 40, 80, 160, 300, 300]);
    watch.now += Duration::from_secs(600);
    assert_eq!(relapse(&mut watch), 5);
}

#[test]
fn a_new_controller_holds_the_faults_that_it_finds() {
    let mut watch = Watch::new();
    watch.beat(&[stalled(5), well(), well()]);
    watch.monitor = HealthMonitor::new(HEARTBEAT);
    assert!(watch.time_to_recover() >= Duration::from_secs(5));
}
