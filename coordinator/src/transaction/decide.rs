//! What each command does to a transaction that is not being committed or aborted. Pure.

use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Decision, ProducerId};

use super::{Command, MAX_EPOCH, Settings, TransactionMetadata, TransactionState};
use crate::Producer;
use crate::limits::ASSURED_PARTITIONS;
use crate::runtime::{Environment, millis};

/// The change that a command needs before it succeeds.
pub(super) enum Transition {
    /// The command succeeds as things stand.
    None,
    /// The command succeeds once this is committed.
    Final(TransactionMetadata),
    /// This ends the transaction. Once that is complete, the command is decided again.
    Intermediate(TransactionMetadata),
}

pub(super) fn decide(
    stored: Option<&TransactionMetadata>,
    command: &Command,
    settings: &Settings,
    env: Environment<'_>,
) -> Result<Transition, ErrorCode> {
    let known = stored.ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    match *command {
        Command::InitProducerId { timeout_ms, .. }
            if timeout_ms <= 0 || millis(timeout_ms) > settings.max_timeout =>
        {
            Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT)
        }
        Command::InitProducerId { timeout_ms, expected, new_producer_id } => match stored {
            Some(stored) => stored.init(timeout_ms, expected, new_producer_id),
            // The expected epoch goes on under the new id, so that a retry is recognised.
            None => {
                let last = expected.map(|it| it.epoch).filter(|it| (0..MAX_EPOCH).contains(it));
                let producer =
                    Producer { id: new_producer_id, epoch: last.map_or(0, |last| last + 1) };
                Ok(Transition::Final(empty(producer, expected.map(|it| it.id), timeout_ms)))
            }
        },
        Command::AddPartitions(producer, ref partitions) => known?.add(producer, partitions, env),
        Command::VerifyPartitions(producer, _) => known?.check(producer).map(|()| Transition::None),
        Command::EndTxn { producer, decision, bumps_epoch: false, .. } => {
            known?.end(producer, decision)
        }
        Command::EndTxn { producer, decision, bumps_epoch: true, new_producer_id } => {
            known?.end_and_bump(producer, decision, new_producer_id, env.wall_ms)
        }
    }
}

impl TransactionMetadata {
    /// The abort of a transaction that has timed out. Its producer may still ask for the new epoch,
    /// and go on.
    pub(super) fn timed_out(&self) -> Self {
        self.prepare_with_epoch_bump(Decision::Abort)
    }

    /// The transaction once all its markers are written.
    pub(super) fn completed(&self, decision: Decision) -> Self {
        Self { state: TransactionState::Complete(decision), partitions: BTreeMap::new(), ..*self }
    }

    fn init(
        &self,
        timeout_ms: i32,
        expected: Option<Producer>,
        new_producer_id: ProducerId,
    ) -> Result<Transition, ErrorCode> {
        let is_retry = expected.is_some_and(|expected| self.is_previous_epoch(expected));
        if !is_retry && expected.is_some_and(|expected| self.check(expected).is_err()) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        let previous_producer_id = expected.map(|expected| expected.id);
        if self.state == TransactionState::Ongoing {
            return Ok(Transition::Intermediate(Self {
                previous_producer_id,
                ..self.prepare_with_epoch_bump(Decision::Abort)
            }));
        }
        let producer = match self.producer.epoch.saturating_add((!is_retry).into()) {
            epoch @ ..=MAX_EPOCH => Producer { epoch, ..self.producer },
            _ => Producer { id: new_producer_id, epoch: 0 },
        };
        Ok(Transition::Final(empty(producer, previous_producer_id, timeout_ms)))
    }

    fn add(
        &self,
        producer: Producer,
        partitions: &[(Str, i32)],
        env: Environment<'_>,
    ) -> Result<Transition, ErrorCode> {
        self.check(producer)?;
        if partitions.iter().all(|(topic, index)| self.includes(topic, *index)) {
            return Ok(Transition::None);
        }
        let started_ms =
            if self.state == TransactionState::Ongoing { self.started_ms } else { env.wall_ms };
        let mut next = Self {
            state: TransactionState::Ongoing,
            started_ms,
            previous_producer_id: None,
            ..self.clone()
        };
        for (topic, index) in partitions {
            next.partitions.entry(topic.clone()).or_default().insert(*index);
        }
        if !env.has_room_to_grow && next.partition_count() > ASSURED_PARTITIONS {
            // Clients retry this, and there is room again as other transactions end.
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        Ok(Transition::Final(next))
    }

    fn end(&self, producer: Producer, decision: Decision) -> Result<Transition, ErrorCode> {
        self.check(producer)?;
        match self.state {
            TransactionState::Ongoing => Ok(Transition::Final(Self {
                state: TransactionState::Prepare(decision),
                ..self.clone()
            })),
            state if state == TransactionState::Complete(decision) => Ok(Transition::None),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// The epoch tells a retry from a new request, so one that is late cannot end the wrong
    /// transaction.
    fn end_and_bump(
        &self,
        producer: Producer,
        decision: Decision,
        new_producer_id: Option<ProducerId>,
        now_ms: i64,
    ) -> Result<Transition, ErrorCode> {
        if self.is_previous_epoch(producer) {
            return match self.state {
                TransactionState::Complete(ended) if ended != decision => {
                    Err(ErrorCode::INVALID_TXN_STATE)
                }
                TransactionState::Complete(_) if self.producer.epoch <= MAX_EPOCH => {
                    Ok(Transition::None)
                }
                TransactionState::Complete(_) => {
                    let id = new_producer_id.expect("an end from the last epoch brings a new id");
                    Ok(Transition::Final(Self {
                        producer: Producer { id, epoch: 0 },
                        ..self.clone()
                    }))
                }
                _ => Err(ErrorCode::PRODUCER_FENCED),
            };
        }
        self.check(producer)?;
        let next = match (self.state, decision) {
            (TransactionState::Ongoing, _) => self.prepare_with_epoch_bump(decision),
            // A client cannot know whether its first write got as far as opening the transaction.
            (_, Decision::Abort) => {
                Self { started_ms: now_ms, ..self.prepare_with_epoch_bump(decision) }
            }
            (_, Decision::Commit) => return Err(ErrorCode::INVALID_TXN_STATE),
        };
        // The markers need the old id, so a new one is taken only after them.
        Ok(if next.producer.epoch > MAX_EPOCH {
            Transition::Intermediate(next)
        } else {
            Transition::Final(next)
        })
    }

    fn prepare_with_epoch_bump(&self, decision: Decision) -> Self {
        Self {
            producer: Producer { epoch: self.producer.epoch + 1, ..self.producer },
            state: TransactionState::Prepare(decision),
            previous_producer_id: Some(self.producer.id),
            ..self.clone()
        }
    }

    fn check(&self, expected: Producer) -> Result<(), ErrorCode> {
        if expected.id != self.producer.id {
            return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
        }
        if expected.epoch != self.producer.epoch || expected.epoch > MAX_EPOCH {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        Ok(())
    }
}

fn empty(
    producer: Producer,
    previous_producer_id: Option<ProducerId>,
    timeout_ms: i32,
) -> TransactionMetadata {
    TransactionMetadata {
        producer,
        state: TransactionState::Empty,
        timeout_ms,
        started_ms: -1,
        partitions: BTreeMap::new(),
        updated_ms: -1,
        previous_producer_id,
    }
}
