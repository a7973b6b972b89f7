//! AlterPartitionReassignments: starts and cancels moves of replicas between brokers.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api AlterPartitionReassignments = 45, versions 0..=1, flexible 0..;
    AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse;

    /// Says where partitions are to be.
    struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32 = 60_000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<MovedTopic>,
    }

    /// The moves of one topic.
    struct MovedTopic {
        name: Str,
        partitions: Vec<MovedPartition>,
    }

    /// The move of one partition.
    struct MovedPartition {
        partition_index: i32,
        /// Null cancels the move that is under way.
        replicas: Option<Vec<i32>>,
    }

    /// Which moves were taken on.
    struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        responses: Vec<TopicResult>,
    }

    /// The answers for one topic.
    struct TopicResult {
        name: Str,
        partitions: Vec<PartitionResult>,
    }

    /// The answer for one partition.
    struct PartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
    }
}
