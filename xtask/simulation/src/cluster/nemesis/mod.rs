//! Chooses the faults: any that the topic's settings promise to survive.

mod bit_flips;
mod clocks;
mod file_flips;
mod restores;
mod sickness;
mod timed;
mod upgrade;

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::seq::SliceRandom;

use self::bit_flips::Flip;
use self::restores::Backup;
use self::sickness::Sickness;
pub(super) use self::timed::time_sickness;
use self::upgrade::Rollout;
use super::{CLIENT_HOST, Durability, NODES, World, events};

/// How long a fault waits for the node that the last one damaged to be whole again.
const HEALING: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Nemesis {
    /// The node that may lack what it had written.
    damaged: Option<usize>,
    /// Whether a voter has lost its metadata, or the end of it. Clients cannot see when it votes
    /// again.
    has_lost_votes: bool,
    wrong_clock: Option<usize>,
    sickness: Option<Sickness>,
    backups: [Option<Backup>; NODES],
    /// Those that the nodes have yet to heal.
    flips: Vec<Flip>,
}

impl Nemesis {
    /// Strikes for about `time`, and then repairs everything.
    pub(super) fn strike(mut self, world: &mut World, time: Duration) -> Result<()> {
        let (end, mut rollout) = (world.sim.elapsed() + time, Rollout::draw(world));
        // An upgrade goes on under faults to its end, and so does the attempt to finalize it.
        while world.sim.elapsed() < end || !rollout.is_done() {
            ensure!(world.sim.elapsed() < end + 10 * time, "the upgrade does not get on");
            rollout.advance(world)?;
            self.round(world)?;
            repair(world);
            if world.random.random_bool(0.4) {
                ambush_growth(world)?;
            }
            pause(world, 200..1500)?;
        }
        self.correct_clock(world);
        self.cure(world);
        // A node that was stopping has to be started again too, and the others may be waiting for it.
        while !world.machines.iter().all(|machine| machine.is_serving()) {
            repair(world);
            world.run_until("the nodes to serve", |world| {
                world.machines.iter().all(|machine| machine.is_serving())
                    || world.machines.iter().any(|machine| machine.is_down())
            })?;
        }
        self.await_healing(world)
    }

    fn round(&mut self, world: &mut World) -> Result<()> {
        let (plan, mut order) = (world.plan, std::array::from_fn(|node| node));
        order.shuffle(&mut world.random);
        if plan.clock_jumps {
            self.tamper_with_clock(world)?;
        }
        if plan.sickness {
            self.sicken_or_cure(world)?;
        }
        self.note_healing(world);
        if plan.restores && self.backups.iter().all(Option::is_none) {
            self.back_up(world, order[0])?;
            order.shuffle(&mut world.random);
            pause(world, 300..1000)?;
        }
        match world.random.random_range(0..10) {
            0..4 if plan.restores => return self.restore(world, order),
            4..6 if plan.bit_flips => return self.flip_in_files(world, order[0]),
            6.. if plan.bit_flips => return self.flip_bits(world, order),
            _ => {}
        }
        match world.random.random_range(0..15) {
            0..4 => self.cascade(world, order),
            4 => self.blackout(world, order),
            5 => self.last_one_standing(world, order),
            6..9 => self.ambush_truncation(world, order),
            9..11 if plan.durability == Durability::Default => power_failure(world, order),
            _ => self.mixed_faults(world),
        }
    }

