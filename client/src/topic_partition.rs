//! The name of a partition.

use std::fmt;

use ottla_protocol::Str;

/// One partition of one topic. Cheap to clone; ordered by topic, then by partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    topic: Str,
    partition: i32,
}

impl TopicPartition {
    /// Names a partition, which need not exist.
    pub fn new(topic: impl Into<String>, partition: i32) -> Self {
        Self::of(topic.into().into(), partition)
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number, from 0.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    pub(crate) fn of(topic: Str, partition: i32) -> Self {
        Self { topic, partition }
    }

    pub(crate) fn name(&self) -> &Str {
        &self.topic
    }
}

/// As Kafka prints it: `orders-3`.
impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", crate::error::escaped(&self.topic), self.partition)
    }
}

/// Gathers values by topic, as requests list them. They must come in the order of their partitions.
pub(crate) fn by_topic<'a, T>(
    values: impl Iterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (Str, Vec<T>)> {
    let mut topics = Vec::<(Str, Vec<T>)>::new();
    for (partition, value) in values {
        match topics.last_mut().filter(|(name, _)| name == partition.name()) {
            Some((_, values)) => values.push(value),
            None => topics.push((partition.name().clone(), vec![value])),
        }
    }
    topics.into_iter()
}
