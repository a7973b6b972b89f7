//! The common shapes of requests. Callers adjust them with the `with_*` methods.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest, FetchRequest,
    InitProducerIdRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::Topic;

/// In ListOffsets, the time that stands for the end of the log.
pub const LATEST: i64 = -1;

/// In ListOffsets, the time that stands for the start of the log.
pub const EARLIEST: i64 = -2;

/// The timeout inside a request. It ends before the connection gives up on the response.
pub const TIMEOUT_MS: i32 = 25_000;

/// A string as the requests hold it.
pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// A topic name as the requests hold it.
pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// Writes `records` to partition 0 with acks=all.
pub fn produce(topic: &Topic, records: impl Into<Bytes>) -> ProduceRequest {
    produce_to(topic, [(0, Some(records.into()))])
}

/// Writes to each partition its records, with acks=all.
pub fn produce_to(
    topic: &Topic,
    partitions: impl IntoIterator<Item = (i32, Option<Bytes>)>,
) -> ProduceRequest {
    let partitions = partitions.into_iter().map(|(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(records)
    });
    let topic = TopicProduceData::default()
        .with_name(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

/// Reads up to 1 MiB of partition 0, without waiting.
pub fn fetch(topic: &Topic, offset: i64) -> FetchRequest {
    fetch_from(topic, [position(0, offset)])
}

/// Reads `partitions`, without waiting.
pub fn fetch_from(
    topic: &Topic,
    partitions: impl IntoIterator<Item = FetchPartition>,
) -> FetchRequest {
    let topic = FetchTopic::default()
        .with_topic(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.into_iter().collect());
    FetchRequest::default().with_min_bytes(1).with_max_bytes(50 << 20).with_topics(vec![topic])
}

/// Up to 1 MiB of `partition`, from `offset`.
pub fn position(partition: i32, offset: i64) -> FetchPartition {
    FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20)
}

/// Looks up `time` in partition 0.
pub fn list_offsets(topic: &Topic, time: i64) -> ListOffsetsRequest {
    list_offsets_in(topic, [lookup(0, time)])
}

/// ListOffsets, for some partitions of `topic`.
pub fn list_offsets_in(
    topic: &Topic,
    lookups: impl IntoIterator<Item = ListOffsetsPartition>,
) -> ListOffsetsRequest {
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(lookups.into_iter().collect());
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

/// One partition of a ListOffsets.
pub fn lookup(partition: i32, time: i64) -> ListOffsetsPartition {
    ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time)
}

/// Describes the topics named, and creates none.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topics =
        names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
    MetadataRequest::default()
        .with_topics(Some(topics.collect()))
        .with_allow_auto_topic_creation(false)
}

/// CreateTopics, for topics that [`new_topic`] has described.
pub fn create_topics(topics: impl IntoIterator<Item = CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(topics.into_iter().collect())
}

/// A topic of one replica. A setting is `key=value`, or a bare key for a null value.
pub fn new_topic(name: &str, partitions: i32, settings: &[&str]) -> CreatableTopic {
    let configs = settings.iter().map(|&setting| {
        let (key, value) = setting.split_once('=').unzip();
        CreatableTopicConfig::default()
            .with_name(text(key.unwrap_or(setting)))
            .with_value(value.map(text))
    });
    CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.collect())
}

/// Deletes by name, in the form of versions 1 to 5.
pub fn delete_topics(names: &[&str]) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_names(names.iter().map(|name| topic_name(name)).collect())
}

/// Deletes the records of each partition before its offset.
pub fn delete_records(topic: &Topic, before: &[(i32, i64)]) -> DeleteRecordsRequest {
    let partitions = before.iter().map(|&(index, offset)| {
        DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset)
    });
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(partitions.collect());
    DeleteRecordsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
}

/// Asks for the id of an idempotent producer.
pub fn init_producer_id() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(60_000)
}
