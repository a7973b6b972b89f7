//! AddPartitionsToTxn: names the partitions that a transaction is about to write to.
//!
//! Versions from 4 on are those that Kafka's brokers send each other.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api AddPartitionsToTxn = 24, versions 0..=5, flexible 3..;
    AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;

    /// The partitions to add.
    struct AddPartitionsToTxnRequest {
        transactions: Vec<Addition> [4..],
        v3_and_below_transactional_id: Str [0..=3],
        v3_and_below_producer_id: i64 [0..=3],
        v3_and_below_producer_epoch: i16 [0..=3],
        v3_and_below_topics: Vec<AddedTopic> [0..=3],
    }

    /// Those of one transaction.
    struct Addition {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        verify_only: bool,
        topics: Vec<AddedTopic>,
    }

    /// Those of one topic.
    struct AddedTopic {
        name: Str,
        partitions: Vec<i32>,
    }

    /// An outcome per partition. Either all were added or none.
    struct AddPartitionsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [4..],
        results_by_transaction: Vec<AdditionResult> [4..],
        results_by_topic_v3_and_below: Vec<TopicResult> [0..=3],
    }

    /// The outcomes of one transaction.
    struct AdditionResult {
        transactional_id: Str,
        topic_results: Vec<TopicResult>,
    }

    /// The outcomes of one topic.
    struct TopicResult {
        name: Str,
        results_by_partition: Vec<PartitionResult>,
    }

    /// The outcome for one partition.
    struct PartitionResult {
        partition_index: i32,
        partition_error_code: ErrorCode,
    }
}
