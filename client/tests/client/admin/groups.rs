//! Describing and deleting groups, and their lag.

use std::time::Duration;

use bytes::Bytes;
use ottla_client::ErrorKind::{GroupNotEmpty, UnknownGroup};
use ottla_client::Start;
use ottla_client::TopicPartition;
use ottla_protocol::join_group::{JoinGroupRequest, Protocol};
use ottla_protocol::sync_group::{Assignment, SyncGroupRequest};
use ottla_protocol::{ErrorCode, Str};

use super::{append, assert_refused, group_at, join, now_ms, start};
use crate::harness::unique;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn incremental_group_shows_its_member_and_what_that_owns() {
    let ((broker, admin), id) = (start().await, unique("group"));
    let topic = broker.topic(2).await;
    let member = join(&broker, &admin, &id, &topic).await;

    let group = admin.describe_group(&id).await.unwrap();

    assert_eq!(
        (group.state(), group.protocol(), group.assignor()),
        ("Stable", "consumer", Some("uniform"))
    );
    let [only] = group.members() else { panic!("{group:?}") };
    assert_eq!((only.id(), only.client_id(), only.host()), (&*member, "harness", "127.0.0.1"));
    assert_eq!(only.partitions(), [0, 1].map(|index| TopicPartition::new(&topic, index)));
    let listed =
        admin.list_groups().await.unwrap().into_iter().find(|group| group.id() == id).unwrap();
    assert_eq!((listed.state(), listed.protocol()), (Some("Stable"), Some("consumer")));
    let lags = admin.group_lag(&id).await.unwrap();
    let lags =
        lags.iter().map(|it| (it.committed(), it.end(), it.lag(), it.time_lag(), it.member()));
    assert_eq!(Vec::from_iter(lags), [(None, Some(0), None, None, Some(&*member)); 2]);
    assert_refused(admin.delete_group(&id).await, GroupNotEmpty, &id);
}

#[tokio::test]
async fn classic_group_shows_its_member_and_what_that_owns() {
    let ((broker, admin), id) = (start().await, unique("group"));
    admin.committed_offsets(&id).await.expect("the coordinator is ready");
    // Version 0 of each: the topic `t`, then its partitions 3 and 1, and no user data.
    let metadata = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff");
    let assignment =
        Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x03\0\0\0\x01\xff\xff\xff\xff");
    let request = JoinGroupRequest {
        group_id: Str::copy_of(&id),
        session_timeout_ms: 60_000,
        rebalance_timeout_ms: 60_000,
        group_instance_id: Some("pod-0".into()),
        protocol_type: "consumer".into(),
        protocols: vec![Protocol { name: "range".into(), metadata }],
        ..Default::default()
    };
    let joined = broker.call(5, &request).await;
    let request = SyncGroupRequest {
        group_id: request.group_id,
        generation_id: joined.generation_id,
        member_id: joined.member_id.clone(),
        group_instance_id: request.group_instance_id,
        assignments: vec![Assignment { member_id: joined.member_id, assignment }],
        ..Default::default()
    };
    assert_eq!(broker.call(3, &request).await.error_code, ErrorCode::NONE);

    let group = admin.describe_group(&id).await.unwrap();

    assert_eq!(
        (group.state(), group.protocol(), group.assignor()),
        ("Stable", "classic", Some("range"))
    );
    let [only] = group.members() else { panic!("{group:?}") };
    assert_eq!(only.instance_id(), Some("pod-0"));
    assert_eq!(only.partitions(), [1, 3].map(|index| TopicPartition::new("t", index)));
}

#[tokio::test]
async fn lag_in_time_is_the_age_of_the_next_record_to_read() {
    let (broker, admin) = start().await;
    let topic = broker.topic(3).await;
    let hours_ago = |hours: i64| now_ms() - hours * 3_600_000;
    append(&broker, &topic, 0, &[9, 7, 5, 3].map(hours_ago)).await;
    append(&broker, &topic, 1, &[9].map(hours_ago)).await;
    append(&broker, &topic, 2, &[9, 7, 5, 3].map(hours_ago)).await;
    let group = group_at(&admin, &topic, Start::Offset(1)).await;
    let trim = admin.plan_trim(&topic, Start::Offset(3)).await.unwrap();
    trim.only(&[2]).unwrap().apply().await.unwrap();

    let lags = admin.group_lag(&group).await.unwrap();

    let lags = lags
        .iter()
        .map(|it| (it.partition(), it.lag(), it.time_lag().unwrap().as_secs() / HOUR.as_secs()));
    assert_eq!(Vec::from_iter(lags), [(0, Some(3), 7), (1, Some(0), 0), (2, Some(3), 3)]);
}

#[tokio::test]
async fn lag_leaves_out_a_deleted_topic() {
    let (broker, admin) = start().await;
    let (kept, deleted) = (broker.topic(1).await, broker.topic(1).await);
    let group = group_at(&admin, &kept, Start::Earliest).await;
    admin
        .plan_offset_reset(&group, &deleted, Start::Earliest)
        .await
        .unwrap()
        .apply()
        .await
        .unwrap();

    admin.delete_topic(&deleted).await.unwrap();

    let lags = admin.group_lag(&group).await.unwrap();
    assert_eq!(Vec::from_iter(lags.iter().map(|lag| lag.topic())), [kept]);
}

#[tokio::test]
async fn deleted_group_is_unknown_to_every_call() {
    let (broker, admin) = start().await;
    let id = group_at(&admin, &broker.topic(1).await, Start::Earliest).await;
    assert_eq!(admin.describe_group(&id).await.unwrap().state(), "Empty");

    admin.delete_group(&id).await.unwrap();

    assert_refused(admin.describe_group(&id).await, UnknownGroup, &id);
    assert_refused(admin.group_lag(&id).await, UnknownGroup, &id);
    assert_refused(admin.delete_group(&id).await, UnknownGroup, &id);
    assert!(admin.committed_offsets(&id).await.unwrap().is_empty());
    assert!(admin.list_groups().await.unwrap().iter().all(|group| group.id() != id));
}
