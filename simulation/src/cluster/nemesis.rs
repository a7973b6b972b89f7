//! Chooses the faults: any that the topic's settings promise to survive.

use std::time::Duration;

use anyhow::Result;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::counts::milestone;
use super::{CLIENT_HOST, Durability, NODES, World};

pub(super) struct Nemesis {
    durability: Durability,
    /// The node that may lack what it had written.
    damaged: Option<usize>,
    has_wiped: bool,
}

impl Nemesis {
    pub(super) fn new(durability: Durability) -> Self {
        Self { durability, damaged: None, has_wiped: false }
    }

    /// Strikes for about `time`, and then mends everything.
    pub(super) fn strike(mut self, world: &mut World, time: Duration) -> Result<()> {
        let end = world.sim.elapsed() + time;
        while world.sim.elapsed() < end {
            let mut order: [usize; NODES] = std::array::from_fn(|node| node);
            order.shuffle(&mut world.random);
            match world.random.random_range(0..13) {
                0..4 => self.cascade(world, order)?,
                4 => self.blackout(world, order)?,
                5 => self.last_one_standing(world, order)?,
                6..9 => self.ambush_truncation(world, order)?,
                _ => self.skirmish(world)?,
            }
            mend(world);
            if world.random.random_bool(0.4) {
                ambush_growth(world)?;
            }
            pause(world, 200..1500)?;
        }
        // A node that was stopping has to be started again too.
        while !world.machines.iter().all(|machine| machine.is_serving()) {
            mend(world);
            world.run_until("the nodes to serve", |world| {
                world.machines.iter().all(|machine| machine.is_serving() || machine.is_down())
            })?;
        }
        Ok(())
    }

    /// Takes the nodes away one after another, which leaves the last with records that the others
    /// lack, and brings them back in another order.
    fn cascade(&mut self, world: &mut World, mut order: [usize; NODES]) -> Result<()> {
        let [first, second, last] = order;
        self.harm(world, first);
        pause(world, 0..1200)?;
        if world.random.random_bool(0.5) {
            // The quorum has to hear of the next loss.
            mend(world);
            cut(world, first, second);
        }
        self.harm(world, second);
        pause(world, 0..1200)?;
        if world.random.random_bool(0.7) {
            self.harm(world, last);
        }
        order.shuffle(&mut world.random);
        for node in order {
            pause(world, 0..700)?;
            rejoin(world, node);
        }
        Ok(())
    }

    fn blackout(&mut self, world: &mut World, order: [usize; NODES]) -> Result<()> {
        milestone("all nodes down at once");
        order.into_iter().for_each(|node| self.end_process(world, node));
        order.into_iter().try_for_each(|node| pause(world, 0..500).map(|()| rejoin(world, node)))
    }

    /// Two nodes stop in good order, and so stay eligible to lead. The third then dies.
    fn last_one_standing(&mut self, world: &mut World, order: [usize; NODES]) -> Result<()> {
        let [first, second, last] = order;
        for node in [first, second] {
            terminate(world, node);
            pause(world, 100..600)?;
        }
        self.end_process(world, last);
        [last, first, second]
            .into_iter()
            .try_for_each(|node| pause(world, 0..500).map(|()| rejoin(world, node)))
    }

    /// Lets a node die with one follower ahead of the other. If the one that is behind takes over,
    /// it dies too, just as the other has cut its log to match.
    fn ambush_truncation(&mut self, world: &mut World, order: [usize; NODES]) -> Result<()> {
        let [first, behind, _] = order;
        let (from, to) = (&*world.machines[first].name, &*world.machines[behind].name);
        tracing::info!("FAULT: packets from {from} to {to} are lost one way");
        world.sim.partition_oneway(from, to);
        pause(world, 0..40 + 2 * world.max_latency_ms)?;
        self.end_process(world, first);
        if let Some(node) = world.lie_in_wait("truncations", Duration::from_millis(1200))? {
            milestone("ambushes at a truncation");
            others(node).filter(|&it| it != first).for_each(|it| self.end_process(world, it));
        }
        Ok(())
    }

