//! How far a group is behind, in records and in time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use ottla_protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use ottla_protocol::{ErrorCode, Records};
use ottla_record::{Batch, BatchError};

use super::groups::describe;
use super::reset::committed;
use super::route::{check_code, partitions_of};
use super::topics::is_absent;
use super::{Admin, PartitionOffsets};
use crate::cluster::Metadata;
use crate::error::quoted;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// How many partitions are read at once. Each costs the memory of one batch.
const MAX_CONCURRENT_READS: usize = 16;
/// How many batches without a record, such as a transaction's markers, are stepped over.
const MAX_BATCHES_READ: usize = 32;
const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;
/// The last version of Fetch that gives topics by name.
const NAMED_TOPICS_VERSION: i16 = 12;

/// Where a group is in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionLag {
    partition: TopicPartition,
    committed: Option<i64>,
    offsets: Option<PartitionOffsets>,
    time_lag: Option<Duration>,
    member: Option<String>,
}

/// What one batch says of the first record from some offset on.
enum Found {
    Record { timestamp: i64 },
    NoneBefore(i64),
}

impl Admin {
    /// Where a group is in each partition of the topics that it has committed in or is assigned, in
    /// order. For the [time](PartitionLag::time_lag), one batch is read from each that is behind.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownGroup`](ErrorKind::UnknownGroup).
    pub async fn group_lag(&self, group: &str) -> Result<Vec<PartitionLag>> {
        self.read(format!("find the lag of group {}", quoted(group)), || self.try_lag(group)).await
    }

    async fn try_lag(&self, group: &str) -> Result<Vec<PartitionLag>> {
        let coordinator = self.try_coordinator(group).await?;
        let described = describe(&coordinator, group).await?;
        let committed = committed(&coordinator, group).await?;
        let mut owners = BTreeMap::new();
        for member in described.members() {
            owners.extend(member.partitions().iter().map(|owned| (owned.clone(), member.id())));
        }

        let names: BTreeSet<_> = committed.keys().chain(owners.keys()).map(|p| p.name()).collect();
        let names: Vec<_> = names.into_iter().cloned().collect();
        let metadata = self.client.refresh(&names).await?;
        let mut partitions = Vec::new();
        for topic in names.iter().map(|name| metadata.topic(name)).filter(|t| !is_absent(t)) {
            partitions.extend(partitions_of(topic?));
        }
        let led: Vec<_> =
            partitions.iter().filter(|p| metadata.leader(p).is_ok()).cloned().collect();
        let ranges = self.try_ranges(&metadata, &led).await?;
        let mut ranges: BTreeMap<_, _> = led.into_iter().zip(ranges).collect();

        let mut lags = Vec::new();
        for partition in partitions {
            let lag = PartitionLag {
                committed: committed.get(&partition).copied(),
                offsets: ranges.remove(&partition),
                time_lag: None,
                member: owners.get(&partition).map(|&id| id.to_owned()),
                partition,
            };
            lags.push(self.try_add_time(&metadata, lag));
        }
        stream::iter(lags).buffered(MAX_CONCURRENT_READS).try_collect().await
    }

    async fn try_add_time(&self, metadata: &Metadata, lag: PartitionLag) -> Result<PartitionLag> {
        let Some((committed, offsets)) = lag.committed.zip(lag.offsets.as_ref()) else {
            return Ok(lag);
        };
        let mut next = committed.max(offsets.start());
        for _ in 0..MAX_BATCHES_READ {
            if next >= offsets.end() {
                return Ok(PartitionLag { time_lag: Some(Duration::ZERO), ..lag });
            }
            match self.try_first_record(metadata, &lag.partition, next).await? {
                Some(Found::Record { timestamp: timestamp @ 0.. }) => {
                    let age_ms = (self.client.host().now_ms() - timestamp).max(0).unsigned_abs();
                    return Ok(PartitionLag {
                        time_lag: Some(Duration::from_millis(age_ms)),
                        ..lag
                    });
                }
                Some(Found::NoneBefore(offset)) => next = offset,
                _ => break,
            }
        }
        Ok(lag)
    }

