//! A large group forms: its members all join at once, and go on until each has one partition.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
    GroupId, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, consumer_protocol_assignment,
};
use kafka_protocol::protocol::Encodable;
use ottla_harness::wire::request::{text, topic_name};
use ottla_harness::wire::{TIMEOUT, Topic, check};

use super::{Durability, commits};
use crate::callers::{Caller, Callers};
use crate::figure::Sample;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};

const MEMBERS: usize = 500;
/// The groups that form in one run, one after another.
const GROUPS: usize = 4;
/// The longest that both brokers allow, so that no classic member expires during a later run.
const SESSION_MS: i32 = 1_800_000;
const JOIN_GROUP: i16 = 9;
const SYNC_GROUP: i16 = 5;
const HEARTBEAT: i16 = 1;

#[derive(Debug, Clone, Copy)]
pub(crate) enum GroupProtocol {
    Classic,
    /// That of KIP-848.
    Consumer,
}

pub(super) fn measure(
    testbed: &mut Testbed,
    protocol: GroupProtocol,
    plan: Plan,
) -> Result<Vec<Sample>> {
    let led = testbed.kept_topic(MEMBERS as i32, Durability::Unsynced)?;
    commits::prepare_coordinator(testbed)?;
    let mut callers = Callers::connect(testbed.address(), MEMBERS)?;
    plan.repeat(|_| {
        let groups = (0..GROUPS).map(|_| commits::new_group(testbed));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let sample = timed(testbed.nodes(), || {
            for group in &groups {
                let distinct = match protocol {
                    GroupProtocol::Classic => form_classic(&mut callers, group, &led.topic)?,
                    GroupProtocol::Consumer => form_consumer(&mut callers, group, &led.topic)?,
                };
                ensure!(distinct == MEMBERS, "{MEMBERS} members have {distinct} assignments");
            }
            Ok(Sample { count: (GROUPS * MEMBERS) as u64, ..Sample::default() })
        })?;
        if let GroupProtocol::Consumer = protocol {
            groups.iter().try_for_each(|group| leave(&mut callers, group))?;
        }
        Ok(sample)
    })
}

/// Returns how many different assignments the members have.
fn form_classic(callers: &mut Callers, group: &GroupId, topic: &Topic) -> Result<usize> {
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text(&topic.name)]);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(versioned(&subscription)?);
    let join = JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(SESSION_MS)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol]);
    // The first answer only gives a member its id.
    let ids = callers.each(async |caller| Ok(caller.call(JOIN_GROUP, &join).await?.member_id))?;
    let start = Instant::now();
    let assignments = callers.each(async |caller| {
        let join = join.clone().with_member_id(ids[caller.index].clone());
        loop {
            let assignment = join_and_sync(caller, &join, topic).await?;
            if !assignment.is_empty() {
                return Ok(assignment);
            }
            ensure!(start.elapsed() < TIMEOUT, "the group did not form");
        }
    })?;
    Ok(BTreeSet::from_iter(assignments).len())
}

/// The assignment is empty if the generation lacks some members, or has ended already.
async fn join_and_sync(
    caller: &mut Caller,
    join: &JoinGroupRequest,
    topic: &Topic,
) -> Result<Bytes> {
    let joined = caller.call(JOIN_GROUP, join).await?;
    check(joined.error_code)?;
    let sync = SyncGroupRequest::default()
        .with_group_id(join.group_id.clone())
        .with_member_id(join.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(assign(&joined, topic)?)
        .with_protocol_type(joined.protocol_type)
        .with_protocol_name(joined.protocol_name);
    let synced = caller.call(SYNC_GROUP, &sync).await?;
    if synced.error_code == ResponseError::RebalanceInProgress.code() {
        return Ok(Bytes::new());
    }
    check(synced.error_code).map(|()| synced.assignment)
}

/// Only the leader is told the members, and it assigns nothing until all are there.
fn assign(joined: &JoinGroupResponse, topic: &Topic) -> Result<Vec<SyncGroupRequestAssignment>> {
    let members = joined.members.iter().filter(|_| joined.members.len() == MEMBERS);
    let assignments = members.zip(0..).map(|(member, partition)| {
        let own = consumer_protocol_assignment::TopicPartition::default()
            .with_topic(topic_name(&topic.name))
            .with_partitions(vec![partition]);
        let own = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![own]);
        let assignment = SyncGroupRequestAssignment::default().with_assignment(versioned(&own)?);
        Ok(assignment.with_member_id(member.member_id.clone()))
    });
    assignments.collect()
}

/// A message of the consumer protocol, after its version.
fn versioned(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = vec![0, 0];
    message.encode(&mut bytes, 0)?;
    Ok(bytes.into())
}

/// Members send heartbeats in rounds, and wait for no interval. Returns how many different
/// partitions they have, once each has one.
fn form_consumer(callers: &mut Callers, group: &GroupId, topic: &Topic) -> Result<usize> {
    let mut heartbeats = Vec::from_iter((0..MEMBERS).map(|index| {
        member(group, index)
            .with_rebalance_timeout_ms(SESSION_MS)
            .with_subscribed_topic_names(Some(vec![topic_name(&topic.name)]))
            .with_topic_partitions(Some(Vec::new()))
    }));
    let (start, mut owned) = (Instant::now(), vec![Vec::new(); MEMBERS]);
    while owned.iter().any(|partitions| partitions.len() != 1) {
        ensure!(start.elapsed() < TIMEOUT, "the group did not form");
        let answers =
            callers.each(async |caller| caller.call(HEARTBEAT, &heartbeats[caller.index]).await)?;
        for (index, answer) in answers.into_iter().enumerate() {
            check(answer.error_code)?;
            heartbeats[index] = member(group, index).with_member_epoch(answer.member_epoch);
            if let Some(assignment) = answer.assignment {
                let topics = assignment.topic_partitions.into_iter();
                owned[index] = topics.flat_map(|topic| topic.partitions).collect();
                let taken = TopicPartitions::default().with_topic_id(topic.id);
                heartbeats[index].topic_partitions =
                    Some(vec![taken.with_partitions(owned[index].clone())]);
            }
        }
    }
    Ok(BTreeSet::from_iter(owned).len())
}

/// Or else their sessions, whose length is the broker's choice, would expire during a later run.
fn leave(callers: &mut Callers, group: &GroupId) -> Result<()> {
    let left = callers.each(async |caller| {
        let leave = member(group, caller.index).with_member_epoch(-1);
        check(caller.call(HEARTBEAT, &leave).await?.error_code)
    });
    left.map(drop)
}

fn member(group: &GroupId, index: usize) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group.clone())
        .with_member_id(text(&format!("member-{index}")))
}
