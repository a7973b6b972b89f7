//! What a record costs the process that writes or reads it.
//!
//! Each library runs in a program of its own, which does as told and measures nothing. Every
//! command makes a client of its own, and begins `VERB ADDRESS CA TOPIC COUNT`. `CA` is the file of
//! the CA to trust, or `-` for no TLS.
//!
//! | Verb, and what follows those | Work | Reply |
//! |---|---|---|
//! | `produce` `VALUES KEY_BYTES CODEC` | Queues the lines of the file `VALUES` in turn, and waits until all are acknowledged. A key is the start of its value, or with 0 there is none | Nothing |
//! | `send`, the same | Awaits each record before the next. Ottla's client only | Nothing |
//! | `consume` `PARTITIONS` | Reads from the start, without a group | The bytes of all values |
//!
//! librdkafka's program also answers `version`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kafka_protocol::records::Compression;
use ottla_harness::{
    Kafka, Repl, build_release, certificates, find_tool, target_dir, workspace_dir,
};

use super::Verb;
use crate::disk;
use crate::figure::Sample;
use crate::plan::{AMPLE_TIME, Plan};
use crate::results::{JAVA, LIBRDKAFKA, OTTLA};
use crate::row::Row;
use crate::session::Session;
use crate::testbed::{Testbed, timed_on};
use crate::topic::LedTopic;
use crate::workloads::{INGEST, Listener, Writes, batch_for, log_lines, write};

/// In one run. An unoptimised run only tests the benchmark.
const RECORDS: usize = if cfg!(debug_assertions) { 100_000 } else { 2_000_000 };
const AWAITED_RECORDS: usize = RECORDS / 200;
/// Far more than a batch holds, so that a codec finds no repeats.
const DISTINCT_VALUES: usize = 16_384;
/// As far as the number of the line's user.
const KEY_BYTES: usize = 14;
/// The collector that uses the least CPU, with room enough that it seldom runs.
const JVM_FLAGS: [&str; 4] = ["-Xms1G", "-Xmx1G", "-XX:+AlwaysPreTouch", "-XX:+UseParallelGC"];

#[derive(Debug, Clone, Copy)]
pub(crate) struct LibraryLoad {
    pub(crate) verb: Verb,
    pub(crate) variant: Variant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    Plain,
    Keyed,
    Lz4,
    Tls,
}

pub(super) struct Library {
    pub(super) name: &'static str,
    program: Program,
}

enum Program {
    Native(PathBuf),
    Java(Kafka),
}

impl Library {
    /// The `prebuilt` program, or else a release build of this workspace's.
    pub(super) fn ottla(prebuilt: Option<&Path>) -> Result<Self> {
        let path = match prebuilt {
            Some(path) => path.canonicalize().with_context(|| format!("no {}", path.display()))?,
            None => build("ottla", &target_dir())?,
        };
        Ok(Self { name: OTTLA, program: Program::Native(path) })
    }

    pub(super) fn rivals(session: &mut Session) -> Result<Vec<Self>> {
        let mut rivals = Vec::new();
        let target = target_dir().join("external/rdkafka");
        match find_tool("make", "make").and_then(|_| build("rdkafka", &target)) {
            Ok(path) => rivals.push(Self { name: LIBRDKAFKA, program: Program::Native(path) }),
            Err(why) => session.note(format!(
                "librdkafka, which needs make, pkg-config and OpenSSL's headers, was left out: {why}."
            )),
        }
        match Kafka::check_tools() {
            Ok(()) => rivals.push(Self { name: JAVA, program: Program::Java(Kafka::fetch()?) }),
            Err(missing) => session.note(format!("The Java client was left out: {missing}.")),
        }
        Ok(rivals)
    }

