//! Idempotence: the batches of one partition in order, their sequences, and what each response
//! means for them. No I/O.
//!
//! After any failure the queue waits for all that is in flight, and then goes on from its oldest
//! batch, one at a time until one succeeds. A retry is the same batch with the same producer id,
//! epoch and sequence. Only a batch that is certainly not written is ever split or given a new
//! sequence.

use std::collections::VecDeque;

use ottla_protocol::ErrorCode;
use ottla_record::ValidBatch;
use tokio::time::Instant;

use super::batch::{BatchKey, BatchSequence, ProducerBatch};
use super::builder::MAX_IN_FLIGHT;
use super::delivery::AppendInfo;
use super::transaction::ProducerIdAndEpoch;
use crate::{Error, ErrorKind, Result};

pub(super) type Finished = (ProducerBatch, Result<AppendInfo>);

#[derive(Default)]
pub(super) struct BatchQueue {
    queue: VecDeque<ProducerBatch>,
    in_flight: usize,
    /// Whether the last attempt succeeded, so that the broker knows where the sequence stands.
    is_pipelining: bool,
    /// For the next batch that has no sequence. Each partition bumps its own epoch, since a broker
    /// keeps epochs by partition.
    next_sequence: Option<BatchSequence>,
    /// The broker expects another sequence than that of the oldest batch.
    has_sequence_gap: bool,
}

/// How the broker tells a retry from a new batch.
#[derive(Clone, Copy)]
pub(super) enum Idempotence {
    /// It cannot. With `may_pipeline`, for acks=0, several batches may be in flight all the same.
    Off { may_pipeline: bool },
    /// By this producer id, and an epoch and sequence for each partition.
    On(i64),
    /// The coordinator chooses the epoch too. It changes only while every partition's queue is
    /// empty.
    Transactional(ProducerIdAndEpoch),
}

