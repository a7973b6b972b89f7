//! Where partitions start and end, and which offset a position stands for.

use std::collections::BTreeMap;

use futures_util::future::try_join3;

use super::Admin;
use super::route::partitions_of;
use crate::cluster::Metadata;
use crate::error::quoted;
use crate::{Error, Result, Start, TopicPartition};

/// The offsets that a partition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionOffsets {
    partition: TopicPartition,
    start: i64,
    last_stable_offset: i64,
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
    ///
    /// # Errors
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic), at once.
    pub async fn topic_offsets(&self, name: &str) -> Result<Vec<PartitionOffsets>> {
        let attempt = || async {
            let (metadata, topic) = self.try_topic(name).await?;
            let mut partitions = partitions_of(&topic);
            partitions.retain(|partition| metadata.leader(partition).is_ok());
            self.try_ranges(&metadata, &partitions).await
        };
        self.read(format!("find the offsets of topic {}", quoted(name)), attempt).await
    }

    /// The offset that `position` stands for in each partition of a topic. One outside a
    /// partition's range stands for the nearer end of it.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic), at once.
    pub async fn offsets_at(
        &self,
        name: &str,
        position: Start,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let what = format!("find the offsets of topic {}", quoted(name));
        let resolved = self.read(what, || self.try_resolve(name, position)).await?;
        Ok(resolved.into_iter().map(|(range, offset)| (range.partition, offset)).collect())
    }

    /// Each partition of a topic, and the offset within its range that is nearest to `position`.
    pub(super) async fn try_resolve(
        &self,
        topic: &str,
        position: Start,
    ) -> Result<Vec<(PartitionOffsets, i64)>> {
        let (metadata, topic) = self.try_topic(topic).await?;
        let partitions = partitions_of(&topic);
        let offsets = self.client.try_locate(&metadata, &partitions, position, false).await?;
        let ranges = self.try_ranges(&metadata, &partitions).await?.into_iter();
        // Retention may have moved the start since.
        let within = |(range, offset): (PartitionOffsets, i64)| {
            let offset = offset.max(range.start);
            (range, offset)
        };
        Ok(ranges.zip(offsets).map(within).collect())
    }

    pub(super) async fn try_ranges(
        &self,
        metadata: &Metadata,
        partitions: &[TopicPartition],
    ) -> Result<Vec<PartitionOffsets>> {
        let ask = |place, read_committed| {
            self.client.try_locate(metadata, partitions, place, read_committed)
        };
        let (starts, last_stable_offsets, ends) = try_join3(
            ask(Start::Earliest, false),
            ask(Start::Latest, true),
            ask(Start::Latest, false),
        )
        .await?;
        let range = |(index, partition): (usize, &TopicPartition)| {
            // Each may have moved between the answers.
            let (start, end) = (starts[index], ends[index].max(starts[index]));
            let last_stable_offset = last_stable_offsets[index].clamp(start, end);
            PartitionOffsets { partition: partition.clone(), start, last_stable_offset, end }
        };
        Ok(partitions.iter().enumerate().map(range).collect())
    }
}

/// Keeps the steps for `partitions`, all of which must have one.
pub(super) fn retain_partitions(changes: &mut Vec<OffsetChange>, partitions: &[i32]) -> Result<()> {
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

    /// The last stable offset (LSO), where a reader of committed records has to stop: at the first
    /// open transaction, or the end.
    pub fn last_stable_offset(&self) -> i64 {
        self.last_stable_offset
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
