//! Faults of a disk or a link that leave a node running.

use std::time::Duration;

use anyhow::Result;
use ottla_network::PacketLoss;
use rand::RngExt;

use super::{Nemesis, others, pause};
use crate::cluster::events::{self, Event};
use crate::cluster::machine::DiskDelay;
use crate::cluster::{NODES, World};

/// The least that a slow disk adds to each job.
pub(super) const MIN_SLOW_JOB: Duration = Duration::from_millis(150);

/// What is wrong with one node.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sickness {
    pub(super) node: usize,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// Another program has taken all but so many bytes, which are less than the reserve.
    FullDisk {
        free_bytes: u64,
    },
    HungDisk,
    SlowDisk(Duration),
    /// It cannot connect to that node, which can connect to it.
    CutTo(usize),
    /// No node can connect to it.
    CutInbound,
    /// It can connect to no node.
    CutOutbound,
    /// The large packets that it sends to other nodes are dropped.
    DropsLargePackets,
}

impl Sickness {
    /// Gives a node any sickness.
    pub(super) fn inflict(world: &mut World) -> Self {
        let random = &mut world.random;
        let node = random.random_range(0..NODES);
        let kind = match random.random_range(0..11) {
            0 | 1 => Kind::FullDisk { free_bytes: 0 },
            2 => Kind::FullDisk { free_bytes: random.random_range(0..50_000) },
            3 | 4 => Kind::HungDisk,
            5 => Kind::SlowDisk(random.random_range(MIN_SLOW_JOB..2 * MIN_SLOW_JOB)),
            6 | 7 => Kind::CutTo((node + random.random_range(1..NODES)) % NODES),
            8 => Kind::CutInbound,
            9 => Kind::CutOutbound,
            _ => Kind::DropsLargePackets,
        };
        let sickness = Self { node, kind };
        tracing::info!("FAULT: {}", sickness.describe(world));
        kind.event().count();
        sickness.set(world, true);
        sickness
    }

    pub(super) fn cure(self, world: &World) {
        tracing::info!("REPAIR: {}", self.describe(world));
        self.set(world, false);
    }

    pub(super) fn describe(self, world: &World) -> String {
        let name = |node: usize| &world.machines[node].name;
        match self.kind {
            Kind::CutTo(to) => format!("a cut from {} to {}", name(self.node), name(to)),
            kind => format!("{kind:?} on {}", name(self.node)),
        }
    }

    fn set(self, world: &World, is_on: bool) {
        let (node, machine) = (self.node, &world.machines[self.node]);
        let delay = |delay| machine.set_disk_delay(if is_on { delay } else { DiskDelay::None });
        let lose = |from: usize, to: usize, loss| {
            let to = world.sim.lookup(&*world.machines[to].name);
            world.machines[from].set_packet_loss(to, if is_on { loss } else { PacketLoss::None });
        };
        match self.kind {
            Kind::FullDisk { free_bytes } => machine.set_free_bytes(is_on.then_some(free_bytes)),
            Kind::HungDisk => delay(DiskDelay::Hung),
            Kind::SlowDisk(time) => delay(DiskDelay::Slow(time)),
            Kind::CutTo(to) => lose(node, to, PacketLoss::All),
            Kind::CutInbound => others(node).for_each(|it| lose(it, node, PacketLoss::All)),
            Kind::CutOutbound => others(node).for_each(|it| lose(node, it, PacketLoss::All)),
            Kind::DropsLargePackets => others(node).for_each(|other| {
                lose(node, other, PacketLoss::LargeSent);
                lose(other, node, PacketLoss::LargeReceived);
            }),
        }
    }
}

impl Kind {
    fn event(self) -> Event {
        match self {
            Self::FullDisk { .. } => events::FULL_DISKS,
            Self::HungDisk => events::HUNG_DISKS,
            Self::SlowDisk(_) => events::SLOW_DISKS,
            Self::CutTo(_) | Self::CutInbound | Self::CutOutbound => events::ONE_WAY_CUTS,
            Self::DropsLargePackets => events::LARGE_PACKET_LOSSES,
        }
    }
}

impl Nemesis {
    /// Makes a node sick, or perhaps cures the one that is. It stays so through other faults.
    pub(super) fn sicken_or_cure(&mut self, world: &mut World) -> Result<()> {
        if self.sickness.is_none() {
            self.sickness = Some(Sickness::inflict(world));
            return pause(world, 0..1500);
        }
        if world.random.random_bool(0.5) {
            self.cure(world);
        }
        Ok(())
    }

    pub(super) fn cure(&mut self, world: &World) {
        if let Some(sickness) = self.sickness.take() {
            sickness.cure(world);
        }
    }
}
