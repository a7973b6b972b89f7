//! The seeded chance, the wall clock and the pools of a simulated host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use super::loss::Losses;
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
    /// By how the names of the pools begin. See [`Host::set_job_time`](super::Host::set_job_time).
    pub(super) job_times: Arc<Lock<BTreeMap<String, Duration>>>,
    /// Likewise. See [`Host::hold_jobs`](super::Host::hold_jobs).
    held_pools: Arc<Lock<BTreeSet<String>>>,
    released: Arc<Notify>,
    pub(super) losses: Losses,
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
        Self {
            random,
            clock,
            job_times: Arc::new(Lock::new(BTreeMap::new())),
            held_pools: Arc::new(Lock::new(BTreeSet::new())),
            released: Arc::default(),
            losses: Losses::new(),
        }
    }

    pub(super) fn hold_jobs(&self, pool: &str, is_held: bool) {
        if is_held {
            self.held_pools.lock().insert(pool.to_owned());
        } else if self.held_pools.lock().remove(pool) {
            self.released.notify_waiters();
        }
    }

    pub(super) async fn wait_as_job_of(&self, pool: &str) {
        let time_if_named =
            |(name, time): (&String, &Duration)| pool.starts_with(name).then_some(*time);
        let job_time = self.job_times.lock().iter().filter_map(time_if_named).max();
        if let Some(job_time) = job_time.filter(|time| !time.is_zero()) {
            sleep(job_time).await;
        }
        while self.is_held(pool) {
            self.released.notified().await;
        }
    }

    fn is_held(&self, pool: &str) -> bool {
        self.held_pools.lock().iter().any(|name| pool.starts_with(name))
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
            pool.state.wait_as_job_of(&pool.name).await;
            job();
        });
    }
}
