//! What is done to the cluster. Each fault ends with all nodes running.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use ottla_harness::wire::Topic;
use ottla_harness::{Broker, Cluster, wait_for};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::logs::Snapshot;
use super::sickness::{self, Hardware};
use super::workload::Workload;

/// How long the cluster may take to get over a fault.
pub(super) const RECOVERY: Duration = Duration::from_secs(45);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(super) enum Fault {
    /// kill -9 of a node, which starts again once the others have taken over
    Kill,
    /// kill -9 of a node, which starts again at once
    Bounce,
    /// SIGSTOP of a node, until the others have taken over
    Freeze,
    /// SIGSTOP of a node, for about as long as the cluster takes to notice
    Stall,
    /// kill -9 of a node while the others are frozen, so that it alone has its newest records
    Strand,
    /// kill -9 of all nodes at once
    KillAll,
    /// SIGTERM and a new start for each node in turn
    RollingRestart,
    /// Another program takes all of a node's disk, until the others have taken over
    FillDisk,
    /// fsfreeze of a node's disk, until the others have taken over
    HangDisk,
    /// No node can connect to one whose own connections work, until the others have taken over
    CutLink,
    /// A bit flips in every replica of a partition, until they have healed each other
    FlipBits,
}

impl Fault {
    pub(super) fn needs_mounts(self) -> bool {
        matches!(self, Self::FillDisk | Self::HangDisk)
    }
}

/// Inflicts faults on a cluster that is under load.
#[derive(Debug)]
pub(super) struct Nemesis {
    pub(super) cluster: Cluster,
    pub(super) workload: Workload,
    /// The topic that the workload writes.
    pub(super) topic: Topic,
    pub(super) random: StdRng,
    /// The replicas that the victim of each [`Fault::Strand`] held when it was killed.
    stranded: Vec<Snapshot>,
}

impl Nemesis {
    pub(super) fn new(cluster: Cluster, workload: Workload, topic: Topic, seed: u64) -> Self {
        Self { cluster, workload, topic, random: StdRng::seed_from_u64(seed), stranded: Vec::new() }
    }

    /// How many stranded replicas have been truncated since. The nodes must have ended.
    pub(super) fn truncations(&self) -> Result<usize> {
        self.stranded.iter().map(|replica| replica.was_truncated().map(usize::from)).sum()
    }

    /// Returns once every partition takes writes again. Replicas may still be catching up. For a
    /// sick disk or link, it gives the longest wait of a client with default settings.
    pub(super) fn inflict(&mut self, fault: Fault, on: &Hardware) -> Result<Option<Duration>> {
        let mut order = [0, 1, 2];
        order.shuffle(&mut self.random);
        let [victim, others @ ..] = order;
        if !matches!(fault, Fault::Bounce | Fault::Stall | Fault::KillAll) {
            // Two nodes can take over from the third only if both are in the ISR.
            self.await_in_sync()?;
        }
        self.idle(0..200);
        let mut default_client_wait = None;
        match fault {
            Fault::Kill => {
                self.cluster.nodes[victim].kill()?;
                self.await_writes_without(victim)?;
            }
            Fault::Bounce => self.cluster.nodes[victim].kill()?,
            Fault::Freeze => {
                self.signal(&[victim], Signal::SIGSTOP)?;
                self.await_writes_without(victim)?;
                self.signal(&[victim], Signal::SIGCONT)?;
            }
            Fault::Stall => {
                self.signal(&[victim], Signal::SIGSTOP)?;
                self.idle(300..1500);
                self.signal(&[victim], Signal::SIGCONT)?;
            }
            Fault::Strand => {
                self.signal(&others, Signal::SIGSTOP)?;
                self.idle(100..300);
                self.cluster.nodes[victim].kill()?;
                self.signal(&others, Signal::SIGCONT)?;
                self.stranded.extend(Snapshot::take(&self.cluster.nodes[victim], &self.topic)?);
                self.await_writes_without(victim)?;
            }
            Fault::KillAll => {
                self.signal(&order, Signal::SIGKILL)?;
                self.cluster.nodes.iter_mut().try_for_each(Broker::kill)?;
            }
            Fault::RollingRestart => order.into_iter().try_for_each(|node| self.restart(node))?,
            Fault::FillDisk | Fault::HangDisk | Fault::CutLink => {
                default_client_wait = Some(on.sicken(self, victim, fault)?);
            }
            Fault::FlipBits => sickness::flip_bits(self, order)?,
        }
        for node in order {
            if !self.cluster.nodes[node].is_running() {
                self.cluster.nodes[node].launch()?;
            }
        }
        self.await_writes().map(|()| default_client_wait)
    }

    pub(super) fn restart(&mut self, node: usize) -> Result<()> {
        let node = &mut self.cluster.nodes[node];
        let status = node.stop()?;
        ensure!(status.success(), "node {} did not stop cleanly ({status})", node.id());
        node.launch()?;
        self.await_in_sync()
    }

    fn signal(&mut self, nodes: &[usize], signal: Signal) -> Result<()> {
        nodes.iter().try_for_each(|&node| self.cluster.nodes[node].signal(signal))
    }

    fn idle(&mut self, millis: Range<u64>) {
        thread::sleep(Duration::from_millis(self.random.random_range(millis)));
    }

    pub(super) fn await_in_sync(&mut self) -> Result<()> {
        self.cluster.wait_in_sync(RECOVERY)
    }

    pub(super) fn await_writes_without(&mut self, node: usize) -> Result<()> {
        self.await_writes()
            .with_context(|| format!("without node {}", self.cluster.nodes[node].id()))
    }

    pub(super) fn await_writes(&mut self) -> Result<()> {
        let now = Instant::now();
        self.await_clients("a write to every partition", |clients| clients.has_written_since(now))
    }

    pub(super) fn await_clients(
        &mut self,
        what: &str,
        done: impl Fn(&Workload) -> bool,
    ) -> Result<()> {
        wait_for(what, RECOVERY, || {
            self.cluster.check_alive()?;
            self.workload.poll()?;
            Ok(done(&self.workload).then_some(()))
        })
    }
}
