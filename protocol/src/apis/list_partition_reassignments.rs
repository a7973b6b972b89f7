//! ListPartitionReassignments: the partitions that are moving between brokers.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api ListPartitionReassignments = 46, versions 0..=0, flexible 0..;
    ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse;

    /// Asks which partitions are moving.
    struct ListPartitionReassignmentsRequest {
        timeout_ms: i32 = 60_000,
        /// Null means every partition.
        topics: Option<Vec<RequestedTopic>>,
    }

    /// The partitions of one topic.
    struct RequestedTopic {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// The moves under way.
    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        topics: Vec<TopicReassignment>,
    }

    /// The moves of one topic.
    struct TopicReassignment {
        name: Str,
        partitions: Vec<PartitionReassignment>,
    }

    /// The move of one partition.
    struct PartitionReassignment {
        partition_index: i32,
        replicas: Vec<i32>,
        adding_replicas: Vec<i32>,
        removing_replicas: Vec<i32>,
    }
}
