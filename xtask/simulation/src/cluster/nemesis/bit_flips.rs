//! Bits that flip in segments and indexes, on any number of nodes. Nobody helps the nodes heal.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_record::BatchHeader;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Nemesis, others, pause, rejoin};
use crate::cluster::files::{batches, files_ending, partition_directories, segments};
use crate::cluster::{Durability, NODES, World, events};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// A batch with a flipped bit, on one node.
pub(super) struct Flip {
    pub(super) node: usize,
    directory: String,
    offsets: Range<i64>,
    /// The batch as it is with the flip.
    damaged: Vec<u8>,
}

impl Flip {
    /// Whether the damage is still on the disk, which shows once the page cache has been emptied.
    fn remains(&self, world: &World) -> bool {
        segments(&world.machines[self.node].disk(), &self.directory)
            .any(|(_, bytes)| contains(&bytes, &self.damaged))
    }
}

impl Nemesis {
    /// Flips bits in some logs, on one node or in different batches on several. Another node may be
    /// away meanwhile, so that it has to copy what was damaged.
    pub(super) fn flip_bits(&mut self, world: &mut World, order: [usize; NODES]) -> Result<()> {
        let [first, _, behind] = order;
        let nodes = &order[..[1, 1, 2, 3][world.random.random_range(0..4)]];
        // Damage needs a whole copy elsewhere, and a node that has lost files may be without its own.
        let may_damage = world.plan.durability != Durability::Lone
            && self.wait_until(world, |nemesis, world| nemesis.lacking(world).is_none())?;
        let is_behind = !nodes.contains(&behind) && world.random.random_bool(0.4);
        if is_behind {
            tracing::info!("FAULT: {} is killed", world.machines[behind].name);
            world.machines[behind].kill(&mut world.sim);
            pause(world, 600..1200)?;
        }
        let directories = partition_directories(&world.machines[first].disk())?;
        let count = world.random.random_range(1..6);
        for directory in Vec::from_iter(directories.sample(&mut world.random, count)) {
            let mut damaged_replicas = 0;
            for &node in nodes {
                if !may_damage || world.random.random_bool(0.25) {
                    flip_in_index(world, node, directory)?;
                } else if self.flip_in_segment(world, node, directory, is_behind)? {
                    damaged_replicas += 1;
                }
            }
            if damaged_replicas > 1 {
                events::SPREAD_FLIPS.count();
            }
        }
        pause(world, 0..200)?;
        for &node in nodes {
            tracing::info!("FAULT: the page cache of {} is emptied", world.machines[node].name);
            world.machines[node].disk().drop_caches();
        }
        if world.random.random_bool(0.25) {
            self.end_process(world, first);
        }
        [first, behind].into_iter().for_each(|it| rejoin(world, it));
        pause(world, 300..1500)
    }

    /// Forgets the flips that are no longer on a disk.
    pub(super) fn note_healing(&mut self, world: &World) {
        for healed in self.flips.extract_if(.., |flip| !flip.remains(world)) {
            tracing::info!("{} is whole on {}", healed.directory, world.machines[healed.node].name);
            events::FLIPS_GONE.count();
        }
    }

    /// Nobody reads some of the damaged batches, so the scrubbers have to find those.
    pub(super) fn await_healing(&mut self, world: &mut World) -> Result<()> {
        let deadline = world.sim.elapsed() + world.plan.deadline();
        self.note_healing(world);
        while let Some(Flip { node, directory, offsets, .. }) = self.flips.first() {
            ensure!(
                world.sim.elapsed() < deadline,
                "offsets {offsets:?} of {directory} stay damaged on {}",
                world.machines[*node].name
            );
            world.run_for(LOOK_INTERVAL)?;
            self.note_healing(world);
        }
        Ok(())
    }

    /// Damages a committed batch that is whole on every other node that has it. Tells whether the log
    /// had one.
    fn flip_in_segment(
        &mut self,
        world: &mut World,
        node: usize,
        directory: &str,
        wants_recent: bool,
    ) -> Result<bool> {
        let disk = world.machines[node].disk();
        let committed = world.shared.borrow().high_watermarks.get(directory).copied().unwrap_or(0);
        let files = Vec::from_iter(segments(&disk, directory));
        let mut all = Vec::new();
        for (file, bytes) in &files {
            for (start, batch) in batches(bytes) {
                let header = BatchHeader::parse(batch)?;
                let offsets = header.base_offset().get()..header.next_offset().get();
                all.extend((offsets.end <= committed).then_some((file, start, batch, offsets)));
            }
        }
        let (first, random) = (all.len().saturating_sub(3), &mut world.random);
        let candidates = if wants_recent { &all[first..] } else { &all };
        let Some((file, start, batch, offsets)) = candidates.choose(random).cloned() else {
            return Ok(false);
        };
        let is_damaged_already = self.flips.iter().any(|it| {
            let overlaps = it.offsets.start < offsets.end && offsets.start < it.offsets.end;
            it.directory == directory && (overlaps || it.damaged == batch)
        });
        // The high watermark may be that of a deleted topic with the same name.
        let has_copy = others(node).any(|other| {
            segments(&world.machines[other].disk(), directory).any(|it| contains(&it.1, batch))
        });
        if is_damaged_already || !has_copy {
            return Ok(false);
        }

        let (event, field) = match random.random_range(0..5) {
            // Half of the time a low byte, which leaves a number that looks right.
            0 => (events::OFFSET_FLIPS, [0..8, 7..8][random.random_range(0..2)].clone()),
            1 => (events::LENGTH_FLIPS, 8..12),
            2 => (events::EPOCH_FLIPS, [12..16, 15..16][random.random_range(0..2)].clone()),
            3 if batch.len() > BatchHeader::LEN => {
                (events::VALUE_FLIPS, BatchHeader::LEN..batch.len())
            }
            _ => (events::HEADER_FLIPS, 16..BatchHeader::LEN),
        };
        let (within, bit) = (random.random_range(field), random.random_range(0..8));
        let name = &world.machines[node].name;
        tracing::info!(
            "FAULT: bit {bit} flips in byte {within} of {offsets:?}, at {start} of {file} on {name}"
        );
        events::SEGMENT_FLIPS.count();
        event.count();
        disk.flip_bit(file, (start + within) as u64, bit)?;
        let mut damaged = batch.to_vec();
        damaged[within] ^= 1 << bit;
        self.flips.push(Flip { node, directory: directory.to_owned(), offsets, damaged });
        Ok(true)
    }
}

/// An index is rebuilt from its segment, so this needs no other copy.
fn flip_in_index(world: &mut World, node: usize, directory: &str) -> Result<()> {
    let files = files_ending(&world.machines[node].disk(), directory, "index").unwrap_or_default();
    if let Some(file) = files.choose(&mut world.random)
        && flip_anywhere(world, node, file)?
    {
        events::INDEX_FLIPS.count();
    }
    Ok(())
}

/// Tells whether the file had a bit to flip.
pub(super) fn flip_anywhere(world: &mut World, node: usize, file: &str) -> Result<bool> {
    let (name, disk) = (&world.machines[node].name, world.machines[node].disk());
    let bytes = disk.read(file)?;
    // Most of a journal is padding.
    let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else { return Ok(false) };
    let (position, bit) = (world.random.random_range(0..=last), world.random.random_range(0..8));
    tracing::info!("FAULT: bit {bit} flips in byte {position} of {file} on {name}");
    disk.flip_bit(file, position as u64, bit)?;
    Ok(true)
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
