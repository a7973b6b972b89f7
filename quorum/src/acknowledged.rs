//! How many committed entries each voter has acknowledged. The leader state it, tells the others,
//! and all store it. A voter that later starts with fewer has been restored from an older copy.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::sleep;

use crate::engine::Voter;
use crate::raft_node::RaftNode;
use crate::store::Store;

/// A stored count is a lower bound, so it may trail.
const STORE_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Acknowledged(Mutex<BTreeMap<Voter, u64>>);

impl Acknowledged {
    pub(crate) fn raise(&self, counts: impl IntoIterator<Item = (Voter, u64)>) {
        let mut known = self.lock();
        for (voter, count) in counts {
            let entry = known.entry(voter).or_default();
            *entry = count.max(*entry);
        }
    }

    /// For when every voter has been restored, and none has as many entries as were once counted.
    pub(crate) fn lower_to(&self, most: u64) {
        self.lock().values_mut().for_each(|count| *count = most.min(*count));
    }

    pub(crate) fn all(&self) -> Vec<(Voter, u64)> {
        self.lock().iter().map(|(&voter, &count)| (voter, count)).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Voter, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn keep_stored(local: &RaftNode, store: &Store) -> Infallible {
    loop {
        let position = local.publisher.position();
        sleep(STORE_EVERY).await;
        store_now(local, store).await;
        local.publisher.reached(position + 1).await;
    }
}

/// Forgets those that are voters no longer.
pub(crate) async fn store_now(local: &RaftNode, store: &Store) {
    let voters = local.voters();
    local.acknowledged.lock().retain(|voter, _| voters.contains(voter));
    let counts = local.acknowledged.all();
    let _the_store_keeps_a_failure = store.run(move |files| files.save_acknowledged(counts)).await;
}
