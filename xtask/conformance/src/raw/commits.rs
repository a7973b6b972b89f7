//! OffsetCommit, OffsetFetch and OffsetDelete.

use anyhow::{Context, Result};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{ApiKey, GroupId, OffsetCommitRequest, OffsetDeleteRequest};
use kafka_protocol::protocol::Request;
use ottla_harness::wire::group::{commit, committed};
use ottla_harness::wire::request::{text, topic_name};
use ottla_harness::wire::{self, Topic};

use super::member::Member;
use super::versions::advertised;
use crate::run::Run;
use crate::show::Show;

/// Sends version 10, of which `kafka-protocol` can only read the response. It is version 9 with an
/// id in place of the topic's name, and a name of 15 letters takes up as much room as an id.
fn ask_by_id<R: Request<Response: Show>>(
    run: &mut Run,
    label: &str,
    topic: &Topic,
    request: impl FnOnce(&Topic) -> R,
    expected: &str,
) -> Result<()> {
    let stand_in = Topic { name: "?".repeat(15), ..topic.clone() };
    let mut body = wire::body(9, &request(&stand_in))?;
    let name = body.windows(15).position(|bytes| bytes == stand_in.name.as_bytes());
    let name = name.context("the request names no topic")?;
    body[name - 1..name + 15].copy_from_slice(topic.id.as_bytes());
    let mut connection = run.connect()?;
    connection.write(&wire::raw_frame(R::KEY, 10, 2, 0, &body)?)?;
    let seen = connection.receive::<R>(10)?.show(&run.names);
    run.see(&format!("{label} (v10)"), seen, expected);
    Ok(())
}

fn with_metadata(mut commit: OffsetCommitRequest, metadata: Option<&str>) -> OffsetCommitRequest {
    commit.topics[0].partitions[0].committed_metadata = metadata.map(text);
    commit
}

pub(crate) fn every_path_returns_every_field(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 2, &[])?);
    for version in advertised(run, ApiKey::OffsetCommit)? {
        let at = |topic: &Topic| commit(g, topic, &[(0, version.into())]);
        match version {
            10 => ask_by_id(run, "commit", t, at, "#t/0 ok")?,
            _ => run.ask("commit", version, &at(t), "t/0 ok")?,
        }
        run.ask("committed", 9, &committed(9, g, None), format!("t/0 ok offset={version}"))?;
    }
    let mut full = with_metadata(commit(g, t, &[(0, 5)]), Some("hello"));
    full.topics[0].partitions[0].committed_leader_epoch = 0;
    run.ask("with an epoch and metadata", 9, &full, "t/0 ok")?;
    for version in advertised(run, ApiKey::OffsetFetch)? {
        let found =
            format!("ok offset=5 epoch={} metadata=hello", if version < 5 { -1 } else { 0 });
        let both = format!("offsets=2 {found} ok offset=-1 epoch=-1");
        match version {
            10 => ask_by_id(run, "by topic", t, |topic| committed(9, g, Some(topic)), &both)?,
            _ => run.ask("by topic", version, &committed(version, g, Some(t)), both)?,
        }
        if version >= 2 {
            run.ask("all", version, &committed(version, g, None), format!("offsets=1 {found}"))?;
        }
    }
    let mut two = committed(8, g, None).with_require_stable(true);
    two.groups.extend(committed(8, &run.group("missing")?, Some(t)).groups);
    run.ask("beside a missing group", 8, &two, "g ok offset=5 missing ok offset=-1 offset=-1")
}

