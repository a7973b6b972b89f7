//! OffsetForLeaderEpoch: where a leader epoch ends, by which a reader detects truncation.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api OffsetForLeaderEpoch = 23, versions 2..=4, flexible 4..;
    OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;

    /// Asks for the ends of epochs.
    struct OffsetForLeaderEpochRequest {
        /// -1 for a consumer.
        replica_id: i32 [3..] = -2,
        topics: Vec<RequestedTopic>,
    }

    /// The partitions of one topic.
    struct RequestedTopic {
        topic: Str,
        partitions: Vec<RequestedPartition>,
    }

    /// An epoch of one partition.
    struct RequestedPartition {
        partition: i32,
        /// The epoch that the sender takes the leader to be in. -1 skips that check.
        current_leader_epoch: i32 = -1,
        leader_epoch: i32,
    }

    /// An end per partition.
    struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResult>,
    }

    /// The ends found in one topic.
    struct TopicResult {
        topic: Str,
        partitions: Vec<EpochEndOffset>,
    }

    /// The greatest epoch that is not above the one asked for, and the offset after it.
    struct EpochEndOffset {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: i32 = -1,
        end_offset: i64 = -1,
    }
}
