//! At most one deadline for each key, on a timing wheel whose ticks are milliseconds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ottla_network::{TimerKey, Wheel};
use ottla_protocol::Str;

pub(super) struct Alarms {
    origin: Instant,
    wheel: Wheel<Str>,
    timers: HashMap<Str, TimerKey>,
}

impl Alarms {
    pub(super) fn new(now: Instant) -> Self {
        Self { origin: now, wheel: Wheel::new(), timers: HashMap::new() }
    }

    /// Replaces the alarm of `key`. It never rings early.
    pub(super) fn set(&mut self, key: Str, deadline: Option<Instant>) {
        if let Some(timer) = self.timers.remove(&key) {
            self.wheel.remove(timer);
        }
        if let Some(deadline) = deadline {
            let tick = deadline.duration_since(self.origin).as_nanos().div_ceil(1_000_000);
            self.timers.insert(key.clone(), self.wheel.insert(tick as u64, key));
        }
    }

    /// When to call [`Self::pop_due`] next.
    pub(super) fn next_check(&self) -> Option<Instant> {
        self.wheel.next_wake().map(|tick| self.origin + Duration::from_millis(tick))
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Str> {
        let key = self.wheel.pop_expired(now.duration_since(self.origin).as_millis() as u64)?;
        self.timers.remove(&key);
        Some(key)
    }
}
