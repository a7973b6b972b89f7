//! The classic protocol: all members join, and one of them assigns for all.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_assignment::{Member, Strategy};
use ottla_protocol::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartitions,
};
use ottla_protocol::heartbeat::HeartbeatRequest;
use ottla_protocol::join_group::{self, JoinGroupRequest, Protocol};
use ottla_protocol::leave_group::{self, LeaveGroupRequest};
use ottla_protocol::sync_group::{Assignment, SyncGroupRequest};
use ottla_protocol::{Data, ErrorCode, Str};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Group;
use super::assignment::Partitions;
use super::coordinator_session::CoordinatorSession;
use crate::connection::Connection;
use crate::topic_partition::by_topic;
use crate::{Assignor, Error, ErrorKind, Result, TopicPartition};

const PROTOCOL_TYPE: &str = "consumer";
/// The version of the encoded subscriptions and assignments.
const DATA_VERSION: i16 = 3;

/// How many partitions each topic had when this member assigned them. Empty unless it is the
/// group's leader.
type PartitionCounts = BTreeMap<Str, i32>;

pub(super) async fn run(group: &Arc<Group>) -> Error {
    let mut session = CoordinatorSession::new(group);
    // The generation in which the member was given the partitions that it owns.
    let mut generation = -1;
    loop {
        let Err(error) = run_generation(group, &mut session, &mut generation).await else {
            continue;
        };
        let code = error.error_code();
        if error.kind() == ErrorKind::Evicted || session.may_have_expired() {
            group.lose_all();
        }
        if code == ErrorCode::UNKNOWN_MEMBER_ID {
            group.set_identity(Str::EMPTY, -1);
        }
        let must_rejoin = error.kind() == ErrorKind::Evicted
            || matches!(code, ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::MEMBER_ID_REQUIRED);
        if !must_rejoin && let Err(failure) = session.on_failure(error).await {
            return failure;
        }
    }
}

/// Ends when the member must rejoin, having revoked what its assignor requires.
async fn run_generation(
    group: &Arc<Group>,
    session: &mut CoordinatorSession<'_>,
    generation: &mut i32,
) -> Result<()> {
    let (target, counts) = join(group, session, *generation).await?;
    *generation = group.identity().1;
    let rebalance_needed = Notify::new();
    let work = async {
        // In a cooperative group, the next round hands on what is given up in this one.
        let has_revoked = group.revoke_all_but(&target).await;
        tokio::select! {
            biased;
            () = async {
                group.assign(&target).await;
                if !has_revoked {
                    partition_counts_changed(group, &counts).await;
                }
            } => {}
            () = rebalance_needed.notified() => {}
        }
        if group.options.assignor != Assignor::CooperativeSticky {
            group.revoke_all_but(&Partitions::new()).await;
        }
    };
    tokio::select! {
        biased;
        () = work => Ok(()),
        Err(error) = heartbeat_loop(group, session, &rebalance_needed) => Err(error),
    }
}

async fn join(
    group: &Group,
    session: &mut CoordinatorSession<'_>,
    owned_since: i32,
) -> Result<(Partitions, PartitionCounts)> {
    let options = &group.options;
    let subscription = ConsumerProtocolSubscription {
        topics: options.topics.clone(),
        owned_partitions: to_wire(&group.owned()),
        generation_id: owned_since,
        ..Default::default()
    };
    let request = JoinGroupRequest {
        group_id: options.group.clone(),
        session_timeout_ms: options.session_timeout.as_millis() as i32,
        rebalance_timeout_ms: options.max_poll_interval.as_millis() as i32,
        member_id: group.identity().0,
        group_instance_id: options.instance_id.clone(),
        protocol_type: PROTOCOL_TYPE.into(),
        protocols: vec![Protocol {
            name: options.assignor.name().into(),
            metadata: encode(&subscription)?,
        }],
        reason: None,
    };
    let joined = session.call(&request, options.max_poll_interval).await?;
    if let ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED = joined.error_code {
        group.set_identity(Str::copy_of(&joined.member_id), joined.generation_id);
    }
    Error::check(joined.error_code, None)?;
    session.on_success(Instant::now());

    let (mut assignments, counts) = assign(group, &joined.members).await?;
    if joined.skip_assignment {
        assignments.clear();
    }
    let request = SyncGroupRequest {
        group_id: options.group.clone(),
        generation_id: joined.generation_id,
        member_id: joined.member_id,
        group_instance_id: options.instance_id.clone(),
        protocol_type: Some(PROTOCOL_TYPE.into()),
        protocol_name: Some(options.assignor.name().into()),
        assignments,
    };
    let synced = session.call(&request, options.max_poll_interval).await?;
    Error::check(synced.error_code, None)?;
    session.on_success(Instant::now());
    if synced.assignment.is_empty() {
        return Ok((Partitions::new(), counts));
    }
    let (_, share) = ConsumerProtocolAssignment::decode(synced.assignment).map_err(|error| {
        Error::protocol(format!("its leader sent a malformed assignment: {error}"))
    })?;
    Ok((
        from_wire(&share.assigned_partitions)
            .map(|(topic, index)| TopicPartition::new(&*topic, index))
            .collect(),
        counts,
    ))
}

