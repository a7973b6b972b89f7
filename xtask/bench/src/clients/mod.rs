//! The client rows: what a record costs the process that writes or reads it.
//!
//! Each library runs in a program of its own, which does as told and measures nothing. Its argument
//! is the broker's address. Every command makes a client of its own.
//!
//! | Command | Work | Reply |
//! |---|---|---|
//! | `produce TOPIC COUNT VALUE` | Queues the records, and waits until all are acknowledged | Nothing |
//! | `send TOPIC COUNT VALUE` | Awaits each record before the next. Ottla's client only | Nothing |
//! | `consume TOPIC COUNT PARTITIONS` | Reads from the start, without a group | The bytes of all values |
//! | `version` | librdkafka only | Its version |

mod report;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ottla_harness::wire::Topic;
use ottla_harness::{Kafka, Repl, build_release, find_tool, target_dir, workspace_dir};
pub(crate) use report::markdown;
use serde::Serialize;

use crate::results::Subject;
use crate::rows::{INGEST, Writes};
use crate::single_node::{AMPLE_TIME, SingleNode};
use crate::workloads;

pub(crate) const ROWS: [&str; 3] = [PRODUCER, CONSUMER, SEND];
const PRODUCER: &str = "client-producer";
const CONSUMER: &str = "client-consumer";
const SEND: &str = "client-send";

const VALUE_BYTES: usize = 100;
/// They come to 420 MiB. An unoptimised run only tests the benchmark.
const RECORDS: usize = if cfg!(debug_assertions) { 100_000 } else { 4_000_000 };
const AWAITED_RECORDS: usize = RECORDS / 200;
/// What consumers read: about as many records, in batches of just under 128 KiB.
const BACKLOG: Writes = Writes { records_per_batch: 1180, max_bytes: RECORDS * 110, ..INGEST };
const JVM_WARM_UP: Duration = Duration::from_secs(if cfg!(debug_assertions) { 0 } else { 10 });

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Library {
    Java,
    Librdkafka,
    Ottla,
}

/// The raw figures of one run.
#[derive(Debug, Serialize)]
pub(crate) struct ClientSample {
    records: usize,
    seconds: f64,
    /// `None` where the system does not tell.
    client_cpu_seconds: Option<f64>,
}

/// Every run, by row and library.
pub(crate) type Samples = BTreeMap<&'static str, BTreeMap<Library, Vec<ClientSample>>>;

/// A library's program, not yet started.
#[derive(Debug)]
pub(crate) struct ClientProgram {
    library: Library,
    command: Command,
}

/// Builds Ottla's program and, `with_others`, those of the other libraries that this machine can
/// run.
pub(crate) fn programs(with_others: bool, notes: &mut Vec<String>) -> Result<Vec<ClientProgram>> {
    let native = |name: &str, target: PathBuf| {
        let directory = workspace_dir().join("xtask/bench/clients").join(name);
        build_release(&directory, &target, &format!("{name}-bench-client")).map(Command::new)
    };
    let mut programs =
        vec![ClientProgram { library: Library::Ottla, command: native("ottla", target_dir())? }];
    if !with_others {
        return Ok(programs);
    }
    match find_tool("make", "make") {
        Ok(_) => {
            let command = native("rdkafka", target_dir().join("external/rdkafka"))?;
            programs.push(ClientProgram { library: Library::Librdkafka, command });
        }
        Err(missing) => notes.push(format!("librdkafka was not measured: {missing}.")),
    }
    match Kafka::check_tools() {
        Ok(()) => {
            let mut java = Kafka::fetch()?.java();
            // The collector that uses the least CPU, with room enough that it seldom runs.
            java.args([
                "-Xms1G",
                "-Xmx1G",
                "-XX:+AlwaysPreTouch",
                "-XX:+UseParallelGC",
                "BenchClient",
            ]);
            programs.push(ClientProgram { library: Library::Java, command: java });
        }
        Err(missing) => notes.push(format!("The Java client was not measured: {missing}.")),
    }
    Ok(programs)
}

