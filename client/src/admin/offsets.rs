//! Where partitions start and end, and which offset a position stands for.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::{try_join, try_join_all};
use ottla_protocol::Str;
use ottla_protocol::list_offsets::{ListOffsetsRequest, PartitionQuery, TopicQuery};

use super::Admin;
use super::route::{by_leader, left_out, partitions_of, verdict};
use crate::cluster::Metadata;
use crate::error::quoted;
use crate::{Error, Result, TopicPartition, admin::Start};

/// What ListOffsets takes in place of a time, for each end of the log.
pub(super) const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// The offsets that a partition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionOffsets {
    partition: TopicPartition,
    start: i64,
    end: i64,
}

/// One step of a plan: an offset of a partition is to move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetChange {
    pub(super) partition: TopicPartition,
    pub(super) from: Option<i64>,
    pub(super) to: i64,
}

impl Admin {
    /// Where each partition of a topic starts and ends, in order. Partitions that have no leader
    /// are left out.
    ///
    /// Cancelling it changes nothing.
    pub async fn topic_offsets(&self, name: &str) -> Result<Vec<PartitionOffsets>> {
        let attempt = || async {
            let (metadata, topic) = self.try_topic(name).await?;
            let mut partitions = partitions_of(&topic);
            partitions.retain(|partition| metadata.leader(partition).is_ok());
            self.try_ranges(&metadata, &partitions).await
        };
        self.read(format!("find the offsets of topic {}", quoted(name)), attempt).await
    }

    /// Each partition of a topic, and the offset within its range that is nearest to `position`.
    pub(super) async fn try_resolve(
        &self,
        topic: &str,
        position: Start,
    ) -> Result<Vec<(PartitionOffsets, i64)>> {
        let (metadata, topic) = self.try_topic(topic).await?;
        let partitions = partitions_of(&topic);
        // The ends are asked for first: if no record is as late as a time, none before them is.
        let ranges = self.try_ranges(&metadata, &partitions).await?;
        let at_time = match position {
            Start::Time(time) => {
                self.try_list_offsets(&metadata, &partitions, millis(time)).await?
            }
            _ => BTreeMap::new(),
        };
        let resolve = |range: PartitionOffsets| {
            let wanted = match position {
                Start::Earliest => range.start,
                Start::Latest => range.end,
                Start::Offset(offset) => offset,
                Start::BeforeEnd(count) => range.end.saturating_sub_unsigned(count),
                Start::Time(_) => at_time[&range.partition].unwrap_or(range.end),
            };
            let offset = wanted.clamp(range.start, range.end);
            (range, offset)
        };
        Ok(ranges.into_iter().map(resolve).collect())
    }

    pub(super) async fn try_ranges(
        &self,
        metadata: &Metadata,
        partitions: &[TopicPartition],
    ) -> Result<Vec<PartitionOffsets>> {
        let ask = |edge| self.try_list_offsets(metadata, partitions, edge);
        let (starts, ends) = try_join(ask(EARLIEST), ask(LATEST)).await?;
        let range = |partition: &TopicPartition| {
            let (start, end) = starts[partition].zip(ends[partition]).ok_or_else(|| {
                Error::protocol(format!("the leader of {partition} gave no offset for its end"))
            })?;
            // Retention may have moved the start between the two answers.
            Ok(PartitionOffsets { partition: partition.clone(), start, end: end.max(start) })
        };
        partitions.iter().map(range).collect()
    }

    /// The first offset at or after `timestamp`, if there is one, for every one of `partitions`.
    pub(super) async fn try_list_offsets(
        &self,
        metadata: &Metadata,
        partitions: &[TopicPartition],
        timestamp: i64,
    ) -> Result<BTreeMap<TopicPartition, Option<i64>>> {
        let query = |partition: &TopicPartition| PartitionQuery {
            partition_index: partition.partition(),
            timestamp,
            ..Default::default()
        };
        let leaders = by_leader(metadata, partitions.iter().map(|one| (one, query(one))))?;
        let asked = leaders.into_iter().map(|(leader, topics)| self.try_leader(leader, topics));
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }

    async fn try_leader(
        &self,
        leader: i32,
        topics: BTreeMap<Str, Vec<PartitionQuery>>,
    ) -> Result<Vec<(TopicPartition, Option<i64>)>> {
        let topics = topics.into_iter().map(|(name, partitions)| TopicQuery { name, partitions });
        let request = ListOffsetsRequest {
            replica_id: -1,
            isolation_level: 0,
            topics: topics.collect(),
            timeout_ms: self.timeout_ms(),
        };
        let connection = self.client.connection(leader).await?;
        let (reply, from) = (connection.call(&request).await?, connection.endpoint());
        let mut answers = BTreeMap::new();
        for topic in &reply.topics {
            answers.extend(topic.partitions.iter().map(|p| ((&topic.name, p.partition_index), p)));
        }
        let mut offsets = Vec::new();
        for topic in &request.topics {
            for index in topic.partitions.iter().map(|query| query.partition_index) {
                let partition = TopicPartition::of(topic.name.clone(), index);
                let about = |error: Error| error.context(format_args!("partition {partition}"));
                let answer = answers.get(&(&topic.name, index));
                let answer = answer.ok_or_else(|| about(left_out(from)))?;
                verdict(answer.error_code, None, from).map_err(about)?;
                offsets.push((partition, (answer.offset >= 0).then_some(answer.offset)));
            }
        }
        Ok(offsets)
    }
}

/// A time before 1970 would name an end of the log.
fn millis(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since.as_millis()).unwrap_or(i64::MAX)
}

/// Keeps the steps for `partitions`, all of which must have one.
pub(super) fn narrow(changes: &mut Vec<OffsetChange>, partitions: &[i32]) -> Result<()> {
    let has =
        |index| changes.binary_search_by_key(index, |step| step.partition.partition()).is_ok();
    if let Some(missing) = partitions.iter().find(|index| !has(index)) {
        let message = format!("the topic has no partition {missing}");
        return Err(Error::new(crate::ErrorKind::UnknownTopic, message));
    }
    changes.retain(|step| partitions.contains(&step.partition.partition()));
    Ok(())
}

impl PartitionOffsets {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The first offset that can be read.
    pub fn start(&self) -> i64 {
        self.start
    }

    /// The offset after the last that can be read: the high watermark.
    pub fn end(&self) -> i64 {
        self.end
    }
}

impl OffsetChange {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The offset when the plan was made. `None` if the group had committed none.
    pub fn from(&self) -> Option<i64> {
        self.from
    }

    /// The offset once the plan is applied.
    pub fn to(&self) -> i64 {
        self.to
    }
}
