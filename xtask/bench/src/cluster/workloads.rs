//! Traffic that goes to each partition's leader. Every reply is checked.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use ottla_harness::wire::{Connection, TIMEOUT, Topic, check, request};
use ottla_harness::{Broker, Cluster, wait_for};

use super::SMALL;
use crate::load::{self, Limit, Pipeline};
use crate::rows::{Sample, Writes};
use crate::workloads::{PRODUCE, batch_for, check_acknowledged, read_partition, timed};

/// Two for each node.
const CONNECTIONS: usize = 6;

/// A topic with one record in each partition, and the address of each partition's leader.
#[derive(Debug)]
pub(super) struct LedTopic {
    pub(super) topic: Topic,
    /// By partition.
    leaders: Vec<SocketAddr>,
}

impl LedTopic {
    /// Writes the first records. Once they are acknowledged, every follower is fetching.
    pub(super) fn prime(cluster: &Cluster, topic: Topic) -> Result<Self> {
        let leader = |partition: MetadataResponsePartition| {
            let node = cluster.nodes.iter().find(|node| partition.leader_id == node.id());
            Ok(node.context("a new partition has no leader")?.address())
        };
        let leaders = partitions(&cluster.nodes[0], &topic)?.into_iter().map(leader);
        let led = Self { leaders: leaders.collect::<Result<_>>()?, topic };
        for (index, &leader) in (0..).zip(&led.leaders) {
            let mut connection = Connection::open(leader)?;
            wait_for("a partition to be served", TIMEOUT, || {
                Ok(end_offset(&mut connection, &led.topic, index).ok())
            })?;
            check_acknowledged(
                &connection.call(PRODUCE, &led.produce(index, &batch_for(&SMALL)))?,
                1,
            )?;
        }
        Ok(led)
    }

    pub(super) fn leader(&self, partition: usize) -> SocketAddr {
        self.leaders[partition]
    }

    fn led_by(&self, node: &Broker) -> Result<Vec<i32>> {
        let led = (0..).zip(&self.leaders).filter(|&(_, &leader)| leader == node.address());
        let led = Vec::from_iter(led.map(|(index, _)| index));
        ensure!(!led.is_empty(), "node {} leads no partition", node.id());
        Ok(led)
    }

    fn produce(&self, partition: i32, batch: &Bytes) -> ProduceRequest {
        request::produce_to(&self.topic, [(partition, Some(batch.clone()))])
    }

    /// Fails if a partition has had an election since it was created, or lacks a replica in sync.
    pub(super) fn check_unmoved(&self, cluster: &Cluster) -> Result<()> {
        for node in &cluster.nodes {
            for partition in partitions(node, &self.topic)? {
                let index = partition.partition_index;
                ensure!(partition.leader_epoch == 0, "the leader of partition {index} has moved");
                let is_in_sync = partition.isr_nodes.len() == cluster.nodes.len();
                ensure!(is_in_sync, "a replica of partition {index} has fallen out of sync");
            }
        }
        Ok(())
    }

    /// Reads the whole topic, which must hold its first records and `acknowledged` more.
    pub(super) fn read_back(&self, acknowledged: usize) -> Result<()> {
        let mut total = 0;
        for (index, &leader) in (0..).zip(&self.leaders) {
            let mut connection = Connection::open(leader)?;
            let end = end_offset(&mut connection, &self.topic, index)?;
            total += read_partition(&mut connection, &self.topic, index, end)?;
        }
        let written = self.leaders.len() + acknowledged;
        ensure!(total == written, "{written} records were acknowledged but {total} read back");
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

fn end_offset(connection: &mut Connection, topic: &Topic, partition: i32) -> Result<i64> {
    let lookup = request::list_offsets_in(topic, [request::lookup(partition, request::LATEST)]);
    let response = connection.call(7, &lookup)?;
    let found = response.topics.iter().flat_map(|topic| &topic.partitions).next();
    let found = found.context("ListOffsets named no partition")?;
    check(found.error_code).map(|()| found.offset)
}

/// Writes for `time` or up to the byte limit. Each connection visits its node's partitions in turn.
pub(super) fn write(
    cluster: &Cluster,
    led: &LedTopic,
    writes: &Writes,
    time: Duration,
) -> Result<Sample> {
    let batch = batch_for(writes);
    let pipelines =
        cluster.nodes.iter().cycle().take(CONNECTIONS).enumerate().map(|(pipeline, node)| {
            let own = led.led_by(node)?;
            let visits = own.iter().cycle().skip(pipeline).take(8 * own.len());
            let cycle = Vec::from_iter(visits.map(|&index| led.produce(index, &batch)));
            Pipeline::open(node.address(), PRODUCE, &cycle)
        });
    let pipelines = pipelines.collect::<Result<Vec<_>>>()?.try_into();
    let mut pipelines: [_; CONNECTIONS] =
        pipelines.map_err(|_| anyhow!("a pipeline is missing"))?;
    let limit = Limit { requests: writes.max_bytes / batch.len(), time };
    timed(&cluster.nodes, || {
        let checked = |_, response| check_acknowledged(&response, 1);
        let requests = load::drive::<ProduceRequest, _>(&mut pipelines, limit, checked)? as u64;
        Ok(Sample { requests, bytes: requests * batch.len() as u64, ..Sample::default() })
    })
}

/// Times `kill -9` of a node, and the acknowledgement of a record for a partition that it led.
pub(super) fn fail_over(cluster: &mut Cluster, led: &LedTopic, victim: usize) -> Result<Sample> {
    let partition = led.led_by(&cluster.nodes[victim])?[0];
    let produce = led.produce(partition, &batch_for(&SMALL));
    let others = cluster.nodes.iter().filter(|node| node.id() != cluster.nodes[victim].id());
    let mut others =
        others.map(|node| Connection::open(node.address())).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    cluster.nodes[victim].kill()?;
    let successor = wait_for("an acknowledgement", Duration::from_secs(120), || {
        for (place, connection) in others.iter_mut().enumerate() {
            // A node that does not lead refuses the write.
            if check_acknowledged(&connection.call(PRODUCE, &produce)?, 1).is_ok() {
                return Ok(Some(place));
            }
        }
        Ok(None)
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let end = end_offset(&mut others[successor], &led.topic, partition)?;
    let records = read_partition(&mut others[successor], &led.topic, partition, end)?;
    ensure!(records == 2, "2 records were acknowledged but {records} read back");
    Ok(Sample { seconds, requests: 1, ..Sample::default() })
}
