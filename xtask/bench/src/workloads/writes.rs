//! Streams of produce requests.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::records::Compression;
use ottla_harness::wire::batch::{Batch, now_ms};
use ottla_harness::wire::{Connection, check, request};
use ottla_harness::{Broker, BrokerKind};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::disk;
use crate::figure::{GIB, MIB, Sample};
use crate::load::{self, Limit, Pipeline};
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};
use crate::topic::LedTopic;

/// What Kafka's newest client sends.
pub(crate) const PRODUCE: i16 = 13;
/// More bytes than any broker has stored in a second, so a brief run needs less room than its limit.
const MAX_DISK_RATE: usize = 3 * GIB;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Writes {
    pub(crate) value_bytes: usize,
    pub(crate) records_per_batch: usize,
    pub(crate) compression: Compression,
    pub(crate) has_keys: bool,
    pub(crate) partitions: i32,
    pub(crate) partitions_per_request: usize,
    /// Over all nodes.
    pub(crate) connections: usize,
    /// On each connection.
    pub(crate) in_flight: usize,
    /// Each connection has a share of its node's partitions, and does not visit them all.
    pub(crate) is_divided: bool,
    pub(crate) durability: Durability,
    /// A run ends when it has written this much, or when its time is up.
    pub(crate) max_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// acks=all, on a topic with no settings. Ottla syncs and Kafka does not.
    Shipped,
    /// Nothing is synced.
    Unsynced,
    /// acks=all and `flush.messages=1`.
    Synced,
}

/// 148 records of 100 B make a batch just under 16 KiB.
pub(crate) const INGEST: Writes = Writes {
    value_bytes: 100,
    records_per_batch: 148,
    compression: Compression::None,
    has_keys: false,
    partitions: 16,
    partitions_per_request: 1,
    connections: 4,
    in_flight: 5,
    is_divided: false,
    durability: Durability::Unsynced,
    max_bytes: 512 * MIB,
};

/// What the rows that need records in place write first.
pub(crate) const BACKLOG: Writes = Writes { max_bytes: 256 * MIB, ..INGEST };

pub(crate) const SMALL: Writes = Writes { records_per_batch: 1, max_bytes: 96 * MIB, ..INGEST };

impl Durability {
    /// Those of a topic.
    pub(crate) fn settings(self, kind: BrokerKind) -> &'static [&'static str] {
        match (self, kind) {
            (Self::Synced, _) => &["flush.messages=1"],
            (Self::Unsynced, BrokerKind::Ottla) => &["ack.fsync=never"],
            (Self::Unsynced, BrokerKind::Kafka) | (Self::Shipped, _) => &[],
        }
    }

    /// 1 for unsynced writes to a lone node, and otherwise all.
    pub(crate) fn acks(self, nodes: &[Broker]) -> i16 {
        if self == Self::Unsynced && nodes.len() <= 1 { 1 } else { -1 }
    }
}

pub(super) fn measure(testbed: &mut Testbed, writes: &Writes, plan: Plan) -> Result<Vec<Sample>> {
    plan.repeat(|run| {
        testbed.on_topic(writes, |testbed, led| {
            let (directory, nodes) = (&testbed.directory, testbed.nodes());
            if !run.is_measured {
                return write(nodes, led, writes, run.time);
            }
            let reachable = (run.time.as_secs_f64() * MAX_DISK_RATE as f64) as usize;
            disk::prepare_for(directory, reachable.min(nodes.len() * writes.max_bytes))?;
            // What a broker writes to its segments late has been written once it is read back.
            disk::counting_writes(directory, nodes.len(), || {
                let sample = write(nodes, led, writes, run.time)?;
                led.read_back().map(|()| sample)
            })
        })
    })
}

/// Lines of JSON that look like a log's, and compress like them. They are the same on each call.
pub(crate) fn log_lines(bytes: usize) -> impl Iterator<Item = String> {
    let mut random = StdRng::seed_from_u64(0);
    std::iter::repeat_with(move || {
        let (user, item): (u32, u64) = (random.random_range(0..1_000_000), random.random());
        let action = ["view", "click", "order", "leave"][random.random_range(0..4)];
        let took = random.random_range(0..5000);
        let line =
            format!(r#"{{"user":{user},"action":"{action}","item":"{item:x}","ms":{took}}}"#);
        format!("{line:bytes$}")
    })
}

pub(crate) fn batch_for(writes: &Writes) -> Bytes {
    let now = now_ms();
    let records = log_lines(writes.value_bytes).take(writes.records_per_batch).map(|it| (now, it));
    if writes.has_keys {
        let pairs = Vec::from_iter(records.zip(0..).map(|((_, line), n)| format!("{n}={line}")));
        let pairs = Vec::from_iter(pairs.iter().map(String::as_str));
        return Batch::keyed(writes.compression, now, &pairs).into();
    }
    Batch::new(writes.compression, records).into()
}

pub(super) fn check_acknowledged(response: &ProduceResponse, partitions: usize) -> Result<()> {
    let mut acknowledged = 0;
    for partition in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
        check(partition.error_code)?;
        acknowledged += 1;
    }
    ensure!(acknowledged == partitions, "{acknowledged} of {partitions} batches were acknowledged");
    Ok(())
}

/// Writes one batch with acks=all.
pub(crate) fn write_one(
    connection: &mut Connection,
    led: &LedTopic,
    partition: i32,
    writes: &Writes,
) -> Result<()> {
    let produce = request::produce_to(&led.topic, [(partition, Some(batch_for(writes)))]);
    check_acknowledged(&connection.call(PRODUCE, &produce)?, 1)?;
    led.acknowledge(writes.records_per_batch as u64);
    Ok(())
}

/// Writes for `time` or up to the byte limit, at the cost of `nodes`.
pub(crate) fn write(
    nodes: &[Broker],
    led: &LedTopic,
    writes: &Writes,
    time: Duration,
) -> Result<Sample> {
    let (batch, width) = (batch_for(writes), writes.partitions_per_request);
    let acks = if width == 1 { writes.durability.acks(nodes) } else { -1 };
    let by_leader = led.by_leader();
    ensure!(by_leader.len() >= nodes.len(), "a node leads no partition");
    let connections = writes.connections / by_leader.len();
    let mut pipelines = Vec::new();
    for (leader, own) in by_leader {
        for connection in 0..connections {
            let request = |step: usize| {
                let partitions = (step * width..).take(width).map(|n| own[n % own.len()]);
                let batches = partitions.map(|index| (index, Some(batch.clone())));
                request::produce_to(&led.topic, batches).with_acks(acks)
            };
            // Each connection visits partitions in turn, starting from a different one.
            let steps = own.len().div_ceil(width);
            let start = |connection| connection * steps / connections;
            let end =
                if writes.is_divided { start(connection + 1) } else { start(connection) + steps };
            let cycle = Vec::from_iter((start(connection)..end).map(request));
            pipelines.push(Pipeline::open(leader, PRODUCE, &cycle, writes.in_flight)?);
        }
    }
    let request_bytes = batch.len() * width;
    let limit = Limit { requests: writes.max_bytes / request_bytes, time };
    timed(nodes, || {
        let checked = |_, response| check_acknowledged(&response, width);
        let count = load::drive::<ProduceRequest>(&mut pipelines, limit, checked)? as u64;
        led.acknowledge(count * (width * writes.records_per_batch) as u64);
        Ok(Sample { count, bytes: count * request_bytes as u64, ..Sample::default() })
    })
}
