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
use super::contact::Contact;
use super::holdings::Partitions;
use crate::connection::Connection;
use crate::topic_partition::by_topic;
use crate::{Assignor, Error, ErrorKind, Result, TopicPartition};

const PROTOCOL_TYPE: &str = "consumer";
/// Of subscriptions and assignments.
const DATA_VERSION: i16 = 3;

/// How many partitions each topic had when this member assigned them. Empty unless it leads.
type Basis = BTreeMap<Str, i32>;

pub(super) async fn run(group: &Arc<Group>) -> Error {
    let mut contact = Contact::new(group);
    // In which the member was given what it owns.
    let mut generation = -1;
    loop {
        let Err(error) = live_one_generation(group, &mut contact, &mut generation).await else {
            continue;
        };
        let code = error.error_code();
        if error.kind() == ErrorKind::Evicted || contact.has_lapsed() {
            group.lose_all();
        }
        if code == ErrorCode::UNKNOWN_MEMBER_ID {
            group.set_identity(Str::EMPTY, -1);
        }
        let is_answer = error.kind() == ErrorKind::Evicted
            || matches!(code, ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::MEMBER_ID_REQUIRED);
        if !is_answer && let Err(failure) = contact.on_failure(error).await {
            return failure;
        }
    }
}

/// Ends when it is time to join again, with all let go that has to be.
async fn live_one_generation(
    group: &Arc<Group>,
    contact: &mut Contact<'_>,
    generation: &mut i32,
) -> Result<()> {
    let (target, basis) = join(group, contact, *generation).await?;
    *generation = group.identity().1;
    let is_called = Notify::new();
    let work = async {
        // In a cooperative group, the next round hands on what is given up in this one.
        let has_revoked = group.revoke_all_but(&target).await;
        tokio::select! {
            biased;
            () = async {
                group.assign(&target).await;
                if !has_revoked {
                    outdated(group, &basis).await;
                }
            } => {}
            () = is_called.notified() => {}
        }
        if group.options.assignor != Assignor::CooperativeSticky {
            group.revoke_all_but(&Partitions::new()).await;
        }
    };
    tokio::select! {
        biased;
        () = work => Ok(()),
        Err(error) = beat(group, contact, &is_called) => Err(error),
    }
}

