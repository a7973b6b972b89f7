//! `ottla consume`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Node, Running, eventually, run};

fn sorted(text: String) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines.join(" ")
}

fn committed(node: &Node) -> i64 {
    node.run("group describe g --json").json()["partitions"][0]["committed"].as_i64().unwrap_or(0)
}

/// More than a pipe and the command's own buffer hold.
fn fill(node: &Node) -> String {
    let input: String = (0..20_000).map(|n| format!("{n:049}\n")).collect();
    node.feed("produce t", &input).ok();
    input
}

#[test]
fn positions_and_counts_select_records() {
    let node = Node::start();
    let input = (0..5).map(|n| {
        format!("{{\"value\":\"{n}\",\"timestamp\":{}}}\n", 1_600_000_000_000_i64 + n * 1000)
    });
    node.feed("produce t --input envelope", input.collect::<String>()).ok();
    for (flags, expected) in [
        ("", "0 1 2 3 4"),
        ("--from 1 --to 3", "1 2"),
        ("--from end-2", "3 4"),
        ("--from end-9 --to end-4", "0"),
        ("--from end", ""),
        ("--from 3 --to 1", ""),
        ("--from 4 --to 99", "4"),
        ("--from 2020-09-13T12:26:42Z --to 2020-09-13T12:26:44Z", "2 3"),
        ("--from 15m-ago", ""),
        ("--to 15m-ago --uncommitted", "0 1 2 3 4"),
        ("-n 2", "0 1"),
        ("-n 0", ""),
        ("-n 9", "0 1 2 3 4"),
        ("-n 5 --follow", "0 1 2 3 4"),
    ] {
        assert_eq!(sorted(node.run(&format!("consume t {flags}")).ok()), expected, "{flags}");
    }
    assert_eq!(node.run("group list --json").json(), json!({"groups": []}));
}

#[test]
fn topics_and_partitions_are_chosen_and_none_is_created() {
    let node = Node::with("--set num.partitions=3");
    for (topic, partition) in [("a", 0), ("a", 1), ("a", 2), ("b", 2)] {
        node.feed(&format!("produce {topic} -p {partition}"), format!("{topic}{partition}")).ok();
    }

    assert_eq!(sorted(node.run("consume a b a").ok()), "a0 a1 a2 b2");
    assert_eq!(sorted(node.run("consume a b -p 0,2").ok()), "a0 a2 b2");
    assert_eq!(sorted(node.run("consume a b -g g").ok()), "a0 a1 a2 b2");
    node.run("consume a -p 3").exits(4, "partition");
    node.run("consume a c").exits(4, "\"c\"");
    node.run("consume c -g g").exits(4, "\"c\"");
    node.run("topic describe c").exits(4, "");
}

#[test]
fn it_stops_at_the_end_as_of_launch() {
    for line in ["consume t", "consume t -g g"] {
        let node = Node::start();
        let input = fill(&node);
        let mut consumer = Running::start(&mut node.command(line));
        let mut first = [0];
        consumer.0.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();

        node.feed("produce t", "late\n").ok();

        assert!(consumer.end().ok() == input[1..], "{line}");
        assert!(node.run(line).ok().ends_with("late\n"));
    }
}

#[test]
fn follow_prints_each_record_as_it_comes() {
    for line in ["consume t --follow", "consume t --follow -g g"] {
        let node = Node::start();
        node.run("topic create t").ok();
        let mut consumer = Running::start(&mut node.command(line));
        let mut lines = BufReader::new(consumer.0.stdout.take().unwrap()).lines();

        for value in ["a", "b"] {
            node.feed("produce t", value).ok();
            assert_eq!(lines.next().unwrap().unwrap(), value);
        }
        consumer.signal(Signal::SIGINT);

        consumer.end().exits(130, "");
        assert!(!line.ends_with('g') || committed(&node) == 2);
    }
}

#[test]
fn a_group_goes_on_where_it_stopped() {
    let node = Node::start();
    node.feed("produce t", "a\nb\nc\nd\n").ok();

    for (flags, expected) in
        [("-n 1", "a\n"), ("--to 3", "b\nc\n"), ("--from start", "d\n"), ("", "")]
    {
        assert_eq!(node.run(&format!("consume t -g g {flags}")).ok(), expected, "{flags}");
    }
    assert_eq!(node.run("consume t -g new --from end-1").ok(), "d\n");
}

