//! Bits that flip on one node's disk, and the operator who removes the damaged replicas.

use std::collections::BTreeSet;

use anyhow::Result;
use ottla_record::BatchHeader;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Nemesis, pause, rejoin, stop};
use crate::cluster::files::{batches, files_ending, partition_directories};
use crate::cluster::{Durability, NODES, World, events};

/// Damaged segments, which only the operator can mend.
pub(super) struct Rot {
    pub(super) node: usize,
    directories: BTreeSet<String>,
}

impl Nemesis {
    /// Flips bits in some of a node's logs. Another node may be away meanwhile, so that it has to
    /// copy what was damaged.
    pub(super) fn flip_bits(&mut self, world: &mut World, order: [usize; NODES]) -> Result<()> {
        let [node, behind, _] = order;
        let node = self.rot.as_ref().map_or(node, |rot| rot.node);
        let may_damage = world.plan.durability != Durability::Lone
            && self.wait_until_damage_is_safe(world, node)?;
        let is_behind = behind != node && world.random.random_bool(0.4);
        if is_behind {
            tracing::info!("FAULT: {} is killed", world.machines[behind].name);
            world.machines[behind].kill(&mut world.sim);
            pause(world, 400..1000)?;
        }
        let disk = world.machines[node].disk();
        let directories = partition_directories(&disk)?;
        let count = world.random.random_range(1..6);
        for directory in Vec::from_iter(directories.sample(&mut world.random, count)) {
            if !may_damage || world.random.random_bool(0.3) {
                flip_in_index(world, node, directory)?;
            } else if flip_in_segment(world, node, directory, is_behind)? {
                self.suspect(world, node);
                let rot = self.rot.get_or_insert(Rot { node, directories: BTreeSet::new() });
                rot.directories.insert(directory.clone());
            }
        }
        pause(world, 0..200)?;
        if world.random.random_bool(0.25) {
            self.end_process(world, node);
        }
        tracing::info!("FAULT: the page cache of {} is emptied", world.machines[node].name);
        disk.drop_caches();
        [node, behind].into_iter().for_each(|it| rejoin(world, it));
        pause(world, 300..1500)
    }

    /// What the manual says: stop the node, move the damaged directories away, and start it.
    pub(super) fn remove_damage(&mut self, world: &mut World) -> Result<()> {
        let Some(Rot { node, directories }) = self.rot.take() else { return Ok(()) };
        stop(world, &[node])?;
        let (name, disk) = (&world.machines[node].name, world.machines[node].disk());
        for directory in partition_directories(&disk)?.iter().filter(|it| directories.contains(*it))
        {
            tracing::info!("MEND: {directory} is moved away on {name}");
            events::REPAIRS.count();
            disk.remove(directory)?;
        }
        self.suspect(world, node);
        rejoin(world, node);
        Ok(())
    }
}

/// Tells whether the log had a batch to damage.
fn flip_in_segment(
    world: &mut World,
    node: usize,
    directory: &str,
    wants_recent: bool,
) -> Result<bool> {
    let (disk, random) = (world.machines[node].disk(), &mut world.random);
    let mut all = Vec::new();
    for file in files_ending(&disk, directory, ".log")? {
        let bytes = disk.read(&file)?;
        all.extend(batches(&bytes).map(|(at, batch)| (file.clone(), at, batch.len())));
    }
    let first = if wants_recent { all.len().saturating_sub(3) } else { 0 };
    let Some((file, start, size)) = all[first..].choose(random) else { return Ok(false) };
    let (event, field) = match random.random_range(0..5) {
        // Half of the time a low byte, which leaves a number that looks right.
        0 => (events::OFFSET_FLIPS, [0..8, 7..8][random.random_range(0..2)].clone()),
        1 => (events::LENGTH_FLIPS, 8..12),
        2 => (events::EPOCH_FLIPS, [12..16, 15..16][random.random_range(0..2)].clone()),
        3 if *size > BatchHeader::LEN => (events::VALUE_FLIPS, BatchHeader::LEN..*size),
        _ => (events::HEADER_FLIPS, 16..BatchHeader::LEN),
    };
    let (within, bit) = (random.random_range(field), random.random_range(0..8));
    let name = &world.machines[node].name;
    tracing::info!(
        "FAULT: bit {bit} flips in byte {within} of the batch at {start} of {file} on {name}"
    );
    events::SEGMENT_FLIPS.count();
    event.count();
    disk.flip_bit(file, (start + within) as u64, bit)?;
    Ok(true)
}

/// An index is rebuilt from its segment, so this needs no operator.
fn flip_in_index(world: &mut World, node: usize, directory: &str) -> Result<()> {
    let (name, disk) = (&world.machines[node].name, world.machines[node].disk());
    let files = files_ending(&disk, directory, "index")?;
    let Some(file) = files.choose(&mut world.random) else { return Ok(()) };
    let len = disk.read(file)?.len() as u64;
    if len > 0 {
        let (position, bit) = (world.random.random_range(0..len), world.random.random_range(0..8));
        tracing::info!("FAULT: bit {bit} flips in byte {position} of {file} on {name}");
        events::INDEX_FLIPS.count();
        disk.flip_bit(file, position, bit)?;
    }
    Ok(())
}
