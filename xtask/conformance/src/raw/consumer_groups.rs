//! ConsumerGroupHeartbeat and ConsumerGroupDescribe: the protocol in which the broker assigns.

use anyhow::Result;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, GroupId,
    OffsetCommitRequest,
};
use ottla_harness::wait_for;
use ottla_harness::wire::request::{text, topic_name};
use ottla_harness::wire::{TIMEOUT, Topic, check, group};

use super::cluster;
use super::member::{LONG_MS, Member};
use super::versions::advertised;
use crate::run::Run;
use crate::show::Show;

/// The epochs that a member leaves with: for good, or to return under its instance id.
const LEAVE: i32 = -1;
const LEAVE_STATIC: i32 = -2;

/// A member, whose every request the scenario sends itself.
#[derive(Debug, Clone)]
pub(super) struct Consumer {
    join: ConsumerGroupHeartbeatRequest,
    epoch: i32,
    /// What the broker last told it to hold.
    assigned: Vec<TopicPartitions>,
}

impl Consumer {
    pub(super) fn new(run: &mut Run, group: &GroupId, name: &str, topic: &Topic) -> Self {
        let id = run.name(name);
        run.names.members.push((id.clone(), name.to_owned()));
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(text(&id))
            .with_rebalance_timeout_ms(LONG_MS)
            .with_subscribed_topic_names(Some(vec![topic_name(&topic.name)]))
            .with_topic_partitions(Some(Vec::new()));
        Self { join, epoch: 0, assigned: Vec::new() }
    }

    /// A heartbeat that reports no change.
    pub(super) fn heartbeat(&self) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_member_id(self.join.member_id.clone())
            .with_instance_id(self.join.instance_id.clone())
            .with_member_epoch(self.epoch)
    }

    /// Joins, or reports that it owns its last assignment. Returns how many partitions it is now
    /// assigned.
    fn reconcile(&mut self, run: &Run) -> Result<usize> {
        let request = match self.epoch {
            0 => self.join.clone(),
            _ => self.heartbeat().with_topic_partitions(Some(self.assigned.clone())),
        };
        let response = run.call(1, &request)?;
        check(response.error_code)?;
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter().map(|topic| {
                TopicPartitions::default()
                    .with_topic_id(topic.topic_id)
                    .with_partitions(topic.partitions)
            });
            self.assigned = topics.collect();
        }
        Ok(self.assigned.iter().map(|topic| topic.partitions.len()).sum())
    }

    /// Sends heartbeats until it is told to hold `count` partitions, and does not yet confirm.
    fn await_share(&mut self, run: &Run, count: usize) -> Result<()> {
        wait_for(&format!("a share of {count}"), TIMEOUT, || {
            Ok((self.reconcile(run)? == count).then_some(()))
        })
    }

    pub(super) fn settle(&mut self, run: &Run, count: usize) -> Result<()> {
        self.await_share(run, count)?;
        self.reconcile(run).map(drop)
    }

    fn commit(&self, topic: &Topic, epoch: i32) -> OffsetCommitRequest {
        group::commit(&self.join.group_id, topic, &[(0, 1)])
            .with_member_id(self.join.member_id.clone())
            .with_generation_id_or_member_epoch(epoch)
    }
}

pub(super) fn describe(group: &GroupId) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()])
}

pub(crate) fn every_version(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 2, &[])?;
    for version in advertised(run, ApiKey::ConsumerGroupHeartbeat)? {
        let g = &run.group(&format!("g{version}"))?;
        let mut a = Consumer::new(run, g, "a", t);
        a.join.rack_id = Some(text("east"));
        a.settle(run, 2)?;
        run.ask(
            "nothing new",
            version,
            &a.heartbeat(),
            "ok member=a epoch=some interval=200 unchanged",
        )?;
        let full = a
            .join
            .clone()
            .with_member_epoch(a.epoch)
            .with_topic_partitions(Some(a.assigned.clone()));
        run.ask("every field sent again", version, &full, "ok assigned #t/0+1")?;
        for version in advertised(run, ApiKey::ConsumerGroupDescribe)? {
            let stable =
                "ok state=Stable assignor=uniform a rack=east t assigned t#t/0+1 target t#t/0+1";
            run.ask("described", version, &describe(g), stable)?;
        }
        run.ask("leave", version, &a.heartbeat().with_member_epoch(LEAVE), "ok member=a epoch=-1")?;
        run.ask(
            "afterwards",
            1,
            &describe(g).with_include_authorized_operations(true),
            "ok state=Empty members=0",
        )?;
    }
    let nameless = Consumer::new(run, &run.group("g")?, "a", t).join.with_member_id(text(""));
    let given = run.call(0, &nameless)?.member_id.is_some_and(|id| !id.is_empty());
    run.see("in version 0 the broker makes up an id", given, "true");
    run.ask("in version 1 it does not", 1, &nameless, "INVALID_REQUEST")
}

