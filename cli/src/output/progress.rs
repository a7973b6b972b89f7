//! A line on a terminal that shows how far long work has come.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::to_stderr;

const INTERVAL: Duration = Duration::from_millis(500);
const ERASE_LINE: &str = "\r\x1b[K";

/// Erases itself when dropped.
pub(crate) struct Progress {
    due: Option<Instant>,
    is_drawn: bool,
}

impl Progress {
    pub(crate) fn new(is_on: bool) -> Self {
        Self { due: is_on.then(|| Instant::now() + INTERVAL), is_drawn: false }
    }

    pub(crate) fn update(&mut self, text: impl Display) {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            to_stderr(format_args!("{ERASE_LINE}{text}"));
            (self.due, self.is_drawn) = (Some(Instant::now() + INTERVAL), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            to_stderr(ERASE_LINE);
        }
    }
}
