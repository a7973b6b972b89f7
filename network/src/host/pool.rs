//! Threads for work that can block or burn CPU, behind a bounded queue.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, oneshot};

use super::{Host, Kind};

/// A thread ends when it has had no job for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Threads that run jobs in the order of their arrival. Clones share them.
///
/// A thread starts only when a job finds none free, and ends when it has long been idle, so a pool
/// that is not used costs no thread. All end once the last clone is dropped and the queued jobs
/// have run.
#[derive(Clone, Debug)]
pub struct Pool {
    workers: Workers,
    /// One permit for each job that is queued or running. This bounds the workers' own queue.
    room: Arc<Semaphore>,
    capacity: u32,
}

#[derive(Clone, Debug)]
enum Workers {
    Threads(Arc<BlockingThreads>),
    #[cfg(feature = "sim")]
    Tasks(Arc<super::simulated::PoolTasks>),
}

/// A runtime that is never driven. Only its threads for blocking work are used.
#[derive(Debug)]
struct BlockingThreads(Option<Runtime>);

impl Pool {
    pub(super) fn start(
        host: &Host,
        name: &str,
        threads: usize,
        queue_len: usize,
    ) -> io::Result<Self> {
        let workers = match &host.0 {
            Kind::Real => Workers::Threads(Arc::new(BlockingThreads::new(name, threads)?)),
            #[cfg(feature = "sim")]
            Kind::Simulated(state) => Workers::Tasks(Arc::new(state.pool(name, threads))),
        };
        let capacity = threads.saturating_add(queue_len).min(1 << 24);
        Ok(Self { workers, room: Arc::new(Semaphore::new(capacity)), capacity: capacity as u32 })
    }

    /// Runs `job` on one of the threads, first waiting in line if the queue is full.
    ///
    /// If this future is dropped, the job runs either to its end or not at all.
    ///
    /// # Panics
    /// If the job does, or if the pool has no thread and the system refuses to start one.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.room.clone().acquire_owned().await.expect("the queue is never closed");
        let (done, outcome) = oneshot::channel();
        // Boxed, so that the workers' code is compiled once and not for each kind of job.
        let job: Box<dyn FnOnce() + Send> = Box::new(move || {
            // A caller that has gone away has no use for the outcome.
            drop(done.send(panic::catch_unwind(AssertUnwindSafe(job))));
            drop(permit);
        });
        match &self.workers {
            Workers::Threads(threads) => threads.spawn(job),
            #[cfg(feature = "sim")]
            Workers::Tasks(tasks) => tasks.spawn(job),
        }
        let outcome = outcome.await.expect("every queued job is run");
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    /// Waits until every job that was queued before this call has ended, awaited or not.
    /// Later jobs wait meanwhile.
    pub async fn drain(&self) {
        drop(self.room.acquire_many(self.capacity).await.expect("the queue is never closed"));
    }
}

impl BlockingThreads {
    fn new(name: &str, threads: usize) -> io::Result<Self> {
        let (name, started) = (name.to_owned(), AtomicUsize::new(0));
        let next_name =
            move || format!("{name}-{}", started.fetch_add(1, Ordering::Relaxed) % threads);
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(threads)
            .thread_keep_alive(IDLE_TIMEOUT)
            .thread_name_fn(next_name)
            .build()?;
        Ok(Self(Some(runtime)))
    }

    fn spawn(self: &Arc<Self>, job: Box<dyn FnOnce() + Send>) {
        // A runtime that ends drops its queued jobs, so each job keeps it alive.
        let threads = self.clone();
        self.0.as_ref().expect("only a drop takes the runtime").spawn_blocking(move || {
            job();
            drop(threads);
        });
    }
}

/// A plain drop would wait for the threads, which tokio refuses inside another runtime.
impl Drop for BlockingThreads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[tokio::test]
    async fn jobs_run_side_by_side() {
        let pool = Host::real().pool("test", 2, 0).unwrap();
        let barrier = Arc::new(Barrier::new(2));
        let meet = |barrier: Arc<Barrier>| pool.run(move || barrier.wait().is_leader());
        let (a, b) = tokio::join!(meet(barrier.clone()), meet(barrier));
        assert_ne!(a, b);
    }

    #[tokio::test]
    async fn draining_waits_for_a_job_whose_caller_left() {
        let pool = Host::real().pool("test", 1, 4).unwrap();
        let ran = Arc::new(AtomicBool::new(false));
        let ((started, has_started), (release, released)) = (oneshot::channel(), mpsc::channel());
        let flag = ran.clone();
        let job = pool.run(move || {
            started.send(()).unwrap();
            released.recv().unwrap();
            flag.store(true, Ordering::SeqCst);
        });
        tokio::select! {
            () = job => panic!("the job was not released"),
            _ = has_started => {}
        }
        let drained = async {
            pool.drain().await;
            ran.load(Ordering::SeqCst)
        };
        assert!(tokio::join!(biased; drained, async { release.send(()).unwrap() }).0);
    }

    #[tokio::test]
    async fn a_queued_job_outlives_the_pool() {
        let pool = Host::real().pool("test", 1, 1).unwrap();
        let ((release, released), (ran, has_run)) = (mpsc::channel(), oneshot::channel());
        let first = pool.run(move || released.recv().unwrap());
        let second = pool.run(move || ran.send(()).unwrap());
        tokio::select! {
            biased;
            _ = async { tokio::join!(biased; first, second) } => panic!("no job was released"),
            () = async {} => {}
        }
        drop(pool);
        release.send(()).unwrap();
        has_run.await.unwrap();
    }

    #[tokio::test]
    #[should_panic = "from the job"]
    async fn a_panic_reaches_the_caller() {
        Host::real().pool("test", 1, 1).unwrap().run(|| panic!("from the job")).await
    }
}