    /// One process takes all `rows`.
    pub(super) fn measure(
        &self,
        testbed: &mut Testbed,
        rows: &[(&Row, LibraryLoad)],
        session: &mut Session,
    ) -> Result<()> {
        let name = format!("the program of {}", self.name);
        let program = match &self.program {
            Program::Native(path) => Repl::start(name, &mut Command::new(path))?,
            Program::Java(kafka) => {
                Repl::start(name, kafka.java().args(JVM_FLAGS).arg("BenchClient"))?
            }
        };
        if self.name == LIBRDKAFKA {
            let version = program.call("version".into())?.concat();
            session.note(format!("librdkafka is {version}, through the `rdkafka` crate."));
        }
        rows.iter().try_for_each(|&(row, load)| {
            session.record(row, self.name, |plan| {
                let plan = if self.name == JAVA { plan.on_jvm(row.warm_up) } else { plan };
                match load.verb {
                    Verb::Consume => load.consume(testbed, &program, plan),
                    Verb::Produce | Verb::Send => load.produce(testbed, &program, plan),
                }
            })
        })
    }
}

fn build(name: &str, target: &Path) -> Result<PathBuf> {
    let directory = workspace_dir().join("xtask/bench/clients").join(name);
    build_release(&directory, target, &format!("{name}-bench-client"))
}

impl LibraryLoad {
    fn produce(self, testbed: &mut Testbed, program: &Repl, plan: Plan) -> Result<Vec<Sample>> {
        let values = testbed.directory.join("values");
        let lines = log_lines(INGEST.value_bytes).take(DISTINCT_VALUES);
        fs::write(&values, Vec::from_iter(lines).join("\n"))?;
        let key_bytes = if self.variant == Variant::Keyed { KEY_BYTES } else { 0 };
        let codec = if self.variant == Variant::Lz4 { "lz4" } else { "none" };
        let rest = format!("{} {key_bytes} {codec}", values.display());
        let records = if self.verb == Verb::Send { AWAITED_RECORDS } else { RECORDS };
        plan.repeat(|_| {
            testbed.on_topic(&INGEST, |testbed, led| {
                disk::prepare_for(&testbed.directory, records * INGEST.value_bytes)?;
                let (sample, _) = self.run(program, testbed, led, records as u64, &rest)?;
                led.acknowledge(sample.count);
                led.read_back().map(|()| sample)
            })
        })
    }

    /// The load generator writes the records, so that every library reads the same batches.
    fn consume(self, testbed: &mut Testbed, program: &Repl, plan: Plan) -> Result<Vec<Sample>> {
        let compression =
            if self.variant == Variant::Lz4 { Compression::Lz4 } else { Compression::None };
        // Just under 128 KiB before compression.
        let mut backlog = Writes { records_per_batch: 1180, compression, ..INGEST };
        backlog.max_bytes = RECORDS / backlog.records_per_batch * batch_for(&backlog).len();
        testbed.on_topic(&backlog, |testbed, led| {
            let batches = write(testbed.nodes(), led, &backlog, AMPLE_TIME)?.count;
            let records = batches * backlog.records_per_batch as u64;
            nix::unistd::sync();
            plan.repeat(|_| {
                let partitions = backlog.partitions.to_string();
                let (sample, bytes) = self.run(program, testbed, led, records, &partitions)?;
                let expected = records * backlog.value_bytes as u64;
                ensure!(bytes.parse() == Ok(expected), "it read {bytes} bytes, not {expected}");
                Ok(sample)
            })
        })
    }

    /// Also returns the reply.
    fn run(
        self,
        program: &Repl,
        testbed: &Testbed,
        led: &LedTopic,
        count: u64,
        rest: &str,
    ) -> Result<(Sample, String)> {
        let (address, ca) = match self.variant {
            Variant::Tls => (Listener::Tls.address(testbed), certificates()?.join("ca.pem")),
            _ => (testbed.address(), "-".into()),
        };
        let verb = format!("{:?}", self.verb).to_lowercase();
        let command =
            format!("{verb} {address} {} {} {count} {rest}", ca.display(), led.topic.name);
        let mut reply = String::new();
        let sample = timed_on(&[&program.process], || {
            reply = program.call(command)?.concat();
            Ok(Sample { count, ..Sample::default() })
        })?;
        Ok((sample, reply))
    }
}
