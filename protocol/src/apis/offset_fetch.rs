//! OffsetFetch: how far groups have read.
//!
//! Up to version 7 a request has one group, answered at the top level. Later ones have a list.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api OffsetFetch = 9, versions 1..=10, flexible 6..;
    OffsetFetchRequest => OffsetFetchResponse;

    /// Asks for committed offsets.
    struct OffsetFetchRequest {
        group_id: Str [0..=7],
        /// Null means every partition that has an offset.
        topics: Option<Vec<RequestedTopic>> [0..=7, null 2..] = Some(Vec::new()),
        groups: Vec<RequestedGroup> [8..],
        /// Asks for an error where a transaction has an offset pending.
        require_stable: bool [7..],
    }

    /// The partitions of one topic.
    struct RequestedTopic {
        name: Str [0..=9],
        topic_id: TopicId [10..],
        partition_indexes: Vec<i32>,
    }

    /// A group, and the member that asks if it follows the incremental protocol.
    struct RequestedGroup {
        group_id: Str,
        member_id: Option<Str> [9..],
        member_epoch: i32 [9..] = -1,
        /// Null means every partition that has an offset.
        topics: Option<Vec<RequestedTopic>> = Some(Vec::new()),
    }

    /// The offsets found.
    struct OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<TopicOffsets> [0..=7],
        error_code: ErrorCode [2..=7],
        groups: Vec<GroupOffsets> [8..],
    }

    /// The offsets of one topic.
    struct TopicOffsets {
        name: Str [0..=9],
        topic_id: TopicId [10..],
        partitions: Vec<PartitionOffset>,
    }

    /// What was committed for one partition.
    struct PartitionOffset {
        partition_index: i32,
        /// Must be -1 if there is none or beside an error, which is not the default.
        committed_offset: i64,
        committed_leader_epoch: i32 [5..] = -1,
        metadata: Option<Str> = Some(Str::EMPTY),
        error_code: ErrorCode,
    }

    /// The offsets of one group.
    struct GroupOffsets {
        group_id: Str,
        topics: Vec<TopicOffsets>,
        error_code: ErrorCode,
    }
}
