//! ListOffsets: finds the offset for a time, or for an end of the log.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api ListOffsets = 2, versions 1..=11, flexible 6..;
    ListOffsetsRequest => ListOffsetsResponse;

    /// Asks for an offset per partition.
    struct ListOffsetsRequest {
        /// -1 for a consumer, which is not the default.
        replica_id: i32,
        /// 0 counts uncommitted records too, 1 only committed ones.
        isolation_level: i8 [2..],
        topics: Vec<TopicQuery>,
        timeout_ms: i32 [10..],
    }

    /// The lookups in one topic.
    struct TopicQuery {
        name: Str,
        partitions: Vec<PartitionQuery>,
    }

    /// The lookup in one partition.
    struct PartitionQuery {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        /// Milliseconds since 1970. Negative values name places: -1 is the end of the log, -2 its
        /// start, -3 the record with the greatest time.
        timestamp: i64,
    }

    /// The offsets found.
    struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<TopicResponse>,
    }

    /// The offsets found in one topic.
    struct TopicResponse {
        name: Str,
        partitions: Vec<PartitionResponse>,
    }

    /// The offset found in one partition. The defaults stand for "no such record".
    struct PartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }
}