    /// A few faults of any kind, close together.
    fn skirmish(&mut self, world: &mut World) -> Result<()> {
        for _ in 0..world.random.random_range(1..5) {
            let node = world.random.random_range(0..NODES);
            let other = (node + world.random.random_range(1..NODES)) % NODES;
            match world.random.random_range(0..8) {
                0..3 => self.harm(world, node),
                3 | 4 => cut(world, node, other),
                5 => {
                    tracing::info!("FAULT: the client cannot reach {}", world.machines[node].name);
                    world.sim.partition(CLIENT_HOST, &*world.machines[node].name);
                }
                _ => rejoin(world, node),
            }
            pause(world, 0..900)?;
        }
        Ok(())
    }

    /// Takes a node out of the cluster, in any way.
    fn harm(&mut self, world: &mut World, node: usize) {
        match world.random.random_range(0..10) {
            0..5 => self.end_process(world, node),
            5 => terminate(world, node),
            _ => others(node).for_each(|other| cut(world, node, other)),
        }
    }

    fn end_process(&mut self, world: &mut World, node: usize) {
        let mut notebook = world.notebook.borrow_mut();
        self.damaged.take_if(|damaged| notebook.is_whole[*damaged]);
        let may_lose = self.damaged.is_none_or(|damaged| damaged == node);
        let machine = &world.machines[node];
        let (what, is_lossy) = match world.random.random_range(0..10) {
            0 if may_lose && !self.has_wiped && self.durability != Durability::Lone => {
                self.has_wiped = true;
                machine.wipe(&mut world.sim);
                ("wiped disks", true)
            }
            1..8 if may_lose || self.durability != Durability::Replicated => {
                machine.cut_power(&mut world.sim);
                ("power cuts", self.durability == Durability::Replicated)
            }
            _ => {
                machine.kill(&mut world.sim);
                ("kills", false)
            }
        };
        tracing::info!("FAULT: {what} on {}", machine.name);
        milestone(what);
        if is_lossy {
            self.damaged = Some(node);
            notebook.doubt(node);
        }
    }
}

/// Cuts a leader off once it has asked for a larger ISR, so that it may not hear the outcome.
fn ambush_growth(world: &mut World) -> Result<()> {
    if let Some(node) = world.lie_in_wait("requests to grow the ISR", Duration::from_secs(1))? {
        milestone("ambushes at a request to grow the ISR");
        pause(world, 0..10 + world.max_latency_ms)?;
        others(node).for_each(|other| cut(world, node, other));
        pause(world, 300..1200)?;
        mend(world);
    }
    Ok(())
}

fn others(node: usize) -> impl Iterator<Item = usize> {
    (0..NODES).filter(move |&other| other != node)
}

fn terminate(world: &World, node: usize) {
    tracing::info!("FAULT: SIGTERM to {}", world.machines[node].name);
    milestone("orderly stops");
    world.machines[node].begin_stop();
}

/// Between two nodes, packets are lost both ways or one way, or are held up.
fn cut(world: &mut World, from: usize, to: usize) {
    let (from, to) = (&*world.machines[from].name, &*world.machines[to].name);
    let how = ["lost", "lost", "lost one way", "held", "held"][world.random.random_range(0..5)];
    match how {
        "lost" => world.sim.partition(from, to),
        "lost one way" => world.sim.partition_oneway(from, to),
        _ => world.sim.hold(from, to),
    }
    tracing::info!("FAULT: packets from {from} to {to} are {how}");
    milestone("network faults");
}

fn rejoin(world: &mut World, node: usize) {
    let name = &*world.machines[node].name;
    tracing::info!("MEND: {name}");
    let others = world.machines.iter().map(|other| &*other.name).chain([CLIENT_HOST]);
    for other in others.filter(|&other| other != name) {
        world.sim.release(name, other);
        world.sim.repair(name, other);
    }
    world.machines[node].start(&mut world.sim);
}

fn mend(world: &mut World) {
    (0..NODES).for_each(|node| rejoin(world, node));
}

fn pause(world: &mut World, millis: std::ops::Range<u64>) -> Result<()> {
    let time = Duration::from_millis(world.random.random_range(millis));
    world.run_for(time)
}
