//! Maps each error of the layers below to Kafka's error code.

use std::fmt::Display;

use ottla_controller::TopicError;
use ottla_controller::access::AccessError;
use ottla_protocol::{ErrorCode, Str};
use ottla_record::{BatchError, BatchErrorKind};

use crate::config::{ConfigError, EditError};
use crate::partitions::PartitionError;
use ottla_quorum::QuorumError;

/// An error code, and for the APIs that carry one, a message.
#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub(super) code: ErrorCode,
    pub(super) message: Option<Str>,
    /// The faults of single records of a batch.
    pub(super) records: Vec<BatchError>,
    /// Whether Kafka finds this fault only as it appends, and so names the log's start offset too.
    pub(super) is_from_log: bool,
}

impl ApiError {
    pub(super) fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { message: Some(message.to_string().into()), ..code.into() }
    }
}

impl From<ErrorCode> for ApiError {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None, records: Vec::new(), is_from_log: false }
    }
}

impl From<BatchError> for ApiError {
    fn from(error: BatchError) -> Self {
        let code = match error.kind() {
            BatchErrorKind::Corrupt => ErrorCode::CORRUPT_MESSAGE,
            // Java's producer splits a batch on this code. It sizes batches by their compressed
            // bytes, and so may well pass the limit on decompressed ones.
            BatchErrorKind::TooLarge | BatchErrorKind::DecompressedTooLarge => {
                ErrorCode::MESSAGE_TOO_LARGE
            }
            BatchErrorKind::Timestamp => ErrorCode::INVALID_TIMESTAMP,
            _ => ErrorCode::INVALID_RECORD,
        };
        let is_from_log = match error {
            BatchError::Incomplete { .. }
            | BatchError::OldFormat(_)
            | BatchError::TrailingBytes(_) => false,
            _ => matches!(code, ErrorCode::INVALID_RECORD | ErrorCode::INVALID_TIMESTAMP),
        };
        // Kafka names a record only if it could read it.
        let is_malformed = matches!(error, BatchError::MalformedRecord { .. });
        let is_of_record = error.record_index().is_some() && !is_malformed;
        let records = Vec::from_iter(is_of_record.then(|| error.clone()));
        Self { records, is_from_log, ..Self::new(code, error) }
    }
}

impl From<PartitionError> for ApiError {
    fn from(error: PartitionError) -> Self {
        use PartitionError::{InTransaction, OutOfOrder, StaleProducer};
        let is_from_log = matches!(error, OutOfOrder(_) | StaleProducer(_) | InTransaction);
        Self { is_from_log, ..Self::new(ErrorCode::from(&error), error) }
    }
}

impl From<TopicError> for ApiError {
    fn from(error: TopicError) -> Self {
        let code = match error {
            TopicError::UnknownTopic(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            TopicError::UnknownTopicId(_) => ErrorCode::UNKNOWN_TOPIC_ID,
            TopicError::InvalidTopic(_) => ErrorCode::INVALID_TOPIC_EXCEPTION,
            TopicError::AlreadyExists(_) => ErrorCode::TOPIC_ALREADY_EXISTS,
            TopicError::InvalidPartitions(_) => ErrorCode::INVALID_PARTITIONS,
            TopicError::InvalidReplicationFactor(_) => ErrorCode::INVALID_REPLICATION_FACTOR,
            TopicError::InvalidReplicaAssignment(_) => ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            TopicError::InvalidRequest(_) => ErrorCode::INVALID_REQUEST,
            TopicError::Outdated(_) => ErrorCode::NOT_CONTROLLER,
            TopicError::PolicyViolation(_) => ErrorCode::POLICY_VIOLATION,
            TopicError::PreferredLeaderNotAvailable(_) => ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
            TopicError::EligibleLeadersNotAvailable(_) => ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
            TopicError::ElectionNotNeeded(_) => ErrorCode::ELECTION_NOT_NEEDED,
            TopicError::NoReassignment(_) => ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
            TopicError::UnknownBroker(_) => ErrorCode::BROKER_ID_NOT_REGISTERED,
        };
        Self::new(code, error)
    }
}

impl From<AccessError> for ApiError {
    fn from(error: AccessError) -> Self {
        let code = match error {
            AccessError::Invalid(_) => ErrorCode::INVALID_REQUEST,
            AccessError::Unacceptable(_) => ErrorCode::UNACCEPTABLE_CREDENTIAL,
            AccessError::NoCredential => ErrorCode::RESOURCE_NOT_FOUND,
            AccessError::Full(_) => ErrorCode::POLICY_VIOLATION,
        };
        Self::new(code, error)
    }
}

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Self::new(ErrorCode::INVALID_CONFIG, error)
    }
}

impl From<EditError> for ApiError {
    fn from(error: EditError) -> Self {
        match error {
            EditError::Invalid(error) => error.into(),
            EditError::NotDynamic(_) => Self::new(ErrorCode::INVALID_REQUEST, error),
        }
    }
}

impl From<QuorumError> for ApiError {
    fn from(error: QuorumError) -> Self {
        match error {
            QuorumError::TooLarge { .. } => Self::new(ErrorCode::POLICY_VIOLATION, error),
            QuorumError::Refused(_) => Self::new(ErrorCode::UNKNOWN_SERVER_ERROR, error),
            QuorumError::NoLeader | QuorumError::Unknown => {
                Self::new(ErrorCode::REQUEST_TIMED_OUT, error)
            }
            // The command may or may not have been committed, which is what a timeout tells a
            // client. The cause names local paths, and the node reports it as it stops.
            _ => Self::new(ErrorCode::REQUEST_TIMED_OUT, "The node's metadata quorum has stopped."),
        }
    }
}

pub(super) fn code_and_message(outcome: Result<(), ApiError>) -> (ErrorCode, Option<Str>) {
    outcome.err().map_or((ErrorCode::NONE, None), |refusal| (refusal.code, refusal.message))
}

/// Clients from before KAFKA_STORAGE_ERROR would not retry it, so they get an error that they do.
pub(super) fn for_old_clients(code: ErrorCode, knows_storage_error: bool) -> ErrorCode {
    match code {
        ErrorCode::KAFKA_STORAGE_ERROR if !knows_storage_error => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        code => code,
    }
}
