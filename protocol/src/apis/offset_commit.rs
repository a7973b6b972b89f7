//! OffsetCommit: stores how far a group has read.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api OffsetCommit = 8, versions 2..=10, flexible 8..;
    OffsetCommitRequest => OffsetCommitResponse;

    /// Offsets to store.
    struct OffsetCommitRequest {
        group_id: Str,
        /// -1 from a client that is not a member.
        generation_id_or_member_epoch: i32 = -1,
        member_id: Str,
        group_instance_id: Option<Str> [7..],
        /// -1 leaves it to the broker.
        retention_time_ms: i64 [2..=4] = -1,
        topics: Vec<CommitTopic>,
    }

    /// The offsets of one topic.
    struct CommitTopic {
        name: Str [0..=9],
        topic_id: TopicId [10..],
        partitions: Vec<CommitPartition>,
    }

    /// The offset of the next record to read in a partition.
    struct CommitPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [6..] = -1,
        committed_metadata: Option<Str> = Some(Str::EMPTY),
    }

    /// An outcome per partition.
    struct OffsetCommitResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<TopicResult>,
    }

    /// The outcomes of one topic.
    struct TopicResult {
        name: Str [0..=9],
        topic_id: TopicId [10..],
        partitions: Vec<PartitionResult>,
    }

    /// The outcome for one partition.
    struct PartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
