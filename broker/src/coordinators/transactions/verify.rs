//! Transaction verification (KIP-890): a leader asks the coordinator before it takes a
//! transaction's first batch. A batch that came after its marker would open a transaction that
//! nobody ends.

use std::sync::Arc;

use ottla_coordinator::Producer;
use ottla_coordinator::transaction::Command;
use ottla_protocol::{ErrorCode, Str};

use super::calls::{CALL_TIMEOUT, MAX_PARTITIONS, TopicPartition, Verification, VerifyPartitions};
use super::{EpochReply, TransactionCoordinator};
use crate::config::CoordinatorKind;
use crate::coordinators::coordinator_of;
use crate::partitions::{Partition, Verified};

/// A marker that lands during an attempt voids it. That is usual for the first attempt, which waits
/// for the markers of the producer's last transaction.
const MAX_ATTEMPTS: usize = 3;

/// A partition, with its topic's name and its index.
type NamedPartition<'a> = (&'a str, i32, &'a Arc<Partition>);

/// Why a partition will not take a producer's batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VerifyError {
    /// The producer has been replaced, or its transaction has timed out.
    Fenced,
    /// The transactional id has another producer id, or none.
    UnknownProducer,
    /// The partition is not in an open transaction.
    NotAdded,
    /// The coordinator could not be asked. The client should try again.
    Unavailable,
}

impl TransactionCoordinator {
    /// Makes sure that each of `partitions` is in the open transaction of `producer`, and with
    /// `adds` first adds it. Ready at once for those that are verified already.
    pub(crate) async fn verify(
        &self,
        id: &str,
        producer: Producer,
        adds: bool,
        partitions: &[NamedPartition<'_>],
    ) -> Vec<Result<(), VerifyError>> {
        let mut results = vec![Err(VerifyError::Unavailable); partitions.len()];
        let chunks = partitions.chunks(MAX_PARTITIONS).zip(results.chunks_mut(MAX_PARTITIONS));
        for (partitions, results) in chunks {
            for _ in 0..MAX_ATTEMPTS {
                if !self.try_verify(id, producer, adds, partitions, results).await {
                    break;
                }
            }
        }
        results
    }

    /// Answers a leader, on this node or another.
    pub(super) async fn verify_as_coordinator(
        &self,
        call: VerifyPartitions,
    ) -> Result<Verification, ErrorCode> {
        let producer = Producer { id: call.producer_id, epoch: call.producer_epoch };
        let partitions = call.partitions.into_iter().map(|it| (Str::from(it.topic), it.index));
        let command = match call.verify_only {
            true => Command::VerifyPartitions(producer, partitions.collect()),
            false => Command::AddPartitions(producer, partitions.collect()),
        };
        let EpochReply { reply, coordinator_epoch } =
            self.execute_as_leader(&call.transactional_id, command).await?;
        Ok(Verification { as_of: reply.as_of, coordinator_epoch, includes: reply.includes })
    }

    /// Fills in what it can of the `results` that are still `Unavailable`. True if a marker has
    /// voided one, so that another attempt may succeed.
    async fn try_verify(
        &self,
        id: &str,
        producer: Producer,
        adds: bool,
        partitions: &[NamedPartition<'_>],
        results: &mut [Result<(), VerifyError>],
    ) -> bool {
        let (mut unverified, mut names) = (Vec::new(), Vec::new());
        for (&(topic, index, partition), result) in partitions.iter().zip(results) {
            if *result != Err(VerifyError::Unavailable) {
                continue;
            }
            match partition.begin_verification(producer.id, producer.epoch) {
                Some(guard) => {
                    unverified.push((partition, guard, result));
                    names.push(TopicPartition { topic: topic.to_owned(), index });
                }
                None => *result = Ok(()),
            }
        }
        if unverified.is_empty() {
            return false;
        }
        let call = VerifyPartitions {
            transactional_id: id.to_owned(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            verify_only: !adds,
            partitions: names,
        };
        let reply = self.ask_coordinator(call).await;
        let mut is_any_void = false;
        for (place, (partition, guard, result)) in unverified.into_iter().enumerate() {
            match &reply {
                Ok(reply) if reply.includes.get(place) == Some(&true) => {
                    let verified = Verified {
                        as_of: reply.as_of,
                        coordinator_epoch: reply.coordinator_epoch.get(),
                        starts_at_zero: adds,
                    };
                    match partition.complete_verification(guard, verified) {
                        true => *result = Ok(()),
                        false => is_any_void = true,
                    }
                }
                Ok(_) => *result = Err(VerifyError::NotAdded),
                Err(error) => *result = Err(*error),
            }
        }
        is_any_void
    }

    async fn ask_coordinator(&self, call: VerifyPartitions) -> Result<Verification, VerifyError> {
        let coordinator = self.0.partitions.with_image(|image| {
            coordinator_of(CoordinatorKind::TRANSACTION, image, &call.transactional_id)
        });
        let node = coordinator.ok_or(VerifyError::Unavailable)?;
        let reply = if node == self.0.node {
            self.verify_as_coordinator(call).await
        } else {
            let channel = self.0.coordinator.verification_channels.to(node);
            let reply = channel.call(&call, CALL_TIMEOUT).await.map_err(|error| {
                tracing::debug!(%node, "cannot verify a transaction with its coordinator: {error}");
                VerifyError::Unavailable
            });
            reply?.map_err(ErrorCode)
        };
        reply.map_err(|code| match code {
            ErrorCode::PRODUCER_FENCED => VerifyError::Fenced,
            ErrorCode::INVALID_PRODUCER_ID_MAPPING => VerifyError::UnknownProducer,
            _ => VerifyError::Unavailable,
        })
    }
}