/// Runs the assignor. Only the group's leader is given any `members`.
async fn assign(
    group: &Group,
    members: &[join_group::Member],
) -> Result<(Vec<Assignment>, PartitionCounts)> {
    let mut input = ottla_assignment::Group::new();
    let mut counts = PartitionCounts::new();
    for member in members {
        // A member with a malformed subscription gets nothing, and does not hold up the others.
        let decoded = ConsumerProtocolSubscription::decode(member.metadata.clone());
        let subscription = decoded.map(|(_, subscription)| subscription).unwrap_or_default();
        counts.extend(subscription.topics.iter().map(|topic| (Str::copy_of(topic), 0)));
        let described = Member::new(&*member.member_id)
            .owning(from_wire(&subscription.owned_partitions), subscription.generation_id)
            .subscribe(subscription.topics);
        input.member(member.group_instance_id.iter().fold(described, |m, id| m.instance_id(&**id)));
    }
    if !counts.is_empty() {
        counts = partition_counts(group, &counts).await?;
    }
    counts.iter().for_each(|(topic, &count)| _ = input.topic(topic.clone(), count));
    let strategy = match group.options.assignor {
        Assignor::RoundRobin => Strategy::RoundRobin,
        Assignor::CooperativeSticky => Strategy::CooperativeSticky,
        _ => Strategy::Range,
    };
    let encode_share = |(id, share): (&str, &[(Str, i32)])| {
        let share = share.iter().map(|(topic, index)| TopicPartition::of(topic.clone(), *index));
        let share = ConsumerProtocolAssignment {
            assigned_partitions: to_wire(&share.collect()),
            user_data: None,
        };
        Ok(Assignment { member_id: Str::copy_of(id), assignment: encode(&share)? })
    };
    let assignments = strategy.assign(&input).iter().map(encode_share).collect::<Result<_>>()?;
    Ok((assignments, counts))
}

/// A topic that cannot be described counts as having no partitions.
async fn partition_counts(group: &Group, topics: &PartitionCounts) -> Result<PartitionCounts> {
    let metadata = group.client.refresh(&Vec::from_iter(topics.keys().cloned())).await?;
    let count = |name: &Str| metadata.topic(name).map_or(0, |topic| topic.partitions.len() as i32);
    Ok(topics.keys().map(|name| (name.clone(), count(name))).collect())
}

/// Resolves when the leader's assignment no longer fits the topics.
async fn partition_counts_changed(group: &Group, counts: &PartitionCounts) {
    if counts.is_empty() {
        return std::future::pending().await;
    }
    let max_age = group.client.options().metadata_max_age;
    let is_incomplete = counts.values().any(|&count| count == 0);
    loop {
        sleep(if is_incomplete { max_age.min(group.options.heartbeat_interval) } else { max_age })
            .await;
        if partition_counts(group, counts).await.is_ok_and(|now| now != *counts) {
            return;
        }
    }
}

/// Ends when the member is out of its generation, or may be.
async fn heartbeat_loop(
    group: &Group,
    session: &mut CoordinatorSession<'_>,
    rebalance_needed: &Notify,
) -> Result<Infallible> {
    let (member_id, generation_id) = group.identity();
    let group_id = group.options.group.clone();
    let group_instance_id = group.options.instance_id.clone();
    let request = HeartbeatRequest { group_id, generation_id, member_id, group_instance_id };
    let mut pause = group.options.heartbeat_interval;
    loop {
        sleep(pause).await;
        let sent_at = Instant::now();
        let outcome =
            session.call(&request, Duration::ZERO).await.and_then(|reply| match reply.error_code {
                ErrorCode::REBALANCE_IN_PROGRESS => {
                    rebalance_needed.notify_one();
                    Ok(())
                }
                code => Error::check(code, None),
            });
        pause = if outcome.is_ok() { group.options.heartbeat_interval } else { Duration::ZERO };
        match outcome {
            Ok(()) => session.on_success(sent_at),
            Err(error) if session.may_have_expired() => return Err(error),
            Err(error) => session.on_failure(error).await?,
        }
    }
}

/// A static member does not leave, so that it keeps its partitions across a restart.
pub(super) async fn leave(group: &Group, coordinator: &Connection) -> Result<()> {
    if group.options.instance_id.is_some() {
        return Ok(());
    }
    let (member_id, _) = group.identity();
    let member = leave_group::Member { member_id: member_id.clone(), ..Default::default() };
    let request = LeaveGroupRequest {
        group_id: group.options.group.clone(),
        member_id,
        members: vec![member],
    };
    Error::check(coordinator.call(&request).await?.error_code, None)
}

fn to_wire(partitions: &Partitions) -> Vec<TopicPartitions> {
    let topics = by_topic(partitions.iter().map(|partition| (partition, partition.partition())));
    topics.map(|(topic, partitions)| TopicPartitions { topic, partitions }).collect()
}

fn from_wire(topics: &[TopicPartitions]) -> impl Iterator<Item = (Str, i32)> {
    topics.iter().flat_map(|one| one.partitions.iter().map(|&index| (one.topic.clone(), index)))
}

fn encode(data: &impl Data) -> Result<Bytes> {
    data.encode(DATA_VERSION).map_err(|error| Error::config(error.to_string()))
}
