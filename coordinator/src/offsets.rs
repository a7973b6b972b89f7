//! The committed offsets of one group.

use std::collections::BTreeMap;

use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_protocol::offset_fetch::{PartitionOffset, TopicOffsets};
use ottla_protocol::{Str, Uuid};

use crate::{Topic, Topics};

/// By the name of the topic, as in the log. Changed only by replay.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Offsets(BTreeMap<Str, BTreeMap<i32, OffsetCommitValue>>);

impl Offsets {
    pub(crate) fn replay(&mut self, topic: &str, partition: i32, value: Option<OffsetCommitValue>) {
        // Strings are copied, since a slice would keep its whole record in memory.
        let value = value.map(|v| OffsetCommitValue { metadata: Str::copy_of(&v.metadata), ..v });
        match (self.0.get_mut(topic), value) {
            (Some(partitions), Some(value)) => drop(partitions.insert(partition, value)),
            (None, Some(value)) => {
                drop(self.0.insert(Str::copy_of(topic), [(partition, value)].into()))
            }
            (Some(partitions), None) => {
                partitions.remove(&partition);
                if partitions.is_empty() {
                    self.0.remove(topic);
                }
            }
            (None, None) => {}
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, topic: &str, partition: i32) -> bool {
        self.0.get(topic).is_some_and(|partitions| partitions.contains_key(&partition))
    }

    /// Includes those whose topic has been deleted.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Str, i32, &OffsetCommitValue)> {
        self.0.iter().flat_map(|(topic, partitions)| {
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
        let (topic, stored) = (topics.by_name(name), self.0.get(name));
        let find = |&partition: &i32| {
            let value = stored.and_then(|stored| stored.get(&partition));
            match value.filter(|value| belongs_to(value, topic)) {
                Some(value) => describe(partition, value),
                None => PartitionOffset {
                    partition_index: partition,
                    committed_offset: -1,
                    ..Default::default()
                },
            }
        };
        let topic_id = topic.map_or(Uuid::ZERO, |topic| topic.id);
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
        self.0.iter().filter_map(of_topic).collect()
    }
}

/// Whether `value` was committed for the topic that has its name now. Tombstones follow a deletion
/// only after a while, and this keeps a new topic from inheriting offsets until then.
pub(crate) fn belongs_to(value: &OffsetCommitValue, topic: Option<Topic<'_>>) -> bool {
    // Older versions of the record name no id.
    topic.is_some_and(|topic| value.topic_id == topic.id || value.topic_id == Uuid::ZERO)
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
