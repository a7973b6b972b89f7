//! Creating, describing, changing and deleting topics.

use ottla_client::ErrorKind::{Config, InvalidRequest, TopicExists, UnknownTopic};
use ottla_client::Start;
use ottla_client::admin::{Admin, Creation, SettingSource};

use super::{append, assert_refused, now_ms, start};
use crate::harness::{eventually, unique};

async fn own_settings(admin: &Admin, topic: &str) -> Vec<String> {
    let settings = admin.topic_settings(topic).await.unwrap().into_iter();
    let own = settings.filter(|setting| setting.source() == SettingSource::Topic);
    own.map(|setting| format!("{}={}", setting.key(), setting.value().unwrap())).collect()
}

#[tokio::test]
async fn new_topic_serves_at_once_and_is_as_it_was_asked_for() {
    let ((broker, admin), name) = (start().await, unique("topic"));

    let request = admin.create_topic(&name).partitions(3).replicas(1);
    let creation = request.config("retention.ms", "1").config("retention.ms", "86400000").await;

    assert_eq!(creation.unwrap(), Creation::Created);
    append(&broker, &name, 2, &[now_ms()]).await;
    let topic = admin.describe_topic(&name).await.unwrap();
    assert!(topic.id().is_some() && !topic.is_internal());
    let partitions =
        topic.partitions().map(|it| (it.partition(), it.leader(), it.replicas(), it.isr()));
    assert_eq!(
        Vec::from_iter(partitions),
        [0, 1, 2].map(|index| (index, Some(1), &[1][..], &[1][..]))
    );
    assert_eq!(own_settings(&admin, &name).await, ["retention.ms=86400000"]);
    assert!(admin.list_topics().await.unwrap().iter().any(|topic| topic.name() == name));
}

#[tokio::test]
async fn existing_topic_is_an_error_unless_it_is_allowed_for() {
    let (broker, admin) = start().await;
    let name = broker.topic(1).await;

    assert_refused(admin.create_topic(&name).await, TopicExists, &name);
    assert_eq!(
        admin.create_topic(&name).partitions(5).if_missing().await.unwrap(),
        Creation::Existed
    );
    assert_eq!(admin.describe_topic(&name).await.unwrap().partitions().len(), 1);
}

#[tokio::test]
async fn each_topic_of_a_batch_has_its_own_outcome() {
    let ((_broker, admin), [a, b, c, d, e]) = (start().await, ["topic"; 5].map(unique));

    let outcomes = admin.create_topics([
        admin.create_topic(&a).partitions(-1),
        admin.create_topic(&b),
        admin.create_topic("no spaces"),
        admin.create_topic(&c).config("no.such.key", "1"),
        admin.create_topic(&d).replicas(7),
        admin.create_topic(&e),
    ]);
    let kinds = outcomes.await.into_iter().map(|outcome| outcome.err().map(|error| error.kind()));
    let refused = Some(InvalidRequest);
    assert_eq!(Vec::from_iter(kinds), [Some(Config), None, refused, refused, refused, None]);

    let outcomes = admin.delete_topics([&b, &a, &e]).await.into_iter();
    let kinds = outcomes.map(|outcome| outcome.err().map(|error| error.kind()));
    assert_eq!(Vec::from_iter(kinds), [None, Some(UnknownTopic), None]);
    assert!(
        admin.create_topics([]).await.is_empty() && admin.delete_topics([""; 0]).await.is_empty()
    );
}

#[tokio::test]
async fn no_call_creates_a_topic_by_asking_about_it() {
    let ((_broker, admin), name) = (start().await, unique("topic"));

    assert_refused(admin.describe_topic(&name).await, UnknownTopic, &name);
    assert_refused(admin.topic_offsets(&name).await, UnknownTopic, &name);
    assert_refused(admin.topic_settings(&name).await, UnknownTopic, &name);
    assert_refused(admin.alter_topic(&name).set("retention.ms", "1").await, UnknownTopic, &name);
    assert_refused(admin.create_partitions(&name, 2).await, UnknownTopic, &name);
    assert_refused(admin.plan_trim(&name, Start::Latest).await, UnknownTopic, &name);
    assert_refused(admin.plan_offset_reset("g", &name, Start::Latest).await, UnknownTopic, &name);
    assert_refused(admin.delete_topic(&name).await, UnknownTopic, &name);

    assert!(admin.list_topics().await.unwrap().iter().all(|topic| topic.name() != name));
}

#[tokio::test]
async fn topic_grows_but_never_shrinks() {
    let (broker, admin) = start().await;
    let name = broker.topic(1).await;

    admin.create_partitions(&name, 3).await.unwrap();

    append(&broker, &name, 2, &[now_ms()]).await;
    assert_refused(admin.create_partitions(&name, 3).await, InvalidRequest, &name);
    assert_refused(admin.create_partitions(&name, 2).await, InvalidRequest, &name);
}

#[tokio::test]
async fn settings_change_together_or_not_at_all() {
    let (broker, admin) = start().await;
    let name =
        broker.topic_with(1, &[("retention.ms", "7000000"), ("segment.ms", "8000000")]).await;

    let refused = admin.alter_topic(&name).unset("segment.ms").set("retention.bytes", "many").await;
    assert_refused(refused, InvalidRequest, "retention.bytes");
    admin.alter_topic(&name).set("cleanup.policy", "compact").unset("retention.ms").await.unwrap();

    let expected = ["cleanup.policy=compact", "segment.ms=8000000"];
    eventually("the change shows", async || own_settings(&admin, &name).await == expected).await;
}

#[tokio::test]
async fn deleted_topic_is_gone_at_once_and_its_name_starts_afresh() {
    let (broker, admin) = start().await;
    let name = broker.topic(2).await;
    append(&broker, &name, 0, &[now_ms()]).await;
    let old = admin.describe_topic(&name).await.unwrap();

    admin.delete_topic(&name).await.unwrap();

    assert_refused(admin.describe_topic(&name).await, UnknownTopic, &name);
    admin.create_topic(&name).partitions(1).await.unwrap();
    assert_ne!(admin.describe_topic(&name).await.unwrap().id(), old.id());
    assert_eq!(
        Vec::from_iter(admin.topic_offsets(&name).await.unwrap().iter().map(|it| it.end())),
        [0]
    );
}

#[tokio::test]
async fn name_given_twice_in_a_batch_is_deleted_once() {
    let (broker, admin) = start().await;
    let name = broker.topic(1).await;

    let outcomes = admin.delete_topics([&name, &name]).await;

    assert!(matches!(outcomes[..], [Ok(()), Ok(())]), "{outcomes:?}");
    assert_refused(admin.describe_topic(&name).await, UnknownTopic, &name);
}
