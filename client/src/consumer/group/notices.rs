//! What the task leaves for the application, and how it tells that the application is still there.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Group;
use crate::consumer::event::Notice;

/// The flags are hints that cost the application next to nothing on each call.
#[derive(Default)]
pub(super) struct Notices {
    queue: Mutex<VecDeque<Notice>>,
    is_any: AtomicBool,
    has_emptied: Notify,
    has_polled: AtomicBool,
    is_waiting: AtomicBool,
    pub(super) wants_events: AtomicBool,
}

/// The application is waiting for messages for as long as this lives.
pub(in crate::consumer) struct Waiting<'a>(&'a Notices);

impl Notices {
    pub(super) async fn emptied(&self) {
        while self.is_any.load(Ordering::Relaxed) {
            self.has_emptied.notified().await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Notice>> {
        self.queue.lock().expect("nothing panics under it")
    }
}

impl Group {
    /// A repeat of the last notice is left out. The rest are few, since a member whose application
    /// takes none leaves the group.
    pub(in crate::consumer) fn post(&self, notice: Notice) {
        let mut queue = self.notices.lock();
        let is_repeat = match (queue.back(), &notice) {
            (Some(Notice::Dropped(last, _)), Notice::Dropped(claim, _)) => Arc::ptr_eq(last, claim),
            (Some(Notice::Error(last)), Notice::Error(error)) => {
                last.kind() == error.kind() && !error.is_fatal()
            }
            _ => false,
        };
        if !is_repeat {
            queue.push_back(notice);
        }
        self.notices.is_any.store(true, Ordering::Relaxed);
        drop(queue);
        self.source.has_parcel.notify_one();
    }

    #[inline]
    pub(in crate::consumer) fn has_notice(&self) -> bool {
        self.notices.is_any.load(Ordering::Relaxed)
    }

    /// A fatal error is given again and again.
    pub(in crate::consumer) fn take_notice(&self) -> Option<Notice> {
        let mut queue = self.notices.lock();
        let notice = match queue.front() {
            Some(Notice::Error(error)) if error.is_fatal() => Some(Notice::Error(error.clone())),
            _ => queue.pop_front(),
        };
        if queue.is_empty() {
            self.notices.is_any.store(false, Ordering::Relaxed);
            self.notices.has_emptied.notify_one();
        }
        notice
    }

    #[inline]
    pub(in crate::consumer) fn note_poll(&self) {
        self.notices.has_polled.store(true, Ordering::Relaxed);
    }

    pub(in crate::consumer) fn note_interest_in_events(&self) {
        self.notices.wants_events.store(true, Ordering::Relaxed);
    }

    pub(in crate::consumer) fn note_waiting(&self) -> Waiting<'_> {
        self.notices.is_waiting.store(true, Ordering::Relaxed);
        Waiting(&self.notices)
    }

    /// Resolves when the application has not asked for messages for too long.
    pub(super) async fn stuck(&self) {
        let (limit, mut seen_at) = (self.options.max_poll_interval, Instant::now());
        while seen_at.elapsed() < limit {
            sleep(limit / 10).await;
            let Notices { has_polled, is_waiting, .. } = &self.notices;
            // A call that is kept but not polled also waits, and leaves what is ready lying.
            let is_idle = is_waiting.load(Ordering::Relaxed)
                && !self.source.has_ready()
                && !self.has_notice();
            if has_polled.swap(false, Ordering::Relaxed) || is_idle {
                seen_at = Instant::now();
            }
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.has_polled.store(true, Ordering::Relaxed);
        self.0.is_waiting.store(false, Ordering::Relaxed);
    }
}
