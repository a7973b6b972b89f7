//! DescribeQuorum: who leads the metadata log, and how far each node has copied it.

use crate::table::table;
use crate::{DirectoryId, ErrorCode, Str};

table! {
    api DescribeQuorum = 55, versions 0..=2, flexible 0..;
    DescribeQuorumRequest => DescribeQuorumResponse;

    /// Asks about the metadata log, which is named as if it were a topic's partition.
    struct DescribeQuorumRequest {
        topics: Vec<RequestedTopic>,
    }

    /// The log's name.
    struct RequestedTopic {
        topic_name: Str,
        partitions: Vec<RequestedPartition>,
    }

    /// The log's index, which is 0.
    struct RequestedPartition {
        partition_index: i32,
    }

    /// The quorum.
    struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<Str> [2..] = Some(Str::EMPTY),
        topics: Vec<Topic>,
        nodes: Vec<Node> [2..],
    }

    /// The log's name.
    struct Topic {
        topic_name: Str,
        partitions: Vec<Partition>,
    }

    /// The log.
    struct Partition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str> [2..] = Some(Str::EMPTY),
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<ReplicaState>,
        observers: Vec<ReplicaState>,
    }

    /// How far one node has copied it.
    struct ReplicaState {
        replica_id: i32,
        replica_directory_id: DirectoryId [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    /// A voter.
    struct Node {
        node_id: i32,
        listeners: Vec<Listener>,
    }

    /// Where the other nodes reach it.
    struct Listener {
        name: Str,
        host: Str,
        port: u16,
    }
}
