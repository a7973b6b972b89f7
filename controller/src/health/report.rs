//! What a node measures of itself, and the faults that follow from comparing that with its peers.

use std::time::Duration;

use ottla_ids::{DirectoryId, NodeId};
use serde::{Deserialize, Serialize};

use super::{DirectoryFault, Fault, Faults};

/// A disk or a thread that has not answered for this long is hung. Cloud disks pause for a second
/// or two in good health, and clients should be writing elsewhere within ten.
pub const HUNG_AFTER: Duration = Duration::from_secs(5);

/// A node that has yet to act on metadata which it heard of this long ago is stuck on it.
const STALE_AFTER: Duration = Duration::from_secs(4);

/// A wait is the node's own fault only if it is this many times as long as those of its peers.
const STALL_FACTOR: u32 = 4;

/// A disk whose syncs are quicker than this is never slow, so a hard disk may serve beside SSDs.
const SLOW_SYNC: Duration = Duration::from_millis(100);

/// A slow disk's syncs take this many times as long as those of its peers.
const SLOW_FACTOR: u32 = 10;

/// What a node says of itself in each heartbeat. Its fields are part of the nodes' protocol.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthReport {
    /// One for each of `log.dirs`.
    pub directories: Vec<DirectoryReport>,
    /// The longest that any of its network, coordinator and fetcher threads has been unresponsive by now.
    pub stuck_for: Duration,
    /// For how long it has known of committed metadata that it has yet to act on.
    pub behind_for: Duration,
    /// The nodes that do not answer its probes.
    pub broken_links: Vec<NodeId>,
    /// Those, and the nodes that have lately missed a probe. Nodes find a fault of the whole network
    /// at different moments, and this keeps the first and the last from being blamed for it.
    pub doubtful_links: Vec<NodeId>,
    /// Each is a [`Fault::Replica`].
    pub replicas: Vec<Fault>,
}

/// How one data directory is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectoryReport {
    /// Which one.
    pub id: DirectoryId,
    /// For the operator.
    pub path: String,
    /// See [`DirectoryFault::Full`].
    pub is_full: bool,
    /// See [`DirectoryFault::WriteErrors`].
    pub has_write_errors: bool,
    /// See [`DirectoryFault::Failed`].
    pub is_failed: bool,
    /// For how long the probe that is under way has waited.
    pub stalled_for: Duration,
    /// Of the last few probes.
    pub sync_times: SyncTimes,
}

/// How long the last few probes of a directory took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncTimes {
    /// The shortest, or zero until there have been enough.
    pub min: Duration,
    /// The median.
    pub median: Duration,
    /// The longest.
    pub max: Duration,
}

/// What is usual on the other nodes at the moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Baseline {
    stall: Duration,
    sync: Duration,
    behind: Duration,
}

impl Baseline {
    /// Each figure is one that at least half of `peers` stay within. `None` if there are none.
    pub(super) fn of(peers: &[&HealthReport]) -> Option<Self> {
        let median = |measure: fn(&HealthReport) -> Duration| {
            let mut values = Vec::from_iter(peers.iter().copied().map(measure));
            values.sort_unstable();
            values.get(values.len().saturating_sub(1) / 2).copied()
        };
        Some(Self {
            stall: median(|it| {
                it.stuck_for.max(it.worst(|d| d.stalled_for.max(d.sync_times.max)))
            })?,
            sync: median(|it| it.worst(|directory| directory.sync_times.median))?,
            behind: median(|it| it.behind_for)?,
        })
    }
}

impl HealthReport {
    /// The faults that the node can tell without its peers. They may all have the same, and then
    /// the controller holds none of the waits against it.
    pub fn evident_faults(&self) -> Faults {
        self.faults(Baseline { sync: Duration::MAX, ..Baseline::default() }, &Faults::new())
    }

    /// All but the faults of links, given those that the node is known to have.
    pub(super) fn faults(&self, peers: Baseline, known: &Faults) -> Faults {
        let stands_out = |own: Duration, limit: Duration, usual: Duration, factor: u32| {
            own >= limit.max(usual.saturating_mul(factor))
        };
        let is_hung = |wait| stands_out(wait, HUNG_AFTER, peers.stall, STALL_FACTOR);
        let mut faults = Faults::from_iter(self.replicas.iter().cloned());
        for directory in &self.directories {
            let DirectoryReport { id, path, sync_times, .. } = directory;
            let fault = |cause| Fault::Directory { id: *id, cause, path: path.clone() };
            // Every probe must be slow to raise the fault, and most must be quick to end it.
            let was_slow = known.contains(&fault(DirectoryFault::Slow));
            let sync_time = if was_slow { sync_times.median } else { sync_times.min };
            let causes = [
                (DirectoryFault::Slow, stands_out(sync_time, SLOW_SYNC, peers.sync, SLOW_FACTOR)),
                (DirectoryFault::Full, directory.is_full),
                (DirectoryFault::Hung, is_hung(directory.stalled_for)),
                (DirectoryFault::Failed, directory.is_failed),
                (DirectoryFault::WriteErrors, directory.has_write_errors),
            ];
            faults.extend(causes.into_iter().filter(|it| it.1).map(|it| fault(it.0)));
        }
        let is_stale = stands_out(self.behind_for, STALE_AFTER, peers.behind, STALL_FACTOR);
        faults.extend(is_hung(self.stuck_for).then_some(Fault::StuckThread));
        faults.extend(is_stale.then_some(Fault::StaleMetadata));
        faults
    }

    fn worst(&self, measure: fn(&DirectoryReport) -> Duration) -> Duration {
        self.directories.iter().map(measure).max().unwrap_or_default()
    }
}
