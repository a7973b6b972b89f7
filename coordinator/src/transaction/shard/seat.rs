//! One transactional id: what it is waiting for, and what it does next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Decision, Offset};

use super::Desk;
use crate::transaction::decide::{Step, decide};
use crate::transaction::state::to_record;
use crate::transaction::{Command, Context, Effect, Ending, Finished, Grant, Phase, Transaction};
use crate::turn::{RETRY_AFTER, millis};
use crate::writes::{Kind, Write};
use crate::{Refusal, Ticket, WriteError, limits};

#[derive(Debug)]
pub(super) struct Job {
    pub(super) command: Command,
    pub(super) ticket: Ticket,
}

#[derive(Debug)]
pub(super) struct Seat {
    id: Str,
    stored: Option<Transaction>,
    /// Where the batch that holds `stored` ends.
    position: Offset,
    /// A job stays in the line until it is answered.
    line: VecDeque<Job>,
    writing: Option<Writing>,
    /// When it acts unasked: to time out, to complete, or to expire. `None` while markers are out.
    due: Option<Instant>,
    /// The alarm that the driver has. It may be early, so that putting `due` off costs nothing.
    armed: Option<Instant>,
    is_marked: bool,
}

/// Why a record is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writing {
    /// The first job is granted with it.
    Answer,
    /// The first job needs it before it can go on.
    Preparation,
    Unasked,
}

impl Seat {
    pub(super) fn new(id: Str) -> Self {
        let (stored, line, writing, due, armed, is_marked) = Default::default();
        Self { id, stored, position: Offset::ZERO, line, writing, due, armed, is_marked }
    }

    pub(super) fn stored(&self) -> Option<&Transaction> {
        self.stored.as_ref()
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.stored.is_none() && self.line.is_empty()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.line.len() >= limits::WAITING_PER_ID
    }

    pub(super) fn finished(&self) -> Option<Finished> {
        let stored = self.stored().filter(|_| self.line.is_empty() && self.writing.is_none())?;
        let commit_began_ms = match stored.phase {
            Phase::Ended(Decision::Commit) => Some(stored.started_ms),
            Phase::Ended(Decision::Abort) | Phase::Empty => None,
            Phase::Open | Phase::Ending(_) => return None,
        };
        Some(Finished { id: self.id.clone(), commit_began_ms, updated_ms: stored.updated_ms })
    }

    pub(super) fn evict(&mut self, listed: &Finished, context: Context) {
        if self.finished().as_ref() == Some(listed) {
            self.due = Some(context.now);
        }
    }

    pub(super) fn enqueue(&mut self, job: Job) {
        self.line.push_back(job);
    }

    pub(super) fn on_alarm(&mut self) {
        self.armed = None;
    }

    pub(super) fn on_marked(&mut self) {
        self.is_marked = true;
    }

    /// Ends the write that was on its way, which is either committed or certainly not in the log.
    pub(super) fn settle(
        &mut self,
        outcome: Result<(Option<Transaction>, Offset), WriteError>,
        desk: &mut Desk,
        context: Context,
    ) {
        let writing = self.writing.take().expect("only what was written is settled");
        match outcome {
            Ok((stored, end)) => {
                self.replay(stored, end, desk, context);
                if writing == Writing::Answer {
                    self.answer(Ok(true), desk);
                }
            }
            Err(_) if writing == Writing::Unasked => self.due = Some(context.now + RETRY_AFTER),
            Err(error) => self.answer(Err(Refusal::from(error).code), desk),
        }
    }

