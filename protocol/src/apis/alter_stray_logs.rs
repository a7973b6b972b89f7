//! AlterStrayLogs, which is Ottla's own: adopts or deletes what brokers have set aside of a topic.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api AlterStrayLogs = 20001, versions 0..=0, flexible 0..;
    AlterStrayLogsRequest => AlterStrayLogsResponse;

    /// Any broker takes an adoption. A deletion is of the strays of the broker that is asked.
    struct AlterStrayLogsRequest {
        topic: Str,
        topic_id: TopicId,
        delete: bool,
        adopt: Vec<AdoptedPartition>,
    }

    /// Where the stray logs of one partition are.
    struct AdoptedPartition {
        partition_index: i32,
        /// The first has the latest epoch, and of those the longest log.
        broker_ids: Vec<i32>,
        /// That of the first one's last batch.
        last_epoch: i32 = -1,
    }

    /// Whether it was done.
    struct AlterStrayLogsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
    }
}
