//! Logs that Ottla's brokers have set aside. Apache Kafka has none of these calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures_util::future::try_join_all;
use ottla_protocol::alter_stray_logs::{AdoptedPartition, AlterStrayLogsRequest};
use ottla_protocol::describe_stray_logs::{self, DescribeStrayLogsRequest};

use super::route::check_code;
use super::{Admin, PlanError};
use crate::{Result, TopicPartition};

/// Records that a broker keeps out of service until they are adopted or deleted.
#[derive(Clone, Debug)]
pub struct StrayLog {
    broker: i32,
    log: describe_stray_logs::StrayLog,
}

/// The stray logs of a whole cluster. Made by [`Admin::list_stray_logs`].
#[derive(Clone, Debug)]
pub struct StrayListing {
    logs: Vec<StrayLog>,
    brokers_down: Vec<i32>,
}

/// A plan to put the stray logs of one topic back into service. Made by [`Admin::plan_adoption`].
#[derive(Clone, Debug)]
#[must_use = "nothing is adopted until the plan is applied"]
pub struct Adoption {
    admin: Admin,
    logs: Vec<StrayLog>,
    empty_partitions: usize,
    creates_topic: bool,
}

impl Admin {
    /// What all the live brokers have set aside.
    ///
    /// Cancelling it changes nothing.
    pub async fn list_stray_logs(&self) -> Result<StrayListing> {
        let nodes = self.describe_nodes().await?;
        let asked = nodes.cluster().brokers().iter().map(|broker| self.stray_logs(broker.id()));
        let mut logs = try_join_all(asked).await?.concat();
        logs.sort_by_key(|stray| (stray.topic_partition(), stray.broker));
        Ok(StrayListing { logs, brokers_down: nodes.fenced().iter().map(|it| it.id()).collect() })
    }

    /// Plans to adopt the [whole](StrayLog::is_whole) logs of the topic with this id, creating or
    /// growing the topic as needed.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// As [`StrayListing::check_complete`], or [`NoStrays`](PlanError::NoStrays),
    /// [`StraysDiverged`](PlanError::StraysDiverged) or [`NameTaken`](PlanError::NameTaken).
    pub async fn plan_adoption(
        &self,
        listing: &StrayListing,
        topic_id: [u8; 16],
    ) -> Result<Adoption, PlanError> {
        listing.check_complete()?;
        let mut logs = listing.logs.clone();
        logs.retain(|stray| stray.topic_id() == topic_id);
        let name = logs.first().ok_or(PlanError::NoStrays)?.log.topic.to_string();
        logs.retain(StrayLog::is_whole);
        let held = BTreeSet::from_iter(logs.iter().map(|stray| stray.log.partition_index));
        let Some(&last) = held.last() else { return Err(PlanError::StraysDiverged(name)) };

        let topics = self.list_topics().await?;
        let existing = topics.iter().find(|topic| topic.name() == name);
        if existing.is_some_and(|topic| topic.id() != Some(topic_id)) {
            return Err(PlanError::NameTaken(name));
        }
        let known = existing.map_or(0, |topic| topic.partitions().len() as i32);
        Ok(Adoption {
            admin: self.clone(),
            logs,
            empty_partitions: (known..last).filter(|index| !held.contains(index)).count(),
            creates_topic: existing.is_none(),
        })
    }

    /// What one broker has set aside.
    ///
    /// Cancelling it changes nothing.
    pub async fn stray_logs(&self, broker: i32) -> Result<Vec<StrayLog>> {
        let attempt = || async move {
            let (reply, from) = self.try_dedicated(broker, 0, &DescribeStrayLogsRequest {}).await?;
            check_code(reply.error_code, None, &from)?;
            Ok(reply.logs.into_iter().map(|log| StrayLog { broker, log }).collect())
        };
        self.read(format!("list the stray logs of broker {broker}"), attempt).await
    }

    /// Deletes for good all that the brokers of `strays` have set aside of those topics.
    ///
    /// If the call is cancelled, some may be left.
    pub async fn delete_stray_logs(&self, strays: &[StrayLog]) -> Result<()> {
        for strays in by_topic(strays.iter()) {
            let request = AlterStrayLogsRequest { delete: true, ..strays[0].request() };
            let brokers: BTreeSet<_> = strays.iter().map(|stray| stray.broker).collect();
            try_join_all(brokers.into_iter().map(|it| self.alter_strays("delete", it, &request)))
                .await?;
        }
        Ok(())
    }

