//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::{Duration, Instant};

use anyhow::Result;
use kafka_protocol::messages::{ApiKey, GroupId, SyncGroupRequest};
use ottla_harness::wire::group::{committed, describe};
use ottla_harness::wire::request::text;

use super::member::Member;
use super::versions::advertised;
use crate::run::Run;
use crate::show::Show;

pub(crate) fn every_version(run: &mut Run) -> Result<()> {
    for version in advertised(run, ApiKey::JoinGroup)? {
        let mut a = Member::new(&run.group(&format!("j{version}"))?, "a");
        a.see_join(run, version, "ok generation=1 protocol=p leader=a member=a a metadata=a")?;
    }
    for version in advertised(run, ApiKey::SyncGroup)? {
        let mut a = Member::new(&run.group(&format!("s{version}"))?, "a");
        a.see_join(run, 3, "ok")?;
        run.ask("sync", version, &a.sync(&[&a]), "ok assignment=for-a")?;
    }
    let a = Member::new(&run.group("h")?, "a").join_alone(run)?;
    for version in advertised(run, ApiKey::Heartbeat)? {
        run.ask("heartbeat", version, &a.heartbeat(), "ok")?;
    }
    for version in advertised(run, ApiKey::LeaveGroup)? {
        let a = Member::new(&run.group(&format!("l{version}"))?, "a").join_alone(run)?;
        run.ask("leave", version, &a.leave(version), if version < 3 { "ok" } else { "ok a ok" })?;
        run.ask("leave again", version, &a.leave(version), "UNKNOWN_MEMBER_ID")?;
    }
    Ok(())
}

/// By default Kafka holds a new group's first rebalance for three seconds.
pub(crate) fn a_lone_member_waits_for_nobody(run: &mut Run) -> Result<()> {
    // A delay would hold up every try, and a busy machine only some.
    let mut quickest = Duration::MAX;
    for attempt in 0..5 {
        let a = Member::new(&run.group(&format!("g{attempt}"))?, "a");
        let start = Instant::now();
        a.join_alone(run)?;
        quickest = quickest.min(start.elapsed());
    }
    run.see("assigned at once", quickest < Duration::from_millis(500), "true");
    Ok(())
}

pub(crate) fn bad_joins(run: &mut Run) -> Result<()> {
    let g = &run.group("g")?;
    let b = || Member::new(g, "b");
    let inconsistent = "INCONSISTENT_GROUP_PROTOCOL";
    let nameless = Member::new(&GroupId::default(), "b");
    run.ask("no group id", 9, &nameless.join, "INVALID_GROUP_ID")?;
    for timeout in [-1, 0, 499, 1_800_001] {
        let join = b().join.with_session_timeout_ms(timeout);
        run.ask(&format!("a session of {timeout} ms"), 9, &join, "INVALID_SESSION_TIMEOUT")?;
    }
    run.ask("an id in a missing group", 9, &b().with_id("x").join, "UNKNOWN_MEMBER_ID")?;
    run.ask("no protocols", 9, &b().speaking(&[]).join, inconsistent)?;
    run.ask("no protocol type", 9, &b().join.with_protocol_type(text("")), inconsistent)?;

    let a = Member::new(g, "a").join_alone(run)?;
    run.ask("an unknown id", 9, &b().with_id("x").join, "UNKNOWN_MEMBER_ID")?;
    run.ask("another protocol type", 9, &b().join.with_protocol_type(text("x")), inconsistent)?;
    run.ask("no protocol in common", 9, &b().speaking(&["q"]).join, inconsistent)?;
    run.ask("the group was not disturbed", 4, &a.heartbeat(), "ok")
}

