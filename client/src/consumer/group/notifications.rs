//! The events and errors that wait for the application, and the `max.poll.interval.ms` timer.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Group;
use crate::consumer::event::Notification;

/// The flags let each `recv` check for work without taking the lock.
#[derive(Default)]
pub(super) struct Notifications {
    queue: Mutex<VecDeque<Notification>>,
    is_any: AtomicBool,
    has_emptied: Notify,
    has_polled: AtomicBool,
    is_waiting: AtomicBool,
    pub(super) wants_events: AtomicBool,
}

/// The application is waiting for messages for as long as this lives.
pub(in crate::consumer) struct Waiting<'a>(&'a Notifications);

impl Notifications {
    pub(super) async fn emptied(&self) {
        while self.is_any.load(Ordering::Relaxed) {
            self.has_emptied.notified().await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Notification>> {
        self.queue.lock().expect("nothing panics under it")
    }
}

impl Group {
    /// A repeat of the last notification is left out. The queue stays short, since a member whose
    /// application does not poll leaves the group.
    pub(in crate::consumer) fn notify(&self, notification: Notification) {
        let mut queue = self.notifications.lock();
        let is_repeat = match (queue.back(), &notification) {
            (Some(Notification::Dropped(last, _)), Notification::Dropped(ownership, _)) => {
                Arc::ptr_eq(last, ownership)
            }
            (Some(Notification::Error(last)), Notification::Error(error)) => {
                last.kind() == error.kind() && !error.is_fatal()
            }
            _ => false,
        };
        if !is_repeat {
            queue.push_back(notification);
        }
        self.notifications.is_any.store(true, Ordering::Relaxed);
        drop(queue);
        self.buffer.has_data.notify_one();
    }

    #[inline]
    pub(in crate::consumer) fn has_notification(&self) -> bool {
        self.notifications.is_any.load(Ordering::Relaxed)
    }

    /// A fatal error is given again and again.
    pub(in crate::consumer) fn take_notification(&self) -> Option<Notification> {
        let mut queue = self.notifications.lock();
        let notification = match queue.front() {
            Some(Notification::Error(error)) if error.is_fatal() => {
                Some(Notification::Error(error.clone()))
            }
            _ => queue.pop_front(),
        };
        if queue.is_empty() {
            self.notifications.is_any.store(false, Ordering::Relaxed);
            self.notifications.has_emptied.notify_one();
        }
        notification
    }

    #[inline]
    pub(in crate::consumer) fn note_poll(&self) {
        self.notifications.has_polled.store(true, Ordering::Relaxed);
    }

    pub(in crate::consumer) fn note_interest_in_events(&self) {
        self.notifications.wants_events.store(true, Ordering::Relaxed);
    }

    pub(in crate::consumer) fn note_waiting(&self) -> Waiting<'_> {
        self.notifications.is_waiting.store(true, Ordering::Relaxed);
        Waiting(&self.notifications)
    }

    /// Resolves when the application has not asked for messages for too long.
    pub(super) async fn poll_timer_expired(&self) {
        let limit = self.options.max_poll_interval;
        let mut seen_at = Instant::now();
        while seen_at.elapsed() < limit {
            sleep(limit / 10).await;
            let Notifications { has_polled, is_waiting, .. } = &self.notifications;
            // A `recv` future that is held but not polled also counts as waiting. It shows by the
            // data that it leaves untaken.
            let is_idle = is_waiting.load(Ordering::Relaxed)
                && !self.buffer.has_ready()
                && !self.has_notification();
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
