//! Why the quorum did not start, stopped, or turned a command down.

use std::path::PathBuf;

use ottla_controller::{ClusterId, ReplayError};

/// A command that gets [`QuorumError::TooLarge`] or [`QuorumError::Refused`] has had no effect, and
/// the quorum carries on. After any other error it has stopped, and the command may or may not have
/// been committed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum QuorumError {
    #[error(transparent)]
    Storage(#[from] ottla_storage::Error),
    #[error(
        "the cluster's metadata in {path:?} is damaged: {why}; restore the whole folder from a \
         backup"
    )]
    Damaged { path: PathBuf, why: String },
    #[error("the cluster's metadata in {path:?} cannot be replayed: {why}")]
    Unusable { path: PathBuf, why: String },
    #[error("the metadata in {path:?} was written by {found}, but this is {expected}")]
    WrongVoter { path: PathBuf, found: String, expected: String },
    #[error("the metadata log is that of cluster {found}, but this node is in cluster {expected}")]
    WrongCluster { found: ClusterId, expected: ClusterId },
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
