//! One key's queue, which holds work back until the writes that it depends on are committed.

use std::collections::VecDeque;
use std::mem::discriminant;

use super::{Access, Event, ReplyToken, Request, StateMachine};

/// What a state machine is given to handle.
#[derive(Debug)]
pub(super) enum Input<M: StateMachine> {
    Command(M::Command, ReplyToken),
    Event(Event<M::Task>),
}

#[derive(Debug, Default)]
pub(super) struct KeyQueue<M: StateMachine> {
    waiting: VecDeque<Input<M>>,
    /// How many [`Access::Pipelined`] writes are uncommitted.
    pipelined_writes: usize,
    /// Whether any other write is. There is at most one.
    has_serial_write: bool,
}

impl<M: StateMachine> Input<M> {
    pub(super) fn access(&self) -> Access {
        match self {
            Self::Command(command, _) => command.access(),
            Self::Event(Event::Task(_)) => Access::Exclusive,
            Self::Event(Event::Loaded | Event::Timer(_) | Event::Written(_)) => Access::Serial,
        }
    }

    /// What it counts for in the shard's backlog while it is queued.
    pub(super) fn held_bytes(&self) -> usize {
        match self {
            Self::Command(command, _) => command.held_bytes(),
            Self::Event(_) => 0,
        }
    }

    fn is_command(&self) -> bool {
        matches!(self, Self::Command(..))
    }

    fn does_the_work_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Event(Event::Task(ours)), Self::Event(Event::Task(theirs))) => {
                discriminant(ours) == discriminant(theirs)
            }
            (Self::Event(Event::Timer(_)), Self::Event(Event::Timer(_))) => true,
            _ => false,
        }
    }
}

impl<M: StateMachine> KeyQueue<M> {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Whether nothing waits, and no write is uncommitted.
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.pipelined_writes == 0 && !self.has_serial_write
    }

    /// Whether `input` may run without being queued.
    pub(super) fn can_skip(&self, input: &Input<M>, is_paused: bool) -> bool {
        let is_next = self.waiting.is_empty() && !(is_paused && input.is_command());
        input.access() == Access::Read || (is_next && self.allows(input.access()))
    }

    /// Drops an event if one like it is waiting already, which bounds how many there are.
    pub(super) fn push_back(&mut self, input: Input<M>) {
        if input.is_command() || !self.waiting.iter().any(|it| it.does_the_work_of(&input)) {
            self.waiting.push_back(input);
        }
    }

    pub(super) fn push_front(&mut self, input: Input<M>) {
        self.waiting.push_front(input);
    }

    /// Takes the first input if it may run now. While `is_paused`, that is the first event.
    pub(super) fn pop_ready(&mut self, is_paused: bool) -> Option<Input<M>> {
        let next = self.waiting.iter().position(|input| !(is_paused && input.is_command()))?;
        if self.allows(self.waiting[next].access()) { self.waiting.remove(next) } else { None }
    }

    pub(super) fn begin_write(&mut self, access: Access) {
        match access {
            Access::Pipelined => self.pipelined_writes += 1,
            Access::Serial | Access::Exclusive => self.has_serial_write = true,
            Access::Read => unreachable!("a read writes nothing"),
        }
    }

    pub(super) fn end_write(&mut self, access: Access) {
        match access {
            Access::Pipelined => self.pipelined_writes -= 1,
            _ => self.has_serial_write = false,
        }
    }

    fn allows(&self, access: Access) -> bool {
        match access {
            Access::Read => true,
            Access::Pipelined | Access::Serial => !self.has_serial_write,
            Access::Exclusive => !self.has_serial_write && self.pipelined_writes == 0,
        }
    }
}
