//! Just enough of a Kafka client to say exactly what goes on the wire.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::create_topics::{Config, CreateTopicsRequest, NewTopic};
use ottla_protocol::delete_topics::DeleteTopicsRequest;
use ottla_protocol::fetch::{self, FetchPartition, FetchRequest, FetchTopic};
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::list_offsets::{ListOffsetsRequest, PartitionQuery, TopicQuery};
use ottla_protocol::metadata::{self, MetadataRequest, RequestedTopic};
use ottla_protocol::produce::{self, PartitionData, ProduceRequest, TopicData};
use ottla_protocol::{ErrorCode, Records, Request, Str, decode_response, encode_request};
use ottla_record::{Batch, BatchBuilder, Compression, ProducerId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
/// The last versions that name topics by name.
pub(crate) const PRODUCE: i16 = 12;
pub(crate) const FETCH: i16 = 12;
/// A time in the past, for records whose time does not matter.
pub(crate) const T: i64 = 1_000_000;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

pub(crate) struct Client {
    pub(crate) socket: Box<dyn Socket>,
}

/// The correlation id is the API's key, so that a reply to another request is noticed.
pub(crate) fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let body = encode_request(R::KEY.0.into(), version, Some("test"), request).unwrap();
    [&(body.len() as i32).to_be_bytes()[..], &body].concat()
}

impl Client {
    pub(crate) fn new(socket: impl Socket + 'static) -> Self {
        Self { socket: Box::new(socket) }
    }

    pub(crate) async fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        self.socket.write_all(&frame(version, request)).await
    }

    /// An error means that the node closed the connection.
    pub(crate) async fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let read = async {
            let mut reply = vec![0; self.socket.read_i32().await? as usize];
            self.socket.read_exact(&mut reply).await.map(|_| reply)
        };
        let reply = tokio::time::timeout(DEADLINE, read).await.expect("no reply and no close")?;
        let (correlation_id, response) = decode_response::<R>(version, reply.into()).unwrap();
        assert_eq!(correlation_id, R::KEY.0.into());
        Ok(response)
    }

    pub(crate) async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> io::Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub(crate) async fn create(
        &mut self,
        topic: &str,
        partitions: i32,
        settings: &[(&'static str, &'static str)],
    ) -> io::Result<ErrorCode> {
        let topics = vec![new_topic(topic, partitions, settings)];
        let response = self.call(7, &CreateTopicsRequest { topics, ..Default::default() }).await?;
        Ok(response.topics[0].error_code)
    }

    pub(crate) async fn delete(&mut self, topic: &str) -> io::Result<ErrorCode> {
        let topic_names = vec![Str::copy_of(topic)];
        let response =
            self.call(5, &DeleteTopicsRequest { topic_names, ..Default::default() }).await?;
        Ok(response.responses[0].error_code)
    }

    pub(crate) async fn describe(&mut self, topic: &str, create: bool) -> metadata::Topic {
        let request = MetadataRequest {
            topics: Some(vec![RequestedTopic {
                name: Some(Str::copy_of(topic)),
                ..Default::default()
            }]),
            allow_auto_topic_creation: create,
            ..Default::default()
        };
        self.call(12, &request).await.unwrap().topics.remove(0)
    }

    pub(crate) async fn producer_id(&mut self) -> io::Result<Option<i64>> {
        let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
        let response = self.call(5, &request).await?;
        Ok((response.error_code == ErrorCode::NONE).then_some(response.producer_id))
    }

    pub(crate) async fn acknowledgement(&mut self) -> io::Result<produce::PartitionResponse> {
        let mut response = self.receive::<ProduceRequest>(PRODUCE).await?;
        Ok(response.responses.remove(0).partition_responses.remove(0))
    }

    /// With acks=all. Gives the batch's first offset.
    pub(crate) async fn produce(
        &mut self,
        topic: &str,
        partition: i32,
        batch: Bytes,
    ) -> Result<i64, ErrorCode> {
        self.send(PRODUCE, &produce_request(topic, partition, -1, batch)).await.unwrap();
        match self.acknowledgement().await.unwrap() {
            ack if ack.error_code == ErrorCode::NONE => Ok(ack.base_offset),
            ack => {
                assert_eq!(ack.base_offset, -1);
                Err(ack.error_code)
            }
        }
    }

    pub(crate) async fn fetched(&mut self) -> io::Result<fetch::PartitionResponse> {
        Ok(self.receive::<FetchRequest>(FETCH).await?.responses.remove(0).partitions.remove(0))
    }

    /// Every value up to the high watermark, checked for consecutive offsets.
    pub(crate) async fn read_all(
        &mut self,
        topic: &str,
        partition: i32,
    ) -> Result<Vec<String>, ErrorCode> {
        let mut all = Vec::new();
        loop {
            self.send(FETCH, &fetch_request(topic, partition, all.len() as i64, 0)).await.unwrap();
            let fetched = self.fetched().await.unwrap();
            if fetched.error_code != ErrorCode::NONE {
                return Err(fetched.error_code);
            }
            if all.len() as i64 == fetched.high_watermark {
                return Ok(all);
            }
            let records = records(&fetched);
            assert!(!records.is_empty(), "nothing below the high watermark");
            for (offset, value) in records {
                assert_eq!(offset, all.len() as i64);
                all.push(value);
            }
        }
    }

    /// The offset and the time that ListOffsets finds.
    pub(crate) async fn offset_at(&mut self, topic: &str, timestamp: i64) -> (i64, i64) {
        let partitions = vec![PartitionQuery { timestamp, ..Default::default() }];
        let topics = vec![TopicQuery { name: Str::copy_of(topic), partitions }];
        let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
        let found = self.call(7, &request).await.unwrap().topics.remove(0).partitions.remove(0);
        assert_eq!(found.error_code, ErrorCode::NONE);
        (found.offset, found.timestamp)
    }
}