impl BatchQueue {
    pub(super) fn push(&mut self, batch: ProducerBatch) {
        self.queue.push_back(batch);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn is_waiting_for_broker(&self) -> bool {
        self.in_flight > 0
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.queue.len() > self.in_flight
    }

    /// The bytes of the batch that [`send`](Self::send) would give.
    pub(super) fn next_size(&self) -> Option<usize> {
        self.queue.get(self.in_flight).map(ProducerBatch::size)
    }

    pub(super) fn oldest(&self) -> Option<Instant> {
        self.queue.front().map(|batch| batch.origin.opened_at)
    }

    pub(super) fn has_room(&self, idempotence: Idempotence) -> bool {
        let may_pipeline = match idempotence {
            Idempotence::Off { may_pipeline } => may_pipeline,
            Idempotence::On(_) => self.is_pipelining,
            Idempotence::Transactional(id_and_epoch) => {
                self.is_pipelining && self.has_sequence_of(id_and_epoch)
            }
        };
        let is_in_order = self.queue.iter().take(self.in_flight).all(|batch| batch.is_in_flight);
        is_in_order && self.in_flight < if may_pipeline { MAX_IN_FLIGHT } else { 1 }
    }

    /// Whether the next sequence belongs to `id_and_epoch`, so that forgetting it would restart the
    /// sequence at 0.
    pub(super) fn has_sequence_of(&self, id_and_epoch: ProducerIdAndEpoch) -> bool {
        self.next_sequence.is_some_and(|next| {
            (next.producer_id, next.epoch) == (id_and_epoch.id, id_and_epoch.epoch)
        })
    }

    /// Whether the next send needs a producer id other than `producer_id`, whose epochs are used
    /// up.
    pub(super) fn has_exhausted_epochs(&self, producer_id: i64) -> bool {
        let is_last = |sequence: BatchSequence| {
            sequence.producer_id == producer_id && sequence.epoch == i16::MAX - 1
        };
        self.has_sequence_gap && self.next_sequence.is_some_and(is_last)
    }

    /// The next batch to send, and its key. The queue must [have room](Self::has_room).
    pub(super) fn send(&mut self, idempotence: Idempotence) -> Option<(BatchKey, &ValidBatch)> {
        if let Idempotence::On(producer_id) = idempotence
            && (self.has_sequence_gap || self.next_sequence.is_none())
        {
            let last = self.next_sequence.filter(|last| last.producer_id == producer_id);
            let epoch = last.map_or(0, |last| last.epoch + 1);
            self.next_sequence = Some(BatchSequence {
                producer_id,
                epoch,
                base_sequence: 0,
                is_transactional: false,
            });
            // A batch in doubt keeps its sequence, so that it is recognised or refused, but never
            // written twice.
            self.queue
                .iter_mut()
                .filter(|batch| !batch.is_in_doubt)
                .for_each(ProducerBatch::clear_sequence);
            self.has_sequence_gap = false;
        }
        if let Idempotence::Transactional(
            id_and_epoch @ ProducerIdAndEpoch { id: producer_id, epoch },
        ) = idempotence
            && !self.has_sequence_of(id_and_epoch)
        {
            self.next_sequence = Some(BatchSequence {
                producer_id,
                epoch,
                base_sequence: 0,
                is_transactional: true,
            });
            self.is_pipelining = false;
        }
        let batch = self.queue.get_mut(self.in_flight)?;
        if let (None, Some(next)) = (batch.sequence, self.next_sequence) {
            batch.sequence = Some(next);
            self.next_sequence = Some(next.after(batch.records.len()));
        }
        batch.is_in_flight = true;
        self.in_flight += 1;
        Some((batch.key(), batch.seal()))
    }

    /// Takes the response to the batch with `key`, and gives the batch back if its outcome is
    /// final.
    pub(super) fn on_response(
        &mut self,
        key: BatchKey,
        response: Result<AppendInfo>,
    ) -> Option<Finished> {
        let place =
            self.queue.iter().position(|batch| batch.key() == key).expect("it is in flight");
        let mut batch = self.queue.remove(place)?;
        batch.is_in_flight = false;
        self.in_flight -= 1;
        let error = match response {
            Ok(append_info) => {
                // Pipeline only if no older batch waits for a retry. That one must stay among the
                // five that the broker remembers, or its retry would not be recognised.
                self.is_pipelining = place == 0 && (self.is_pipelining || self.in_flight == 0);
                return Some((batch, Ok(append_info)));
            }
            Err(error) => error,
        };
        self.is_pipelining = false;
        batch.is_in_doubt |= error.maybe_written();

        let has_sequence_gap = batch.sequence.is_some()
            && matches!(
                error.error_code(),
                ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                    | ErrorCode::UNKNOWN_PRODUCER_ID
                    | ErrorCode::INVALID_PRODUCER_EPOCH
            );
        let may_be_one_record =
            matches!(error.kind(), ErrorKind::RecordTooLarge | ErrorKind::InvalidRecord);
        let may_choose_epoch = batch.sequence.is_some_and(|sequence| !sequence.is_transactional);
        if has_sequence_gap && place > 0 {
            // An earlier batch failed, so this one is merely retried after it.
        } else if has_sequence_gap && may_choose_epoch && !batch.is_in_doubt {
            self.has_sequence_gap = true;
        } else if may_be_one_record && batch.records.len() > 1 && !batch.is_in_doubt {
            batch.split().into_iter().rev().for_each(|half| self.queue.insert(place, half));
            return None;
        } else if !error.is_retriable() {
            return Some(failed(batch, error));
        }
        self.queue.insert(place, batch);
        None
    }

    /// Fails the oldest batch, if it is not in flight and was opened by `cutoff`.
    pub(super) fn fail_oldest(
        &mut self,
        cutoff: Instant,
        error: impl FnOnce() -> Error,
    ) -> Option<Finished> {
        let batch = self
            .queue
            .pop_front_if(|batch| !batch.is_in_flight && batch.origin.opened_at <= cutoff)?;
        self.is_pipelining = false;
        Some(failed(batch, error()))
    }

    /// Fails everything, also what is in flight.
    pub(super) fn abandon(self, error: &Error) -> impl Iterator<Item = Finished> {
        self.queue.into_iter().map(|mut batch| {
            batch.is_in_doubt |= batch.is_in_flight;
            failed(batch, error.clone())
        })
    }
}

fn failed(batch: ProducerBatch, error: Error) -> Finished {
    let error = error.written(batch.is_in_doubt);
    (batch, Err(error))
}
