//! The replies that a connection owes, in the order of their requests.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use super::budget::Account;
use super::handler::{Action, Outcome};
use super::reply::Reply;
use super::writer::Writer;
use super::{CloseReason, Shared, handoff};
use crate::Stream;

/// A connection with this many replies outstanding admits no further request.
const MAX_REPLIES: usize = 128;
/// Nor does one whose outstanding replies hold this much memory.
const MAX_HELD_BYTES: usize = 1 << 20;
/// Nor does one with this many unordered replies that are not ready.
const MAX_UNORDERED: usize = 4096;

pub(super) struct Outbox {
    queue: VecDeque<Entry>,
    /// Each joins the queue when it is ready. Made at the first, since most protocols have none.
    unordered: Option<FuturesUnordered<BoxFuture<'static, Reply>>>,
    /// How many entries still wait for their outcome, and whether one of them is a barrier.
    waiting: usize,
    barrier_waits: bool,
    held_bytes: usize,
    writer: Writer,
    /// Charged only while the connection rests: most replies are gone before then.
    account: Account,
    /// The same bytes, among those of replies alone.
    backlog: Account,
    is_charged: bool,
}

struct Entry {
    action: Action,
    held_bytes: usize,
}

impl Outbox {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            queue: VecDeque::new(),
            unordered: None,
            waiting: 0,
            barrier_waits: false,
            held_bytes: 0,
            writer: Writer::default(),
            account: shared.memory.budget.account(),
            backlog: shared.memory.backlog.account(),
            is_charged: false,
        }
    }

    /// Whether the next request may start.
    pub(super) fn admits(&self, overlaps: bool) -> bool {
        let is_its_turn = self.waiting == 0 || (overlaps && !self.barrier_waits);
        let has_room = self.queue.len() < MAX_REPLIES
            && self.unordered_len() < MAX_UNORDERED
            && self.held_bytes() < MAX_HELD_BYTES;
        // When memory is short, a peer gets no new reply until it has had its earlier ones.
        let is_in_debt = self.is_charged && !self.is_empty() && self.account.is_exhausted();
        is_its_turn && has_room && !is_in_debt
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.unordered_len() == 0 && self.writer.is_empty()
    }

    fn unordered_len(&self) -> usize {
        self.unordered.as_ref().map_or(0, FuturesUnordered::len)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes + self.writer.held_bytes()
    }

    /// Whether the replies that other connections owe have taken the whole budget.
    pub(super) fn is_over_budget(&self) -> bool {
        self.backlog.is_exhausted_by_others()
    }

    pub(super) fn push(&mut self, action: Action, overlaps: bool) {
        if let Action::Unordered(reply) = action {
            return self.unordered.get_or_insert_default().push(reply);
        }
        self.barrier_waits |= !overlaps && matches!(action, Action::Later { .. });
        let entry = self.enter(action);
        self.queue.push_back(entry);
    }

    /// Sends what is ready, as far as the socket takes it.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Result<(), CloseReason> {
        loop {
            while self.writer.has_room() && (self.advance_front(cx)? || self.advance_unordered(cx))
            {
            }
            handoff::run_woken();
            if self.writer.is_empty() || self.writer.poll_flush(cx, stream)?.is_pending() {
                return Ok(());
            }
        }
    }

    /// Settles with the budget before a wait. Returns since when the peer has not been reading.
    pub(super) fn rest(&mut self, now: tokio::time::Instant) -> Option<tokio::time::Instant> {
        let blocked_since = self.writer.rest(now);
        let held_bytes = self.held_bytes();
        self.account.set(held_bytes);
        self.backlog.set(held_bytes);
        self.is_charged = held_bytes > 0;
        blocked_since
    }

    /// Moves the first entry one step towards the socket, and says whether it could.
    fn advance_front(&mut self, cx: &mut Context<'_>) -> Result<bool, CloseReason> {
        let resolved = match self.queue.front_mut().map(|entry| &mut entry.action) {
            None => return Ok(false),
            Some(Action::Close(_)) if !self.writer.is_empty() => return Ok(false),
            Some(Action::Later { outcome, .. }) => match outcome.as_mut().poll(cx) {
                Poll::Ready(Outcome(action)) => Some(action),
                Poll::Pending => return Ok(false),
            },
            Some(_) => None,
        };
        let Some(Entry { action, held_bytes }) = self.queue.pop_front() else { return Ok(false) };
        self.held_bytes -= held_bytes;
        match action {
            Action::Reply(reply) => self.writer.push(reply)?,
            Action::Last(reply, reason) => {
                self.writer.push(reply)?;
                self.queue.push_front(Entry { action: Action::Close(reason), held_bytes: 0 });
            }
            Action::Later { .. } => self.waiting -= 1,
            Action::Unordered(reply) => self.unordered.get_or_insert_default().push(reply),
            Action::Silence => {}
            Action::Close(reason) => return Err(CloseReason::Refused(reason)),
        }
        if let Some(action) = resolved {
            let entry = self.enter(action);
            self.queue.push_front(entry);
            self.barrier_waits &= self.waiting > 0;
        }
        Ok(true)
    }

    /// Moves an unordered reply that is ready to the head of the queue, and says whether one was.
    fn advance_unordered(&mut self, cx: &mut Context<'_>) -> bool {
        let next = self.unordered.as_mut().map(|replies| replies.poll_next_unpin(cx));
        let Some(Poll::Ready(Some(reply))) = next else { return false };
        let entry = self.enter(Action::Reply(reply));
        self.queue.push_front(entry);
        true
    }

    fn enter(&mut self, action: Action) -> Entry {
        let held_bytes = match &action {
            Action::Reply(reply) | Action::Last(reply, _) => reply.held_bytes(),
            Action::Later { held_bytes, .. } => {
                self.waiting += 1;
                *held_bytes
            }
            Action::Unordered(_) | Action::Silence | Action::Close(_) => 0,
        };
        self.held_bytes += held_bytes;
        Entry { action, held_bytes }
    }
}
