//! Which of a partition's delivered records are done, and so what may be committed. No I/O.

use std::collections::VecDeque;

use crate::fetch::Position;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) stage: Stage,
    /// From the oldest record that is not acknowledged to the newest that was delivered.
    entries: VecDeque<(Position, Mark)>,
    /// The number of the first entry. Numbers are never used twice, so a late token finds nothing.
    first: u64,
    /// How many entries are open.
    open: usize,
    /// Past all that was delivered or stepped over.
    end: Option<Position>,
    /// What the coordinator is known to have.
    pub(super) stored: Option<i64>,
    /// A commit has gone out, and has not been confirmed.
    pub(super) is_in_doubt: bool,
    /// Whether somebody waits for an entry to be settled.
    pub(super) is_watched: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Held,
    /// Nothing more is delivered, but acknowledgements still count.
    Revoking,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Open,
    Acknowledged,
    Dropped,
}

impl Ledger {
    /// Gives the record's number.
    #[inline]
    pub(super) fn deliver(&mut self, record: Position) -> u64 {
        self.entries.push_back((record, Mark::Open));
        self.open += 1;
        self.end = Some(Position { offset: record.offset + 1, ..record });
        self.first + self.entries.len() as u64 - 1
    }

    /// There is nothing for the application between the last record and `end`.
    pub(super) fn reach(&mut self, end: Position) {
        self.end = Some(end);
    }

    /// Gives the record's offset, unless a seek has made it void.
    #[inline]
    pub(super) fn settle(&mut self, number: u64, mark: Mark) -> Option<i64> {
        let (position, old) = self.entries.get_mut(number.checked_sub(self.first)? as usize)?;
        let offset = position.offset;
        *old = mark;
        self.open -= 1;
        while self.entries.pop_front_if(|(_, mark)| *mark == Mark::Acknowledged).is_some() {
            self.first += 1;
        }
        Some(offset)
    }

    /// Forgets what was delivered. Until more is, `end` is what may be committed.
    pub(super) fn restart(&mut self, end: Option<Position>) {
        self.first += self.entries.len() as u64;
        self.entries.clear();
        (self.open, self.end) = (0, end);
    }

    pub(super) fn end(&self) -> Option<Position> {
        self.end
    }

    pub(super) fn committable(&self) -> Option<Position> {
        self.entries.front().map(|(position, _)| *position).or(self.end)
    }

    pub(super) fn uncommitted(&self) -> Option<Position> {
        self.committable()
            .filter(|position| self.is_in_doubt || Some(position.offset) != self.stored)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn has_open(&self) -> bool {
        self.open > 0
    }

    pub(super) fn has_dropped(&self) -> bool {
        self.entries.iter().any(|(_, mark)| *mark == Mark::Dropped)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_the_acknowledged_prefix_is_committable(order in Just(Vec::from_iter(0..12_usize)).prop_shuffle()) {
            let mut ledger = Ledger::default();
            let numbers = Vec::from_iter((0..12).map(|n| ledger.deliver(Position::new(n * 3))));
            ledger.reach(Position::new(50));
            for (done, &which) in order.iter().enumerate() {
                ledger.settle(numbers[which], Mark::Acknowledged);
                let oldest_open = order[done + 1..].iter().min().map_or(50, |&n| n as i64 * 3);
                prop_assert_eq!(ledger.committable(), Some(Position::new(oldest_open)));
            }
        }
    }

    #[test]
    fn a_token_from_before_a_seek_settles_nothing() {
        let mut ledger = Ledger::default();
        let old = ledger.deliver(Position::new(7));
        ledger.restart(None);
        ledger.deliver(Position::new(7));
        assert_eq!(ledger.settle(old, Mark::Acknowledged), None);
        assert_eq!(ledger.committable(), Some(Position::new(7)));
    }
}
