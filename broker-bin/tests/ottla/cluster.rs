//! `ottla cluster`.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Node, Running, dead_address, ottla};

#[test]
fn a_sound_cluster_is_described_and_healthy() {
    let node = Node::start();
    node.run("topic create t --partitions 3").ok();

    let cluster = node.run("cluster describe --json").json();
    let broker = &cluster["brokers"][0];
    assert_eq!(format!("{}:{}", broker["host"].as_str().unwrap(), broker["port"]), node.address);
    assert_eq!(
        (&cluster["controller"], &broker["reachable"], &broker["rack"]),
        (&json!(1), &json!(true), &json!(null))
    );
    assert_eq!(
        node.run("cluster health --json").json(),
        json!({"healthy": true, "brokers": 1, "partitions": 3, "offline": 0, "under_replicated": 0, "problems": []})
    );
}

#[test]
fn a_wrong_advertised_address_is_explained() {
    let (_held, dead) = dead_address();
    let node = Node::with(&format!("--advertise {dead}"));
    let complaint = format!("broker 1 advertises {dead}, which cannot be reached from here");

    assert!(node.run("cluster describe").ok().contains(&complaint));
    node.run("cluster health --wait 300ms").exits(6, &complaint);
    for line in ["topic create u", "produce t", "consume t"] {
        node.feed(&format!("{line} --timeout 2s"), "a\n")
            .exits(3, &complaint)
            .exits(3, "--advertise");
    }
}

#[test]
fn an_offline_partition_fails_the_check() {
    let mut node = Node::start();
    node.run("topic create t --partitions 2").ok();
    node.stop(Signal::SIGTERM);
    std::fs::write(node.file("t-1/ottla.state"), "damaged").unwrap();

    let node = Node::with(&format!("--data-dir {}", node.file("").display()));

    node.run("cluster health").exits(6, "1 partition with no leader: t-1");
    assert_eq!(node.run("topic describe t --json").json()["partitions"][1]["end"], json!(null));
}

#[test]
fn health_waits_for_a_node_that_is_not_up_yet() {
    let (node, listener) = (Node::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    node.signal(Signal::SIGSTOP);
    let line = format!(
        "cluster health --wait 1m --timeout 500ms -b {},{}",
        listener.local_addr().unwrap(),
        node.address
    );
    let waiting = Running::start(&mut ottla(&line));

    // Each attempt comes to the silent address once.
    let _attempts = [(); 3].map(|()| listener.accept().unwrap());
    node.signal(Signal::SIGCONT);

    assert!(waiting.end().ok().contains("yes"));
}
