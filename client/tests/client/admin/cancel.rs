//! Each call is dropped wherever it waits. The client must go on giving right answers, and a change
//! must be safe to repeat.

use std::fmt::Debug;

use ottla_client::Start;
use ottla_client::admin::Admin;
use ottla_client::{Client, ErrorKind, Result};

use super::{append, group_at, now_ms, start, steps};
use crate::harness::{Broker, at_every_await_point, eventually, unique};

/// With no connection yet, so that opening each is among the waits.
fn fresh(broker: &Broker) -> Admin {
    Client::builder(broker.bootstrap()).connect_lazy().unwrap().admin()
}

/// `call` is dropped, and then gives `expected` on the same client.
async fn repeat<T: PartialEq + Debug>(
    broker: &Broker,
    expected: T,
    call: impl AsyncFn(&Admin) -> Result<T>,
) {
    let drops = at_every_await_point(async |cut| {
        let admin = fresh(broker);
        if let Some(answer) = cut.run(call(&admin)).await {
            assert_eq!(answer.unwrap(), expected);
        }
        assert_eq!(call(&admin).await.unwrap(), expected, "after {cut:?}");
    })
    .await;
    assert!(drops > 2);
}

/// For a change that the dropped call may have made already.
#[track_caller]
fn assert_done<T>(outcome: Result<T>, or_refused_as: ErrorKind) {
    assert!(
        outcome.as_ref().err().is_none_or(|error| error.kind() == or_refused_as),
        "{:?}",
        outcome.err()
    );
}

#[tokio::test]
async fn questions_about_topics_and_brokers_can_be_dropped_anywhere() {
    let broker = &Broker::start().await;
    let topic = &broker.topic(1).await;
    append(broker, topic, 0, &[now_ms(); 2]).await;

    repeat(broker, 1, async |admin| Ok(admin.describe_cluster().await?.brokers().len())).await;
    repeat(broker, (), async |admin| admin.ping(1).await.map(drop)).await;
    repeat(broker, false, async |admin| Ok(admin.broker_settings(1).await?.is_empty())).await;
    repeat(broker, true, async |admin| {
        Ok(admin.list_topics().await?.iter().any(|it| it.name() == topic))
    })
    .await;
    repeat(broker, 1, async |admin| Ok(admin.describe_topic(topic).await?.partitions().len()))
        .await;
    repeat(broker, false, async |admin| Ok(admin.topic_settings(topic).await?.is_empty())).await;
    repeat(broker, 2, async |admin| Ok(admin.topic_offsets(topic).await?[0].end())).await;
    repeat(broker, Some(1), async |admin| {
        Ok(admin.offsets_at(topic, Start::BeforeEnd(1)).await?.into_values().next())
    })
    .await;
    let plan =
        async |admin: &Admin| Ok(steps(admin.plan_trim(topic, Start::Latest).await?.changes()));
    repeat(broker, vec![(0, Some(0), 2)], plan).await;
}

#[tokio::test]
async fn questions_about_groups_can_be_dropped_anywhere() {
    let (broker, admin) = &start().await;
    let topic = &broker.topic(1).await;
    append(broker, topic, 0, &[now_ms(); 3]).await;
    let group = &group_at(admin, topic, Start::Offset(1)).await;

    repeat(broker, true, async |admin| {
        Ok(admin.list_groups().await?.iter().any(|it| it.id() == group))
    })
    .await;
    repeat(broker, 0, async |admin| Ok(admin.describe_group(group).await?.members().len())).await;
    repeat(broker, Some(1), async |admin| {
        Ok(admin.committed_offsets(group).await?.into_values().next())
    })
    .await;
    repeat(broker, Some(2), async |admin| Ok(admin.group_lag(group).await?[0].lag())).await;
    let plan = async |admin: &Admin| {
        Ok(steps(admin.plan_offset_reset(group, topic, Start::Latest).await?.changes()))
    };
    repeat(broker, vec![(0, Some(1), 3)], plan).await;
}

