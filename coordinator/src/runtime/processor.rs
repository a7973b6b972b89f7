//! The way of one command or event: queue, handle, write, replay, reply.

use std::collections::VecDeque;

use ottla_protocol::{ErrorCode, Str};

use super::context::RecordBuffer;
use super::queue::Input;
use super::shard::Entry;
use super::writes::{PendingWrites, Write, WriteKind};
use super::{
    Access, AfterCommit, Effect, Environment, Event, EventContext, ReplyToken, Request,
    StateMachine,
};
use crate::{CoordinatorError, WriteError, limits};

/// Runs the state machines of one shard, and holds what they share.
#[derive(Debug)]
pub(super) struct EventProcessor<M: StateMachine> {
    settings: M::Settings,
    pub(super) effects: VecDeque<Effect<M>>,
    pub(super) writes: PendingWrites<Continuation<M>>,
    /// The memory of the queued commands and the pending writes.
    backlog_bytes: usize,
}

/// Who waits for a write.
#[derive(Debug)]
pub(super) enum Continuation<M: StateMachine> {
    Key(Str, Deferred<M>),
    Marker(ReplyToken),
}

/// What is left of a command or event while its records are uncommitted.
#[derive(Debug)]
pub(super) struct Deferred<M: StateMachine> {
    access: Access,
    too_large_code: ErrorCode,
    next: NextStep<M>,
}

#[derive(Debug)]
enum NextStep<M: StateMachine> {
    Reply(ReplyToken, M::Reply),
    Repeat(Input<M>),
    Nothing,
}

impl<M: StateMachine> EventProcessor<M> {
    pub(super) fn new(settings: M::Settings) -> Self {
        Self { settings, effects: VecDeque::new(), writes: PendingWrites::new(), backlog_bytes: 0 }
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.backlog_bytes >= limits::BACKLOG_BYTES
    }

    /// Runs `input` now if it has nothing to wait for, and otherwise queues it.
    pub(super) fn submit(&mut self, entry: &mut Entry<M>, input: Input<M>, env: Environment<'_>) {
        if entry.queue.can_skip(&input, entry.machine.is_paused()) {
            return self.run(entry, input, env);
        }
        self.backlog_bytes += input.held_bytes();
        entry.queue.push_back(input);
    }

    pub(super) fn run_queued(&mut self, entry: &mut Entry<M>, env: Environment<'_>) {
        while let Some(input) = entry.queue.pop_ready(entry.machine.is_paused()) {
            self.backlog_bytes -= input.held_bytes();
            self.run(entry, input, env);
        }
    }

    pub(super) fn push_write(&mut self, write: Write<Continuation<M>>) {
        self.backlog_bytes += write.held_bytes();
        self.writes.push(write);
    }

    /// Takes a write that is no longer pending off the backlog.
    pub(super) fn release(&mut self, write: &Write<Continuation<M>>) {
        self.backlog_bytes -= write.held_bytes();
    }

    /// Goes on after a key's write has been replayed, or is certainly not in the log.
    pub(super) fn complete(
        &mut self,
        entry: &mut Entry<M>,
        Deferred { access, too_large_code, next }: Deferred<M>,
        written: Result<(), WriteError>,
        env: Environment<'_>,
    ) {
        entry.queue.end_write(access);
        let written = written.map_err(|error| CoordinatorError::of_write(error, too_large_code));
        if access != Access::Pipelined {
            self.run(entry, Input::Event(Event::Written(written.clone())), env);
        }
        self.proceed(entry, next, written);
    }

    pub(super) fn reply(&mut self, token: ReplyToken, reply: Result<M::Reply, CoordinatorError>) {
        self.effects.push_back(Effect::Reply(token, reply));
    }

    fn run(&mut self, entry: &mut Entry<M>, input: Input<M>, env: Environment<'_>) {
        let access = input.access();
        let too_large_code = match &input {
            Input::Command(command, _) => command.too_large_code(),
            Input::Event(_) => ErrorCode::UNKNOWN_SERVER_ERROR,
        };
        let mut cx = EventContext {
            key: &entry.key,
            env,
            settings: &self.settings,
            has_backlog: entry.queue.len() > 0,
            effects: &mut self.effects,
            deadline: &mut entry.deadline,
            token: None,
            buffer: RecordBuffer::default(),
            tasks: Vec::new(),
        };
        let next = handle(&mut entry.machine, input, &mut cx);
        let has_records = cx.has_records();
        let EventContext { buffer, tasks, .. } = cx;
        for task in tasks {
            entry.queue.push_back(Input::Event(Event::Task(task)));
        }
        if has_records {
            self.write(entry, buffer, Deferred { access, too_large_code, next }, env);
        } else {
            assert!(!matches!(next, NextStep::Repeat(_)), "it would repeat for ever");
            self.proceed(entry, next, Ok(()));
        }
    }

    fn write(
        &mut self,
        entry: &mut Entry<M>,
        RecordBuffer { transaction, records, bytes, is_too_large }: RecordBuffer,
        deferred: Deferred<M>,
        env: Environment<'_>,
    ) {
        entry.queue.begin_write(deferred.access);
        if is_too_large {
            return self.complete(entry, deferred, Err(WriteError::TooLarge), env);
        }
        let kind = transaction.map_or(WriteKind::Plain, WriteKind::Transactional);
        let continuation = Continuation::Key(entry.key.clone(), deferred);
        self.push_write(Write { kind, records, bytes, continuation });
    }

    fn proceed(
        &mut self,
        entry: &mut Entry<M>,
        next: NextStep<M>,
        written: Result<(), CoordinatorError>,
    ) {
        match (next, written) {
            (NextStep::Reply(token, reply), written) => self.reply(token, written.map(|()| reply)),
            (NextStep::Repeat(input), Ok(())) => {
                self.backlog_bytes += input.held_bytes();
                entry.queue.push_front(input);
            }
            (NextStep::Repeat(Input::Command(_, token)), Err(error)) => {
                self.reply(token, Err(error));
            }
            // The state machine has heard of any error through `Event::Written`.
            (NextStep::Repeat(Input::Event(_)) | NextStep::Nothing, _) => {}
        }
    }
}

/// Calls the handler for `input`. If that refuses a command, replies and discards its records.
fn handle<M: StateMachine>(
    machine: &mut M,
    input: Input<M>,
    cx: &mut EventContext<'_, M>,
) -> NextStep<M> {
    match input {
        Input::Event(event) => match machine.handle_event(&event, cx) {
            AfterCommit::Repeat => NextStep::Repeat(Input::Event(event)),
            AfterCommit::Nothing => NextStep::Nothing,
        },
        Input::Command(command, token) => {
            cx.token = Some(token);
            match (machine.handle_command(&command, cx), cx.token.take()) {
                (Ok(AfterCommit::Reply(reply)), Some(token)) => NextStep::Reply(token, reply),
                (Ok(AfterCommit::Repeat), Some(token)) => {
                    NextStep::Repeat(Input::Command(command, token))
                }
                (Ok(AfterCommit::Nothing), None) => NextStep::Nothing,
                (Err(error), Some(token)) => {
                    cx.buffer = RecordBuffer::default();
                    cx.reply(token, Err(error));
                    NextStep::Nothing
                }
                _ => panic!("a command's handler must either reply or defer its reply"),
            }
        }
    }
}
