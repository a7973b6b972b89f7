//! AddOffsetsToTxn: names a group whose offsets a transaction is about to commit.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api AddOffsetsToTxn = 25, versions 0..=4, flexible 3..;
    AddOffsetsToTxnRequest => AddOffsetsToTxnResponse;

    /// The transaction and the group.
    struct AddOffsetsToTxnRequest {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        group_id: Str,
    }

    /// The outcome.
    struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
