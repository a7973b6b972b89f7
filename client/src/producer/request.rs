//! One Produce request, and its reply taken apart by batch.

use std::collections::BTreeMap;

use ottla_protocol::produce::{
    PartitionData, PartitionResponse, ProduceRequest, ProduceResponse, TopicData,
};
use ottla_protocol::{ErrorCode, Records};
use ottla_record::ValidBatch;

use super::Acks;
use super::batch::BatchKey;
use super::delivery::AppendInfo;
use super::transaction::Coordinator;
use crate::connection::Connection;
use crate::topic_partition::by_topic;
use crate::{Client, Endpoint, Error, Result, TopicPartition};

/// The last version of Produce that gives topics by name.
const NAMED_TOPICS_VERSION: i16 = 12;
/// The last version that does not add its partitions to a transaction.
const EXPLICIT_ADDS_VERSION: i16 = 11;
/// A request takes no further batch once it has this many bytes.
const FULL_BYTES: usize = 1 << 20;

pub(super) type BatchResponse = (TopicPartition, BatchKey, Result<AppendInfo>);

/// At most one batch for each partition.
#[derive(Default)]
pub(super) struct Request {
    batches: BTreeMap<TopicPartition, (BatchKey, ValidBatch)>,
    bytes: usize,
}

impl Request {
    pub(super) fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// Whether one more batch would keep it within `max.request.size`.
    pub(super) fn has_room(&self, batch_bytes: usize, max_bytes: usize) -> bool {
        self.bytes + batch_bytes <= max_bytes
    }

    pub(super) fn add(&mut self, partition: TopicPartition, key: BatchKey, batch: ValidBatch) {
        self.bytes += batch.header().size();
        self.batches.insert(partition, (key, batch));
    }

    /// Queues the request at once.
    pub(super) fn send(
        self,
        client: &Client,
        connection: &Connection,
        acks: Acks,
        coordinator: Option<&Coordinator>,
    ) -> impl Future<Output = Vec<BatchResponse>> + use<> {
        let mut request = ProduceRequest {
            acks: match acks {
                Acks::None => 0,
                Acks::Leader => 1,
                Acks::All => -1,
            },
            transactional_id: coordinator.map(|it| it.id.clone()),
            timeout_ms: connection.broker_timeout_ms(),
            ..Default::default()
        };
        let data = self.batches.iter().map(|(partition, (_, batch))| {
            let records = Some(Records::Detached(batch.header().size()));
            (partition, PartitionData { index: partition.partition(), records })
        });
        let topic =
            |(name, partition_data)| TopicData { name, partition_data, ..Default::default() };
        request.topic_data = by_topic(data).map(topic).collect();
        let (keys, batches) =
            self.batches.into_iter().map(|(p, (key, batch))| ((p, key), batch)).unzip();
        let version = connection.version::<ProduceRequest>(match coordinator {
            None => 3..=NAMED_TOPICS_VERSION,
            Some(it) if it.bumps_epochs => EXPLICIT_ADDS_VERSION + 1..=NAMED_TOPICS_VERSION,
            Some(_) => 3..=EXPLICIT_ADDS_VERSION,
        });
        let reply = version.map(|version| connection.send_batches(version, &request, batches));
        let (client, from) = (client.clone(), connection.endpoint().clone());
        async move {
            let reply = client.unless_fenced(async { reply?.await }).await;
            responses(keys, reply, acks, &from)
        }
    }
}

fn responses(
    keys: Vec<(TopicPartition, BatchKey)>,
    reply: Result<ProduceResponse>,
    acks: Acks,
    from: &Endpoint,
) -> Vec<BatchResponse> {
    let mut by_partition = BTreeMap::new();
    for topic in reply.iter().flat_map(|reply| &reply.responses) {
        by_partition
            .extend(topic.partition_responses.iter().map(|one| ((&*topic.name, one.index), one)));
    }
    let response = |(partition, key): (TopicPartition, _)| {
        let response = match (&reply, by_partition.get(&(partition.topic(), partition.partition())))
        {
            (Err(error), _) => Err(error.clone()),
            (Ok(_), _) if acks == Acks::None => Ok(AppendInfo::default()),
            (Ok(_), Some(partition_response)) => {
                append_info(partition_response).map_err(|error| error.at(from))
            }
            (Ok(_), None) => Err(Error::missing_from_reply(from)),
        };
        let response =
            response.map_err(|error| error.context(format_args!("partition {partition}")));
        (partition, key, response)
    };
    keys.into_iter().map(response).collect()
}

fn append_info(partition_response: &PartitionResponse) -> Result<AppendInfo> {
    let known = |value: i64| (value >= 0).then_some(value);
    match partition_response.error_code {
        ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER => Ok(AppendInfo {
            first_offset: known(partition_response.base_offset),
            append_time_ms: known(partition_response.log_append_time_ms),
        }),
        code => {
            // These can also come after the append, from a leader that did not see it committed.
            let maybe_written = matches!(
                code,
                ErrorCode::REQUEST_TIMED_OUT
                    | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                    | ErrorCode::NOT_LEADER_OR_FOLLOWER
                    | ErrorCode::KAFKA_STORAGE_ERROR
                    | ErrorCode::UNKNOWN_SERVER_ERROR
            );
            let detail = partition_response
                .record_errors
                .iter()
                .find_map(|one| one.batch_index_error_message.as_deref());
            Err(Error::from_code(code, detail.or(partition_response.error_message.as_deref()))
                .written(maybe_written))
        }
    }
}
