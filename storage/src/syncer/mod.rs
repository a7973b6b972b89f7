//! Group commit: each round syncs whichever logs of a data directory have asked since the last began.

#[cfg(all(test, ottla_loom))]
mod loom_models;
mod round;

use std::future::poll_fn;
use std::sync::Arc;
#[cfg(not(ottla_loom))]
use std::sync::{Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::{fmt, mem};

#[cfg(ottla_loom)]
use loom::sync::{Mutex, MutexGuard};

pub use self::round::{SyncRound, SyncedRound, WrittenRound};
use crate::{Error, POISONED, PendingSync, Synced};

/// The owner of a log, as the [`Syncer`] sees it. The syncer holds no lock when it calls.
pub trait SyncTarget: Send + Sync {
    /// Locks the log and calls [`Log::begin_sync`](crate::Log::begin_sync).
    fn begin_sync(&self) -> Option<PendingSync>;

    /// Called once for each pending sync. Locks the log, calls
    /// [`Log::end_sync`](crate::Log::end_sync) and wakes those who wait for it; or fails them all.
    ///
    /// Wakers that it adds to `waiters` are woken once all logs of the round have their outcomes.
    /// A task that waits for several of them then runs once, and not for each.
    fn end_sync(&self, outcome: Result<Synced, Error>, waiters: &mut Vec<Waker>);
}

/// The queue of logs that wait for a sync. It holds each log at most once. Cheap to clone.
///
/// One thread or task drives it, or two, so that a round can begin before the last has ended:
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
    /// The drivers that wait, each with its ticket. The last is the first to be woken.
    drivers: Vec<(u64, Waker)>,
    tickets: u64,
    /// Whether one has been woken for `targets`.
    is_driver_woken: bool,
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
        let is_open = queue.push(target);
        wake_driver(queue);
        is_open
    }

    /// Like [`Self::enqueue`], but wakes no driver. The caller must soon either
    /// [take the round](Self::try_next_round) itself, or [wake one](Self::wake).
    pub fn enqueue_quietly(&self, target: Arc<dyn SyncTarget>) -> bool {
        self.queue().push(target)
    }

    /// Wakes a driver if any log waits.
    pub fn wake(&self) {
        wake_driver(self.queue());
    }

    /// Refuses further logs. Those already queued still get their round.
    pub fn close(&self) {
        let mut queue = self.queue();
        queue.closed = true;
        let drivers = mem::take(&mut queue.drivers);
        drop(queue);
        drivers.into_iter().for_each(|(_, driver)| driver.wake());
    }

    /// Waits for queued logs and begins a sync of each. `None` once closed and drained.
    ///
    /// It needs no runtime, and dropping the future loses nothing.
    pub async fn next_round(&self) -> Option<SyncRound> {
        loop {
            let mut wait = Wait { syncer: self, ticket: None };
            let targets = poll_fn(|context| wait.poll(context.waker())).await?;
            if let Some(round) = SyncRound::begin(targets) {
                return Some(round);
            }
        }
    }

    /// Like [`Self::next_round`], but `None` if no log waits.
    pub fn try_next_round(&self) -> Option<SyncRound> {
        let targets = self.queue().take();
        SyncRound::begin(targets)
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().expect(POISONED)
    }
}

impl Queue {
    fn push(&mut self, target: Arc<dyn SyncTarget>) -> bool {
        if !self.closed {
            self.targets.push(target);
        }
        !self.closed
    }

    fn take(&mut self) -> Vec<Arc<dyn SyncTarget>> {
        self.is_driver_woken = false;
        mem::take(&mut self.targets)
    }
}

/// Wakes one driver for all the logs that wait, so that they make one round.
fn wake_driver(mut queue: MutexGuard<'_, Queue>) {
    if queue.targets.is_empty() || queue.is_driver_woken {
        return;
    }
    if let Some((_, driver)) = queue.drivers.pop() {
        queue.is_driver_woken = true;
        drop(queue);
        driver.wake();
    }
}

/// A driver's wait for logs.
struct Wait<'a> {
    syncer: &'a Syncer,
    /// Set while it is among the queue's drivers, or has been woken and not polled since.
    ticket: Option<u64>,
}

impl Wait<'_> {
    fn poll(&mut self, waker: &Waker) -> Poll<Option<Vec<Arc<dyn SyncTarget>>>> {
        let mut queue = self.syncer.queue();
        self.leave(&mut queue);
        if !queue.targets.is_empty() {
            return Poll::Ready(Some(queue.take()));
        }
        if queue.closed {
            return Poll::Ready(None);
        }
        queue.tickets += 1;
        let ticket = *self.ticket.insert(queue.tickets);
        queue.drivers.push((ticket, waker.clone()));
        Poll::Pending
    }

    fn leave(&mut self, queue: &mut Queue) {
        if let Some(ticket) = self.ticket.take() {
            queue.drivers.retain(|&(other, _)| other != ticket);
        }
    }
}

impl Drop for Wait<'_> {
    /// It may have been woken for logs that another driver must now take.
    fn drop(&mut self) {
        if self.ticket.is_some() {
            let mut queue = self.syncer.queue();
            self.leave(&mut queue);
            queue.is_driver_woken = false;
            wake_driver(queue);
        }
    }
}

impl fmt::Debug for Syncer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Syncer").finish_non_exhaustive()
    }
}
