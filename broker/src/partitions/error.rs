//! Why a partition did not do as asked.

use ottla_replication::NotLeading;

/// Clients read these messages, so none names a local path: the node's log has the details.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PartitionError {
    #[error("the topic has no such partition")]
    Unknown,
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("fewer replicas are in sync than min.insync.replicas")]
    NotEnoughReplicas,
    #[error("the batch was written, but then fewer replicas were in sync than min.insync.replicas")]
    NotEnoughReplicasAfterAppend,
    #[error("the new leader has yet to learn how much is committed")]
    NotCurrent,
    #[error("the batch is larger than the topic's segment.bytes")]
    LargerThanSegment,
    #[error("{0}")]
    OutOfOrder(String),
    #[error("{0}")]
    StaleProducer(String),
    #[error("the partition has too many new producers; it takes more as others fall idle")]
    TooManyProducers,
    #[error("the transaction's coordinator has yet to vouch for this partition")]
    NotAdmitted,
    #[error("the marker is for an earlier transaction, or from an earlier coordinator")]
    StaleMarker,
    #[error("the producer has an open transaction, and the batch is not part of it")]
    InTransaction,
    #[error("the broker's disk is full; writes resume once it has room")]
    DiskFull,
    #[error("the broker cannot use this partition's files; its log says why")]
    Storage,
    #[error("the broker's copy of these records is damaged; its log says where")]
    Damaged,
}
