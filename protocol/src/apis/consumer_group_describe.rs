//! ConsumerGroupDescribe: the state and the members of groups of the incremental protocol.

use crate::table::table;
use crate::{ErrorCode, Str, TopicId};

table! {
    api ConsumerGroupDescribe = 69, versions 0..=1, flexible 0..;
    ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse;

    /// Names the groups.
    struct ConsumerGroupDescribeRequest {
        group_ids: Vec<Str>,
        include_authorized_operations: bool,
    }

    /// A description per group.
    struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedGroup>,
    }

    /// A group, or the reason why it cannot be described.
    struct DescribedGroup {
        error_code: ErrorCode,
        error_message: Option<Str>,
        group_id: Str,
        group_state: Str,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: Str,
        members: Vec<Member>,
        /// A bit per operation. The default stands for "not asked".
        authorized_operations: i32 = i32::MIN,
    }

    /// A member, what it owns and what it is meant to own.
    struct Member {
        member_id: Str,
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        member_epoch: i32,
        client_id: Str,
        client_host: Str,
        subscribed_topic_names: Vec<Str>,
        subscribed_topic_regex: Option<Str>,
        assignment: Assignment,
        target_assignment: Assignment,
        /// 0 if it speaks the classic protocol, 1 the incremental one, -1 if unknown.
        member_type: i8 [1..] = -1,
    }

    /// The partitions of one member.
    struct Assignment {
        topic_partitions: Vec<TopicPartitions>,
    }

    /// Some partitions of one topic.
    struct TopicPartitions {
        topic_id: TopicId,
        topic_name: Str,
        partitions: Vec<i32>,
    }
}
