//! This node's part in the health model of [`ottla_controller`].
//!
//! | File | Job |
//! |---|---|
//! | `probes` | Times the disks, the threads and the links to other nodes |
//! | `shards` | Notes which coordinators are not loaded |
//! | `contact` | Decides whether this node may still take its roles to be current |
//! | `monitor` | Sends the report to the controller, and sends clients elsewhere when it must |
//! | `problems` | Words the faults for `/readyz`, the metrics and DescribeHealth |
//!
//! Nothing here takes a partition's lock or waits for a disk, since either may be what is wrong.

mod contact;
mod monitor;
mod probes;
mod problems;
mod shards;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub(crate) use monitor::{Monitor, patience};
use ottla_controller::{
    DirectoryReport, Fault, Faults, HealthReport, Image, ReplicaFault, SyncTimes,
};
use ottla_ids::{DirectoryId, NodeId};
pub(crate) use probes::Echo;
pub(crate) use problems::{Checker, Problem};
pub(crate) use shards::ShardState;

use self::shards::Shards;
use crate::partitions::{DataDir, Partitions};

/// The rest are reported as these heal. It keeps a heartbeat below about 200 KiB.
const MAX_REPLICA_FAULTS: usize = 1024;
const MAX_RANGES_PER_REPLICA: usize = 16;

/// Most damage is healed sooner than a change of leader would help its readers.
const DAMAGE_GRACE: Duration = Duration::from_secs(1);

/// What this node knows of its own health.
#[derive(Default)]
pub(crate) struct NodeHealth {
    measured: Mutex<Measurements>,
    pub(crate) shards: Shards,
    is_withdrawn: AtomicBool,
    is_cut_off: AtomicBool,
}

#[derive(Default)]
struct Measurements {
    disks: BTreeMap<DirectoryId, DiskTimes>,
    /// For each watched thread, how long it has left a probe unanswered. Processors come first.
    stuck_for: Vec<Duration>,
    broken_links: Vec<NodeId>,
    doubtful_links: Vec<NodeId>,
    behind_for: Duration,
}

#[derive(Clone, Copy, Default)]
struct DiskTimes {
    stalled_for: Duration,
    sync_times: SyncTimes,
}

impl NodeHealth {
    /// See [`Contact::Withdrawn`](contact::Contact::Withdrawn).
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Ordering::Relaxed)
    }

    /// See [`Contact::CutOff`](contact::Contact::CutOff).
    pub(crate) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Ordering::Relaxed)
    }

    fn measured(&self) -> MutexGuard<'_, Measurements> {
        self.measured.lock().expect("no panic while the measurements are held")
    }
}

/// What this node would say in a heartbeat now.
fn report(partitions: &Partitions) -> HealthReport {
    let replicas = replica_faults(partitions);
    let measured = partitions.health.measured();
    let directory = |data_dir: &Arc<DataDir>| {
        let DiskTimes { stalled_for, sync_times } =
            measured.disks.get(&data_dir.id).copied().unwrap_or_default();
        DirectoryReport {
            id: data_dir.id,
            path: data_dir.storage.path().to_string_lossy().into_owned(),
            is_full: data_dir.is_full(),
            has_write_errors: data_dir.has_write_errors(),
            is_failed: data_dir.is_failed(),
            stalled_for,
            sync_times,
        }
    };
    HealthReport {
        directories: partitions.data_dirs().iter().map(directory).collect(),
        stuck_for: measured.stuck_for.iter().copied().max().unwrap_or_default(),
        behind_for: measured.behind_for,
        broken_links: measured.broken_links.clone(),
        doubtful_links: measured.doubtful_links.clone(),
        replicas,
    }
}

/// The faults that this node can tell by itself, whether or not the controller records them.
fn own_faults(partitions: &Partitions, image: &Image, node: NodeId) -> Faults {
    let (report, is_well) = (report(partitions), |it| !image.is_demoted(it));
    // Any other broken link is explained by the fault of one of its ends.
    let links = report.broken_links.iter().filter(|&&to| is_well(node) && is_well(to));
    report.evident_faults().into_iter().chain(links.map(|&to| Fault::BrokenLink { to })).collect()
}

fn replica_faults(partitions: &Partitions) -> Vec<Fault> {
    let mut damage = Vec::from_iter(partitions.data_dirs().iter().flat_map(|it| it.damage()));
    damage.retain(|(_, it)| it.has_no_whole_copy || it.since.elapsed() >= DAMAGE_GRACE);
    damage.sort_by_key(|(_, it)| !it.has_no_whole_copy);
    let damage = damage.into_iter().map(|(id, damage)| {
        let ranges = damage.offsets.iter().take(MAX_RANGES_PER_REPLICA);
        let offsets = ranges.map(|range| (range.start, range.end)).collect();
        (id, ReplicaFault::Damaged { offsets, has_no_whole_copy: damage.has_no_whole_copy })
    });
    let failed = partitions.health.shards.failed().into_iter();
    let failed = failed.filter(|&id| partitions.get(id).is_some());
    (failed.map(|id| (id, ReplicaFault::Coordinator)).chain(damage))
        .map(|(id, cause)| Fault::Replica { topic: id.topic, index: id.index as usize, cause })
        .take(MAX_REPLICA_FAULTS)
        .collect()
}
