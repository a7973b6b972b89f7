//! How long a fault keeps a client with default settings from writing. The client is librdkafka, in
//! `clients/write_probe.py`.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::wire::{TIMEOUT, Topic};
use crate::{Cluster, Repl, python, wait_for, workspace_dir};

/// Writes have resumed once every partition has taken this many. The first few may have been under
/// way when the fault struck.
const WRITES: u64 = 20;

/// A producer that always has a record on its way to each partition of a topic, or is about to.
#[derive(Debug)]
pub struct WriteProbe(Repl);

impl WriteProbe {
    /// Returns once every partition takes its writes.
    pub fn start(cluster: &Cluster, topic: &Topic) -> Result<Self> {
        let mut command = Command::new(python()?);
        command.arg("-B").arg(workspace_dir().join("xtask/clients/write_probe.py"));
        command.args([&cluster.bootstrap(), &topic.name, &topic.partitions.to_string()]);
        let probe = Self(Repl::start("the write probe".to_owned(), &mut command)?);
        ensure!(probe.longest_wait(TIMEOUT)?.is_some(), "the cluster takes no writes");
        Ok(probe)
    }

    /// Waits until writes go on in every partition, and gives the longest that one has waited since
    /// the last call. `None` as soon as one has waited for over `limit`.
    pub fn longest_wait(&self, limit: Duration) -> Result<Option<Duration>> {
        let (mut longest, before) = self.status()?;
        wait_for("writes to resume", limit * WRITES as u32 + TIMEOUT, || {
            let (wait, counts) = self.status()?;
            longest = longest.max(wait);
            let has_resumed = counts.iter().zip(&before).all(|(now, then)| now - then >= WRITES);
            Ok((has_resumed || longest > limit).then_some(()))
        })?;
        Ok((longest <= limit).then_some(longest))
    }

    /// The longest wait since the last call, and how many writes each partition has taken.
    fn status(&self) -> Result<(Duration, Vec<u64>)> {
        let lines = self.0.call("status".to_owned())?;
        let (seconds, counts) = lines.split_first().context("the write probe gave no figures")?;
        let counts = counts.iter().map(|count| count.parse()).collect::<Result<_, _>>()?;
        Ok((Duration::from_secs_f64(seconds.parse()?), counts))
    }
}
