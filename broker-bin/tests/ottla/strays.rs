//! `ottla cluster strays`, after a node has started on an older copy of its metadata.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::Node;

fn copy(from: &std::path::Path, to: &std::path::Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

/// Topic `old` is in the metadata, with one partition of its two. Topic `new` is not.
fn on_older_metadata() -> Node {
    let mut node = Node::start();
    node.feed("produce old", "a\n").ok();
    node.stop(Signal::SIGTERM);
    let backup = node.directory().join("backup");
    copy(&node.file(""), &backup);

    let mut node = node.restart();
    node.run("topic create new --partitions 2").ok();
    node.run("topic alter old --partitions 2").ok();
    node.feed("produce new --partition 1", "n1\nn2\n").ok();
    node.feed("produce old --partition 0", "b\n").ok();
    node.feed("produce old --partition 1", "c\n").ok();
    node.stop(Signal::SIGKILL);

    fs::remove_dir_all(node.file("__cluster_metadata")).unwrap();
    for name in ["__cluster_metadata", "__cluster_metadata.state"] {
        copy(&backup.join(name), &node.file(name));
    }
    node.restart()
}

#[test]
fn logs_that_the_metadata_does_not_know_are_reported_and_can_be_adopted() {
    let node = on_older_metadata();
    node.run("cluster health").exits(6, "3 logs set aside: new-0, new-1, old-1");
    node.run("topic create new").exits(2, "ottla cluster strays");
    node.run("cluster strays adopt new").exits(2, "add --yes");
    node.run("cluster strays adopt nwe --yes").exits(4, "no broker has such stray logs");

    node.run("cluster strays adopt new --yes").exits(0, "keeps all records");
    node.run("cluster strays adopt old --yes").ok();

    node.run("cluster health").exits(6, "ottla cluster resume-cleanup");
    node.run("cluster resume-cleanup --yes").ok();
    node.run("cluster health --wait 60s").ok();
    node.feed("produce new --partition 1", "n3\n").ok();
    assert_eq!(node.run("consume new").ok(), "n1\nn2\nn3\n");
    assert_eq!(node.run("consume old --partition 0").ok(), "a\nb\n");
    assert_eq!(node.run("consume old --partition 1").ok(), "c\n");
    assert!(node.run("topic describe new").ok().contains("retention.ms"));
}

#[test]
fn stray_logs_outlast_a_restart_and_go_only_when_deleted() {
    let mut node = on_older_metadata();
    node.stop(Signal::SIGTERM);
    let node = node.restart();
    let listed = node.run("cluster strays --json").json();
    let stray = &listed["strays"][1];
    assert_eq!((&stray["topic"], &stray["end"]), (&"new".into(), &2.into()), "{listed}");
    let path = stray["path"].as_str().unwrap();
    assert!(node.run(&format!("log dump --records {path}")).ok().contains("n2"));

    node.run("cluster strays delete new --yes").ok();

    assert!(!fs::exists(path).unwrap());
    assert_eq!(node.run("cluster strays --json").json()["strays"].as_array().unwrap().len(), 1);
    node.run("topic create new").ok();
}

#[test]
fn a_group_that_has_committed_past_the_end_of_a_restored_partition_fails_its_check() {
    let mut node = Node::start();
    node.feed("produce t", "a\n").ok();
    node.stop(Signal::SIGTERM);
    let backup = node.directory().join("backup");
    copy(&node.file("t-0"), &backup);
    let mut node = node.restart();
    node.feed("produce t", "b\n").ok();
    assert_eq!(node.run("consume t -g g").ok(), "a\nb\n");
    node.stop(Signal::SIGTERM);

    fs::remove_dir_all(node.file("t-0")).unwrap();
    copy(&backup, &node.file("t-0"));

    node.restart().run("group describe g --max-lag 0").exits(6, "past the end of t-0");
}
