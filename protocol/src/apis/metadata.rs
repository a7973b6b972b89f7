//! Metadata: the brokers, the topics, and who leads each partition.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api Metadata = 3, versions 0..=13, flexible 9..;
    MetadataRequest => MetadataResponse;

    /// Asks about the cluster and some or all of its topics.
    struct MetadataRequest {
        /// Null means every topic. Version 0 has no null, and says that with an empty list.
        topics: Option<Vec<RequestedTopic>> [0.., null 1..] = Some(Vec::new()),
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    /// A topic, by id or by name.
    struct RequestedTopic {
        topic_id: TopicId [10..],
        name: Option<Str> [0.., null 10..] = Some(Str::EMPTY),
    }

    /// The cluster, and the topics asked about.
    struct MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<Broker>,
        cluster_id: Option<Str> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<Topic>,
        /// A bit per operation. The default stands for "not asked".
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        error_code: ErrorCode [13..],
    }

    /// Where a broker listens.
    struct Broker {
        node_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str> [1..],
    }

    /// A topic, or the reason why it cannot be described.
    struct Topic {
        error_code: ErrorCode,
        /// Null for an unknown topic that was asked for by id.
        name: Option<Str> [0.., null 12..] = Some(Str::EMPTY),
        topic_id: TopicId [10..],
        is_internal: bool [1..],
        partitions: Vec<Partition>,
        /// A bit per operation. The default stands for "not asked".
        topic_authorized_operations: i32 [8..] = i32::MIN,
    }

    /// A partition's leader and replicas.
    struct Partition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 [7..] = -1,
        replica_nodes: Vec<i32>,
        isr_nodes: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }
}