pub(crate) fn bad_heartbeats(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 1, &[])?);
    let mut a = Consumer::new(run, g, "a", t);
    let (join, invalid) = (|| a.join.clone(), "INVALID_REQUEST");
    let holding = vec![TopicPartitions::default().with_topic_id(t.id).with_partitions(vec![0])];
    for (label, request, expected) in [
        ("no group id", join().with_group_id(GroupId::default()), invalid),
        ("no rebalance timeout", join().with_rebalance_timeout_ms(-1), invalid),
        ("no subscription", join().with_subscribed_topic_names(None), invalid),
        ("joining with partitions", join().with_topic_partitions(Some(holding)), invalid),
        ("an empty instance id", join().with_instance_id(Some(text(""))), invalid),
        (
            "leaving for a restart with no instance id",
            join().with_member_epoch(LEAVE_STATIC),
            invalid,
        ),
        ("epoch -3", join().with_member_epoch(-3), invalid),
        (
            "an unknown assignor",
            join().with_server_assignor(Some(text("x"))),
            "UNSUPPORTED_ASSIGNOR",
        ),
        ("a missing group", a.heartbeat().with_member_epoch(1), "GROUP_ID_NOT_FOUND"),
        (
            "a bad regex",
            join().with_subscribed_topic_regex(Some(text("("))),
            "INVALID_REGULAR_EXPRESSION",
        ),
    ] {
        run.ask(label, 1, &request, expected)?;
    }
    run.ask("a missing group", 1, &describe(&run.group("missing")?), "GROUP_ID_NOT_FOUND")?;

    a.settle(run, 1)?;
    let stranger = a.heartbeat().with_member_id(text("x"));
    run.ask("an unknown member", 1, &stranger, "UNKNOWN_MEMBER_ID")?;
    run.ask(
        "an unknown member leaves",
        1,
        &stranger.with_member_epoch(LEAVE),
        "UNKNOWN_MEMBER_ID",
    )?;
    run.ask(
        "a later epoch",
        1,
        &a.heartbeat().with_member_epoch(a.epoch + 1),
        "FENCED_MEMBER_EPOCH",
    )
}

pub(crate) fn commits_are_fenced(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 1, &[])?);
    let mut a = Consumer::new(run, g, "a", t);
    a.settle(run, 1)?;
    run.ask("in its epoch", 9, &a.commit(t, a.epoch), "t/0 ok")?;
    run.ask("in an old version", 8, &a.commit(t, a.epoch), "UNSUPPORTED_VERSION")?;
    run.ask("before it had the partition", 9, &a.commit(t, a.epoch - 1), "STALE_MEMBER_EPOCH")?;
    run.ask("in a later epoch", 9, &a.commit(t, a.epoch + 1), "STALE_MEMBER_EPOCH")?;
    run.ask(
        "by a stranger",
        9,
        &a.commit(t, a.epoch).with_member_id(text("x")),
        "UNKNOWN_MEMBER_ID",
    )?;
    run.ask("from outside", 9, &group::commit(g, t, &[(0, 9)]), "UNKNOWN_MEMBER_ID")?;
    for (label, id, epoch, expected) in [
        ("fetch in its epoch", Some(a.join.member_id.clone()), a.epoch, "ok offset=1"),
        (
            "fetch in a later epoch",
            Some(a.join.member_id.clone()),
            a.epoch + 1,
            "STALE_MEMBER_EPOCH",
        ),
        ("fetch by a stranger", Some(text("x")), a.epoch, "UNKNOWN_MEMBER_ID"),
        ("fetch from outside", None, -1, "ok offset=1"),
    ] {
        let mut fetch = group::committed(9, g, None);
        (fetch.groups[0].member_id, fetch.groups[0].member_epoch) = (id, epoch);
        run.ask(label, 9, &fetch, expected)?;
    }
    run.ask("deleting the live group", 2, &group::delete(g), "NON_EMPTY_GROUP")
}