#[test]
fn a_member_with_some_partitions_or_none_ends_beside_one_that_stays() {
    let node = Node::with(
        "--set group.consumer.min.heartbeat.interval.ms=100 --set group.consumer.heartbeat.interval.ms=100",
    );
    for (protocol, partitions) in [("classic", 1), ("classic", 2), ("consumer", 1), ("consumer", 2)]
    {
        let name = format!("{protocol}-{partitions}");
        let line = format!("consume {name} -g {name} -X group.protocol={protocol}");
        node.run(&format!("topic create {name} --partitions {partitions}")).ok();
        (0..partitions)
            .for_each(|index| _ = node.feed(&format!("produce {name} -p {index}"), "a").ok());
        let mut staying = Running::start(&mut node.command(&format!("{line} --follow")));
        staying.0.stdout.as_mut().unwrap().read_exact(&mut vec![0; 2 * partitions]).unwrap();

        assert_eq!(node.run(&line).ok(), "", "{name}");

        staying.signal(Signal::SIGINT);
        assert_eq!(staying.end().exits(130, "").text(), "", "{name}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly_and_what_was_not_written_is_not_committed() {
    let node = Node::start();
    fill(&node);
    for line in [
        "consume t --follow",
        "consume t -g g",
        "consume t -g g --to 2",
        "log dump data --records",
        "topic list",
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(run(node.command(line).stdout(closed), b"").exits(0, "").stderr, "", "{line}");
    }
    assert_eq!(committed(&node), 0);

    run(node.command("consume t -g g").stdout(File::create("/dev/full").unwrap()), b"")
        .exits(1, "stdout");
    assert_eq!(committed(&node), 0);
}

#[test]
fn a_slow_reader_holds_up_the_commits_but_not_the_membership() {
    let node = Node::start();
    fill(&node);
    let mut consumer =
        Running::start(&mut node.command("consume t -g g -X auto.commit.interval.ms=10"));
    let mut stdout = consumer.0.stdout.take().unwrap();
    let mut read = vec![0; 200_000];
    stdout.read_exact(&mut read).unwrap();

    eventually("something is committed", || committed(&node) > 0);
    drop(consumer);

    stdout.read_to_end(&mut read).unwrap();
    assert!(committed(&node) as usize <= read.len() / 50);
}

#[test]
fn a_terminal_is_sent_no_command() {
    let node = Node::start();
    node.feed("produce t", b"\x1b[2J\xc2\x9b\xc3\xa9\t\xff\n\xc2\x9b").ok();
    for (line, expected) in [
        ("consume t -n 1", "\\u{1b}[2J\\u{9b}é\t\\xff\r\n"),
        ("consume t --from 1 --json", "\"\\u009b\""),
    ] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        run(node.command(line).stdout(terminal.slave.try_clone().unwrap()), b"").ok();

        let mut shown = String::new();
        BufReader::new(File::from(terminal.master)).read_line(&mut shown).unwrap();
        assert!(shown.contains(expected), "{shown:?}");
    }
}

#[test]
fn a_flipped_bit_in_a_base_offset_fails_the_command_and_skips_nothing() {
    let mut node = Node::start();
    node.run("topic create t --set segment.bytes=1048576").ok();
    let lines = Vec::from_iter((0..12).map(|n| format!("{n}{}\n", " ".repeat(200_000))));
    lines.iter().for_each(|line| _ = node.feed("produce t", line).ok());
    node.stop(Signal::SIGTERM);
    let segment = node.file("t-0/00000000000000000000.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    let third_batch = bytes.len() / 5 * 2;
    assert_eq!(bytes[third_batch..][..8], 2_i64.to_be_bytes());
    bytes[third_batch + 7] ^= 8;
    std::fs::write(segment, bytes).unwrap();
    let node = Node::with(&format!("--data-dir {}", node.file("").display()));

    for line in ["consume t", "consume t -g g"] {
        let printed = node.run(line).exits(1, "t-0 cannot be read at offset").text();
        assert!(lines[..2].concat().starts_with(&printed), "{line}");
    }
}
