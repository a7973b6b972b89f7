//! What Kafka's error codes mean to a client.

use ottla_protocol::ErrorCode as Code;

use super::ErrorKind;

pub(super) fn kind(code: Code) -> ErrorKind {
    match code {
        Code::UNKNOWN_TOPIC_OR_PARTITION | Code::UNKNOWN_TOPIC_ID => ErrorKind::UnknownTopic,
        Code::TOPIC_ALREADY_EXISTS => ErrorKind::TopicExists,
        Code::GROUP_ID_NOT_FOUND => ErrorKind::UnknownGroup,
        Code::TRANSACTIONAL_ID_NOT_FOUND => ErrorKind::UnknownTransaction,
        Code::RESOURCE_NOT_FOUND => ErrorKind::UnknownUser,
        Code::NON_EMPTY_GROUP | Code::GROUP_SUBSCRIBED_TO_TOPIC => ErrorKind::GroupNotEmpty,
        Code::OFFSET_OUT_OF_RANGE => ErrorKind::OffsetOutOfRange,
        Code::CORRUPT_MESSAGE => ErrorKind::Corrupt,
        Code::REQUEST_TIMED_OUT => ErrorKind::Timeout,
        Code::MESSAGE_TOO_LARGE | Code::RECORD_LIST_TOO_LARGE => ErrorKind::RecordTooLarge,
        Code::INVALID_RECORD | Code::INVALID_TIMESTAMP => ErrorKind::InvalidRecord,
        Code::FENCED_INSTANCE_ID | Code::PRODUCER_FENCED => ErrorKind::Fenced,
        Code::UNKNOWN_MEMBER_ID | Code::ILLEGAL_GENERATION | Code::FENCED_MEMBER_EPOCH => {
            ErrorKind::Evicted
        }
        Code::SASL_AUTHENTICATION_FAILED
        | Code::UNSUPPORTED_SASL_MECHANISM
        | Code::ILLEGAL_SASL_STATE => ErrorKind::Authentication,
        Code::TOPIC_AUTHORIZATION_FAILED
        | Code::GROUP_AUTHORIZATION_FAILED
        | Code::CLUSTER_AUTHORIZATION_FAILED
        | Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => ErrorKind::Authorization,
        Code::UNSUPPORTED_VERSION
        | Code::UNSUPPORTED_FOR_MESSAGE_FORMAT
        | Code::UNSUPPORTED_COMPRESSION_TYPE
        | Code::SECURITY_DISABLED
        | Code::UNSUPPORTED_ASSIGNOR => ErrorKind::Unsupported,
        Code::INVALID_REQUEST
        | Code::INVALID_TOPIC_EXCEPTION
        | Code::INVALID_PARTITIONS
        | Code::INVALID_REPLICATION_FACTOR
        | Code::INVALID_REPLICA_ASSIGNMENT
        | Code::INVALID_CONFIG
        | Code::INVALID_GROUP_ID
        | Code::INVALID_SESSION_TIMEOUT
        | Code::INVALID_TRANSACTION_TIMEOUT
        | Code::INVALID_REGULAR_EXPRESSION
        | Code::INCONSISTENT_GROUP_PROTOCOL
        | Code::OFFSET_METADATA_TOO_LARGE
        | Code::UNACCEPTABLE_CREDENTIAL
        | Code::POLICY_VIOLATION => ErrorKind::InvalidRequest,
        _ => ErrorKind::Broker,
    }
}

/// Whether the cluster is expected to get over it.
pub(super) fn is_retriable(code: Code) -> bool {
    matches!(
        code,
        Code::UNKNOWN_TOPIC_OR_PARTITION
            | Code::UNKNOWN_TOPIC_ID
            | Code::INCONSISTENT_TOPIC_ID
            | Code::LEADER_NOT_AVAILABLE
            | Code::NOT_LEADER_OR_FOLLOWER
            | Code::REQUEST_TIMED_OUT
            | Code::BROKER_NOT_AVAILABLE
            | Code::REPLICA_NOT_AVAILABLE
            | Code::NETWORK_EXCEPTION
            | Code::COORDINATOR_LOAD_IN_PROGRESS
            | Code::COORDINATOR_NOT_AVAILABLE
            | Code::NOT_COORDINATOR
            | Code::NOT_ENOUGH_REPLICAS
            | Code::NOT_ENOUGH_REPLICAS_AFTER_APPEND
            | Code::NOT_CONTROLLER
            | Code::CONCURRENT_TRANSACTIONS
            | Code::KAFKA_STORAGE_ERROR
            | Code::FETCH_SESSION_ID_NOT_FOUND
            | Code::INVALID_FETCH_SESSION_EPOCH
            | Code::FETCH_SESSION_TOPIC_ID_ERROR
            | Code::LISTENER_NOT_FOUND
            | Code::FENCED_LEADER_EPOCH
            | Code::UNKNOWN_LEADER_EPOCH
            | Code::OFFSET_NOT_AVAILABLE
            | Code::UNSTABLE_OFFSET_COMMIT
            | Code::THROTTLING_QUOTA_EXCEEDED
            | Code::REBOOTSTRAP_REQUIRED
    )
}

/// Words for the codes that users meet and whose names say too little.
pub(super) fn meaning(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::UNKNOWN_TOPIC_OR_PARTITION | Code::UNKNOWN_TOPIC_ID => "no such topic or partition",
        Code::INVALID_TOPIC_EXCEPTION => {
            "the topic is internal, or its name is not 1 to 249 letters, digits, `.`, `_` and `-`"
        }
        Code::LEADER_NOT_AVAILABLE => "the partition has no leader",
        Code::MESSAGE_TOO_LARGE => "over the broker's limit, the topic's max.message.bytes",
        Code::RECORD_LIST_TOO_LARGE => "over the broker's limit, the topic's segment.bytes",
        Code::NOT_ENOUGH_REPLICAS | Code::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
            "fewer replicas are in sync than min.insync.replicas"
        }
        Code::KAFKA_STORAGE_ERROR => "the broker's disk is full or failing",
        Code::NON_EMPTY_GROUP => "the group still has members",
        Code::TOPIC_AUTHORIZATION_FAILED => "no ACL allows this on the topic",
        Code::GROUP_AUTHORIZATION_FAILED => "no ACL allows this on the group",
        Code::CLUSTER_AUTHORIZATION_FAILED => "no ACL allows this on the cluster",
        Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => "no ACL allows this transactional id",
        Code::GROUP_ID_NOT_FOUND => "no such group",
        Code::FENCED_INSTANCE_ID => "another member has joined with the same group.instance.id",
        Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_EPOCH => {
            "the transaction has timed out, or another producer has taken its id"
        }
        Code::INVALID_TRANSACTION_TIMEOUT => "over the broker's transaction.max.timeout.ms",
        Code::TRANSACTIONAL_ID_NOT_FOUND => "no such transactional id",
        Code::UNSTABLE_OFFSET_COMMIT => "an open transaction may yet move the group's offset",
        _ => return None,
    })
}
