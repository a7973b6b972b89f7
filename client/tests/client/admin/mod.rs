//! Administration. Records and members are put in place by raw requests, not by the client.

mod cancel;
mod cluster;
mod faults;
mod groups;
mod offsets;
mod plans;
mod topics;

use ottla_client::Start;
use ottla_client::admin::{Admin, OffsetChange};
use ottla_client::{ErrorKind, Result};
use ottla_protocol::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ottla_protocol::produce::{PartitionData, ProduceRequest, TopicData};
use ottla_protocol::{ErrorCode, Records, Str};
use ottla_record::{BatchBuilder, Compression};

use crate::harness::{Broker, eventually, unique};

async fn start() -> (Broker, Admin) {
    let broker = Broker::start().await;
    let admin = broker.client().await.admin();
    (broker, admin)
}

/// Appends one batch, with a record at each of these times.
async fn append(broker: &Broker, topic: &str, index: i32, times_ms: &[i64]) {
    let mut batch = BatchBuilder::new(Compression::Lz4);
    for &time in times_ms {
        batch.push(time, Some(b"k"), Some(b"v"), &[]);
    }
    let records = Some(Records::Bytes(batch.finish().unwrap().to_bytes()));
    let topic = TopicData {
        name: Str::copy_of(topic),
        partition_data: vec![PartitionData { index, records }],
        ..Default::default()
    };
    let request = ProduceRequest {
        acks: -1,
        timeout_ms: 30_000,
        topic_data: vec![topic],
        ..Default::default()
    };
    assert_eq!(
        broker.call(9, &request).await.responses[0].partition_responses[0].error_code,
        ErrorCode::NONE
    );
}

/// A group with no members that has committed `at` in each partition of `topic`.
async fn group_at(admin: &Admin, topic: &str, at: Start) -> String {
    let group = unique("group");
    admin.plan_offset_reset(&group, topic, at).await.unwrap().apply().await.unwrap();
    group
}

/// Joins by KIP-848, and returns once the member has been given partitions.
async fn join(broker: &Broker, admin: &Admin, group: &str, topic: &str) -> String {
    admin.committed_offsets(group).await.expect("the coordinator is ready");
    let member = unique("member");
    let mut request = ConsumerGroupHeartbeatRequest {
        group_id: Str::copy_of(group),
        member_id: Str::copy_of(&member),
        rebalance_timeout_ms: 60_000,
        subscribed_topic_names: Some(vec![Str::copy_of(topic)]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    eventually("the member has partitions", async || {
        let reply = broker.call(1, &request).await;
        assert_eq!(reply.error_code, ErrorCode::NONE, "{reply:?}");
        request.member_epoch = reply.member_epoch;
        reply.assignment.is_some_and(|given| !given.topic_partitions.is_empty())
    })
    .await;
    member
}

fn steps(changes: &[OffsetChange]) -> Vec<(i32, Option<i64>, i64)> {
    changes
        .iter()
        .map(|step| (step.topic_partition().partition(), step.from(), step.to()))
        .collect()
}

fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// It failed for good, and is known to have changed nothing.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, naming: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_retriable(), error.maybe_written()),
        (kind, false, false),
        "{error}"
    );
    assert!(error.to_string().contains(naming), "{error}");
}