    /// Takes the nodes away one after another, which leaves the last with records that the others
    /// lack, and brings them back in another order.
    fn cascade(&mut self, world: &mut World, mut order: [usize; NODES]) -> Result<()> {
        let [first, second, last] = order;
        self.harm(world, first);
        pause(world, 0..1200)?;
        if world.random.random_bool(0.5) {
            // The quorum has to hear of the next loss.
            repair(world);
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
        events::TOTAL_OUTAGES.count();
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
        if let Some(node) =
            world.run_until_milestone(events::TRUNCATIONS, Duration::from_millis(1200))?
        {
            events::TRUNCATION_AMBUSHES.count();
            others(node).filter(|&it| it != first).for_each(|it| self.end_process(world, it));
        }
        Ok(())
    }

    /// A few faults of any kind, close together.
    fn mixed_faults(&mut self, world: &mut World) -> Result<()> {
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
        let (may_lose, durability) = (self.may_damage(world, node), world.plan.durability);
        let machine = &world.machines[node];
        let (event, is_lossy) = match world.random.random_range(0..10) {
            0 if may_lose && !self.has_lost_votes && durability != Durability::Lone => {
                self.has_lost_votes = true;
                machine.wipe(&mut world.sim);
                (events::WIPES, true)
            }
            1..7 if may_lose || durability != Durability::Replicated => {
                machine.cut_power(&mut world.sim);
                (events::POWER_CUTS, durability == Durability::Replicated)
            }
            _ => {
                machine.kill(&mut world.sim);
                (events::KILLS, false)
            }
        };
        tracing::info!("FAULT: {} on {}", event.name, machine.name);
        event.count();
        if is_lossy {
            self.suspect(world, node);
        }
    }

    /// The node that may still lack what it had confirmed.
    fn lacking(&mut self, world: &World) -> Option<usize> {
        let is_whole = world.shared.borrow().is_whole;
        self.damaged.take_if(|damaged| is_whole[*damaged]);
        self.damaged
    }

    /// Whether every other node holds all that it has confirmed, and holds it whole.
    fn may_damage(&mut self, world: &World, node: usize) -> bool {
        self.lacking(world).is_none_or(|damaged| damaged == node)
            && self.flips.iter().all(|flip| flip.node == node)
    }

    /// Waits a little for a condition on the damage so far, and tells whether it holds.
    fn wait_until(
        &mut self,
        world: &mut World,
        holds: impl Fn(&mut Self, &World) -> bool,
    ) -> Result<bool> {
        let deadline = world.sim.elapsed() + HEALING;
        while !holds(self, world) && world.sim.elapsed() < deadline {
            world.run_for(HEALING / 30)?;
            self.note_healing(world);
        }
        Ok(holds(self, world))
    }

    /// Keeps damage away from the other nodes, until this one is seen in every ISR again.
    fn suspect(&mut self, world: &World, node: usize) {
        self.damaged = Some(node);
        world.shared.borrow_mut().doubt(node);
    }
}

/// All nodes lose power in the same instant.
fn power_failure(world: &mut World, order: [usize; NODES]) -> Result<()> {
    tracing::info!("FAULT: all nodes lose power");
    events::TOTAL_POWER_CUTS.count();
    world.machines.iter().for_each(|machine| machine.cut_power(&mut world.sim));
    order.into_iter().try_for_each(|node| pause(world, 0..500).map(|()| rejoin(world, node)))
}

/// Stops the nodes in good order, but kills one that is still starting or whose disk hangs.
fn stop(world: &mut World, nodes: &[usize]) -> Result<()> {
    for &node in nodes {
        if world.machines[node].is_starting() || world.machines[node].is_hung() {
            tracing::info!("FAULT: {} is killed, since it cannot stop", world.machines[node].name);
            world.machines[node].kill(&mut world.sim);
        } else {
            terminate(world, node);
        }
    }
    world.run_until("nodes to stop", |world| nodes.iter().all(|&it| world.machines[it].is_down()))
}

/// Cuts a leader off once it has asked for a larger ISR, so that it may not hear the outcome.
fn ambush_growth(world: &mut World) -> Result<()> {
    if let Some(node) =
        world.run_until_milestone(events::ISR_GROWTH_REQUESTS, Duration::from_secs(1))?
    {
        events::GROWTH_AMBUSHES.count();
        pause(world, 0..10 + world.max_latency_ms)?;
        others(node).for_each(|other| cut(world, node, other));
        pause(world, 300..1200)?;
        repair(world);
    }
    Ok(())
}

fn others(node: usize) -> impl Iterator<Item = usize> {
    (0..NODES).filter(move |&other| other != node)
}

fn terminate(world: &World, node: usize) {
    if !world.machines[node].is_serving() {
        return;
    }
    tracing::info!("FAULT: SIGTERM to {}", world.machines[node].name);
    events::ORDERLY_STOPS.count();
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
    events::NETWORK_FAULTS.count();
}

fn rejoin(world: &mut World, node: usize) {
    let name = &*world.machines[node].name;
    tracing::info!("REPAIR: {name}");
    let others = world.machines.iter().map(|other| &*other.name).chain([CLIENT_HOST]);
    for other in others.filter(|&other| other != name) {
        world.sim.release(name, other);
        world.sim.repair(name, other);
    }
    world.machines[node].start(&mut world.sim);
}

fn repair(world: &mut World) {
    (0..NODES).for_each(|node| rejoin(world, node));
}

fn pause(world: &mut World, millis: std::ops::Range<u64>) -> Result<()> {
    let time = Duration::from_millis(world.random.random_range(millis));
    world.run_for(time)
}
