//! ConsumerGroupHeartbeat: joins, stays in and leaves a group of the incremental protocol.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api ConsumerGroupHeartbeat = 68, versions 0..=1, flexible 0..;
    ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse;

    /// What a member wants and holds. Null, or a timeout of -1, means "as before".
    struct ConsumerGroupHeartbeatRequest {
        group_id: Str,
        /// From version 1 on the member makes it up itself.
        member_id: Str,
        /// 0 joins, -1 leaves, and -2 leaves a static member's place open for its return.
        member_epoch: i32,
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<Str>>,
        subscribed_topic_regex: Option<Str> [1..],
        server_assignor: Option<Str>,
        /// What the member owns now.
        topic_partitions: Option<Vec<TopicPartitions>>,
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic_id: TopicId,
        partitions: Vec<i32>,
    }

    /// The member's epoch, and what it may own.
    struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        member_id: Option<Str>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        /// Null if it has not changed.
        assignment: Option<Assignment>,
    }

    /// All that a member may own.
    struct Assignment {
        topic_partitions: Vec<TopicPartitions>,
    }
}
