//! The client rows: what a record costs the process that writes or reads it.
//!
//! Each library runs in a *racer*, a program that does as told and measures nothing. Its argument is
//! the broker's address. Every command makes a client of its own.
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
pub(super) use report::markdown;
use serde::Serialize;

use super::rows::{INGEST, Writes};
use super::session::{AMPLE_TIME, Contender, Session};
use super::workloads;
use crate::peers::{self, Dialogue, Kafka, build_release, find_tool};
use crate::wire::Topic;

pub(super) const ROWS: [&str; 3] = [PRODUCER, CONSUMER, SEND];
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
pub(super) enum Library {
    Java,
    Librdkafka,
    Ottla,
}

/// The raw figures of one run.
#[derive(Debug, Serialize)]
pub(super) struct Lap {
    records: usize,
    seconds: f64,
    /// `None` where the system does not tell.
    client_cpu_seconds: Option<f64>,
}

/// Every run, by row and library.
pub(super) type Laps = BTreeMap<&'static str, BTreeMap<Library, Vec<Lap>>>;

/// A library's program, not yet started.
#[derive(Debug)]
pub(super) struct Racer(Library, Command);

/// Builds Ottla's racer and, `with_peers`, those of the other libraries that this machine can run.
pub(super) fn racers(with_peers: bool, notes: &mut Vec<String>) -> Result<Vec<Racer>> {
    let native = |name: &str, target: PathBuf| {
        let directory = peers::workspace().join("xtask/racers").join(name);
        build_release(&directory, &target, &format!("{name}-racer")).map(Command::new)
    };
    let mut racers = vec![Racer(Library::Ottla, native("ottla", peers::target())?)];
    if !with_peers {
        return Ok(racers);
    }
    match find_tool("make", "make") {
        Ok(_) => {
            let program = native("rdkafka", peers::target().join("peers/rdkafka"))?;
            racers.push(Racer(Library::Librdkafka, program));
        }
        Err(missing) => notes.push(format!("librdkafka was not measured: {missing}.")),
    }
    match Kafka::check_tools() {
        Ok(()) => {
            let mut java = Kafka::fetch()?.java();
            // The collector that uses the least CPU, with room enough that it seldom runs.
            java.args(["-Xms1G", "-Xmx1G", "-XX:+AlwaysPreTouch", "-XX:+UseParallelGC", "Racer"]);
            racers.push(Racer(Library::Java, java));
        }
        Err(missing) => notes.push(format!("The Java client was not measured: {missing}.")),
    }
    Ok(racers)
}

/// Takes one racer after another through `rows`, all on one process of `broker`.
pub(super) fn measure(
    broker: &Contender,
    racers: Vec<Racer>,
    rows: &[&'static str],
    runs: u8,
    notes: &mut Vec<String>,
) -> Result<Laps> {
    let (mut session, mut laps) = (Session::start(broker)?, Laps::new());
    notes.push(format!("The clients ran against {}.", broker.program.kind()));
    for Racer(library, mut command) in racers {
        command.arg(session.broker.address().to_string());
        let racer = Dialogue::start(format!("the {library:?} racer"), &mut command)?;
        if library == Library::Librdkafka {
            let version = racer.call("version".into())?.concat();
            notes.push(format!("librdkafka {version}, through the `rdkafka` crate."));
        }
        for &row in rows.iter().filter(|&&row| row != SEND || library == Library::Ottla) {
            let warm_up = if library == Library::Java { JVM_WARM_UP } else { Duration::ZERO };
            let row_laps = race(&mut session, &racer, row, warm_up, runs);
            session.broker.check_alive()?;
            let row_laps = row_laps.with_context(|| format!("{library:?} in row {row}"))?;
            let costs = Vec::from_iter(row_laps.iter().filter_map(Lap::cpu_micros));
            eprintln!("{library:?}: {row}: {costs:.3?} CPU-µs/record");
            laps.entry(row).or_default().insert(library, row_laps);
        }
    }
    session.broker.discard()?;
    Ok(laps)
}

fn race(
    session: &mut Session,
    racer: &Dialogue,
    row: &str,
    warm_up: Duration,
    runs: u8,
) -> Result<Vec<Lap>> {
    let (verb, records) =
        if row == SEND { ("send", AWAITED_RECORDS) } else { ("produce", RECORDS) };
    let write = |session: &mut Session, topic: &Topic| {
        session.touch_page_cache(2 * records * VALUE_BYTES)?;
        let command = format!("{verb} {} {records} {}", topic.name, "x".repeat(VALUE_BYTES));
        let (lap, _) = timed(racer, records, command)?;
        workloads::read_back(&session.broker, topic, records)?;
        Ok(lap)
    };
    if row != CONSUMER {
        return repeat(warm_up, runs, || session.on_topic(&INGEST, write));
    }
    session.on_topic(&INGEST, |session, topic| {
        // The load generator writes them, so that every library reads the same batches.
        let (_, records) = workloads::write(&session.broker, topic, &BACKLOG, AMPLE_TIME)?;
        nix::unistd::sync();
        repeat(warm_up, runs, || {
            let command = format!("consume {} {records} {}", topic.name, topic.partitions);
            let (lap, bytes) = timed(racer, records, command)?;
            ensure!(bytes.parse() == Ok(records * VALUE_BYTES), "it read {bytes} bytes");
            Ok(lap)
        })
    })
}

/// Throws away runs that take `warm_up` together, and one at least. Keeps the next `runs`.
fn repeat(warm_up: Duration, runs: u8, mut run: impl FnMut() -> Result<Lap>) -> Result<Vec<Lap>> {
    let mut seconds = run()?.seconds;
    while seconds < warm_up.as_secs_f64() {
        seconds += run()?.seconds;
    }
    (0..runs).map(|_| run()).collect()
}

fn timed(racer: &Dialogue, records: usize, command: String) -> Result<(Lap, String)> {
    let (cpu, start) = (racer.process.cpu_time(), Instant::now());
    let reply = racer.call(command)?.concat();
    let seconds = start.elapsed().as_secs_f64();
    let used = racer.process.cpu_time().zip(cpu).map(|(after, before)| after - before);
    Ok((Lap { records, seconds, client_cpu_seconds: used.map(|used| used.as_secs_f64()) }, reply))
}

impl Lap {
    fn cpu_micros(&self) -> Option<f64> {
        Some(self.client_cpu_seconds? * 1e6 / self.records as f64)
    }

    fn rate(&self) -> Option<f64> {
        Some(self.records as f64 / self.seconds)
    }
}