pub(crate) fn bad_commits(run: &mut Run) -> Result<()> {
    let (g, t, missing) = (&run.group("g")?, &run.topic("t", 2, &[])?, &run.missing_topic());
    let unknown = "UNKNOWN_TOPIC_OR_PARTITION";
    run.ask("a missing topic", 9, &commit(g, missing, &[(0, 1)]), unknown)?;
    ask_by_id(run, "a missing id", missing, |t| commit(g, t, &[(0, 1)]), "UNKNOWN_TOPIC_ID")?;
    run.ask("fetch of a missing topic", 9, &committed(9, g, Some(missing)), "ok ok offset=-1")?;
    let by_id = |topic: &Topic| committed(9, g, Some(topic));
    ask_by_id(run, "fetch of a missing id", missing, by_id, "UNKNOWN_TOPIC_ID offset=-1")?;
    let mixed = commit(g, t, &[(0, 1), (2, 1), (-1, 1)]);
    run.ask("missing partitions", 9, &mixed, format!("t/-1 {unknown} t/0 ok t/2 {unknown}"))?;

    let long = |bytes, offset| {
        with_metadata(commit(g, t, &[(0, offset), (1, offset)]), Some(&"x".repeat(bytes)))
    };
    run.ask("the longest metadata", 9, &long(4096, 2), "t/0 ok t/1 ok")?;
    run.ask("a byte more", 9, &long(4097, 3), "t/0 OFFSET_METADATA_TOO_LARGE t/1 ok")?;
    run.ask(
        "only that one failed",
        9,
        &committed(9, g, None),
        "offset=2 metadata=(4096-bytes) offset=3",
    )?;
    run.ask(
        "backwards, with null metadata",
        9,
        &with_metadata(commit(g, t, &[(0, 0)]), None),
        "t/0 ok",
    )?;
    run.ask("which reads as empty", 9, &committed(9, g, None), "t/0 offset=0 metadata= t/1")
}

fn delete_offsets(group: &GroupId, topic: &Topic, partitions: &[i32]) -> OffsetDeleteRequest {
    let partitions = partitions
        .iter()
        .map(|&index| OffsetDeleteRequestPartition::default().with_partition_index(index));
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(partitions.collect());
    OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

pub(crate) fn deletion(run: &mut Run) -> Result<()> {
    let (g, t, u) = (&run.group("g")?, &run.topic("t", 2, &[])?, &run.topic("u", 2, &[])?);
    run.ask("in a missing group", 0, &delete_offsets(g, t, &[0]), "GROUP_ID_NOT_FOUND")?;
    run.ask(
        "with no group id",
        0,
        &delete_offsets(&GroupId::default(), t, &[0]),
        "INVALID_GROUP_ID",
    )?;
    run.ask("commit", 9, &commit(g, t, &[(0, 1), (1, 1)]), "ok ok")?;
    run.ask("commit", 9, &commit(g, u, &[(0, 1)]), "ok")?;
    run.ask(
        "in an empty group",
        0,
        &delete_offsets(g, t, &[1, 2]),
        "ok t/1 ok t/2 UNKNOWN_TOPIC_OR_PARTITION",
    )?;
    Member::new(g, "a").consuming(t).join_alone(run)?;
    run.ask(
        "of a topic in use",
        0,
        &delete_offsets(g, t, &[0]),
        "ok t/0 GROUP_SUBSCRIBED_TO_TOPIC",
    )?;
    run.ask("of another topic", 0, &delete_offsets(g, u, &[0, 1]), "ok u/0 ok u/1 ok")?;
    run.ask("what is left", 9, &committed(9, g, None), "offsets=1 t/0 offset=1")?;

    let opaque = &run.group("opaque")?;
    Member::new(opaque, "a").join_alone(run)?;
    run.ask(
        "in a live group of no consumers",
        0,
        &delete_offsets(opaque, t, &[0]),
        "NON_EMPTY_GROUP",
    )
}

pub(crate) fn offsets_go_with_their_topic(run: &mut Run) -> Result<()> {
    let (g, t, u) = (&run.group("g")?, &run.topic("t", 1, &[])?, &run.topic("u", 1, &[])?);
    run.ask("commit", 9, &commit(g, t, &[(0, 7)]), "ok")?;
    run.ask("commit", 9, &commit(g, u, &[(0, 8)]), "ok")?;
    run.connect()?.delete_topic(t)?;
    run.ask_soon("after the deletion", 9, &committed(9, g, None), "offsets=1 u/0 offset=8")?;
    let t = &run.topic("t", 1, &[])?;
    run.ask("a new topic of that name", 9, &committed(9, g, Some(t)), "t/0 ok offset=-1")
}
