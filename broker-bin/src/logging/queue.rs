//! A bounded queue before stderr, so that no thread that logs ever waits. Lost lines are counted.

use std::collections::BTreeMap;
use std::io::Write;
use std::mem::take;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::line::{Line, Style};

/// Lines that may wait while as many again are being written.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// A rate-limited call site gets this many lines in each period.
const LINES_PER_PERIOD: u32 = 10;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    is_written: Condvar,
}

#[derive(Default)]
struct State {
    text: String,
    /// Lines that found the queue full.
    dropped: u64,
    /// How many lines were over their rate limit, and when to report that.
    suppressed: Option<(u64, Instant)>,
    /// For each call site, when its period ends and how many lines it has had.
    rate_limits: BTreeMap<&'static str, (Instant, u32)>,
    is_writing: bool,
}

impl Queue {
    pub(super) fn push(&self, line: String) {
        let mut state = self.lock();
        if state.text.len() + line.len() <= MAX_QUEUED_BYTES {
            state.text.push_str(&line);
        } else {
            state.dropped += 1;
        }
        self.has_work.notify_one();
    }

    /// Whether the call site `site` may log another line now.
    pub(super) fn admit(&self, site: &'static str, now: Instant) -> bool {
        let mut state = self.lock();
        let (ends, used) = state.rate_limits.entry(site).or_insert((now, 0));
        if *ends <= now {
            (*ends, *used) = (now + PERIOD, 0);
        }
        if *used < LINES_PER_PERIOD {
            *used += 1;
            return true;
        }
        let ends = *ends;
        if state.suppressed.is_none() {
            self.has_work.notify_one();
        }
        state.suppressed.get_or_insert((0, ends)).0 += 1;
        false
    }

    /// Waits until everything, counts included, has been written, but no longer than `timeout`.
    pub(super) fn flush(&self, timeout: Duration) {
        let mut state = self.lock();
        if let Some((_, due)) = &mut state.suppressed {
            *due = Instant::now();
            self.has_work.notify_one();
        }
        let is_busy = |state: &mut State| state.is_writing || state.has_work(Instant::now());
        drop(self.is_written.wait_timeout_while(state, timeout, is_busy));
    }

    /// Does the writing, for as long as the process lives.
    pub(super) fn write_to(&self, mut out: impl Write, style: Style) -> ! {
        loop {
            let text = self.next(style);
            // A line at a time, since a pipe that others share keeps only short writes whole.
            for line in text.split_inclusive('\n') {
                let _nowhere_to_report_it = out.write_all(line.as_bytes());
            }
        }
    }

    fn next(&self, style: Style) -> String {
        let mut state = self.lock();
        state.is_writing = false;
        self.is_written.notify_all();
        while !state.has_work(Instant::now()) {
            let wait = state.suppressed.map_or(Duration::MAX, |(_, due)| due - Instant::now());
            let woken = self.has_work.wait_timeout(state, wait);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.is_writing = true;
        let (mut text, dropped) = (take(&mut state.text), take(&mut state.dropped));
        let suppressed = state.suppressed.take_if(|(_, due)| *due <= Instant::now());
        drop(state);

        if dropped > 0 {
            text += &Line::about_loss("dropped log lines: stderr is slow", dropped).render(style);
        }
        if let Some((lines, _)) = suppressed {
            text += &Line::about_loss("left out lines about connections", lines).render(style);
        }
        text
    }

    /// The log must go on working after a panic, to say what happened.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn has_work(&self, now: Instant) -> bool {
        let has_count_due = self.dropped > 0 || self.suppressed.is_some_and(|(_, due)| due <= now);
        !self.text.is_empty() || has_count_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Style = Style::Text { coloured: false };

    #[test]
    fn a_stalled_writer_holds_nobody_up_and_the_loss_is_counted() {
        let queue = Queue::default();
        for _ in 0..MAX_QUEUED_BYTES / 1024 + 5 {
            queue.push("x".repeat(1023) + "\n");
        }
        queue.flush(Duration::from_millis(1));
        let text = queue.next(PLAIN);
        assert_eq!(text.lines().count(), MAX_QUEUED_BYTES / 1024 + 1);
        assert!(text.ends_with("stderr is slow lines=5\n"));

        queue.push("after\n".to_owned());
        assert_eq!(queue.next(PLAIN), "after\n");
    }

    #[test]
    fn each_call_site_has_its_own_rate_limit() {
        let (queue, now) = (Queue::default(), Instant::now());
        let admitted = |site, at| (0..25).filter(|_| queue.admit(site, at)).count();
        assert_eq!([admitted("a", now), admitted("a", now + PERIOD / 2)], [10, 0]);
        assert_eq!([admitted("b", now), admitted("a", now + PERIOD)], [10, 10]);

        assert!(!queue.lock().has_work(now) && queue.lock().has_work(now + PERIOD));
        queue.flush(Duration::ZERO);
        assert!(queue.next(PLAIN).ends_with("about connections lines=70\n"));
    }
}
