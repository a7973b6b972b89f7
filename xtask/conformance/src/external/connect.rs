//! Kafka Connect in distributed mode, with the file connectors.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use ottla_harness::wire::TIMEOUT;
use ottla_harness::{Process, empty_directory, free_address, target_dir, wait_for};
use serde_json::{Value, json};

use crate::run::Run;

/// How long a program of Connect's may take to start, or to get records across.
pub(crate) const LIMIT: Duration = Duration::from_secs(180);
const WAVE: usize = 5000;

/// Starts the class `main` with `settings`. Those and its log are `path`, with two extensions.
pub(crate) fn start(run: &Run, main: &str, path: &Path, settings: &str) -> Result<Process> {
    let properties = path.with_extension("properties");
    fs::write(&properties, settings)?;
    let log = fs::File::create(path.with_extension("log"))?;
    Process::spawn(run.kafka()?.connect(main)?.arg(properties).stdout(log.try_clone()?).stderr(log))
}

/// An empty directory for a scenario's files, which stay for whoever looks into a failure.
pub(crate) fn directory(run: &Run, name: &str) -> Result<PathBuf> {
    let directory =
        target_dir().join("conformance").join(format!("{name}-{}", run.kind()).to_lowercase());
    empty_directory(&directory).map(|()| directory)
}

/// Copies a file through a topic. The source writes in transactions, and is fenced when it moves.
pub(crate) fn copies_a_file_while_workers_change(run: &mut Run) -> Result<()> {
    let (directory, topic) = (directory(run, "connect")?, run.topic("lines", 1, &[])?.name);
    let (input, output) = (directory.join("input.txt"), directory.join("output.txt"));
    let (mut source, mut written) = (fs::File::create(&input)?, String::new());
    let mut see_copied = |run: &mut Run, step: &str| {
        let lines = String::from_iter((0..WAVE).map(|n| format!("{step}: line {n}\n")));
        source.write_all(lines.as_bytes())?;
        written += &lines;
        let copied = wait_for("the sink to have every line", LIMIT, || {
            Ok(fs::read_to_string(&output).ok().filter(|copied| copied.len() >= written.len()))
        })?;
        let seen = format!("lines={} same={}", copied.lines().count(), copied == written);
        run.see(step, seen, format!("lines={} same=true", written.lines().count()));
        anyhow::Ok(())
    };

    let first = Worker::start(run, &directory.join("first"))?;
    let reading = json!({
        "connector.class": "FileStreamSource", "file": input, "topic": topic,
        "exactly.once.support": "required",
    });
    let writing = json!({
        "connector.class": "FileStreamSink", "file": output, "topics": topic,
        "consumer.override.isolation.level": "read_committed",
    });
    for (name, settings) in [("source", reading), ("sink", writing)] {
        let path = format!("/connectors/{}/config", run.name(name));
        run.see(name, first.ask("PUT", &path, &settings.to_string())?.0, "201");
    }
    see_copied(run, "one worker")?;
    let second = Worker::start(run, &directory.join("second"))?;
    see_copied(run, "a second joins")?;
    first.process.end(Signal::SIGTERM)?;
    see_copied(run, "the first stops")?;

    // A worker that starts alone knows only what the cluster's topics hold.
    second.process.end(Signal::SIGTERM)?;
    let third = Worker::start(run, &directory.join("third"))?;
    see_copied(run, "all are replaced")?;
    for name in ["source", "sink"] {
        let path = format!("/connectors/{}", run.name(name));
        let state = |_: &Run| {
            let status: Value =
                serde_json::from_str(&third.ask("GET", &format!("{path}/status"), "")?.1)?;
            Ok(status["tasks"][0]["state"].as_str().unwrap_or("none").to_owned())
        };
        run.see_soon(&format!("the task of the {name}"), state, "RUNNING")?;
        // It answers 409 while it rebalances.
        run.see_soon("its deletion", |_| Ok(third.ask("DELETE", &path, "")?.0), "204")?;
    }
    Ok(())
}

struct Worker {
    process: Process,
    rest: SocketAddr,
}

impl Worker {
    fn start(run: &Run, path: &Path) -> Result<Self> {
        let (rest, broker, name) = (free_address()?, run.address(), run.name("connect"));
        let mut settings = format!(
            "bootstrap.servers={broker}
             listeners=http://{rest}
             group.id={name}
             key.converter=org.apache.kafka.connect.storage.StringConverter
             value.converter=org.apache.kafka.connect.storage.StringConverter
             exactly.once.source.support=enabled
             plugin.discovery=service_load
             offset.flush.interval.ms=500
             heartbeat.interval.ms=500
             scheduled.rebalance.max.delay.ms=0
            "
        );
        for store in ["config", "offset", "status"] {
            settings += &format!("{store}.storage.topic={name}-{store}\n");
            settings += &format!("{store}.storage.replication.factor=1\n");
        }
        let worker = Self { process: start(run, "cli.ConnectDistributed", path, &settings)?, rest };
        wait_for(&format!("the worker {} to be ready", path.display()), LIMIT, || {
            Ok(worker.ask("GET", "/health", "").ok().filter(|(status, _)| status == "200"))
        })?;
        Ok(worker)
    }

    /// The status and body of the reply. HTTP/1.0 keeps that body in one piece.
    fn ask(&self, method: &str, path: &str, body: &str) -> Result<(String, String)> {
        let (mut stream, mut reply) = (TcpStream::connect(self.rest)?, String::new());
        stream.set_read_timeout(Some(TIMEOUT))?;
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        stream
            .write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        stream.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("the reply was cut short")?;
        Ok((head.split(' ').nth(1).context("no status")?.to_owned(), body.to_owned()))
    }
}
