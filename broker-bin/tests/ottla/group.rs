//! `ottla group`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Node, Running, eventually, run};

#[test]
fn lag_is_given_in_records_and_in_seconds() {
    let node = Node::start();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let input = [9, 5, 2]
        .map(|hours| format!("{{\"value\":\"v\",\"timestamp\":{}}}\n", now - hours * 3_600_000));
    node.feed("produce t --input envelope", input.concat()).ok();
    node.run("group reset g --topic t --to 1 --yes").ok();

    let mut group = node.run("group describe g --json").json();

    let seconds = group["partitions"][0]["lag_seconds"].take().as_f64().unwrap();
    assert_eq!((seconds / 3600.0).floor(), 5.0);
    let partition = json!({
        "topic": "t", "partition": 0, "committed": 1, "start": 0, "end": 3, "lag": 2, "lag_seconds": null, "member": null,
    });
    assert_eq!(
        (&group["state"], &group["lag"], &group["partitions"]),
        (&json!("Empty"), &json!(2), &json!([partition]))
    );
    node.run("group describe g --max-lag 2").ok();
    assert!(
        node.run("group describe g --max-lag 1")
            .exits(6, "2 records behind")
            .text()
            .contains("LAG-SECONDS")
    );
}

#[test]
fn a_partition_with_no_commit_counts_whole_against_max_lag() {
    let node = Node::start();
    node.run("topic create t --partitions 2").ok();
    node.feed("produce t -p 1", "a\nb\n").ok();
    node.run("group reset g --topic t --to end -p 0 --yes").ok();

    node.run("group describe g --max-lag 1").exits(6, "2 records behind");
}

#[test]
fn reset_and_delete_show_their_plan_and_wait_for_a_yes() {
    let node = Node::start();
    node.feed("produce t", "a\nb\nc\n").ok();
    node.run("consume t -g g").ok();

    node.run("group reset g --topic t --to end-1")
        .exits(2, "PARTITION  OFFSET  NEW-OFFSET\n0          3       2\n");
    node.run("group delete g").exits(2, "offsets in 1 partition");
    assert_eq!(node.run("consume t -g g").ok(), "");

    node.run("group reset g --topic t --to end-1 --yes").ok();
    assert_eq!(node.run("consume t -g g").ok(), "c\n");
    node.run("group delete g --yes").ok();
    assert_eq!(node.run("group list --json").json(), json!({"groups": []}));
    node.run("group describe g").exits(4, "\"g\"");
    node.run("group delete g --yes").exits(4, "\"g\"");
}

#[test]
fn a_group_with_a_member_shows_it_and_is_left_alone() {
    let node = Node::start();
    node.run("topic create t").ok();
    let member = Running::start(&mut node.command("consume t -g g --follow -X client.id=tailer"));
    eventually("it has the partition", || {
        node.run("group describe g --json").text().contains(r#"[{"partition":0,"topic":"t"}]"#)
    });

    assert!(node.run("group describe g").ok().contains("tailer"));
    node.run("group reset g --topic t --to end --yes").exits(1, "members");
    node.run("group delete g --yes").exits(1, "1 member");

    member.signal(Signal::SIGTERM);
    member.end().exits(130, "");
    assert_eq!(node.run("group describe g --json").json()["members"], json!([]));
}

#[test]
fn a_hostile_name_is_escaped_in_tables_and_exact_in_json() {
    let (node, name) = (Node::start(), "a\n\x1b[2J");
    node.run("topic create t").ok();

    let reset =
        run(node.command("group reset --topic t --to end --yes").arg(name), b"").exits(0, "");

    assert!(!reset.stderr.contains('\x1b'));
    assert!(node.run("group list").ok().contains(r"a\n\u{1b}[2J"));
    assert_eq!(node.run("group list --json").json()["groups"][0]["group"], name);
}

#[test]
fn names_in_any_script_line_up_and_control_characters_are_escaped() {
    let node = Node::start();
    node.feed("produce t", "a\n").ok();
    for group in ["注文処理", "🚀x", "a\x1b[H"] {
        node.run(&format!("group reset {group} --topic t --to end --yes")).ok();
    }

    let listed = node.run("group list").ok();

    let expected = [
        r"GROUP      STATE  PROTOCOL",
        r"a\u{1b}[H  Empty  classic",
        r"注文処理   Empty  classic",
        r"🚀x        Empty  classic",
    ];
    assert_eq!(Vec::from_iter(listed.lines()), expected);
}
