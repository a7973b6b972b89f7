//! The flags and `--json` fields of a release, which every later one must still have.
//!
//! `VERSION-interface.txt` was written by that release's binary, and never changes. Each line names
//! a command, and lists its flags or the paths and types of its fields. A release adds
//! its own with `cargo test -p broker-bin -- --ignored write_this_releases_interface`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use ottla_client::Record;
use serde_json::Value;
use tempfile::TempDir;

use super::Locked;
use super::write::with_client;
use crate::harness::{Running, eventually, ottla, run};
use crate::moves::Nodes;

/// The line for the flags that every command takes, which its own line does not repeat.
const EVERY_COMMAND: &str = "ottla *";

/// What each command offers, by its line in the file.
#[derive(Default)]
struct Interface(BTreeMap<String, BTreeSet<String>>);

#[test]
fn every_flag_and_json_field_of_0_1_0_is_still_there() {
    let released = fs::read_to_string(file_of("0.1.0")).unwrap();
    let Interface(now) = Interface::of_this_binary();

    let mut lost = Vec::new();
    for line in released.lines() {
        let (command, items) = line.split_once(':').unwrap();
        let Some(offered) = now.get(command) else { panic!("`{command}` is gone") };
        let is_offered = |item: &str| offered.contains(item);
        lost.extend(items.split_whitespace().filter(|it| !is_offered(it)).map(|it| (command, it)));
    }

    assert_eq!(lost, []);
}

#[test]
#[ignore = "adds a file to the source tree, once for each release"]
fn write_this_releases_interface() {
    let Interface(interface) = Interface::of_this_binary();
    let mut file = File::create_new(file_of(env!("CARGO_PKG_VERSION"))).unwrap();
    for (command, items) in &interface {
        let is_global = |item: &&String| interface[EVERY_COMMAND].contains(*item);
        let has_type = |item: &String| items.iter().any(|it| it.starts_with(&format!("{item}=")));
        let own = items.iter().filter(|item| command == EVERY_COMMAND || !is_global(item));
        let own = own.filter(|item| !(item.starts_with('.') && has_type(item)));
        writeln!(file, "{command}:{}", String::from_iter(own.flat_map(|it| [" ", it]))).unwrap();
    }
}

fn file_of(version: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ottla/released");
    directory.join(format!("{version}-interface.txt"))
}

impl Interface {
    fn of_this_binary() -> Self {
        let mut interface = Self::default();
        interface.add_help("");
        let global = interface.0.values().cloned().reduce(|all, flags| &all & &flags);
        interface.0.insert(EVERY_COMMAND.to_owned(), global.unwrap());
        interface.add_output_of_one_node();
        interface.add_output_of_moves();
        interface
    }

    /// Adds the flags of a command, and then of its subcommands.
    fn add_help(&mut self, words: &str) {
        let help = run(&mut ottla(&format!("{words} -h")), b"").ok();
        let mut entries = Vec::<String>::new();
        for line in help.lines().map(str::trim) {
            match entries.last_mut() {
                Some(entry) if !line.starts_with('-') => *entry += &format!("  {line}"),
                _ => entries.push(line.to_owned()),
            }
        }
        let flags = entries.iter().filter(|it| it.starts_with('-')).flat_map(|it| spellings(it));
        self.0.insert(format!("ottla{words}"), flags.collect());

        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        for name in listed.map_while(|line| line.split_whitespace().next()) {
            if name != "help" {
                self.add_help(&format!("{words} {name}"));
            }
        }
    }

