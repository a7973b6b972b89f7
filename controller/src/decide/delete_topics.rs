//! Deleting topics.

use std::sync::Arc;

use crate::load::Counter;
use crate::record::Kind;
use crate::{Decision, Image, Record, Topic, TopicError, TopicId};

/// One of the two ways in which a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    /// Whichever topic has this name.
    Name(String),
    /// This very topic.
    Id(TopicId),
}

impl Image {
    /// Deletes topics. The reply has, in order, each topic as it last was, or why it stays.
    ///
    /// As in Kafka, a topic that is named twice, in either way, is not deleted. The request arrived
    /// when the metadata was `then`, and a name that has passed to another topic since is refused:
    /// the client may have given the request up, deleted the topic through another broker, and made
    /// the new one.
    pub fn delete_topics(
        &self,
        then: &Self,
        topics: &[TopicRef],
    ) -> Decision<Vec<Result<Arc<Topic>, TopicError>>> {
        let keys: Vec<TopicRef> = topics.iter().map(|topic| self.canonical(topic)).collect();
        let mentions: Counter<&TopicRef> = keys.iter().collect();
        let delete = |(asked, key)| match (mentions.get(&key), then.find(asked), self.find(key)) {
            (1, Ok(meant), Ok(found)) if meant.id != found.id => Err(TopicError::Outdated(
                format!("Topic '{}' was created again while this request waited.", found.name),
            )),
            (1, _, found) => found.cloned(),
            _ => Err(TopicError::named_twice()),
        };
        let reply: Vec<_> = topics.iter().zip(&keys).map(delete).collect();
        let remove = |topic: &Arc<Topic>| Record(Kind::RemoveTopic { topic: topic.id.to_bytes() });
        Decision { records: reply.iter().flatten().map(remove).collect(), reply }
    }

    /// The same value for both ways of naming a topic that exists.
    fn canonical(&self, topic: &TopicRef) -> TopicRef {
        self.find(topic).map_or_else(|_| topic.clone(), |found| TopicRef::Id(found.id))
    }

    fn find(&self, topic: &TopicRef) -> Result<&Arc<Topic>, TopicError> {
        match topic {
            TopicRef::Name(name) => self.topic_named(name),
            TopicRef::Id(id) => self
                .topic_by_id(*id)
                .ok_or_else(|| TopicError::UnknownTopicId(format!("No topic has the id {id}."))),
        }
    }
}
