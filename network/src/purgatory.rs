//! The purgatory: where delayed requests, such as long polls and acks=all, wait. Their deadlines
//! are on a timing wheel with a tick of one millisecond.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::lock::Lock;
use crate::wheel::{TimerKey, Wheel};

/// Where requests wait until something happens or their time is up.
///
/// Each processor of a server has its own, so parking contends with no other thread. A parked
/// request costs a wheel entry, and no task or runtime timer. Clones share one wheel.
#[derive(Clone, Debug)]
#[doc(alias = "DelayedOperationPurgatory")]
pub struct Purgatory(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    origin: Instant,
    timers: Lock<Timers>,
    /// Tells the driver that a deadline lies before `alarm`.
    earlier_deadline: Notify,
}

#[derive(Debug)]
struct Timers {
    wheel: Wheel<Waker>,
    /// The tick at which the driver will next look, if it will.
    alarm: Option<u64>,
}

impl Purgatory {
    /// An empty purgatory. Deadlines pass only while [`Self::drive`] is being polled.
    pub fn new() -> Self {
        Self(Arc::new(Shared {
            origin: Instant::now(),
            timers: Lock::new(Timers { wheel: Wheel::new(), alarm: None }),
            earlier_deadline: Notify::new(),
        }))
    }

    /// Waits for `event` until `deadline`, and gives `None` if the deadline came first.
    ///
    /// An event that is ready wins, however late. Dropping the future cancels the deadline. The
    /// deadline is on tokio's clock, and is rounded up to a millisecond.
    pub async fn park<F: Future>(
        &self,
        deadline: std::time::Instant,
        event: F,
    ) -> Option<F::Output> {
        let wait = Instant::from_std(deadline).saturating_duration_since(self.0.origin);
        // Rounded up, so that nothing expires early.
        let tick = u64::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        tokio::select! {
            biased;
            outcome = event => Some(outcome),
            () = (Deadline { shared: &self.0, tick, key: None }) => None,
        }
    }

    /// Expires deadlines for as long as it is polled. Needs a tokio runtime with time enabled.
    pub async fn drive(&self) -> Infallible {
        let Shared { origin, earlier_deadline, .. } = &*self.0;
        loop {
            let alarm = self.expire(origin.elapsed().as_millis() as u64);
            match alarm.and_then(|tick| origin.checked_add(Duration::from_millis(tick))) {
                // The alarm or an earlier deadline: either way it is time to look again.
                Some(alarm) => drop(timeout_at(alarm, earlier_deadline.notified()).await),
                None => earlier_deadline.notified().await,
            }
        }
    }

    /// Wakes what is due at `now`, and returns the next alarm.
    fn expire(&self, now: u64) -> Option<u64> {
        let mut timers = self.0.timers.lock();
        let due: Vec<Waker> = std::iter::from_fn(|| timers.wheel.pop_expired(now)).collect();
        let alarm = timers.wheel.next_wake();
        timers.alarm = alarm;
        drop(timers);
        due.into_iter().for_each(Waker::wake);
        alarm
    }
}

impl Default for Purgatory {
    fn default() -> Self {
        Self::new()
    }
}

/// Resolves once the driver has taken its timer off the wheel.
struct Deadline<'a> {
    shared: &'a Shared,
    tick: u64,
    key: Option<TimerKey>,
}

impl Future for Deadline<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let shared = self.shared;
        let mut timers = shared.timers.lock();
        if let Some(key) = self.key {
            let Some(waker) = timers.wheel.get_mut(key) else { return Poll::Ready(()) };
            waker.clone_from(cx.waker());
            return Poll::Pending;
        }
        self.key = Some(timers.wheel.insert(self.tick, cx.waker().clone()));
        if timers.alarm.is_none_or(|alarm| self.tick < alarm) {
            timers.alarm = Some(self.tick);
            drop(timers);
            shared.earlier_deadline.notify_one();
        }
        Poll::Pending
    }
}

impl Drop for Deadline<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let _dropped_unlocked = self.shared.timers.lock().wheel.remove(key);
        }
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    fn driven() -> Purgatory {
        let purgatory = Purgatory::new();
        let driver = purgatory.clone();
        tokio::spawn(async move { driver.drive().await });
        purgatory
    }

    fn in_ms(ms: u64) -> std::time::Instant {
        (Instant::now() + Duration::from_millis(ms)).into_std()
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_wait_expires_on_time_beside_a_long_one() {
        let (purgatory, start) = (driven(), Instant::now());
        let long = async {
            assert_eq!(purgatory.park(in_ms(60_000), pending::<()>()).await, None);
            start.elapsed().as_millis()
        };
        let short = async {
            tokio::time::sleep(Duration::from_millis(10)).await;
            assert_eq!(purgatory.park(in_ms(500), pending::<()>()).await, None);
            start.elapsed().as_millis()
        };
        assert_eq!(tokio::join!(long, short), (60_000, 510));
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_ends_the_wait_and_leaves_no_timer() {
        let purgatory = driven();
        let event = tokio::time::sleep(Duration::from_millis(5));
        assert_eq!(purgatory.park(in_ms(500), event).await, Some(()));
        assert_eq!(purgatory.0.timers.lock().wheel.next_wake(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_ready_event_beats_a_deadline_that_has_passed() {
        let (purgatory, deadline) = (driven(), in_ms(1));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(purgatory.park(deadline, ready(7)).await, Some(7));
    }
}
