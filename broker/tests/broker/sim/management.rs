//! What management tools send: settings that are read, edited and written back, and quotas.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_protocol::alter_client_quotas::{self, AlterClientQuotasRequest, EntityPart};
use ottla_protocol::alter_configs::{self, AlterConfigsRequest};
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ottla_protocol::describe_client_quotas::DescribeClientQuotasRequest;
use ottla_protocol::describe_configs::{self, DescribeConfigsRequest};
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::incremental_alter_configs::{self, IncrementalAlterConfigsRequest};
use ottla_protocol::{ErrorCode, Str};
use tokio::time::sleep;

use super::{End, Machine, connect};
use crate::client::Client;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

type Listing = BTreeMap<String, Option<Str>>;

async fn describe(client: &mut Client, resource_type: i8, name: &'static str) -> Listing {
    let resource = describe_configs::Resource {
        resource_type,
        resource_name: name.into(),
        configuration_keys: None,
    };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let configs = client.call(4, &request).await.unwrap().results.remove(0).configs;
    configs.into_iter().map(|it| (it.name.to_string(), it.value)).collect()
}

/// With IncrementalAlterConfigs. A setting with no value is deleted.
async fn change(
    client: &mut Client,
    resource_type: i8,
    name: &'static str,
    all: Listing,
) -> ErrorCode {
    let change = |(name, value): (String, Option<Str>)| incremental_alter_configs::Change {
        name: name.into(),
        config_operation: value.is_none().into(),
        value,
    };
    let configs = all.into_iter().map(change).collect();
    let resources = vec![incremental_alter_configs::Resource {
        resource_type,
        resource_name: name.into(),
        configs,
    }];
    let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
    client.call(1, &request).await.unwrap().responses[0].error_code
}

/// With AlterConfigs.
async fn replace(
    client: &mut Client,
    resource_type: i8,
    name: &'static str,
    all: Listing,
) -> ErrorCode {
    let set = all.into_iter().filter(|(_, value)| value.is_some());
    let configs =
        set.map(|(name, value)| alter_configs::Config { name: name.into(), value }).collect();
    let resources =
        vec![alter_configs::Resource { resource_type, resource_name: name.into(), configs }];
    let request = AlterConfigsRequest { resources, validate_only: false };
    client.call(2, &request).await.unwrap().responses[0].error_code
}

/// `KEY=VALUE`, or `KEY` for one with no value, with a space between two.
fn listing(text: &'static str) -> Listing {
    let pair = |it: &'static str| match it.split_once('=') {
        Some((name, value)) => (name.to_owned(), Some(value.into())),
        None => (it.to_owned(), None),
    };
    text.split(' ').map(pair).collect()
}

#[test]
fn all_that_is_described_can_be_edited_and_written_back_with_either_api() {
    let machine = Machine::new(0).set("log.ack.fsync", "never").set("ssl.provider", "any");
    machine.run(End::Kill, async {
        let mut client = connect().await;
        client.create("t", 1, &[]).await.unwrap();
        for (kind, name, edits) in [
            (TOPIC, "t", ["flush.messages=1 ack.fsync=never", "flush.ms=100"]),
            (BROKER, "1", ["log.retention.ms=5000", "log.cleaner.threads=4"]),
            (GROUP, "g", ["consumer.session.timeout.ms=50000", "share.auto.offset.reset=earliest"]),
        ] {
            for (edit, is_incremental) in edits.into_iter().zip([false, true]) {
                let mut all = describe(&mut client, kind, name).await;
                all.extend(listing(edit));
                let code = match is_incremental {
                    true => change(&mut client, kind, name, all.clone()).await,
                    false => replace(&mut client, kind, name, all.clone()).await,
                };
                assert_eq!(code, ErrorCode::NONE, "{edit}");
                all.entry("ack.fsync".into()).and_modify(|it| *it = Some("always".into()));
                assert_eq!(describe(&mut client, kind, name).await, all);
            }
        }
    });
}

#[test]
fn tuning_of_what_ottla_lacks_is_listed_but_a_limit_that_needs_a_restart_is_refused() {
    const THROTTLES: &str = "leader.replication.throttled.rate=9 num.replica.fetchers=4";
    let machine = Machine::new(0).set("metrics.num.samples", "7");
    let machine = machine.set("sasl.oauthbearer.client.credentials.client.secret", "hunter2");
    machine.run(End::PowerCut, async {
        let mut client = connect().await;
        for name in ["", "1"] {
            assert_eq!(
                change(&mut client, BROKER, name, listing(THROTTLES)).await,
                ErrorCode::NONE
            );
            let limit = listing("max.connections.per.ip=1");
            assert_eq!(change(&mut client, BROKER, name, limit).await, ErrorCode::INVALID_REQUEST);
        }
    });
    machine.run(End::Kill, async {
        let mut client = connect().await;
        assert_eq!(describe(&mut client, BROKER, "").await, listing(THROTTLES));
        let all = describe(&mut client, BROKER, "1").await;
        assert_eq!(all["metrics.num.samples"].as_deref(), Some("7"));
        assert_eq!(all["sasl.oauthbearer.client.credentials.client.secret"], None);
    });
}

