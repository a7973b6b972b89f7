//! All that a state machine can do to the world while it handles one command or event.

use std::collections::VecDeque;
use std::time::Instant;

use ottla_protocol::{EncodeError, Str};

use super::{Effect, Environment, RawRecord, StateMachine};
use crate::{CoordinatorError, Producer, limits};

/// Stands for whoever waits for a reply. It cannot be copied, so nobody is answered twice.
#[derive(Debug, PartialEq, Eq)]
pub struct ReplyToken(pub usize);

/// What a [`StateMachine`]'s handlers are given.
#[derive(Debug)]
pub struct EventContext<'a, M: StateMachine> {
    pub(crate) key: &'a Str,
    pub(crate) env: Environment<'a>,
    pub(crate) settings: &'a M::Settings,
    /// Whether further commands or events wait behind this one in the key's queue.
    pub(crate) has_backlog: bool,
    pub(super) effects: &'a mut VecDeque<Effect<M>>,
    pub(super) deadline: &'a mut Option<Instant>,
    /// Of the command that is being handled, until its reply is deferred.
    pub(super) token: Option<ReplyToken>,
    pub(super) buffer: RecordBuffer,
    pub(super) tasks: Vec<M::Task>,
}

/// The records of one command or event, which are kept or lost together.
#[derive(Debug, Default)]
pub(super) struct RecordBuffer {
    pub(super) transaction: Option<Producer>,
    pub(super) records: Vec<RawRecord>,
    pub(super) bytes: usize,
    /// The write is going to fail, so further records are dropped.
    pub(super) is_too_large: bool,
}

impl<M: StateMachine> EventContext<'_, M> {
    pub(crate) fn now(&self) -> Instant {
        self.env.now
    }

    /// Adds the record that `encode` makes of the key to the handler's write.
    pub(crate) fn append(&mut self, encode: impl FnOnce(&Str) -> Result<RawRecord, EncodeError>) {
        let buffer = &mut self.buffer;
        if buffer.is_too_large {
            return;
        }
        match encode(self.key) {
            Ok(record) if buffer.bytes + record.size() <= limits::WRITE_BYTES => {
                buffer.bytes += record.size();
                buffer.records.push(record);
            }
            // Only a string that is too long fails to encode.
            Ok(_) | Err(_) => buffer.is_too_large = true,
        }
    }

    /// Makes the handler's write a part of the open transaction of `producer`.
    pub(crate) fn join_transaction(&mut self, producer: Producer) {
        self.buffer.transaction = Some(producer);
    }

    /// Whether the handler has appended a record, even one that does not fit.
    pub(crate) fn has_records(&self) -> bool {
        !self.buffer.records.is_empty() || self.buffer.is_too_large
    }

    pub(crate) fn record_bytes(&self) -> usize {
        self.buffer.bytes
    }

    /// Takes on the duty to reply to the command from a later handler.
    ///
    /// # Panics
    /// If this is not a command's handler, or it has deferred its reply already.
    pub fn defer_reply(&mut self) -> ReplyToken {
        self.token.take().expect("only a command's reply is deferred, and only once")
    }

    /// Sends a deferred reply now, without waiting for this handler's records.
    pub(crate) fn reply(&mut self, token: ReplyToken, reply: Result<M::Reply, CoordinatorError>) {
        self.effects.push_back(Effect::Reply(token, reply));
    }

    /// Hands `action` to the shard's driver now, without waiting for this handler's records.
    pub(crate) fn emit(&mut self, action: M::Action) {
        self.effects.push_back(Effect::Action(self.key.clone(), action));
    }

    /// Puts `task` at the back of the key's queue.
    pub(crate) fn enqueue(&mut self, task: M::Task) {
        self.tasks.push(task);
    }

    /// Asks for an [`Event::Timer`](super::Event::Timer) no later than `deadline`. A key has one
    /// timer, which keeps the earliest deadline, so putting a deadline off costs nothing. When it
    /// fires, the handler has to ask again for the deadlines that remain.
    pub(crate) fn wake_by(&mut self, deadline: Instant) {
        *self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
    }
}
