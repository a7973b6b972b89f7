//! `ottla produce` and `ottla consume` beside kcat: from the start of the process to its end.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ottla_harness::{Process, find_tool, ottla_binary};

use super::Verb;
use crate::disk;
use crate::figure::{MIB, Sample};
use crate::plan::{AMPLE_TIME, Plan};
use crate::results::{KCAT, OTTLA};
use crate::session::Session;
use crate::testbed::Testbed;
use crate::topic::LedTopic;
use crate::workloads::{INGEST, Writes, batch_for, log_lines, write};

/// With its line break.
const LINE_BYTES: usize = 100;
const DISTINCT_LINES: usize = 16_384;
/// One process is too brief to be a run by itself.
const REPEATS_OF_ONE_LINE: u64 = 20;
const PATIENCE: Duration = Duration::from_secs(300);
/// Or else kcat rests for a second whenever 100,000 records are waiting to be printed.
const KCAT_QUEUE: [&str; 4] =
    ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2097151"];

#[derive(Debug, Clone, Copy)]
pub(crate) struct CommandLoad {
    pub(crate) verb: Verb,
    pub(crate) lines: usize,
}

pub(super) struct Tool {
    pub(super) name: &'static str,
    path: PathBuf,
}

impl Tool {
    pub(super) fn ottla(prebuilt: Option<&Path>) -> Result<Self> {
        Ok(Self { name: OTTLA, path: ottla_binary(prebuilt)? })
    }

    pub(super) fn kcat(session: &mut Session) -> Option<Self> {
        let leave_out = |missing| session.note(format!("kcat was left out: {missing}."));
        Some(Self { name: KCAT, path: find_tool("kcat", "kcat").map_err(leave_out).ok()? })
    }

    pub(super) fn measure(
        &self,
        testbed: &mut Testbed,
        load: CommandLoad,
        plan: Plan,
    ) -> Result<Vec<Sample>> {
        // An unoptimised run only tests the benchmark.
        let lines = if cfg!(debug_assertions) { load.lines.min(100_000) } else { load.lines };
        let (repeats, plan) =
            if lines == 1 { (REPEATS_OF_ONE_LINE, plan) } else { (1, plan.cold()) };
        // Batches of just under 1 MB, as both tools make them by default.
        let backlog =
            Writes { value_bytes: LINE_BYTES - 1, records_per_batch: lines.min(8000), ..INGEST };
        let topic =
            Writes { partitions: if lines == 1 { 1 } else { INGEST.partitions }, ..backlog };
        plan.repeat(|_| {
            testbed.on_topic(&topic, |testbed, led| {
                let mut total =
                    Sample { count: repeats, cpu_seconds: Some(0.0), ..Sample::default() };
                let input = match load.verb {
                    Verb::Consume => fill(testbed, led, &topic, lines).map(|()| None)?,
                    _ => Some(write_input(&testbed.directory, lines)?),
                };
                disk::prepare_for(&testbed.directory, lines * LINE_BYTES)?;
                for _ in 0..repeats {
                    let (seconds, cpu) = match &input {
                        Some(input) => self.produce(testbed.address(), led, input.path(), lines)?,
                        None => self.consume(testbed.address(), led, lines)?,
                    };
                    total.seconds += seconds;
                    total.cpu_seconds = total.cpu_seconds.zip(cpu).map(|(sum, cpu)| sum + cpu);
                }
                led.read_back().map(|()| total)
            })
        })
    }

    fn produce(
        &self,
        address: SocketAddr,
        led: &LedTopic,
        input: &Path,
        lines: usize,
    ) -> Result<Cost> {
        let verb: &[_] = if self.name == KCAT { &["-P", "-t"] } else { &["produce"] };
        let mut command = self.command(verb, led, address);
        let cost = run(command.stdin(File::open(input)?), 0)?;
        led.acknowledge(lines as u64);
        Ok(cost)
    }

    /// Told the count, neither waits to find the end of the topic.
    fn consume(&self, address: SocketAddr, led: &LedTopic, lines: usize) -> Result<Cost> {
        let is_kcat = self.name == KCAT;
        let verb: &[_] = if is_kcat { &["-C", "-o", "beginning", "-t"] } else { &["consume"] };
        let mut command = self.command(verb, led, address);
        command.args([if is_kcat { "-c" } else { "-n" }, &lines.to_string()]);
        command.args(KCAT_QUEUE.iter().filter(|_| is_kcat));
        run(command.stdin(Stdio::null()), lines * LINE_BYTES)
    }

    fn command(&self, verb: &[&str], led: &LedTopic, address: SocketAddr) -> Command {
        let mut command = Command::new(&self.path);
        command.args(verb).args([&led.topic.name, "-q", "-b", &address.to_string()]);
        command
    }
}

/// Seconds from start to end, and of CPU time.
type Cost = (f64, Option<f64>);

/// Runs `command`, which must succeed and print `expected` bytes.
fn run(command: &mut Command, expected: usize) -> Result<Cost> {
    let (mut printed, pipe) = io::pipe()?;
    let (ended, end) = mpsc::channel();
    // The end of the pipe tells the end of the process more exactly than polling would.
    thread::spawn(move || {
        let (mut buffer, mut bytes) = (vec![0; MIB], 0);
        while let Ok(read @ 1..) = printed.read(&mut buffer) {
            bytes += read;
        }
        ended.send((bytes, Instant::now()))
    });
    let start = Instant::now();
    let mut process = Process::spawn(command.stdout(pipe))?;
    // This closes the copy of the pipe that `command` holds.
    command.stdout(Stdio::null());
    let (bytes, end) = end.recv_timeout(PATIENCE).context("the tool did not finish")?;
    let cpu = process.cpu_time().map(|time| time.as_secs_f64());
    let status = process.wait(PATIENCE)?;
    ensure!(status.success(), "the tool failed ({status})");
    ensure!(bytes == expected, "the tool printed {bytes} bytes, not {expected}");
    Ok(((end - start).as_secs_f64(), cpu))
}

/// A file that is in the page cache, and on the disk already.
fn write_input(directory: &Path, lines: usize) -> Result<tempfile::NamedTempFile> {
    let input = tempfile::NamedTempFile::new_in(directory)?;
    let distinct = Vec::from_iter(log_lines(LINE_BYTES - 1).take(DISTINCT_LINES.min(lines)));
    let mut writer = BufWriter::with_capacity(MIB, input.as_file());
    distinct.iter().cycle().take(lines).try_for_each(|line| writeln!(writer, "{line}"))?;
    writer.into_inner().map_err(io::Error::from)?.sync_data()?;
    Ok(input)
}

/// The load generator writes the lines, so that both tools read the same batches.
fn fill(testbed: &Testbed, led: &LedTopic, writes: &Writes, lines: usize) -> Result<()> {
    let max_bytes = lines / writes.records_per_batch * batch_for(writes).len();
    let writes = Writes { max_bytes, ..*writes };
    write(testbed.nodes(), led, &writes, AMPLE_TIME)?;
    nix::unistd::sync();
    // A broker that wrote past the page cache now has the records there too.
    led.read_back()
}
