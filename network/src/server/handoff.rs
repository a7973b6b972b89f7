//! Direct handoff: a processor with time to spare sends the replies that its own work has made
//! ready, though their connections belong to other processors.
//!
//! Waking a sleeping thread takes longer than answering a parked request does. So when one
//! connection's turn wakes another that only waits to reply, the same thread gives that one a turn.
//! No request starts in such a turn: handlers run on their own processor.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::CloseReason;
use crate::lock::Lock;

/// Of the connections that one request wakes, the rest are served by their own processors, side by
/// side.
const MAX_HANDOFFS: usize = 4;
/// A processor has time to spare while its work has exceeded its idle time by less than this.
const SPARE_BELOW: Duration = Duration::from_micros(500);
/// More than this is forgotten, so that a processor soon counts as idle again.
const MAX_EXCESS: Duration = Duration::from_millis(10);

thread_local! {
    /// Set only during a turn that takes handoffs. A waker has no other way to learn its caller.
    static TURN: RefCell<Option<Turn>> = const { RefCell::new(None) };
}

struct Turn {
    server: ServerId,
    woken: Vec<Arc<Task>>,
}

/// Handoffs stay within a server, since servers have threads of their own to be kept apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ServerId(pub(super) usize);

/// A connection's future, which any processor of its server can poll. It is that future's waker.
pub(super) struct Task {
    server: ServerId,
    /// Schedules it on its own processor.
    home: Waker,
    state: Lock<State>,
    awaits_replies: AtomicBool,
    is_handed_off: AtomicBool,
}

enum State {
    Idle(BoxFuture<'static, CloseReason>),
    /// `is_wanted` once its own processor has found it so, and needs another wake.
    Polled {
        is_wanted: bool,
    },
    /// It ended on another processor.
    Ended(CloseReason),
    Dropped,
}

/// Whether one processor works for less than half of its time. Pure: the caller supplies the time.
#[derive(Default)]
pub(super) struct Load {
    /// Work that no idle time has made up for.
    excess: Duration,
    idle_since: Option<Instant>,
}

impl Load {
    fn has_time_to_spare(&mut self, now: Instant) -> bool {
        let idle = self.idle_since.take().map_or(Duration::ZERO, |since| now - since);
        self.excess = self.excess.saturating_sub(idle);
        self.excess < SPARE_BELOW
    }

    fn note_turn(&mut self, start: Instant, end: Instant) {
        self.excess = MAX_EXCESS.min(self.excess + (end - start));
        self.idle_since = Some(end);
    }
}

impl Task {
    /// `home` wakes the caller of [`Self::run`].
    pub(super) fn new(server: ServerId, home: Waker) -> Arc<Self> {
        Arc::new(Self {
            server,
            home,
            state: Lock::new(State::Dropped),
            awaits_replies: AtomicBool::new(false),
            is_handed_off: AtomicBool::new(false),
        })
    }

    /// Runs `future` to its end, on the processor whose `load` that is.
    pub(super) async fn run(
        self: Arc<Self>,
        future: BoxFuture<'static, CloseReason>,
        load: &Lock<Load>,
    ) -> CloseReason {
        *self.state.lock() = State::Idle(future);
        let (owner, waker) = (Owner(&self), Waker::from(self.clone()));
        poll_fn(|_| {
            let start = Instant::now();
            let has_time = load.lock().has_time_to_spare(start);
            let turn = has_time.then(|| TurnGuard::begin(self.server));
            let poll = owner.poll(&waker);
            run_woken();
            drop(turn);
            load.lock().note_turn(start, Instant::now());
            poll
        })
        .await
    }

    /// Says whether the next poll would only go on with replies. Only then is it handed off.
    pub(super) fn set_awaits_replies(&self, awaits_replies: bool) {
        self.awaits_replies.store(awaits_replies, Ordering::Relaxed);
    }

    /// Ready on its own processor. Any other leaves the rest of the turn to that one.
    pub(super) fn poll_home(&self) -> Poll<()> {
        if self.is_handed_off.load(Ordering::Relaxed) {
            self.home.wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn poll_handed_off(self: Arc<Self>) {
        let mut state = self.state.lock();
        let mut future = match mem::replace(&mut *state, State::Polled { is_wanted: false }) {
            State::Idle(future) if self.awaits_replies.load(Ordering::Relaxed) => future,
            other => {
                *state = other;
                drop(state);
                return self.home.wake_by_ref();
            }
        };
        drop(state);
        self.is_handed_off.store(true, Ordering::Relaxed);
        let poll = future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.clone())));
        self.is_handed_off.store(false, Ordering::Relaxed);

