//! Why a node did not start, or did not keep running.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use ottla_ids::{ClusterId, NodeId};

use ottla_quorum::{QuorumError, RecoveryError};

/// A failure of a whole node. Its message is one line that gives the cause and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct NodeError(Arc<Cause>);

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("cannot listen on {address}: {error}; {}", listen_advice(error))]
    Listen { address: String, error: io::Error },
    #[error("cannot start the node's threads: {0}")]
    Threads(#[from] io::Error),
    #[error(transparent)]
    Storage(#[from] ottla_storage::Error),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error(
        "{0:?} holds Apache Kafka's data, which Ottla cannot take over; choose an empty directory"
    )]
    KafkaDirectory(PathBuf),
    #[error(
        "{0:?} holds directories but no identity file; choose an empty directory, or restore that file"
    )]
    NoIdentity(PathBuf),
    #[error("the identity file in {0:?} is malformed; restore it, or choose another directory")]
    BadIdentity(PathBuf),
    #[error(
        "{path:?} belongs to node {owner}, not {node}; set node.id={owner}, or choose another directory"
    )]
    OtherNode { path: PathBuf, owner: NodeId, node: NodeId },
    #[error(
        "{path:?} belongs to cluster {found}, but the directories before it to {expected}; correct log.dirs"
    )]
    OtherCluster { path: PathBuf, found: ClusterId, expected: ClusterId },
    #[error("{0:?} is a copy of another of log.dirs; list only one of them")]
    CopiedDirectory(PathBuf),
    #[error(
        "{0:?} is part of a node, but no directory holds the metadata log; put the directory that has it \
         back in log.dirs"
    )]
    NoMetadata(PathBuf),
    #[error("another process has registered as node {0}, or it was unregistered; check node.id")]
    Replaced(NodeId),
}

impl NodeError {
    pub(super) fn new(cause: impl Into<Cause>) -> Self {
        Self(Arc::new(cause.into()))
    }
}

fn listen_advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "stop the process that has this port, or choose another",
        io::ErrorKind::PermissionDenied => "choose a port from 1024 up",
        _ => "choose an address of this machine",
    }
}
