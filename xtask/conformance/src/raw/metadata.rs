//! Metadata, and the topics that it creates.

use anyhow::{Result, ensure};
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use ottla_harness::wire::error_name;
use ottla_harness::wire::request::{self, metadata};
use uuid::Uuid;

use crate::run::Run;
use crate::show::Show;

fn creating(names: &[&str]) -> MetadataRequest {
    metadata(names).with_allow_auto_topic_creation(true)
}

pub(crate) fn auto_creation(run: &mut Run) -> Result<()> {
    let absent = run.name("absent");
    for label in ["not allowed", "and so still missing"] {
        run.ask(label, 12, &metadata(&[&absent]), "UNKNOWN_TOPIC_OR_PARTITION partitions=0")?;
    }
    // Before version 4 a request cannot forbid it.
    for version in [1, 12] {
        let short = format!("v{version}");
        let name = run.name(&short);
        // Kafka creates in the background and says "try again". Ottla may answer at once.
        for first in run.call(version, &creating(&[&name]))?.topics {
            let error = error_name(first.error_code);
            let allowed = ["ok", "UNKNOWN_TOPIC_OR_PARTITION", "LEADER_NOT_AVAILABLE"];
            ensure!(allowed.contains(&error.as_str()), "the first answer was {error}");
        }
        run.await_topic(&short)?;
        run.ask("allowed", version, &creating(&[&name]), "ok partitions=1 leader=self")?;
    }
    Ok(())
}

pub(crate) fn broker_defaults(run: &mut Run) -> Result<()> {
    let absent = run.name("absent");
    run.ask("auto-creation is off", 12, &creating(&[&absent]), "UNKNOWN_TOPIC_OR_PARTITION")?;
    let defaulted = request::new_topic(&run.name("t"), -1, &[]).with_replication_factor(-1);
    run.ask("num.partitions", 7, &request::create_topics([defaulted]), "ok partitions=3")?;
    run.await_topic("t")?;
    run.ask("it stayed missing", 12, &metadata(&[&absent]), "UNKNOWN_TOPIC_OR_PARTITION")
}

pub(crate) fn invalid_names(run: &mut Run) -> Result<()> {
    for name in ["", ".", "..", "../up", "a b", "é", &"x".repeat(250)] {
        let label = format!("{name:.12}");
        run.ask(
            &format!("{label:?}, creating"),
            12,
            &creating(&[name]),
            "INVALID_TOPIC_EXCEPTION",
        )?;
        run.ask(&format!("{label:?}"), 12, &metadata(&[name]), "INVALID_TOPIC_EXCEPTION")?;
    }
    Ok(())
}

pub(crate) fn by_id(run: &mut Run) -> Result<()> {
    let (topic, other) = (run.topic("t", 1, &[])?, run.topic("u", 1, &[])?);
    let missing = run.missing_topic();
    let asking = |topics: &[(Option<&str>, Uuid)]| {
        let topics = topics.iter().map(|&(name, id)| {
            MetadataRequestTopic::default()
                .with_name(name.map(request::topic_name))
                .with_topic_id(id)
        });
        metadata(&[]).with_topics(Some(topics.collect()))
    };
    run.ask("known", 12, &asking(&[(None, topic.id)]), "t#t ok")?;
    run.ask("unknown", 12, &asking(&[(None, missing.id)]), "null#missing UNKNOWN_TOPIC_ID")?;
    run.ask("with an empty name", 12, &asking(&[(Some(""), topic.id)]), "t#t ok")?;
    run.ask("with another's name", 12, &asking(&[(Some(&other.name), topic.id)]), "t#t ok")?;
    let mixed = asking(&[(None, topic.id), (Some(&other.name), Uuid::nil())]);
    run.ask("beside a topic asked by name", 12, &mixed, "topics=1 t#t ok")?;
    run.ask("too early a version", 11, &asking(&[(None, topic.id)]), "INVALID_REQUEST")?;
    run.ask("a name twice", 12, &metadata(&[&topic.name, &topic.name]), "topics=1 t#t ok")
}

pub(crate) fn all_topics(run: &mut Run) -> Result<()> {
    run.topic("a", 2, &[])?;
    run.topic("b", 1, &[])?;
    let null = creating(&[]).with_topics(None);
    for (label, version, request) in
        [("null", 1, &null), ("null", 12, &null), ("empty", 0, &creating(&[]))]
    {
        let mut response = run.call(version, request)?;
        let prefix = &run.names.prefix;
        response.topics.retain(|t| t.name.as_ref().is_some_and(|name| name.starts_with(prefix)));
        let seen = response.show(&run.names);
        run.see(
            &format!("{label} means all (v{version})"),
            seen,
            "topics=2 partitions=2 partitions=1",
        );
    }
    run.ask("empty means none", 1, &creating(&[]), "self@here topics=0")
}

pub(crate) fn authorized_operations(run: &mut Run) -> Result<()> {
    let (topic, missing) = (run.topic("t", 1, &[])?, run.missing_topic());
    let of_topics =
        metadata(&[&topic.name, &missing.name]).with_include_topic_authorized_operations(true);
    run.ask("of topics", 12, &of_topics, "t#t ok operations=3576")?;
    let of_cluster = metadata(&[]).with_include_cluster_authorized_operations(true);
    run.ask("of the cluster", 10, &of_cluster, "cluster_operations=8096")
}
