//! What a quorum is started with.

use std::time::Duration;

use ottla_controller::Release;
use ottla_ids::{ClusterId, DirectoryId, NodeId};
use ottla_network::{Host, HostPort, Listener, Pool};
use ottla_peer::Peers;
use ottla_storage::Folder;

/// All that [`Quorum::start`](crate::Quorum::start) needs.
#[derive(Debug)]
pub struct QuorumOptions {
    /// Holds the metadata log. It is formatted if it holds no log at all.
    pub data_dir: Folder,
    /// Runs the disk work.
    pub pool: Pool,
    /// This node.
    pub node: NodeId,
    /// The id of `data_dir`.
    pub directory: DirectoryId,
    /// What to found the cluster as, or what it must have been founded as.
    pub cluster: ClusterId,
    /// What this node runs.
    pub release: Release,
    /// The most replicas that one broker is given. Past 400,000 the renewal of their leader epochs
    /// might not fit one entry, and the broker could not register.
    pub max_partitions: usize,
    /// The source of threads and randomness.
    pub host: Host,
    /// The other nodes.
    pub peers: Peers,
    /// The timeouts.
    pub liveness: Liveness,
    /// How often the metadata's files are checked on the disk, and written again from memory if
    /// they are damaged. That also happens as the quorum stops.
    pub scrub_interval: Option<Duration>,
    /// Unless the node is alone: the control lane, and the address at which peers reach it.
    pub lane: Option<(Listener, HostPort)>,
}

/// How nodes notice that one of them is gone or back.
#[derive(Clone, Copy, Debug)]
pub struct Liveness {
    /// How often each node sends the controller a heartbeat.
    pub heartbeat_interval: Duration,
    /// How long the controller waits for one before it fences the node.
    pub session_timeout: Duration,
    /// How long the voters wait for a silent controller before they elect another.
    pub controller_timeout: Duration,
    /// How often leadership goes back to preferred replicas. `None` is never.
    pub rebalance_interval: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// The most that one command may record.
    pub(crate) max_entry_bytes: usize,
    /// Must have room for the largest entry.
    pub(crate) segment_bytes: u64,
    /// The log grows to at least this before a snapshot replaces it.
    pub(crate) snapshot_after_bytes: usize,
    /// How far a peer may be behind a snapshot and still be sent entries.
    pub(crate) entries_kept: u64,
}

pub(crate) const SIZES: Sizes = Sizes {
    max_entry_bytes: 16 << 20,
    segment_bytes: 32 << 20,
    snapshot_after_bytes: 256 << 10,
    entries_kept: 64,
};
