//! Keeps out transactional batches that no coordinator has vouched for.
//!
//! A batch that arrived after its transaction's marker would open a transaction that nobody ends.
//! So a producer applies, the coordinator is asked, and the producer is admitted only if the log
//! has not heard from it meanwhile. Its marker, or the end of the leadership, shuts it out again.

use std::collections::BTreeMap;

use ottla_coordinator::transaction::Producer;
use ottla_record::{BatchHeader, LeaderEpoch, Offset, ProducerId};
use ottla_storage::Log;

use super::partition::State;
use super::{Partition, PartitionError};

/// Has at most one entry for each transactional id in the cluster.
#[derive(Default)]
pub(super) struct Gate(BTreeMap<ProducerId, Permit>);

/// A coordinator's word that a partition is in a producer's open transaction.
#[derive(Clone, Copy)]
pub(crate) struct Permit {
    pub(crate) producer: Producer,
    /// See [`Grant::as_of`](ottla_coordinator::transaction::Grant::as_of).
    pub(crate) as_of: Offset,
    pub(crate) coordinator_epoch: i32,
    /// Whether the producer numbers each transaction's records from 0.
    pub(crate) starts_at_zero: bool,
}

/// How the partition stood before the coordinator was asked.
#[derive(Clone, Copy)]
pub(crate) struct Application {
    epoch: LeaderEpoch,
    log_end: Offset,
}

impl Partition {
    /// `None` if asking the coordinator would change nothing: the producer is admitted already, or
    /// its batch will be refused for another reason.
    pub(crate) fn apply(&self, producer: Producer) -> Option<Application> {
        let state = self.lock();
        let epoch = state.replica.check_leading(None).ok()?;
        let log = state.replica.log();
        let is_settled = state.gate.permit(producer).is_some() || is_fenced(log, producer);
        (!is_settled).then(|| Application { epoch, log_end: log.end_offset() })
    }

    /// False if `permit` may be out of date, so that the producer has to apply again.
    pub(crate) fn admit(&self, application: Application, permit: Permit) -> bool {
        let mut state = self.lock();
        let State { replica, gate, .. } = &mut *state;
        replica.check_leading(Some(application.epoch)).is_ok()
            && gate.admit(permit, replica.log(), application.log_end)
    }
}

impl Gate {
    fn admit(&mut self, permit: Permit, log: &Log, applied_at: Offset) -> bool {
        let id = permit.producer.id;
        if log.may_have_heard_from(id, applied_at)
            || log.producer(id).is_some_and(|it| permit.coordinator_epoch < it.coordinator_epoch)
        {
            return false;
        }
        let held = self.0.entry(id).or_insert(permit);
        if held.as_of <= permit.as_of {
            *held = permit;
        }
        true
    }

    /// Judges a batch that is not a marker.
    pub(super) fn check(&self, header: &BatchHeader, log: &Log) -> Result<(), PartitionError> {
        let Some(stamp) = header.producer().filter(|_| header.is_transactional()) else {
            return Ok(());
        };
        let producer = Producer { id: stamp.id(), epoch: stamp.epoch() };
        match self.permit(producer) {
            // The log refuses it, and says why.
            None if is_fenced(log, producer) => Ok(()),
            None => Err(PartitionError::NotAdmitted),
            Some(permit)
                if permit.starts_at_zero
                    && stamp.first_sequence() > 0
                    && log.producer(producer.id).is_none() =>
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
            (Some(permit), Some(at)) if at <= permit.as_of => Err(PartitionError::StaleMarker),
            _ => Ok(()),
        }
    }

    pub(super) fn shut_out(&mut self, producer: ProducerId) {
        self.0.remove(&producer);
    }

    fn permit(&self, producer: Producer) -> Option<&Permit> {
        self.0.get(&producer.id).filter(|permit| permit.producer == producer)
    }
}

fn is_fenced(log: &Log, producer: Producer) -> bool {
    log.producer(producer.id).is_some_and(|known| known.epoch > producer.epoch)
}

#[cfg(test)]
mod tests {
    use ottla_record::{BatchBuilder, Compression, Decision, Marker};
    use ottla_storage::{AppendError, Folder, SimDisk};

    use super::*;

    const PRODUCER: Producer = Producer { id: ProducerId::new(7), epoch: 0 };

    fn new_log() -> Log {
        let data_dir = Folder::open(&SimDisk::new(0).disk(), "/data").unwrap();
        Log::options().create_in(&data_dir, "t-0", [7; 16]).unwrap()
    }

    fn permit(as_of: i64, coordinator_epoch: i32) -> Permit {
        let as_of = Offset::new(as_of);
        Permit { producer: PRODUCER, as_of, coordinator_epoch, starts_at_zero: false }
    }

    fn abort(log: &mut Log, coordinator_epoch: i32) {
        let marker = Marker::new(Decision::Abort, coordinator_epoch).to_batch(PRODUCER.id, 0, 0);
        while let Err(AppendError::NotReady(job)) = log.append_batch(&marker, LeaderEpoch::ZERO, 0)
        {
            log.finish(job.run().unwrap());
        }
    }

    fn takes_a_batch(gate: &Gate, log: &Log) -> bool {
        let mut builder =
            BatchBuilder::new(Compression::None).producer(PRODUCER.id, 0, 0).transactional();
        builder.push(0, None, None, &[]);
        gate.check(builder.finish().unwrap().header(), log).is_ok()
    }

    #[test]
    fn a_permit_is_void_if_a_marker_overtook_it() {
        let (mut gate, mut log) = (Gate::default(), new_log());
        let applied_at = log.end_offset();
        abort(&mut log, 0);
        assert!(!gate.admit(permit(1, 0), &log, applied_at) && !takes_a_batch(&gate, &log));
        assert!(gate.admit(permit(4, 0), &log, log.end_offset()) && takes_a_batch(&gate, &log));
    }

    #[test]
    fn a_permit_is_void_if_its_coordinator_was_replaced() {
        let (mut gate, mut log) = (Gate::default(), new_log());
        abort(&mut log, 2);
        assert!(!gate.admit(permit(1, 1), &log, log.end_offset()));
    }

    #[test]
    fn a_late_marker_cannot_end_the_next_transaction() {
        let (mut gate, log) = (Gate::default(), new_log());
        assert!(gate.admit(permit(4, 0), &log, log.end_offset()));
        let is_taken = |at| gate.check_marker(PRODUCER.id, Some(Offset::new(at))).is_ok();
        assert_eq!([2, 5].map(is_taken), [false, true]);
    }
}
