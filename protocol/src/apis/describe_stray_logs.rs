//! DescribeStrayLogs, which is Ottla's own: the records that one broker has set aside.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api DescribeStrayLogs = 20000, versions 0..=0, flexible 0..;
    DescribeStrayLogsRequest => DescribeStrayLogsResponse;

    /// Asks for all of them.
    struct DescribeStrayLogsRequest {}

    /// What the broker holds.
    struct DescribeStrayLogsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        logs: Vec<StrayLog>,
    }

    /// One directory.
    struct StrayLog {
        topic: Str,
        topic_id: TopicId,
        partition_index: i32,
        /// Otherwise it holds only the records that a truncation removed.
        is_whole: bool,
        start_offset: i64,
        end_offset: i64,
        last_epoch: i32 = -1,
        size_bytes: i64,
        path: Str,
    }
}
