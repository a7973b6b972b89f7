//! Open transactions as partition leaders know them (DescribeProducers). These hold the last stable
//! offset (LSO) back.

use std::collections::BTreeMap;

use ottla_protocol::describe_producers::{DescribeProducersRequest, RequestedTopic};
use ottla_protocol::write_txn_markers::{MarkedTopic, WritableMarker, WriteTxnMarkersRequest};

use super::Admin;
use super::route::{by_leader, check_code, partitions_of};
use crate::error::quoted;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// A transaction that has records in a partition, and no marker there yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    partition: TopicPartition,
    first_offset: i64,
    id: Option<String>,
    producer_id: i64,
    producer_epoch: i16,
    coordinator_epoch: i32,
    last_write_ms: i64,
    is_first: bool,
}

impl Admin {
    /// The transactions that are open in a topic, by partition and then by offset. Readers of
    /// committed records cannot pass the first of each partition.
    ///
    /// A transaction leaves this list when its marker is appended. It holds readers back a little
    /// longer, until that marker is synced or replicated, so an empty list does not mean that they
    /// see everything. It stays in its coordinator's [description](Self::describe_transaction)
    /// until then.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownTopic`](ErrorKind::UnknownTopic).
    pub async fn open_transactions(&self, topic: &str) -> Result<Vec<OpenTransaction>> {
        let what = format!("find the open transactions of topic {}", quoted(topic));
        let mut open = self.read(what, || self.try_open_transactions(topic)).await?;
        for in_partition in open.chunk_by_mut(|a, b| a.partition == b.partition) {
            in_partition[0].is_first = true;
        }
        Ok(open)
    }

    /// Aborts, in its partition alone, a transaction that [hangs](OpenTransaction::is_hanging).
    ///
    /// If cancelled, that may or may not be done.
    ///
    /// # Errors
    /// [`InvalidRequest`](ErrorKind::InvalidRequest) if a coordinator has it after all, since
    /// aborting one part would tear it.
    pub async fn abort_hanging(&self, hanging: &OpenTransaction) -> Result<()> {
        let partition = &hanging.partition;
        let topic = MarkedTopic {
            name: partition.name().clone(),
            partition_indexes: vec![partition.partition()],
        };
        let marker = WritableMarker {
            producer_id: hanging.producer_id,
            producer_epoch: hanging.producer_epoch,
            transaction_result: false,
            topics: vec![topic],
            coordinator_epoch: hanging.coordinator_epoch,
            ..Default::default()
        };
        let request = WriteTxnMarkersRequest { markers: vec![marker] };
        let attempt = || async {
            let open = self.try_open_transactions(partition.topic()).await?;
            match open.iter().find(|it| it.place() == hanging.place()).map(|it| &it.id) {
                None => return Ok(()),
                Some(None) => {}
                Some(Some(id)) => {
                    let message = format!("it does not hang: abort {} as a whole", quoted(id));
                    return Err(Error::new(ErrorKind::InvalidRequest, message));
                }
            }
            let (leader, _) = self.client.metadata().leader(partition)?;
            let (reply, from) = self.try_dedicated(leader, 1, &request).await?;
            let topics = reply.markers.iter().flat_map(|marker| &marker.topics);
            let result = topics.flat_map(|topic| &topic.partitions).next();
            check_code(
                result.ok_or_else(|| Error::missing_from_reply(&from))?.error_code,
                None,
                &from,
            )
        };
        self.retry(format!("abort a transaction in {partition}")).run(attempt).await
    }

    async fn try_open_transactions(&self, topic: &str) -> Result<Vec<OpenTransaction>> {
        let mut before = self.try_describe_producers(topic).await?;
        if before.is_empty() {
            return Ok(before);
        }
        let producers = Vec::from_iter(before.iter().map(|it| it.producer_id));
        let mut ids = BTreeMap::new();
        for listed in self.try_list_transactions(&producers).await? {
            for partition in self.try_describe_transaction(listed.id()).await?.partitions() {
                ids.insert((listed.producer_id(), partition.clone()), listed.id().to_owned());
            }
        }
        for open in &mut before {
            open.id = ids.remove(&(open.producer_id, open.partition.clone()));
        }
        // A transaction that ended while its coordinator was being asked must not be reported as
        // hanging, so ask the leaders again.
        if before.iter().any(|it| it.id.is_none()) {
            let after = self.try_describe_producers(topic).await?;
            let is_there = |it: &OpenTransaction| {
                after.binary_search_by(|other| other.place().cmp(&it.place())).is_ok()
            };
            before.retain(is_there);
        }
        Ok(before)
    }

    async fn try_describe_producers(&self, topic: &str) -> Result<Vec<OpenTransaction>> {
        let (metadata, found) = self.try_topic(topic).await?;
        let partitions = partitions_of(&found);
        let mut open = Vec::new();
        for (leader, topics) in
            by_leader(&metadata, partitions.iter().map(|it| (it, it.partition())))?
        {
            let asked = |(name, partition_indexes)| RequestedTopic { name, partition_indexes };
            let request =
                DescribeProducersRequest { topics: topics.into_iter().map(asked).collect() };
            let connection = self.client.connection(leader).await?;
            let reply = connection.call(&request).await?;
            for answer in reply.topics.iter().flat_map(|topic| &topic.partitions) {
                check_code(
                    answer.error_code,
                    answer.error_message.as_deref(),
                    connection.endpoint(),
                )?;
                let active =
                    answer.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0);
                open.extend(active.map(|it| OpenTransaction {
                    partition: TopicPartition::new(topic, answer.partition_index),
                    first_offset: it.current_txn_start_offset,
                    id: None,
                    producer_id: it.producer_id,
                    producer_epoch: it.producer_epoch as i16,
                    coordinator_epoch: it.coordinator_epoch,
                    last_write_ms: it.last_timestamp,
                    is_first: false,
                }));
            }
        }
        open.sort_by(|a, b| a.place().cmp(&b.place()));
        Ok(open)
    }
}

impl OpenTransaction {
    /// Where it has records.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The offset of its first record there.
    pub fn first_offset(&self) -> i64 {
        self.first_offset
    }

    /// Its transactional id. `None` if it [hangs](Self::is_hanging).
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Whether no coordinator is going to end it, so that it needs [`Admin::abort_hanging`].
    pub fn is_hanging(&self) -> bool {
        self.id.is_none()
    }

    /// Whether it is the oldest in its partition, and so the one at which the last stable offset
    /// (LSO) stands.
    pub fn holds_readers_back(&self) -> bool {
        self.is_first
    }

    /// What the partition knows its producer by.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// When it last wrote there, in milliseconds since 1970.
    pub fn last_write_ms(&self) -> i64 {
        self.last_write_ms
    }

    fn place(&self) -> (&TopicPartition, i64) {
        (&self.partition, self.first_offset)
    }
}
