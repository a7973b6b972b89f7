//! A rolling upgrade to the release that only tests have, with one rollback, among the other
//! faults.

use std::collections::VecDeque;

use anyhow::Result;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::{rejoin, stop};
use crate::cluster::machine::Installed::{self, Current, Next};
use crate::cluster::workload::upgrade::Finalization;
use crate::cluster::{NODES, World, events};

/// What is yet to be installed, and on which node.
#[derive(Default)]
pub(super) struct Rollout(VecDeque<(usize, Installed)>);

impl Rollout {
    pub(super) fn draw(world: &mut World) -> Self {
        if !world.plan.upgrade {
            return Self::default();
        }
        let mut order: [usize; NODES] = std::array::from_fn(|node| node);
        order.shuffle(&mut world.random);
        let mut steps = VecDeque::from(order.map(|node| (node, Next)));
        let upgraded = world.random.random_range(1..=NODES);
        let back = order[world.random.random_range(0..upgraded)];
        steps.insert(upgraded, (back, Current));
        steps.insert(upgraded + 1, (back, Next));
        // While one node has never been upgraded, only the controller's refusal protects the
        // rollback.
        if upgraded < NODES {
            world.shared.borrow_mut().finalization = Finalization::Premature;
        }
        Self(steps)
    }

    pub(super) fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    /// Restarts the next node on its new release, unless it has yet to serve on the last.
    pub(super) fn advance(&mut self, world: &mut World) -> Result<()> {
        let Some(&(node, release)) = self.0.front() else { return Ok(()) };
        if !world.machines[node].has_served_as_installed() {
            return Ok(());
        }
        self.0.pop_front();
        tracing::info!("{release:?} is installed on {}", world.machines[node].name);
        if release == Next { events::UPGRADES } else { events::ROLLBACKS }.count();
        if world.random.random_bool(0.8) {
            stop(world, &[node])?;
        } else {
            world.machines[node].kill(&mut world.sim);
        }
        world.machines[node].install(release);
        if self.is_done() {
            world.shared.borrow_mut().finalization = Finalization::Due;
        }
        rejoin(world, node);
        Ok(())
    }
}
