//! `ottla cluster rebalance`, `decommission` and `moves`, against a cluster in this process.

use std::collections::BTreeMap;

use ottla_broker::Cluster;
use ottla_client::{Client, TopicPartition};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::harness::{Ended, eventually, ottla, run};

pub(crate) struct Nodes {
    cluster: Cluster,
    runtime: Runtime,
}

impl Nodes {
    /// Four nodes, and a topic `t` with 8 partitions and some records, on all but the last node.
    pub(crate) fn lopsided() -> Self {
        let runtime = Runtime::new().unwrap();
        let builder = Cluster::builder().nodes(4).set("auto.leader.rebalance.enable", "false");
        let nodes = Self { cluster: runtime.block_on(builder.start()).unwrap(), runtime };
        nodes.stop_last();
        nodes.run("topic create t --partitions 8").ok();
        run(&mut nodes.command("produce t --key-separator ="), Self::records().as_bytes()).ok();
        nodes
    }

    fn records() -> String {
        (100..200).map(|n| format!("{n}={n}\n")).collect()
    }

    fn command(&self, line: &str) -> std::process::Command {
        ottla(&format!("{line} --timeout 1m -b {}", self.cluster.address(1).unwrap()))
    }

    pub(crate) fn run(&self, line: &str) -> Ended {
        run(&mut self.command(line), b"")
    }

    fn stop_last(&self) {
        self.runtime.block_on(self.cluster.stop(4)).unwrap();
        eventually("it is no longer listed", || {
            self.run("cluster describe --json").json()["brokers"].as_array().unwrap().len() == 3
        });
    }

    pub(crate) fn start_last(&self) {
        self.runtime.block_on(self.cluster.restart(4)).unwrap();
        eventually("it is listed", || {
            !self.run("cluster describe --json").json()["brokers"][3].is_null()
        });
    }

    pub(crate) fn start_a_move_to_the_stopped_node(&self) {
        self.runtime.block_on(async {
            let admin = Client::builder(self.cluster.bootstrap()).connect().await.unwrap().admin();
            admin.reassign([(TopicPartition::new("t", 5), vec![4, 1, 2])]).await.remove(0).unwrap();
        });
    }

    /// How many replicas each node keeps, and how many of them lead.
    fn shares(&self) -> Vec<(usize, usize)> {
        let mut shares = BTreeMap::<_, (usize, usize)>::new();
        for partition in
            self.run("topic describe t --json").json()["partitions"].as_array().unwrap()
        {
            for replica in partition["replicas"].as_array().unwrap() {
                let share = shares.entry(replica.as_i64()).or_default();
                *share = (share.0 + 1, share.1 + usize::from(*replica == partition["leader"]));
            }
        }
        shares.into_values().collect()
    }

    fn assert_records_are_intact(&self) {
        let read = self.run("consume t --count 100").ok();
        let mut values: Vec<u32> = read.lines().map(|line| line.parse().unwrap()).collect();
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(100..200));
    }
}

#[test]
fn a_cluster_grows_and_shrinks_and_keeps_its_records() {
    let nodes = Nodes::lopsided();
    nodes.run("cluster decommission 1 --yes").exits(1, "can take its replica of t-0");
    nodes.start_last();

    let plan = nodes.run("cluster rebalance --dry-run --json").json();
    nodes.run("cluster rebalance").exits(2, "copy 6 replicas");
    assert_eq!(nodes.shares().len(), 3);
    assert_eq!(nodes.run("cluster rebalance --yes --parallel 2 --json").json(), plan);
    eventually("all have the same share", || nodes.shares() == [(6, 2); 4]);
    nodes.run("cluster rebalance").exits(0, "balanced already");
    nodes.assert_records_are_intact();

    nodes.run("cluster decommission 4 --yes").exits(0, "Stop it");
    eventually("three are left", || nodes.shares().len() == 3);
    nodes.stop_last();
    nodes.run("cluster decommission 4 --yes").exits(0, "Broker 4 is removed");
    nodes.run("cluster decommission 4 --yes").exits(4, "no broker 4");
    nodes.assert_records_are_intact();
}

#[test]
fn a_dead_node_is_named_by_the_health_check_and_can_be_decommissioned() {
    let nodes = Nodes::lopsided();
    nodes.start_last();
    nodes.run("cluster rebalance --yes").ok();
    nodes.stop_last();

    nodes.run("cluster health").exits(6, "broker 4 is down, with 6 replicas: t-");
    nodes.run("cluster rebalance --yes").exits(1, "broker 4 is down");
    assert_eq!(nodes.run("cluster decommission 4 --yes --json").json()["removed"], true);
    nodes.run("cluster health --wait 1m").ok();
    nodes.assert_records_are_intact();
}

#[test]
fn a_stuck_move_is_shown_holds_up_other_plans_and_can_be_cancelled() {
    let nodes = Nodes::lopsided();
    nodes.start_a_move_to_the_stopped_node();

    assert_eq!(
        nodes.run("cluster moves --json").json()["moves"],
        json!([{"topic": "t", "partition": 5, "replicas": [4, 1, 2, 3], "adding": [4], "removing": [3]}])
    );
    nodes.run("cluster health").exits(6, "broker 4 is down, with 1 replica: t-5");
    nodes.run("cluster rebalance --yes").exits(1, "still moving 1 partition");
    assert_eq!(nodes.run("cluster moves --cancel --wait --json").json(), json!({"moves": []}));
}
