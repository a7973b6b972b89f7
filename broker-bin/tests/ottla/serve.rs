//! `ottla serve`: starting, stopping, and saying why not.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::harness;

pub(crate) fn ottla(directory: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.current_dir(directory).arg("serve").args(args).stderr(Stdio::piped());
    for (variable, _) in std::env::vars_os() {
        if variable.as_encoded_bytes().starts_with(b"KAFKA_") {
            command.env_remove(variable);
        }
    }
    command
}

pub(crate) struct Serving {
    child: Child,
    log: BufReader<ChildStderr>,
    /// All that was logged until the node was ready.
    pub(crate) said: String,
    pub(crate) address: String,
}

impl Serving {
    pub(crate) fn start(directory: &Path, args: &[&str]) -> Self {
        Self::spawn(&mut ottla(directory, args))
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        let mut node = Self { child, log, said: String::new(), address: String::new() };
        while !node.said.contains("listening on ") {
            assert!(node.log.read_line(&mut node.said).unwrap() > 0, "it ended: {}", node.said);
        }
        let rest = node.said.split_once("listening on ").unwrap().1;
        node.address = rest.split_whitespace().next().unwrap().to_owned();
        node
    }

    /// The exit code, and what else it logged.
    pub(crate) fn end_with(mut self, signal: Signal) -> (Option<i32>, String) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        let mut rest = String::new();
        self.log.read_to_string(&mut rest).unwrap();
        (self.child.wait().unwrap().code(), rest)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub(crate) const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];

fn assert_refused(directory: &Path, args: &[&str], code: i32, naming: &str) {
    let output = ottla(directory, args).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.lines().count()), (Some(code), 1), "{said}");
    assert!(said.starts_with("error: ") && said.contains(naming), "{said}");
}

#[test]
fn it_needs_no_set_up_and_stops_cleanly_on_each_signal() {
    let directory = TempDir::new().unwrap();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let node = Serving::start(directory.path(), &ANY_PORT);
        assert_eq!(node.said.lines().count(), 1, "{}", node.said);
        let _open_connection = TcpStream::connect(&node.address).unwrap();
        let (code, said) = node.end_with(signal);
        assert_eq!((code, said.lines().count()), (Some(0), 1), "{said}");
        assert!(directory.path().join("data").is_dir());
    }
}

#[test]
fn a_taken_port_and_a_locked_directory_each_get_one_line() {
    let directory = TempDir::new().unwrap();
    let node = Serving::start(directory.path(), &ANY_PORT);
    assert_refused(
        directory.path(),
        &["--listen", &node.address, "--data-dir", "b"],
        1,
        &node.address,
    );
    assert_refused(directory.path(), &ANY_PORT, 1, "is in use");
    assert_eq!(node.end_with(Signal::SIGKILL).0, None);
    Serving::start(directory.path(), &ANY_PORT);
}