pub(crate) fn new_topic(
    name: &str,
    partitions: i32,
    settings: &[(&'static str, &'static str)],
) -> NewTopic {
    let setting = |&(name, value): &(&'static str, &'static str)| Config {
        name: name.into(),
        value: Some(value.into()),
    };
    NewTopic {
        name: Str::copy_of(name),
        num_partitions: partitions,
        replication_factor: -1,
        configs: settings.iter().map(setting).collect(),
        ..Default::default()
    }
}

pub(crate) fn produce_request(topic: &str, index: i32, acks: i16, batch: Bytes) -> ProduceRequest {
    let partition_data = vec![PartitionData { index, records: Some(Records::Bytes(batch)) }];
    let topic = TopicData { name: Str::copy_of(topic), partition_data, ..Default::default() };
    ProduceRequest { acks, timeout_ms: 30_000, topic_data: vec![topic], ..Default::default() }
}

pub(crate) fn fetch_request(
    topic: &str,
    partition: i32,
    offset: i64,
    max_wait_ms: i32,
) -> FetchRequest {
    let partition = FetchPartition {
        partition,
        fetch_offset: offset,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    };
    let topic = FetchTopic {
        topic: Str::copy_of(topic),
        partitions: vec![partition],
        ..Default::default()
    };
    FetchRequest { max_wait_ms, min_bytes: 1, topics: vec![topic], ..Default::default() }
}

pub(crate) fn batch(value: &str) -> Bytes {
    finish(BatchBuilder::new(Compression::None), value)
}

pub(crate) fn sequenced(producer: i64, sequence: i32, value: &str) -> Bytes {
    finish(
        BatchBuilder::new(Compression::None).producer(ProducerId::new(producer), 0, sequence),
        value,
    )
}

pub(crate) fn finish(mut builder: BatchBuilder, value: &str) -> Bytes {
    builder.push(T, None, Some(value.as_bytes()), &[]);
    builder.finish().unwrap().to_bytes()
}

/// The offsets and values in the whole batches of a reply.
pub(crate) fn records(fetched: &fetch::PartitionResponse) -> Vec<(i64, String)> {
    let Some(Records::Bytes(bytes)) = &fetched.records else { panic!("null records") };
    let (mut rest, mut all) = (&bytes[..], Vec::new());
    while let Ok(batch) = Batch::parse(rest) {
        batch.verify_checksum().unwrap();
        for record in batch.records(usize::MAX).unwrap().iter() {
            let record = record.unwrap();
            let value = String::from_utf8(record.value().unwrap().to_vec()).unwrap();
            all.push((record.offset().get(), value));
        }
        rest = &rest[batch.header().size()..];
    }
    all
}