        let mut state = self.state.lock();
        let State::Polled { is_wanted } = *state else { return };
        let needs_home = is_wanted || poll.is_ready();
        *state = match poll {
            Poll::Ready(reason) => State::Ended(reason),
            Poll::Pending => State::Idle(future),
        };
        drop(state);
        if needs_home {
            self.home.wake_by_ref();
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let hand_off = |turn: &RefCell<Option<Turn>>| {
            let mut turn = turn.borrow_mut();
            let has_room =
                |it: &&mut Turn| it.server == self.server && it.woken.len() < MAX_HANDOFFS;
            turn.as_mut().filter(has_room).map(|turn| turn.woken.push(self.clone())).is_some()
        };
        if !(self.awaits_replies.load(Ordering::Relaxed) && TURN.try_with(hand_off) == Ok(true)) {
            self.home.wake_by_ref();
        }
    }
}

/// Gives a turn to the connections that the present turn has woken so far. Call it before whatever
/// they should not wait for.
pub(super) fn run_woken() {
    // Taken out meanwhile, so that what they wake in turn goes to its own processor.
    let taken = TURN.with_borrow_mut(|turn| turn.take_if(|turn| !turn.woken.is_empty()));
    if let Some(mut turn) = taken {
        turn.woken.drain(..).for_each(Task::poll_handed_off);
        TURN.set(Some(turn));
    }
}

/// The task as its own processor has it. Dropping this drops the future, which holds the task.
struct Owner<'a>(&'a Task);

impl Owner<'_> {
    fn poll(&self, waker: &Waker) -> Poll<CloseReason> {
        let before = mem::replace(&mut *self.0.state.lock(), State::Polled { is_wanted: true });
        match before {
            State::Idle(mut future) => {
                let poll = future.as_mut().poll(&mut Context::from_waker(waker));
                *self.0.state.lock() = State::Idle(future);
                poll
            }
            State::Ended(reason) => Poll::Ready(reason),
            State::Polled { .. } | State::Dropped => Poll::Pending,
        }
    }
}

impl Drop for Owner<'_> {
    fn drop(&mut self) {
        let _dropped_unlocked = mem::replace(&mut *self.0.state.lock(), State::Dropped);
    }
}

/// Ends the turn even if a handler panics.
struct TurnGuard;

impl TurnGuard {
    fn begin(server: ServerId) -> Self {
        TURN.set(Some(Turn { server, woken: Vec::new() }));
        Self
    }
}

impl Drop for TurnGuard {
    fn drop(&mut self) {
        for task in TURN.take().into_iter().flat_map(|turn| turn.woken) {
            task.home.wake_by_ref();
        }
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use super::*;

    /// Whether it has time to spare after a second of such turns and pauses, in microseconds.
    fn settles(load: &mut Load, now: &mut Instant, work: u64, pause: u64) -> bool {
        for _ in 0..1_000_000 / (work + pause) {
            load.has_time_to_spare(*now);
            load.note_turn(*now, *now + Duration::from_micros(work));
            *now += Duration::from_micros(work + pause);
        }
        load.has_time_to_spare(*now)
    }

    #[test]
    fn a_processor_takes_handoffs_only_while_it_is_mostly_idle() {
        let (mut load, mut now) = (Load::default(), Instant::now());
        assert!(settles(&mut load, &mut now, 40, 60));
        assert!(!settles(&mut load, &mut now, 60, 40));
        assert!(settles(&mut load, &mut now, 2000, 3000));
    }
}

#[cfg(all(test, ottla_loom))]
mod loom_models {
    use loom::future::block_on;
    use loom::thread;

    use super::*;

    #[test]
    fn a_wake_that_finds_the_task_handed_off_is_not_lost() {
        loom::model(|| {
            let is_due = Arc::new(Lock::new(false));
            let (mut started, mut other) = (None, None);
            block_on(poll_fn(|cx| {
                let task = started.get_or_insert_with(|| {
                    let (task, is_due) =
                        (Task::new(ServerId(0), cx.waker().clone()), is_due.clone());
                    let future = poll_fn(move |_| match *is_due.lock() {
                        true => Poll::Ready(CloseReason::Idle),
                        false => Poll::Pending,
                    });
                    *task.state.lock() = State::Idle(Box::pin(future));
                    task.set_awaits_replies(true);
                    let handed_off = task.clone();
                    other = Some(thread::spawn(|| handed_off.poll_handed_off()));
                    task
                });
                *is_due.lock() = true;
                mem::ManuallyDrop::new(Owner(task)).poll(Waker::noop())
            }));
            other.unwrap().join().unwrap();
        });
    }
}
