//! DescribeTopicPartitions: topics and their partitions, a page at a time.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api DescribeTopicPartitions = 75, versions 0..=0, flexible 0..;
    DescribeTopicPartitionsRequest => DescribeTopicPartitionsResponse;

    /// Asks for a page.
    struct DescribeTopicPartitionsRequest {
        /// An empty list means every topic.
        topics: Vec<RequestedTopic>,
        response_partition_limit: i32 = 2000,
        /// Null for the first page.
        cursor: Option<Cursor>,
    }

    /// A topic, by name.
    struct RequestedTopic {
        name: Str,
    }

    /// The first partition of a page.
    struct Cursor {
        topic_name: Str,
        partition_index: i32,
    }

    /// A page, in the order of the topics' names.
    struct DescribeTopicPartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<Topic>,
        /// Null on the last page.
        next_cursor: Option<Cursor>,
    }

    /// A topic, or the reason why it cannot be described.
    struct Topic {
        error_code: ErrorCode,
        name: Option<Str> = Some(Str::EMPTY),
        topic_id: TopicId,
        is_internal: bool,
        partitions: Vec<Partition>,
        /// A bit per operation.
        topic_authorized_operations: i32 = i32::MIN,
    }

    /// A partition's leader and replicas.
    struct Partition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 = -1,
        replica_nodes: Vec<i32>,
        isr_nodes: Vec<i32>,
        eligible_leader_replicas: Option<Vec<i32>>,
        /// The last eligible leader replicas, kept while there are none.
        last_known_elr: Option<Vec<i32>>,
        offline_replicas: Vec<i32>,
    }
}
