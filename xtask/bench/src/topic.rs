//! A topic under load: who leads it, what has been acknowledged, and the check that it holds that.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use ottla_harness::wire::{Connection, TIMEOUT, Topic, batch, check, request};
use ottla_harness::{Broker, wait_for};

use crate::threads::on_threads;

/// What Kafka's newest client sends.
pub(crate) const FETCH: i16 = 18;
/// So that one reads from the disk while another checks.
const READERS: usize = 4;
const CONTROL_BATCH: u16 = 0x20;

#[derive(Debug)]
pub(crate) struct LedTopic {
    pub(crate) topic: Topic,
    /// By partition.
    pub(crate) leaders: Vec<SocketAddr>,
    acknowledged: AtomicU64,
}

impl LedTopic {
    /// An empty topic that one server has all of.
    pub(crate) fn at(address: SocketAddr, topic: Topic) -> Self {
        Self { leaders: vec![address; topic.partitions as usize], topic, acknowledged: 0.into() }
    }

    /// Waits until each partition of an empty topic is served by one of `nodes`.
    pub(crate) fn locate(nodes: &[Broker], topic: Topic) -> Result<Self> {
        let leader = |partition: MetadataResponsePartition| {
            nodes.iter().find(|node| partition.leader_id == node.id()).map(Broker::address)
        };
        wait_for(&format!("{} to be served", topic.name), TIMEOUT, || {
            let leaders = partitions(&nodes[0], &topic)?.into_iter().map(leader);
            let Some(leaders) = leaders.collect() else { return Ok(None) };
            let led = Self { topic: topic.clone(), leaders, acknowledged: 0.into() };
            Ok(led.end_offsets().is_ok().then_some(led))
        })
    }

    /// Each leader with its partitions.
    pub(crate) fn by_leader(&self) -> Vec<(SocketAddr, Vec<i32>)> {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        (0..).zip(&self.leaders).for_each(|(index, &at)| led.entry(at).or_default().push(index));
        led.into_iter().collect()
    }

    /// Has [`Self::read_back`] expect this many more records.
    pub(crate) fn acknowledge(&self, records: u64) {
        self.acknowledged.fetch_add(records, Ordering::Relaxed);
    }

    /// By partition.
    pub(crate) fn end_offsets(&self) -> Result<Vec<i64>> {
        let mut ends = vec![None; self.leaders.len()];
        for (leader, own) in self.by_leader() {
            let lookups = own.into_iter().map(|index| request::lookup(index, request::LATEST));
            let lookup = request::list_offsets_in(&self.topic, lookups);
            let topics = Connection::open(leader)?.call(7, &lookup)?.topics;
            for found in topics.iter().flat_map(|topic| &topic.partitions) {
                check(found.error_code)?;
                ends[found.partition_index as usize] = Some(found.offset);
            }
        }
        ends.into_iter().collect::<Option<_>>().context("ListOffsets left a partition out")
    }

    /// Reads the whole topic, which must hold as many records as were acknowledged.
    pub(crate) fn read_back(&self) -> Result<()> {
        let (ends, by_leader) = (self.end_offsets()?, self.by_leader());
        let read_share = |reader| {
            let mut records = 0;
            for (leader, own) in &by_leader {
                let mut connection = Connection::open(*leader)?;
                for &index in own.iter().skip(reader).step_by(READERS) {
                    let end = ends[index as usize];
                    records += read_partition(&mut connection, &self.topic, index, end)?;
                }
            }
            Ok(records)
        };
        let read: u64 = on_threads(READERS, read_share)?.into_iter().sum();
        let acknowledged = self.acknowledged.load(Ordering::Relaxed);
        ensure!(read == acknowledged, "{acknowledged} records were acknowledged but {read} read");
        Ok(())
    }

    /// Fails if a partition has had an election since it was created, or lacks a replica in sync.
    pub(crate) fn check_unmoved(&self, nodes: &[Broker]) -> Result<()> {
        for node in nodes {
            for partition in partitions(node, &self.topic)? {
                let index = partition.partition_index;
                ensure!(partition.leader_epoch == 0, "the leader of partition {index} has moved");
                let is_in_sync = partition.isr_nodes.len() == nodes.len();
                ensure!(is_in_sync, "a replica of partition {index} has fallen out of sync");
            }
        }
        Ok(())
    }
}

/// What `node` knows of each partition, in their order.
fn partitions(node: &Broker, topic: &Topic) -> Result<Vec<MetadataResponsePartition>> {
    let response =
        Connection::open(node.address())?.call(12, &request::metadata(&[&topic.name]))?;
    let mut found = response.topics.into_iter().next().context("Metadata named no topic")?;
    check(found.error_code)?;
    found.partitions.sort_by_key(|partition| partition.partition_index);
    Ok(found.partitions)
}

/// The records of each partition of a fetch that must have succeeded.
pub(crate) fn fetched(response: FetchResponse) -> Result<Vec<Bytes>> {
    check(response.error_code)?;
    let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
    partitions.map(|p| check(p.error_code).and(p.records.context("null records"))).collect()
}

/// Reads up to `end`, checking each batch's CRC and offsets, and counts the records that are not
/// markers.
pub(crate) fn read_partition(
    connection: &mut Connection,
    topic: &Topic,
    partition: i32,
    end: i64,
) -> Result<u64> {
    let (mut next, mut count) = (0, 0);
    while next < end {
        let fetch = request::fetch_from(topic, [request::position(partition, next)]);
        // A synced topic may show its last records a moment after it acknowledged them.
        let records = fetched(connection.call(FETCH, &fetch.with_max_wait_ms(5000))?)?;
        let before = next;
        for stored in records.iter().flat_map(|records| batch::split(records)) {
            let crc = crc32c::crc32c(&stored.0[batch::ATTRIBUTES..]).to_be_bytes();
            let intact = stored.base_offset() == next && crc == stored.field(batch::CRC);
            ensure!(intact, "partition {partition} is damaged at offset {next}");
            if stored.attributes() & CONTROL_BATCH == 0 {
                count += (stored.end_offset() - next) as u64;
            }
            next = stored.end_offset();
        }
        ensure!(next > before, "partition {partition} has nothing at {next}, below its end");
    }
    Ok(count)
}
