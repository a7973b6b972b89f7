//! Which of the coordinators that this node should run are not loaded.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use ottla_ids::LeaderEpoch;
use tokio::time::Instant;

use crate::partitions::PartitionId;

/// A load that takes less is part of any change of leader.
const LONG_LOAD: Duration = Duration::from_secs(2);

/// Holds at most one entry for each partition of an internal topic.
#[derive(Default)]
pub(crate) struct Shards(Mutex<BTreeMap<PartitionId, Unloaded>>);

/// How far the shard of one partition has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShardState {
    Loading,
    Loaded,
    /// Its log could not be read, and it is tried again.
    Failed,
    /// Its log holds a record that this node cannot replay. That outlasts the leader epoch, or
    /// leadership would keep coming back to a node that can do nothing with it.
    Unreplayable,
}

struct Unloaded {
    epoch: LeaderEpoch,
    state: ShardState,
    since: Instant,
}

/// Speaks for one shard in one leader epoch, until it is dropped.
pub(crate) struct ShardWatch<'a> {
    shards: &'a Shards,
    id: PartitionId,
    epoch: LeaderEpoch,
}

impl Shards {
    pub(crate) fn watch(&self, id: PartitionId, epoch: LeaderEpoch) -> ShardWatch<'_> {
        ShardWatch { shards: self, id, epoch }
    }

    pub(super) fn failed(&self) -> Vec<PartitionId> {
        self.select(|it| it.state != ShardState::Loading)
    }

    pub(super) fn slow_to_load(&self) -> Vec<PartitionId> {
        self.select(|it| it.state == ShardState::Loading && it.since.elapsed() >= LONG_LOAD)
    }

    fn select(&self, is_wanted: impl Fn(&Unloaded) -> bool) -> Vec<PartitionId> {
        self.lock().iter().filter(|(_, it)| is_wanted(it)).map(|(&id, _)| id).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PartitionId, Unloaded>> {
        self.0.lock().expect("no panic while the shards are held")
    }
}

impl ShardWatch<'_> {
    /// A failure stands through the attempts that follow it, until one succeeds.
    pub(crate) fn set(&self, state: ShardState) {
        let mut all = self.shards.lock();
        let known = all.get(&self.id);
        if known.is_some_and(|it| it.epoch > self.epoch) {
            return;
        }
        let (state, since) = match known {
            Some(it) if state == ShardState::Loading => (it.state, it.since),
            _ => (state, Instant::now()),
        };
        match state {
            ShardState::Loaded => all.remove(&self.id),
            _ => all.insert(self.id, Unloaded { epoch: self.epoch, state, since }),
        };
    }
}

impl Drop for ShardWatch<'_> {
    fn drop(&mut self) {
        let mut all = self.shards.lock();
        let is_over =
            |it: &Unloaded| it.epoch == self.epoch && it.state != ShardState::Unreplayable;
        if all.get(&self.id).is_some_and(is_over) {
            all.remove(&self.id);
        }
    }
}
