//! Reads every replica off its disk, and compares it with what clients were given.

use anyhow::{Context, Result, bail};
use ottla_storage::{Folder, Log, Offset};

use super::TOPIC;
use super::machine::{DATA, Machine};

/// `logs` are what lay below the high watermarks once all replicas were in sync.
pub(super) fn check(machines: &[Machine], logs: &[crate::Log]) -> Result<()> {
    for machine in machines {
        let disk = machine.disk();
        disk.kill();
        let folder = Folder::open(&disk.disk(), DATA)?;
        for (partition, expected) in logs.iter().enumerate() {
            let name = format!("{TOPIC}-{partition}");
            let held =
                read(&folder, &name).with_context(|| format!("{name} on {}", machine.name))?;
            let odd = expected
                .iter()
                .enumerate()
                .find(|&(place, record)| held.get(place) != Some(record));
            if let Some((place, record)) = odd {
                bail!(
                    "{name} has {record:?}, but its replica on {} has {:?}",
                    machine.name,
                    held.get(place)
                );
            }
        }
    }
    Ok(())
}

fn read(folder: &Folder, name: &str) -> Result<crate::Log> {
    let log = Log::options().open_in(folder, name, 0)?;
    let entries = log.reader().iter_from(Offset::ZERO)?.map(|entry| {
        let entry = entry?;
        Ok((entry.offset().get(), str::from_utf8(entry.value())?.parse()?))
    });
    entries.collect()
}
