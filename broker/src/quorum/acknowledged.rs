//! How many committed entries each voter has acknowledged. The leader notes it, tells the others, and
//! all store it. A voter that later starts with fewer has been restored from an older copy.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::sleep;

use super::engine::Voter;
use super::seat::Seat;
use super::store::Store;

/// A stored count is a lower bound, so it may trail.
const STORE_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Acknowledged(Mutex<BTreeMap<Voter, u64>>);

impl Acknowledged {
    pub(super) fn raise(&self, counts: impl IntoIterator<Item = (Voter, u64)>) {
        let mut known = self.lock();
        for (voter, count) in counts {
            let entry = known.entry(voter).or_default();
            *entry = count.max(*entry);
        }
    }

    /// For when every voter has been restored, and none has as many entries as were once counted.
    pub(super) fn lower_to(&self, most: u64) {
        self.lock().values_mut().for_each(|count| *count = most.min(*count));
    }

    pub(super) fn all(&self) -> Vec<(Voter, u64)> {
        self.lock().iter().map(|(&voter, &count)| (voter, count)).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Voter, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) async fn keep_stored(seat: &Seat, store: &Store) -> Infallible {
    loop {
        let position = seat.feed.position();
        sleep(STORE_EVERY).await;
        store_now(seat, store).await;
        seat.feed.reached(position + 1).await;
    }
}

/// Forgets those that are voters no longer.
pub(super) async fn store_now(seat: &Seat, store: &Store) {
    let voters = seat.voters();
    seat.acknowledged.lock().retain(|voter, _| voters.contains(voter));
    let counts = seat.acknowledged.all();
    let _the_store_keeps_a_failure = store.run(move |files| files.save_acknowledged(counts)).await;
}
