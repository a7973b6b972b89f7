//! How long and how often a row is run.

use std::time::Duration;

use anyhow::Result;

use crate::figure::Sample;

/// Enough for a program without a JIT compiler to grow its buffers and start its threads.
pub(crate) const NATIVE_WARM_UP: Duration = Duration::from_millis(200);
/// A time limit that is never reached, for writes that end at their byte limit.
pub(crate) const AMPLE_TIME: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) warm_up: Duration,
    /// The most that [`Self::on_jvm`] makes of it.
    pub(crate) max_warm_up: Option<Duration>,
    pub(crate) runs: u8,
    /// The most that one run sends for.
    pub(crate) time: Duration,
}

/// One run of a [`Plan`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub(crate) time: Duration,
    /// Or else it is part of the warm-up.
    pub(crate) is_measured: bool,
}

impl Plan {
    /// Throws away runs until they have filled the warm-up, and keeps the next ones.
    pub(crate) fn repeat(&self, mut run: impl FnMut(Run) -> Result<Sample>) -> Result<Vec<Sample>> {
        let mut left = self.warm_up;
        while !left.is_zero() {
            let spent = run(Run { time: left, is_measured: false })?.seconds;
            left = left.saturating_sub(Duration::from_secs_f64(spent));
        }
        (0..self.runs).map(|_| run(Run { time: self.time, is_measured: true })).collect()
    }

    /// For a row that a warm process does no better.
    pub(crate) fn cold(self) -> Self {
        Self { warm_up: Duration::ZERO, ..self }
    }

    /// For a JVM, which must first run the load for `warm_up`.
    pub(crate) fn on_jvm(self, warm_up: Duration) -> Self {
        let warm_up = warm_up.min(self.max_warm_up.unwrap_or(Duration::MAX));
        Self { warm_up: warm_up.max(self.warm_up), ..self }
    }
}
