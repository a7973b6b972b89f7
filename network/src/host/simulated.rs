//! The seeded chance, the wall clock and the pools of a simulated host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use tokio::sync::Semaphore;
use tokio::time::sleep;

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
pub(crate) struct SimState {
    random: Arc<Lock<StdRng>>,
    pub(super) clock: SimClock,
    /// By the name of the pool. See [`Host::set_job_time`](super::Host::set_job_time).
    pub(super) job_times: Arc<Lock<BTreeMap<String, Duration>>>,
}

/// The threads of a simulated pool. Each job is a task.
#[derive(Debug)]
pub(super) struct PoolTasks {
    state: SimState,
    name: String,
    threads: Semaphore,
}

impl SimState {
    pub(super) fn new(seed: u64, clock: SimClock) -> Self {
        let random = Arc::new(Lock::new(StdRng::seed_from_u64(seed)));
        Self { random, clock, job_times: Arc::new(Lock::new(BTreeMap::new())) }
    }

    pub(super) fn pool(&self, name: &str, threads: usize) -> PoolTasks {
        let threads = Semaphore::new(threads.min(Semaphore::MAX_PERMITS));
        PoolTasks { state: self.clone(), name: name.to_owned(), threads }
    }

    pub(super) fn fill(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }

    /// How long a job waits for a pool's thread: enough to let jobs and requests overtake it.
    fn job_delay(&self) -> Duration {
        Duration::from_millis(self.random.lock().random_range(0..3))
    }
}

impl PoolTasks {
    pub(super) fn spawn(self: &Arc<Self>, job: Box<dyn FnOnce() + Send>) {
        let (pool, delay) = (self.clone(), self.state.job_delay());
        tokio::spawn(async move {
            sleep(delay).await;
            let _thread = pool.threads.acquire().await;
            let job_time = pool.state.job_times.lock().get(&pool.name).copied();
            if let Some(job_time) = job_time {
                sleep(job_time).await;
            }
            job();
        });
    }
}
