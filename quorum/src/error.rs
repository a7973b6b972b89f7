//! Why the quorum did not start, stopped, or turned a command down.

use std::net::IpAddr;
use std::path::PathBuf;

use ottla_controller::{FormatLevel, ReplayError};
use ottla_ids::{ClusterId, NodeId};

use ottla_network::HostPort;

/// After [`QuorumError::TooLarge`], [`QuorumError::Refused`] and [`QuorumError::NoLeader`], a
/// command has had no effect. After any other error it may or may not be committed. The quorum
/// carries on after those three and [`QuorumError::Unknown`], and has otherwise stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum QuorumError {
    /// A file of the metadata log could not be read or written.
    #[error(transparent)]
    Storage(#[from] ottla_storage::Error),
    /// The files do not hold all that was committed, and no other voter could make up for that.
    #[error(
        "the cluster's metadata in {path:?} is damaged: {why}; restore everything there whose \
         name begins with __cluster_metadata from one backup and leave the partitions as they are, \
         or keep what is whole of it with `ottla cluster recover`"
    )]
    Damaged { path: PathBuf, why: String },
    /// A committed record is of a newer format, or contradicts those before it.
    #[error("the cluster's metadata in {path:?} cannot be replayed: {why}")]
    Unusable { path: PathBuf, why: String },
    /// The files are those of another node or directory.
    #[error("the metadata in {path:?} was written by {found}, but this is {expected}")]
    WrongVoter { path: PathBuf, found: String, expected: String },
    /// The metadata log and the identity file name different clusters.
    #[error("the metadata log is that of cluster {found}, but this node is in cluster {expected}")]
    WrongCluster { found: ClusterId, expected: ClusterId },
    /// Most voters are in another cluster.
    #[error(
        "the voters are in cluster {found}, but this node's data is of cluster {expected}; correct \
         --peers, or choose an empty data directory"
    )]
    OtherCluster { found: ClusterId, expected: ClusterId },
    /// Another process runs as this node.
    #[error(
        "node {node} of this cluster is already running at {address}; stop it first, or give this \
         node another id and an empty data directory"
    )]
    AlreadyRunning { node: NodeId, address: HostPort },
    /// The voters have committed other entries in the place of this node's.
    #[error(
        "the other voters went on from an older copy of the metadata while this node was away; it \
         copies theirs as it starts again, and sets aside the logs that they do not know"
    )]
    Forked,
    /// Another node has been recovered since this one was last in touch.
    #[error(
        "the cluster was recovered from another node while this one was away; it copies that \
         node's metadata as it starts again, and sets aside whatever only this node has"
    )]
    Superseded,
    /// No voter had a whole log, and this one has filled the gaps in its own.
    #[error("this node has healed its metadata from the other voters' copies, and starts again")]
    Repaired,
    /// The data has yet to be migrated from Ottla 0.1, and a node of that release still runs.
    #[error(
        "a node at {0} still runs Ottla 0.1, which cannot be in a cluster with a later release; \
         stop every node, and then start them all on this release"
    )]
    MixedCluster(IpAddr),
    /// This release has dropped the cluster's format level.
    #[error(
        "the cluster is at format level {level}, and this release needs at least {oldest}; go back \
         to the release that it ran, and run `ottla cluster upgrade finalize` there first"
    )]
    OlderFormat { level: FormatLevel, oldest: FormatLevel },
    /// A member of a cluster was started with no peers.
    #[error("this node's data is of a cluster with other voters; name them in --peers")]
    NotAlone,
    /// No controller answered.
    #[error("the change was not made: no controller answers; is a majority of the voters up?")]
    NoLeader,
    /// The controller did not say whether it committed the change.
    #[error("the controller did not confirm the change, which may still take effect")]
    Unknown,
    /// The records do not fit one entry.
    #[error("the change takes {bytes} bytes of metadata, and at most {limit} are allowed at once")]
    TooLarge { bytes: usize, limit: usize },
    /// The records would not replay.
    #[error("the change was not made: {0}")]
    Refused(ReplayError),
    /// Openraft has stopped.
    #[error("the metadata quorum failed: {0}")]
    Engine(String),
    /// The quorum was shut down.
    #[error("the metadata quorum has stopped")]
    Stopped,
}

impl QuorumError {
    /// Whether the node has only stopped in order to replace its metadata, and may start again.
    pub fn calls_for_restart(&self) -> bool {
        matches!(self, Self::Forked | Self::Superseded | Self::Repaired)
    }

    pub(crate) fn engine(error: impl ToString) -> Self {
        Self::Engine(error.to_string())
    }
}
