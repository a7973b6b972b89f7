//! ListGroups, DescribeGroups and DeleteGroups, the topic behind them, and what outlives a crash.

use anyhow::{Context, Result};
use kafka_protocol::messages::{ApiKey, ListGroupsRequest};
use ottla_harness::wire::group::{commit, committed, delete, describe};
use ottla_harness::wire::request::{self, text};
use ottla_harness::wire::{self, Topic};
use uuid::Uuid;

use super::consumer_groups::{self, Consumer};
use super::member::Member;
use super::versions::advertised;
use super::{cluster, configs};
use crate::run::Run;
use crate::show::Show;

const OFFSETS_TOPIC: &str = "__consumer_offsets";

pub(crate) fn listing(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    Member::new(&run.group("classic")?, "a").join_alone(run)?;
    Consumer::new(run, &run.group("modern")?, "c", t).settle(run, 1)?;
    run.ask("commit", 9, &commit(&run.group("simple")?, t, &[(0, 1)]), "ok")?;
    let all = "ok groups=3 classic protocol_type=test modern protocol_type=consumer simple";
    for version in advertised(run, ApiKey::ListGroups)? {
        run.ask_soon("all", version, &ListGroupsRequest::default(), all)?;
    }
    for (states, types, expected) in [
        (&["Stable"][..], &[][..], "groups=2 classic modern"),
        (&["empty", "Dead"], &[], "groups=1 simple"),
        (&["Bored"], &[], "groups=0"),
        (&[], &["Consumer"], "groups=1 modern"),
        (&["Stable"], &["classic"], "groups=1 classic"),
        (&[], &["share"], "groups=0"),
    ] {
        let list = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|state| text(state)).collect())
            .with_types_filter(types.iter().map(|kind| text(kind)).collect());
        run.ask(&format!("states {states:?}, types {types:?}"), 5, &list, expected)?;
    }
    Ok(())
}

pub(crate) fn describing(run: &mut Run) -> Result<()> {
    let (g, missing) = (&run.group("g")?, &run.group("missing")?);
    Member::new(g, "a").with_instance("one").join_alone(run)?;
    for version in advertised(run, ApiKey::DescribeGroups)? {
        let stable = "ok state=Stable type=test protocol=p a metadata=a assignment=for-a";
        run.ask("a stable group", version, &describe(g), stable)?;
        let error = if version < 6 { "ok" } else { "GROUP_ID_NOT_FOUND" };
        run.ask("a missing group", version, &describe(missing), format!("{error} state=Dead"))?;
    }
    let asking = describe(g).with_include_authorized_operations(true);
    run.ask("with what may be done to it", 6, &asking, "ok operations=3400")
}

pub(crate) fn deleting(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 1, &[])?);
    for version in advertised(run, ApiKey::DeleteGroups)? {
        run.ask("commit", 9, &commit(g, t, &[(0, 1)]), "ok")?;
        // `kafka-protocol` stops at version 2. Version 3 adds a message, which is null here.
        let mut connection = run.connect()?;
        connection.send(version, &delete(g))?;
        let mut reply = connection.read()?.context("closed")?.to_vec();
        if version == 3 {
            run.see("the message", reply.remove(reply.len() - 3), "0");
        }
        let response =
            wire::decode::<kafka_protocol::messages::DeleteGroupsRequest>(version, 1, &reply[..])?;
        run.see(&format!("an empty group (v{version})"), response.show(&run.names), "g ok");
        run.ask("its offsets are gone", 9, &committed(9, g, None), "ok offsets=0")?;
    }
    run.ask("a missing group", 2, &delete(g), "GROUP_ID_NOT_FOUND")?;
    let a = Member::new(g, "a").join_alone(run)?;
    run.ask("a live group", 2, &delete(g), "NON_EMPTY_GROUP")?;
    run.ask("its member leaves", 5, &a.leave(5), "ok ok")?;
    run.ask("now", 2, &delete(g), "g ok")?;
    run.ask("described", 6, &describe(g), "GROUP_ID_NOT_FOUND")
}

pub(crate) fn the_offsets_topic(run: &mut Run) -> Result<()> {
    run.group("g")?;
    let listed = run.call(12, &request::metadata(&[]).with_topics(None))?.topics;
    let listed =
        listed.iter().find(|t| t.name.as_ref().is_some_and(|name| name.as_str() == OFFSETS_TOPIC));
    let listed = listed.context("the offsets topic is not listed")?;
    let seen = format!("internal={} partitions={}", listed.is_internal, listed.partitions.len());
    run.see("among all topics", seen, "internal=true partitions=3");
    let topic = Topic { name: OFFSETS_TOPIC.to_owned(), id: Uuid::nil(), partitions: 3 };
    let write = request::produce(&topic, run.batch(&["a"]));
    run.ask("a client's write", 12, &write, "INVALID_TOPIC_EXCEPTION base=-1")?;
    let policy = configs::describe(configs::TOPIC, OFFSETS_TOPIC, &["cleanup.policy"]);
    run.ask("its policy", 4, &policy, "ok cleanup.policy=compact")
}

/// One crash serves for all of these, since Kafka is slow to start.
pub(crate) fn state_outlives_a_crash(run: &mut Run) -> Result<()> {
    let (t, u) = (&run.topic("t", 1, &[])?, &run.topic("u", 1, &[])?);
    let groups = [run.group("classic")?, run.group("modern")?, run.group("deleted")?];
    let [classic, modern, deleted] = &groups;
    run.append(t, 0, run.batch(&["a", "b"]))?;
    let a = Member::new(classic, "a").join_alone(run)?;
    run.ask("commit", 9, &a.commit(t, 2), "ok")?;
    run.ask("commit", 9, &commit(deleted, t, &[(0, 1)]), "ok")?;
    run.ask("delete", 2, &delete(deleted), "ok")?;
    run.ask("alter", 1, &configs::set(configs::TOPIC, &u.name, &["retention.ms=123456789"]), "ok")?;
    run.ask("grow", 3, &cluster::grow(u, 2), "ok")?;
    let mut c = Consumer::new(run, modern, "c", t);
    c.settle(run, 1)?;

    run.crash_broker()?;
    run.connect()?.await_coordinator(modern)?;
    run.ask("a consumer carries on", 1, &c.heartbeat(), "ok member=c")?;
    groups.iter().try_for_each(|group| run.connect()?.await_coordinator(group))?;
    run.ask("described", 1, &consumer_groups::describe(modern), "state=Stable c assigned t#t/0")?;
    run.ask("a classic member carries on", 4, &a.heartbeat(), "ok")?;
    run.ask("described", 5, &describe(classic), "state=Stable a assignment=for-a")?;
    run.ask("its offset", 9, &committed(9, classic, None), "t/0 ok offset=2")?;
    run.ask("the deleted group", 6, &describe(deleted), "GROUP_ID_NOT_FOUND")?;
    run.ask("its offsets", 9, &committed(9, deleted, None), "ok offsets=0")?;
    let setting = configs::describe(configs::TOPIC, &u.name, &["retention.ms"]);
    run.ask("the setting", 4, &setting, "retention.ms=123456789")?;
    let grown = run.await_topic("u")?;
    run.see_ends("the new partition", &grown, &[0, 0])?;

    run.await_topic("t")?;
    run.append(t, 0, run.batch(&["c"]))?;
    run.ask("where the old epoch ends", 4, &cluster::epoch_end(t, 0, -1, 0), "ok epoch=0 end=2")?;
    run.ask("asked in the old epoch", 4, &cluster::epoch_end(t, 0, 0, 0), "FENCED_LEADER_EPOCH")
}
