//! ListOffsets at partition leaders, and OffsetFetch at a group coordinator.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures_util::future::{try_join, try_join_all};
use ottla_protocol::list_offsets::{ListOffsetsRequest, PartitionQuery, TopicQuery};
use ottla_protocol::offset_fetch::OffsetFetchRequest;
use ottla_protocol::{ErrorCode, Str};

use super::Metadata;
use crate::connection::Connection;
use crate::fetch::Position;
use crate::topic_partition::by_topic;
use crate::{Client, Error, Result, Start, TopicPartition};

/// What ListOffsets takes in place of a time, for each end of the log.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
/// The last version of OffsetFetch that gives topics by name.
const NAMED_TOPICS_VERSION: i16 = 9;

impl Client {
    /// For each of `partitions`, which are sorted, the offset within its range that is nearest to
    /// `place`. With `read_committed` the range ends at the first open transaction.
    pub(crate) async fn try_locate(
        &self,
        metadata: &Metadata,
        partitions: &[TopicPartition],
        place: Start,
        read_committed: bool,
    ) -> Result<Vec<i64>> {
        let list =
            |timestamp| self.try_list_offsets(metadata, partitions, timestamp, read_committed);
        let (starts, ends) = match place {
            Start::Earliest => return list(EARLIEST).await,
            Start::Latest => return list(LATEST).await,
            _ => try_join(list(EARLIEST), list(LATEST)).await?,
        };
        // Asked after the ends, so that "no record is that late" also holds for all records before
        // those ends.
        let at_time =
            if let Start::Time(time) = place { list(millis(time)).await? } else { Vec::new() };
        let nearest = |(index, (start, end)): (usize, (i64, i64))| {
            let wanted = match place {
                Start::Offset(offset) => offset,
                Start::BeforeEnd(count) => end.saturating_sub_unsigned(count),
                _ if at_time[index] < 0 => end,
                _ => at_time[index],
            };
            // Retention may have moved the start between the two answers.
            wanted.min(end).max(start)
        };
        Ok(starts.into_iter().zip(ends).enumerate().map(nearest).collect())
    }

    /// The first offset at or after `timestamp`, or -1, for each of `partitions`.
    async fn try_list_offsets(
        &self,
        metadata: &Metadata,
        partitions: &[TopicPartition],
        timestamp: i64,
        read_committed: bool,
    ) -> Result<Vec<i64>> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            let (leader, current_leader_epoch) = metadata.leader(partition)?;
            let query = PartitionQuery {
                partition_index: partition.partition(),
                current_leader_epoch,
                timestamp,
            };
            by_leader.entry(leader).or_default().push((partition, query));
        }
        let ask = async |(leader, queries): (i32, Vec<(&TopicPartition, PartitionQuery)>)| {
            self.connection(leader).await?.list_offsets(queries, read_committed).await
        };
        let asked = Vec::from_iter(by_leader.into_iter().map(ask));
        let found: BTreeMap<_, _> = try_join_all(asked).await?.into_iter().flatten().collect();
        Ok(partitions.iter().map(|partition| found[partition]).collect())
    }
}

impl Connection {
    /// The offsets that `request` finds. A group that does not exist has none.
    pub(crate) async fn committed_offsets(
        &self,
        request: &OffsetFetchRequest,
    ) -> Result<BTreeMap<TopicPartition, Position>> {
        let version = self.version::<OffsetFetchRequest>(2..=NAMED_TOPICS_VERSION)?;
        let reply = self.send(version, request, Duration::ZERO).await?;
        let (code, topics) = match reply.groups.into_iter().next() {
            Some(group) => (group.error_code, group.topics),
            None => (reply.error_code, reply.topics),
        };
        let check = |code| Error::check(code, None).map_err(|error| error.at(self.endpoint()));
        if code != ErrorCode::GROUP_ID_NOT_FOUND {
            check(code)?;
        }
        let mut offsets = BTreeMap::new();
        for topic in topics {
            let name = Str::copy_of(&topic.name);
            for found in topic.partitions {
                check(found.error_code)?;
                let position = Position {
                    offset: found.committed_offset,
                    epoch: found.committed_leader_epoch,
                };
                if position.offset >= 0 {
                    offsets
                        .insert(TopicPartition::of(name.clone(), found.partition_index), position);
                }
            }
        }
        Ok(offsets)
    }

    async fn list_offsets(
        &self,
        queries: Vec<(&TopicPartition, PartitionQuery)>,
        read_committed: bool,
    ) -> Result<Vec<(TopicPartition, i64)>> {
        let topics = by_topic(queries.iter().cloned())
            .map(|(name, partitions)| TopicQuery { name, partitions });
        let request = ListOffsetsRequest {
            replica_id: -1,
            isolation_level: read_committed.into(),
            topics: topics.collect(),
            timeout_ms: self.broker_timeout_ms(),
        };
        let (reply, from) = (self.call(&request).await?, self.endpoint());
        let mut answers = BTreeMap::new();
        for topic in &reply.topics {
            answers.extend(topic.partitions.iter().map(|p| ((&topic.name, p.partition_index), p)));
        }
        let offset = |(partition, query): (&TopicPartition, PartitionQuery)| {
            let answer = answers.get(&(partition.name(), query.partition_index));
            let found = answer.ok_or_else(|| Error::missing_from_reply(from)).and_then(|answer| {
                Error::check(answer.error_code, None).map_err(|error| error.at(from))?;
                let is_missing = answer.offset < 0 && query.timestamp < 0;
                if is_missing {
                    Err(Error::missing_from_reply(from))
                } else {
                    Ok((partition.clone(), answer.offset))
                }
            });
            found.map_err(|error| error.context(format_args!("partition {partition}")))
        };
        queries.into_iter().map(offset).collect()
    }
}

/// Clamps a time before 1970 to 0, since ListOffsets gives negative timestamps special meanings.
fn millis(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since.as_millis()).unwrap_or(i64::MAX)
}
