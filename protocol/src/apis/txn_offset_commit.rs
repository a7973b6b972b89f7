//! TxnOffsetCommit: stores how far a group has read, if and when a transaction commits.
//!
//! From version 5 on, it also does the work of AddOffsetsToTxn.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api TxnOffsetCommit = 28, versions 0..=6, flexible 3..;
    TxnOffsetCommitRequest => TxnOffsetCommitResponse;

    /// Offsets to store.
    struct TxnOffsetCommitRequest {
        transactional_id: Str,
        group_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        /// -1 from a client that is not a member.
        generation_id_or_member_epoch: i32 [3..] = -1,
        member_id: Str [3..],
        group_instance_id: Option<Str> [3..],
        topics: Vec<CommitTopic>,
    }

    /// The offsets of one topic.
    struct CommitTopic {
        name: Str [0..=5],
        topic_id: TopicId [6..],
        partitions: Vec<CommitPartition>,
    }

    /// The offset of the next record to read in a partition.
    struct CommitPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [2..] = -1,
        committed_metadata: Option<Str> = Some(Str::EMPTY),
    }

    /// An outcome per partition.
    struct TxnOffsetCommitResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResult>,
    }

    /// The outcomes of one topic.
    struct TopicResult {
        name: Str [0..=5],
        topic_id: TopicId [6..],
        partitions: Vec<PartitionResult>,
    }

    /// The outcome for one partition.
    struct PartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
