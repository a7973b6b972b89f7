//! The way of one job: queue, decide, write, replay, answer.

use std::collections::VecDeque;

use ottla_protocol::{ErrorCode, Str};
use ottla_record::Marker;

use super::line::Job;
use super::{Effect, Involved, Seat};
use crate::group::{Access, Work};
use crate::record::Encoded;
use crate::transaction::Producer;
use crate::turn::{Draft, Step, Turn};
use crate::writes::{Kind, Write, Writes};
use crate::{Answer, Context, Refusal, Settings, Ticket, WriteError, limits};

/// What the groups of a shard share.
#[derive(Debug)]
pub(super) struct Runner {
    pub(super) settings: Settings,
    pub(super) effects: VecDeque<Effect>,
    pub(super) writes: Writes<Purpose>,
    pub(super) involved: Involved,
    /// The weight of the queued jobs and the unsettled writes.
    backlog_bytes: usize,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most writes are turns")]
pub(super) enum Purpose {
    /// The records of one turn of this group.
    Turn(Str, Sequel),
    Marker(Ticket),
}

/// What is left of a turn while its records are on their way.
#[derive(Debug)]
pub(super) struct Sequel {
    access: Access,
    then: Then,
}

#[derive(Debug)]
enum Then {
    Nothing,
    Answer(Option<Ticket>, Answer),
    Again(Job),
}

impl Runner {
    pub(super) fn new(settings: Settings, involved: Involved) -> Self {
        let (effects, writes) = (VecDeque::new(), Writes::new());
        Self { settings, effects, writes, involved, backlog_bytes: 0 }
    }

    pub(super) fn submit_marker(
        &mut self,
        producer: Producer,
        marker: Marker,
        ticket: Ticket,
    ) -> Result<(), Refusal> {
        if self.backlog_bytes >= limits::BACKLOG_BYTES {
            return Err(Refusal::overloaded());
        }
        let (kind, purpose) = (Kind::Marker(producer, marker), Purpose::Marker(ticket));
        self.write(Write { kind, records: Vec::new(), bytes: 0, purpose });
        Ok(())
    }

    /// Takes a write that is about to be settled off the backlog.
    pub(super) fn release(&mut self, write: &Write<Purpose>) {
        self.backlog_bytes -= write.weight();
    }

    pub(super) fn submit(&mut self, seat: &mut Seat, mut job: Job, context: Context<'_>) {
        let access = job.work.access();
        if access != Access::Read
            && self.backlog_bytes >= limits::BACKLOG_BYTES
            && let Some(ticket) = job.ticket.take()
        {
            return self.refuse(ticket, Refusal::overloaded());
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
        Sequel { access, then }: Sequel,
        outcome: Result<(Kind, Vec<Encoded>), WriteError>,
        context: Context<'_>,
    ) {
        seat.line.end_write(access);
        let outcome = match outcome {
            Ok((kind, records)) => {
                self.replay(seat, kind, records);
                Ok(())
            }
            Err(WriteError::TooLarge) if access == Access::Commit => {
                Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE.into())
            }
            Err(error) => Err(Refusal::from(error)),
        };
        if access != Access::Commit {
            self.run(seat, Job::new(Work::Settled(outcome.clone()), None), context);
        }
        match (then, outcome) {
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
        let (Draft { kind, records, bytes, is_too_large }, sequel) =
            (draft, Sequel { access, then });
        seat.line.begin_write(access);
        if is_too_large {
            self.settle(seat, sequel, Err(WriteError::TooLarge), context);
        } else {
            self.write(Write {
                kind,
                records,
                bytes,
                purpose: Purpose::Turn(seat.id.clone(), sequel),
            });
        }
    }

    fn write(&mut self, write: Write<Purpose>) {
        self.backlog_bytes += write.weight();
        self.writes.push(write);
    }

    /// From the very bytes that a loader will read.
    fn replay(&mut self, seat: &mut Seat, kind: Kind, records: Vec<Encoded>) {
        let producer = if let Kind::Pending(producer) = kind { Some(producer.id) } else { None };
        self.involved.note(producer, &seat.id);
        for encoded in records {
            let decoded = encoded.decode().ok().flatten();
            let (_, record) = decoded.expect("a record that was just encoded can be decoded");
            seat.group.replay(record, producer);
        }
    }

    fn answer(&mut self, ticket: Option<Ticket>, outcome: Result<Answer, Refusal>) {
        self.effects.extend(ticket.map(|ticket| Effect::Answer(ticket, outcome)));
    }
}
