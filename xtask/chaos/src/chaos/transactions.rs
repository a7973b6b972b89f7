//! The transactional clients: a librdkafka writer, and a copier of what it commits, in
//! `clients/chaos_transactions.py`.
//!
//! | It prints | When |
//! |---|---|
//! | `committed`, `aborted` or `unknown`, then `FIRST END` | The transaction of those numbers is over. A number's partition is its remainder |
//! | `input` or `output`, then `PARTITION OFFSET VALUE` | For each committed record, once its stdin has ended and no transaction is open |

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla_harness::{Cluster, Process, tail, workspace_dir};
use ottla_simulation::{History, Log, Outcome, Value, check_copy};

const PARTITIONS: u64 = 3;
/// Covers a transaction's timeout and a member's session, several times over.
const FINISHING: Duration = Duration::from_secs(90);

#[derive(Debug)]
pub(super) struct Transactions {
    process: Process,
    stdin: std::io::PipeWriter,
    printed: PathBuf,
    log: PathBuf,
}

impl Transactions {
    pub(super) fn start(python: &Path, cluster: &mut Cluster, directory: &Path) -> Result<Self> {
        let mut command = Command::new(python);
        command.arg("-Bu").arg(workspace_dir().join("xtask/clients/chaos_transactions.py"));
        command.arg(cluster.bootstrap());
        for name in ["input", "output"] {
            command.arg(cluster.create_topic(name, PARTITIONS as i32, &[])?.name);
        }
        let (printed, log) =
            (directory.join("transactions.txt"), directory.join("transactions.log"));
        let (input, stdin) = std::io::pipe()?;
        command.arg(PARTITIONS.to_string()).stdin(Stdio::from(input));
        command.stdout(File::create(&printed)?).stderr(File::create(&log)?);
        Ok(Self { process: Process::spawn(&mut command)?, stdin, printed, log })
    }

    /// How many transactions the writer has been told are committed, so far.
    pub(super) fn commits(&self) -> Result<usize> {
        Ok(fs::read_to_string(&self.printed)?.matches("committed").count())
    }

    /// Ends the load, and checks what is committed against what the writer was told. Counts the
    /// commits.
    pub(super) fn finish(mut self) -> Result<usize> {
        drop(self.stdin);
        let status =
            self.process.wait(FINISHING).context("a transaction stays open, or is not copied")?;
        ensure!(
            status.success(),
            "the transactional clients failed:\n{}",
            tail(&fs::read_to_string(&self.log)?)
        );
        let (mut history, mut commits) = (History::default(), 0);
        let [mut inputs, mut outputs] = [(); 2].map(|()| vec![Log::new(); PARTITIONS as usize]);
        for line in fs::read_to_string(&self.printed)?.lines() {
            match *Vec::from_iter(line.split(' ')) {
                [topic @ ("input" | "output"), partition, offset, value] => {
                    let logs = if topic == "input" { &mut inputs } else { &mut outputs };
                    logs[partition.parse::<usize>()?].push((offset.parse()?, value.parse()?));
                }
                [ending @ ("committed" | "aborted" | "unknown"), first, end] => {
                    let numbers = first.parse()?..end.parse()?;
                    for number in numbers.clone() {
                        let partition = (number % PARTITIONS) as i32;
                        let outcome = match ending {
                            "committed" => Outcome::Acknowledged { partition, offset: None },
                            "aborted" => Outcome::Failed,
                            _ => Outcome::Unknown,
                        };
                        history.sent(Value { writer: 0, number }, outcome);
                    }
                    history.bound(0, numbers);
                    commits += usize::from(ending == "committed");
                }
                _ => bail!("the transactional clients printed {line:?}"),
            }
        }
        history.check(&inputs).and_then(|()| check_copy(&inputs, &outputs)).map(|()| commits)
    }
}