    async fn alter_strays(
        &self,
        verb: &str,
        broker: i32,
        request: &AlterStrayLogsRequest,
    ) -> Result<()> {
        let attempt = || async move {
            let (reply, from) = self.try_dedicated(broker, 0, request).await?;
            check_code(reply.error_code, reply.error_message.as_deref(), &from)
        };
        self.retry(format!("{verb} the stray logs of {}", request.topic)).run(attempt).await
    }
}

fn by_topic<'a>(strays: impl Iterator<Item = &'a StrayLog>) -> Vec<Vec<&'a StrayLog>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    strays.for_each(|stray| topics.entry(stray.topic_id()).or_default().push(stray));
    topics.into_values().collect()
}

impl StrayListing {
    /// The logs, by partition and then by broker.
    pub fn logs(&self) -> &[StrayLog] {
        &self.logs
    }

    /// The registered brokers that could not be asked.
    pub fn brokers_down(&self) -> &[i32] {
        &self.brokers_down
    }

    /// Checks that every broker was asked. Otherwise an adoption could make a short log lead, and
    /// the longer one would be truncated when its broker returns.
    ///
    /// # Errors
    /// [`StraysUnknown`](PlanError::StraysUnknown).
    pub fn check_complete(&self) -> Result<(), PlanError> {
        self.brokers_down.first().map_or(Ok(()), |&broker| Err(PlanError::StraysUnknown(broker)))
    }
}

impl Adoption {
    /// The logs that it adopts.
    pub fn logs(&self) -> &[StrayLog] {
        &self.logs
    }

    /// How many partitions it adds that have no stray log, and so start empty.
    pub fn empty_partitions(&self) -> usize {
        self.empty_partitions
    }

    /// Whether it creates the topic. That then has unlimited retention, since its settings are not
    /// known.
    pub fn creates_topic(&self) -> bool {
        self.creates_topic
    }

    /// Adopts the logs. The longest log of each partition leads.
    ///
    /// If cancelled, the topic is adopted whole or not at all.
    pub async fn apply(&self) -> Result<()> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for stray in &self.logs {
            partitions.entry(stray.log.partition_index).or_default().push(stray);
        }
        let adopt = partitions.into_iter().map(|(partition_index, mut copies)| {
            copies.sort_by_key(|it| Reverse((it.log.last_epoch, it.log.end_offset)));
            let mut seen = BTreeSet::new();
            let brokers = copies.iter().map(|it| it.broker).filter(|&it| seen.insert(it));
            let last_epoch = copies[0].log.last_epoch;
            AdoptedPartition { partition_index, broker_ids: brokers.collect(), last_epoch }
        });
        let request = AlterStrayLogsRequest { adopt: adopt.collect(), ..self.logs[0].request() };
        self.admin.alter_strays("adopt", self.logs[0].broker, &request).await
    }
}

impl StrayLog {
    /// The broker that holds it.
    pub fn broker(&self) -> i32 {
        self.broker
    }

    /// The partition that it was a replica of.
    pub fn topic_partition(&self) -> TopicPartition {
        TopicPartition::new(&*self.log.topic, self.log.partition_index)
    }

    /// The id of its topic. Another topic may have the name by now.
    pub fn topic_id(&self) -> [u8; 16] {
        self.log.topic_id.to_bytes()
    }

    /// Whether it is a whole log that the metadata does not know. Otherwise it holds committed
    /// records in whose place the partition has committed others, and cannot be adopted.
    pub fn is_whole(&self) -> bool {
        self.log.is_whole
    }

    /// The offsets that it was kept for.
    pub fn offsets(&self) -> Range<i64> {
        self.log.start_offset..self.log.end_offset
    }

    /// The size of its segments.
    pub fn size_bytes(&self) -> u64 {
        self.log.size_bytes.unsigned_abs()
    }

    /// Its directory on the broker.
    pub fn path(&self) -> &str {
        &self.log.path
    }

    fn request(&self) -> AlterStrayLogsRequest {
        let (topic, topic_id) = (self.log.topic.clone(), self.log.topic_id);
        AlterStrayLogsRequest { topic, topic_id, ..Default::default() }
    }
}
