//! EndTxn: commits or aborts a transaction. From version 5 on, that also raises the producer's
//! epoch.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api EndTxn = 26, versions 0..=5, flexible 3..;
    EndTxnRequest => EndTxnResponse;

    /// The transaction, and how it is to end.
    struct EndTxnRequest {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    /// The outcome, and the id and epoch for the next transaction.
    struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}
