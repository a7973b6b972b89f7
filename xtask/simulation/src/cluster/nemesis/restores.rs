//! Older copies of a node's files, put back in whole or in part.

use anyhow::Result;
use ottla_storage::SimDisk;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{Nemesis, others, pause, rejoin, stop};
use crate::cluster::events::{self, Event};
use crate::cluster::files::{DATA, METADATA, partition_directories};
use crate::cluster::{NODES, World};

pub(super) struct Backup {
    disk: SimDisk,
    /// Counted when it is put back.
    origin: Event,
}

impl Nemesis {
    /// Copies a node's disk, after stopping the node or while it runs.
    pub(super) fn back_up(&mut self, world: &mut World, node: usize) -> Result<()> {
        // A copy of damage would bring it back after it was healed.
        if self.flips.iter().any(|flip| flip.node == node) {
            return Ok(());
        }
        let seed = world.random.random();
        let backup = if world.random.random_bool(0.5) {
            stop(world, &[node])?;
            Backup {
                disk: world.machines[node].disk().backup(seed),
                origin: events::BACKUP_RESTORES,
            }
        } else {
            let disk = world.machines[node].disk().snapshot(seed);
            Backup { disk, origin: events::SNAPSHOT_RESTORES }
        };
        tracing::info!("the disk of {} is copied", world.machines[node].name);
        rejoin(world, node);
        // A node that was wiped a moment ago has nothing to copy.
        if !partition_directories(&backup.disk)?.is_empty() {
            self.backups[node] = Some(backup);
        }
        Ok(())
    }

    /// Puts an older copy back on one node, while the others run or are stopped too.
    pub(super) fn restore(&mut self, world: &mut World, mut order: [usize; NODES]) -> Result<()> {
        let node = order.into_iter().find(|&it| self.backups[it].is_some()).unwrap_or(order[0]);
        if self.backups[node].is_none() {
            self.back_up(world, node)?;
            pause(world, 500..2500)?;
        }
        if !self.wait_until(world, |nemesis, world| nemesis.may_damage(world, node))? {
            return Ok(());
        }
        let Some(backup) = self.backups[node].take() else { return Ok(()) };
        let is_offline = world.random.random_bool(0.5);
        let nodes = Vec::from_iter(others(node).filter(|_| is_offline).chain([node]));
        if world.random.random_bool(0.7) {
            stop(world, &nodes)?;
        } else {
            nodes.iter().for_each(|&it| world.machines[it].kill(&mut world.sim));
        }

        // A wiped node may have yet to join. It rightly refuses partitions without a metadata log.
        if world.machines[node].disk().list(format!("{DATA}/{METADATA}")).is_ok() {
            let extent = self.put_back(world, node, &backup.disk)?;
            let company =
                if is_offline { events::OFFLINE_RESTORES } else { events::ONLINE_RESTORES };
            [extent, backup.origin, company].into_iter().for_each(Event::count);
        } else {
            tracing::info!(
                "{} has no metadata log, so nothing is put back",
                world.machines[node].name
            );
        }
        self.suspect(world, node);
        order.shuffle(&mut world.random);
        order.into_iter().try_for_each(|node| pause(world, 0..400).map(|()| rejoin(world, node)))
    }

    fn put_back(&mut self, world: &mut World, node: usize, backup: &SimDisk) -> Result<Event> {
        let (name, disk) = (&world.machines[node].name, world.machines[node].disk());
        disk.kill();
        let extent = world.random.random_range(0..3);
        if extent == 0 || self.has_lost_votes {
            let directories = partition_directories(backup)?;
            let count = [1, 1, directories.len()][world.random.random_range(0..3)];
            for directory in directories.sample(&mut world.random, count) {
                tracing::info!("FAULT: an older {directory} is put back on {name}");
                disk.restore(backup, directory)?;
            }
            return Ok(events::PARTITION_RESTORES);
        }
        self.has_lost_votes = true;
        if extent == 1 {
            tracing::info!("FAULT: an older {DATA} is put back on {name}");
            disk.restore(backup, DATA)?;
            return Ok(events::NODE_RESTORES);
        }
        tracing::info!("FAULT: older metadata is put back on {name}");
        for file in disk.list(DATA)?.iter().filter(|it| it.starts_with(METADATA)) {
            disk.remove(format!("{DATA}/{file}"))?;
        }
        for file in backup.list(DATA)?.iter().filter(|it| it.starts_with(METADATA)) {
            disk.restore(backup, format!("{DATA}/{file}"))?;
        }
        Ok(events::METADATA_RESTORES)
    }
}
