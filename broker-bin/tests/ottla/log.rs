//! `ottla log`, on files that a node has written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Node, eventually, run};

const FIRST: &str = "t-0/00000000000000000000.log";
const LAST: &str = "t-0/00000000000000000002.log";

/// Segments of offsets 0 and 1, and of 2 and 3, each in a batch of its own.
fn stopped(signal: Signal) -> Node {
    let mut node = Node::start();
    node.run("topic create t --set segment.bytes=1048576").ok();
    for _ in 0..4 {
        node.feed("produce t --input raw", vec![b'x'; 400_000]).ok();
    }
    node.stop(signal);
    node
}

fn change(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                contents(&path)
            } else {
                [(path.clone(), fs::read(path).unwrap())].into()
            }
        })
        .collect()
}

#[test]
fn dump_shows_batches_and_records() {
    let mut node = Node::start();
    node.feed("produce t -z zstd -k id -H h=1 -X linger.ms=5000", b"a\n\x1b\xff\n").ok();
    node.stop(Signal::SIGTERM);

    let [batch] = &node.run("log dump data/t-0 --records --json").json_lines()[..] else {
        panic!()
    };

    assert_eq!(
        (&batch["count"], &batch["compression"], &batch["error"]),
        (&json!(2), &json!("zstd"), &json!(null))
    );
    let records = &batch["records"];
    assert_eq!((&records[0]["value"], &records[1]["value_base64"]), (&json!("a"), &json!("G/8=")));
    assert_eq!(records[1]["headers"], json!([{"key": "h", "value": "1"}]));
    assert!(
        node.run(&format!("log dump data/{FIRST}")).ok().contains("offsets=0-1 count=2 position=0")
    );
    node.run("log dump nowhere").exits(4, "nowhere");
    node.run("log verify data/identity").exits(2, "not a segment");
    node.run("log verify .").exits(4, "no log");
}

#[test]
fn a_torn_tail_and_a_bad_index_are_no_damage_and_nothing_is_changed() {
    let node = stopped(Signal::SIGTERM);
    change(&node.file(LAST), |bytes| bytes.extend([0; 100]));
    change(&node.file(FIRST).with_extension("index"), |bytes| bytes[0] ^= 1);
    let before = contents(node.directory());

    let report =
        node.run("log verify data --json").exits(0, "torn tail").exits(0, "rebuilt").json();

    let log =
        report["logs"].as_array().unwrap().iter().find(|log| log["path"] == "data/t-0").unwrap();
    assert_eq!(
        (&report["sound"], &log["segments"], &log["records"]),
        (&json!(true), &json!(2), &json!(4))
    );
    node.run("log dump data").exits(1, "torn tail");
    assert!(contents(node.directory()) == before);
}

#[test]
fn every_kind_of_damage_is_found_after_either_kind_of_stop() {
    type Edit = fn(&mut Vec<u8>);
    let edits: [Edit; 5] = [
        |bytes| bytes[500_000] ^= 1,
        |bytes| bytes[7] ^= 64,
        |bytes| bytes[9] ^= 64,
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes.truncate(bytes.len() / 2),
    ];
    for node in [Signal::SIGTERM, Signal::SIGKILL].map(stopped) {
        for name in [FIRST, LAST, "t-0/ottla.state"] {
            let (path, sound) = (node.file(name), fs::read(node.file(name)).unwrap());
            for edit in &edits[usize::from(name.ends_with("state"))..] {
                change(&path, edit);
                assert!(node.run("log verify data").exits(1, "t-0").text().contains("DAMAGED"));
                fs::write(&path, &sound).unwrap();
            }
            fs::remove_file(&path).unwrap();
            node.run("log verify data/t-0").exits(1, "t-0");
            fs::write(&path, &sound).unwrap();
        }
        node.run("log verify data").ok();
    }
}

#[test]
fn the_gaps_that_compaction_and_trimming_leave_are_no_damage() {
    let mut node =
        Node::with("--set log.cleaner.backoff.ms=10 --set log.retention.check.interval.ms=10");
    node.run("topic create t --set cleanup.policy=compact,delete --set segment.bytes=1048576 --set min.cleanable.dirty.ratio=0").ok();
    for key in ["a", "b", "b", "b", "b", "b", "c"] {
        node.feed(&format!("produce t --input raw -k {key}"), vec![b'x'; 400_000]).ok();
    }
    eventually("it is compacted", || node.run("consume t").ok().lines().count() == 3);
    node.run("topic trim t --before 3 --yes").ok();
    node.stop(Signal::SIGTERM);

    assert_eq!(node.run("log verify data").exits(0, "").stderr, "");
}

#[test]
fn a_batch_that_has_moved_within_a_gap_is_damage() {
    let mut node = Node::with("--set log.cleaner.backoff.ms=10");
    node.run("topic create t").ok();
    for key in ["a", "b", "b"] {
        node.feed(&format!("produce t -k {key} -X enable.idempotence=false"), "v\n").ok();
    }
    node.run("topic alter t --set cleanup.policy=compact --set max.compaction.lag.ms=1").ok();
    eventually("it is compacted", || node.run("consume t").ok().lines().count() == 2);
    node.stop(Signal::SIGTERM);
    node.run("log verify data").ok();

    change(&node.file(FIRST), |bytes| bytes[7] ^= 1);

    node.run("log verify data").exits(1, "moved within a gap");
}

#[test]
fn a_progress_bar_is_drawn_only_on_a_terminal_and_not_when_quiet() {
    let node = stopped(Signal::SIGTERM);
    let on_a_terminal = |line| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut stderr = File::from(terminal.slave);
        run(node.command(line).env("TERM", "xterm").stderr(stderr.try_clone().unwrap()), b"").ok();
        stderr.write_all(b"end\n").unwrap();
        let lines = BufReader::new(File::from(terminal.master)).lines().map(Result::unwrap);
        let mut shown = String::new();
        for line in lines {
            shown += &line;
            if shown.ends_with("end") {
                break;
            }
        }
        shown
    };

    assert!(on_a_terminal("log verify data/t-0").contains("KiB of 1.53 MiB"));
    assert_eq!(on_a_terminal("log verify data/t-0 -q"), "end");
    let piped = run(node.command("log verify data/t-0").env("TERM", "xterm"), b"");
    assert_eq!(piped.exits(0, "").stderr, "");
}
