//! Fetch: reads record batches, for a consumer or a follower.

use crate::table::table;
use crate::{DirectoryId, ErrorCode, Records, Str, TopicId};

table! {
    api Fetch = 1, versions 4..=18, flexible 12..;
    FetchRequest => FetchResponse;

    /// Asks for records, and says how long to wait for them.
    struct FetchRequest {
        cluster_id: Option<Str> [12.., tag 0],
        /// -1 for a consumer. Later versions have it in `replica_state`.
        replica_id: i32 [0..=14] = -1,
        replica_state: ReplicaState [15.., tag 1],
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        /// 0 reads uncommitted records too, 1 only committed ones.
        isolation_level: i8,
        session_id: i32 [7..],
        /// 0 opens a session, -1 closes it or goes without; later requests count up from 1.
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: Str [11..],
    }

    /// The follower that is fetching.
    struct ReplicaState {
        replica_id: i32 = -1,
        replica_epoch: i64 = -1,
    }

    /// The partitions to read of one topic.
    struct FetchTopic {
        topic: Str [0..=12],
        topic_id: TopicId [13..],
        partitions: Vec<FetchPartition>,
    }

    /// Where to read a partition, and how much of it.
    struct FetchPartition {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        /// The start of a follower's own log.
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
        replica_directory_id: DirectoryId [17.., tag 0],
        /// The high watermark as a follower knows it.
        high_watermark: i64 [18.., tag 1] = i64::MAX,
    }

    /// Partitions to drop from the session.
    struct ForgottenTopic {
        topic: Str [7..=12],
        topic_id: TopicId [13..],
        partitions: Vec<i32>,
    }

    /// The records found.
    struct FetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [7..],
        /// 0 if there is no session.
        session_id: i32 [7..],
        responses: Vec<TopicResponse>,
        /// Where the brokers named in any `current_leader` listen.
        node_endpoints: Vec<NodeEndpoint> [16.., tag 0],
    }

    /// What was read from one topic.
    struct TopicResponse {
        topic: Str [0..=12],
        topic_id: TopicId [13..],
        partitions: Vec<PartitionResponse>,
    }

    /// What was read from one partition.
    struct PartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        /// Must be -1 beside an error, which is not the default.
        high_watermark: i64,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        diverging_epoch: DivergingEpoch [12.., tag 0],
        current_leader: CurrentLeader [12.., tag 1],
        snapshot_id: SnapshotId [12.., tag 2],
        aborted_transactions: Option<Vec<AbortedTransaction>> = Some(Vec::new()),
        preferred_read_replica: i32 [11..] = -1,
        /// Some clients fail on null here: send an empty set. The last batch may be cut short.
        records: Option<Records> = Some(Records::EMPTY),
    }

    /// The last epoch that the fetcher's log shares with the leader's, and where it ends.
    struct DivergingEpoch {
        epoch: i32 = -1,
        end_offset: i64 = -1,
    }

    /// Whom to try instead.
    struct CurrentLeader {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    /// The snapshot that a follower of Kafka's metadata log must load first.
    struct SnapshotId {
        end_offset: i64 = -1,
        epoch: i32 = -1,
    }

    /// A transaction whose records a reader of committed data must drop.
    struct AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }

    /// Where a broker listens.
    struct NodeEndpoint {
        node_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str>,
    }
}
