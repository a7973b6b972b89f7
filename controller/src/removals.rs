//! The logs that the cluster has discarded. A broker deletes a log only on this evidence: a log
//! that the metadata merely does not know may be newer than the metadata.

use ottla_ids::NodeId;
use rpds::{QueueSync, RedBlackTreeSetSync};

use crate::record::{Kind, RemovalRecord};
use crate::{Image, TopicId};

/// A broker that was away for more removals than this sets the oldest logs aside instead.
const MAX_REMOVALS: usize = 50_000;

/// What a broker does with a log that it finds on its disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFate {
    /// The broker is one of the partition's replicas.
    Keep,
    /// Its topic was deleted, or the replica was moved away.
    Delete,
    /// The metadata says neither.
    SetAside,
}

/// The latest removals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Removals {
    all: RedBlackTreeSetSync<RemovalRecord>,
    oldest_first: QueueSync<RemovalRecord>,
}

impl Image {
    /// What `node` must do with a log of this partition. If a move brought the log there, `arrival`
    /// is the partition epoch at that time, and only a later move away counts.
    pub fn fate_of_log(
        &self,
        node: NodeId,
        topic: TopicId,
        index: usize,
        arrival: Option<i32>,
    ) -> LogFate {
        let [first, last] = [arrival.map_or(0, |it| it.saturating_add(1)), i32::MAX]
            .map(|epoch| replica(topic, index, node, epoch));
        let has_left = self.removals.all.range(first..=last).next().is_some();
        let partition = self.topic_by_id(topic).and_then(|it| it.partitions().get(index));
        if partition.is_some_and(|it| it.replicas().contains(&node)) {
            LogFate::Keep
        } else if self.was_deleted(topic) || has_left {
            LogFate::Delete
        } else {
            LogFate::SetAside
        }
    }

    /// Whether the cluster remembers deleting the topic with this id.
    pub fn was_deleted(&self, topic: TopicId) -> bool {
        self.removals.has(whole(topic))
    }

    /// How many deleted topics and moved replicas are remembered.
    pub fn removal_count(&self) -> usize {
        self.removals.all.size()
    }
}

impl Removals {
    pub(crate) fn add_topic(&mut self, topic: TopicId) {
        self.add(whole(topic));
    }

    pub(crate) fn add_replica(&mut self, topic: TopicId, index: usize, node: NodeId, epoch: i32) {
        self.add(replica(topic, index, node, epoch));
    }

    pub(crate) fn add(&mut self, removal: RemovalRecord) {
        if self.has(removal) {
            return;
        }
        self.all.insert_mut(removal);
        self.oldest_first.enqueue_mut(removal);
        if let Some(&oldest) = self.oldest_first.peek().filter(|_| self.all.size() > MAX_REMOVALS) {
            self.all.remove_mut(&oldest);
            self.oldest_first.dequeue_mut();
        }
    }

    pub(crate) fn snapshot(&self) -> Option<Kind> {
        (!self.all.is_empty()).then(|| Kind::Removals(self.oldest_first.iter().copied().collect()))
    }

    fn has(&self, removal: RemovalRecord) -> bool {
        self.all.contains(&removal)
    }
}

fn whole(topic: TopicId) -> RemovalRecord {
    RemovalRecord { topic: topic.to_bytes(), replica: None }
}

fn replica(topic: TopicId, index: usize, node: NodeId, epoch: i32) -> RemovalRecord {
    RemovalRecord { topic: topic.to_bytes(), replica: Some((index as u32, node.get(), epoch)) }
}
