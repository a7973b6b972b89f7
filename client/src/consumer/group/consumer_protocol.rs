//! The protocol of KIP-848: the broker says in each heartbeat what the member should hold, and the
//! member says what it does hold once it has got there.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ottla_protocol::consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, TopicPartitions};
use ottla_protocol::{ErrorCode, Str};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Group;
use super::assignment::Partitions;
use super::coordinator_session::CoordinatorSession;
use crate::connection::Connection;
use crate::{Error, ErrorKind, Result, TopicPartition};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// For a static member that is expected back.
const LEAVING_STATIC: i32 = -2;
/// A new member's partitions are still with the others, so at first it asks this often.
const EAGER_INTERVAL: Duration = Duration::from_millis(200);

/// What the heartbeat loop and the reconciliation loop tell each other.
#[derive(Default)]
struct Reconciliation {
    /// The latest assignment that has not been taken up.
    target: Mutex<Option<Vec<TopicPartitions>>>,
    has_target: Notify,
    /// What to report: all that the member may be reading.
    held: Mutex<Vec<TopicPartitions>>,
    has_report: Notify,
}

impl Reconciliation {
    fn report(&self, assignment: &[TopicPartitions]) {
        let mut held = lock(&self.held);
        if *held != assignment {
            *held = assignment.to_vec();
            self.has_report.notify_one();
        }
    }
}

pub(super) async fn run(group: &Arc<Group>) -> Error {
    let mut session = CoordinatorSession::new(group);
    let member_id = format!("{:032x}", u128::from_be_bytes(group.client.host().random_bytes()));
    loop {
        group.set_identity(Str::copy_of(&member_id), JOINING);
        let reconciliation = Reconciliation::default();
        let error = tokio::select! {
            biased;
            Err(error) = heartbeat_loop(group, &mut session, &reconciliation) => error,
            never = reconcile(group, &reconciliation) => match never {},
        };
        group.lose_all();
        if error.kind() != ErrorKind::Evicted
            && let Err(failure) = session.on_failure(error).await
        {
            return failure;
        }
    }
}

/// Ends when the member is out of the group, or may be.
async fn heartbeat_loop(
    group: &Group,
    session: &mut CoordinatorSession<'_>,
    reconciliation: &Reconciliation,
) -> Result<Infallible> {
    let options = &group.options;
    let mut is_in_doubt = true;
    let mut reported = Vec::new();
    let mut eager_interval = EAGER_INTERVAL;
    loop {
        let (member_id, member_epoch) = group.identity();
        let held = lock(&reconciliation.held).clone();
        let mut request = ConsumerGroupHeartbeatRequest {
            group_id: options.group.clone(),
            member_id,
            member_epoch,
            instance_id: options.instance_id.clone(),
            topic_partitions: (is_in_doubt || held != reported).then(|| held.clone()),
            ..Default::default()
        };
        if is_in_doubt {
            request.rebalance_timeout_ms = options.max_poll_interval.as_millis() as i32;
            request.subscribed_topic_names = Some(options.topics.clone());
            request.server_assignor = Some(options.assignor.name().into());
        }
        let sent_at = Instant::now();
        let reply = session.call(&request, Duration::ZERO).await.and_then(|reply| {
            Error::check(reply.error_code, reply.error_message.as_deref()).map(|()| reply)
        });
        is_in_doubt = reply.is_err();
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) if member_epoch != JOINING && session.may_have_expired() => {
                return Err(error);
            }
            Err(error) => {
                // The previous process with this instance id has yet to leave, or to time out.
                let is_transient =
                    error.error_code() == ErrorCode::UNRELEASED_INSTANCE_ID || error.is_retriable();
                session.on_failure(error.retriable(is_transient)).await?;
                continue;
            }
        };
        session.on_success(sent_at);
        group.set_identity(
            reply.member_id.as_deref().map_or(request.member_id, Str::copy_of),
            reply.member_epoch,
        );
        if let Some(assignment) = reply.assignment {
            *lock(&reconciliation.target) = Some(assignment.topic_partitions);
            reconciliation.has_target.notify_one();
        }
        let mut interval =
            Duration::from_millis(reply.heartbeat_interval_ms.max(1).unsigned_abs().into());
        if held.is_empty() && eager_interval < interval {
            interval = eager_interval;
            eager_interval *= 2;
        }
        reported = held;
        let _either_way = timeout(interval, reconciliation.has_report.notified()).await;
    }
}

async fn reconcile(group: &Arc<Group>, reconciliation: &Reconciliation) -> Infallible {
    let mut is_unannounced = true;
    loop {
        reconciliation.has_target.notified().await;
        let Some(assignment) = lock(&reconciliation.target).take() else { continue };
        let (target, is_complete) = resolve_topic_ids(group, &assignment).await;
        if is_unannounced || target != group.owned() {
            is_unannounced = true;
            group.revoke_all_but(&target).await;
            if lock(&reconciliation.target).is_some() {
                continue;
            }
            // Report the partitions before reading them, so that the broker never gives one that is
            // being read to another member.
            reconciliation.report(&assignment);
            group.assign(&target).await;
            is_unannounced = false;
        } else {
            reconciliation.report(&assignment);
        }
        if !is_complete {
            sleep(EAGER_INTERVAL).await;
            lock(&reconciliation.target).get_or_insert(assignment);
            reconciliation.has_target.notify_one();
        }
    }
}

/// The partitions whose topics are known by their ids, and whether that is all of them.
async fn resolve_topic_ids(group: &Group, assignment: &[TopicPartitions]) -> (Partitions, bool) {
    let mut metadata = group.client.metadata();
    if assignment.iter().any(|one| metadata.topic_by_id(one.topic_id).is_none()) {
        metadata = group.client.refresh(&group.options.topics).await.unwrap_or(metadata);
    }
    let mut partitions = Partitions::new();
    let mut is_complete = true;
    for one in assignment {
        match metadata.topic_by_id(one.topic_id) {
            Some(topic) => partitions.extend(
                one.partitions.iter().map(|&index| TopicPartition::of(topic.name.clone(), index)),
            ),
            None => is_complete = false,
        }
    }
    (partitions, is_complete)
}

pub(super) async fn leave(group: &Group, coordinator: &Connection) -> Result<()> {
    let instance_id = group.options.instance_id.clone();
    let request = ConsumerGroupHeartbeatRequest {
        group_id: group.options.group.clone(),
        member_id: group.identity().0,
        member_epoch: if instance_id.is_some() { LEAVING_STATIC } else { LEAVING },
        instance_id,
        ..Default::default()
    };
    Error::check(coordinator.call(&request).await?.error_code, None)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under it")
}
