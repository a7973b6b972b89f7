//! How many committed entries each voter has acknowledged. The leader counts them, tells the others,
//! and all store it. A voter that later starts with fewer has been restored from an older copy.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::engine::Voter;
use crate::raft_node::RaftNode;

/// A stored count is a lower bound, so it may trail.
const STORE_EVERY: Duration = Duration::from_secs(1);
/// A slow disk spends at most one part in this many of its time on that.
const PAUSE_FACTOR: u32 = 10;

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

/// Stores the counts, and with them the committed position.
pub(crate) async fn keep_stored(local: &RaftNode) -> Infallible {
    let mut pause = STORE_EVERY;
    loop {
        let position = local.publisher.position();
        sleep(pause).await;
        let began_at = Instant::now();
        store_now(local);
        let _the_driver_reports_a_failure = local.store.flushed().await;
        pause = (began_at.elapsed() * PAUSE_FACTOR).clamp(STORE_EVERY, STORE_EVERY * PAUSE_FACTOR);
        local.publisher.reached(position + 1).await;
    }
}

/// Forgets those that are voters no longer.
pub(crate) fn store_now(local: &RaftNode) {
    let voters = local.voters();
    local.acknowledged.lock().retain(|voter, _| voters.contains(voter));
    local.store.save_progress(local.acknowledged.all(), local.host.now_ms());
}
