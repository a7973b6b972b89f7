//! Commands about the topic `t`, as a consumer would send them.

use ottla_coordinator::group::command::{
    CommitOffsets, ConsumerHeartbeat, FetchOffsets, JoinGroup, MemberIdentity, NewOffset, SyncGroup,
};
use ottla_protocol::consumer_group_heartbeat::{ConsumerGroupHeartbeatResponse, TopicPartitions};
use ottla_protocol::consumer_protocol::{
    self, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
};
use ottla_protocol::join_group::{JoinGroupResponse, Protocol};
use ottla_protocol::sync_group::{Assignment, SyncGroupResponse};
use ottla_protocol::{Data, Str};

use crate::rig::{PARTITIONS, Rig, SESSION, topic_id};

pub(crate) const REBALANCE_MS: i32 = 30_000;

pub(crate) fn member(id: &str) -> MemberIdentity {
    MemberIdentity { member_id: Str::copy_of(id), instance_id: None }
}

pub(crate) fn join(identity: MemberIdentity) -> JoinGroup {
    join_owning(identity, &[])
}

/// As a member with a cooperative assignor joins.
pub(crate) fn join_owning(identity: MemberIdentity, owned: &[i32]) -> JoinGroup {
    let subscription = ConsumerProtocolSubscription {
        topics: vec!["t".into()],
        owned_partitions: of_topic(owned.to_vec()),
        ..Default::default()
    };
    JoinGroup {
        identity,
        client: Default::default(),
        session_timeout_ms: SESSION.as_millis() as i32,
        rebalance_timeout_ms: REBALANCE_MS,
        protocol_type: "consumer".into(),
        protocols: vec![Protocol { name: "p".into(), metadata: subscription.encode(1).unwrap() }],
        can_rejoin_with_id: false,
        can_skip_assignment: true,
    }
}

fn of_topic(partitions: Vec<i32>) -> Vec<consumer_protocol::TopicPartitions> {
    vec![consumer_protocol::TopicPartitions { topic: "t".into(), partitions }]
}

/// A leader deals the partitions out, and holds back those that another member still owns. If
/// nobody owns any, it starts elsewhere in each generation.
pub(crate) fn sync(joined: &JoinGroupResponse) -> SyncGroup {
    let (count, generation) = (joined.members.len() as i32, joined.generation_id);
    let mut claims = Vec::new();
    for member in &joined.members {
        let decoded = ConsumerProtocolSubscription::decode(member.metadata.clone());
        let owned = decoded.into_iter().flat_map(|(_, it)| it.owned_partitions);
        claims.extend(owned.flat_map(|it| it.partitions).map(|it| (it, &member.member_id)));
    }
    let shift = if claims.is_empty() { generation } else { 0 };
    let assignments = (0..).zip(&joined.members).map(|(place, member)| {
        let is_free = |p: &i32| claims.iter().all(|(own, id)| own != p || **id == member.member_id);
        let share = (0..PARTITIONS).filter(|p| (p + shift) % count == place).filter(is_free);
        let assigned_partitions = of_topic(share.collect());
        let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None };
        Assignment {
            member_id: member.member_id.clone(),
            assignment: assignment.encode(1).unwrap(),
        }
    });
    SyncGroup {
        identity: member(&joined.member_id),
        generation,
        assignments: assignments.collect(),
        ..Default::default()
    }
}

pub(crate) fn share(synced: &SyncGroupResponse) -> Vec<i32> {
    if synced.assignment.is_empty() {
        return Vec::new();
    }
    let (_, assignment) = ConsumerProtocolAssignment::decode(synced.assignment.clone()).unwrap();
    assignment.assigned_partitions.into_iter().flat_map(|topic| topic.partitions).collect()
}

pub(crate) fn beat(identity: MemberIdentity, epoch: i32, owned: &[i32]) -> ConsumerHeartbeat {
    let owned = TopicPartitions { topic_id: topic_id(1), partitions: owned.to_vec() };
    ConsumerHeartbeat {
        identity,
        epoch,
        rebalance_timeout_ms: Some(REBALANCE_MS),
        topic_names: Some(vec!["t".into()]),
        owned: Some(Vec::from_iter((!owned.partitions.is_empty()).then_some(owned))),
        ..Default::default()
    }
}

pub(crate) fn assigned(response: &ConsumerGroupHeartbeatResponse) -> Vec<i32> {
    let topics = &response.assignment.as_ref().unwrap().topic_partitions;
    topics.iter().flat_map(|topic| topic.partitions.clone()).collect()
}

pub(crate) fn commit(
    identity: MemberIdentity,
    epoch: i32,
    partitions: &[i32],
    offset: i64,
) -> CommitOffsets {
    let new = |&partition: &i32| NewOffset {
        topic_id: topic_id(1),
        partition,
        offset,
        leader_epoch: -1,
        metadata: Str::EMPTY,
    };
    CommitOffsets {
        identity,
        epoch,
        knows_member_epochs: true,
        retention_ms: None,
        producer: None,
        offsets: partitions.iter().map(new).collect(),
    }
}

/// What a client would be told of `partition` now, with nothing committed meanwhile.
pub(crate) fn offset_of(rig: &mut Rig, partition: i32) -> i64 {
    let token = rig.send(FetchOffsets {
        topics: Some(vec![("t".into(), vec![partition])]),
        ..Default::default()
    });
    rig.reply::<FetchOffsets>(token).unwrap().unwrap()[0].partitions[0].committed_offset
}
