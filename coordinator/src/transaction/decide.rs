//! What each command does to a transaction that is not ending. Pure.

use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Decision, ProducerId};

use super::{Command, Context, MAX_EPOCH, Phase, Producer, Settings, Transaction};
use crate::limits::ASSURED_PARTITIONS;
use crate::turn::millis;

pub(super) enum Step {
    /// Grant the command as things stand.
    Grant,
    /// Store this, and then grant it.
    Store(Transaction),
    /// Store this, let the transaction end, and then decide again.
    Again(Transaction),
}

pub(super) fn decide(
    stored: Option<&Transaction>,
    command: &Command,
    settings: &Settings,
    context: Context,
) -> Result<Step, ErrorCode> {
    let known = stored.ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    match *command {
        Command::Init { timeout_ms, .. }
            if timeout_ms <= 0 || millis(timeout_ms) > settings.max_timeout =>
        {
            Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT)
        }
        Command::Init { timeout_ms, claim, spare } => match stored {
            Some(stored) => stored.init(timeout_ms, claim, spare),
            // A claim's epoch goes on under the new id, so that a repeat of this is recognised.
            None => {
                let last = claim.map(|it| it.epoch).filter(|it| (0..MAX_EPOCH).contains(it));
                let producer = Producer { id: spare, epoch: last.map_or(0, |last| last + 1) };
                Ok(Step::Store(fresh(producer, claim.map(|it| it.id), timeout_ms)))
            }
        },
        Command::Add(producer, ref partitions) => known?.add(producer, partitions, context),
        Command::Verify(producer, _) => known?.check(producer).map(|()| Step::Grant),
        Command::End { producer, decision, bumps: false, .. } => known?.end(producer, decision),
        Command::End { producer, decision, bumps: true, spare } => {
            known?.end_and_bump(producer, decision, spare, context.wall_ms)
        }
    }
}

impl Transaction {
    /// Its producer may still ask for the new epoch and go on.
    pub(super) fn timed_out(&self) -> Self {
        self.bumped(Decision::Abort)
    }

    /// With all markers written.
    pub(super) fn completed(&self, decision: Decision) -> Self {
        Self { phase: Phase::Ended(decision), partitions: BTreeMap::new(), ..*self }
    }

    fn init(
        &self,
        timeout_ms: i32,
        claim: Option<Producer>,
        spare: ProducerId,
    ) -> Result<Step, ErrorCode> {
        let is_repeat = claim.is_some_and(|claim| self.follows(claim));
        if !is_repeat && claim.is_some_and(|claim| self.check(claim).is_err()) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        let predecessor = claim.map(|claim| claim.id);
        if self.phase == Phase::Open {
            return Ok(Step::Again(Self { predecessor, ..self.bumped(Decision::Abort) }));
        }
        let producer = match self.producer.epoch.saturating_add((!is_repeat).into()) {
            epoch @ ..=MAX_EPOCH => Producer { epoch, ..self.producer },
            _ => Producer { id: spare, epoch: 0 },
        };
        Ok(Step::Store(fresh(producer, predecessor, timeout_ms)))
    }

    fn add(
        &self,
        producer: Producer,
        partitions: &[(Str, i32)],
        context: Context,
    ) -> Result<Step, ErrorCode> {
        self.check(producer)?;
        if partitions.iter().all(|(topic, index)| self.includes(topic, *index)) {
            return Ok(Step::Grant);
        }
        let started_ms = if self.phase == Phase::Open { self.started_ms } else { context.wall_ms };
        let mut next = Self { phase: Phase::Open, started_ms, predecessor: None, ..self.clone() };
        for (topic, index) in partitions {
            next.partitions.entry(topic.clone()).or_default().insert(*index);
        }
        if !context.has_room_for_partitions && next.partition_count() > ASSURED_PARTITIONS {
            // Clients retry this, and there is room again as other transactions end.
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        Ok(Step::Store(next))
    }

    fn end(&self, producer: Producer, decision: Decision) -> Result<Step, ErrorCode> {
        self.check(producer)?;
        match self.phase {
            Phase::Open => Ok(Step::Store(Self { phase: Phase::Ending(decision), ..self.clone() })),
            phase if phase == Phase::Ended(decision) => Ok(Step::Grant),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// The epoch tells a repeat from a new request, so one that is late cannot end the wrong
    /// transaction.
    fn end_and_bump(
        &self,
        producer: Producer,
        decision: Decision,
        spare: Option<ProducerId>,
        now_ms: i64,
    ) -> Result<Step, ErrorCode> {
        if self.follows(producer) {
            return match self.phase {
                Phase::Ended(ended) if ended != decision => Err(ErrorCode::INVALID_TXN_STATE),
                Phase::Ended(_) if self.producer.epoch <= MAX_EPOCH => Ok(Step::Grant),
                Phase::Ended(_) => {
                    let id = spare.expect("an end from the last epoch brings a spare id");
                    Ok(Step::Store(Self { producer: Producer { id, epoch: 0 }, ..self.clone() }))
                }
                _ => Err(ErrorCode::PRODUCER_FENCED),
            };
        }
        self.check(producer)?;
        let next = match (self.phase, decision) {
            (Phase::Open, _) => self.bumped(decision),
            // A client cannot know whether its first write got as far as opening the transaction.
            (_, Decision::Abort) => Self { started_ms: now_ms, ..self.bumped(decision) },
            (_, Decision::Commit) => return Err(ErrorCode::INVALID_TXN_STATE),
        };
        // The markers need the old id, so a new one is taken only after them.
        Ok(if next.producer.epoch > MAX_EPOCH { Step::Again(next) } else { Step::Store(next) })
    }

    fn bumped(&self, decision: Decision) -> Self {
        Self {
            producer: Producer { epoch: self.producer.epoch + 1, ..self.producer },
            phase: Phase::Ending(decision),
            predecessor: Some(self.producer.id),
            ..self.clone()
        }
    }

    fn check(&self, claim: Producer) -> Result<(), ErrorCode> {
        if claim.id != self.producer.id {
            return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
        }
        if claim.epoch != self.producer.epoch || claim.epoch > MAX_EPOCH {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        Ok(())
    }
}

fn fresh(producer: Producer, predecessor: Option<ProducerId>, timeout_ms: i32) -> Transaction {
    let (phase, partitions) = (Phase::Empty, BTreeMap::new());
    let (started_ms, updated_ms) = (-1, -1);
    Transaction { producer, phase, timeout_ms, started_ms, partitions, updated_ms, predecessor }
}
