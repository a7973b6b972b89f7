//! Commands that go on while the node that they were talking to is frozen.

use std::io::{BufRead, BufReader, Write};

use nix::sys::signal::Signal;

use super::ThreeNodes;
use crate::harness::{Ended, Running, eventually, ottla, run};

fn ask(address: &str, line: &str, input: &str) -> Ended {
    run(&mut ottla(&format!("{line} --timeout 50s -b {address}")), input.as_bytes())
}

/// A cluster with a topic `t` of one partition, and all its addresses.
fn start() -> (ThreeNodes, String) {
    let nodes = ThreeNodes::start(
        "--set offsets.topic.num.partitions=1 --set group.initial.rebalance.delay.ms=0",
    );
    let all = nodes.addresses.join(",");
    ask(&all, "cluster health --wait 50s", "").ok();
    ask(&all, "topic create t", "").ok();
    (nodes, all)
}

/// Freezes the leader of the topic's first partition, and gives another node's address.
fn freeze_leader<'a>(nodes: &'a ThreeNodes, topic: &str) -> &'a str {
    ask(&nodes.addresses[0], "cluster health --wait 50s", "").ok();
    let described = ask(&nodes.addresses[0], &format!("topic describe {topic} --json"), "").json();
    let leader = described["partitions"][0]["leader"].as_u64().unwrap() as usize;
    nodes.processes[leader - 1].signal(Signal::SIGSTOP);
    let other = &nodes.addresses[leader % 3];
    eventually("it is fenced", || {
        let health = run(&mut ottla(&format!("cluster health --timeout 1s -b {other}")), b"");
        health.stderr.contains(&format!("broker {leader} is down"))
    });
    other
}

#[test]
fn a_member_commits_at_the_next_coordinator_when_its_own_is_frozen() {
    let (nodes, all) = start();
    let line = "consume t -g g --follow -X auto.commit.interval.ms=50 --timeout 20s";
    // With these, neither a heartbeat nor a request's timeout comes to the commit's aid.
    let slow = "-X heartbeat.interval.ms=40000 -X request.timeout.ms=20000";
    let mut consumer = Running::start(&mut ottla(&format!("{line} {slow} -b {all}")));
    let mut lines = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
    let committed = |address: &str| {
        ask(address, "group describe g --json", "").json()["partitions"][0]["committed"].take()
    };
    ask(&all, "produce t", "a").ok();
    assert_eq!(lines.next().unwrap().unwrap(), "a");
    eventually("the first is committed", || committed(&all) == 1);

    let other = freeze_leader(&nodes, "__consumer_offsets");
    ask(other, "produce t", "b").ok();

    eventually("it commits or ends", || {
        consumer.0.try_wait().unwrap().is_some() || committed(other) == 2
    });
    assert!(consumer.0.try_wait().unwrap().is_none(), "{:?}", consumer.end());
    assert_eq!(lines.next().unwrap().unwrap(), "b");
}

#[test]
fn a_producer_writes_to_the_next_leader_when_its_own_is_frozen() {
    let (nodes, all) = start();
    let line = format!("produce t --timeout 20s -X request.timeout.ms=20000 -b {all}");
    let mut producer = Running::start(&mut ottla(&line));
    let mut stdin = producer.0.stdin.take().unwrap();
    stdin.write_all(b"a\n").unwrap();
    eventually("the first is written", || ask(&all, "consume t", "").ok() == "a\n");

    let other = freeze_leader(&nodes, "t");
    stdin.write_all(b"b\n").unwrap();
    drop(stdin);

    producer.end().exits(0, "2 written");
    assert_eq!(ask(other, "consume t", "").ok(), "a\nb\n");
}
