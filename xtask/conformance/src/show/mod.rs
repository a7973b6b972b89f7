//! Responses as one line of text that two correct brokers agree on.
//!
//! Every field shows, except message texts and fields that hold their usual value. Ids, addresses
//! and times get stable names. Topics and partitions are sorted, as Kafka lists them in hash order.

mod admin;
mod groups;
mod transactions;

use std::fmt::Display;
use std::net::SocketAddr;

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiVersionsResponse, BrokerId, CreateTopicsResponse, DeleteTopicsResponse, FetchResponse,
    FindCoordinatorResponse, InitProducerIdResponse, ListOffsetsResponse, MetadataResponse,
    ProduceResponse, TopicName, fetch_response, metadata_response,
};
use kafka_protocol::records::RecordBatchDecoder;
use ottla_harness::wire::batch::{self, Stored, now_ms};
use ottla_harness::wire::error_name;
use uuid::Uuid;

/// The values that differ from run to run, so that observations can give them stable names.
#[derive(Debug)]
pub(crate) struct Names {
    /// Starts the name of every topic of this run.
    pub(crate) prefix: String,
    pub(crate) ids: Vec<(Uuid, String)>,
    /// The ids of group members.
    pub(crate) members: Vec<(String, String)>,
    pub(crate) node: i32,
    pub(crate) address: SocketAddr,
    pub(crate) base_time: i64,
}

impl Names {
    /// `t`, `#t` or `t#t`, for a topic given by name, by id or by both.
    fn topic(&self, name: Option<&TopicName>, id: Uuid) -> String {
        let name = name.map_or("null".into(), |name| name.replace(&self.prefix, ""));
        let name = match name.len() {
            0..=40 => name.escape_default().to_string(),
            length => format!("({length}-letters)"),
        };
        match self.ids.iter().find(|(known, _)| *known == id) {
            Some((_, short)) => format!("{name}#{short}"),
            None if id.is_nil() => name,
            None => format!("{name}#new"),
        }
    }

    fn named(&self, name: &TopicName) -> String {
        self.topic(Some(name), Uuid::nil())
    }

    fn member(&self, id: &str) -> &str {
        match self.members.iter().find(|(known, _)| known == id) {
            Some((_, short)) => short,
            None if id.is_empty() => "none",
            None => "other",
        }
    }

    fn node(&self, id: BrokerId) -> String {
        if id.0 == self.node { "self".into() } else { id.0.to_string() }
    }

    fn nodes(&self, ids: &[BrokerId]) -> String {
        ids.iter().map(|&id| self.node(id)).collect::<Vec<_>>().join("+")
    }

    fn endpoint(&self, id: BrokerId, host: &str, port: i32) -> String {
        let address = format!("{host}:{port}");
        let address = if address == self.address.to_string() { "here" } else { &address };
        format!("{}@{address}", self.node(id))
    }

    pub(crate) fn time(&self, time: i64) -> String {
        match time.saturating_sub(self.base_time) {
            since @ 0..=1_000_000 => format!("t+{since}"),
            _ if now_ms().abs_diff(time) < 600_000 => "now".into(),
            _ => time.to_string(),
        }
    }
}

pub(crate) trait Show {
    fn show(&self, names: &Names) -> String;
}

impl<T: Show> Show for Option<T> {
    fn show(&self, names: &Names) -> String {
        self.as_ref().map_or("closed".into(), |response| response.show(names))
    }
}

/// A line under construction.
#[derive(Default)]
struct Line(Vec<String>);

impl Line {
    fn word(mut self, word: impl Display) -> Self {
        self.0.push(word.to_string());
        self
    }

    fn error(self, code: i16) -> Self {
        self.word(error_name(code))
    }

    fn field(self, name: &str, value: impl Display) -> Self {
        self.word(format_args!("{name}={value}"))
    }

    /// A field that shows only when it is not `usual`.
    fn rare<T: Display + PartialEq<U>, U>(self, name: &str, value: T, usual: U) -> Self {
        if value == usual { self } else { self.field(name, value) }
    }

    fn sorted(mut self, items: impl Iterator<Item = Line>) -> Self {
        let mut items: Vec<_> = items.map(|item| format!("[{}]", item.end())).collect();
        items.sort();
        self.0.extend(items);
        self
    }

    fn end(self) -> String {
        self.0.join(" ")
    }
}

fn line() -> Line {
    Line::default()
}

fn throttle(ms: i32) -> Line {
    line().rare("throttle", ms, 0)
}

impl Show for ProduceResponse {
    fn show(&self, names: &Names) -> String {
        let partitions = self.responses.iter().flat_map(|topic| {
            let name = names.topic(Some(&topic.name), topic.topic_id);
            topic.partition_responses.iter().map(move |p| {
                let blamed: Vec<_> = p.record_errors.iter().map(|e| e.batch_index).collect();
                line()
                    .word(format_args!("{name}/{}", p.index))
                    .error(p.error_code)
                    .field("base", p.base_offset)
                    .field("start", p.log_start_offset)
                    .rare("append_time", names.time(p.log_append_time_ms), "-1")
                    .rare("bad_records", format!("{blamed:?}"), "[]")
                    .rare("leader", names.node(p.current_leader.leader_id), "-1")
                    .rare("leader_epoch", p.current_leader.leader_epoch, -1)
            })
        });
        let line = throttle(self.throttle_time_ms).rare("endpoints", self.node_endpoints.len(), 0);
        line.sorted(partitions).end()
    }
}

