//! Faults that leave a node running: of its disk, of its link, and of its bits.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ottla_harness::disk::{Disk, FileSystem};
use ottla_harness::wire::Topic;
use ottla_harness::{Cluster, Program, WriteProbe, console, empty_directory, wait_for};
use rand::RngExt;

use super::logs;
use super::nemesis::{Fault, Nemesis, RECOVERY};
use super::proxy::PeerProxy;

const NODES: usize = 3;
/// The longest that a write may wait, as Ottla promises it.
const AFTER_FULL_DISK: Duration = Duration::from_secs(1);
const AFTER_HANG_OR_CUT: Duration = Duration::from_secs(10);
/// Added to those. librdkafka backs off for up to a second, and looks for a lost leader once a second.
const CLIENT_DELAY: Duration = Duration::from_secs(2);
/// Bits flip no nearer than this to a log's end, where it is still being written and read.
const TAIL_BYTES: usize = 32 << 10;
/// Each replica is damaged in another part of the log, and a part has at least this many bytes.
const MIN_PART_BYTES: usize = 16 << 10;

/// What can make each node sick.
#[derive(Debug)]
pub(super) struct Hardware {
    /// Empty if the run has no fault that needs them.
    disks: Vec<Disk>,
    proxies: Vec<PeerProxy>,
    /// For the client with default settings.
    probe_topic: Topic,
}

impl Hardware {
    /// Empties `directory`, and starts a cluster in it on the hardware that `faults` need.
    pub(super) fn start(
        program: &Program,
        directory: &Path,
        settings: &[&str],
        faults: &[Fault],
    ) -> Result<(Self, Cluster)> {
        empty_directory(directory)?;
        let mut cluster = Cluster::prepare(program, directory, NODES, settings)?;
        let (mut disks, mut proxies) = (Vec::new(), Vec::new());
        for node in &mut cluster.nodes {
            if faults.iter().any(|fault| fault.needs_mounts()) {
                disks.push(Disk::create(FileSystem::Ext4, &node.data()).context(super::NO_MOUNTS)?);
            }
            if faults.contains(&Fault::CutLink) {
                proxies.push(PeerProxy::start(node)?);
            }
        }
        cluster.ensure_running()?;
        let probe_topic = cluster.create_topic("probe", NODES as i32, &[])?;
        Ok((Self { disks, proxies, probe_topic }, cluster))
    }

    /// Gives `victim` a fault of its disk or link until the others have taken over. Returns the
    /// longest that a write of a client with default settings waited meanwhile.
    pub(super) fn sicken(
        &self,
        nemesis: &mut Nemesis,
        victim: usize,
        fault: Fault,
    ) -> Result<Duration> {
        nemesis.cluster.wait_for_preferred_leaders(&self.probe_topic, RECOVERY)?;
        let probe = WriteProbe::start(&nemesis.cluster, &self.probe_topic)?;
        let mut await_takeover = |promised: Duration| {
            let limit = promised + CLIENT_DELAY;
            let wait = probe.longest_wait(limit)?.with_context(|| {
                let (limit, id) = (console::duration(limit), victim + 1);
                format!("a write waited over {limit} while node {id} was sick")
            })?;
            nemesis.await_writes_without(victim).map(|()| wait)
        };
        let wait = match fault {
            Fault::FillDisk => {
                self.disks[victim].fill()?;
                let wait = await_takeover(AFTER_FULL_DISK)?;
                self.disks[victim].free_up().map(|()| wait)?
            }
            Fault::HangDisk => {
                let _frozen = self.disks[victim].freeze()?;
                await_takeover(AFTER_HANG_OR_CUT)?
            }
            _ => {
                self.proxies[victim].set_cut(true);
                let wait = await_takeover(AFTER_HANG_OR_CUT)?;
                self.proxies[victim].set_cut(false);
                wait
            }
        };
        drop(probe);
        nemesis.await_in_sync().context("the node did not recover by itself")?;
        // The controller holds each relapse of one run of a node twice as long, up to minutes.
        nemesis.restart(victim).map(|()| wait)
    }
}

/// Flips a bit in every replica of one partition, each in another place, and waits until all are as
/// they were. Nobody reads those records, so the scrubbers have to find them.
pub(super) fn flip_bits(nemesis: &mut Nemesis, order: [usize; NODES]) -> Result<()> {
    let index = nemesis.random.random_range(0..nemesis.topic.partitions);
    let name = format!("{}-{index}", nemesis.topic.name);
    let replicas = order.map(|node| nemesis.cluster.nodes[node].data().join(&name));
    let whole = wait_for("a partition to grow", RECOVERY, || {
        nemesis.workload.poll()?;
        // Each replica writes its segments in its own time.
        let copies = replicas.iter().map(|it| logs::segments(it)).collect::<Result<Vec<_>>>()?;
        let mut bytes = copies.into_iter().min_by_key(Vec::len).unwrap_or_default();
        bytes.truncate(bytes.len().saturating_sub(TAIL_BYTES));
        Ok((bytes.len() >= NODES * MIN_PART_BYTES).then_some(bytes))
    })?;
    let part = whole.len() / NODES;
    for (number, replica) in replicas.iter().enumerate() {
        let position = number * part + nemesis.random.random_range(0..part);
        logs::flip_bit(replica, position as u64, nemesis.random.random_range(0..8))?;
    }
    wait_for(&format!("the replicas of {name} to heal"), RECOVERY, || {
        nemesis.cluster.check_alive()?;
        nemesis.workload.poll()?;
        // A segment may be replaced while it is read.
        let is_healed =
            |replica: &_| logs::segments(replica).is_ok_and(|it| it.starts_with(&whole));
        Ok(replicas.iter().all(|replica| is_healed(replica.as_path())).then_some(()))
    })
}
