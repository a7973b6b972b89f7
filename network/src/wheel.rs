//! A hierarchical timing wheel. Pure: the caller supplies the time, in ticks of its own choosing.
//!
//! A deadline is read as digits in base 64. A timer lies on the level of the highest digit in which
//! its deadline differs from the wheel's time, in the slot that this digit names. When time reaches
//! a slot, its timers either are due or move to a lower level, so each is touched at most once per
//! level, and one that is removed in time (as nearly all are) is never touched at all.

use slab::Slab;

const DIGIT_BITS: u32 = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
/// Enough levels for any `u64`, so that no deadline needs an overflow list.
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;

/// Timers that are inserted and removed in constant time, and expire in deadline order.
#[derive(Debug)]
#[doc(alias = "TimingWheel")]
pub struct Wheel<T> {
    timers: Slab<Timer<T>>,
    levels: Box<[Level; LEVELS]>,
    /// No timer is due before this tick.
    elapsed: u64,
    inserted: u64,
}

/// Names a timer in a [`Wheel`]. Once that timer has expired or been removed, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerKey {
    index: usize,
    serial: u64,
}

#[derive(Debug)]
struct Timer<T> {
    value: T,
    deadline: u64,
    serial: u64,
    place: Place,
    previous: Option<usize>,
    next: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
struct Level {
    /// Bit `n` is set while slot `n` holds a timer.
    occupied: u64,
    heads: [Option<usize>; SLOTS],
}

#[derive(Clone, Copy, Debug, Default)]
struct Place {
    level: usize,
    slot: usize,
}

impl<T> Wheel<T> {
    /// An empty wheel at tick 0.
    pub fn new() -> Self {
        let levels = Box::new([Level { occupied: 0, heads: [None; SLOTS] }; LEVELS]);
        Self { timers: Slab::new(), levels, elapsed: 0, inserted: 0 }
    }

    /// Adds a timer. One whose deadline has passed expires at the next [`Self::pop_expired`].
    pub fn insert(&mut self, deadline: u64, value: T) -> TimerKey {
        self.inserted += 1;
        let index = self.timers.insert(Timer {
            value,
            deadline: deadline.max(self.elapsed),
            serial: self.inserted,
            place: Place::default(),
            previous: None,
            next: None,
        });
        self.link(index);
        TimerKey { index, serial: self.inserted }
    }

    /// The value of a timer that is still running.
    pub fn get_mut(&mut self, key: TimerKey) -> Option<&mut T> {
        let timer = self.timers.get_mut(key.index)?;
        (timer.serial == key.serial).then_some(&mut timer.value)
    }

    /// Cancels a timer, and returns its value if it was still running.
    pub fn remove(&mut self, key: TimerKey) -> Option<T> {
        self.get_mut(key)?;
        self.unlink(key.index);
        Some(self.timers.remove(key.index).value)
    }

    /// Takes out the earliest timer whose deadline is at or before `now`.
    pub fn pop_expired(&mut self, now: u64) -> Option<T> {
        while let Some((place, start)) = self.next_slot().filter(|&(_, start)| start <= now) {
            self.elapsed = start;
            // A slot of a higher level is emptied in one go: its timers' places depend on
            // `elapsed`.
            while let Some(index) = self.levels[place.level].heads[place.slot] {
                self.unlink(index);
                if place.level == 0 {
                    return Some(self.timers.remove(index).value);
                }
                self.link(index);
            }
        }
        self.elapsed = self.elapsed.max(now);
        None
    }

    /// When to call [`Self::pop_expired`] next. Never after the earliest deadline, but possibly
    /// before it, when timers only have to move down a level. `None` if there is no timer.
    pub fn next_wake(&self) -> Option<u64> {
        self.next_slot().map(|(_, start)| start)
    }

