//! Data directories that releases wrote, which every later one must open whole.
//!
//! The archives beside this file never change. A release that stores anything in a new way adds
//! its own, with `cargo test -p broker-bin -- --ignored write_this_releases_directory`.

mod cluster;
mod interface;
mod write;

use std::fs::{self, File};
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use zip::ZipArchive;

use crate::harness::{Node, eventually};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const JOURNALLED_PARTITIONS: i32 = 8;

/// A node that needs authentication, on the data directory in `directory`. Nothing in it expires
/// with age.
struct Locked {
    node: Node,
    directory: String,
}

impl Locked {
    fn start(directory: &Path, more_settings: &str) -> Self {
        let settings = format!(
            "listeners=SASL_PLAINTEXT://127.0.0.1:0
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:root
             log.retention.ms=-1
             offsets.retention.minutes=2147483647
             {more_settings}"
        );
        for (name, text) in [("settings", &*settings), ("root", "pw"), ("ann", "secret")] {
            fs::write(directory.join(name), text).unwrap();
        }
        let directory = directory.display().to_string();
        Self {
            node: Node::with(&format!("--config {directory}/settings --data-dir {directory}/data")),
            directory,
        }
    }

    fn by(&self, user: &str, line: &str) -> String {
        format!("{line} --user {user} --password-file {}/{user}", self.directory)
    }

    #[track_caller]
    fn feed(&self, line: &str, input: &str) -> String {
        self.node.feed(&self.by("root", line), input).ok()
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.feed(line, "")
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }
}

/// The record that was written with `codec`, less its place.
fn event(codec: &str) -> Value {
    json!({
        "timestamp": 1_769_850_000_000_i64, "key": codec, "value": codec.repeat(40),
        "headers": [{"key": "h", "value": null}],
    })
}

fn extract(archive: &str, to: &Path) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ottla/released").join(archive);
    ZipArchive::new(File::open(path).unwrap()).unwrap().extract(to).unwrap();
}

#[test]
fn the_directory_of_0_1_0_opens_whole() {
    let directory = TempDir::new().unwrap();
    extract("0.1.0.zip", &directory.path().join("data"));

    // The second start reads what this release has made of the directory.
    for round in 0..2 {
        let mut locked = Locked::start(directory.path(), "");
        check_records(&locked);
        check_groups_and_transactions(&locked);
        check_users(&locked);
        locked.feed("produce later", "more\n");
        assert_eq!(locked.run("consume later"), "more\n".repeat(round + 1));
        locked.node.stop(Signal::SIGTERM);
        locked.node.run(&format!("log verify {}/data", locked.directory)).ok();
    }
}

fn check_records(locked: &Locked) {
    let events = locked.node.run(&locked.by("root", "consume events --json")).json_lines();
    assert_eq!(events.len(), CODECS.len());
    for ((offset, codec), read) in (0..).zip(CODECS).zip(events) {
        assert_eq!(read["offset"], offset);
        event(codec)
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(&read[key], value));
    }
    assert_eq!(
        locked.run("consume events --from 2026-01-31T09:00:00Z -n 1"),
        "none".repeat(40) + "\n"
    );
    assert_eq!(locked.run("consume events --from 4"), "zstd".repeat(40) + "\n");
    assert_eq!(locked.run("consume trimmed"), "c\nd\n");
    assert_eq!(locked.run("consume compacted"), "b1\na2\nc1\n");
    assert!(locked.run("topic describe compacted").contains("compact"));
    locked.node.run(&locked.by("root", "topic describe deleted")).exits(4, "deleted");
    for partition in 0..JOURNALLED_PARTITIONS {
        let read = locked.run(&format!("consume journalled -p {partition}"));
        assert_eq!(read, format!("checkpointed {partition}\njournalled {partition}\n"));
    }
}

fn check_groups_and_transactions(locked: &Locked) {
    for (group, committed) in [("classic", 2), ("incremental", 3), ("pipe", 1)] {
        let described = locked.json(&format!("group describe {group}"));
        assert_eq!(described["partitions"][0]["committed"], committed, "{described}");
    }
    eventually("the transaction that was left open has timed out", || {
        locked.run("consume ledger") == "committed\npiped\nbehind the open one\n"
    });
    let all = "committed\naborted\npiped\nopen\nbehind the open one\n";
    assert_eq!(locked.run("consume ledger --uncommitted"), all);
    assert_eq!(locked.json("txn describe open")["state"], "CompleteAbort");
}

fn check_users(locked: &Locked) {
    assert_eq!(locked.node.run(&locked.by("ann", "consume trimmed")).ok(), "c\nd\n");
    locked.node.run(&locked.by("ann", "consume events")).exits(1, "no ACL");
    let quota = &locked.json("quota list")["quotas"][0];
    assert_eq!((&quota["user"], &quota["bytes_per_second"]), (&json!("ann"), &json!(1_000_000)));
}
