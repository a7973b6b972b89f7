//! The seeded chance behind a simulated host.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use crate::lock::Lock;

#[derive(Clone, Debug)]
pub(crate) struct Dice(Arc<Lock<StdRng>>);

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self(Arc::new(Lock::new(StdRng::seed_from_u64(seed))))
    }

    pub(super) fn fill(&self, bytes: &mut [u8]) {
        self.0.lock().fill_bytes(bytes);
    }

    /// How long a job waits for a pool's thread: enough to let jobs and requests overtake it.
    pub(super) fn job_delay(&self) -> Duration {
        Duration::from_millis(self.0.lock().random_range(0..3))
    }
}
