//! DescribeProducers: what a partition remembers of those who write to it.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeProducers = 61, versions 0..=0, flexible 0..;
    DescribeProducersRequest => DescribeProducersResponse;

    /// The partitions to describe.
    struct DescribeProducersRequest {
        topics: Vec<RequestedTopic>,
    }

    /// Those of one topic.
    struct RequestedTopic {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// The producers, by topic.
    struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicProducers>,
    }

    /// Those of one topic.
    struct TopicProducers {
        name: Str,
        partitions: Vec<PartitionProducers>,
    }

    /// Those of one partition.
    struct PartitionProducers {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        active_producers: Vec<ActiveProducer>,
    }

    /// One producer.
    struct ActiveProducer {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        /// Of its last marker.
        coordinator_epoch: i32,
        /// -1 unless it has a transaction open.
        current_txn_start_offset: i64 = -1,
    }
}
