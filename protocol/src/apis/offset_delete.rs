//! OffsetDelete: forgets a group's offsets for topics that it no longer reads.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api OffsetDelete = 47, versions 0..=0;
    OffsetDeleteRequest => OffsetDeleteResponse;

    /// Names the offsets to forget.
    struct OffsetDeleteRequest {
        group_id: Str,
        topics: Vec<RequestedTopic>,
    }

    /// The partitions of one topic.
    struct RequestedTopic {
        name: Str,
        partitions: Vec<RequestedPartition>,
    }

    /// One partition.
    struct RequestedPartition {
        partition_index: i32,
    }

    /// The outcome for the group, and for each partition.
    struct OffsetDeleteResponse {
        error_code: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<TopicResult>,
    }

    /// The outcomes of one topic.
    struct TopicResult {
        name: Str,
        partitions: Vec<PartitionResult>,
    }

    /// The outcome for one partition.
    struct PartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