pub(crate) fn unknown_and_stale_members(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    let a = Member::new(&run.group("g")?, "a").join_alone(run)?;
    let lost = Member::new(&run.group("missing")?, "x").with_id("x").in_generation(1);
    for (label, member, expected) in [
        ("an older generation", a.in_generation(0), "ILLEGAL_GENERATION"),
        ("a newer generation", a.in_generation(2), "ILLEGAL_GENERATION"),
        ("an unknown member", a.clone().with_id("x"), "UNKNOWN_MEMBER_ID"),
        ("an unknown instance", a.clone().with_instance("x"), "UNKNOWN_MEMBER_ID"),
    ] {
        run.ask(&format!("heartbeat of {label}"), 4, &member.heartbeat(), expected)?;
        run.ask(&format!("sync of {label}"), 5, &member.sync(&[]), expected)?;
        run.ask(&format!("commit of {label}"), 9, &member.commit(t, 1), expected)?;
    }
    run.ask("heartbeat in a missing group", 4, &lost.heartbeat(), "UNKNOWN_MEMBER_ID")?;
    run.ask("sync in a missing group", 5, &lost.sync(&[]), "UNKNOWN_MEMBER_ID")?;
    run.ask("leaving a missing group", 5, &lost.leave(5), "UNKNOWN_MEMBER_ID")?;
    run.ask("commit in a missing group", 8, &lost.commit(t, 1), "ILLEGAL_GENERATION")?;
    run.ask("commit in a missing group", 9, &lost.commit(t, 1), "GROUP_ID_NOT_FOUND")?;
    let outsider = a.in_generation(-1).with_id("");
    run.ask("commit from outside a live group", 9, &outsider.commit(t, 1), "UNKNOWN_MEMBER_ID")?;
    let other = a.sync(&[]).with_protocol_name(Some(text("q")));
    run.ask("sync in another protocol", 5, &other, "INCONSISTENT_GROUP_PROTOCOL")?;
    run.ask("nothing was committed", 9, &committed(9, &a.join.group_id, None), "ok offsets=0")
}

pub(crate) fn rebalance(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 1, &[])?);
    let mut a = Member::new(g, "a").speaking(&["q", "p"]);
    a.see_join(run, 9, "ok generation=1 protocol=q")?;
    run.ask("before the assignment", 5, &describe(g), "state=CompletingRebalance members=1")?;
    run.ask("heartbeat before the assignment", 4, &a.heartbeat(), "ok")?;
    run.ask("commit before the assignment", 9, &a.commit(t, 1), "REBALANCE_IN_PROGRESS")?;
    let nothing = a.sync(&[]).with_protocol_name(Some(text("q")));
    run.ask("a member that is left out", 5, &nothing, "ok assignment=")?;

    let mut b = Member::new(g, "b");
    a.admit(run, &mut b)?;
    run.ask("the common protocol won", 5, &describe(g), "state=Stable protocol=p members=2")?;
    run.ask("sync again", 5, &b.sync(&[]), "ok assignment=for-b")?;
    b.see_join(run, 9, "ok generation=2 leader=a")?;
    run.ask("an unchanged follower starts no rebalance", 4, &a.heartbeat(), "ok")?;

    run.ask("the leader leaves", 5, &a.leave(5), "ok a ok")?;
    run.ask("meanwhile", 5, &describe(g), "state=PreparingRebalance members=1")?;
    run.ask("heartbeat meanwhile", 4, &b.heartbeat(), "REBALANCE_IN_PROGRESS")?;
    run.ask("sync meanwhile", 5, &b.sync(&[]), "REBALANCE_IN_PROGRESS")?;
    run.ask("commit meanwhile", 9, &b.commit(t, 2), "t/0 ok")?;
    run.ask("commit of the one that left", 9, &a.commit(t, 1), "UNKNOWN_MEMBER_ID")?;
    b.see_join(run, 9, "ok generation=3 leader=b members=1")?;
    run.ask("the last one leaves", 5, &b.leave(5), "ok b ok")?;
    run.ask("afterwards", 5, &describe(g), "state=Empty type=test members=0")?;
    run.ask("the offset stays", 9, &committed(9, g, None), "t/0 ok offset=2")
}

