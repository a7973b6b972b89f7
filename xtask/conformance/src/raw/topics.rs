//! CreateTopics and DeleteTopics.

use anyhow::Result;
use kafka_protocol::messages::DeleteTopicsRequest;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use ottla_harness::wire::request::{self, create_topics, new_topic};
use uuid::Uuid;

use crate::compare::Expected;
use crate::run::Run;

fn create(
    run: &mut Run,
    label: &str,
    topic: CreatableTopic,
    expected: impl Into<Expected>,
) -> Result<()> {
    run.ask(label, 7, &create_topics([topic]), expected)
}

/// Creations are applied in order, so once a later topic shows, an earlier one would have too.
fn see_absent(run: &mut Run, name: &str) -> Result<()> {
    run.topic("later", 1, &[])?;
    run.ask("nothing was created", 12, &request::metadata(&[name]), "UNKNOWN_TOPIC_OR_PARTITION")
}

pub(crate) fn names(run: &mut Run) -> Result<()> {
    let named = |name: &str| new_topic(name, 1, &[]);
    let topic = run.topic("a.b", 1, &[])?;
    create(run, "taken", named(&topic.name), "TOPIC_ALREADY_EXISTS")?;
    create(run, "differs by . and _", named(&run.name("a_b")), "INVALID_TOPIC_EXCEPTION")?;
    for name in ["", ".", "..", "../up", "a b", "é", "a\0b", &"x".repeat(250)] {
        create(
            run,
            &format!("{:?}", format!("{name:.12}")),
            named(name),
            "INVALID_TOPIC_EXCEPTION",
        )?;
    }
    create(run, "249 letters", named(&format!("{:x<249}", run.name(""))), "ok")?;
    create(run, "the metadata log's", named("__cluster_metadata"), "INVALID_REQUEST")?;
    let twice = create_topics(["twice", "once", "twice"].map(|short| named(&run.name(short))));
    run.ask("one named twice", 7, &twice, "once#new ok twice INVALID_REQUEST")?;
    see_absent(run, &run.name("twice"))
}

pub(crate) fn counts(run: &mut Run) -> Result<()> {
    let name = run.name("t");
    let sized =
        |partitions, replicas| new_topic(&name, partitions, &[]).with_replication_factor(replicas);
    for (partitions, replicas, expected) in [
        (0, 1, "INVALID_PARTITIONS"),
        (-2, 1, "INVALID_PARTITIONS"),
        (1, 0, "INVALID_REPLICATION_FACTOR"),
        (1, -2, "INVALID_REPLICATION_FACTOR"),
        (1, 2, "INVALID_REPLICATION_FACTOR"),
        (0, 0, "INVALID_REPLICATION_FACTOR"),
        (i32::MAX, 1, "POLICY_VIOLATION"),
    ] {
        let label = format!("{partitions} partitions of {replicas} replicas");
        create(run, &label, sized(partitions, replicas), expected)?;
    }
    see_absent(run, &name)?;
    create(run, "both left to the broker", sized(-1, -1), "ok partitions=1 replicas=1")
}

pub(crate) fn manual_assignments(run: &mut Run) -> Result<()> {
    let (name, me) = (run.name("t"), run.names.node);
    let assigned = |partitions: &[(i32, &[i32])]| {
        let assignments = partitions.iter().map(|&(index, nodes)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(nodes.iter().map(|&node| node.into()).collect())
        });
        new_topic(&name, -1, &[])
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
    };
    let invalid = "INVALID_REPLICA_ASSIGNMENT";
    create(run, "an unknown node", assigned(&[(0, &[me + 1])]), invalid)?;
    create(run, "a node twice", assigned(&[(0, &[me, me])]), invalid)?;
    create(run, "no nodes", assigned(&[(0, &[])]), invalid)?;
    create(run, "a partition twice", assigned(&[(0, &[me]), (0, &[me])]), invalid)?;
    create(run, "a gap", assigned(&[(0, &[me]), (2, &[me])]), invalid)?;
    create(run, "not from 0", assigned(&[(1, &[me])]), invalid)?;
    let good = assigned(&[(1, &[me]), (0, &[me])]);
    create(run, "with a partition count", good.clone().with_num_partitions(2), "INVALID_REQUEST")?;
    create(
        run,
        "with a replica count",
        good.clone().with_replication_factor(1),
        "INVALID_REQUEST",
    )?;
    create(run, "two partitions", good, "ok partitions=2 replicas=1")?;
    let topic = run.await_topic("t")?;
    run.see_ends("both are served", &topic, &[0, 0])
}

