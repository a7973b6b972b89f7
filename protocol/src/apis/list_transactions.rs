//! ListTransactions: the transactional ids that one broker coordinates.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api ListTransactions = 66, versions 0..=2, flexible 0..;
    ListTransactionsRequest => ListTransactionsResponse;

    /// Filters. One that is empty passes all.
    struct ListTransactionsRequest {
        state_filters: Vec<Str>,
        producer_id_filters: Vec<i64>,
        /// Passes those that began more than this many milliseconds ago.
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<Str> [2..],
    }

    /// Those that pass.
    struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<Str>,
        transaction_states: Vec<ListedTransaction>,
    }

    /// One id.
    struct ListedTransaction {
        transactional_id: Str,
        producer_id: i64,
        transaction_state: Str,
    }
}
