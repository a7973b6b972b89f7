//! Logs that Ottla's brokers have set aside. Apache Kafka has none of these calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures_util::future::try_join_all;
use ottla_protocol::alter_stray_logs::{AdoptedPartition, AlterStrayLogsRequest};
use ottla_protocol::describe_stray_logs::{self, DescribeStrayLogsRequest};

use super::Admin;
use super::route::verdict;
use crate::{Result, TopicPartition};

/// Records that a broker keeps out of service until they are adopted or deleted.
#[derive(Clone, Debug)]
pub struct StrayLog {
    broker: i32,
    log: describe_stray_logs::StrayLog,
}

impl Admin {
    /// What one broker has set aside.
    ///
    /// Cancelling it changes nothing.
    pub async fn stray_logs(&self, broker: i32) -> Result<Vec<StrayLog>> {
        let attempt = || async move {
            let (reply, from) = self.try_held(broker, 0, &DescribeStrayLogsRequest {}).await?;
            verdict(reply.error_code, None, &from)?;
            Ok(reply.logs.into_iter().map(|log| StrayLog { broker, log }).collect())
        };
        self.read(format!("list the stray logs of broker {broker}"), attempt).await
    }

    /// Puts the [whole](StrayLog::is_whole) logs among `strays` back into service. Give it those of
    /// all brokers: the longest log of each partition leads.
    ///
    /// A topic that is created for them has unlimited retention, since its settings are not known.
    /// If the call is cancelled, each topic is adopted whole or not at all.
    pub async fn adopt_stray_logs(&self, strays: &[StrayLog]) -> Result<()> {
        for strays in by_topic(strays.iter().filter(|stray| stray.is_whole())) {
            let mut partitions = BTreeMap::<_, Vec<_>>::new();
            for stray in &strays {
                partitions.entry(stray.log.partition_index).or_default().push(*stray);
            }
            let adopt = partitions.into_iter().map(|(partition_index, mut copies)| {
                copies.sort_by_key(|it| Reverse((it.log.last_epoch, it.log.end_offset)));
                let (last_epoch, mut seen) = (copies[0].log.last_epoch, BTreeSet::new());
                let brokers = copies.iter().map(|it| it.broker).filter(|&it| seen.insert(it));
                AdoptedPartition { partition_index, broker_ids: brokers.collect(), last_epoch }
            });
            let request = AlterStrayLogsRequest { adopt: adopt.collect(), ..strays[0].request() };
            self.alter_strays("adopt", strays[0].broker, &request).await?;
        }
        Ok(())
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
            let (reply, from) = self.try_held(broker, 0, request).await?;
            verdict(reply.error_code, reply.error_message.as_deref(), &from)
        };
        self.retry(format!("{verb} the stray logs of {}", request.topic)).run(attempt).await
    }
}

fn by_topic<'a>(strays: impl Iterator<Item = &'a StrayLog>) -> Vec<Vec<&'a StrayLog>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    strays.for_each(|stray| topics.entry(stray.topic_id()).or_default().push(stray));
    topics.into_values().collect()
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
