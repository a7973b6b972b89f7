//! The seeded chance behind a simulated host.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use crate::lock::Lock;

#[derive(Clone, Debug)]
pub(crate) struct Dice {
    random: Arc<Lock<StdRng>>,
    /// How far the host's wall clock is ahead.
    pub(super) skew_ms: i64,
}

impl Dice {
    pub(super) fn new(seed: u64, skew_ms: i64) -> Self {
        Self { random: Arc::new(Lock::new(StdRng::seed_from_u64(seed))), skew_ms }
    }

    pub(super) fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }

    /// How long a job waits for a pool's thread: enough to let jobs and requests overtake it.
    pub(super) fn job_delay(&self) -> Duration {
        Duration::from_millis(self.random.lock().random_range(0..3))
    }
}
