//! `ottla cluster recover`, step by step as docs/recovery.md has it.

use std::fs;

use serde_json::json;

use crate::harness::{Ended, eventually, ottla, run};
use crate::three_nodes::ThreeNodes;

fn ask(nodes: &ThreeNodes, line: &str, input: &str) -> Ended {
    let line = format!("{line} --timeout 1m -b {}", nodes.addresses[0]);
    run(&mut ottla(&line), input.as_bytes())
}

#[test]
fn a_cluster_serves_again_after_two_of_three_voters_have_lost_their_disks() {
    let mut nodes = ThreeNodes::start("");
    ask(&nodes, "cluster health --wait 50s", "").ok();
    ask(&nodes, "produce orders", "a\nb\n").ok();
    nodes.recover(1, "--yes").exits(1, "in use");
    nodes.processes.clear();
    for lost in ["2", "3"] {
        fs::remove_dir_all(nodes.directory().join(lost)).unwrap();
    }

    nodes.recover(2, "--yes").exits(1, "holds no metadata");
    assert!(!nodes.directory().join("2").exists());
    nodes.recover(1, "--yes").exits(1, "add --lost 2,3");
    nodes.start_node(2);
    eventually("node 2 answers", || nodes.recover(1, "--lost 3 --dry-run").code == Some(0));
    let plan = nodes.recover(1, "--lost 3 --dry-run --json").json();
    assert_eq!((&plan["lost_voters"], &plan["changed"]), (&json!([2, 3]), &json!(false)));
    nodes.recover(1, "--lost 3").exits(2, "May be lost").exits(2, "add --yes");
    assert!(!nodes.directory().join("1/__cluster_metadata.old").exists());

    nodes.recover(1, "--lost 3 --yes").exits(0, "node 1 is now the only voter");
    assert_eq!(nodes.recover(1, "--yes --json").json()["already_recovered"], true);
    nodes.start_node(1);
    nodes.start_node(3);

    eventually("health names the pause", || {
        ask(&nodes, "cluster health", "").stderr.contains("ottla cluster resume-cleanup")
    });
    ask(&nodes, "cluster resume-cleanup", "").exits(2, "add --yes");
    ask(&nodes, "cluster resume-cleanup --yes", "").exits(0, "are resumed");
    ask(&nodes, "cluster health --wait 50s", "").ok();
    ask(&nodes, "produce orders", "c\n").ok();
    assert_eq!(ask(&nodes, "consume orders", "").ok(), "a\nb\nc\n");
}
