//! Group commit: one loop per data directory syncs whichever logs have asked since its last round.

#[cfg(all(test, ottla_loom))]
mod loom_models;

use std::future::poll_fn;
use std::sync::Arc;
#[cfg(not(ottla_loom))]
use std::sync::{Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::{fmt, mem};

#[cfg(ottla_loom)]
use loom::sync::{Mutex, MutexGuard};

use crate::{Error, POISONED, PendingSync, Synced};

/// The owner of a log, as the [`Syncer`] sees it. The syncer holds no lock when it calls.
pub trait SyncTarget: Send + Sync {
    /// Locks the log and calls [`Log::begin_sync`](crate::Log::begin_sync).
    fn begin_sync(&self) -> Option<PendingSync>;

    /// Called once for each pending sync. Locks the log, calls
    /// [`Log::end_sync`](crate::Log::end_sync) and wakes those who wait for it; or fails them all.
    fn end_sync(&self, outcome: Result<Synced, Error>);
}

/// The queue of logs that wait for a sync. It holds each log at most once. Cheap to clone.
///
/// One thread or task drives it:
///
/// ```
/// # async fn drive(syncer: ottla_storage::Syncer) {
/// while let Some(round) = syncer.next_round().await {
///     round.sync().publish();
/// }
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Syncer(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    targets: Vec<Arc<dyn SyncTarget>>,
    driver: Option<Waker>,
    closed: bool,
}

impl Syncer {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    /// Queues a log whose [`request_sync`](crate::Log::request_sync) returned true.
    ///
    /// Returns false if the syncer is closed. The log will then not be synced.
    pub fn enqueue(&self, target: Arc<dyn SyncTarget>) -> bool {
        let mut queue = self.queue();
        if queue.closed {
            return false;
        }
        queue.targets.push(target);
        wake_driver(queue);
        true
    }

    /// Refuses further logs. Those already queued still get their round.
    pub fn close(&self) {
        let mut queue = self.queue();
        queue.closed = true;
        wake_driver(queue);
    }

    /// Waits for queued logs and begins a sync of each. `None` once closed and drained.
    ///
    /// It needs no runtime, and dropping the future loses nothing. Only one caller may wait.
    pub async fn next_round(&self) -> Option<SyncRound> {
        loop {
            let targets = poll_fn(|context| self.poll_targets(context.waker())).await?;
            let begin = |target: Arc<dyn SyncTarget>| Some((target.begin_sync()?, target));
            let (syncs, targets): (Vec<_>, _) = targets.into_iter().filter_map(begin).unzip();
            if !syncs.is_empty() {
                return Some(SyncRound { syncs, targets });
            }
        }
    }

    fn poll_targets(&self, waker: &Waker) -> Poll<Option<Vec<Arc<dyn SyncTarget>>>> {
        let mut queue = self.queue();
        if !queue.targets.is_empty() {
            Poll::Ready(Some(mem::take(&mut queue.targets)))
        } else if queue.closed {
            Poll::Ready(None)
        } else {
            queue.driver = Some(waker.clone());
            Poll::Pending
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().expect(POISONED)
    }
}

fn wake_driver(mut queue: MutexGuard<'_, Queue>) {
    let driver = queue.driver.take();
    drop(queue);
    if let Some(driver) = driver {
        driver.wake();
    }
}

/// The logs that are synced together.
#[must_use = "the logs' waiters hang unless the round is synced and published"]
pub struct SyncRound {
    syncs: Vec<PendingSync>,
    targets: Vec<Arc<dyn SyncTarget>>,
}

impl SyncRound {
    /// Syncs all the logs: through their data directory's journal, unless there is only one.
    /// Blocks, and takes no log's lock.
    pub fn sync(self) -> SyncedRound {
        let covered = match &self.syncs[..] {
            [only] if !only.needs_syncfs() => vec![false],
            all => all[0].data_dir().journal().cover(all[0].data_dir(), all),
        };
        let others = || self.syncs.iter().zip(&covered).filter(|&(_, &is_covered)| !is_covered);
        let dirty_files = || others().flat_map(|(pending, _)| pending.dirty_files());
        if dirty_files().nth(1).is_some() {
            // The device then works on all of them while we wait for the first.
            dirty_files().for_each(|file| file.start_writeback());
        }
        let sync = |(pending, is_covered): (PendingSync, bool)| match is_covered {
            true => Ok(pending.into_synced()),
            false => pending.sync(),
        };
        let outcomes = self.syncs.into_iter().zip(covered).map(sync).collect();
        SyncedRound { outcomes, targets: self.targets }
    }
}

/// A round whose outcomes are not yet known to its logs.
#[must_use = "the logs' waiters hang unless the round is published"]
pub struct SyncedRound {
    outcomes: Vec<Result<Synced, Error>>,
    targets: Vec<Arc<dyn SyncTarget>>,
}

impl SyncedRound {
    /// Hands each target its outcome.
    pub fn publish(self) {
        for (target, outcome) in self.targets.into_iter().zip(self.outcomes) {
            target.end_sync(outcome);
        }
    }
}

impl fmt::Debug for Syncer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Syncer").finish_non_exhaustive()
    }
}

impl fmt::Debug for SyncRound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SyncRound").field(&self.syncs).finish()
    }
}

impl fmt::Debug for SyncedRound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SyncedRound").field(&self.outcomes).finish()
    }
}
