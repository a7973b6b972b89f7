//! Why the quorum did not start, stopped, or turned a command down.

use std::path::PathBuf;

use ottla_controller::ReplayError;
use ottla_ids::{ClusterId, NodeId};

use crate::config::HostPort;

/// After [`QuorumError::TooLarge`], [`QuorumError::Refused`] and [`QuorumError::NoLeader`], a command
/// has had no effect. After any other error it may or may not be committed. The quorum carries on
/// after those three and [`QuorumError::Unknown`], and has otherwise stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum QuorumError {
    #[error(transparent)]
    Storage(#[from] ottla_storage::Error),
    #[error(
        "the cluster's metadata in {path:?} is damaged: {why}; restore everything there whose \
         name begins with __cluster_metadata from one backup, and leave the partitions as they are"
    )]
    Damaged { path: PathBuf, why: String },
    #[error("the cluster's metadata in {path:?} cannot be replayed: {why}")]
    Unusable { path: PathBuf, why: String },
    #[error("the metadata in {path:?} was written by {found}, but this is {expected}")]
    WrongVoter { path: PathBuf, found: String, expected: String },
    #[error("the metadata log is that of cluster {found}, but this node is in cluster {expected}")]
    WrongCluster { found: ClusterId, expected: ClusterId },
    #[error(
        "the voters are in cluster {found}, but this node's data is of cluster {expected}; correct \
         --peers, or choose an empty data_dir"
    )]
    OtherCluster { found: ClusterId, expected: ClusterId },
    #[error(
        "node {node} of this cluster is already running at {address}; stop it first, or give this \
         node another id and an empty data_dir"
    )]
    AlreadyRunning { node: NodeId, address: HostPort },
    #[error(
        "the other voters went on from an older copy of the metadata while this node was away; it \
         copies theirs as it starts again, and sets aside the logs that they do not know"
    )]
    Forked,
    #[error("this node's data is of a cluster with other voters; name them in --peers")]
    NotAlone,
    #[error("the change was not made: no controller answers; is a majority of the voters up?")]
    NoLeader,
    #[error("the controller did not confirm the change, which may still take effect")]
    Unknown,
    #[error("the change takes {bytes} bytes of metadata, and at most {limit} are allowed at once")]
    TooLarge { bytes: usize, limit: usize },
    #[error("the change was not made: {0}")]
    Refused(ReplayError),
    #[error("the metadata quorum failed: {0}")]
    Engine(String),
    #[error("the metadata quorum has stopped")]
    Stopped,
}

impl QuorumError {
    pub(super) fn engine(error: impl ToString) -> Self {
        Self::Engine(error.to_string())
    }
}
