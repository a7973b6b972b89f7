//! DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources.

use anyhow::Result;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, ApiKey, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};
use ottla_harness::wire::Topic;
use ottla_harness::wire::request::{self, text};

use super::versions::advertised;
use crate::run::Run;
use crate::show::Show;

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// Describes `keys`, or all keys if there are none.
pub(super) fn describe(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect());
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys);
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub(super) fn set(kind: i8, name: &str, settings: &[&str]) -> IncrementalAlterConfigsRequest {
    change(kind, name, SET, settings)
}

/// A setting is `key=value`, or a bare key for a null value.
fn change(
    kind: i8,
    name: &str,
    operation: i8,
    settings: &[&str],
) -> IncrementalAlterConfigsRequest {
    let configs = settings.iter().map(|&setting| {
        let (key, value) = setting.split_once('=').unzip();
        incremental::AlterableConfig::default()
            .with_name(text(key.unwrap_or(setting)))
            .with_config_operation(operation)
            .with_value(value.map(text))
    });
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn replace(topic: &Topic, key: &str, value: &str) -> AlterConfigsRequest {
    let config =
        whole::AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let resource = whole::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(&topic.name))
        .with_configs(vec![config]);
    AlterConfigsRequest::default().with_resources(vec![resource])
}

pub(crate) fn describing(run: &mut Run) -> Result<()> {
    let (t, node) = (&run.topic("t", 1, &["retention.ms=86400000"])?, &run.names.node.to_string());
    let some = describe(TOPIC, &t.name, &["retention.ms", "cleanup.policy", "no.such.key"]);
    for version in advertised(run, ApiKey::DescribeConfigs)? {
        let expected =
            "ok keys=2 cleanup.policy=delete from=default retention.ms=86400000 from=topic";
        run.ask("two keys", version, &some, expected)?;
    }
    run.ask(
        "with synonyms",
        4,
        &some.with_include_synonyms(true),
        "default:log.cleanup.policy=delete topic:retention.ms=86400000",
    )?;

    let mut all = run.call(4, &describe(TOPIC, &t.name, &[]))?;
    let own = ["ack.fsync", "max.decompressed.message.bytes", "min.insync.replicas"];
    for result in &mut all.results {
        // Ottla adds the first and lowers the second. Kafka sets the third for its cluster.
        result.configs.retain(|config| !own.contains(&config.name.as_str()));
    }
    run.see("every key", all.show(&run.names), "ok keys=35");

    for (label, kind, name, expected) in [
        ("a missing topic", TOPIC, run.name("missing"), "UNKNOWN_TOPIC_OR_PARTITION"),
        ("an invalid topic", TOPIC, "a/b".to_owned(), "INVALID_TOPIC_EXCEPTION"),
        ("another broker", BROKER, "99".to_owned(), "INVALID_REQUEST"),
        ("a broker that is no number", BROKER, "x".to_owned(), "INVALID_REQUEST"),
    ] {
        run.ask(label, 4, &describe(kind, &name, &[]), expected)?;
    }
    let keys = ["auto.create.topics.enable", "offsets.topic.num.partitions"];
    let expected =
        "auto.create.topics.enable=true from=default offsets.topic.num.partitions=3 from=static";
    run.ask("the broker", 4, &describe(BROKER, node, &keys), expected)?;
    let group = describe(GROUP, &run.name("g"), &["consumer.heartbeat.interval.ms"]);
    run.ask("a group", 4, &group, "ok consumer.heartbeat.interval.ms=200")
}

pub(crate) fn altering(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &["segment.bytes=2000000"])?;
    let keys = describe(TOPIC, &t.name, &["cleanup.policy", "retention.ms", "segment.bytes"]);
    for version in advertised(run, ApiKey::IncrementalAlterConfigs)? {
        let setting = format!("retention.ms=8640000{version}");
        run.ask("set", version, &set(TOPIC, &t.name, &[&setting]), "topic:t ok")?;
        run.ask_soon("the others stay", 4, &keys, &format!("{setting} segment.bytes=2000000"))?;
    }
    for (operation, setting, expected) in [
        (APPEND, "cleanup.policy=compact", "cleanup.policy=delete,compact from=topic"),
        (SUBTRACT, "cleanup.policy=delete", "cleanup.policy=compact from=topic"),
        (DELETE, "cleanup.policy", "cleanup.policy=delete from=default"),
        (DELETE, "no.such.key", "keys=3"),
    ] {
        let label = format!("operation {operation} on {setting}");
        run.ask(&label, 1, &change(TOPIC, &t.name, operation, &[setting]), "ok")?;
        run.ask_soon("then", 4, &keys, expected)?;
    }
    for version in advertised(run, ApiKey::AlterConfigs)? {
        let value = format!("9000000{version}");
        run.ask("replace", version, &replace(t, "retention.ms", &value), "topic:t ok")?;
        run.ask_soon(
            "the others go",
            4,
            &keys,
            &format!("retention.ms={value} segment.bytes=1073741824"),
        )?;
    }
    Ok(())
}

