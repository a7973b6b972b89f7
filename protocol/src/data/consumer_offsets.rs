//! The records of `__consumer_offsets`, as Kafka writes them.
//!
//! A key starts with its [type](crate::record_type), and a value with its version. A record without
//! a value deletes its key.

use bytes::Bytes;

use crate::table::record;
use crate::{Str, TopicId};

record! {
    type 1, versions 0..=4, flexible 4..;
    OffsetCommitKey => OffsetCommitValue;

    /// A partition that a group reads.
    struct OffsetCommitKey {
        group: Str,
        topic: Str,
        partition: i32,
    }

    /// A committed offset. Kafka writes version 1 if it has an expiry time of its own, and else 4.
    struct OffsetCommitValue {
        offset: i64,
        leader_epoch: i32 [3..] = -1,
        metadata: Str,
        commit_timestamp: i64,
        /// -1 leaves it to the broker's retention.
        expire_timestamp: i64 [1..=1] = -1,
        topic_id: TopicId [4.., tag 0],
    }
}

record! {
    type 2, versions 0..=4, flexible 4..;
    GroupMetadataKey => GroupMetadataValue;

    /// A classic group.
    struct GroupMetadataKey {
        group: Str,
    }

    /// A generation of a classic group. Kafka writes version 3.
    struct GroupMetadataValue {
        protocol_type: Str,
        generation: i32,
        protocol: Option<Str> = Some(Str::EMPTY),
        leader: Option<Str> = Some(Str::EMPTY),
        /// When the group came into its state. An empty one's offsets expire from then.
        current_state_timestamp: i64 [2..] = -1,
        members: Vec<MemberMetadata>,
    }

    /// A member, with the bytes that it joined with and those that it was assigned.
    struct MemberMetadata {
        member_id: Str,
        group_instance_id: Option<Str> [3..],
        client_id: Str,
        client_host: Str,
        rebalance_timeout: i32 [1..] = -1,
        session_timeout: i32,
        subscription: Bytes,
        assignment: Bytes,
    }
}

record! {
    type 3, versions 0..=0, flexible 0..;
    ConsumerGroupMetadataKey => ConsumerGroupMetadataValue;

    /// A group of the incremental protocol.
    struct ConsumerGroupMetadataKey {
        group_id: Str,
    }

    /// The group's epoch, which rises whenever it needs a new assignment.
    struct ConsumerGroupMetadataValue {
        epoch: i32,
        /// A digest of the subscribed topics, to notice when they change.
        metadata_hash: i64 [0.., tag 0],
    }
}

record! {
    type 5, versions 0..=0, flexible 0..;
    ConsumerGroupMemberMetadataKey => ConsumerGroupMemberMetadataValue;

    /// A member.
    struct ConsumerGroupMemberMetadataKey {
        group_id: Str,
        member_id: Str,
    }

    /// Who a member is and what it subscribes to.
    struct ConsumerGroupMemberMetadataValue {
        instance_id: Option<Str> = Some(Str::EMPTY),
        rack_id: Option<Str> = Some(Str::EMPTY),
        client_id: Str,
        client_host: Str,
        subscribed_topic_names: Vec<Str>,
        subscribed_topic_regex: Option<Str> = Some(Str::EMPTY),
        rebalance_timeout_ms: i32 = -1,
        server_assignor: Option<Str> = Some(Str::EMPTY),
        /// Must be null for a member of the incremental protocol, which is not the default.
        classic_member_metadata: Option<ClassicMemberMetadata> [0.., tag 0] = Some(<_>::default()),
    }

    /// What a member that speaks the classic protocol joined with.
    struct ClassicMemberMetadata {
        session_timeout_ms: i32,
        supported_protocols: Vec<ClassicProtocol>,
    }

    /// A way of assigning that such a member knows.
    struct ClassicProtocol {
        name: Str,
        metadata: Bytes,
    }
}

record! {
    type 6, versions 0..=0, flexible 0..;
    ConsumerGroupTargetAssignmentMetadataKey => ConsumerGroupTargetAssignmentMetadataValue;

    /// A group's target assignment.
    struct ConsumerGroupTargetAssignmentMetadataKey {
        group_id: Str,
    }

    /// The group epoch for which the target was computed, and when.
    struct ConsumerGroupTargetAssignmentMetadataValue {
        assignment_epoch: i32,
        assignment_timestamp: i64 [0.., tag 0],
    }
}

record! {
    type 7, versions 0..=0, flexible 0..;
    ConsumerGroupTargetAssignmentMemberKey => ConsumerGroupTargetAssignmentMemberValue;

    /// A member's share of the target assignment.
    struct ConsumerGroupTargetAssignmentMemberKey {
        group_id: Str,
        member_id: Str,
    }

    /// What a member is meant to own.
    struct ConsumerGroupTargetAssignmentMemberValue {
        topic_partitions: Vec<TargetPartitions>,
    }

    /// Some partitions of one topic.
    struct TargetPartitions {
        topic_id: TopicId,
        partitions: Vec<i32>,
    }
}

record! {
    type 8, versions 0..=0, flexible 0..;
    ConsumerGroupCurrentMemberAssignmentKey => ConsumerGroupCurrentMemberAssignmentValue;

    /// A member's progress towards its target.
    struct ConsumerGroupCurrentMemberAssignmentKey {
        group_id: Str,
        member_id: Str,
    }

    /// What a member owns, and what it has yet to give up.
    struct ConsumerGroupCurrentMemberAssignmentValue {
        member_epoch: i32,
        previous_member_epoch: i32,
        /// 0 if stable, 1 while it has partitions to give up, 2 while it waits for others to.
        state: i8,
        assigned_partitions: Vec<CurrentPartitions>,
        partitions_pending_revocation: Vec<CurrentPartitions>,
    }

    /// Some partitions of one topic.
    struct CurrentPartitions {
        topic_id: TopicId,
        partitions: Vec<i32>,
        /// For each of `partitions`, the member epoch in which it was assigned.
        assignment_epochs: Option<Vec<i32>> [0.., tag 0] = Some(Vec::new()),
    }
}

#[cfg(feature = "schema")]
pub(super) fn visit_all(visitor: &mut impl crate::schema::DataVisitor) {
    visitor.record::<OffsetCommitKey>();
    visitor.record::<GroupMetadataKey>();
    visitor.record::<ConsumerGroupMetadataKey>();
    visitor.record::<ConsumerGroupMemberMetadataKey>();
    visitor.record::<ConsumerGroupTargetAssignmentMetadataKey>();
    visitor.record::<ConsumerGroupTargetAssignmentMemberKey>();
    visitor.record::<ConsumerGroupCurrentMemberAssignmentKey>();
}
