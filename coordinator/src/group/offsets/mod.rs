//! The committed offsets of one group.

mod pending;

use std::collections::BTreeMap;

use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_protocol::offset_fetch::{PartitionOffset, TopicOffsets};
use ottla_protocol::{ErrorCode, Str, TopicId};
use ottla_record::{Decision, ProducerId};

use self::pending::PendingOffsets;
use crate::runtime::{Topic, Topics};

/// A tree's nodes are about half full.
const OFFSET_BYTES: usize = 2 * size_of::<(i32, OffsetCommitValue)>();
/// Even one partition takes a whole node, of eleven places.
const TOPIC_BYTES: usize = 6 * OFFSET_BYTES;

/// Changed only by replay.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Offsets {
    /// By the name of the topic, as in the log.
    by_topic: BTreeMap<Str, BTreeMap<i32, OffsetCommitValue>>,
    held_bytes: usize,
    pending: PendingOffsets,
}

impl Offsets {
    /// `producer` is that of the record's transaction, if it has one.
    pub(crate) fn replay(
        &mut self,
        topic: &str,
        partition: i32,
        value: Option<OffsetCommitValue>,
        producer: Option<ProducerId>,
    ) {
        // Strings are copied, since a slice would keep its whole record in memory.
        let value = value.map(|v| OffsetCommitValue { metadata: Str::copy_of(&v.metadata), ..v });
        match (producer, value) {
            (Some(producer), Some(value)) => self.pending.push(topic, partition, producer, value),
            (_, value) => {
                self.pending.supersede(topic, partition);
                self.set(topic, partition, value);
            }
        }
    }

    pub(crate) fn end_transaction(&mut self, producer: ProducerId, decision: Decision) {
        for (topic, partition, value) in self.pending.end(producer, decision) {
            self.set(&topic, partition, Some(value));
        }
    }

    fn set(&mut self, topic: &str, partition: i32, value: Option<OffsetCommitValue>) {
        let size = |value: &OffsetCommitValue| OFFSET_BYTES + value.metadata.len();
        self.held_bytes += value.as_ref().map_or(0, size);
        let replaced = match (self.by_topic.get_mut(topic), value) {
            (Some(partitions), Some(value)) => partitions.insert(partition, value),
            (None, Some(value)) => {
                self.by_topic.insert(Str::copy_of(topic), [(partition, value)].into());
                self.held_bytes += TOPIC_BYTES + topic.len();
                None
            }
            (Some(partitions), None) => {
                let removed = partitions.remove(&partition);
                if partitions.is_empty() {
                    self.by_topic.remove(topic);
                    self.held_bytes -= TOPIC_BYTES + topic.len();
                }
                removed
            }
            (None, None) => None,
        };
        self.held_bytes -= replaced.as_ref().map_or(0, size);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_topic.is_empty() && self.pending.is_empty()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held_bytes + self.pending.held_bytes()
    }

    /// Whether a transaction that has not ended has an offset for the partition.
    pub(crate) fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.pending.has(topic, partition)
    }

    /// The partitions that have a pending offset.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (&Str, i32)> {
        self.pending.keys()
    }

    /// Replaces the answers that a transaction may yet change with an error.
    pub(crate) fn withhold_unstable(&self, answers: &mut TopicOffsets) {
        for answer in &mut answers.partitions {
            if self.is_pending(&answers.name, answer.partition_index) {
                let error_code = ErrorCode::UNSTABLE_OFFSET_COMMIT;
                *answer = PartitionOffset { error_code, ..absent(answer.partition_index) };
            }
        }
    }

    pub(crate) fn get(&self, topic: &str, partition: i32) -> Option<&OffsetCommitValue> {
        self.by_topic.get(topic)?.get(&partition)
    }

    /// The names of the topics that have committed offsets.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &Str> {
        self.by_topic.keys()
    }

    /// Includes those whose topic has been deleted.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Str, i32, &OffsetCommitValue)> {
        self.by_topic.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(&partition, value)| (topic, partition, value))
        })
    }

    /// The offset of each of `partitions`, which is -1 if there is none.
    pub(crate) fn fetch(
        &self,
        name: &Str,
        partitions: &[i32],
        topics: &dyn Topics,
    ) -> TopicOffsets {
        let (topic, stored) = (topics.by_name(name), self.by_topic.get(name));
        let find = |&partition: &i32| {
            let value = stored.and_then(|stored| stored.get(&partition));
            match value.filter(|value| belongs_to(value, topic)) {
                Some(value) => describe(partition, value),
                None => absent(partition),
            }
        };
        let topic_id = topic.map_or(TopicId::ZERO, |topic| topic.id);
        TopicOffsets {
            name: name.clone(),
            topic_id,
            partitions: partitions.iter().map(find).collect(),
        }
    }

    pub(crate) fn fetch_all(&self, topics: &dyn Topics) -> Vec<TopicOffsets> {
        let of_topic = |(name, stored): (&Str, &BTreeMap<i32, OffsetCommitValue>)| {
            let topic = topics.by_name(name)?;
            let present = stored.iter().filter(|(_, value)| belongs_to(value, Some(topic)));
            let partitions: Vec<_> =
                present.map(|(&index, value)| describe(index, value)).collect();
            let offsets = TopicOffsets { name: name.clone(), topic_id: topic.id, partitions };
            (!offsets.partitions.is_empty()).then_some(offsets)
        };
        self.by_topic.iter().filter_map(of_topic).collect()
    }
}

/// Whether `value` was committed for the topic that has its name now. Tombstones follow a deletion
/// only after a while, and this keeps a new topic from inheriting offsets until then.
pub(crate) fn belongs_to(value: &OffsetCommitValue, topic: Option<Topic<'_>>) -> bool {
    // A record of release 0.1 may name no id, until the first load has given it one.
    topic.is_some_and(|topic| value.topic_id == topic.id || value.topic_id == TopicId::ZERO)
}

/// Whether the topic `name`, for which `value` was committed, is known to have been deleted.
pub(crate) fn is_orphan(name: &str, value: &OffsetCommitValue, topics: &dyn Topics) -> bool {
    match value.topic_id {
        // This leadership began after the upgrade, so the metadata covers all that 0.1 created.
        TopicId::ZERO => topics.by_name(name).is_none(),
        id => topics.is_deleted(id),
    }
}

/// When an offset expires, if it was committed with a retention of its own.
pub(crate) fn expiry_ms(value: &OffsetCommitValue) -> Option<i64> {
    (value.expire_timestamp != -1).then_some(value.expire_timestamp)
}

fn absent(partition: i32) -> PartitionOffset {
    PartitionOffset { partition_index: partition, committed_offset: -1, ..Default::default() }
}

fn describe(partition: i32, value: &OffsetCommitValue) -> PartitionOffset {
    PartitionOffset {
        partition_index: partition,
        committed_offset: value.offset,
        committed_leader_epoch: value.leader_epoch,
        metadata: Some(value.metadata.clone()),
        ..Default::default()
    }
}
