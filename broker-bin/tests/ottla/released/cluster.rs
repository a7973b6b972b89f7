//! The upgrade of a three-node cluster of 0.1.0.
//!
//! The archive holds the data directories `1` to `3` as 0.1.0 left them. The topic `deleted` was
//! made and deleted. Each of the three partitions of `orders` got 100 records, which the group
//! `billing` read. Node 3 was killed, and each partition got 50 more. Then node 2 was stopped, and
//! node 1 killed.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::json;

use super::extract;
use crate::harness::{Ended, eventually, ottla, run};
use crate::three_nodes::ThreeNodes;

const KEEP_ALL: &str = "--set log.retention.ms=-1 --set offsets.retention.minutes=2147483647";

fn released() -> ThreeNodes {
    let nodes = ThreeNodes::new(KEEP_ALL);
    extract("0.1.0-three-nodes.zip", nodes.directory());
    nodes
}

fn command(nodes: &ThreeNodes, line: &str) -> Ended {
    run(&mut ottla(&format!("{line} -b {}", nodes.addresses.join(","))), b"")
}

fn check_whole(nodes: &ThreeNodes) {
    for partition in 0..3 {
        let written = String::from_iter((0..150).map(|it| format!("{partition}-{it}\n")));
        assert_eq!(command(nodes, &format!("consume orders -p {partition}")).ok(), written);
    }
    let group = command(nodes, "group describe billing --json").json();
    assert!((0..3).all(|index| group["partitions"][index]["committed"] == 100), "{group}");
    command(nodes, "topic describe deleted").exits(4, "deleted");
}

#[test]
fn a_three_node_cluster_of_0_1_0_opens_whole() {
    let mut nodes = released();
    (1..=3).for_each(|id| nodes.start_node(id));
    command(&nodes, "cluster health --wait 60s").ok();
    check_whole(&nodes);

    let status = command(&nodes, "cluster upgrade status --json").json();
    assert_eq!((&status["format_level"], &status["state"]), (&json!(2), &json!("finalized")));
    let described = command(&nodes, "cluster describe --json").json();
    assert!((0..3).all(|it| described["brokers"][it]["version"] == env!("CARGO_PKG_VERSION")));
    command(&nodes, "cluster upgrade finalize").exits(0, "nothing to finalize");

    // Node 3 has caught up from the migrated logs, and serves them with node 1 gone.
    let first = nodes.processes.remove(0);
    first.signal(Signal::SIGTERM);
    first.end().ok();
    check_whole(&nodes);
}

#[test]
fn a_node_does_not_start_while_one_of_0_1_runs() {
    let mut nodes = released();
    nodes.start_node(1);
    eventually("it listens for its peers", || {
        let greeting_of_0_1 = b"\0\0\0\x08OTPR\x01\x04\0\0";
        TcpStream::connect(&nodes.peers[0]).and_then(|mut it| it.write_all(greeting_of_0_1)).is_ok()
    });
    nodes.processes.remove(0).end().exits(1, "still runs Ottla 0.1");
}

#[test]
fn the_migration_waits_for_a_node_that_hangs_and_not_for_one_that_has_stopped() {
    let mut nodes = released();
    let hung = TcpListener::bind(&nodes.peers[2]).unwrap();
    nodes.start_as("serve", 1);
    nodes.start_node(2);
    let mut log = BufReader::new(nodes.processes[0].0.stderr.take().unwrap()).lines();
    eventually("node 1 waits for node 3", || {
        let line = log.next().unwrap().unwrap();
        line.contains("waiting to migrate") && line.contains("node 3")
    });

    drop(hung);

    eventually("the other two serve", || command(&nodes, "topic list").code == Some(0));
    assert_eq!(command(&nodes, "cluster upgrade status --json").json()["format_level"], 2);
}
