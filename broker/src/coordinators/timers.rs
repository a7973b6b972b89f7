//! At most one deadline for each key, on a timing wheel whose ticks are milliseconds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ottla_network::{TimerKey, Wheel};
use ottla_protocol::Str;

pub(super) struct Timers {
    origin: Instant,
    wheel: Wheel<Str>,
    by_key: HashMap<Str, TimerKey>,
}

impl Timers {
    pub(super) fn new(now: Instant) -> Self {
        Self { origin: now, wheel: Wheel::new(), by_key: HashMap::new() }
    }

    /// Replaces the timer of `key`. It never fires early.
    pub(super) fn set(&mut self, key: Str, deadline: Option<Instant>) {
        if let Some(timer) = self.by_key.remove(&key) {
            self.wheel.remove(timer);
        }
        if let Some(deadline) = deadline {
            let tick = deadline.duration_since(self.origin).as_nanos().div_ceil(1_000_000);
            self.by_key.insert(key.clone(), self.wheel.insert(tick as u64, key));
        }
    }

    /// When to call [`Self::pop_due`] next.
    pub(super) fn next_check(&self) -> Option<Instant> {
        self.wheel.next_wake().map(|tick| self.origin + Duration::from_millis(tick))
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Str> {
        let key = self.wheel.pop_expired(now.duration_since(self.origin).as_millis() as u64)?;
        self.by_key.remove(&key);
        Some(key)
    }
}
