//! Whether rounds go through the journal, or straight to their segments. Pure: the caller supplies
//! the time.
//!
//! The journal saves syncs and writes each byte twice. Which matters more depends on what limits the
//! disk, and a volume with a cap on its throughput looks just like one that is slow to sync. So while
//! the disk is what producers wait for, the other route is tried now and then, and the faster is kept.

use std::time::Duration;

use tokio::time::Instant;

/// Long enough to hold the writes that the journal puts off.
const WINDOW: Duration = Duration::from_secs(2);
/// A trial that has less than half the rate after this long ends there.
const SHORTEST_TRIAL: Duration = Duration::from_millis(200);
/// The time between trials doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(480)];
/// The other route must be this much faster.
const MARGIN: f64 = 1.15;
/// A disk is the limit if rounds are in flight for this share of the time, and take this long.
const MIN_BUSY_SHARE: f64 = 0.9;
const MIN_MEAN_ROUND: Duration = Duration::from_millis(1);
/// With less for each log in a round, syncing each cannot win.
const MIN_BYTES_PER_LOG: u64 = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Journal,
    Segments,
}

/// A round that has ended.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub(super) took: Duration,
    pub(super) logs: usize,
    /// All that the directory has taken so far.
    pub(super) total_bytes: u64,
}

pub(super) struct RouteChoice {
    route: Route,
    /// While `route` is on trial: the other one's bytes per second.
    rate_to_beat: Option<f64>,
    next_trial: Instant,
    pause: Duration,
    window: Window,
}

struct Window {
    start: Instant,
    bytes_before: u64,
    rounds: u32,
    logs: u64,
    busy: Duration,
}

impl RouteChoice {
    pub(super) fn new(now: Instant) -> Self {
        let window = Window::new(now, 0);
        Self {
            route: Route::Journal,
            rate_to_beat: None,
            next_trial: now,
            pause: PAUSES[0],
            window,
        }
    }

    pub(super) fn route(&self) -> Route {
        self.route
    }

    pub(super) fn on_round(&mut self, round: Round, now: Instant) {
        let window = &mut self.window;
        (window.rounds, window.busy) = (window.rounds + 1, window.busy + round.took);
        window.logs += round.logs as u64;
        let (elapsed, bytes) =
            (now - window.start, round.total_bytes.saturating_sub(window.bytes_before));
        let rate = bytes as f64 / elapsed.as_secs_f64();
        let has_lost =
            elapsed >= SHORTEST_TRIAL && self.rate_to_beat.is_some_and(|it| rate < it / 2.0);
        if elapsed < WINDOW && !has_lost {
            return;
        }
        let is_disk_the_limit = window.busy >= elapsed.mul_f64(MIN_BUSY_SHARE)
            && window.busy >= MIN_MEAN_ROUND * window.rounds
            && bytes >= MIN_BYTES_PER_LOG * window.logs;
        self.window = Window::new(now, round.total_bytes);
        if let Some(rate_to_beat) = self.rate_to_beat.take() {
            if rate < rate_to_beat * MARGIN {
                self.route = self.route.other();
            }
            self.next_trial = now + self.pause;
            self.pause = PAUSES[1].min(2 * self.pause);
        } else if !is_disk_the_limit {
            // The segments had won, so they are tried again as soon as the load is back.
            if std::mem::replace(&mut self.route, Route::Journal) == Route::Segments {
                (self.next_trial, self.pause) = (now, PAUSES[0]);
            }
        } else if now >= self.next_trial {
            (self.route, self.rate_to_beat) = (self.route.other(), Some(rate));
        }
    }
}

impl Route {
    fn other(self) -> Self {
        match self {
            Self::Journal => Self::Segments,
            Self::Segments => Self::Journal,
        }
    }
}

impl Window {
    fn new(start: Instant, bytes_before: u64) -> Self {
        Self { start, bytes_before, rounds: 0, logs: 0, busy: Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Load {
        choice: RouteChoice,
        now: Instant,
        total_bytes: u64,
    }

    impl Load {
        fn new() -> Self {
            let now = Instant::now();
            Self { choice: RouteChoice::new(now), now, total_bytes: 0 }
        }

        /// The share of two minutes on the segments' route. Rounds of 16 logs follow each other, and
        /// take these microseconds by the journal and by the segments.
        fn run(&mut self, bytes_per_log: u64, micros: [u64; 2]) -> f64 {
            let (span, mut by_segments) = (Duration::from_secs(120), Duration::ZERO);
            let end = self.now + span;
            while self.now < end {
                let is_by_segments = self.choice.route() == Route::Segments;
                let took = Duration::from_micros(micros[usize::from(is_by_segments)]);
                by_segments += took * u32::from(is_by_segments);
                (self.now, self.total_bytes) =
                    (self.now + took, self.total_bytes + 16 * bytes_per_log);
                self.choice
                    .on_round(Round { took, logs: 16, total_bytes: self.total_bytes }, self.now);
            }
            by_segments.div_duration_f64(span)
        }
    }

    #[test]
    fn a_disk_with_a_cap_on_its_throughput_gets_each_byte_once() {
        assert!(Load::new().run(16 << 10, [5000, 2800]) > 0.9);
    }

    #[test]
    fn a_disk_that_is_slow_to_sync_keeps_the_journal_but_for_short_trials() {
        let share = Load::new().run(16 << 10, [1500, 16_000]);
        assert!(0.0 < share && share < 0.01, "{share}");
    }

    #[test]
    fn nothing_is_tried_on_a_fast_disk_or_for_small_appends() {
        assert_eq!(Load::new().run(16 << 10, [200, 100]), 0.0);
        assert_eq!(Load::new().run(1 << 10, [5000, 100]), 0.0);
    }

    #[test]
    fn the_journal_returns_when_the_appends_get_small() {
        let mut load = Load::new();
        load.run(16 << 10, [5000, 2800]);
        assert!(load.run(100, [500, 500]) < 0.04);
    }
}
