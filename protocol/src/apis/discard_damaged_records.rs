//! DiscardDamagedRecords, which is Ottla's own: discards the records of a partition that no replica
//! has whole, or says which those are.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DiscardDamagedRecords = 20004, versions 0..=0, flexible 0..;
    DiscardDamagedRecordsRequest => DiscardDamagedRecordsResponse;

    /// It goes to the partition's leader.
    struct DiscardDamagedRecordsRequest {
        topic: Str,
        partition_index: i32,
        timeout_ms: i32,
        /// The offsets that may go. With none, nothing changes and the answer is a plan.
        offsets: Vec<OffsetRange>,
        /// Whether they go even if a replica that may have them cannot be asked.
        ignore_unavailable_replicas: bool,
    }

    /// What was discarded, or would be.
    struct DiscardDamagedRecordsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        offsets: Vec<OffsetRange>,
        /// The brokers that could not be asked for them.
        unavailable_replicas: Vec<i32>,
        /// In a plan: whether transactions that are open at those offsets may be aborted.
        may_abort_transactions: bool,
    }

    /// Offsets that follow each other.
    struct OffsetRange {
        start: i64,
        /// The one after the last.
        end: i64,
    }
}