pub(crate) fn refusals_and_dry_runs_change_nothing(run: &mut Run) -> Result<()> {
    let (t, missing) = (&run.topic("t", 1, &[])?, &run.missing_topic());
    let good = "retention.ms=86400000";
    for dry in [true, false] {
        let on_t = |operation, settings: &[&str]| change(TOPIC, &t.name, operation, settings);
        for (label, request, expected) in [
            ("an unknown key", on_t(SET, &[good, "no.such.key=1"]), "INVALID_CONFIG"),
            ("a bad value", on_t(SET, &[good, "segment.bytes=1"]), "INVALID_CONFIG"),
            ("a null value", on_t(SET, &["retention.ms"]), "INVALID_REQUEST"),
            ("a key twice", on_t(SET, &[good, good]), "INVALID_REQUEST"),
            ("appending to a number", on_t(APPEND, &[good]), "INVALID_CONFIG"),
            ("remote storage", on_t(SET, &["remote.storage.enable=true"]), "INVALID_CONFIG"),
            ("a missing topic", set(TOPIC, &missing.name, &[good]), "UNKNOWN_TOPIC_OR_PARTITION"),
        ] {
            run.ask(&format!("{label}, dry={dry}"), 1, &request.with_validate_only(dry), expected)?;
        }
        let bad = replace(t, "retention.ms", "soon").with_validate_only(dry);
        run.ask(&format!("replacing with a bad value, dry={dry}"), 2, &bad, "INVALID_CONFIG")?;
    }
    run.ask("a dry change", 1, &set(TOPIC, &t.name, &[good]).with_validate_only(true), "ok")?;
    run.ask(
        "a dry replacement",
        2,
        &replace(t, "retention.ms", "1").with_validate_only(true),
        "ok",
    )?;
    // Changes are applied in order, so once a later one shows, an earlier one would have too.
    run.topic("later", 1, &[])?;
    run.ask(
        "unchanged",
        4,
        &describe(TOPIC, &t.name, &["retention.ms"]),
        "retention.ms=604800000 from=default",
    )?;
    let group = set(GROUP, &run.name("g"), &["consumer.heartbeat.interval.ms=300"]);
    run.ask("a group's setting", 1, &group.with_validate_only(true), "ok")
}

/// Observes, once it is as `expected`, what becomes of a record of 2,000 bytes.
fn see_large_write(run: &mut Run, label: &str, topic: &Topic, expected: &str) -> Result<()> {
    let write = request::produce(topic, run.batch(&[&"x".repeat(2000)]));
    let error = |run: &Run| {
        let response = run.call(9, &write)?;
        Ok(ottla_harness::wire::error_name(response.responses[0].partition_responses[0].error_code))
    };
    run.see_soon(label, error, expected)
}

pub(crate) fn changes_apply_live(run: &mut Run) -> Result<()> {
    let (t, node) = (&run.topic("t", 1, &[])?, &run.names.node.to_string());
    let limit = describe(TOPIC, &t.name, &["max.message.bytes"]).with_include_synonyms(true);
    let levels = [
        (BROKER, "", "message.max.bytes", "1000", "cluster", "MESSAGE_TOO_LARGE"),
        (BROKER, node, "message.max.bytes", "3000", "broker", "ok"),
        (TOPIC, &t.name, "max.message.bytes", "1500", "topic", "MESSAGE_TOO_LARGE"),
    ];
    for (kind, name, key, value, source, write) in levels {
        run.ask(
            &format!("set for the {source}"),
            1,
            &set(kind, name, &[&format!("{key}={value}")]),
            "ok",
        )?;
        run.ask_soon(
            "the topic's limit",
            4,
            &limit,
            &format!("max.message.bytes={value} from={source}"),
        )?;
        see_large_write(run, "a write", t, write)?;
    }
    for (kind, name, key, _, source, _) in levels {
        run.ask(&format!("delete for the {source}"), 1, &change(kind, name, DELETE, &[key]), "ok")?;
    }
    run.ask_soon("the topic's limit", 4, &limit, "max.message.bytes=1048588 from=default")?;
    see_large_write(run, "a write", t, "ok")?;
    run.ask("a key that is read at start", 1, &set(BROKER, node, &["node.id=7"]), "INVALID_REQUEST")
}

pub(crate) fn listing_resources(run: &mut Run) -> Result<()> {
    run.topic("t", 1, &[])?;
    let of =
        |kinds: &[i8]| ListConfigResourcesRequest::default().with_resource_types(kinds.to_vec());
    run.ask("subscriptions to metrics", 0, &of(&[]), "ok")?;
    run.ask("topics", 1, &of(&[TOPIC]), "ok topic:t")?;
    run.ask("brokers and groups", 1, &of(&[BROKER, GROUP]), "ok broker:1")?;
    run.ask("an unknown kind", 1, &of(&[99]), "UNSUPPORTED_VERSION")
}
