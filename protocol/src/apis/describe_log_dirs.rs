//! DescribeLogDirs: a broker's log directories, and the room that partitions take in them.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeLogDirs = 35, versions 1..=5, flexible 2..;
    DescribeLogDirsRequest => DescribeLogDirsResponse;

    /// Asks about the replicas on this broker.
    struct DescribeLogDirsRequest {
        /// Null means every partition.
        topics: Option<Vec<RequestedTopic>> = Some(Vec::new()),
    }

    /// The partitions of one topic.
    struct RequestedTopic {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// The directories.
    struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [3..],
        results: Vec<LogDir>,
    }

    /// A directory, and the size of its file system.
    struct LogDir {
        error_code: ErrorCode,
        log_dir: Str,
        topics: Vec<Topic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
        /// Set if it takes no new partitions.
        is_cordoned: bool [5..],
    }

    /// What a directory holds of one topic.
    struct Topic {
        name: Str,
        partitions: Vec<Partition>,
    }

    /// One replica.
    struct Partition {
        partition_index: i32,
        /// In bytes.
        partition_size: i64,
        /// How far its end is behind the high watermark.
        offset_lag: i64,
        /// Set for a copy that is being moved here from another directory.
        is_future_key: bool,
    }
}
