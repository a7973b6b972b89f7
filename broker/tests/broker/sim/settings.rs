//! Settings and partitions that change while the node runs.

use ottla_protocol::create_partitions::{CreatePartitionsRequest, GrownTopic};
use ottla_protocol::incremental_alter_configs::{Change, IncrementalAlterConfigsRequest, Resource};
use ottla_protocol::{ErrorCode, Str};

use super::retention::{brisk, pass, put, with_topic};
use super::{End, Machine, connect};
use crate::cleaning::offsets;
use crate::client::{Client, batch};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

async fn set(client: &mut Client, kind: i8, name: &str, setting: &str) -> ErrorCode {
    let (key, value) = setting.split_once('=').unwrap();
    let change =
        Change { name: Str::copy_of(key), value: Some(Str::copy_of(value)), config_operation: 0 };
    let resource =
        Resource { resource_type: kind, resource_name: Str::copy_of(name), configs: vec![change] };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false };
    client.call(1, &request).await.unwrap().responses[0].error_code
}

#[test]
fn changes_are_in_effect_when_answered_and_outlast_a_power_cut() {
    async fn check(client: &mut Client, next: i64) {
        let large = batch(&"x".repeat(2000));
        assert_eq!(
            client.produce("plain", 0, large.clone()).await,
            Err(ErrorCode::MESSAGE_TOO_LARGE)
        );
        assert_eq!(client.produce("own", 1, large).await, Ok(next));
    }
    let machine = Machine::new(0);
    machine.run(End::PowerCut, async {
        let mut client = connect().await;
        client.create("plain", 1, &[]).await.unwrap();
        client.create("own", 1, &[]).await.unwrap();
        assert_eq!(set(&mut client, BROKER, "", "message.max.bytes=1000").await, ErrorCode::NONE);
        assert_eq!(set(&mut client, TOPIC, "own", "max.message.bytes=3000").await, ErrorCode::NONE);
        let topics = vec![GrownTopic { name: "own".into(), count: 2, assignments: None }];
        client.call(3, &CreatePartitionsRequest { topics, ..Default::default() }).await.unwrap();
        check(&mut client, 0).await;
    });
    machine.run(End::Kill, async { check(&mut connect().await, 1).await });
}

#[test]
fn turning_syncs_on_covers_the_very_next_write() {
    let settings = ["flush.messages=1", "flush.messages=5000", "flush.ms=0", "flush.ms=100"];
    for (seed, setting) in (0..20).zip(settings.into_iter().cycle()) {
        let machine = Machine::new(seed).set("log.ack.fsync", "never");
        machine.run(End::PowerCut, async move {
            let mut client = connect().await;
            client.create("t", 1, &[]).await.unwrap();
            client.produce("t", 0, batch("a")).await.unwrap();
            assert_eq!(set(&mut client, TOPIC, "t", setting).await, ErrorCode::NONE);
            client.produce("t", 0, batch("b")).await.unwrap();
        });
        let kept = machine.run(End::Kill, async { connect().await.read_all("t", 0).await });
        assert_eq!(kept.unwrap(), ["a", "b"]);
    }
}

#[test]
fn a_change_that_would_lose_data_by_mistake_is_refused() {
    Machine::new(0).set("offsets.topic.num.partitions", "1").run(End::Kill, async {
        let mut client = connect().await;
        client.describe("__consumer_offsets", true).await;
        for (kind, name, setting) in [
            (TOPIC, "__consumer_offsets", "cleanup.policy=compact,delete"),
            (BROKER, "1", "log.retention.ms=0"),
        ] {
            assert_eq!(set(&mut client, kind, name, setting).await, ErrorCode::INVALID_CONFIG);
        }
    });
}

#[test]
fn a_topic_with_a_setting_of_a_newer_release_serves_and_takes_other_edits() {
    let mut machine = brisk(0);
    machine.run(End::Stop, async { put(&mut with_topic(&[]).await, &["a=1"]).await });
    machine.newer_settings = vec![("newer.setting", "1"), ("compression.type", "brotli")];
    machine.run(End::Stop, async {
        assert_eq!(
            set(&mut connect().await, TOPIC, "t", "max.message.bytes=999").await,
            ErrorCode::NONE
        );
    });
    machine.newer_settings.clear();
    machine.run(End::Kill, async {
        let client = &mut connect().await;
        assert_eq!(put(client, &["b=1"]).await, 1);
        let large = batch(&"x".repeat(2000));
        assert_eq!(client.produce("t", 0, large).await, Err(ErrorCode::MESSAGE_TOO_LARGE));
    });
}

#[test]
fn nothing_expires_while_the_retention_is_unreadable() {
    let mut machine = brisk(0).set("log.retention.ms", "1000");
    machine.run(End::Stop, async { drop(with_topic(&[]).await) });
    machine.newer_settings = vec![("retention.ms", "30d")];
    machine.run(End::Kill, async {
        let client = &mut connect().await;
        put(client, &["a=1"]).await;
        pass(5000).await;
        assert_eq!(offsets(client, "t").await, (0, 1));

        assert_eq!(set(client, TOPIC, "t", "retention.ms=1000").await, ErrorCode::NONE);
        pass(1000).await;
        assert_eq!(offsets(client, "t").await, (1, 1));
    });
}