pub(crate) fn settings(run: &mut Run) -> Result<()> {
    let name = run.name("t");
    for setting in [
        "no.such.setting=1",
        "segment.bytes=many",
        "segment.bytes=1048575",
        "segment.bytes=",
        "segment.bytes",
        "max.message.bytes=-1",
        "min.insync.replicas=0",
        "flush.messages=0",
        "retention.ms=-2",
        "compression.type=brotli",
        "compression.type=GZIP",
        "message.timestamp.type=Never",
        "cleanup.policy=shred",
        "remote.storage.enable=true",
    ] {
        create(run, setting, new_topic(&name, 1, &[setting]), "INVALID_CONFIG")?;
    }
    see_absent(run, &name)?;
    let good = new_topic(&name, 1, &["segment.bytes=1048576", "compression.type=lz4"]);
    create(run, "good ones are echoed", good, "ok compression.type=lz4 segment.bytes=1048576")?;
    let twice = new_topic(&run.name("u"), 1, &["compression.type=lz4", "compression.type=gzip"]);
    create(run, "the last of two wins", twice, "ok compression.type=gzip")
}

pub(crate) fn dry_run_makes_the_same_checks(run: &mut Run) -> Result<()> {
    let (present, absent) = (run.topic("t", 1, &[])?, run.name("u"));
    let dry_run = create_topics([
        new_topic(&present.name, 1, &[]),
        new_topic(&absent, 2, &["compression.type=lz4"]),
        new_topic(&run.name("v"), 1, &["no.such.setting=1"]),
        new_topic(&run.name("w"), 0, &[]),
    ]);
    let expected = "TOPIC_ALREADY_EXISTS ok partitions=2 INVALID_CONFIG INVALID_PARTITIONS";
    run.ask("validate only", 7, &dry_run.with_validate_only(true), expected)?;
    see_absent(run, &absent)
}

fn delete(topics: &[(Option<&str>, Uuid)]) -> DeleteTopicsRequest {
    let topics = topics.iter().map(|&(name, id)| {
        DeleteTopicState::default().with_name(name.map(request::topic_name)).with_topic_id(id)
    });
    request::delete_topics(&[]).with_topics(topics.collect())
}

pub(crate) fn deletion(run: &mut Run) -> Result<()> {
    let (t, u, missing) = (run.topic("t", 1, &[])?, run.topic("u", 1, &[])?, run.missing_topic());
    let (by_name, by_id) = ((Some(t.name.as_str()), Uuid::nil()), (None, t.id));
    let unknown = "UNKNOWN_TOPIC_OR_PARTITION";
    run.ask("a missing name", 5, &request::delete_topics(&[&missing.name]), unknown)?;
    for (label, topics, expected) in [
        ("a missing name", &[(Some(missing.name.as_str()), Uuid::nil())][..], unknown),
        ("an invalid name", &[(Some("a/b"), Uuid::nil())], unknown),
        ("a missing id", &[(None, missing.id)], "UNKNOWN_TOPIC_ID"),
        ("neither name nor id", &[(None, Uuid::nil())], "INVALID_REQUEST"),
        ("both name and id", &[(Some(t.name.as_str()), t.id)], "INVALID_REQUEST"),
        ("a name twice", &[by_name, by_name], "topics=1 INVALID_REQUEST"),
        ("an id twice", &[by_id, by_id], "topics=1 INVALID_REQUEST"),
        ("once by name and once by id", &[by_name, by_id], "topics=1 INVALID_REQUEST"),
        ("nothing", &[], "topics=0"),
    ] {
        run.ask(label, 6, &delete(topics), expected)?;
    }
    run.ask("by name and by id", 6, &delete(&[by_name, (None, u.id)]), "t#t ok u#u ok")?;
    run.ask("again", 6, &delete(&[by_name, (None, u.id)]), format!("UNKNOWN_TOPIC_ID {unknown}"))
}

pub(crate) fn recreation(run: &mut Run) -> Result<()> {
    let old = run.topic("t", 2, &["compression.type=gzip"])?;
    let producer = super::idempotence::new_producer(run)?;
    run.append(&old, 0, run.batch(&["old", "old"]).by(producer, 0, 0))?;
    run.connect()?.delete_topic(&old)?;
    let write = request::produce(&old, run.batch(&["lost"]));
    run.ask("produce to the deleted", 12, &write, "UNKNOWN_TOPIC_OR_PARTITION")?;

    let new = run.topic("t", 1, &[])?;
    run.see("the id is new", new.id != old.id, "true");
    run.see_ends("it starts empty", &new, &[0])?;
    run.ask("produce by the old id", 13, &write, "UNKNOWN_TOPIC_ID")?;
    run.ask("fetch by the old id", 13, &request::fetch(&old, 0), "UNKNOWN_TOPIC_ID")?;
    run.append(&new, 0, run.batch(&["new", "new"]).by(producer, 0, 0))?;
    let read = request::fetch(&new, 0);
    run.ask("no record, setting or sequence survived", 13, &read, "batches=1 0..2 none new new")
}
