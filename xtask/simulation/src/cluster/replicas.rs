//! Reads every replica off its disk, and compares it with what clients were given.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use ottla_record::BatchHeader;
use ottla_storage::{Folder, Log, StoredEntry};

use super::files::{DATA, batches, files_ending, partition_directories};
use super::machine::Machine;
use super::workload::{SharedState, compaction};
use super::{Plan, TOPIC};

/// What one node holds of one partition.
pub(super) struct Replica {
    pub(super) start: i64,
    pub(super) entries: Vec<StoredEntry>,
}

impl Replica {
    fn read(data_dir: &Folder, name: &str) -> Result<Self> {
        let log = Log::options().open_in(data_dir, name, 0)?;
        let entries = log.iter_from(log.start_offset())?.collect::<Result<_, _>>()?;
        Ok(Self { start: log.start_offset().get(), entries })
    }

    pub(super) fn values(&self) -> Result<crate::Log> {
        let value = |entry: &StoredEntry| {
            Ok((entry.offset().get(), str::from_utf8(entry.value())?.parse()?))
        };
        self.entries.iter().map(value).collect()
    }
}

/// The logs that the clients read are what lay below the high watermarks once all replicas were in
/// sync.
pub(super) fn check(
    machines: &[Machine],
    plan: &Plan,
    shared: &SharedState,
    now_ms: i64,
) -> Result<()> {
    for machine in machines {
        let disk = machine.disk();
        disk.kill();
        disk.drop_caches();
        let data_dir = Folder::open(&disk.disk(), DATA)?;
        let check = |topic: &str, partition: usize, check: &dyn Fn(&Replica) -> Result<()>| {
            let name = format!("{topic}-{partition}");
            (Replica::read(&data_dir, &name).and_then(|replica| check(&replica)))
                .with_context(|| format!("the replica of {name} on {}", machine.name))
        };
        for directory in partition_directories(&disk)?.iter().filter(|_| plan.bit_flips) {
            let name = &directory[DATA.len() + 1..];
            Replica::read(&data_dir, name)
                .with_context(|| format!("the replica of {name} on {}", machine.name))?;
        }
        for (partition, expected) in shared.logs.iter().enumerate() {
            check(TOPIC, partition, &|replica| check_prefix(expected, &replica.values()?))?;
        }
        if plan.compaction {
            check(compaction::TOPIC, 0, &|replica| shared.compaction.check_replica(replica))?;
        }
        for (limit, account) in &shared.retention {
            check(limit.topic(), 0, &|replica| account.check_replica(replica, now_ms))?;
        }
    }
    (0..).zip(&shared.logs).try_for_each(|(partition, log)| {
        let end = log.last().map_or(0, |(offset, _)| offset + 1);
        check_same_bytes(machines, &format!("{DATA}/{TOPIC}-{partition}"), end)
    })
}

fn check_prefix(expected: &crate::Log, held: &crate::Log) -> Result<()> {
    match expected.iter().enumerate().find(|&(place, record)| held.get(place) != Some(record)) {
        Some((place, record)) => bail!("it has {:?} in place of {record:?}", held.get(place)),
        None => Ok(()),
    }
}

/// No checksum covers a batch's leader epoch, so only a comparison shows that damage was copied.
fn check_same_bytes(machines: &[Machine], directory: &str, end: i64) -> Result<()> {
    let mut first_seen = BTreeMap::new();
    for machine in machines {
        let disk = machine.disk();
        for file in files_ending(&disk, directory, ".log")? {
            for (_, batch) in batches(&disk.read(&file)?) {
                let offset = BatchHeader::parse(batch)?.base_offset().get();
                let (other, bytes) =
                    first_seen.entry(offset).or_insert_with(|| (&machine.name, batch.to_vec()));
                ensure!(
                    offset >= end || bytes == batch,
                    "the batch at {offset} of {directory} differs on {other} and {}",
                    machine.name
                );
            }
        }
    }
    Ok(())
}
