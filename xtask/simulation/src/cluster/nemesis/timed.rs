//! One sick node at a time and no other fault, so that the cluster can be held to its promises:
//! writes resume in time, health names the cause, and leadership moves away and back once.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::pause;
use super::sickness::{Kind, MIN_SLOW_JOB, Sickness};
use crate::cluster::{World, events};

/// The longest that a write may wait, by the manual.
const AFTER_FULL_DISK: Duration = Duration::from_secs(1);
const AFTER_OTHER_FAULTS: Duration = Duration::from_secs(10);

/// Makes one node after another sick, until about `time` has passed.
pub(in crate::cluster) fn time_sickness(world: &mut World, time: Duration) -> Result<()> {
    await_calm(world)?;
    let end = world.sim.elapsed() + time;
    while world.sim.elapsed() < end {
        pause(world, 0..1500)?;
        world.shared.borrow_mut().availability.reset();
        let sickness = Sickness::inflict(world);
        let name = sickness.describe(world);
        check_while_sick(world, sickness).with_context(|| format!("during {name}"))?;
        sickness.cure(world);
        (await_calm(world).and_then(|()| check_span(world, limit(sickness.kind), 1)))
            .with_context(|| format!("after {name}"))?;
        events::TIMED_SICKNESSES.count();
    }
    Ok(())
}

fn check_while_sick(world: &mut World, Sickness { node, kind }: Sickness) -> Result<()> {
    world.run_for(limit(kind))?;
    // Often for longer than a fault is held, which shows if leadership comes back too soon.
    pause(world, if limit(kind) == AFTER_FULL_DISK { 1500..9000 } else { 500..4000 })?;
    let causes = world.shared.borrow().availability.causes(node);
    let is_named = match kind {
        Kind::FullDisk { .. } => causes.contains("disk_full"),
        Kind::HungDisk => causes.contains("disk_hung"),
        Kind::SlowDisk(_) => causes.contains("disk_slow"),
        // Which end of a link is at fault, and whether it is fenced, depends on who the controller is.
        _ => !world.shared.borrow().availability.is_calm(),
    };
    check_span(world, limit(kind), 1)?;
    ensure!(is_named, "health did not show it, and held only {causes:?} against the node");

    world.run_for(Duration::from_secs(1))?;
    check_span(world, MIN_SLOW_JOB, 0).context("once the node should have been replaced")
}

/// Checks what the writer and the observer have seen since the last check.
fn check_span(world: &World, max_wait: Duration, max_moves: usize) -> Result<()> {
    let availability = &mut world.shared.borrow_mut().availability;
    availability.check(world.sim.elapsed(), max_wait, max_moves)?;
    availability.reset();
    Ok(())
}

fn await_calm(world: &mut World) -> Result<()> {
    world.run_until("health to be green, and the preferred replicas to lead", |world| {
        world.shared.borrow().availability.is_calm()
    })
}

fn limit(kind: Kind) -> Duration {
    if matches!(kind, Kind::FullDisk { .. }) { AFTER_FULL_DISK } else { AFTER_OTHER_FAULTS }
}
