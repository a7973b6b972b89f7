//! The broker of one test, and a view of it that does not go through the client.

use bytes::Bytes;
use ottla_broker::Cluster;
use ottla_client::Client;
use ottla_protocol::create_topics::{Config, CreateTopicsRequest, NewTopic};
use ottla_protocol::fetch::{self, FetchPartition, FetchRequest, FetchTopic};
use ottla_protocol::{ErrorCode, Records, Request, Str, decode_response, encode_request};
use ottla_record::{Batch, BatchHeader};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{eventually, soon, unique};

/// A broker that lasts as long as this value. It may be shared, so tests use unique names.
pub(crate) struct Broker {
    bootstrap: String,
    cluster: Option<Cluster>,
}

/// A record as the broker has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(String, Option<Vec<u8>>)>,
    pub(crate) batch: BatchHeader,
}

impl Broker {
    /// The single node at `OTTLA_TEST_BOOTSTRAP` if that is set, and otherwise an Ottla of its own.
    pub(crate) async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// `settings` only make an Ottla of its own quicker.
    pub(crate) async fn start_with(settings: &[(&str, &str)]) -> Self {
        match std::env::var("OTTLA_TEST_BOOTSTRAP") {
            Ok(bootstrap) => Self { bootstrap, cluster: None },
            Err(_) => Self::ottla(settings).await,
        }
    }

    /// Always an Ottla of its own, for a test that sets the broker up or kills it.
    pub(crate) async fn ottla(settings: &[(&str, &str)]) -> Self {
        let quick = [("group.initial.rebalance.delay.ms", "0"), ("log.ack.fsync", "never")];
        let builder = (quick.iter().chain(settings))
            .fold(Cluster::builder(), |builder, (key, value)| builder.set(key, value));
        let cluster = builder.start().await.unwrap();
        Self { bootstrap: cluster.bootstrap(), cluster: Some(cluster) }
    }

    pub(crate) fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().expect("this needs `Broker::ottla`")
    }

    pub(crate) async fn client(&self) -> Client {
        Client::connect(&self.bootstrap).await.unwrap()
    }

    /// Makes a topic with a unique name, and returns that once every partition serves.
    pub(crate) async fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[]).await
    }

    pub(crate) async fn topic_with(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let name = unique("topic");
        let configs = settings.iter().map(|(key, value)| Config {
            name: Str::copy_of(key),
            value: Some(Str::copy_of(value)),
        });
        let topic = NewTopic {
            name: Str::copy_of(&name),
            num_partitions: partitions,
            replication_factor: 1,
            configs: configs.collect(),
            ..Default::default()
        };
        let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
        let reply = self.call(5, &request).await;
        assert_eq!(reply.topics[0].error_code, ErrorCode::NONE, "{reply:?}");
        for partition in 0..partitions {
            let serves =
                async || self.fetch(&name, partition, 0).await.error_code == ErrorCode::NONE;
            eventually("the new topic serves", serves).await;
        }
        name
    }

    /// Every record of a partition that still starts at offset 0.
    pub(crate) async fn stored(&self, topic: &str, partition: i32) -> Vec<Stored> {
        let (mut stored, mut next) = (Vec::new(), 0);
        loop {
            let reply = self.fetch(topic, partition, next).await;
            assert_eq!(reply.error_code, ErrorCode::NONE);
            if next >= reply.high_watermark {
                return stored;
            }
            let Some(Records::Bytes(bytes)) = reply.records else { panic!("no records") };
            let mut rest = &bytes[..];
            while let Ok(batch) = Batch::parse(rest) {
                batch.verify_checksum().unwrap();
                let records = batch.records(1 << 30).unwrap();
                stored.extend(records.iter().map(|record| Stored::new(&batch, &record.unwrap())));
                next = batch.header().next_offset().get();
                rest = &rest[batch.header().size()..];
            }
        }
    }

    /// The values of [`stored`](Self::stored), as text.
    pub(crate) async fn values(&self, topic: &str, partition: i32) -> Vec<String> {
        let stored = self.stored(topic, partition).await.into_iter();
        stored.map(|record| String::from_utf8(record.value.unwrap()).unwrap()).collect()
    }

    /// One request on a connection of its own.
    pub(crate) async fn call<R: Request>(&self, version: i16, request: &R) -> R::Response {
        let frame = encode_request(1, version, Some("harness"), request).unwrap();
        let exchange = async {
            let mut socket = TcpStream::connect(&self.bootstrap).await?;
            socket.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).await?;
            let mut reply = vec![0; socket.read_u32().await? as usize];
            socket.read_exact(&mut reply).await?;
            std::io::Result::Ok(Bytes::from(reply))
        };
        decode_response::<R>(version, soon(exchange).await.unwrap()).unwrap().1
    }

    async fn fetch(&self, topic: &str, partition: i32, offset: i64) -> fetch::PartitionResponse {
        let partitions = vec![FetchPartition {
            partition,
            fetch_offset: offset,
            partition_max_bytes: 8 << 20,
            ..Default::default()
        }];
        let topic = FetchTopic { topic: Str::copy_of(topic), partitions, ..Default::default() };
        let request = FetchRequest { topics: vec![topic], ..Default::default() };
        self.call(12, &request).await.responses.remove(0).partitions.remove(0)
    }
}

impl Stored {
    fn new(batch: &Batch<'_>, record: &ottla_record::Record<'_>) -> Self {
        let headers = record.headers().map(|(key, value)| {
            (String::from_utf8(key.to_vec()).unwrap(), value.map(<[u8]>::to_vec))
        });
        Self {
            offset: record.offset().get(),
            timestamp: record.timestamp(),
            key: record.key().map(<[u8]>::to_vec),
            value: record.value().map(<[u8]>::to_vec),
            headers: headers.collect(),
            batch: *batch.header(),
        }
    }
}
