//! Positions, trimming, and resetting a group.

use std::time::{Duration, UNIX_EPOCH};

use ottla_client::ErrorKind::{GroupNotEmpty, InvalidRequest, UnknownTopic};
use ottla_client::Start;
use ottla_client::admin::Admin;

use super::{append, assert_refused, group_at, join, now_ms, start, steps};
use crate::harness::unique;

async fn ranges(admin: &Admin, topic: &str) -> Vec<(i64, i64)> {
    admin
        .topic_offsets(topic)
        .await
        .unwrap()
        .iter()
        .map(|range| (range.start(), range.end()))
        .collect()
}

#[tokio::test]
async fn every_position_resolves_within_each_partitions_range() {
    let ((broker, admin), now) = (start().await, now_ms());
    let topic = broker.topic(2).await;
    append(&broker, &topic, 0, &[now - 50, now - 40, now - 30, now - 20, now - 10]).await;
    admin.plan_trim(&topic, Start::Offset(1)).await.unwrap().apply().await.unwrap();
    let ago = |ms: i64| Start::Time(UNIX_EPOCH + Duration::from_millis((now - ms) as u64));

    for (position, offset) in [
        (Start::Earliest, 1),
        (Start::Latest, 5),
        (Start::Offset(0), 1),
        (Start::Offset(3), 3),
        (Start::Offset(99), 5),
        (Start::BeforeEnd(1), 4),
        (Start::BeforeEnd(u64::MAX), 1),
        (ago(30), 2),
        (ago(29), 3),
        (ago(0), 5),
        (Start::Time(UNIX_EPOCH - Duration::from_millis(1)), 1),
    ] {
        let plan = admin.plan_trim(&topic, position).await.unwrap();
        assert_eq!(steps(plan.changes()), [(0, Some(1), offset), (1, Some(0), 0)], "{position:?}");
        assert_eq!(
            Vec::from_iter(admin.offsets_at(&topic, position).await.unwrap().into_values()),
            [offset, 0]
        );
    }
    assert_eq!(ranges(&admin, &topic).await, [(1, 5), (0, 0)]);
}

#[tokio::test]
async fn trim_spares_other_partitions_and_what_came_after_the_plan() {
    let (broker, admin) = start().await;
    let topic = broker.topic(2).await;
    for partition in [0, 1] {
        append(&broker, &topic, partition, &[now_ms(); 3]).await;
    }
    let plan = admin.plan_trim(&topic, Start::Latest).await.unwrap();
    assert_refused(plan.clone().only(&[2]), UnknownTopic, "no partition 2");
    let plan = plan.only(&[1]).unwrap();
    append(&broker, &topic, 1, &[now_ms()]).await;

    for _ in 0..2 {
        plan.apply().await.unwrap();
        assert_eq!(ranges(&admin, &topic).await, [(0, 3), (3, 4)]);
    }
}

#[tokio::test]
async fn compacted_topic_cannot_be_trimmed() {
    let (broker, admin) = start().await;
    let topic = broker.topic_with(1, &[("cleanup.policy", "compact")]).await;
    append(&broker, &topic, 0, &[now_ms()]).await;

    let plan = admin.plan_trim(&topic, Start::Latest).await.unwrap();

    assert_refused(plan.apply().await, InvalidRequest, "cleanup.policy");
}

#[tokio::test]
async fn reset_moves_nothing_until_it_is_applied() {
    let (broker, admin) = start().await;
    let topic = broker.topic(2).await;
    for partition in [0, 1] {
        append(&broker, &topic, partition, &[now_ms(); 3]).await;
    }
    let group = group_at(&admin, &topic, Start::Offset(1)).await;
    let committed =
        async || Vec::from_iter(admin.committed_offsets(&group).await.unwrap().into_values());

    let plan = admin.plan_offset_reset(&group, &topic, Start::Latest).await.unwrap();

    assert_eq!(steps(plan.changes()), [(0, Some(1), 3), (1, Some(1), 3)]);
    assert_eq!(committed().await, [1, 1]);
    plan.only(&[1]).unwrap().apply().await.unwrap();
    assert_eq!(committed().await, [1, 3]);
}

#[tokio::test]
async fn reset_is_refused_once_the_group_has_a_member() {
    let ((broker, admin), group) = (start().await, unique("group"));
    let topic = broker.topic(1).await;
    let plan = admin.plan_offset_reset(&group, &topic, Start::Earliest).await.unwrap();
    assert_eq!(steps(plan.changes()), [(0, None, 0)]);

    join(&broker, &admin, &group, &topic).await;

    assert_refused(plan.apply().await, GroupNotEmpty, &group);
    assert_refused(
        admin.plan_offset_reset(&group, &topic, Start::Earliest).await,
        GroupNotEmpty,
        &group,
    );
    assert!(admin.committed_offsets(&group).await.unwrap().is_empty());
}
