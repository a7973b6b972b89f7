//! Transaction verification (KIP-890): a partition takes a transactional batch only once the
//! coordinator has confirmed that it is in the producer's open transaction.
//!
//! A batch that arrived after its transaction's marker would open a transaction that nobody ends.
//! So the leader takes a [`VerificationGuard`], asks the coordinator, and accepts the answer only
//! if the log has not heard from the producer meanwhile. The producer's marker, or the end of the
//! leader epoch, makes it unverified again.

use std::collections::BTreeMap;

use ottla_record::{BatchHeader, LeaderEpoch, Offset, ProducerId};
use ottla_storage::Log;

use super::partition::State;
use super::{Partition, PartitionError};

/// The verified producers of one partition: at most one for each transactional id in the cluster.
#[derive(Default)]
pub(super) struct TxnVerification(BTreeMap<ProducerId, Entry>);

#[derive(Clone, Copy)]
struct Entry {
    producer_epoch: i16,
    verified: Verified,
}

/// A coordinator's answer that a partition is in a producer's open transaction.
#[derive(Clone, Copy)]
pub(crate) struct Verified {
    /// The offset in the coordinator's log as of which that holds. A marker that was decided no
    /// later belongs to an earlier transaction.
    pub(crate) as_of: Offset,
    pub(crate) coordinator_epoch: i32,
    /// Whether the producer numbers each transaction's records from 0.
    pub(crate) starts_at_zero: bool,
}

/// Who is being verified, and how the partition stood before the coordinator was asked.
#[derive(Clone, Copy)]
pub(crate) struct VerificationGuard {
    producer: ProducerId,
    producer_epoch: i16,
    leader_epoch: LeaderEpoch,
    log_end: Offset,
}

impl Partition {
    /// `None` if asking the coordinator would change nothing: the producer is verified already, or
    /// its batch will be refused for another reason.
    pub(crate) fn begin_verification(
        &self,
        producer: ProducerId,
        producer_epoch: i16,
    ) -> Option<VerificationGuard> {
        self.inspect(|State { replica, verification, .. }| {
            let (leader_epoch, log) = (replica.check_leading(None).ok()?, replica.log());
            let is_decided = verification.get(producer, producer_epoch).is_some()
                || is_fenced(log, producer, producer_epoch);
            let log_end = log.end_offset();
            (!is_decided).then_some(VerificationGuard {
                producer,
                producer_epoch,
                leader_epoch,
                log_end,
            })
        })
    }

    /// False if the coordinator's answer may be out of date, so that it must be asked again.
    pub(crate) fn complete_verification(
        &self,
        guard: VerificationGuard,
        verified: Verified,
    ) -> bool {
        self.mutate(|State { replica, verification, .. }| {
            replica.check_leading(Some(guard.leader_epoch)).is_ok()
                && verification.complete(guard, verified, replica.log())
        })
    }
}

impl TxnVerification {
    /// Judges a batch that is not a marker.
    pub(super) fn check_batch(
        &self,
        header: &BatchHeader,
        log: &Log,
    ) -> Result<(), PartitionError> {
        let Some(stamp) = header.producer().filter(|_| header.is_transactional()) else {
            return Ok(());
        };
        match self.get(stamp.id(), stamp.epoch()) {
            // The log refuses it, and says why.
            None if is_fenced(log, stamp.id(), stamp.epoch()) => Ok(()),
            None => Err(PartitionError::NotVerified),
            Some(verified)
                if verified.starts_at_zero
                    && stamp.first_sequence() > 0
                    && log.producer(stamp.id()).is_none() =>
            {
                let why = "the first batch of a transaction must have sequence 0";
                Err(PartitionError::OutOfOrder(why.to_owned()))
            }
            Some(_) => Ok(()),
        }
    }

