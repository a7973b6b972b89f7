//! The memory pool that all connections share, which Kafka's `queued.max.request.bytes` bounds.
//!
//! A buffer is charged as it grows, so many half-received frames could use up the budget and then
//! each wait for the others. To rule that out, the first waiter may overdraw, one account at a
//! time, until its frame is done. Buffers therefore never hold more than the limit plus one frame.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::lock::Lock;

#[derive(Clone, Debug)]
pub(super) struct Budget(Arc<Lock<BudgetState>>);

#[derive(Debug)]
struct BudgetState {
    limit: usize,
    used: usize,
    overdraft_taken: bool,
    /// Accounts that wait to grow.
    waiters: BTreeMap<QueuePosition, Waker>,
    next_position: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct QueuePosition {
    is_low_priority: bool,
    number: u64,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        let state = BudgetState {
            limit,
            used: 0,
            overdraft_taken: false,
            waiters: BTreeMap::new(),
            next_position: 0,
        };
        Self(Arc::new(Lock::new(state)))
    }

    pub(super) fn account(&self) -> Account {
        Account { budget: self.clone(), holding: Holding::default() }
    }

    /// Whether it is used up, or somebody waits for it.
    pub(super) fn is_short(&self) -> bool {
        let state = self.0.lock();
        state.used >= state.limit || !state.waiters.is_empty()
    }
}

/// What one buffer holds of a [`Budget`]. Dropping it gives everything back.
#[derive(Debug)]
pub(super) struct Account {
    budget: Budget,
    holding: Holding,
}

#[derive(Debug, Default)]
struct Holding {
    bytes: usize,
    position: Option<QueuePosition>,
    has_overdraft: bool,
    has_priority: bool,
}

impl Account {
    /// Moves to `bytes` if that fits and nobody waits. Never overdraws.
    pub(super) fn try_set(&mut self, bytes: usize) -> bool {
        self.transact(|state, holding| {
            let granted = state.waiters.is_empty() && state.fits(holding, bytes);
            granted.then_some(bytes)
        })
    }

    /// From now on this account goes before the waiters that have no priority. A connection gets it
    /// with its first request, so that a flood of new ones cannot starve those that are being
    /// served.
    pub(super) fn prioritize(&mut self) {
        self.holding.has_priority = true;
    }

