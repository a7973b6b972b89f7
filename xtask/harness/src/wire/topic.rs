//! Creating, deleting and measuring topics. Kafka's controller answers before its broker has
//! caught up, so each change waits until it shows.

use anyhow::{Context, Result};
use uuid::Uuid;

use super::{Connection, TIMEOUT, check, request};
use crate::wait_for;

/// A topic by both of its names, so that it fits every version of a request.
#[derive(Debug, Clone)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Its topic id.
    pub id: Uuid,
    /// How many partitions it has.
    pub partitions: i32,
}

impl Connection {
    /// Creates a topic and waits until all its partitions are served.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        settings: &[&str],
    ) -> Result<Topic> {
        let creation = request::create_topics([request::new_topic(name, partitions, settings)]);
        let response = self.call(7, &creation)?;
        let created = response.topics.first().context("CreateTopics named no topic")?;
        check(created.error_code).with_context(|| format!("cannot create {name}"))?;
        self.await_topic(name)
    }

    /// Waits until `name` exists and all its partitions are served.
    pub fn await_topic(&mut self, name: &str) -> Result<Topic> {
        wait_for(&format!("topic {name}"), TIMEOUT, || {
            let Some(topic) = self.find_topic(name)? else { return Ok(None) };
            Ok(self.try_end_offsets(&topic)?.map(|_| topic))
        })
    }

    /// Deletes a topic and waits until it is no longer listed.
    pub fn delete_topic(&mut self, topic: &Topic) -> Result<()> {
        let response = self.call(5, &request::delete_topics(&[&topic.name]))?;
        check(response.responses.first().context("DeleteTopics named no topic")?.error_code)?;
        self.await_deletion(&topic.name)
    }

    /// Waits until Metadata no longer lists the topic `name`.
    pub fn await_deletion(&mut self, name: &str) -> Result<()> {
        wait_for(&format!("topic {name} to go"), TIMEOUT, || {
            Ok(self.find_topic(name)?.is_none().then_some(()))
        })
    }

    /// The topic `name`, if Metadata lists it.
    pub fn find_topic(&mut self, name: &str) -> Result<Option<Topic>> {
        let response = self.call(12, &request::metadata(&[name]))?;
        let found = response.topics.first().context("Metadata named no topic")?;
        let partitions = found.partitions.len().try_into()?;
        let topic = Topic { name: name.to_owned(), id: found.topic_id, partitions };
        Ok((found.error_code == 0).then_some(topic))
    }

    /// The end offset of each partition, in their order.
    pub fn end_offsets(&mut self, topic: &Topic) -> Result<Vec<i64>> {
        self.try_end_offsets(topic)?.with_context(|| format!("{} is not served", topic.name))
    }

    fn try_end_offsets(&mut self, topic: &Topic) -> Result<Option<Vec<i64>>> {
        let lookups = (0..topic.partitions).map(|index| request::lookup(index, request::LATEST));
        let response = self.call(7, &request::list_offsets_in(topic, lookups))?;
        let mut ends: Vec<_> = response.topics.into_iter().flat_map(|t| t.partitions).collect();
        ends.sort_by_key(|end| end.partition_index);
        Ok(ends.iter().map(|end| (end.error_code == 0).then_some(end.offset)).collect())
    }
}