    /// Refuses a late copy of a marker, which would end the producer's next transaction.
    pub(super) fn check_marker(
        &self,
        producer: ProducerId,
        decided_at: Option<Offset>,
    ) -> Result<(), PartitionError> {
        match (self.0.get(&producer), decided_at) {
            (Some(entry), Some(at)) if at <= entry.verified.as_of => {
                Err(PartitionError::StaleMarker)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn on_marker(&mut self, producer: ProducerId) {
        self.0.remove(&producer);
    }

    fn complete(&mut self, guard: VerificationGuard, verified: Verified, log: &Log) -> bool {
        let known = log.producer(guard.producer);
        if log.may_have_heard_from(guard.producer, guard.log_end)
            || known.is_some_and(|it| verified.coordinator_epoch < it.coordinator_epoch)
        {
            return false;
        }
        let entry = Entry { producer_epoch: guard.producer_epoch, verified };
        let held = self.0.entry(guard.producer).or_insert(entry);
        if held.verified.as_of <= verified.as_of {
            *held = entry;
        }
        true
    }

    fn get(&self, producer: ProducerId, epoch: i16) -> Option<&Verified> {
        self.0.get(&producer).filter(|it| it.producer_epoch == epoch).map(|it| &it.verified)
    }
}

fn is_fenced(log: &Log, producer: ProducerId, epoch: i16) -> bool {
    log.producer(producer).is_some_and(|known| known.epoch > epoch)
}

#[cfg(test)]
mod tests {
    use ottla_record::{BatchBuilder, Compression, Decision, Marker};
    use ottla_storage::{AppendError, Folder, SimDisk};

    use super::*;

    const PRODUCER: ProducerId = ProducerId::new(7);

    fn new_log() -> Log {
        let data_dir = Folder::open(&SimDisk::new(0).disk(), "/data").unwrap();
        Log::options().create_in(&data_dir, "t-0", [7; 16]).unwrap()
    }

    /// Completes a verification that began when the log ended at `log_end`.
    fn verify(all: &mut TxnVerification, log: &Log, log_end: Offset, verified: Verified) -> bool {
        let leader_epoch = LeaderEpoch::ZERO;
        let guard =
            VerificationGuard { producer: PRODUCER, producer_epoch: 0, leader_epoch, log_end };
        all.complete(guard, verified, log)
    }

    fn verified(as_of: i64, coordinator_epoch: i32) -> Verified {
        Verified { as_of: Offset::new(as_of), coordinator_epoch, starts_at_zero: false }
    }

    fn abort(log: &mut Log, coordinator_epoch: i32) {
        let marker = Marker::new(Decision::Abort, coordinator_epoch).to_batch(PRODUCER, 0, 0);
        while let Err(AppendError::NotReady(job)) = log.append_batch(&marker, LeaderEpoch::ZERO, 0)
        {
            log.finish(job.run().unwrap());
        }
    }

    fn takes_a_batch(all: &TxnVerification, log: &Log) -> bool {
        let mut builder =
            BatchBuilder::new(Compression::None).producer(PRODUCER, 0, 0).transactional();
        builder.push(0, None, None, &[]);
        all.check_batch(builder.finish().unwrap().header(), log).is_ok()
    }

    #[test]
    fn a_verification_is_void_if_a_marker_overtook_it() {
        let (mut all, mut log) = (TxnVerification::default(), new_log());
        let began_at = log.end_offset();
        abort(&mut log, 0);
        assert!(!verify(&mut all, &log, began_at, verified(1, 0)) && !takes_a_batch(&all, &log));
        assert!(
            verify(&mut all, &log, log.end_offset(), verified(4, 0)) && takes_a_batch(&all, &log)
        );
    }

    #[test]
    fn a_verification_is_void_if_its_coordinator_was_replaced() {
        let (mut all, mut log) = (TxnVerification::default(), new_log());
        abort(&mut log, 2);
        assert!(!verify(&mut all, &log, log.end_offset(), verified(1, 1)));
    }

    #[test]
    fn a_late_marker_cannot_end_the_next_transaction() {
        let (mut all, log) = (TxnVerification::default(), new_log());
        assert!(verify(&mut all, &log, log.end_offset(), verified(4, 0)));
        let is_taken = |at| all.check_marker(PRODUCER, Some(Offset::new(at))).is_ok();
        assert_eq!([2, 5].map(is_taken), [false, true]);
    }
}