    pub(super) fn replay(
        &mut self,
        stored: Option<Transaction>,
        end: Offset,
        desk: &mut Desk,
        context: Context,
    ) {
        // Another node's clock may have set `since_ms`, so it can shorten the wait but not prolong it.
        let after = |since_ms: i64, whole: Duration| {
            let spent_ms = context.expiry_ms.map_or(0, |now_ms| now_ms.saturating_sub(since_ms));
            let spent_ms = spent_ms.try_into().unwrap_or(0);
            Some(context.now + whole.saturating_sub(Duration::from_millis(spent_ms)))
        };
        let was_open = self.phase() == Some(Phase::Open);
        self.due = stored.as_ref().and_then(|stored| match stored.phase {
            Phase::Open if was_open => self.due,
            Phase::Open => after(stored.started_ms, millis(stored.timeout_ms)),
            Phase::Empty | Phase::Ended(_) => after(stored.updated_ms, desk.settings.id_expiration),
            Phase::Ending(decision) => {
                let topics = stored.partitions.iter();
                let each =
                    topics.flat_map(|(topic, all)| all.iter().map(|&it| (topic.clone(), it)));
                let (producer, partitions) = (stored.producer, each.collect());
                let ending = Ending { producer, decision, decided_at: end, partitions };
                desk.effects.push_back(Effect::Mark(self.id.clone(), ending));
                None
            }
        });
        (self.stored, self.position) = (stored, end);
    }

    /// Does all that can be done without waiting.
    pub(super) fn advance(&mut self, desk: &mut Desk, context: Context) {
        if std::mem::take(&mut self.is_marked) {
            self.due = Some(context.now);
        }
        while self.writing.is_none() {
            let is_due = self.due.is_some_and(|due| due <= context.now);
            if let Some(stored) = self.stored.as_ref().filter(|_| is_due) {
                let next = match stored.phase {
                    Phase::Open => Some(stored.timed_out()),
                    Phase::Ending(decision) => Some(stored.completed(decision)),
                    Phase::Empty | Phase::Ended(_) => None,
                };
                return self.write(next, Writing::Unasked, desk, context);
            }
            let is_ending = matches!(self.phase(), Some(Phase::Ending(_)));
            let Some(job) = self.line.front().filter(|_| !is_ending) else {
                return self.arm(desk);
            };
            match decide(self.stored(), &job.command, &desk.settings, context) {
                Ok(Step::Store(next)) => self.write(Some(next), Writing::Answer, desk, context),
                Ok(Step::Again(next)) => {
                    self.write(Some(next), Writing::Preparation, desk, context)
                }
                Ok(Step::Grant) => self.answer(Ok(false), desk),
                Err(code) => self.answer(Err(code), desk),
            }
        }
    }

    fn phase(&self) -> Option<Phase> {
        self.stored.as_ref().map(|stored| stored.phase)
    }

    fn arm(&mut self, desk: &mut Desk) {
        let wanted = self.due.into_iter().chain(self.armed).min().filter(|_| !self.is_vacant());
        if wanted != self.armed {
            self.armed = wanted;
            desk.effects.push_back(Effect::Alarm(self.id.clone(), wanted));
        }
    }

    fn write(
        &mut self,
        next: Option<Transaction>,
        why: Writing,
        desk: &mut Desk,
        context: Context,
    ) {
        let next = next.map(|next| Transaction { updated_ms: context.wall_ms, ..next });
        let record = to_record(&self.id, next.as_ref());
        let (bytes, purpose) = (record.size(), self.id.clone());
        let write = Write { kind: Kind::Plain, records: vec![record], bytes, purpose };
        desk.backlog_bytes += write.weight();
        desk.writes.push(write);
        self.writing = Some(why);
    }

    /// Answers the first job. `outcome` tells whether it was recorded.
    fn answer(&mut self, outcome: Result<bool, ErrorCode>, desk: &mut Desk) {
        let Job { command, ticket } = self.line.pop_front().expect("a job waits for its answer");
        desk.backlog_bytes -= command.weight();
        let grant = outcome.map(|is_recorded| {
            let stored = self.stored().expect("nothing is granted for an unknown id");
            let includes = match &command {
                Command::Add(_, named) | Command::Verify(_, named) => {
                    named.iter().map(|(topic, index)| stored.includes(topic, *index)).collect()
                }
                Command::Init { .. } | Command::End { .. } => Vec::new(),
            };
            Grant { producer: stored.producer, as_of: self.position, includes, is_recorded }
        });
        desk.effects.push_back(Effect::Answer(ticket, grant));
    }
}