pub(crate) fn a_partition_moves_only_once_released(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 2, &[])?);
    let [mut a, mut b] = ["a", "b"].map(|name| Consumer::new(run, g, name, t));
    a.settle(run, 2)?;
    let first_epoch = a.epoch;
    run.see("the newcomer's share", b.reconcile(run)?, "0");
    a.await_share(run, 1)?;
    run.see("the owner's epoch waits for it", a.epoch == first_epoch, "true");
    run.see("the newcomer's share, before the release", b.reconcile(run)?, "0");
    run.see("the group", &run.call(1, &describe(g))?.groups[0].group_state, "Reconciling");
    run.ask("the owner may still commit", 9, &a.commit(t, a.epoch), "t/0 ok")?;
    a.reconcile(run)?;
    run.see("the release moves its epoch on", a.epoch > first_epoch, "true");
    let retry = a
        .heartbeat()
        .with_member_epoch(first_epoch)
        .with_topic_partitions(Some(a.assigned.clone()));
    run.see("a retry of the release", run.call(1, &retry)?.member_epoch == a.epoch, "true");
    b.settle(run, 1)?;
    run.see("their shares differ", a.assigned != b.assigned, "true");

    run.ask("the topic grows", 3, &cluster::grow(t, 4), "ok")?;
    a.settle(run, 2)?;
    b.settle(run, 2)?;
    run.ask("one leaves", 1, &a.heartbeat().with_member_epoch(LEAVE), "ok epoch=-1")?;
    b.settle(run, 4)?;
    run.ask("described", 1, &describe(g), "state=Stable members=1 b assigned t#t/0+1+2+3")?;
    run.connect()?.delete_topic(t)?;
    b.settle(run, 0)
}

pub(crate) fn a_member_that_will_not_release_is_removed(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 2, &[])?);
    let [mut a, mut b] = ["a", "b"].map(|name| Consumer::new(run, g, name, t));
    (a.join.rebalance_timeout_ms, b.join.server_assignor) = (500, Some(text("range")));
    a.settle(run, 2)?;
    b.reconcile(run)?;
    let unreleased = a.heartbeat().with_topic_partitions(Some(a.assigned.clone()));
    run.ask_soon("its heartbeats", 1, &unreleased, "UNKNOWN_MEMBER_ID")?;
    b.settle(run, 2)?;
    run.ask("described", 1, &describe(g), "state=Stable assignor=range members=1 b")
}

pub(crate) fn static_members(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 2, &[])?);
    let [mut a, mut b] = ["a", "b"].map(|name| Consumer::new(run, g, name, t));
    (a.join.instance_id, b.join.instance_id) = (Some(text("one")), Some(text("one")));
    a.settle(run, 2)?;
    run.ask("an instance id in use", 1, &b.join, "UNRELEASED_INSTANCE_ID")?;
    run.ask(
        "it leaves for a restart",
        1,
        &a.heartbeat().with_member_epoch(LEAVE_STATIC),
        "ok epoch=-2",
    )?;
    run.ask(
        "its place is kept",
        1,
        &describe(g),
        "members=1 a instance=one epoch=-2 assigned t#t/0+1",
    )?;
    let returned = run.call(1, &b.join)?;
    run.see("it returns", returned.show(&run.names), "ok member=b assigned #t/0+1");
    run.see("in the same epoch", returned.member_epoch == a.epoch, "true");
    run.ask("the replaced member", 1, &a.heartbeat(), "FENCED_INSTANCE_ID")
}

pub(crate) fn the_two_protocols_share_group_ids(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 1, &[])?);
    let (a, mut c) = (Member::new(g, "a").join_alone(run)?, Consumer::new(run, g, "c", t));
    run.ask("commit", 9, &a.commit(t, 5), "ok")?;
    run.ask("a classic group, in the new call", 1, &describe(g), "GROUP_ID_NOT_FOUND")?;
    run.ask("joining a live group of no consumers", 1, &c.join, "GROUP_ID_NOT_FOUND")?;
    run.ask("it empties", 5, &a.leave(5), "ok ok")?;
    c.settle(run, 1)?;
    run.ask("a consumer group, in the old call", 6, &group::describe(g), "GROUP_ID_NOT_FOUND")?;
    run.ask(
        "joining it as no consumer",
        9,
        &Member::new(g, "b").join,
        "INCONSISTENT_GROUP_PROTOCOL",
    )?;
    run.ask("it empties", 1, &c.heartbeat().with_member_epoch(LEAVE), "ok")?;
    Member::new(g, "b").join_alone(run)?;
    run.ask("the offset came through", 9, &group::committed(9, g, None), "t/0 ok offset=5")
}
