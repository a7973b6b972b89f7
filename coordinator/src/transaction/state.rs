//! What is stored under a transactional id, and its record, which is Kafka's.
//!
//! [`crate::record`] says how a later release can extend it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::transaction_state::{TopicPartitions, TransactionLogKey, TransactionLogValue};
use ottla_protocol::{RecordKey, Str, record_type};
use ottla_record::{Decision, ProducerId};

use super::{MAX_EPOCH, Producer};
use crate::LoadError;
use crate::record::{Encoded, encode};

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// Who holds the id.
    pub producer: Producer,
    /// How far it has come.
    pub phase: Phase,
    /// How long it may stay open, from `started_ms`.
    pub timeout_ms: i32,
    /// When it was opened, in milliseconds since 1970, or -1.
    pub started_ms: i64,
    /// By topic. Empty unless it is open or ending.
    pub partitions: BTreeMap<Str, BTreeSet<i32>>,
    pub(super) updated_ms: i64,
    /// The producer's id before its last change of epoch, for as long as it may not have heard of
    /// that change. `None` if the change was meant to fence it.
    pub(super) predecessor: Option<ProducerId>,
}

/// How far a transaction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The producer has had none yet.
    Empty,
    /// It takes records.
    Open,
    /// It is decided, and its markers are being written.
    Ending(Decision),
    /// They all have been.
    Ended(Decision),
}

/// In the order of the numbers that records give them, with the names that Kafka's tools show.
/// The order is part of the format.
const PHASES: [(Phase, &str); 6] = [
    (Phase::Empty, "Empty"),
    (Phase::Open, "Ongoing"),
    (Phase::Ending(Decision::Commit), "PrepareCommit"),
    (Phase::Ending(Decision::Abort), "PrepareAbort"),
    (Phase::Ended(Decision::Commit), "CompleteCommit"),
    (Phase::Ended(Decision::Abort), "CompleteAbort"),
];

impl Phase {
    /// What Kafka calls it.
    pub fn name(self) -> &'static str {
        PHASES[self.number()].1
    }

    /// Whether Kafka has a state of this name. Two of them never come about here.
    pub fn is_name(name: &str) -> bool {
        PHASES.iter().any(|(_, it)| *it == name) || matches!(name, "Dead" | "PrepareEpochFence")
    }

    fn number(self) -> usize {
        PHASES.iter().position(|(it, _)| *it == self).expect("every phase is listed")
    }
}

impl Transaction {
    pub(super) fn partition_count(&self) -> usize {
        self.partitions.values().map(BTreeSet::len).sum()
    }

    pub(super) fn includes(&self, topic: &str, index: i32) -> bool {
        self.phase == Phase::Open
            && self.partitions.get(topic).is_some_and(|it| it.contains(&index))
    }

    /// Whether `claim` is the present holder, speaking from before its last change of epoch.
    pub(super) fn follows(&self, claim: Producer) -> bool {
        let epoch = if self.producer.epoch == 0 { MAX_EPOCH } else { self.producer.epoch - 1 };
        self.predecessor == Some(claim.id) && claim.epoch == epoch
    }
}

/// With no `state`, a tombstone.
pub(super) fn to_record(id: &Str, state: Option<&Transaction>) -> Encoded {
    let topic = |(topic, indexes): (&Str, &BTreeSet<i32>)| TopicPartitions {
        topic: topic.clone(),
        partition_ids: indexes.iter().copied().collect(),
    };
    let value = state.map(|state| TransactionLogValue {
        producer_id: state.producer.id.get(),
        previous_producer_id: state.predecessor.map_or(-1, ProducerId::get),
        producer_epoch: state.producer.epoch,
        transaction_timeout_ms: state.timeout_ms,
        transaction_status: state.phase.number() as i8,
        transaction_partitions: Some(state.partitions.iter().map(topic).collect()),
        transaction_last_update_timestamp_ms: state.updated_ms,
        transaction_start_timestamp_ms: state.started_ms,
        ..Default::default()
    });
    let encoded = encode(&TransactionLogKey { transactional_id: id.clone() }, value, 1);
    encoded.expect("a string that came in a request fits in a record")
}

/// Like Kafka, skips a type of record that it does not know.
pub(super) fn from_record(
    record: Encoded,
) -> Result<Option<(Str, Option<Transaction>)>, LoadError> {
    if record_type(&record.key)? != TransactionLogKey::TYPE {
        return Ok(None);
    }
    let (key, value) = record.parts::<TransactionLogKey>()?;
    Ok(Some((key.transactional_id, value.map(from_value).transpose()?)))
}

fn from_value(value: TransactionLogValue) -> Result<Transaction, LoadError> {
    let status = value.transaction_status;
    let known = usize::try_from(status).ok().and_then(|number| PHASES.get(number));
    let topics = value.transaction_partitions.into_iter().flatten();
    Ok(Transaction {
        producer: Producer { id: ProducerId::new(value.producer_id), epoch: value.producer_epoch },
        phase: known.ok_or(LoadError::Status(status))?.0,
        timeout_ms: value.transaction_timeout_ms,
        started_ms: value.transaction_start_timestamp_ms,
        partitions: topics.map(|it| (it.topic, it.partition_ids.into_iter().collect())).collect(),
        updated_ms: value.transaction_last_update_timestamp_ms,
        predecessor: Some(ProducerId::new(value.previous_producer_id)).filter(|id| id.get() >= 0),
    })
}
