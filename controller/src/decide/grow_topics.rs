//! Adding partitions to topics.

use ottla_ids::NodeId;

use super::placement::{Placer, check_request_size};
use crate::load::Counter;
use crate::record::Kind;
use crate::{Decision, Image, Partition, Record, Topic, TopicError};

/// A request for more partitions in one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Growth {
    /// As the client sent it.
    pub name: String,
    /// How many partitions the topic is to have in all.
    pub count: i32,
    /// The replicas of each added partition, if the client chose them.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

impl Image {
    /// Grows each topic that passes its checks, within the limits of [`Image::create_topics`].
    /// The reply has a result for each, in order.
    #[doc(alias = "CreatePartitions")]
    pub fn grow_topics(
        &self,
        topics: &[Growth],
        max_partitions: usize,
    ) -> Decision<Vec<Result<(), TopicError>>> {
        let added = |growth: &Growth| {
            let count = usize::try_from(growth.count).ok()?;
            count.checked_sub(self.topic(&growth.name)?.partitions.len())
        };
        if let Err(error) = check_request_size(topics.iter().filter_map(added)) {
            return Decision { records: Vec::new(), reply: vec![Err(error); topics.len()] };
        }

        let mentions: Counter<&str> = topics.iter().map(|growth| growth.name.as_str()).collect();
        let mut builder = self.clone();
        let mut records = Vec::new();
        let grow = |growth: &Growth| {
            if mentions.get(&growth.name.as_str()) > 1 {
                return Err(TopicError::named_twice());
            }
            let topic = self.topic_named(&growth.name)?;
            let mut added = builder.plan_growth(topic, growth, max_partitions)?;
            self.settle_new_partitions(topic, &mut added);
            let partitions = added.iter().map(Into::into).collect();
            records.push(Record(Kind::Partitions { topic: topic.id.to_bytes(), partitions }));
            builder.topics.change(topic.id, |topic| topic.partitions.extend(added));
            Ok(())
        };
        let reply = topics.iter().map(grow).collect();
        Decision { records, reply }
    }

    fn plan_growth(
        &self,
        topic: &Topic,
        growth: &Growth,
        max_partitions: usize,
    ) -> Result<Vec<Partition>, TopicError> {
        let (name, before) = (&topic.name, topic.partitions.len());
        let added = usize::try_from(growth.count).map_or(0, |count| count.saturating_sub(before));
        if added == 0 {
            return Err(TopicError::InvalidPartitions(format!(
                "Topic '{name}' has {before} partitions, so {} would not be more.",
                growth.count
            )));
        }
        let factor = topic.partitions[0].target().len();
        let placer = Placer::new(self, max_partitions);
        let Some(assignments) = &growth.assignments else {
            return placer.spread(added as i32, i16::try_from(factor).unwrap_or(i16::MAX));
        };
        if assignments.len() != added || assignments[0].len() != factor {
            return Err(TopicError::InvalidReplicaAssignment(format!(
                "The assignment must have {added} partitions, each with {factor} replicas."
            )));
        }
        placer.follow(&(0..).zip(assignments.iter().cloned()).collect::<Vec<_>>())
    }
}
