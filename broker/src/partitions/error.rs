//! Why a partition did not do as asked, and the code that a client gets for it.

use ottla_protocol::ErrorCode;
use ottla_replication::NotLeading;

/// Clients read these messages, so none names a local path: the node's log has the details.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PartitionError {
    #[error("the topic has no such partition")]
    Unknown,
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
    #[error("the broker is still opening the partition's log")]
    Opening,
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
    #[error("the transaction's coordinator has yet to verify this partition")]
    NotVerified,
    #[error("the marker is for an earlier transaction, or from an earlier coordinator")]
    StaleMarker,
    #[error("the producer has an open transaction, and the batch is not part of it")]
    InTransaction,
    #[error("the broker's disk is full; writes resume once it has room")]
    DiskFull,
    #[error("the broker cannot use this partition's files; its log says why")]
    Storage,
    #[error("the broker's copy of these records is damaged, and is being healed")]
    Healing,
    #[error("these records are damaged, and no replica has a whole copy")]
    Damaged,
}

impl From<&PartitionError> for ErrorCode {
    fn from(error: &PartitionError) -> Self {
        match error {
            PartitionError::Unknown => Self::UNKNOWN_TOPIC_OR_PARTITION,
            // Kafka gives the same code for a replica that it has yet to create.
            PartitionError::NotLeading(NotLeading::NotLeader) | PartitionError::Opening => {
                Self::NOT_LEADER_OR_FOLLOWER
            }
            PartitionError::NotLeading(NotLeading::OldEpoch) => Self::FENCED_LEADER_EPOCH,
            PartitionError::NotLeading(NotLeading::FutureEpoch) => Self::UNKNOWN_LEADER_EPOCH,
            PartitionError::OutOfRange => Self::OFFSET_OUT_OF_RANGE,
            PartitionError::NotEnoughReplicas => Self::NOT_ENOUGH_REPLICAS,
            PartitionError::NotEnoughReplicasAfterAppend => Self::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
            PartitionError::NotCurrent => Self::OFFSET_NOT_AVAILABLE,
            PartitionError::LargerThanSegment => Self::RECORD_LIST_TOO_LARGE,
            PartitionError::OutOfOrder(_) => Self::OUT_OF_ORDER_SEQUENCE_NUMBER,
            PartitionError::StaleProducer(_) => Self::INVALID_PRODUCER_EPOCH,
            // A code that every producer retries, and at the same leader.
            PartitionError::NotVerified | PartitionError::TooManyProducers => {
                Self::NOT_ENOUGH_REPLICAS
            }
            PartitionError::StaleMarker => Self::TRANSACTION_COORDINATOR_FENCED,
            PartitionError::InTransaction => Self::INVALID_TXN_STATE,
            PartitionError::DiskFull | PartitionError::Storage | PartitionError::Healing => {
                Self::KAFKA_STORAGE_ERROR
            }
            // Java and librdkafka retry a storage error in silence. This one they hand to the
            // application, and they keep their position.
            PartitionError::Damaged => Self::CORRUPT_MESSAGE,
        }
    }
}

impl From<PartitionError> for ErrorCode {
    fn from(error: PartitionError) -> Self {
        Self::from(&error)
    }
}
