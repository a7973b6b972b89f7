//! One connection: admits its requests in order, and keeps its replies flowing meanwhile.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, Sleep};

use super::connections::Registration;
use super::handler::{Action, Handler, Outcome};
use super::handoff::{self, Task};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::{CloseReason, Local, Shared};
use crate::Stream;

/// How long replies may still take once no more requests will be read. A peer that has closed only
/// its sending side gets its answers, and one that is gone does not hold its place for long.
const LINGER: Duration = Duration::from_secs(5);
/// A request costs one unit of tokio's allowance of 128 per turn, and one more for each this many
/// bytes, so that a connection with a full pipe lets its neighbours run.
const BYTES_PER_TURN_UNIT: usize = 16 << 10;
/// A reply that holds this much has taken milliseconds to make.
const HEAVY_REPLY_BYTES: usize = 256 << 10;
/// How long a connection may hold memory without progress, or a slot that it has never used, while
/// others wait for them.
pub(super) const GRACE_UNDER_PRESSURE: Duration = Duration::from_secs(2);
/// Up to this much is too little to close a connection for.
const NEGLIGIBLE_BYTES: usize = 16 << 10;

pub(super) struct Connection {
    shared: Arc<Shared>,
    /// Before the stream, so that it is dropped first.
    registration: Registration,
    stream: Stream,
    task: Arc<Task>,
    inbox: Inbox,
    outbox: Outbox,
    /// Set once no more requests will be read: why, and when to stop waiting for replies.
    closing: Option<(CloseReason, Instant)>,
    idle_since: Option<Instant>,
    /// Since when no request has started.
    quiet_since: Option<Instant>,
    has_served: bool,
    /// When the probation runs out, while it lasts.
    admit_by: Option<Instant>,
    muted_until: Option<Instant>,
    /// Fires no later than the nearest deadline. Moved only when it must be, since that costs.
    alarm: Pin<Box<Sleep>>,
}

impl Connection {
    pub(super) fn new(
        registration: Registration,
        stream: Stream,
        task: Arc<Task>,
        shared: &Arc<Shared>,
        admit_by: Instant,
    ) -> Self {
        Self {
            shared: shared.clone(),
            registration,
            stream,
            task,
            inbox: Inbox::new(shared),
            outbox: Outbox::new(shared),
            closing: None,
            idle_since: None,
            quiet_since: None,
            has_served: false,
            admit_by: Some(admit_by),
            muted_until: None,
            alarm: Box::pin(tokio::time::sleep(shared.options.idle_timeout)),
        }
    }

