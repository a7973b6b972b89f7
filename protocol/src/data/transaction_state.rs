//! The records of `__transaction_state`, in Kafka's format.

use crate::Str;
use crate::table::record;

record! {
    type 0, versions 0..=1, flexible 1..;
    TransactionLogKey => TransactionLogValue;

    /// A transactional id.
    struct TransactionLogKey {
        transactional_id: Str,
    }

    /// Its producer, and the state of its latest transaction.
    struct TransactionLogValue {
        producer_id: i64,
        previous_producer_id: i64 [1.., tag 0] = -1,
        next_producer_id: i64 [1.., tag 1] = -1,
        producer_epoch: i16,
        transaction_timeout_ms: i32,
        transaction_status: i8,
        transaction_partitions: Option<Vec<TopicPartitions>> = Some(Vec::new()),
        transaction_last_update_timestamp_ms: i64,
        transaction_start_timestamp_ms: i64,
        client_transaction_version: i16 [1.., tag 2],
        next_producer_epoch: i16 [1.., tag 3] = -1,
    }

    /// The partitions of one topic that are in the transaction.
    struct TopicPartitions {
        topic: Str,
        partition_ids: Vec<i32>,
    }
}