pub(crate) fn timeouts(run: &mut Run) -> Result<()> {
    let g = &run.group("silent")?;
    let (mut a, mut b) = (Member::new(g, "a").join_alone(run)?, Member::new(g, "b"));
    b.join.session_timeout_ms = 2000;
    a.admit(run, &mut b)?;
    run.ask_soon("a session ends", 4, &a.heartbeat(), "REBALANCE_IN_PROGRESS")?;
    a.see_join(run, 9, "ok generation=3 members=1")?;
    run.ask("the silent member", 4, &b.heartbeat(), "UNKNOWN_MEMBER_ID")?;

    let g = &run.group("slow")?;
    let [mut a, mut b] = ["a", "b"].map(|name| Member::new(g, name));
    (a.join.rebalance_timeout_ms, b.join.rebalance_timeout_ms) = (2000, 2000);
    let a = a.join_alone(run)?;
    b.see_join(run, 9, "ok generation=2 leader=b members=1")?;
    run.ask("the member that did not rejoin", 4, &a.heartbeat(), "UNKNOWN_MEMBER_ID")?;
    run.ask_soon("a leader that never assigns", 4, &b.heartbeat(), "UNKNOWN_MEMBER_ID")
}

pub(crate) fn a_parked_sync_is_answered(run: &mut Run) -> Result<()> {
    let g = &run.group("g")?;
    let (mut a, mut b) = (Member::new(g, "a").join_alone(run)?, Member::new(g, "b"));
    let parked = b.begin_join(run, 9)?;
    run.ask_soon("the leader is told", 4, &a.heartbeat(), "REBALANCE_IN_PROGRESS")?;
    a.see_join(run, 9, "ok generation=2")?;
    b.end_join(run, 9, parked)?;
    let mut parked = run.connect()?;
    parked.send(5, &b.sync(&[]))?;
    run.ask("the leader leaves without assigning", 5, &a.leave(5), "ok a ok")?;
    let seen = parked.receive::<SyncGroupRequest>(5)?.show(&run.names);
    run.see("the follower's sync", seen, "REBALANCE_IN_PROGRESS");
    Ok(())
}

pub(crate) fn static_members(run: &mut Run) -> Result<()> {
    let (g, t) = (&run.group("g")?, &run.topic("t", 1, &[])?);
    let mut a = Member::new(g, "a").with_instance("one").join_alone(run)?;
    let mut b = Member::new(g, "b").with_instance("two");
    a.admit(run, &mut b)?;

    let mut b2 = Member::new(g, "b2").with_instance("two");
    b2.see_join(run, 9, "ok generation=2 leader=a member=b2 members=0")?;
    run.ask("it inherits the assignment", 5, &b2.sync(&[]), "ok assignment=for-b")?;
    run.ask("with no rebalance", 4, &a.heartbeat(), "ok")?;
    let fenced = "FENCED_INSTANCE_ID";
    run.ask("heartbeat of the replaced", 4, &b.heartbeat(), fenced)?;
    run.ask("sync of the replaced", 5, &b.sync(&[]), fenced)?;
    run.ask("commit of the replaced", 9, &b.commit(t, 1), fenced)?;
    run.ask("join of the replaced", 9, &b.join, fenced)?;
    run.ask("leave of the replaced", 5, &b.leave(5), fenced)?;

    // A leader that returns must not assign: old versions are told that somebody else leads.
    let mut a2 = Member::new(g, "a2").with_instance("one");
    a2.see_join(run, 5, "ok generation=2 leader=a member=a2 members=0")?;
    let mut a3 = Member::new(g, "a3").with_instance("one");
    a3.see_join(run, 9, "ok generation=2 leader=a3 member=a3 skip_assignment=true members=2")?;
    run.ask("described", 5, &describe(g), "state=Stable a3 instance=one b2 instance=two")?;
    run.ask("removed by its instance id alone", 5, &b2.with_id("").leave(5), "ok instance=two ok")?;
    run.ask("which starts a rebalance", 4, &a3.heartbeat(), "REBALANCE_IN_PROGRESS")
}
