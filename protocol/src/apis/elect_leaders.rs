//! ElectLeaders: gives partitions their preferred leader, or any leader at all.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api ElectLeaders = 43, versions 0..=2, flexible 2..;
    ElectLeadersRequest => ElectLeadersResponse;

    /// Asks for elections.
    struct ElectLeadersRequest {
        /// 0 for the preferred replica, 1 for an unclean election.
        election_type: i8 [1..],
        /// Null means every partition that needs one.
        topic_partitions: Option<Vec<TopicPartitions>> = Some(Vec::new()),
        timeout_ms: i32 = 60_000,
    }

    /// The partitions of one topic.
    struct TopicPartitions {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// How the elections went.
    struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<TopicResult>,
    }

    /// The elections of one topic.
    struct TopicResult {
        topic: Str,
        partition_result: Vec<PartitionResult>,
    }

    /// The election of one partition.
    struct PartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
    }
}
