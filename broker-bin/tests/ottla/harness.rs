//! A node for each test, and commands to run against it.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

/// How long a test waits for what must happen, on a machine that may be busy.
const DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Node {
    pub(crate) address: String,
    process: Running,
    _log: BufReader<ChildStderr>,
    directory: TempDir,
}

/// A process that does not outlive its test.
pub(crate) struct Running(pub(crate) Child);

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

/// `line` is split at spaces.
pub(crate) fn ottla(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.args(line.split_whitespace()).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn run(command: &mut Command, input: &[u8]) -> Ended {
    let mut running = Running::start(command);
    let stdin = running.0.stdin.take();
    std::thread::scope(|scope| {
        // A command may end before it has read everything.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        running.end()
    })
}

/// Asks until `holds`. `what` is a phrase that follows "waiting until".
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Node {
    pub(crate) fn start() -> Self {
        Self::with("")
    }

    pub(crate) fn with(flags: &str) -> Self {
        Self::in_directory(TempDir::new().unwrap(), flags)
    }

    /// Starts a node that has stopped again, with no flags.
    pub(crate) fn restart(self) -> Self {
        Self::in_directory(self.directory, "")
    }

    fn in_directory(directory: TempDir, flags: &str) -> Self {
        let line =
            format!("serve --listen 127.0.0.1:0 --set group.initial.rebalance.delay.ms=0 {flags}");
        let mut process = Running::start(ottla(&line).current_dir(&directory));
        let (mut log, mut said) = (BufReader::new(process.0.stderr.take().unwrap()), String::new());
        while !said.contains("listening on ") {
            assert!(log.read_line(&mut said).unwrap() > 0, "it ended: {said}");
        }
        let address = said
            .split_once("listening on ")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .to_owned();
        Self { address, process, _log: log, directory }
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = ottla(line);
        command.env("OTTLA_BOOTSTRAP", &self.address).current_dir(self.directory());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ended {
        self.feed(line, "")
    }

    pub(crate) fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ended {
        run(&mut self.command(line), input.as_ref())
    }

    /// Where commands run. The node's data is in `data`.
    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.directory().join("data").join(name)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub(crate) fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        self.process.0.wait().unwrap();
    }
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Leaves stdin open.
    pub(crate) fn end(mut self) -> Ended {
        fn drain(pipe: Option<impl Read + Send + 'static>) -> std::thread::JoinHandle<Vec<u8>> {
            std::thread::spawn(|| {
                let mut bytes = Vec::new();
                pipe.map(|mut pipe| pipe.read_to_end(&mut bytes).unwrap());
                bytes
            })
        }
        let (stdout, stderr) = (drain(self.0.stdout.take()), drain(self.0.stderr.take()));
        eventually("the command ends", || self.0.try_wait().unwrap().is_some());
        let (code, stdout) = (self.0.wait().unwrap().code(), stdout.join().unwrap());
        Ended { code, stdout, stderr: String::from_utf8(stderr.join().unwrap()).unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

impl Ended {
    /// Checks the exit code and a part of stderr.
    #[track_caller]
    pub(crate) fn exits(self, code: i32, saying: &str) -> Self {
        let said = &self.stderr;
        assert!(self.code == Some(code) && said.contains(saying), "exit {:?}: {said}", self.code);
        self
    }

    /// The stdout of a command that succeeded.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        self.exits(0, "").text()
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub(crate) fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn text(self) -> String {
        String::from_utf8(self.stdout).unwrap()
    }
}

/// An address that refuses connections for as long as the socket is kept.
pub(crate) fn dead_address() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}