#[test]
fn a_bad_setting_gets_one_line_and_starts_nothing() {
    let directory = TempDir::new().unwrap();
    for (args, naming) in [
        (&["--set", "num.io.threads=many"][..], "num.io.threads"),
        (&["--set", "num.io.threads=\n\x1b[2J1x"], "num.io.threads"),
        (&["--set", "num.io.threads"], "KEY=VALUE"),
        (&["--set", "authorizer.class.name=Strict"], "StandardAuthorizer"),
        (&["--listen", "0.0.0.0:0"], "advertise"),
        (&["--node-id", "-1"], "--node-id"),
        (&["--http", "nowhere"], "--http"),
        (&["--config", "missing.properties"], "missing.properties"),
    ] {
        assert_refused(directory.path(), args, 2, naming);
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn flags_override_the_file_and_a_misspelt_key_is_pointed_out() {
    let directory = TempDir::new().unwrap();
    let file = "\u{feff}node.id = 4\r\nlog.dirs=from-file \r\nnum.partition=3\r\nlisteners=PLAINTEXT://127.0.0.1:0\r\n";
    std::fs::write(directory.path().join("server.properties"), file).unwrap();
    let flags =
        ["--config", "server.properties", "--node-id", "5", "--advertise", "ottla.test:1234"];
    let said = Serving::start(directory.path(), &flags).said.clone();
    assert!(said.contains("node=5") && said.contains("ottla.test:1234"), "{said}");
    assert!(said.contains("num.partitions"), "{said}");
    assert!(directory.path().join("from-file").is_dir());
}

#[test]
fn variables_come_between_the_file_and_the_flags() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("server.properties"), "node.id=4\nlog.dirs=file\n")
        .unwrap();
    let mut command =
        ottla(directory.path(), &["--config", "server.properties", "--set", "node.id=6"]);
    command.envs([
        ("KAFKA_NODE_ID", "5"),
        ("KAFKA_CFG_LOG_DIRS", "variable"),
        ("KAFKA_LISTENERS", "PLAINTEXT://127.0.0.1:0"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_PASSWROD", "hunter2"),
    ]);
    let said = Serving::spawn(&mut command).said.clone();
    assert!(said.contains("node=6") && directory.path().join("variable").is_dir(), "{said}");
    assert!(said.contains("KAFKA_PASSWROD") && !said.contains("hunter2"), "{said}");
    assert!(said.contains("server.properties:2: log.dirs is overridden by KAFKA_CFG_LOG_DIRS"));
    assert_eq!(said.lines().count(), 3, "{said}");
}

/// Sends `bytes` on a new connection, and gives the first byte of the answer, if there is one.
fn knock(address: &str, bytes: &[u8]) -> Option<u8> {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    socket.write_all(bytes).unwrap();
    let mut answer = [0];
    (socket.read(&mut answer).unwrap() == 1).then_some(answer[0])
}

#[test]
fn far_more_partitions_than_descriptors_are_served_and_outlive_a_kill() {
    let directory = TempDir::new().unwrap();
    let start = || {
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"ulimit -n 256 && exec "$0" serve --listen 127.0.0.1:0"#]);
        limited.arg(env!("CARGO_BIN_EXE_ottla")).current_dir(&directory).stderr(Stdio::piped());
        Serving::spawn(limited.env_clear())
    };
    let run = |node: &Serving, line: &str, input: &str| {
        let mut command = harness::ottla(line);
        harness::run(command.env("OTTLA_BOOTSTRAP", &node.address), input.as_bytes()).ok()
    };
    let node = start();
    run(&node, "topic create t --partitions 1100", "");
    let lines = String::from_iter((0..5000).map(|number| format!("{number}:{number}\n")));
    run(&node, "produce t --key-separator :", &lines);
    node.end_with(Signal::SIGKILL);

    let node = start();
    let read = run(&node, "consume t", "");
    run(&node, "topic create u", "");
    let (code, said) = node.end_with(Signal::SIGTERM);
    assert!(code == Some(0) && !said.contains("Too many open files"), "{code:?}: {said}");
    let mut numbers = Vec::from_iter(read.lines().map(|line| line.parse::<u32>().unwrap()));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..5000));
}

const API_VERSIONS: &[u8] = b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff";

#[test]
fn under_nohup_a_hangup_stops_nothing() {
    let directory = TempDir::new().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' HUP && exec "$0" serve --listen 127.0.0.1:0"#]);
    shell.arg(env!("CARGO_BIN_EXE_ottla")).current_dir(&directory).stderr(Stdio::piped());
    let node = Serving::spawn(shell.env_clear());
    kill(Pid::from_raw(node.child.id() as i32), Signal::SIGHUP).unwrap();
    // A node that had begun to stop would count a second signal as an interruption.
    assert_eq!(knock(&node.address, API_VERSIONS), Some(0));
    harness::run(&mut harness::ottla(&format!("topic create t -b {}", node.address)), b"").ok();
    assert_eq!(node.end_with(Signal::SIGTERM).0, Some(0));
}

#[test]
fn a_node_on_all_ipv4_interfaces_answers_over_ipv6_too() {
    let directory = TempDir::new().unwrap();
    let node = Serving::start(directory.path(), &["--listen=0.0.0.0:0", "--advertise=localhost:1"]);
    let port = node.address.strip_prefix("0.0.0.0:").unwrap();
    for host in ["127.0.0.1", "[::1]"] {
        assert_eq!(knock(&format!("{host}:{port}"), API_VERSIONS), Some(0));
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request() {
    let directory = TempDir::new().unwrap();
    let node = Serving::start(directory.path(), &["--listen", "127.0.0.1:0", "-v"]);
    // The end of each connection is a line of about 100 bytes, and a pipe holds 64 KiB.
    for _ in 0..2000 {
        assert_eq!(knock(&node.address, API_VERSIONS), Some(0));
    }
    let (code, said) = node.end_with(Signal::SIGTERM);
    assert!(code == Some(0) && said.len() > 128 << 10, "{code:?} after {} bytes", said.len());
}

#[test]
fn a_flood_of_bad_connections_is_ten_json_lines_and_a_count() {
    let directory = TempDir::new().unwrap();
    let mut node = Serving::start(directory.path(), &["--listen=127.0.0.1:0", "--log-format=json"]);
    node.address.truncate(node.address.find('"').unwrap());
    for _ in 0..25 {
        assert_eq!(knock(&node.address, b"GET "), None);
    }
    let (_, said) = node.end_with(Signal::SIGTERM);
    let lines: Vec<serde_json::Value> =
        said.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().filter(|line| line["peer"].is_string()).count(), 10, "{said}");
    assert_eq!(lines.iter().filter_map(|line| line["lines"].as_u64()).sum::<u64>(), 15, "{said}");
}