    /// Serves requests until the connection ends, and says why it did.
    ///
    /// After a heavy reply it takes `heavy_reply_lock`, which lets one connection through in each
    /// round of the processor. So the others wait for one such reply at a time, and not for all.
    pub(super) async fn serve(
        mut self,
        mut handler: impl Handler,
        local: Arc<Local>,
    ) -> CloseReason {
        let mut was_heavy = false;
        loop {
            let (request, overlaps) = match poll_fn(|cx| self.poll_request(cx, &handler)).await {
                Ok(next) => next,
                Err(reason) => return reason,
            };
            let turn_units = 1 + request.len() / BYTES_PER_TURN_UNIT;
            if was_heavy {
                self.outbox.rest(Instant::now());
            }
            let work = async {
                if was_heavy {
                    let _guard = local.heavy_reply_lock.lock().await;
                    tokio::task::yield_now().await;
                }
                handler.handle(request).await
            };
            let outcome = self.complete(pin!(work)).await;
            was_heavy = matches!(
                &outcome,
                Ok(Outcome(Action::Reply(reply))) if reply.held_bytes() > HEAVY_REPLY_BYTES
            );
            match outcome {
                Ok(Outcome(Action::Close(reason))) => self.close(CloseReason::Refused(reason)),
                Ok(Outcome(Action::Last(reply, reason))) => {
                    self.outbox.push(Action::Reply(reply), overlaps);
                    self.close(CloseReason::Refused(reason));
                }
                Ok(Outcome(Action::Silence)) => {}
                Ok(Outcome(action)) => self.outbox.push(action, overlaps),
                Err(reason) => return reason,
            }
            for _ in 0..turn_units.min(128) {
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Yields the next request once it may start. Replies are flushed only when none is at hand,
    /// so that requests which arrived together are answered in one write.
    fn poll_request(
        &mut self,
        cx: &mut Context<'_>,
        handler: &impl Handler,
    ) -> Poll<Result<(Bytes, bool), CloseReason>> {
        self.task.set_awaits_replies(false);
        handoff::run_woken();
        if self.registration.is_closed() {
            return Poll::Ready(Err(CloseReason::AllClosed));
        }
        self.check_probation(handler)?;
        if let Poll::Ready(reason) = handler.poll_revoked(cx) {
            // It may have been this connection's own request that revoked it.
            self.outbox.drive(cx, &mut self.stream)?;
            return Poll::Ready(Err(CloseReason::Refused(reason.to_owned())));
        }
        loop {
            let next = self.peek(handler);
            self.note_muting(handler);
            if next.is_none_or(|(_, overlaps)| !self.admits(overlaps)) {
                self.outbox.drive(cx, &mut self.stream)?;
                // A reply that has just been made may be what mutes it.
                self.note_muting(handler);
            }
            match next {
                Some((len, overlaps)) if self.admits(overlaps) => {
                    ready!(self.task.poll_home());
                    (self.idle_since, self.quiet_since, self.has_served) = (None, None, true);
                    return Poll::Ready(Ok((self.inbox.take(len), overlaps)));
                }
                None if self.closing.is_none() && !self.is_held_back() => {
                    match self.inbox.poll_fill(cx, &mut self.stream) {
                        Poll::Ready(Ok(())) => continue,
                        Poll::Ready(Err(CloseReason::HungUp)) => self.close(CloseReason::HungUp),
                        Poll::Ready(Err(reason)) => return Poll::Ready(Err(reason)),
                        Poll::Pending => {}
                    }
                }
                _ => {}
            }
            return self.poll_rest(cx).map(Err);
        }
    }

    fn check_probation(&mut self, handler: &impl Handler) -> Result<(), CloseReason> {
        if self.admit_by.take_if(|_| handler.is_admitted()).is_some() {
            self.inbox.allow_frames_of(self.shared.options.max_frame_bytes);
        }
        let is_over = self.admit_by.is_some_and(|deadline| deadline <= Instant::now());
        if is_over { Err(CloseReason::NotAdmitted) } else { Ok(()) }
    }

    fn note_muting(&mut self, handler: &impl Handler) {
        let until = handler.muted_until().map(Instant::from_std);
        self.muted_until = until.filter(|&end| end > Instant::now());
    }

    fn admits(&self, overlaps: bool) -> bool {
        self.muted_until.is_none() && self.outbox.admits(overlaps)
    }

    /// Whether a request has begun to arrive while none could start. Reading the rest would tie up
    /// memory for as long as an earlier one is parked.
    fn is_held_back(&self) -> bool {
        !self.inbox.is_empty() && !self.admits(true)
    }

    /// The length of the next request and whether it may overlap, if there is one to serve.
    fn peek(&mut self, handler: &impl Handler) -> Option<(usize, bool)> {
        match self.inbox.peek() {
            _ if self.closing.is_some() => None,
            Ok(request) => request.map(|request| (request.len(), handler.may_overlap(request))),
            Err(reason) => {
                self.close(reason);
                None
            }
        }
    }

    /// Runs a handler to its end, even if the connection breaks, and sends earlier replies
    /// meanwhile.
    async fn complete(
        &mut self,
        mut work: Pin<&mut impl Future<Output = Outcome>>,
    ) -> Result<Outcome, CloseReason> {
        let mut health = Ok(());
        let outcome = poll_fn(|cx| {
            let poll = work.as_mut().poll(cx);
            if poll.is_pending() && health.is_ok() {
                health = self.outbox.drive(cx, &mut self.stream);
            }
            poll
        });
        let outcome = outcome.await;
        health.map(|()| outcome)
    }

    fn close(&mut self, reason: CloseReason) {
        self.closing = Some((reason, Instant::now() + LINGER));
    }

    /// There is nothing to do: frees memory, and ends the connection if its time is up.
    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<CloseReason> {
        let now = Instant::now();
        let owes_replies = !self.outbox.is_empty();
        if let Some((reason, _)) = self.closing.take_if(|(_, end)| !owes_replies || *end <= now) {
            return Poll::Ready(reason);
        }
        let incomplete_since = self.inbox.rest(now, self.is_held_back());
        let unread_since = self.outbox.rest(now);
        // Neither a parked request nor a muted one is idleness.
        let is_idle = !owes_replies && self.muted_until.is_none();
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(now));
        let next_check = match self.check_pressure(now, incomplete_since, unread_since) {
            Ok(next_check) => next_check,
            Err(reason) => return Poll::Ready(reason),
        };

        let linger_end = self.closing.as_ref().map(|(_, end)| *end);
        let moments = [linger_end, self.admit_by, self.muted_until, next_check];
        let mut nearest = moments.into_iter().flatten().min();
        let idle_timeout = self.shared.options.idle_timeout;
        let stall_timeout = self.shared.options.stall_timeout.min(idle_timeout);
        for (since, timeout, reason) in [
            (incomplete_since, stall_timeout, CloseReason::HalfSent),
            (unread_since, stall_timeout, CloseReason::NotReading),
            (
                self.idle_since.filter(|_| incomplete_since.is_none()),
                idle_timeout,
                CloseReason::Idle,
            ),
        ] {
            match since.and_then(|since| since.checked_add(timeout)) {
                Some(deadline) if deadline <= now => return Poll::Ready(reason),
                Some(deadline) => nearest = Some(nearest.map_or(deadline, |n| n.min(deadline))),
                None => {}
            }
        }
        if let Some(deadline) = nearest {
            if self.alarm.is_elapsed() || deadline < self.alarm.deadline() {
                self.alarm.as_mut().reset(deadline);
            }
            if self.alarm.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        self.task.set_awaits_replies(owes_replies);
        Poll::Pending
    }

    /// Ends the connection if it holds memory or a slot that others wait for, or else says when to
    /// look again.
    fn check_pressure(
        &mut self,
        now: Instant,
        incomplete_since: Option<Instant>,
        unread_since: Option<Instant>,
    ) -> Result<Option<Instant>, CloseReason> {
        let quiet_since = *self.quiet_since.get_or_insert(now);
        let holds_replies = self.outbox.held_bytes() > NEGLIGIBLE_BYTES;
        if holds_replies && self.outbox.is_over_budget() {
            return Err(CloseReason::HeldMemory);
        }
        let (since, holds_memory) = match incomplete_since {
            _ if holds_replies => (unread_since.unwrap_or(quiet_since), true),
            _ if self.inbox.is_starved() => return Ok(None),
            Some(since) => (since, true),
            None if self.inbox.held_bytes() > NEGLIGIBLE_BYTES => (quiet_since, true),
            None if !self.has_served => (quiet_since, false),
            None => return Ok(None),
        };
        if now < since + GRACE_UNDER_PRESSURE {
            Ok(Some(since + GRACE_UNDER_PRESSURE))
        } else if holds_memory && self.shared.memory.is_short() {
            Err(CloseReason::HeldMemory)
        } else if !self.has_served && self.shared.quotas.is_full() {
            Err(CloseReason::UnusedSlot)
        } else {
            Ok(Some(now + GRACE_UNDER_PRESSURE))
        }
    }
}
