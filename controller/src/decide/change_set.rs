//! Collects changes to partitions, lets each take its consequences, and turns them into records.

use std::collections::BTreeMap;

use ottla_ids::NodeId;

use super::partition_change::{PartitionChangeBuilder, TopicPolicy};
use super::placement::PlannedLoad;
use crate::record::Kind;
use crate::{Decision, Image, Partition, Record, Topic, TopicId};

pub(super) struct ChangeSet<'a> {
    /// With the brokers and settings that the command leaves, and the partitions that it found.
    image: &'a Image,
    planned: PlannedLoad<'a>,
    changed: BTreeMap<TopicId, BTreeMap<usize, Partition>>,
}

impl<'a> ChangeSet<'a> {
    pub(super) fn new(image: &'a Image) -> Self {
        Self { image, planned: PlannedLoad::new(image), changed: BTreeMap::new() }
    }

    /// Applies `change` to one partition, if it exists, on top of this set's earlier changes.
    pub(super) fn revise<T>(
        &mut self,
        topic: TopicId,
        index: usize,
        change: impl FnOnce(&mut PartitionChangeBuilder<'_, 'a>) -> T,
    ) -> Option<T> {
        let topic = self.image.topic_by_id(topic).filter(|it| index < it.partitions.len())?;
        Some(self.revise_on(TopicPolicy::of(self.image, topic), topic, index, change))
    }

    /// Applies `change` to every partition of `topic`.
    pub(super) fn revise_topic(
        &mut self,
        topic: &Topic,
        mut change: impl FnMut(&mut PartitionChangeBuilder),
    ) {
        let policy = TopicPolicy::of(self.image, topic);
        for index in 0..topic.partitions.len() {
            self.revise_on(policy, topic, index, |builder| change(builder));
        }
    }

    /// Applies `change` to every partition of which `node` is a replica.
    pub(super) fn revise_replicas_on(
        &mut self,
        node: NodeId,
        mut change: impl FnMut(&mut PartitionChangeBuilder),
    ) {
        for topic in self.image.topics() {
            let mut policy = None;
            for (index, partition) in topic.partitions.iter().enumerate() {
                if partition.replicas.contains(&node) {
                    let policy = *policy.get_or_insert_with(|| TopicPolicy::of(self.image, topic));
                    self.revise_on(policy, topic, index, |builder| change(builder));
                }
            }
        }
    }

    /// Applies `change` to every partition.
    pub(super) fn revise_all(&mut self, mut change: impl FnMut(&mut PartitionChangeBuilder)) {
        for topic in self.image.topics() {
            self.revise_topic(topic, &mut change);
        }
    }

    fn revise_on<T>(
        &mut self,
        policy: TopicPolicy,
        topic: &Topic,
        index: usize,
        change: impl FnOnce(&mut PartitionChangeBuilder<'_, 'a>) -> T,
    ) -> T {
        let committed = &topic.partitions[index];
        let earlier = self.changed.get(&topic.id).and_then(|changed| changed.get(&index));
        let partition = earlier.unwrap_or(committed).clone();
        let planned = &mut self.planned;
        let mut builder = PartitionChangeBuilder {
            image: self.image,
            planned,
            policy,
            topic,
            index,
            committed,
            partition,
        };
        let outcome = change(&mut builder);
        builder.build();
        if builder.partition != *earlier.unwrap_or(committed) {
            builder.bump_partition_epoch();
            self.changed.entry(topic.id).or_default().insert(index, builder.partition);
        }
        outcome
    }

    pub(super) fn decide<T>(self, reply: T) -> Decision<T> {
        self.decide_after(Vec::new(), reply)
    }

    /// `records` are those that made this set's image.
    pub(super) fn decide_after<T>(self, mut records: Vec<Record>, reply: T) -> Decision<T> {
        for (id, changed) in self.changed {
            let committed = self.image.topic_by_id(id).expect("only what exists is revised");
            let (mut led, mut moved) = (Vec::new(), Vec::new());
            for (index, partition) in changed {
                if partition.is_placed_like(&committed.partitions[index]) {
                    led.push((index as u32, (&partition).into()));
                } else {
                    moved.push((index as u32, (&partition).into()));
                }
            }
            let topic = id.to_bytes();
            if !led.is_empty() {
                records.push(Record(Kind::Leaderships { topic, partitions: led }));
            }
            if !moved.is_empty() {
                records.push(Record(Kind::Placements { topic, partitions: moved }));
            }
        }
        Decision { records, reply }
    }
}
