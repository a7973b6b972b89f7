//! Has a transaction's coordinator vouch for partitions, so that they take its batches.

use std::sync::Arc;

use ottla_coordinator::transaction::{Command, Producer};
use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Offset, ProducerId};

use super::wire::{self, Call, Enlistment, Verdict, Vouched};
use super::{Granted, TransactionCoordinator};
use crate::partitions::{Partition, Verified};

/// A round is lost to a marker that lands during it, which is usual for the first.
const MAX_ROUNDS: usize = 3;

/// A partition, with its topic's name and its index.
type Candidate<'a> = (&'a str, i32, &'a Arc<Partition>);

/// Why a partition will not take a producer's batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VerifyError {
    /// The producer has been replaced, or its transaction has timed out.
    Fenced,
    /// The transactional id has another producer id, or none.
    UnknownProducer,
    /// The partition is not in an open transaction.
    NotAdded,
    /// The coordinator could not be asked. This passes.
    Unavailable,
}

impl TransactionCoordinator {
    /// Makes sure that each of `candidates` is in the open transaction of `producer`, first adding
    /// it if the producer relies on that. Ready at once for those that are known to be.
    pub(crate) async fn verify(
        &self,
        id: &str,
        producer: Producer,
        adds: bool,
        candidates: &[Candidate<'_>],
    ) -> Vec<Result<(), VerifyError>> {
        let mut outcomes = Vec::with_capacity(candidates.len());
        for candidates in candidates.chunks(wire::MAX_PARTITIONS) {
            let first = outcomes.len();
            outcomes.resize(first + candidates.len(), Err(VerifyError::Unavailable));
            for _ in 0..MAX_ROUNDS {
                if !self.try_enlist(id, producer, adds, candidates, &mut outcomes[first..]).await {
                    break;
                }
            }
        }
        outcomes
    }

    /// Answers a leader, here or elsewhere.
    pub(super) async fn vouch(&self, enlistment: Enlistment) -> Verdict {
        let Enlistment { id, producer: (producer, epoch), adds, partitions } = enlistment;
        let producer = Producer { id: ProducerId::new(producer), epoch };
        let partitions = partitions.into_iter().map(|(topic, index)| (Str::from(topic), index));
        let command = if adds { Command::Add } else { Command::Verify };
        let granted = self.ask_current(&id, command(producer, partitions.collect())).await;
        let Granted { grant, coordinator_epoch } = granted.map_err(|code| code.0)?;
        Ok(Vouched { as_of: grant.as_of.get(), coordinator_epoch, includes: grant.includes })
    }

    /// Settles what it can of the outcomes that are still open, and tells whether to go again.
    async fn try_enlist(
        &self,
        id: &str,
        producer: Producer,
        adds: bool,
        candidates: &[Candidate<'_>],
        outcomes: &mut [Result<(), VerifyError>],
    ) -> bool {
        let (mut applicants, mut partitions) = (Vec::new(), Vec::new());
        for (&(topic, index, partition), outcome) in candidates.iter().zip(outcomes) {
            if *outcome != Err(VerifyError::Unavailable) {
                continue;
            }
            match partition.begin_verification(producer.id, producer.epoch) {
                Some(application) => {
                    applicants.push((partition, application, outcome));
                    partitions.push((topic.to_owned(), index));
                }
                None => *outcome = Ok(()),
            }
        }
        if applicants.is_empty() {
            return false;
        }
        let (id, named) = (id.to_owned(), (producer.id.get(), producer.epoch));
        let verdict = self.consult(Enlistment { id, producer: named, adds, partitions }).await;
        let mut goes_again = false;
        for (place, (partition, application, outcome)) in applicants.into_iter().enumerate() {
            match &verdict {
                Ok(Vouched { includes, .. }) if includes.get(place) != Some(&true) => {
                    *outcome = Err(VerifyError::NotAdded);
                }
                &Ok(Vouched { as_of, coordinator_epoch, .. }) => {
                    let as_of = Offset::new(as_of);
                    let permit = Verified { as_of, coordinator_epoch, starts_at_zero: adds };
                    match partition.complete_verification(application, permit) {
                        true => *outcome = Ok(()),
                        false => goes_again = true,
                    }
                }
                Err(error) => *outcome = Err(*error),
            }
        }
        goes_again
    }

    async fn consult(&self, enlistment: Enlistment) -> Result<Vouched, VerifyError> {
        let shards = &self.0.shards;
        let coordinator = Self::coordinator(&shards.partitions.image(), &enlistment.id);
        let verdict = match coordinator.ok_or(VerifyError::Unavailable)? {
            node if node == shards.node => self.vouch(enlistment).await,
            node => {
                let answer = self.0.links.call(node, &Call::Enlist(enlistment)).await;
                answer.map_err(|_logged| VerifyError::Unavailable)?
            }
        };
        verdict.map_err(|code| match ErrorCode(code) {
            ErrorCode::PRODUCER_FENCED => VerifyError::Fenced,
            ErrorCode::INVALID_PRODUCER_ID_MAPPING => VerifyError::UnknownProducer,
            _ => VerifyError::Unavailable,
        })
    }
}
