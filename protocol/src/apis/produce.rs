//! Produce: appends record batches to partitions.
//!
//! Versions 0 to 2 carry an older record format and have no table.

use crate::table::table;
use crate::{ErrorCode, Records, Str, TopicId};

table! {
    api Produce = 0, versions 3..=13, flexible 9..;
    ProduceRequest => ProduceResponse;

    /// Batches to append.
    struct ProduceRequest {
        transactional_id: Option<Str>,
        /// 0 wants no reply, 1 the leader's word, -1 that of all replicas in sync.
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicData>,
    }

    /// The batches for one topic.
    struct TopicData {
        name: Str [0..=12],
        topic_id: TopicId [13..],
        partition_data: Vec<PartitionData>,
    }

    /// The batch for one partition.
    struct PartitionData {
        index: i32,
        records: Option<Records> = Some(Records::EMPTY),
    }

    /// An outcome per partition.
    struct ProduceResponse {
        responses: Vec<TopicResponse>,
        throttle_time_ms: i32,
        /// Where the brokers named in any `current_leader` listen.
        node_endpoints: Vec<NodeEndpoint> [10.., tag 0],
    }

    /// The outcomes for one topic.
    struct TopicResponse {
        name: Str [0..=12],
        topic_id: TopicId [13..],
        partition_responses: Vec<PartitionResponse>,
    }

    /// Where a batch went, or why it was refused.
    struct PartitionResponse {
        index: i32,
        error_code: ErrorCode,
        /// Must be -1 beside an error, which is not the default.
        base_offset: i64,
        /// -1 unless the topic stamps records with the broker's time.
        log_append_time_ms: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<RecordError> [8..],
        error_message: Option<Str> [8..],
        current_leader: CurrentLeader [10.., tag 0],
    }

    /// A record for which its batch was refused.
    struct RecordError {
        /// The record's position in the batch.
        batch_index: i32,
        batch_index_error_message: Option<Str>,
    }

    /// Whom to try instead.
    struct CurrentLeader {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    /// Where a broker listens.
    struct NodeEndpoint {
        node_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str>,
    }
}
