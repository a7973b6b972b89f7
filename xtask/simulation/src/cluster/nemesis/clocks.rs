//! Wall clocks that are wrong by days, on one node at a time.

use anyhow::Result;
use rand::RngExt;

use super::{Nemesis, pause, rejoin};
use crate::cluster::{NODES, World, events};

const DAY_MS: i64 = 86_400_000;

impl Nemesis {
    /// Sets a clock wrong, or perhaps sets the wrong one right. It stays so through other faults.
    pub(super) fn tamper_with_clock(&mut self, world: &mut World) -> Result<()> {
        if self.wrong_clock.is_some() {
            if world.random.random_bool(0.5) {
                self.correct_clock(world);
            }
            return Ok(());
        }
        let node = world.random.random_range(0..NODES);
        // Most are past the week for which records, offsets and transactional ids are kept.
        let days = world.random.random_range(2..40);
        let (direction, days) = match world.random.random_bool(0.6) {
            true => (events::JUMPS_AHEAD, days),
            false => (events::JUMPS_BACK, -days),
        };
        if world.random.random_bool(0.3) {
            self.end_process(world, node);
        }
        let machine = &world.machines[node];
        let moment =
            if machine.is_down() { events::JUMPS_AT_START } else { events::JUMPS_WHILE_RUNNING };
        tracing::info!("FAULT: the clock of {} jumps by {days} days", machine.name);
        direction.count();
        moment.count();
        machine.set_clock_error(days * DAY_MS);
        self.wrong_clock = Some(node);
        rejoin(world, node);
        pause(world, 0..800)
    }

    pub(super) fn correct_clock(&mut self, world: &World) {
        if let Some(node) = self.wrong_clock.take() {
            tracing::info!("REPAIR: the clock of {}", world.machines[node].name);
            world.machines[node].set_clock_error(0);
        }
    }
}
