//! Which of a partition's delivered records are done, and so what may be committed. No I/O.

use std::collections::VecDeque;

use crate::fetch::Position;

#[derive(Debug, Default)]
pub(super) struct OffsetTracker {
    pub(super) state: OwnershipState,
    /// From the oldest record that is not acknowledged to the newest that was delivered.
    entries: VecDeque<(Position, AckState)>,
    /// The number of the first entry. Numbers are never reused, so an `Ack` from before a seek
    /// finds nothing.
    first: u64,
    /// How many entries are open.
    open: usize,
    /// The position after all that was delivered or skipped.
    end: Option<Position>,
    /// The offset that the coordinator is known to have committed.
    pub(super) committed: Option<i64>,
    /// A commit has gone out, and has not been confirmed.
    pub(super) is_in_doubt: bool,
    /// Whether somebody waits for an entry to be settled.
    pub(super) is_watched: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum OwnershipState {
    #[default]
    Owned,
    /// Nothing more is delivered, but acknowledgements still count.
    Revoking,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AckState {
    Open,
    Acknowledged,
    Dropped,
}

impl OffsetTracker {
    /// Gives the record's number.
    #[inline]
    pub(super) fn deliver(&mut self, record: Position) -> u64 {
        self.entries.push_back((record, AckState::Open));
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
    pub(super) fn settle(&mut self, number: u64, ack_state: AckState) -> Option<i64> {
        let (position, old) = self.entries.get_mut(number.checked_sub(self.first)? as usize)?;
        let offset = position.offset;
        *old = ack_state;
        self.open -= 1;
        while self
            .entries
            .pop_front_if(|(_, ack_state)| *ack_state == AckState::Acknowledged)
            .is_some()
        {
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
            .filter(|position| self.is_in_doubt || Some(position.offset) != self.committed)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn has_open(&self) -> bool {
        self.open > 0
    }

    pub(super) fn has_dropped(&self) -> bool {
        self.entries.iter().any(|(_, ack_state)| *ack_state == AckState::Dropped)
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
            let mut tracker = OffsetTracker::default();
            let numbers = Vec::from_iter((0..12).map(|n| tracker.deliver(Position::new(n * 3))));
            tracker.reach(Position::new(50));
            for (done, &which) in order.iter().enumerate() {
                tracker.settle(numbers[which], AckState::Acknowledged);
                let oldest_open = order[done + 1..].iter().min().map_or(50, |&n| n as i64 * 3);
                prop_assert_eq!(tracker.committable(), Some(Position::new(oldest_open)));
            }
        }
    }

    #[test]
    fn an_ack_from_before_a_seek_settles_nothing() {
        let mut tracker = OffsetTracker::default();
        let old = tracker.deliver(Position::new(7));
        tracker.restart(None);
        tracker.deliver(Position::new(7));
        assert_eq!(tracker.settle(old, AckState::Acknowledged), None);
        assert_eq!(tracker.committable(), Some(Position::new(7)));
    }
}