    /// `None` if the records are out of reach. The lag in records is worth having all the same.
    async fn try_first_record(
        &self,
        metadata: &Metadata,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<Option<Found>> {
        // A broker sends the first batch whole, however few bytes are asked for.
        let wanted = FetchPartition {
            partition: partition.partition(),
            fetch_offset: offset,
            partition_max_bytes: 1,
            ..Default::default()
        };
        let (topic, partitions) = (partition.name().clone(), vec![wanted]);
        let topics = vec![FetchTopic { topic, partitions, ..Default::default() }];
        let request = FetchRequest { max_bytes: 1, topics, ..Default::default() };
        let connection = self.client.connection(metadata.leader(partition)?.0).await?;
        let version = connection.version::<FetchRequest>(0..=NAMED_TOPICS_VERSION)?;
        let reply = connection.send(version, &request, Duration::ZERO).await?;

        let from = connection.endpoint();
        let about = |error: Error| error.context(format_args!("partition {partition}"));
        check_code(reply.error_code, None, from).map_err(about)?;
        // A broker that is throttling the client answers with no partitions.
        let Some(topic) = reply.responses.first() else { return Ok(None) };
        let answer =
            topic.partitions.first().ok_or_else(|| about(Error::missing_from_reply(from)))?;
        match check_code(answer.error_code, None, from) {
            Err(error) if error.kind() == ErrorKind::Authorization => return Ok(None),
            Err(_) if answer.error_code == ErrorCode::CORRUPT_MESSAGE => return Ok(None),
            // Retention has just passed it, and the next attempt will see the new start.
            Err(error) if answer.error_code == ErrorCode::OFFSET_OUT_OF_RANGE => {
                return Err(about(error).retriable(true));
            }
            outcome => outcome.map_err(about)?,
        }
        let Some(Records::Bytes(bytes)) = &answer.records else { return Ok(None) };
        let found = first_record(bytes, offset);
        Ok(found
            .inspect_err(|error| tracing::warn!(%partition, offset, "unreadable: {error}"))
            .ok())
    }
}

fn first_record(bytes: &[u8], offset: i64) -> Result<Found, BatchError> {
    let batch = Batch::parse(bytes)?;
    batch.verify_checksum()?;
    if !batch.header().is_control() {
        for record in batch.records(MAX_DECOMPRESSED_BYTES)?.iter() {
            let record = record?;
            if record.offset().get() >= offset {
                return Ok(Found::Record { timestamp: record.timestamp() });
            }
        }
    }
    Ok(Found::NoneBefore(batch.header().next_offset().get()))
}

impl PartitionLag {
    /// The topic and the partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        self.partition.topic()
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition.partition()
    }

    /// The offset that the group will read next, unless it has committed none.
    pub fn committed(&self) -> Option<i64> {
        self.committed
    }

    /// The partition's first offset, unless it has no leader.
    pub fn start(&self) -> Option<i64> {
        self.offsets.as_ref().map(PartitionOffsets::start)
    }

    /// The partition's high watermark, unless it has no leader.
    pub fn end(&self) -> Option<i64> {
        self.offsets.as_ref().map(PartitionOffsets::end)
    }

    /// The end less the committed offset, as Kafka's tools count it. Compaction, retention and
    /// transactions can leave fewer records than that to read.
    pub fn lag(&self) -> Option<i64> {
        Some((self.end()? - self.committed?).max(0))
    }

    /// The [`lag`](Self::lag), or all that the partition holds if the group has committed nothing.
    /// `None` if the partition has no leader.
    pub fn unread(&self) -> Option<i64> {
        self.lag().or_else(|| Some(self.end()? - self.start()?))
    }

    /// The [`unread`](Self::unread) records of all `partitions`. `None` if any has no leader.
    pub fn total(partitions: &[Self]) -> Option<i64> {
        partitions.iter().map(Self::unread).sum()
    }

    /// Whether the group has committed past the end, as after the partition was restored from a
    /// backup. It would then skip new records, although its lag is 0.
    pub fn is_past_the_end(&self) -> bool {
        self.committed.zip(self.end()).is_some_and(|(committed, end)| committed > end)
    }

    /// The age, by its timestamp and this machine's clock, of the next record that the group has
    /// to read. Zero if there is none. `None` without a [`lag`](Self::lag), or if that record has
    /// no timestamp or cannot be read.
    pub fn time_lag(&self) -> Option<Duration> {
        self.time_lag
    }

    /// The [id](super::MemberInfo::id) of the member that is assigned the partition.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }
}
