//! The batches of one partition, in order: which may be sent, and what each answer means. No I/O.
//!
//! After any failure the lane waits for all that is in flight, and then goes on from its oldest
//! batch, one at a time until one succeeds. A retry is the same batch under the same stamp. Only a
//! batch that is certainly not written is ever split or stamped anew.

use std::collections::VecDeque;

use ottla_protocol::ErrorCode;
use ottla_record::ValidBatch;
use tokio::time::Instant;

use super::batch::{Batch, Stamp};
use super::builder::MAX_IN_FLIGHT;
use super::delivery::Landing;
use super::transaction::Incarnation;
use crate::{Error, ErrorKind, Result};

pub(super) type Finished = (Batch, Result<Landing>);

#[derive(Default)]
pub(super) struct Lane {
    queue: VecDeque<Batch>,
    in_flight: usize,
    /// Whether the last attempt succeeded, so that the broker knows where the sequence stands.
    is_flowing: bool,
    /// For the next batch that has none. Epochs are the lane's own, as a broker keeps them by partition.
    next_stamp: Option<Stamp>,
    /// The broker expects another sequence than that of the oldest batch.
    is_out_of_step: bool,
}

/// How the batches of a producer are told apart.
#[derive(Clone, Copy)]
pub(super) enum Identity {
    /// They are not. `overlaps` if several may be in flight all the same.
    Anonymous {
        overlaps: bool,
    },
    Idempotent(i64),
    /// The coordinator chooses the epoch too. It changes only while every lane is empty.
    Transactional(Incarnation),
}

impl Lane {
    pub(super) fn push(&mut self, batch: Batch) {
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
        self.queue.get(self.in_flight).map(Batch::size)
    }

    pub(super) fn oldest(&self) -> Option<Instant> {
        self.queue.front().map(|batch| batch.origin.opened_at)
    }

    pub(super) fn has_room(&self, identity: Identity) -> bool {
        let overlaps = match identity {
            Identity::Anonymous { overlaps } => overlaps,
            Identity::Idempotent(_) => self.is_flowing,
            Identity::Transactional(by) => self.is_flowing && self.counts_for(by),
        };
        let is_in_order = self.queue.iter().take(self.in_flight).all(|batch| batch.is_in_flight);
        is_in_order && self.in_flight < if overlaps { MAX_IN_FLIGHT } else { 1 }
    }

    /// Whether its sequence is that of `by`, and so must not be forgotten.
    pub(super) fn counts_for(&self, by: Incarnation) -> bool {
        self.next_stamp.is_some_and(|next| (next.producer, next.epoch) == (by.id, by.epoch))
    }

    /// Whether the next send needs a producer id other than `producer`, whose epochs are used up.
    pub(super) fn has_used_up(&self, producer: i64) -> bool {
        let is_last = |stamp: Stamp| stamp.producer == producer && stamp.epoch == i16::MAX - 1;
        self.is_out_of_step && self.next_stamp.is_some_and(is_last)
    }

    /// The next batch for the wire, and its key. The lane must [have room](Self::has_room).
    pub(super) fn send(&mut self, identity: Identity) -> Option<((u64, u32), &ValidBatch)> {
        if let Identity::Idempotent(producer) = identity
            && (self.is_out_of_step || self.next_stamp.is_none())
        {
            let last = self.next_stamp.filter(|last| last.producer == producer);
            let epoch = last.map_or(0, |last| last.epoch + 1);
            self.next_stamp = Some(Stamp { producer, epoch, sequence: 0, is_transactional: false });
            // Those in doubt keep their stamps, and so are recognised or refused, but never doubled.
            self.queue.iter_mut().filter(|batch| !batch.is_in_doubt).for_each(Batch::unstamp);
            self.is_out_of_step = false;
        }
        if let Identity::Transactional(by @ Incarnation { id: producer, epoch }) = identity
            && !self.counts_for(by)
        {
            self.next_stamp = Some(Stamp { producer, epoch, sequence: 0, is_transactional: true });
            self.is_flowing = false;
        }
        let batch = self.queue.get_mut(self.in_flight)?;
        if let (None, Some(next)) = (batch.stamp, self.next_stamp) {
            batch.stamp = Some(next);
            self.next_stamp = Some(next.after(batch.records.len()));
        }
        batch.is_in_flight = true;
        self.in_flight += 1;
        Some((batch.key(), batch.seal()))
    }

    /// Takes the answer to the batch with `key`, and gives the batch back if that is its last.
    pub(super) fn on_answer(
        &mut self,
        key: (u64, u32),
        answer: Result<Landing>,
    ) -> Option<Finished> {
        let place =
            self.queue.iter().position(|batch| batch.key() == key).expect("it is in flight");
        let mut batch = self.queue.remove(place)?;
        batch.is_in_flight = false;
        self.in_flight -= 1;
        let error = match answer {
            Ok(landing) => {
                // An older batch must stay among the five that the broker remembers.
                self.is_flowing = place == 0 && (self.is_flowing || self.in_flight == 0);
                return Some((batch, Ok(landing)));
            }
            Err(error) => error,
        };
        self.is_flowing = false;
        batch.is_in_doubt |= error.maybe_written();

        let is_out_of_step = batch.stamp.is_some()
            && matches!(
                error.error_code(),
                ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                    | ErrorCode::UNKNOWN_PRODUCER_ID
                    | ErrorCode::INVALID_PRODUCER_EPOCH
            );
        let may_be_one_record =
            matches!(error.kind(), ErrorKind::RecordTooLarge | ErrorKind::InvalidRecord);
        let may_choose_epoch = batch.stamp.is_some_and(|stamp| !stamp.is_transactional);
        if is_out_of_step && place > 0 {
            // It was only ahead of its turn.
        } else if is_out_of_step && may_choose_epoch && !batch.is_in_doubt {
            self.is_out_of_step = true;
        } else if may_be_one_record && batch.records.len() > 1 && !batch.is_in_doubt {
            batch.halves().into_iter().rev().for_each(|half| self.queue.insert(place, half));
            return None;
        } else if !error.is_retriable() {
            return Some(failed(batch, error));
        }
        self.queue.insert(place, batch);
        None
    }

    /// Fails the oldest batch, if it is not in flight and was opened by `cutoff`.
    pub(super) fn give_up(
        &mut self,
        cutoff: Instant,
        error: impl FnOnce() -> Error,
    ) -> Option<Finished> {
        let batch = self
            .queue
            .pop_front_if(|batch| !batch.is_in_flight && batch.origin.opened_at <= cutoff)?;
        self.is_flowing = false;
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

fn failed(batch: Batch, error: Error) -> Finished {
    let error = error.written(batch.is_in_doubt);
    (batch, Err(error))
}
