//! What is stored under a transactional id, and its record, which is Kafka's.
//!
//! `runtime/record.rs` says how a later release can extend it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::transaction_state::{TopicPartitions, TransactionLogKey, TransactionLogValue};
use ottla_protocol::{EncodeError, RecordKey, Str};
use ottla_record::{Decision, ProducerId};

use super::MAX_EPOCH;
use crate::runtime::RawRecord;
use crate::{LoadError, Producer};

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionMetadata {
    /// The producer that holds the id.
    pub producer: Producer,
    /// How far the transaction has come.
    pub state: TransactionState,
    /// How long it may stay open, from `started_ms`.
    pub timeout_ms: i32,
    /// When it was opened, in milliseconds since 1970, or -1.
    pub started_ms: i64,
    /// By topic. Empty unless the state is `Ongoing` or `Prepare`.
    pub partitions: BTreeMap<Str, BTreeSet<i32>>,
    pub(super) updated_ms: i64,
    /// The producer's id before its last change of epoch, for as long as it may not have heard of
    /// that change. `None` if the change was meant to fence it.
    pub(super) previous_producer_id: Option<ProducerId>,
}

/// How far a transaction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionState {
    /// The producer has begun no transaction yet.
    Empty,
    /// The transaction takes records.
    Ongoing,
    /// The transaction is decided, and its markers are being written.
    Prepare(Decision),
    /// All its markers are committed.
    Complete(Decision),
}

/// In the order of the numbers that records give them, with the names that Kafka's tools show.
/// The order is part of the format.
const STATES: [(TransactionState, &str); 6] = [
    (TransactionState::Empty, "Empty"),
    (TransactionState::Ongoing, "Ongoing"),
    (TransactionState::Prepare(Decision::Commit), "PrepareCommit"),
    (TransactionState::Prepare(Decision::Abort), "PrepareAbort"),
    (TransactionState::Complete(Decision::Commit), "CompleteCommit"),
    (TransactionState::Complete(Decision::Abort), "CompleteAbort"),
];

impl TransactionState {
    /// What Kafka calls it.
    pub fn name(self) -> &'static str {
        STATES[self.number()].1
    }

    /// Whether Kafka has a state of this name. Two of them never come about here.
    pub fn is_name(name: &str) -> bool {
        STATES.iter().any(|(_, it)| *it == name) || matches!(name, "Dead" | "PrepareEpochFence")
    }

    fn number(self) -> usize {
        STATES.iter().position(|(it, _)| *it == self).expect("every state is listed")
    }
}

impl TransactionMetadata {
    pub(super) fn partition_count(&self) -> usize {
        self.partitions.values().map(BTreeSet::len).sum()
    }

    pub(super) fn includes(&self, topic: &str, index: i32) -> bool {
        self.state == TransactionState::Ongoing
            && self.partitions.get(topic).is_some_and(|it| it.contains(&index))
    }

    /// Whether `expected` is the producer that holds the id, as it was before its last epoch bump.
    pub(super) fn is_previous_epoch(&self, expected: Producer) -> bool {
        let epoch = if self.producer.epoch == 0 { MAX_EPOCH } else { self.producer.epoch - 1 };
        self.previous_producer_id == Some(expected.id) && expected.epoch == epoch
    }
}

/// With no `metadata`, a tombstone.
pub(super) fn to_record(
    id: &Str,
    metadata: Option<&TransactionMetadata>,
) -> Result<RawRecord, EncodeError> {
    let topic = |(topic, indexes): (&Str, &BTreeSet<i32>)| TopicPartitions {
        topic: topic.clone(),
        partition_ids: indexes.iter().copied().collect(),
    };
    let value = metadata.map(|it| TransactionLogValue {
        producer_id: it.producer.id.get(),
        previous_producer_id: it.previous_producer_id.map_or(-1, ProducerId::get),
        producer_epoch: it.producer.epoch,
        transaction_timeout_ms: it.timeout_ms,
        transaction_status: it.state.number() as i8,
        transaction_partitions: Some(it.partitions.iter().map(topic).collect()),
        transaction_last_update_timestamp_ms: it.updated_ms,
        transaction_start_timestamp_ms: it.started_ms,
        ..Default::default()
    });
    RawRecord::encode(&TransactionLogKey { transactional_id: id.clone() }, value, 1)
}

/// Like Kafka, skips a type of record that it does not know.
pub(super) fn from_record(
    record: RawRecord,
) -> Result<Option<(Str, Option<TransactionMetadata>)>, LoadError> {
    if record.key_type()? != TransactionLogKey::TYPE {
        return Ok(None);
    }
    let (key, value) = record.decode::<TransactionLogKey>()?;
    Ok(Some((key.transactional_id, value.map(from_value).transpose()?)))
}

fn from_value(value: TransactionLogValue) -> Result<TransactionMetadata, LoadError> {
    let status = value.transaction_status;
    let known = usize::try_from(status).ok().and_then(|number| STATES.get(number));
    let topics = value.transaction_partitions.into_iter().flatten();
    Ok(TransactionMetadata {
        producer: Producer { id: ProducerId::new(value.producer_id), epoch: value.producer_epoch },
        state: known.ok_or(LoadError::Status(status))?.0,
        timeout_ms: value.transaction_timeout_ms,
        started_ms: value.transaction_start_timestamp_ms,
        partitions: topics.map(|it| (it.topic, it.partition_ids.into_iter().collect())).collect(),
        updated_ms: value.transaction_last_update_timestamp_ms,
        previous_producer_id: Some(ProducerId::new(value.previous_producer_id))
            .filter(|id| id.get() >= 0),
    })
}
