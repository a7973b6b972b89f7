//! `ottla cluster`.

mod failover;

use std::net::TcpListener;

use nix::sys::signal::Signal;
use ottla_broker::Cluster;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::harness::{Ended, Node, Running, dead_address, eventually, ottla, run};
use crate::three_nodes::ThreeNodes;

fn three_nodes() -> (Cluster, Runtime) {
    let runtime = Runtime::new().unwrap();
    (runtime.block_on(Cluster::builder().nodes(3).start()).unwrap(), runtime)
}

fn ask(cluster: &Cluster, node: i32, line: &str) -> Ended {
    run(&mut ottla(&format!("{line} --timeout 1m -b {}", cluster.address(node).unwrap())), b"")
}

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
        json!({"healthy": true, "brokers": 1, "partitions": 3, "offline": 0, "under_replicated": 0, "problems": [], "faults": [], "partial": false})
    );
}

#[test]
fn health_names_a_sick_node_with_the_cause_and_what_helps_whichever_node_is_asked() {
    let (cluster, _runtime) = three_nodes();
    ask(&cluster, 1, "cluster health --wait 1m").ok();
    cluster.hang_disk(2).unwrap();
    let check = |node| ask(&cluster, node, "cluster health --json");
    eventually("the fault is found", || check(1).stderr.contains("does not answer"));

    for node in 1..=3 {
        let failed = check(node);
        let shown: serde_json::Value = serde_json::from_slice(&failed.stdout).unwrap();
        let fault = &shown["faults"][0];
        assert_eq!((&fault["node"], &fault["cause"]), (&json!(2), &json!("disk_hung")));
        assert!(fault["advice"].as_str().unwrap().contains("replace the disk"));
    }
    ask(&cluster, 3, "cluster health").exits(6, "node 2: the disk of");

    cluster.heal();
    ask(&cluster, 2, "cluster health --wait 1m").ok();
}

#[test]
fn health_blames_lost_records_on_the_leader_and_not_on_the_follower_that_waits_for_them() {
    let (cluster, runtime) = three_nodes();
    ask(&cluster, 1, "topic create t --partitions 1 --replicas 3").ok();
    let produce = format!("produce t -b {}", cluster.bootstrap());
    for _ in 0..3 {
        run(&mut ottla(&produce), b"a\n").ok();
    }
    runtime
        .block_on(async {
            cluster.wait_in_sync().await?;
            cluster.wipe(3).await?;
            cluster.corrupt(1, "t", 0, 1).await?;
            cluster.corrupt(2, "t", 0, 1).await?;
            cluster.restart(3).await
        })
        .unwrap();

    // The leadership moves once, before the second replica is known to be damaged too.
    eventually("both copies are named, and the follower is not", || {
        let found = ask(&cluster, 1, "cluster health").stderr;
        let lost = found.matches("t-0 is damaged at offset 1, and no replica has them whole");
        lost.count() == 2 && !found.contains("out of sync")
    });

    ask(&cluster, 1, "topic discard-damaged t --partition 0 --yes").ok();
    ask(&cluster, 1, "cluster health --wait 1m").ok();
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
    run(&mut ottla(&format!("produce t --partition 1 -b {}", node.address)), b"a\n").ok();
    node.stop(Signal::SIGTERM);
    for file in ["t-1/ottla.state", "t-1/ottla.synced"] {
        std::fs::write(node.file(file), "damaged").unwrap();
    }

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

#[test]
fn every_node_names_the_real_controller() {
    let (cluster, runtime) = three_nodes();

    eventually("all name the same controller", || {
        let controller = runtime.block_on(cluster.controller()).unwrap();
        let named = |node| ask(&cluster, node, "cluster describe --json").json();
        (1..=3).all(|node| named(node)["controller"] == controller)
    });
}

#[test]
fn a_node_that_is_down_is_described_and_fails_the_check_though_it_keeps_no_replica() {
    let (cluster, runtime) = three_nodes();
    runtime.block_on(cluster.stop(3)).unwrap();
    let describe = || ask(&cluster, 1, "cluster describe --json").json();
    eventually("it is no longer live", || describe()["brokers"][2].is_null());

    let described = describe();

    assert_eq!(described["down"][0]["port"], cluster.address(3).unwrap().port());
    assert_eq!((&described["down"][0]["id"], &described["voters"]), (&json!(3), &json!([1, 2, 3])));
    assert!(ask(&cluster, 1, "cluster describe").ok().contains("it is down"));
    ask(&cluster, 1, "cluster health").exits(6, "broker 3 is down");
}

#[test]
fn health_waits_for_every_node_of_a_new_cluster() {
    let nodes = ThreeNodes::start("");

    let checks = nodes.addresses.each_ref().map(|address| {
        Running::start(&mut ottla(&format!("cluster health --wait 1m --json -b {address}")))
    });

    assert_eq!(checks.map(|check| check.end().json()["brokers"].take()), [3, 3, 3]);
}
