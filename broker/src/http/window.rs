//! Turns counts that only rise into figures about the recent past, with no timer.

use std::time::{Duration, Instant};

/// A window is at least this long, once the node is that old.
const MIN_LENGTH: Duration = Duration::from_secs(30);

/// Keeps two earlier readings, so that one scraper does not shorten another's window to nothing.
pub(super) struct Window<T> {
    older: (Instant, T),
    newer: (Instant, T),
}

impl<T: Clone> Window<T> {
    pub(super) fn new(now: Instant, reading: T) -> Self {
        Self { older: (now, reading.clone()), newer: (now, reading) }
    }

    /// Gives the reading to compare `reading` with, and how long ago that was taken.
    pub(super) fn slide(&mut self, now: Instant, reading: &T) -> (&T, Duration) {
        if now - self.newer.0 >= MIN_LENGTH {
            self.older = std::mem::replace(&mut self.newer, (now, reading.clone()));
        }
        (&self.older.1, now - self.older.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_scrapes_see_between_half_a_minute_and_a_minute() {
        let start = Instant::now();
        let mut window = Window::new(start, 0);
        for second in 1..200 {
            let (&then, length) = window.slide(start + Duration::from_secs(second), &second);
            assert_eq!(length.as_secs(), second - then);
            assert!((second.min(30)..60).contains(&length.as_secs()), "{length:?} at {second}");
        }
    }
}
