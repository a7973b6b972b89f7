//! The clients: two idempotent librdkafka writers and a reader, in `clients/chaos.py`.
//!
//! | It prints | When |
//! |---|---|
//! | `sent VALUE` | Before it hands a record to a writer |
//! | `acknowledged VALUE PARTITION OFFSET` | The offset is -1 if the broker did not say |
//! | `failed VALUE REASON` | The writer has given up |
//! | `read VALUE PARTITION OFFSET` | The reader was given a record |
//! | `stopped` | Its stdin has ended, and it sends no more. It goes on reading |

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, io, mem, thread};

use anyhow::{Context, Result, bail};
use ottla_harness::wire::Topic;
use ottla_harness::{Process, tail, workspace_dir};
use ottla_simulation::{History, Outcome, Value};

/// About a minute of output. Past it the clients wait.
const MAX_QUEUED_LINES: usize = 100_000;

#[derive(Debug)]
pub(super) struct Workload {
    process: Process,
    stdin: Option<ChildStdin>,
    lines: Receiver<(Instant, io::Result<String>)>,
    log: PathBuf,
    pub(super) history: History,
    pub(super) acknowledged: Vec<Value>,
    pub(super) reads: usize,
    /// With the time of each send.
    unanswered: BTreeMap<Value, Instant>,
    /// By writer and partition, when the newest acknowledged record was sent.
    newest: BTreeMap<(u32, i32), Instant>,
    partitions: usize,
    longest_wait: Duration,
    has_stopped: bool,
}

impl Workload {
    const WRITERS: usize = 2;

    pub(super) fn start(
        python: &Path,
        addresses: &str,
        topic: &Topic,
        log: PathBuf,
    ) -> Result<Self> {
        let mut command = Command::new(python);
        command.arg(workspace_dir().join("xtask/clients/chaos.py"));
        command.args([addresses, &topic.name, &topic.partitions.to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(fs::File::create(&log)?);
        let mut process = Process::spawn(&mut command)?;
        let (stdin, stdout) = process.pipes().context("the clients have no pipes")?;
        let (printed, lines) = mpsc::sync_channel(MAX_QUEUED_LINES);
        thread::spawn(move || {
            BufReader::new(stdout).lines().try_for_each(|line| printed.send((Instant::now(), line)))
        });
        Ok(Self {
            process,
            stdin: Some(stdin),
            lines,
            log,
            history: History::default(),
            acknowledged: Vec::new(),
            reads: 0,
            unanswered: BTreeMap::new(),
            newest: BTreeMap::new(),
            partitions: topic.partitions.try_into()?,
            longest_wait: Duration::ZERO,
            has_stopped: false,
        })
    }

    /// Takes in what the clients have printed. Fails if a send has, or if they have ended.
    pub(super) fn poll(&mut self) -> Result<()> {
        while let Ok((at, line)) = self.lines.try_recv() {
            let line = line?;
            self.note(at, &line).with_context(|| format!("the clients printed {line:?}"))?;
        }
        if let Some(status) = self.process.status()? {
            bail!("the clients ended ({status}):\n{}", tail(&fs::read_to_string(&self.log)?));
        }
        Ok(())
    }

    fn note(&mut self, at: Instant, line: &str) -> Result<()> {
        match *Vec::from_iter(line.split(' ')) {
            ["sent", value] => {
                let value = value.parse()?;
                self.history.sent(value, Outcome::Unknown);
                self.unanswered.insert(value, at);
            }
            ["acknowledged", value, partition, offset] => {
                let (value, partition) = (value.parse()?, partition.parse()?);
                let offset = Some(offset.parse()?).filter(|&offset| offset >= 0);
                self.history.sent(value, Outcome::Acknowledged { partition, offset });
                let sent_at = self.unanswered.remove(&value).context("it was answered twice")?;
                self.acknowledged.push(value);
                self.longest_wait = self.longest_wait.max(at - sent_at);
                self.newest.insert((value.writer, partition), sent_at);
            }
            ["read", value, partition, offset] => {
                self.history.read(0, partition.parse()?, offset.parse()?, value.parse()?);
                self.reads += 1;
            }
            ["stopped"] => self.has_stopped = true,
            // Every fault is over long before a writer's delivery timeout.
            ["failed", ..] => bail!("a send failed"),
            _ => bail!("no such line is known"),
        }
        Ok(())
    }

    /// Whether each writer, in each partition, has had a record acknowledged that it sent after
    /// `time`.
    pub(super) fn has_written_since(&self, time: Instant) -> bool {
        let fresh = self.newest.values().filter(|&&sent_at| sent_at > time);
        fresh.count() == Self::WRITERS * self.partitions
    }

    /// The longest from a send to its acknowledgement, since the last call.
    pub(super) fn take_longest_wait(&mut self) -> Duration {
        mem::take(&mut self.longest_wait)
    }

    pub(super) fn stop_writing(&mut self) {
        self.stdin = None;
    }

    /// Whether the writers have stopped, and every send has been answered.
    pub(super) fn is_drained(&self) -> bool {
        self.has_stopped && self.unanswered.is_empty()
    }
}
