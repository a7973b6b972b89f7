//! DeleteRecords: moves the start of partitions forward.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DeleteRecords = 21, versions 0..=2, flexible 2..;
    DeleteRecordsRequest => DeleteRecordsResponse;

    /// Asks to drop old records.
    struct DeleteRecordsRequest {
        topics: Vec<RequestedTopic>,
        timeout_ms: i32,
    }

    /// The partitions of one topic.
    struct RequestedTopic {
        name: Str,
        partitions: Vec<RequestedPartition>,
    }

    /// Where a partition is to start.
    struct RequestedPartition {
        partition_index: i32,
        /// -1 stands for the high watermark.
        offset: i64,
    }

    /// An outcome per partition.
    struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResult>,
    }

    /// The outcomes of one topic.
    struct TopicResult {
        name: Str,
        partitions: Vec<PartitionResult>,
    }

    /// Where a partition starts now.
    struct PartitionResult {
        partition_index: i32,
        /// Must be -1 beside an error, which is not the default.
        low_watermark: i64,
        error_code: ErrorCode,
    }
}
