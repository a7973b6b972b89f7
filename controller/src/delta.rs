//! What replays have changed, so that nobody need compare two whole images.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use crate::TopicId;

/// The difference between an image and a later one. It may name what has since changed back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    topics: BTreeMap<TopicId, TopicDelta>,
    has_broker_changes: bool,
}

/// What has changed in one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicDelta {
    /// It was created, deleted or grown, or its settings or their defaults changed. Any of its
    /// partitions may have changed too.
    Whole,
    /// Only the leaders, ISRs or replicas of the partitions with these indexes.
    Partitions(BTreeSet<usize>),
}

impl Delta {
    /// Each topic that changed, in order of id.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = (TopicId, &TopicDelta)> {
        self.topics.iter().map(|(&id, change)| (id, change))
    }

    /// Whether a broker registered, was fenced or unfenced, began to stop, was removed, or
    /// gained or lost a fault.
    pub fn has_broker_changes(&self) -> bool {
        self.has_broker_changes
    }

    /// Whether no topic and no broker changed.
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && !self.has_broker_changes
    }

    /// Adds what `other` has, in time that follows the size of `other`.
    pub fn merge(&mut self, other: Self) {
        self.has_broker_changes |= other.has_broker_changes;
        other.topics.into_iter().for_each(|(id, change)| self.add(id, change));
    }

    /// Adds a change of one topic.
    pub fn add(&mut self, topic: TopicId, change: TopicDelta) {
        match self.topics.entry(topic) {
            Entry::Vacant(entry) => drop(entry.insert(change)),
            Entry::Occupied(mut entry) => match (entry.get_mut(), change) {
                (TopicDelta::Partitions(known), TopicDelta::Partitions(more)) => known.extend(more),
                (known, _) => *known = TopicDelta::Whole,
            },
        }
    }

    pub(crate) fn add_broker_change(&mut self) {
        self.has_broker_changes = true;
    }
}