    /// Moves to `bytes` when its turn has come.
    pub(super) fn poll_set(&mut self, cx: &Context<'_>, bytes: usize) -> Poll<()> {
        let granted = self.transact(|state, holding| {
            let next = QueuePosition {
                is_low_priority: !holding.has_priority,
                number: state.next_position,
            };
            let position = holding.position.unwrap_or(next);
            let is_first = state.waiters.keys().next().is_none_or(|&first| position <= first);
            let is_free = bytes <= holding.bytes || holding.has_overdraft;
            if is_free || (is_first && state.fits(holding, bytes)) {
                return Some(bytes);
            }
            if is_first && !state.overdraft_taken {
                state.overdraft_taken = true;
                holding.has_overdraft = true;
                return Some(bytes);
            }
            state.next_position += 1;
            holding.position = Some(position);
            state.waiters.insert(position, cx.waker().clone());
            None
        });
        if granted { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gives back what exceeds `bytes`, and keeps any place in the queue.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.holding.bytes {
            let position = self.holding.position.take();
            self.set(bytes);
            self.holding.position = position;
        }
    }

    /// Moves to `bytes` whether or not it fits, and leaves the queue.
    pub(super) fn set(&mut self, bytes: usize) {
        if bytes != self.holding.bytes || self.holding.position.is_some() {
            self.transact(|_, _| Some(bytes));
        }
    }

    /// Whether the whole budget is used up.
    pub(super) fn is_exhausted(&self) -> bool {
        let state = self.budget.0.lock();
        state.used >= state.limit
    }

    /// Whether it would be used up even without this account.
    pub(super) fn is_exhausted_by_others(&self) -> bool {
        let state = self.budget.0.lock();
        state.used - self.holding.bytes >= state.limit
    }

    /// Books the size that `decide` grants, if any, and lets the first waiter try again.
    fn transact(
        &mut self,
        decide: impl FnOnce(&mut BudgetState, &mut Holding) -> Option<usize>,
    ) -> bool {
        let (mut state, holding) = (self.budget.0.lock(), &mut self.holding);
        let Some(bytes) = decide(&mut state, holding) else { return false };
        state.used = state.used - holding.bytes + bytes;
        holding.bytes = bytes;
        if let Some(position) = holding.position.take() {
            state.waiters.remove(&position);
        }
        if holding.has_overdraft && (bytes == 0 || state.used <= state.limit) {
            holding.has_overdraft = false;
            state.overdraft_taken = false;
        }
        let first = state.waiters.values().next().cloned();
        drop(state);
        if let Some(first) = first {
            first.wake();
        }
        true
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl BudgetState {
    fn fits(&self, holding: &Holding, bytes: usize) -> bool {
        self.used - holding.bytes + bytes <= self.limit
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use super::*;

    fn granted(account: &mut Account, bytes: usize) -> bool {
        account.poll_set(&Context::from_waker(Waker::noop()), bytes).is_ready()
    }

    #[test]
    fn a_small_request_does_not_overtake_a_large_one_that_waits() {
        let budget = Budget::new(10);
        let [mut filler, mut overdrawn, mut large, mut small] = [(); 4].map(|()| budget.account());
        assert!(filler.try_set(8) && granted(&mut overdrawn, 5));
        assert!(!granted(&mut large, 9));
        filler.set(0);
        assert!(!small.try_set(1) && !granted(&mut small, 1));
        drop(overdrawn);
        assert!(granted(&mut large, 9) && granted(&mut small, 1));
    }

    #[test]
    fn accounts_with_priority_go_before_those_that_came_earlier() {
        let budget = Budget::new(10);
        let [mut filler, mut overdrawn, mut unserved, mut known] =
            [(); 4].map(|()| budget.account());
        assert!(filler.try_set(10) && granted(&mut overdrawn, 1));
        known.prioritize();
        assert!(!granted(&mut unserved, 9) && !granted(&mut known, 9));
        filler.set(0);
        assert!(!granted(&mut unserved, 9) && granted(&mut known, 9));
    }

    #[test]
    fn shrinking_does_not_pass_the_overdraft_on_while_the_budget_is_still_exceeded() {
        let budget = Budget::new(10);
        let [mut filler, mut first, mut second] = [(); 3].map(|()| budget.account());
        assert!(filler.try_set(10) && granted(&mut first, 8));
        first.shrink_to(2);
        assert!(!granted(&mut second, 8));
    }
}

#[cfg(all(test, ottla_loom))]
mod loom_models {
    use std::future::poll_fn;

    use loom::future::block_on;
    use loom::thread;

    use super::*;

    fn grow(account: &mut Account, bytes: usize) {
        block_on(poll_fn(|cx| account.poll_set(cx, bytes)));
    }

    #[test]
    fn half_received_frames_all_finish_within_the_limit_plus_one_frame() {
        const LIMIT: usize = 2;
        const FRAME: usize = 5;
        loom::model(|| {
            let budget = Budget::new(LIMIT);
            let mut accounts = [(); 2].map(|()| budget.account());
            assert!(accounts.iter_mut().all(|account| account.try_set(1)));
            let readers = accounts.map(|mut account| {
                let budget = budget.clone();
                thread::spawn(move || {
                    grow(&mut account, 3);
                    grow(&mut account, FRAME);
                    assert!(budget.0.lock().used <= LIMIT + FRAME);
                })
            });
            readers.into_iter().for_each(|reader| reader.join().unwrap());
            let state = budget.0.lock();
            assert_eq!((state.used, state.overdraft_taken, state.waiters.len()), (0, false, 0));
        });
    }

    #[test]
    fn a_waiter_that_gives_up_passes_its_turn_on() {
        loom::model(|| {
            let budget = Budget::new(1);
            let [mut overdrawn, mut quitter, mut patient] = [(); 3].map(|()| budget.account());
            grow(&mut overdrawn, 2);
            assert!(quitter.poll_set(&Context::from_waker(Waker::noop()), 1).is_pending());
            let others = [thread::spawn(|| drop(overdrawn)), thread::spawn(|| drop(quitter))];
            grow(&mut patient, 1);
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(budget.0.lock().used, 1);
        });
    }
}
