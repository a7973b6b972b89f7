//! `ottla topic`.

use std::fs::File;
use std::io::Write;

use serde_json::json;

use crate::harness::{Node, run};

#[test]
fn a_topic_is_created_listed_and_described() {
    let node = Node::start();
    node.run("topic create orders --partitions 2 --replicas 1 --set retention.ms=86400000")
        .exits(0, "created");
    node.feed("produce orders -p 1", "a\nb\n").ok();

    assert_eq!(
        node.run("topic list").ok(),
        "TOPIC   PARTITIONS  REPLICAS\norders  2           1\n"
    );
    let listed = json!({"topic": "orders", "partitions": 2, "replicas": 1, "internal": false});
    assert_eq!(node.run("topic list --json").json(), json!({"topics": [listed]}));
    let table = node.run("topic describe orders").ok();
    assert!(
        table.ends_with(
            "PARTITION  LEADER  REPLICAS  ISR  START  END\n\
         0          1       1         1    0      0\n\
         1          1       1         1    0      2\n\n\
         SETTING       VALUE     SOURCE\n\
         retention.ms  86400000  topic\n"
        ),
        "{table}"
    );
    assert!(node.run("topic describe orders --all").ok().contains("cleanup.policy"));
    assert_eq!(
        node.run("topic describe orders --json").json()["partitions"][1],
        json!({"partition": 1, "leader": 1, "replicas": [1], "in_sync": [1], "offline": [], "start": 0, "end": 2})
    );
}

#[test]
fn each_refusal_has_its_exit_code() {
    let node = Node::start();
    assert_eq!(node.run("topic create t --partitions 2 -q").exits(0, "").stderr, "");
    for (line, code, saying) in [
        ("topic create t", 1, "exists"),
        ("topic create t --if-missing", 0, "exists"),
        ("topic create a/b", 2, "a/b"),
        ("topic create u --partitions 0", 2, "at least one"),
        ("topic create u --replicas 3", 2, "3"),
        ("topic create u --set retention.m=1", 2, "retention.m"),
        ("topic alter t --partitions 1 --set retention.ms=1", 2, "2 partitions"),
        ("topic alter t --set a=1 --unset a", 2, "both"),
        ("topic describe u", 4, "\"u\""),
        ("topic alter u --unset retention.ms", 4, "\"u\""),
        ("topic trim u --before end --yes", 4, "\"u\""),
        ("topic trim t --before end -p 2 --yes", 4, "partition 2"),
        ("topic delete u --yes", 4, "\"u\""),
    ] {
        node.run(line).exits(code, saying);
    }
    assert_eq!(
        node.run("topic create t --if-missing --json").json(),
        json!({"topic": "t", "created": false})
    );
    assert!(!node.run("topic describe t").ok().contains("retention.ms"));
}

#[test]
fn alter_can_be_repeated_and_says_when_it_got_half_way() {
    let node = Node::start();
    node.run("topic create t --set retention.ms=7000000").ok();
    for _ in 0..2 {
        node.run("topic alter t --partitions 3 --set cleanup.policy=compact --unset retention.ms")
            .ok();
    }
    let table = node.run("topic describe t").ok();
    assert!(
        table.contains("Partitions  3")
            && table.contains("compact")
            && !table.contains("retention"),
        "{table}"
    );

    node.run("topic alter t --partitions 2000000000 --set retention.ms=1")
        .exits(5, "The settings were changed");
}

#[test]
fn trim_and_delete_show_their_plan_and_wait_for_a_yes() {
    let node = Node::start();
    node.feed("produce t", "a\nb\nc\n").ok();

    node.feed("topic trim t --before end-1", "y\n")
        .exits(2, "up to 2 records")
        .exits(2, "free the segments")
        .exits(2, "--yes");
    node.feed("topic delete t", "y\n").exits(2, "up to 3 records in 1 partition");
    assert_eq!(node.run("consume t").ok(), "a\nb\nc\n");

    let trimmed = node.run("topic trim t --before end-1 --yes --json").json();
    assert_eq!(
        trimmed,
        json!({"topic": "t", "partitions": [{"partition": 0, "from": 0, "to": 2}]})
    );
    assert_eq!(node.run("consume t").ok(), "c\n");
    node.run("topic delete t --yes").ok();
    assert_eq!(node.run("topic list --json").json(), json!({"topics": []}));
}

#[test]
fn a_terminal_is_asked_and_only_yes_is_yes() {
    let node = Node::start();
    node.run("topic create t").ok();
    for (answer, code) in [("\n", 1), ("yy\n", 1), ("\x04", 1), ("Y\n", 0)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keyboard = File::from(terminal.master);
        keyboard.write_all(answer.as_bytes()).unwrap();
        run(node.command("topic delete t").stdin(terminal.slave), b"").exits(code, "Go ahead?");
    }
    node.run("topic describe t").exits(4, "");
}

#[test]
fn discard_damaged_shows_the_offsets_waits_for_a_yes_and_discards_only_those() {
    let mut node = Node::start();
    for line in ["first\n", "rotten\n", "last\n"] {
        node.feed("produce t", line).ok();
    }
    node.run("topic discard-damaged t -p 0 --yes").exits(0, "no known damage");
    node.run("topic discard-damaged t -p 1 --yes").exits(4, "t-1");
    node.run("topic discard-damaged u -p 0 --yes").exits(4, "\"u\"");
    node.run("topic discard-damaged t --yes").exits(2, "--partition");
    node.stop(nix::sys::signal::Signal::SIGTERM);
    let segment = node.file("t-0/00000000000000000000.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    let place = bytes.windows(6).position(|it| it == b"rotten").unwrap();
    bytes[place] ^= 1;
    std::fs::write(&segment, &bytes).unwrap();

    let node = node.restart();
    assert_eq!(node.run("consume t").exits(1, "offset 1").text(), "first\n");
    let advice = "ottla topic discard-damaged t --partition 0";
    crate::harness::eventually("health names the damage", || {
        let health = node.command("cluster health").output().unwrap();
        String::from_utf8_lossy(&health.stderr).contains(advice)
    });
    node.run("topic discard-damaged t -p 0").exits(2, "1 damaged offset").exits(2, "--yes");
    assert!(std::fs::read(&segment).unwrap() == bytes);

    assert_eq!(
        node.run("topic discard-damaged t --partition 0 --yes --json").json(),
        json!({"topic": "t", "partition": 0, "discarded": [{"first": 1, "last": 1}], "may_abort_transactions": false})
    );
    assert_eq!(node.run("consume t").ok(), "first\nlast\n");
    node.run("cluster health --wait 60s").ok();
    node.run("log verify data").ok();
}