    /// The earliest slot that holds a timer, and its first tick.
    fn next_slot(&self) -> Option<(Place, u64)> {
        let level = self.levels.iter().position(|level| level.occupied != 0)?;
        let slot = self.levels[level].occupied.trailing_zeros();
        let shift = level as u32 * DIGIT_BITS;
        let higher_digits = self.elapsed & u64::MAX.checked_shl(shift + DIGIT_BITS).unwrap_or(0);
        Some((Place { level, slot: slot as usize }, higher_digits | u64::from(slot) << shift))
    }

    fn link(&mut self, index: usize) {
        let timer = &mut self.timers[index];
        let level = ((timer.deadline ^ self.elapsed) | 1).ilog2() / DIGIT_BITS;
        let slot = (timer.deadline >> (level * DIGIT_BITS)) as usize % SLOTS;
        timer.place = Place { level: level as usize, slot };

        let level = &mut self.levels[level as usize];
        level.occupied |= 1 << slot;
        timer.previous = None;
        timer.next = level.heads[slot].replace(index);
        if let Some(next) = timer.next {
            self.timers[next].previous = Some(index);
        }
    }

    fn unlink(&mut self, index: usize) {
        let Timer { place, previous, next, .. } = self.timers[index];
        let level = &mut self.levels[place.level];
        match previous {
            Some(previous) => self.timers[previous].next = next,
            None => level.heads[place.slot] = next,
        }
        if let Some(next) = next {
            self.timers[next].previous = previous;
        }
        if level.heads[place.slot].is_none() {
            level.occupied &= !(1 << place.slot);
        }
    }
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_timer_expires_at_its_deadline_and_not_a_tick_before() {
        for deadline in [1, 63, 64, 65, 4095, 4096, 1 << 40, u64::MAX] {
            let mut wheel = Wheel::new();
            wheel.insert(deadline, "timer");
            assert_eq!(wheel.pop_expired(deadline - 1), None);
            assert_eq!(wheel.pop_expired(deadline), Some("timer"));
            assert_eq!(wheel.next_wake(), None);
        }
    }

    #[test]
    fn a_deadline_in_the_past_expires_at_once() {
        let mut wheel = Wheel::new();
        assert_eq!(wheel.pop_expired(1000), None);
        wheel.insert(3, "late");
        assert_eq!(wheel.pop_expired(1000), Some("late"));
    }

    #[test]
    fn an_old_key_does_not_cancel_the_timer_that_took_its_place() {
        let mut wheel = Wheel::new();
        let old = wheel.insert(5, "old");
        assert_eq!(wheel.pop_expired(5), Some("old"));
        wheel.insert(9, "new");
        assert_eq!(wheel.remove(old), None);
        assert_eq!(wheel.pop_expired(9), Some("new"));
    }

    #[test]
    fn behaves_like_a_sorted_map() {
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (mut wheel, mut model, mut now) = (Wheel::new(), BTreeMap::new(), 0);
            for id in 0..1000 {
                let span = 1u64 << rng.random_range(0..24);
                match rng.random_range(0..5) {
                    0..3 => {
                        let timer = (now + rng.random_range(0..span), id);
                        model.insert(timer, wheel.insert(timer.0, timer));
                    }
                    3 if !model.is_empty() => {
                        let timer = *model.keys().nth(rng.random_range(0..model.len())).unwrap();
                        assert_eq!(wheel.remove(model.remove(&timer).unwrap()), Some(timer));
                    }
                    _ => {
                        now += rng.random_range(0..span) / 16;
                        while let Some(timer) = wheel.pop_expired(now) {
                            assert!(timer.0 <= now, "seed {seed}: expired early");
                            assert_eq!(timer.0, model.keys().next().unwrap().0, "seed {seed}");
                            model.remove(&timer).unwrap();
                        }
                        assert!(model.keys().all(|timer| timer.0 > now), "seed {seed}: overdue");
                    }
                }
                let earliest = model.keys().next().map(|timer| timer.0);
                assert_eq!(wheel.next_wake().is_some(), earliest.is_some());
                assert!(wheel.next_wake() <= earliest, "seed {seed}: would oversleep");
            }
        }
    }
}