impl Show for FetchResponse {
    fn show(&self, names: &Names) -> String {
        let partitions = self.responses.iter().flat_map(|topic| {
            let name = names.topic(Some(&topic.topic), topic.topic_id);
            topic.partitions.iter().map(move |partition| fetched(&name, partition, names))
        });
        throttle(self.throttle_time_ms)
            .error(self.error_code)
            .rare("session", if self.session_id == 0 { "none" } else { "some" }, "none")
            .rare("endpoints", self.node_endpoints.len(), 0)
            .sorted(partitions)
            .end()
    }
}

fn fetched(topic: &str, p: &fetch_response::PartitionData, names: &Names) -> Line {
    let aborted = p.aborted_transactions.as_ref().map(|all| all.len().to_string());
    let line = line()
        .word(format_args!("{topic}/{}", p.partition_index))
        .error(p.error_code)
        .field("hw", p.high_watermark)
        .field("lso", p.last_stable_offset)
        .field("start", p.log_start_offset)
        .field("aborted", aborted.as_deref().unwrap_or("null"))
        .rare("diverging_epoch", p.diverging_epoch.epoch, -1)
        .rare("diverging_end", p.diverging_epoch.end_offset, -1)
        .rare("leader", names.node(p.current_leader.leader_id), "-1")
        .rare("leader_epoch", p.current_leader.leader_epoch, -1)
        .rare("snapshot", p.snapshot_id.end_offset, -1)
        .rare("read_replica", names.node(p.preferred_read_replica), "-1");
    let Some(records) = &p.records else { return line.field("batches", "null") };
    let line = line.field("batches", batch::split(records).count());
    batch::split(records).fold(line, |line, batch| line.word(format!("{{{}}}", batch.show(names))))
}

impl Show for Stored<'_> {
    fn show(&self, names: &Names) -> String {
        let producer = match i64::from_be_bytes(self.field(batch::PRODUCER_ID)) {
            -1 => "none",
            _ => "some",
        };
        let line = line()
            .word(format_args!("{}..{}", self.base_offset(), self.end_offset()))
            .word(self.codec())
            .rare("flags", format!("{:#x}", self.attributes() & !7), "0x0")
            .rare("epoch", i32::from_be_bytes(self.field(batch::LEADER_EPOCH)), 0)
            .rare("producer", producer, "none")
            .rare("producer_epoch", i16::from_be_bytes(self.field(batch::PRODUCER_EPOCH)), -1)
            .rare("sequence", i32::from_be_bytes(self.field(batch::BASE_SEQUENCE)), -1)
            .field("max", names.time(i64::from_be_bytes(self.field(batch::MAX_TIMESTAMP))));
        let records = match RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(self.0)) {
            Ok(set) => set.records,
            Err(error) => return line.field("unreadable", error).end(),
        };
        let values = records.iter().map(|record| match &record.value {
            None => "null".to_owned(),
            Some(value) if record.control => {
                marker(record.key.as_deref().unwrap_or_default(), value)
            }
            Some(value) if value.len() > 16 => format!("({}-bytes)", value.len()),
            Some(value) => value.escape_ascii().to_string(),
        });
        values.fold(line, Line::word).end()
    }
}

/// A transaction marker. Its coordinator epoch is left out, since that depends on how often earlier
/// scenarios have restarted the broker.
fn marker(key: &[u8], value: &[u8]) -> String {
    // Both start with a version of 0. The key then has the type, and the value the epoch.
    match (key, value) {
        ([0, 0, 0, 0], [0, 0, 0..0x80, _, _, _]) => "abort-marker".to_owned(),
        ([0, 0, 0, 1], [0, 0, 0..0x80, _, _, _]) => "commit-marker".to_owned(),
        _ => format!("control:{}={}", key.escape_ascii(), value.escape_ascii()),
    }
}

impl Show for ListOffsetsResponse {
    fn show(&self, names: &Names) -> String {
        let partitions = self.topics.iter().flat_map(|topic| {
            let name = names.topic(Some(&topic.name), Uuid::nil());
            topic.partitions.iter().map(move |p| {
                line()
                    .word(format_args!("{name}/{}", p.partition_index))
                    .error(p.error_code)
                    .field("offset", p.offset)
                    .field("time", names.time(p.timestamp))
                    .field("epoch", p.leader_epoch)
            })
        });
        throttle(self.throttle_time_ms).sorted(partitions).end()
    }
}

