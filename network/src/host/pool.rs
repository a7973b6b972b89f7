//! Threads for work that can block or burn CPU, behind a bounded queue.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};

use tokio::sync::{Semaphore, oneshot};

use super::{Host, Kind};
use crate::lock::Lock;

type Job = Box<dyn FnOnce() + Send>;

/// A fixed set of threads. Clones share them, and they end once the last clone is dropped and the
/// queued jobs have run.
#[derive(Clone, Debug)]
pub struct Pool {
    workers: Workers,
    /// One permit per job that is queued or running. This is the bound on the channel below.
    room: Arc<Semaphore>,
    capacity: u32,
}

#[derive(Clone, Debug)]
enum Workers {
    Threads(mpsc::Sender<Job>),
    #[cfg(feature = "sim")]
    Tasks(super::simulated::Dice),
}

impl Pool {
    pub(super) fn start(
        host: &Host,
        name: &str,
        threads: usize,
        queue_len: usize,
    ) -> io::Result<Self> {
        let workers = match &host.0 {
            Kind::Real => Workers::Threads(start_threads(name, threads)?),
            #[cfg(feature = "sim")]
            Kind::Simulated(dice) => Workers::Tasks(dice.clone()),
        };
        let capacity = threads.saturating_add(queue_len).min(1 << 24);
        Ok(Self { workers, room: Arc::new(Semaphore::new(capacity)), capacity: capacity as u32 })
    }

    /// Runs `job` on one of the threads, first waiting in line if the queue is full.
    ///
    /// If this future is dropped, the job runs either to its end or not at all. If the job panics,
    /// so does the caller.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.room.clone().acquire_owned().await.expect("the queue is never closed");
        let (done, outcome) = oneshot::channel();
        let job: Job = Box::new(move || {
            // A caller that has gone away has no use for the outcome.
            drop(done.send(panic::catch_unwind(AssertUnwindSafe(job))));
            drop(permit);
        });
        match &self.workers {
            Workers::Threads(queue) => queue.send(job).expect("the threads outlive the pool"),
            #[cfg(feature = "sim")]
            Workers::Tasks(dice) => {
                let delay = dice.job_delay();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    job();
                });
            }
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

fn start_threads(name: &str, threads: usize) -> io::Result<mpsc::Sender<Job>> {
    let (queue, jobs) = mpsc::channel::<Job>();
    let jobs = Arc::new(Lock::new(jobs));
    for index in 0..threads {
        let jobs = jobs.clone();
        std::thread::Builder::new().name(format!("{name}-{index}")).spawn(move || {
            // A closure, so that the lock is released before the job runs.
            let next = || jobs.lock().recv();
            while let Ok(job) = next() {
                job();
            }
        })?;
    }
    Ok(queue)
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering};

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
    #[should_panic = "from the job"]
    async fn a_panic_reaches_the_caller() {
        Host::real().pool("test", 1, 1).unwrap().run(|| panic!("from the job")).await
    }
}
