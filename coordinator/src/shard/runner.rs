//! The way of one job: queue, decide, write, replay, answer.

use std::collections::VecDeque;

use ottla_protocol::ErrorCode;

use super::line::Job;
use super::writes::{Then, Write, Writes};
use super::{Effect, Seat, WriteError};
use crate::group::{Access, Work};
use crate::turn::{Draft, Step, Turn};
use crate::{Answer, Context, Refusal, Settings, Ticket, limits};

/// What the groups of a shard share.
#[derive(Debug)]
pub(super) struct Runner {
    pub(super) settings: Settings,
    pub(super) effects: VecDeque<Effect>,
    pub(super) writes: Writes,
    /// The weight of the queued jobs and the unsettled writes.
    backlog_bytes: usize,
}

impl Runner {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, effects: VecDeque::new(), writes: Writes::default(), backlog_bytes: 0 }
    }

    pub(super) fn submit(&mut self, seat: &mut Seat, mut job: Job, context: Context<'_>) {
        let access = job.work.access();
        if access != Access::Read
            && self.backlog_bytes >= limits::BACKLOG_BYTES
            && let Some(ticket) = job.ticket.take()
        {
            let message = "The coordinator has too many requests waiting for its log.";
            return self
                .refuse(ticket, Refusal::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message));
        }
        if seat.line.admits(access) {
            return self.run(seat, job, context);
        }
        let weight = match &job.work {
            Work::Command(command) => command.weight(),
            chore if seat.line.has(chore) => return,
            _ => 0,
        };
        self.backlog_bytes += weight;
        seat.line.push_back(job, weight);
    }

    pub(super) fn run_queued(&mut self, seat: &mut Seat, context: Context<'_>) {
        while let Some((job, weight)) = seat.line.pop_ready() {
            self.backlog_bytes -= weight;
            self.run(seat, job, context);
        }
    }

    /// Ends a write, which is either committed or certainly not in the log.
    pub(super) fn settle(
        &mut self,
        seat: &mut Seat,
        write: Write,
        outcome: Result<(), WriteError>,
        context: Context<'_>,
    ) {
        self.backlog_bytes -= write.weight();
        seat.line.end_write(write.access);
        let outcome = outcome.map_err(|error| error.refusal(write.access));
        if outcome.is_ok() {
            // From the very bytes that a loader will read.
            for encoded in write.records {
                let decoded = encoded.decode().ok().flatten();
                let (_, record) = decoded.expect("a record that was just encoded can be decoded");
                seat.group.replay(record);
            }
        }
        if write.access != Access::Commit {
            self.run(seat, Job::new(Work::Settled(outcome.clone()), None), context);
        }
        match (write.then, outcome) {
            (Then::Nothing, _) => {}
            (Then::Answer(ticket, answer), outcome) => {
                self.answer(ticket, outcome.map(|()| answer))
            }
            (Then::Again(job), Ok(())) => seat.line.push_front(job),
            (Then::Again(job), Err(refusal)) => self.answer(job.ticket, Err(refusal)),
        }
    }

    pub(super) fn refuse(&mut self, ticket: Ticket, refusal: Refusal) {
        self.answer(Some(ticket), Err(refusal));
    }

    fn run(&mut self, seat: &mut Seat, job: Job, context: Context<'_>) {
        let Job { work, ticket } = job;
        let mut turn = Turn {
            group_id: &seat.id,
            context,
            settings: &self.settings,
            effects: &mut self.effects,
            alarm: &mut seat.alarm,
            ticket,
            draft: Draft::default(),
        };
        let step = seat.group.run(&work, &mut turn);
        let Turn { ticket, draft, .. } = turn;
        let (access, writes) = (work.access(), !draft.records.is_empty() || draft.is_too_large);
        let then = match step {
            Err(refusal) => return self.answer(ticket, Err(refusal)),
            Ok(Step::Answer(answer)) if !writes => return self.answer(ticket, Ok(answer)),
            Ok(Step::Answer(answer)) => Then::Answer(ticket, answer),
            Ok(Step::Again) => {
                assert!(writes, "a turn that changed nothing would repeat for ever");
                Then::Again(Job { work, ticket })
            }
            Ok(Step::Done) => {
                assert!(ticket.is_none(), "a command was neither answered nor parked");
                Then::Nothing
            }
        };
        if !writes {
            return;
        }
        let Draft { records, bytes, is_too_large } = draft;
        let write = Write { group: seat.id.clone(), access, records, bytes, then };
        self.backlog_bytes += write.weight();
        seat.line.begin_write(access);
        if is_too_large {
            self.settle(seat, write, Err(WriteError::TooLarge), context);
        } else {
            self.writes.push(write);
        }
    }

    fn answer(&mut self, ticket: Option<Ticket>, outcome: Result<Answer, Refusal>) {
        self.effects.extend(ticket.map(|ticket| Effect::Answer(ticket, outcome)));
    }
}
