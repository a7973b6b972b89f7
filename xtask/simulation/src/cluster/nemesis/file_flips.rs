//! Bits that flip in a node's other files, which it reads only as it starts: the journal, the
//! metadata, and the small files of the directory and of each log.

use anyhow::Result;
use ottla_storage::SimDisk;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::bit_flips::flip_anywhere;
use super::{Nemesis, pause, rejoin, stop};
use crate::cluster::events::{self, Event};
use crate::cluster::files::{DATA, METADATA, all_files};
use crate::cluster::{Durability, World};

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileKind {
    Journal,
    MetadataLog,
    MetadataState,
    OfDirectory,
    OfLog,
}

impl FileKind {
    const ALL: [Self; 5] =
        [Self::Journal, Self::MetadataLog, Self::MetadataState, Self::OfDirectory, Self::OfLog];

    /// `None` for the segments and indexes of partitions.
    fn of(path: &str) -> Option<Self> {
        let name = &path[DATA.len() + 1..];
        match (name.starts_with(METADATA), name.contains('/')) {
            (true, _) if name.ends_with(".log") => Some(Self::MetadataLog),
            (true, _) => Some(Self::MetadataState),
            (false, false) if name.starts_with("+journal") => Some(Self::Journal),
            (false, false) => Some(Self::OfDirectory),
            (false, true) if name.ends_with(".log") || name.ends_with("index") => None,
            (false, true) => Some(Self::OfLog),
        }
    }

    fn event(self) -> Event {
        match self {
            Self::Journal => events::JOURNAL_FLIPS,
            Self::MetadataLog => events::METADATA_LOG_FLIPS,
            Self::MetadataState => events::METADATA_STATE_FLIPS,
            Self::OfDirectory | Self::OfLog => events::SMALL_FILE_FLIPS,
        }
    }

    fn files(self, disk: &SimDisk) -> Vec<String> {
        let mut files = all_files(disk, DATA);
        files.retain(|path| Self::of(path) == Some(self));
        files
    }
}

impl Nemesis {
    /// Ends a node, flips a bit in each of a few of its files, and starts it again. That counts as
    /// damage, since a flip in the last thing written cannot be told from a torn write.
    pub(super) fn flip_in_files(&mut self, world: &mut World, node: usize) -> Result<()> {
        if world.plan.durability == Durability::Lone
            || !self.wait_until(world, |nemesis, world| nemesis.may_damage(world, node))?
        {
            return Ok(());
        }
        match world.random.random_range(0..4) {
            0 => stop(world, &[node])?,
            1 => world.machines[node].kill(&mut world.sim),
            _ => world.machines[node].cut_power(&mut world.sim),
        }
        tracing::info!("FAULT: {} is down", world.machines[node].name);
        let (disk, count) = (world.machines[node].disk(), world.random.random_range(2..5));
        let may_damage_metadata = !self.has_lost_votes;
        for &kind in Vec::from_iter(FileKind::ALL.sample(&mut world.random, count)) {
            let is_metadata = matches!(kind, FileKind::MetadataLog | FileKind::MetadataState);
            if (may_damage_metadata || !is_metadata)
                && let Some(file) = kind.files(&disk).choose(&mut world.random)
                && flip_anywhere(world, node, file)?
            {
                self.has_lost_votes |= is_metadata;
                kind.event().count();
            }
        }
        disk.drop_caches();
        self.suspect(world, node);
        pause(world, 0..500)?;
        rejoin(world, node);
        pause(world, 300..1000)
    }
}