impl Show for MetadataResponse {
    fn show(&self, names: &Names) -> String {
        let brokers = self.brokers.iter().map(|broker| {
            let rack = broker.rack.as_deref().unwrap_or("null");
            line()
                .word(names.endpoint(broker.node_id, &broker.host, broker.port))
                .rare("rack", rack, "null")
        });
        throttle(self.throttle_time_ms)
            .rare("error", error_name(self.error_code), "ok")
            .sorted(brokers)
            .field("cluster", if self.cluster_id.is_some() { "some" } else { "null" })
            .field("controller", names.node(self.controller_id))
            .rare("cluster_operations", self.cluster_authorized_operations, i32::MIN)
            .field("topics", self.topics.len())
            .sorted(self.topics.iter().map(|topic| described(topic, names)))
            .end()
    }
}

fn described(topic: &metadata_response::MetadataResponseTopic, names: &Names) -> Line {
    let partitions = topic.partitions.iter().map(|p| {
        line()
            .word(p.partition_index)
            .error(p.error_code)
            .field("leader", names.node(p.leader_id))
            .field("epoch", p.leader_epoch)
            .field("replicas", names.nodes(&p.replica_nodes))
            .field("isr", names.nodes(&p.isr_nodes))
            .rare("offline", names.nodes(&p.offline_replicas), "")
    });
    line()
        .word(names.topic(topic.name.as_ref(), topic.topic_id))
        .error(topic.error_code)
        .rare("internal", topic.is_internal, false)
        .rare("operations", topic.topic_authorized_operations, i32::MIN)
        .field("partitions", topic.partitions.len())
        .sorted(partitions)
}

impl Show for CreateTopicsResponse {
    fn show(&self, names: &Names) -> String {
        /// Marks a value set on the topic. The defaults beside them are each broker's own.
        const SET_ON_TOPIC: i8 = 1;
        let topics = self.topics.iter().map(|topic| {
            let configs = topic.configs.iter().flatten();
            let overrides = configs.filter(|c| c.config_source == SET_ON_TOPIC).map(|config| {
                line()
                    .field(&config.name, config.value.as_deref().unwrap_or("null"))
                    .rare("read_only", config.read_only, false)
                    .rare("sensitive", config.is_sensitive, false)
            });
            line()
                .word(names.topic(Some(&topic.name), topic.topic_id))
                .error(topic.error_code)
                .field("partitions", topic.num_partitions)
                .field("replicas", topic.replication_factor)
                .rare("config_error", error_name(topic.topic_config_error_code), "ok")
                .sorted(overrides)
        });
        throttle(self.throttle_time_ms).sorted(topics).end()
    }
}

impl Show for DeleteTopicsResponse {
    fn show(&self, names: &Names) -> String {
        let topics = self.responses.iter().map(|topic| {
            line().word(names.topic(topic.name.as_ref(), topic.topic_id)).error(topic.error_code)
        });
        throttle(self.throttle_time_ms).field("topics", self.responses.len()).sorted(topics).end()
    }
}

impl Show for InitProducerIdResponse {
    fn show(&self, _: &Names) -> String {
        let id = self.producer_id.0;
        throttle(self.throttle_time_ms)
            .error(self.error_code)
            .field("id", if id < 0 { id.to_string() } else { "some".into() })
            .field("epoch", self.producer_epoch)
            .end()
    }
}

impl Show for FindCoordinatorResponse {
    fn show(&self, names: &Names) -> String {
        let line = throttle(self.throttle_time_ms);
        // From version 4 the answers are a list, and the fields beside it are not on the wire.
        if self.coordinators.is_empty() {
            let endpoint = names.endpoint(self.node_id, &self.host, self.port);
            return line.error(self.error_code).word(endpoint).end();
        }
        let answers = self.coordinators.iter().map(|c| {
            let endpoint = names.endpoint(c.node_id, &c.host, c.port);
            Line::default().field("key", &c.key).error(c.error_code).word(endpoint)
        });
        line.sorted(answers).end()
    }
}

/// The APIs that Ottla serves. Kafka has more, and those are left out of comparisons.
pub(crate) const SERVED_APIS: [i16; 54] = [
    0, 1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
    29, 30, 31, 32, 33, 35, 36, 37, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 55, 57, 60, 61, 64, 65,
    66, 68, 69, 74, 75,
];

impl Show for ApiVersionsResponse {
    fn show(&self, _: &Names) -> String {
        let mut apis: Vec<_> = self.api_keys.iter().collect();
        apis.retain(|api| SERVED_APIS.contains(&api.api_key));
        apis.sort_by_key(|api| api.api_key);
        let supported = self.supported_features.iter().any(|f| &*f.name == "metadata.version");
        let finalized = self.finalized_features.iter().any(|f| &*f.name == "metadata.version");
        apis.iter()
            .map(|api| {
                // From version 4 on, AddPartitionsToTxn is only for Kafka's brokers.
                let newest =
                    if api.api_key == 24 { api.max_version.min(3) } else { api.max_version };
                format!("{}:{}-{newest}", api.api_key, api.min_version)
            })
            .fold(throttle(self.throttle_time_ms).error(self.error_code), Line::word)
            .rare("supports_metadata_version", supported, false)
            .rare("finalized_metadata_version", finalized, false)
            .rare("zk_migration_ready", self.zk_migration_ready, false)
            .end()
    }
}