#[tokio::test]
async fn creating_a_topic_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let drops = at_every_await_point(async |cut| {
        let (admin, name) = (fresh(&broker), unique("topic"));
        cut.run(admin.create_topic(&name)).await.transpose().unwrap();
        admin.create_topic(&name).if_missing().await.unwrap();
        append(&broker, &name, 0, &[now_ms()]).await;
    });
    assert!(drops.await > 2);
}

#[tokio::test]
async fn growing_a_topic_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let drops = at_every_await_point(async |cut| {
        let (admin, name) = (fresh(&broker), broker.topic(1).await);
        cut.run(admin.create_partitions(&name, 2)).await.transpose().unwrap();
        assert_done(admin.create_partitions(&name, 2).await, ErrorKind::InvalidRequest);
        eventually("it has grown", async || {
            admin.describe_topic(&name).await.unwrap().partitions().len() == 2
        })
        .await;
    });
    assert!(drops.await > 2);
}

#[tokio::test]
async fn altering_a_topic_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let drops = at_every_await_point(async |cut| {
        let (admin, name) = (fresh(&broker), broker.topic(1).await);
        let change = admin.alter_topic(&name).set("retention.ms", "7654321");
        cut.run(change.clone()).await.transpose().unwrap();
        change.await.unwrap();
        let shows = async || {
            admin
                .topic_settings(&name)
                .await
                .unwrap()
                .iter()
                .any(|it| it.value() == Some("7654321"))
        };
        eventually("the change shows", shows).await;
    });
    assert!(drops.await > 2);
}

#[tokio::test]
async fn deleting_a_topic_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let drops = at_every_await_point(async |cut| {
        let (admin, name) = (fresh(&broker), broker.topic(1).await);
        cut.run(admin.delete_topic(&name)).await.transpose().unwrap();
        assert_done(admin.delete_topic(&name).await, ErrorKind::UnknownTopic);
        eventually("it is gone", async || admin.describe_topic(&name).await.is_err()).await;
    });
    assert!(drops.await > 2);
}

#[tokio::test]
async fn applying_a_trim_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let topic = broker.topic(1).await;
    let drops = at_every_await_point(async |cut| {
        let admin = fresh(&broker);
        append(&broker, &topic, 0, &[now_ms(); 2]).await;
        let plan = admin.plan_trim(&topic, Start::BeforeEnd(1)).await.unwrap();
        cut.run(plan.apply()).await.transpose().unwrap();
        plan.apply().await.unwrap();
        let range = &admin.topic_offsets(&topic).await.unwrap()[0];
        assert_eq!(range.start(), range.end() - 1);
    });
    assert!(drops.await > 2);
}

#[tokio::test]
async fn applying_a_reset_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let topic = broker.topic(1).await;
    append(&broker, &topic, 0, &[now_ms(); 2]).await;
    let drops = at_every_await_point(async |cut| {
        let (admin, group) = (fresh(&broker), unique("group"));
        let plan = admin.plan_offset_reset(&group, &topic, Start::Latest).await.unwrap();
        cut.run(plan.apply()).await.transpose().unwrap();
        plan.apply().await.unwrap();
        assert_eq!(
            Vec::from_iter(admin.committed_offsets(&group).await.unwrap().into_values()),
            [2]
        );
    });
    assert!(drops.await > 2);
}

#[tokio::test]
async fn deleting_a_group_can_be_dropped_anywhere() {
    let (broker, other) = start().await;
    let topic = broker.topic(1).await;
    let drops = at_every_await_point(async |cut| {
        let (admin, group) = (fresh(&broker), group_at(&other, &topic, Start::Earliest).await);
        cut.run(admin.delete_group(&group)).await.transpose().unwrap();
        assert_done(admin.delete_group(&group).await, ErrorKind::UnknownGroup);
        assert_eq!(admin.describe_group(&group).await.unwrap_err().kind(), ErrorKind::UnknownGroup);
    });
    assert!(drops.await > 2);
}