#[test]
fn removing_what_was_never_set_succeeds() {
    Machine::new(0).run(End::Kill, async {
        let mut client = connect().await;
        client.create("t", 1, &[]).await.unwrap();
        for (kind, name) in
            [(TOPIC, "t"), (BROKER, "1"), (BROKER, ""), (GROUP, "g"), (CLIENT_METRICS, "m")]
        {
            let removals = listing("consumer.session.timeout.ms metrics num.io.threads");
            assert_eq!(change(&mut client, kind, name, removals).await, ErrorCode::NONE, "{kind}");
        }
        // As Strimzi's user operator sends it, for a user who has only one quota.
        let quotas = [
            ("producer_byte_rate", 9.0),
            ("request_percentage", 0.0),
            ("controller_mutation_rate", 0.0),
        ];
        set_quotas(&mut client, ("user", Some("ann")), &quotas).await;
    });
}

#[test]
fn a_groups_own_timing_is_followed_within_the_nodes_bounds() {
    async fn beat(
        client: &mut Client,
        group: &'static str,
        member_epoch: i32,
    ) -> (ErrorCode, i32, i32) {
        let request = ConsumerGroupHeartbeatRequest {
            group_id: group.into(),
            member_id: "m".into(),
            member_epoch,
            rebalance_timeout_ms: 1000,
            subscribed_topic_names: Some(vec!["t".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        let reply = client.call(1, &request).await.unwrap();
        (reply.error_code, reply.member_epoch, reply.heartbeat_interval_ms)
    }
    let machine = Machine::new(0).set("offsets.topic.num.partitions", "1");
    let machine = machine.set("group.consumer.min.session.timeout.ms", "7000");
    machine.run(End::PowerCut, async {
        let mut client = connect().await;
        for (settings, code) in [
            ("consumer.session.timeout.ms=60001", ErrorCode::INVALID_CONFIG),
            (
                "consumer.session.timeout.ms=7000 consumer.heartbeat.interval.ms=7000",
                ErrorCode::INVALID_CONFIG,
            ),
            (
                "consumer.session.timeout.ms=7000 consumer.heartbeat.interval.ms=6000",
                ErrorCode::NONE,
            ),
        ] {
            assert_eq!(change(&mut client, GROUP, "own", listing(settings)).await, code);
        }
    });
    machine.run(End::Kill, async {
        let mut client = connect().await;
        client
            .call(3, &FindCoordinatorRequest { key: "own".into(), ..Default::default() })
            .await
            .unwrap();
        sleep(Duration::from_secs(1)).await;
        let [own, plain] = [beat(&mut client, "own", 0).await, beat(&mut client, "plain", 0).await];
        assert_eq!((own.2, plain.2), (6000, 5000));
        sleep(Duration::from_secs(8)).await;
        assert_eq!(beat(&mut client, "own", own.1).await.0, ErrorCode::UNKNOWN_MEMBER_ID);
        assert_eq!(beat(&mut client, "plain", plain.1).await.0, ErrorCode::NONE);
    });
}

/// A value of 0 removes the quota.
pub(crate) async fn set_quotas(
    client: &mut Client,
    (kind, name): (&'static str, Option<&'static str>),
    quotas: &[(&'static str, f64)],
) {
    let change = |&(key, value): &(&'static str, f64)| alter_client_quotas::Change {
        key: key.into(),
        value,
        remove: value == 0.0,
    };
    let entity = vec![EntityPart { entity_type: kind.into(), entity_name: name.map(Str::from) }];
    let entries =
        vec![alter_client_quotas::Entry { entity, ops: quotas.iter().map(change).collect() }];
    let reply = client.call(1, &AlterClientQuotasRequest { entries, validate_only: false }).await;
    assert_eq!(reply.unwrap().entries[0].error_code, ErrorCode::NONE);
}

#[test]
fn a_quota_on_changes_of_topics_is_kept_and_enforced_over_all_connections() {
    let machine = Machine::new(0);
    machine.run(End::PowerCut, async {
        set_quotas(&mut connect().await, ("user", None), &[("controller_mutation_rate", 0.5)])
            .await;
    });
    machine.run(End::Kill, async {
        let listed = connect().await.call(1, &DescribeClientQuotasRequest::default()).await;
        assert_eq!(listed.unwrap().entries.unwrap()[0].values[0].value, 0.5);
        // Of these 16 seconds' worth, 10 may be used ahead.
        assert_eq!(connect().await.create("a", 8, &[]).await.unwrap(), ErrorCode::NONE);
        let refusal = ErrorCode::THROTTLING_QUOTA_EXCEEDED;
        assert_eq!(connect().await.create("b", 1, &[]).await.unwrap(), refusal);
        assert_eq!(connect().await.delete("a").await.unwrap(), refusal);
        sleep(Duration::from_secs(7)).await;
        assert_eq!(connect().await.create("b", 1, &[]).await.unwrap(), ErrorCode::NONE);
    });
}

#[test]
fn an_address_past_its_quota_of_connections_is_turned_away_until_it_slows_down() {
    Machine::new(0).run(End::Kill, async {
        set_quotas(&mut connect().await, ("ip", None), &[("connection_creation_rate", 1.0)]).await;
        let is_served =
            async || connect().await.call(0, &ApiVersionsRequest::default()).await.is_ok();
        let served = futures_util::future::join_all((0..40).map(|_| is_served())).await;
        let served = served.into_iter().filter(|&it| it).count();
        assert!((10..=13).contains(&served), "{served}");
        sleep(Duration::from_secs(3)).await;
        assert!(is_served().await);
    });
}
