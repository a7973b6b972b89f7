//! Memory that all connections share.
//!
//! A buffer is charged as it grows, so many half-received frames could use up the budget and then
//! each wait for the others. To rule that out, the first in line may overdraw, one account at a
//! time, until its frame is done. Buffers therefore never hold more than the limit plus one frame.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::lock::Lock;

#[derive(Clone, Debug)]
pub(super) struct Budget(Arc<Lock<Ledger>>);

#[derive(Debug)]
struct Ledger {
    limit: usize,
    used: usize,
    overdraft_taken: bool,
    /// Accounts that wait to grow.
    line: BTreeMap<Ticket, Waker>,
    tickets: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    is_stranger: bool,
    number: u64,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        let ledger =
            Ledger { limit, used: 0, overdraft_taken: false, line: BTreeMap::new(), tickets: 0 };
        Self(Arc::new(Lock::new(ledger)))
    }

    pub(super) fn account(&self) -> Account {
        Account { budget: self.clone(), holding: Holding::default() }
    }

    /// Whether it is used up, or somebody waits for it.
    pub(super) fn is_short(&self) -> bool {
        let ledger = self.0.lock();
        ledger.used >= ledger.limit || !ledger.line.is_empty()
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
    ticket: Option<Ticket>,
    has_overdraft: bool,
    is_favoured: bool,
}

impl Account {
    /// Moves to `bytes` if that fits and nobody waits. Never overdraws.
    pub(super) fn try_set(&mut self, bytes: usize) -> bool {
        self.transact(|ledger, holding| {
            let granted = ledger.line.is_empty() && ledger.fits(holding, bytes);
            granted.then_some(bytes)
        })
    }

    /// From now on it goes before those in the line that are not favoured.
    pub(super) fn favour(&mut self) {
        self.holding.is_favoured = true;
    }

    /// Moves to `bytes` when its turn has come.
    pub(super) fn poll_set(&mut self, cx: &Context<'_>, bytes: usize) -> Poll<()> {
        let granted = self.transact(|ledger, holding| {
            let next = Ticket { is_stranger: !holding.is_favoured, number: ledger.tickets };
            let ticket = holding.ticket.unwrap_or(next);
            let is_first = ledger.line.keys().next().is_none_or(|&first| ticket <= first);
            let is_free = bytes <= holding.bytes || holding.has_overdraft;
            if is_free || (is_first && ledger.fits(holding, bytes)) {
                return Some(bytes);
            }
            if is_first && !ledger.overdraft_taken {
                ledger.overdraft_taken = true;
                holding.has_overdraft = true;
                return Some(bytes);
            }
            ledger.tickets += 1;
            holding.ticket = Some(ticket);
            ledger.line.insert(ticket, cx.waker().clone());
            None
        });
        if granted { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gives back what exceeds `bytes`, and keeps any place in the line.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.holding.bytes {
            let ticket = self.holding.ticket.take();
            self.set(bytes);
            self.holding.ticket = ticket;
        }
    }

    /// Moves to `bytes` whether or not it fits, and leaves the line.
    pub(super) fn set(&mut self, bytes: usize) {
        if bytes != self.holding.bytes || self.holding.ticket.is_some() {
            self.transact(|_, _| Some(bytes));
        }
    }

    /// Whether the whole budget is used up.
    pub(super) fn is_exhausted(&self) -> bool {
        let ledger = self.budget.0.lock();
        ledger.used >= ledger.limit
    }

    /// Whether it would be used up even without this account.
    pub(super) fn is_exhausted_by_others(&self) -> bool {
        let ledger = self.budget.0.lock();
        ledger.used - self.holding.bytes >= ledger.limit
    }

    /// Books the size that `decide` grants, if any, and lets the first in line try again.
    fn transact(
        &mut self,
        decide: impl FnOnce(&mut Ledger, &mut Holding) -> Option<usize>,
    ) -> bool {
        let (mut ledger, holding) = (self.budget.0.lock(), &mut self.holding);
        let Some(bytes) = decide(&mut ledger, holding) else { return false };
        ledger.used = ledger.used - holding.bytes + bytes;
        holding.bytes = bytes;
        if let Some(ticket) = holding.ticket.take() {
            ledger.line.remove(&ticket);
        }
        if holding.has_overdraft && (bytes == 0 || ledger.used <= ledger.limit) {
            holding.has_overdraft = false;
            ledger.overdraft_taken = false;
        }
        let first = ledger.line.values().next().cloned();
        drop(ledger);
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

impl Ledger {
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
    fn the_favoured_go_before_strangers_who_came_earlier() {
        let budget = Budget::new(10);
        let [mut filler, mut overdrawn, mut stranger, mut known] =
            [(); 4].map(|()| budget.account());
        assert!(filler.try_set(10) && granted(&mut overdrawn, 1));
        known.favour();
        assert!(!granted(&mut stranger, 9) && !granted(&mut known, 9));
        filler.set(0);
        assert!(!granted(&mut stranger, 9) && granted(&mut known, 9));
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
            let ledger = budget.0.lock();
            assert_eq!((ledger.used, ledger.overdraft_taken, ledger.line.len()), (0, false, 0));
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
