//! DescribeTransactions: what a coordinator knows of some transactional ids.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeTransactions = 65, versions 0..=0, flexible 0..;
    DescribeTransactionsRequest => DescribeTransactionsResponse;

    /// The ids to describe.
    struct DescribeTransactionsRequest {
        transactional_ids: Vec<Str>,
    }

    /// A description or an error for each.
    struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<DescribedTransaction>,
    }

    /// One id, and its latest transaction.
    struct DescribedTransaction {
        error_code: ErrorCode,
        transactional_id: Str,
        transaction_state: Str,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<InvolvedTopic>,
    }

    /// The partitions of one topic that are still to be ended.
    struct InvolvedTopic {
        topic: Str,
        partitions: Vec<i32>,
    }
}
