//! Tasks that wait for a position to reach a threshold.
//!
//! The list holds the position itself, so checking it and registering are one step under one lock,
//! and no advance can fall between the two. Wakers run after the lock is released.

use std::collections::BTreeMap;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::lock::Lock;

/// A position that only rises, such as the end of a log, and the tasks that wait for it.
///
/// Clones share one list. It holds one entry per [`Watch`] that is being awaited, and no more.
#[derive(Clone, Debug)]
pub struct WaitList(Arc<Lock<State>>);

#[derive(Debug)]
struct State {
    position: i64,
    closed: bool,
    /// By threshold, then by arrival.
    waiters: BTreeMap<(i64, u64), Waker>,
    arrivals: u64,
}

impl WaitList {
    /// An open list that stands at `position`.
    pub fn new(position: i64) -> Self {
        let state = State { position, closed: false, waiters: BTreeMap::new(), arrivals: 0 };
        Self(Arc::new(Lock::new(state)))
    }

    /// Resolves once the position is at least `threshold`, or the list has closed short of it.
    pub fn watch(&self, threshold: i64) -> Watch {
        Watch { list: self.clone(), threshold, arrival: None }
    }

    /// Raises the position and wakes those whose threshold it has reached.
    ///
    /// Does nothing if the position is higher already or the list is closed, so callers may race.
    pub fn advance(&self, position: i64) {
        let mut reached = Vec::new();
        self.advance_quietly(position, &mut reached);
        reached.into_iter().for_each(Waker::wake);
    }

    /// Like [`Self::advance`], but leaves the waking to the caller. One that advances many lists
    /// can so wake each task once, when all that it waits for is ready.
    pub fn advance_quietly(&self, position: i64, reached: &mut Vec<Waker>) {
        let mut state = self.0.lock();
        if state.closed || position <= state.position {
            return;
        }
        state.position = position;
        while let Some(waiter) = state.waiters.first_entry().filter(|w| w.key().0 <= position) {
            reached.push(waiter.remove());
        }
    }

    /// Wakes all who wait, though nothing was reached. A [`Watch`] just goes on waiting, but a
    /// [`WatchSet`](crate::WatchSet) reports it.
    pub fn nudge(&self) {
        let waiters = mem::take(&mut self.0.lock().waiters);
        waiters.into_values().for_each(Waker::wake);
    }

    /// Fixes the position for good, and fails every watch of a threshold beyond it.
    pub fn close(&self) {
        self.0.lock().closed = true;
        self.nudge();
    }
}

/// Waits for a [`WaitList`] to reach a threshold. Dropping it takes it off the list.
#[derive(Debug)]
#[must_use = "a watch does nothing until it is awaited"]
pub struct Watch {
    list: WaitList,
    threshold: i64,
    /// Set while this may be on the list.
    arrival: Option<u64>,
}

impl Future for Watch {
    type Output = Result<(), Closed>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { list, threshold, arrival } = self.get_mut();
        let mut state = list.0.lock();
        let outcome = if state.position >= *threshold {
            Ok(())
        } else if state.closed {
            Err(Closed)
        } else {
            let arrival = *arrival.get_or_insert_with(|| {
                state.arrivals += 1;
                state.arrivals
            });
            state.waiters.insert((*threshold, arrival), cx.waker().clone());
            return Poll::Pending;
        };
        // Whoever decided the outcome also took the entry off the list.
        *arrival = None;
        Poll::Ready(outcome)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(arrival) = self.arrival {
            let _dropped_unlocked = self.list.0.lock().waiters.remove(&(self.threshold, arrival));
        }
    }
}

/// A [`WaitList`] was closed before it reached the threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the wait list closed before it reached the threshold")]
pub struct Closed;

#[cfg(test)]
fn poll_once(watch: &mut Watch) -> Poll<Result<(), Closed>> {
    Pin::new(watch).poll(&mut Context::from_waker(Waker::noop()))
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_advance_releases_only_the_thresholds_that_it_reaches() {
        let list = WaitList::new(0);
        let (mut near, mut far) = (list.watch(5), list.watch(6));
        assert!(poll_once(&mut near).is_pending() && poll_once(&mut far).is_pending());
        list.advance(5);
        assert_eq!(list.0.lock().waiters.len(), 1);
        assert_eq!(poll_once(&mut near), Poll::Ready(Ok(())));
        assert!(poll_once(&mut far).is_pending());
    }

    #[test]
    fn closing_keeps_what_was_reached_and_fails_the_rest_for_good() {
        let list = WaitList::new(0);
        list.advance(5);
        list.close();
        list.advance(9);
        assert_eq!(poll_once(&mut list.watch(5)), Poll::Ready(Ok(())));
        assert_eq!(poll_once(&mut list.watch(6)), Poll::Ready(Err(Closed)));
    }
}

#[cfg(all(test, ottla_loom))]
mod loom_models {
    use loom::future::block_on;
    use loom::thread;

    use super::*;

    #[test]
    fn racing_advances_wake_the_waiter_and_never_move_back() {
        loom::model(|| {
            let list = WaitList::new(0);
            let racers = [1, 2].map(|position| {
                let list = list.clone();
                thread::spawn(move || list.advance(position))
            });
            assert_eq!(block_on(list.watch(2)), Ok(()));
            racers.into_iter().for_each(|racer| racer.join().unwrap());
            assert_eq!(list.0.lock().position, 2);
        });
    }

    #[test]
    fn a_waiter_that_races_a_close_is_always_answered() {
        loom::model(|| {
            let list = WaitList::new(0);
            let closer = list.clone();
            let closer = thread::spawn(move || closer.close());
            assert_eq!(block_on(list.watch(1)), Err(Closed));
            closer.join().unwrap();
        });
    }

    #[test]
    fn a_dropped_waiter_leaves_nothing_behind_and_takes_nobody_along() {
        loom::model(|| {
            let list = WaitList::new(0);
            let (mut quitter, mut far, advancer) = (list.watch(1), list.watch(9), list.clone());
            let quitter = thread::spawn(move || {
                let _ = poll_once(&mut quitter);
                assert!(poll_once(&mut far).is_pending());
            });
            let advancer = thread::spawn(move || advancer.advance(1));
            assert_eq!(block_on(list.watch(1)), Ok(()));
            quitter.join().unwrap();
            advancer.join().unwrap();
            assert!(list.0.lock().waiters.is_empty());
        });
    }
}
