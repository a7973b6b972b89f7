//! The seeded chance and the wall clock of a simulated host.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use crate::lock::Lock;

/// The controls of a simulated host's wall clock. Clones control the same one.
///
/// It runs at the simulation's pace. Setting it does not move the host's monotonic clock.
#[derive(Clone, Debug, Default)]
pub struct SimClock(Arc<AtomicI64>);

impl SimClock {
    /// Steps the clock to `skew_ms` ahead of the simulation's, or behind it if that is negative.
    pub fn set_skew_ms(&self, skew_ms: i64) {
        self.0.store(skew_ms, Ordering::Relaxed);
    }

    /// How far the clock is ahead of the simulation's. It is 0 at first.
    pub fn skew_ms(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Dice {
    random: Arc<Lock<StdRng>>,
    pub(super) clock: SimClock,
}

impl Dice {
    pub(super) fn new(seed: u64, clock: SimClock) -> Self {
        Self { random: Arc::new(Lock::new(StdRng::seed_from_u64(seed))), clock }
    }

    pub(super) fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }

    /// How long a job waits for a pool's thread: enough to let jobs and requests overtake it.
    pub(super) fn job_delay(&self) -> Duration {
        Duration::from_millis(self.random.lock().random_range(0..3))
    }
}
