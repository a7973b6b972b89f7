//! How long writes wait when the disk of one of three nodes fills up or hangs. Each run has a new
//! cluster with default settings, on loop-mounted images.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ottla_harness::disk::{Disk, FileSystem};
use ottla_harness::wire::TIMEOUT;
use ottla_harness::{BrokerKind, Cluster, WriteProbe, empty_directory, target_dir};

use crate::results::{Results, Subject};
use crate::rows::{Figure, Row, Sample, cost};

const NODES: usize = 3;
const PARTITIONS: i32 = 6;
/// A write may never be taken. This is longer than Kafka's `replica.lag.time.max.ms` and the half
/// of it that passes between two checks.
const MAX_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Figure = cost("longest wait, s", |sample| Some(sample.seconds));

#[derive(Debug, Clone, Copy)]
pub(crate) enum DiskFault {
    Full,
    Hung,
}

pub(crate) const ROWS: &[Row<DiskFault>] = &[
    Row {
        name: "sick-full",
        title: "Its disk is full, until every partition takes writes",
        workload: DiskFault::Full,
        warm_up_seconds: 0,
        figures: &[(LONGEST_WAIT, None)],
    },
    Row {
        name: "sick-hung",
        title: "Its disk hangs, until every partition takes writes",
        workload: DiskFault::Hung,
        warm_up_seconds: 0,
        figures: &[(LONGEST_WAIT, None)],
    },
];

/// The nodes take turns to be the sick one. Kafka has one run, since each takes it minutes.
pub(crate) fn measure(subject: &Subject, rows: &[&Row<DiskFault>], runs: u8) -> Result<Results> {
    let directory = target_dir().join("bench").join(format!("{}-sick", subject.name));
    let runs = if subject.program.kind() == BrokerKind::Kafka { 1 } else { usize::from(runs) };
    let mut results = Results::of(subject);
    for row in rows {
        let start = Instant::now();
        let samples =
            (0..runs).map(|run| time_fault(subject, &directory, row.workload, run % NODES));
        results.add(row, samples.collect(), start)?;
    }
    Ok(results)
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