/// Takes one program after another through `rows`, all on one process of `broker`.
pub(crate) fn measure(
    broker: &Subject,
    programs: Vec<ClientProgram>,
    rows: &[&'static str],
    runs: u8,
    notes: &mut Vec<String>,
) -> Result<Samples> {
    let (mut node, mut samples) = (SingleNode::start(broker)?, Samples::new());
    notes.push(format!("The clients ran against {}.", broker.program.kind()));
    for ClientProgram { library, mut command } in programs {
        command.arg(node.broker.address().to_string());
        let program = Repl::start(format!("the {library:?} program"), &mut command)?;
        if library == Library::Librdkafka {
            let version = program.call("version".into())?.concat();
            notes.push(format!("librdkafka {version}, through the `rdkafka` crate."));
        }
        for &row in rows.iter().filter(|&&row| row != SEND || library == Library::Ottla) {
            let warm_up = if library == Library::Java { JVM_WARM_UP } else { Duration::ZERO };
            let measured = measure_row(&mut node, &program, row, warm_up, runs);
            node.broker.check_alive()?;
            let measured = measured.with_context(|| format!("{library:?} in row {row}"))?;
            let costs = Vec::from_iter(measured.iter().filter_map(ClientSample::cpu_micros));
            eprintln!("{library:?}: {row}: {costs:.3?} CPU-µs/record");
            samples.entry(row).or_default().insert(library, measured);
        }
    }
    node.broker.discard()?;
    Ok(samples)
}

fn measure_row(
    node: &mut SingleNode,
    program: &Repl,
    row: &str,
    warm_up: Duration,
    runs: u8,
) -> Result<Vec<ClientSample>> {
    let (verb, records) =
        if row == SEND { ("send", AWAITED_RECORDS) } else { ("produce", RECORDS) };
    let write = |node: &mut SingleNode, topic: &Topic| {
        node.touch_page_cache(2 * records * VALUE_BYTES)?;
        let command = format!("{verb} {} {records} {}", topic.name, "x".repeat(VALUE_BYTES));
        let (sample, _) = timed(program, records, command)?;
        workloads::read_back(&node.broker, topic, records)?;
        Ok(sample)
    };
    if row != CONSUMER {
        return repeat(warm_up, runs, || node.on_topic(&INGEST, write));
    }
    node.on_topic(&INGEST, |node, topic| {
        // The load generator writes them, so that every library reads the same batches.
        let (_, records) = workloads::write(&node.broker, topic, &BACKLOG, AMPLE_TIME)?;
        nix::unistd::sync();
        repeat(warm_up, runs, || {
            let command = format!("consume {} {records} {}", topic.name, topic.partitions);
            let (sample, bytes) = timed(program, records, command)?;
            ensure!(bytes.parse() == Ok(records * VALUE_BYTES), "it read {bytes} bytes");
            Ok(sample)
        })
    })
}

/// Throws away runs that take `warm_up` together, and one at least. Keeps the next `runs`.
fn repeat(
    warm_up: Duration,
    runs: u8,
    mut run: impl FnMut() -> Result<ClientSample>,
) -> Result<Vec<ClientSample>> {
    let mut seconds = run()?.seconds;
    while seconds < warm_up.as_secs_f64() {
        seconds += run()?.seconds;
    }
    (0..runs).map(|_| run()).collect()
}

fn timed(program: &Repl, records: usize, command: String) -> Result<(ClientSample, String)> {
    let (cpu, start) = (program.process.cpu_time(), Instant::now());
    let reply = program.call(command)?.concat();
    let seconds = start.elapsed().as_secs_f64();
    let used = program.process.cpu_time().zip(cpu).map(|(after, before)| after - before);
    Ok((
        ClientSample { records, seconds, client_cpu_seconds: used.map(|used| used.as_secs_f64()) },
        reply,
    ))
}

impl ClientSample {
    fn cpu_micros(&self) -> Option<f64> {
        Some(self.client_cpu_seconds? * 1e6 / self.records as f64)
    }

    fn rate(&self) -> Option<f64> {
        Some(self.records as f64 / self.seconds)
    }
}