    /// Runs each command where its lists have entries, since an empty one shows no fields.
    fn add_output_of_one_node(&mut self) {
        let directory = TempDir::new().unwrap();
        let at = directory.path().display();
        let settings = format!(
            "first.user.name=root
             first.user.password.file={at}/root
             offsets.topic.num.partitions=1
             transaction.state.log.num.partitions=1"
        );
        let mut locked = Locked::start(directory.path(), &settings);
        let mut add = |line: &str, input: &[u8]| {
            let ended = locked.node.feed(&locked.by("root", &format!("{line} --json")), input);
            self.add_json(line, &ended.json_lines());
        };

        add("topic create t", b"");
        add("topic alter t --set retention.ms=86400000", b"");
        add("produce t -k k -H h=v", b"text\n\xff\n");
        add("consume t -g g", b"");
        add("group reset g --topic t --to start --yes", b"");
        add("group list", b"");

        let follow = locked.by("root", "consume t -g g --follow -X group.instance.id=i");
        let member = Running::start(&mut locked.node.command(&follow));
        eventually("the member has its partition", || {
            !locked.json("group describe g")["partitions"][0]["member"].is_null()
        });
        add("group describe g", b"");
        drop(member);
        locked.run("group reset idle --topic t --to end --yes");
        add("group delete idle --yes", b"");

        with_client(&locked, async |client| {
            let mut producer = client.producer().build_transactional("x").await.unwrap();
            let transaction = producer.begin().await.unwrap();
            transaction.enqueue(Record::new("t").value("open")).await.unwrap().await.unwrap();
            std::mem::forget(transaction);
        });
        add("user set ann --new-password-file /dev/stdin", b"secret");
        for line in [
            "txn list",
            "txn list --topic t",
            "txn describe x",
            "txn abort x --yes",
            "user list",
            "user delete ann --yes",
            "acl allow ann read --topic t",
            "acl deny ann write --topic t",
            "acl list",
            "acl delete ann --yes",
            "quota set --for-user ann --for-client app --produce 1000",
            "quota list",
            "quota delete --for-user ann --for-client app",
            "cluster describe",
            "cluster health",
            "topic list",
            "topic describe t",
            "topic trim t --before 1 --yes",
        ] {
            add(line, b"");
        }
        locked.run("topic create u");
        add("topic delete u --yes", b"");

        locked.node.stop(Signal::SIGTERM);
        for line in ["log dump --records", "log verify"] {
            let ended = locked.node.run(&format!("{line} {at}/data/t-0 --json"));
            self.add_json(line, &ended.json_lines());
        }
    }

    fn add_output_of_moves(&mut self) {
        let nodes = Nodes::lopsided();
        let mut add =
            |line| self.add_json(line, &nodes.run(&format!("{line} --json")).json_lines());
        nodes.start_a_move_to_the_stopped_node();
        add("cluster moves");
        add("cluster moves --cancel --wait");
        nodes.start_last();
        add("cluster rebalance --dry-run");
        add("cluster rebalance --yes");
        add("cluster decommission 4 --dry-run");
        add("cluster decommission 4 --yes");
    }

    fn add_json(&mut self, line: &str, printed: &[Value]) {
        let fields = self.0.entry(format!("ottla {line} --json")).or_default();
        printed.iter().for_each(|value| add_fields("", value, fields));
    }
}

/// Each way to write the flag of one entry of the help: `--flag`, or `--flag=` if it takes a value,
/// and `--flag=VALUE` for each value that the entry lists.
fn spellings(entry: &str) -> Vec<String> {
    let (usage, description) = entry.split_once("  ").unwrap_or((entry, ""));
    let listed =
        description.split_once("[possible values: ").and_then(|(_, it)| it.split_once(']'));
    let values = Vec::from_iter(listed.into_iter().flat_map(|(values, _)| values.split(", ")));
    let mut spellings = Vec::new();
    for flag in usage.split([' ', ',']).filter(|word| word.starts_with('-')) {
        let flag = flag.trim_end_matches('.');
        spellings.push(if usage.contains('<') { format!("{flag}=") } else { flag.to_owned() });
        spellings.extend(values.iter().map(|value| format!("{flag}={value}")));
    }
    spellings
}

/// Adds `.field[].inner=number` and the like. A null shows only that its field is there.
fn add_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(object) => {
            for (key, inner) in object {
                let path = format!("{path}.{key}");
                add_fields(&path, inner, fields);
                fields.insert(path);
            }
            return;
        }
        Value::Array(items) => {
            items.iter().for_each(|item| add_fields(&format!("{path}[]"), item, fields));
            "array"
        }
        Value::Null => return,
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    fields.insert(format!("{path}={kind}"));
}
