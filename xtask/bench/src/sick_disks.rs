//! How long writes wait when the disk of one of three nodes fills up or hangs. Each run has a new
//! cluster with default settings, on loop-mounted images.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ottla_harness::disk::{Disk, FileSystem};
use ottla_harness::wire::TIMEOUT;
use ottla_harness::{BrokerKind, Cluster, WriteProbe, empty_directory};

use crate::figure::Sample;
use crate::row::Table;
use crate::session::Session;
use crate::testbed::{Subject, bench_dir};
use crate::workloads::Workload;

const NODES: usize = 3;
const PARTITIONS: i32 = 6;
/// A write may never be taken. This is longer than Kafka's `replica.lag.time.max.ms` and the half
/// of it that passes between two checks.
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub(crate) enum DiskFault {
    Full,
    Hung,
}

/// The nodes take turns to be the sick one. Kafka has one run, since each takes it minutes.
pub(crate) fn measure(table: &Table, subject: &Subject, session: &mut Session) -> Result<()> {
    let directory = bench_dir().join(format!("{}-sick", subject.name));
    for row in &table.rows {
        let Workload::Sick(fault) = row.workload else { continue };
        session.record(row, subject.name, |plan| {
            let is_kafka = subject.program.kind() == BrokerKind::Kafka;
            let runs = 0..if is_kafka { 1 } else { usize::from(plan.runs) };
            runs.map(|run| time_fault(subject, &directory, fault, run % NODES)).collect()
        })?;
    }
    Ok(())
}

fn time_fault(
    subject: &Subject,
    directory: &Path,
    fault: DiskFault,
    victim: usize,
) -> Result<Sample> {
    empty_directory(directory)?;
    let disk = |id| {
        let data = directory.join(format!("node-{id}/data"));
        let disk = Disk::create(FileSystem::Ext4, &data)?;
        // Kafka does not start beside it.
        fs::remove_dir(data.join("lost+found"))?;
        Ok(disk)
    };
    let disks = (1..=NODES).map(disk).collect::<Result<Vec<_>>>()?;
    let settings = Vec::from_iter(subject.settings.iter().map(String::as_str));
    let mut cluster = Cluster::start_in(&subject.program, directory, NODES, &settings)?;
    let topic = cluster.create_topic("sick", PARTITIONS, &[])?;
    let probe = WriteProbe::start(&cluster, &topic)?;
    cluster.wait_in_sync(TIMEOUT)?;
    cluster.wait_for_preferred_leaders(&topic, TIMEOUT)?;

    // Declared last, so that the disk thaws before the nodes are killed.
    let _frozen = match fault {
        DiskFault::Full => disks[victim].fill().map(|()| None)?,
        DiskFault::Hung => Some(disks[victim].freeze()?),
    };
    let wait = probe.longest_wait(MAX_WAIT)?;
    let seconds = wait.unwrap_or(MAX_WAIT).as_secs_f64();
    Ok(Sample { seconds, is_cut_short: wait.is_none(), ..Sample::default() })
}
