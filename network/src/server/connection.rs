//! One connection: admits its requests in order, and keeps its replies flowing meanwhile.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, Sleep};

use super::handler::{Fate, Handler, Outcome};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::socket::Stream;
use super::{Ending, Shared};

/// How long replies may still take once no more requests will be read. A peer that has closed only
/// its sending side gets its answers, and one that is gone does not hold its place for long.
const LINGER: Duration = Duration::from_secs(5);
/// A request costs one unit of tokio's allowance of 128 per turn, and one more for each this many
/// bytes, so that a connection with a full pipe lets its neighbours run.
const BYTES_PER_TURN_UNIT: usize = 16 << 10;

pub(super) struct Connection {
    stream: Stream,
    inbox: Inbox,
    outbox: Outbox,
    /// Set once no more requests will be read: why, and when to stop waiting for replies.
    closing: Option<(Ending, Instant)>,
    idle_since: Option<Instant>,
    idle_timeout: Duration,
    stall_timeout: Duration,
    /// Rings no later than the nearest deadline. Moved only when it must be, since that costs.
    alarm: Pin<Box<Sleep>>,
}

impl Connection {
    pub(super) fn new(stream: Stream, shared: &Shared) -> Self {
        let idle_timeout = shared.options.idle_timeout;
        Self {
            stream,
            inbox: Inbox::new(shared),
            outbox: Outbox::new(shared),
            closing: None,
            idle_since: None,
            idle_timeout,
            stall_timeout: shared.options.stall_timeout.min(idle_timeout),
            alarm: Box::pin(tokio::time::sleep(idle_timeout)),
        }
    }

    /// Serves requests until the connection ends, and says why it did.
    pub(super) async fn serve(mut self, mut handler: impl Handler) -> Ending {
        loop {
            let (request, overlaps) = match poll_fn(|cx| self.poll_request(cx, &handler)).await {
                Ok(next) => next,
                Err(ending) => return ending,
            };
            let turn_units = 1 + request.len() / BYTES_PER_TURN_UNIT;
            match self.complete(handler.handle(request)).await {
                Ok(Outcome(Fate::Close(reason))) => self.close(Ending::Refused(reason)),
                Ok(Outcome(Fate::Silence)) => {}
                Ok(Outcome(fate)) => self.outbox.push(fate, overlaps),
                Err(ending) => return ending,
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
    ) -> Poll<Result<(Bytes, bool), Ending>> {
        loop {
            let next = self.peek(handler);
            if next.is_none_or(|(_, overlaps)| !self.outbox.admits(overlaps)) {
                self.outbox.drive(cx, &mut self.stream)?;
            }
            match next {
                Some((len, overlaps)) if self.outbox.admits(overlaps) => {
                    self.idle_since = None;
                    return Poll::Ready(Ok((self.inbox.take(len), overlaps)));
                }
                None if self.closing.is_none() && !self.is_held_back() => {
                    match self.inbox.poll_fill(cx, &mut self.stream) {
                        Poll::Ready(Ok(())) => continue,
                        Poll::Ready(Err(Ending::HungUp)) => self.close(Ending::HungUp),
                        Poll::Ready(Err(ending)) => return Poll::Ready(Err(ending)),
                        Poll::Pending => {}
                    }
                }
                _ => {}
            }
            return self.poll_rest(cx).map(Err);
        }
    }

    /// Whether a request has begun to arrive while none could start. Reading the rest would tie up
    /// memory for as long as an earlier one is parked.
    fn is_held_back(&self) -> bool {
        !self.inbox.is_empty() && !self.outbox.admits(true)
    }

    /// The length of the next request and whether it may overlap, if there is one to serve.
    fn peek(&mut self, handler: &impl Handler) -> Option<(usize, bool)> {
        match self.inbox.peek() {
            _ if self.closing.is_some() => None,
            Ok(request) => request.map(|request| (request.len(), handler.may_overlap(request))),
            Err(ending) => {
                self.close(ending);
                None
            }
        }
    }

    /// Runs a handler to its end, even if the connection breaks, and sends earlier replies meanwhile.
    async fn complete(&mut self, work: impl Future<Output = Outcome>) -> Result<Outcome, Ending> {
        let mut work = pin!(work);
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

    fn close(&mut self, ending: Ending) {
        self.closing = Some((ending, Instant::now() + LINGER));
    }

    /// There is nothing to do: frees memory, and ends the connection if its time is up.
    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Ending> {
        let now = Instant::now();
        let owes_replies = !self.outbox.is_empty();
        if let Some((ending, _)) = self.closing.take_if(|(_, end)| !owes_replies || *end <= now) {
            return Poll::Ready(ending);
        }
        let incomplete_since = self.inbox.rest(now, self.is_held_back());
        let unread_since = self.outbox.rest(now);
        // A parked request is not idleness.
        self.idle_since = (!owes_replies).then(|| self.idle_since.unwrap_or(now));

        let mut nearest = self.closing.as_ref().map(|(_, end)| *end);
        for (since, timeout, ending) in [
            (incomplete_since, self.stall_timeout, Ending::HalfSent),
            (unread_since, self.stall_timeout, Ending::NotReading),
            (
                self.idle_since.filter(|_| incomplete_since.is_none()),
                self.idle_timeout,
                Ending::Idle,
            ),
        ] {
            match since.and_then(|since| since.checked_add(timeout)) {
                Some(deadline) if deadline <= now => return Poll::Ready(ending),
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
        Poll::Pending
    }
}
