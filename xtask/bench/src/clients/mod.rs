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

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use ottla_harness::{BrokerKind, Kafka, Repl, build_release, find_tool, target_dir, workspace_dir};

use crate::figure::Sample;
use crate::plan::{AMPLE_TIME, Plan};
use crate::results::{JAVA, LIBRDKAFKA, OTTLA};
use crate::row::Table;
use crate::session::Session;
use crate::testbed::{Subject, Testbed, timed_on};
use crate::workloads::{INGEST, Workload, Writes, write};
use crate::{Options, disk};

const VALUE_BYTES: usize = 100;
/// They come to 420 MiB. An unoptimised run only tests the benchmark.
const RECORDS: usize = if cfg!(debug_assertions) { 100_000 } else { 4_000_000 };
/// What consumers read: about as many records, in batches of just under 128 KiB.
const BACKLOG: Writes = Writes { records_per_batch: 1180, max_bytes: RECORDS * 110, ..INGEST };

#[derive(Debug, Clone, Copy)]
pub(crate) struct ClientLoad {
    pub(crate) verb: Verb,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Produce,
    Send,
    Consume,
}

/// Each library with what starts its program.
pub(crate) struct Clients(Vec<(&'static str, Box<dyn Fn() -> Command>)>);

impl Clients {
    /// Builds the programs that `tables` need and this machine can run.
    pub(crate) fn prepare(
        options: &Options,
        tables: &[Table],
        session: &mut Session,
    ) -> Result<Self> {
        let mut clients = Self(Vec::new());
        if !tables.iter().any(|table| table.rivals.contains(&JAVA)) {
            return Ok(clients);
        }
        let native = |name: &str, target: PathBuf| -> Result<Box<dyn Fn() -> Command>> {
            let directory = workspace_dir().join("xtask/bench/clients").join(name);
            let program = build_release(&directory, &target, &format!("{name}-bench-client"))?;
            Ok(Box::new(move || Command::new(&program)))
        };
        clients.0.push((OTTLA, native("ottla", target_dir())?));
        if options.only == Some(BrokerKind::Ottla) {
            return Ok(clients);
        }
        match find_tool("make", "make") {
            Ok(_) => clients
                .0
                .push((LIBRDKAFKA, native("rdkafka", target_dir().join("external/rdkafka"))?)),
            Err(missing) => session.note(format!("librdkafka was left out: {missing}.")),
        }
        match Kafka::check_tools() {
            Ok(()) => {
                let kafka = Kafka::fetch()?;
                clients.0.push((
                    JAVA,
                    Box::new(move || {
                        let mut java = kafka.java();
                        // The collector that uses the least CPU, with room enough that it seldom runs.
                        java.args([
                            "-Xms1G",
                            "-Xmx1G",
                            "-XX:+AlwaysPreTouch",
                            "-XX:+UseParallelGC",
                            "BenchClient",
                        ]);
                        java
                    }),
                ));
            }
            Err(missing) => session.note(format!("The Java client was left out: {missing}.")),
        }
        Ok(clients)
    }

    pub(crate) fn measure(&self, table: &Table, broker: &Subject, session: &mut Session) {
        for &(library, ref command) in &self.0 {
            let loads = Vec::from_iter(table.rows.iter().filter_map(|row| match row.workload {
                Workload::Client(load) if load.verb != Verb::Send || library == OTTLA => {
                    Some((row, load))
                }
                _ => None,
            }));
            session.part(&Vec::from_iter(loads.iter().map(|&(row, _)| row)), library, |session| {
                let mut testbed = Testbed::start(broker, table)?;
                let program =
                    Repl::start(library.to_owned(), command().arg(testbed.address().to_string()))?;
                loads.iter().try_for_each(|&(row, load)| {
                    session.record(row, library, |plan| {
                        let plan = if library == JAVA { plan.on_jvm(row.warm_up) } else { plan };
                        measure_row(&mut testbed, &program, load.verb, plan)
                    })
                })
            });
        }
    }
}

fn measure_row(
    testbed: &mut Testbed,
    program: &Repl,
    verb: Verb,
    plan: Plan,
) -> Result<Vec<Sample>> {
    if verb == Verb::Consume {
        return testbed.on_topic(&INGEST, |testbed, led| {
            // The load generator writes them, so that every library reads the same batches.
            let count = write(testbed.nodes(), led, &BACKLOG, AMPLE_TIME)?.count
                * BACKLOG.records_per_batch as u64;
            nix::unistd::sync();
            let command = format!("consume {} {count} {}", led.topic.name, led.topic.partitions);
            plan.repeat(|_| {
                timed_on(&[&program.process], || {
                    let bytes = program.call(command.clone())?.concat();
                    ensure!(
                        bytes.parse() == Ok(count * VALUE_BYTES as u64),
                        "it read {bytes} bytes"
                    );
                    Ok(Sample { count, ..Sample::default() })
                })
            })
        });
    }
    let (word, count) =
        if verb == Verb::Send { ("send", RECORDS / 200) } else { ("produce", RECORDS) };
    plan.repeat(|_| {
        testbed.on_topic(&INGEST, |testbed, led| {
            disk::prepare_for(&testbed.directory, count * VALUE_BYTES)?;
            let command = format!("{word} {} {count} {}", led.topic.name, "x".repeat(VALUE_BYTES));
            let sample = timed_on(&[&program.process], || {
                program.call(command).map(|_| Sample { count: count as u64, ..Sample::default() })
            })?;
            led.acknowledge(sample.count);
            led.read_back().map(|()| sample)
        })
    })
}