async fn join(
    group: &Group,
    contact: &mut Contact<'_>,
    owned_since: i32,
) -> Result<(Partitions, Basis)> {
    let options = &group.options;
    let subscription = ConsumerProtocolSubscription {
        topics: options.topics.clone(),
        owned_partitions: listed(&group.owned()),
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
    let joined = contact.call(&request, options.max_poll_interval).await?;
    if let ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED = joined.error_code {
        group.set_identity(Str::copy_of(&joined.member_id), joined.generation_id);
    }
    Error::check(joined.error_code, None)?;
    contact.on_success(Instant::now());

    let (mut assignments, basis) = assign(group, &joined.members).await?;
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
    let synced = contact.call(&request, options.max_poll_interval).await?;
    Error::check(synced.error_code, None)?;
    contact.on_success(Instant::now());
    if synced.assignment.is_empty() {
        return Ok((Partitions::new(), basis));
    }
    let (_, share) = ConsumerProtocolAssignment::decode(synced.assignment).map_err(|error| {
        Error::protocol(format!("its leader sent a malformed assignment: {error}"))
    })?;
    Ok((
        unlisted(&share.assigned_partitions)
            .map(|(topic, index)| TopicPartition::new(&*topic, index))
            .collect(),
        basis,
    ))
}

/// Only the leader is told of any `members`.
async fn assign(group: &Group, members: &[join_group::Member]) -> Result<(Vec<Assignment>, Basis)> {
    let (mut question, mut basis) = (ottla_assignment::Group::new(), Basis::new());
    for member in members {
        // One that cannot be understood gets nothing, and does not hold up the others.
        let decoded = ConsumerProtocolSubscription::decode(member.metadata.clone());
        let subscription = decoded.map(|(_, subscription)| subscription).unwrap_or_default();
        basis.extend(subscription.topics.iter().map(|topic| (Str::copy_of(topic), 0)));
        let described = Member::new(&*member.member_id)
            .owning(unlisted(&subscription.owned_partitions), subscription.generation_id)
            .subscribe(subscription.topics);
        question
            .member(member.group_instance_id.iter().fold(described, |m, id| m.instance_id(&**id)));
    }
    if !basis.is_empty() {
        basis = partition_counts(group, &basis).await?;
    }
    basis.iter().for_each(|(topic, &count)| _ = question.topic(topic.clone(), count));
    let strategy = match group.options.assignor {
        Assignor::RoundRobin => Strategy::RoundRobin,
        Assignor::CooperativeSticky => Strategy::CooperativeSticky,
        _ => Strategy::Range,
    };
    let encode_share = |(id, share): (&str, &[(Str, i32)])| {
        let share = share.iter().map(|(topic, index)| TopicPartition::of(topic.clone(), *index));
        let share = ConsumerProtocolAssignment {
            assigned_partitions: listed(&share.collect()),
            user_data: None,
        };
        Ok(Assignment { member_id: Str::copy_of(id), assignment: encode(&share)? })
    };
    let assignments = strategy.assign(&question).iter().map(encode_share).collect::<Result<_>>()?;
    Ok((assignments, basis))
}

/// A topic that cannot be described has none.
async fn partition_counts(group: &Group, topics: &Basis) -> Result<Basis> {
    let metadata = group.client.refresh(&Vec::from_iter(topics.keys().cloned())).await?;
    let count = |name: &Str| metadata.topic(name).map_or(0, |topic| topic.partitions.len() as i32);
    Ok(topics.keys().map(|name| (name.clone(), count(name))).collect())
}

/// Resolves when the leader's assignment no longer fits the topics.
async fn outdated(group: &Group, basis: &Basis) {
    if basis.is_empty() {
        return std::future::pending().await;
    }
    let max_age = group.client.options().metadata_max_age;
    let is_incomplete = basis.values().any(|&count| count == 0);
    loop {
        sleep(if is_incomplete { max_age.min(group.options.heartbeat_interval) } else { max_age })
            .await;
        if partition_counts(group, basis).await.is_ok_and(|now| now != *basis) {
            return;
        }
    }
}

/// Ends when the member is out of its generation, or may be.
async fn beat(group: &Group, contact: &mut Contact<'_>, is_called: &Notify) -> Result<Infallible> {
    let (member_id, generation_id) = group.identity();
    let (group_id, group_instance_id) =
        (group.options.group.clone(), group.options.instance_id.clone());
    let request = HeartbeatRequest { group_id, generation_id, member_id, group_instance_id };
    let mut pause = group.options.heartbeat_interval;
    loop {
        sleep(pause).await;
        let sent_at = Instant::now();
        let outcome =
            contact.call(&request, Duration::ZERO).await.and_then(|reply| match reply.error_code {
                ErrorCode::REBALANCE_IN_PROGRESS => {
                    is_called.notify_one();
                    Ok(())
                }
                code => Error::check(code, None),
            });
        pause = if outcome.is_ok() { group.options.heartbeat_interval } else { Duration::ZERO };
        match outcome {
            Ok(()) => contact.on_success(sent_at),
            Err(error) if contact.has_lapsed() => return Err(error),
            Err(error) => contact.on_failure(error).await?,
        }
    }
}

/// A static member stays, for its next run to take over.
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

fn listed(partitions: &Partitions) -> Vec<TopicPartitions> {
    let topics = by_topic(partitions.iter().map(|partition| (partition, partition.partition())));
    topics.map(|(topic, partitions)| TopicPartitions { topic, partitions }).collect()
}

fn unlisted(topics: &[TopicPartitions]) -> impl Iterator<Item = (Str, i32)> {
    topics.iter().flat_map(|one| one.partitions.iter().map(|&index| (one.topic.clone(), index)))
}

fn encode(data: &impl Data) -> Result<Bytes> {
    data.encode(DATA_VERSION).map_err(|error| Error::config(error.to_string()))
}
