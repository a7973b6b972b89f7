//! The rows of many partitions: 64 batches of 1 KiB in each request, with acks=all.
//!
//! They have a broker to themselves. Creating and deleting so many partitions takes Kafka minutes,
//! so the rows of one size share a topic, and it stays.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::Result;
use ottla_harness::wire::{Connection, Topic, request};
use ottla_harness::{BrokerKind, wait_for};

use crate::delivery::Delivery;
use crate::results::{Results, Subject};
use crate::rows::{
    CPU_PER_GIB, CPU_PER_REQUEST, Durability, ELAPSED, Figure, MIB, PEAK_MEMORY, Row, SYNCED,
    Sample, THROUGHPUT, Writes, cost,
};
use crate::single_node::{self, SingleNode};
use crate::workloads::{self, CREATION, administer};

const MAX_PARTITIONS: i32 = 10_000;
/// With the byte limit, long enough for Ottla's journal to be emptied several times.
pub(crate) const RUN_TIME: Duration = Duration::from_secs(4);
/// Ottla would keep half of its descriptors for connections, while Kafka's files may take them all.
pub(crate) const FEW_CONNECTIONS: &str = "max.connections=512";
const FEW_DESCRIPTORS: u32 = 1024;
const IDLE_CPU: Figure = cost("% of a core", |s| Some(s.broker_cpu_seconds? * 100.0 / s.seconds));

#[derive(Debug)]
pub(crate) enum Workload {
    Write(i32, Durability),
    Idle,
    Delivery,
    Memory,
    Restart,
    FewDescriptors,
}

macro_rules! writing {
    ($count:literal, $shown:literal, $durability:ident, $word:literal, $target:expr) => {
        Row {
            name: concat!("partitions-", $count, "-", $word),
            title: concat!($shown, " partitions, ", $word),
            workload: Workload::Write($count, Durability::$durability),
            warm_up_seconds: if $count == 64 { 6 } else { 3 },
            figures: &[(THROUGHPUT, Some($target)), (CPU_PER_GIB, None)],
        }
    };
}

pub(crate) const ROWS: &[Row<Workload>] = &[
    writing!(64, "64", Unsynced, "unsynced", 2.5),
    writing!(64, "64", Synced, "synced", 50.0),
    writing!(1000, "1,000", Unsynced, "unsynced", 2.0),
    writing!(1000, "1,000", Synced, "synced", 40.0),
    Row {
        name: "partitions-10000-idle",
        title: "10,000 partitions, idle",
        workload: Workload::Idle,
        warm_up_seconds: 0,
        figures: &[(IDLE_CPU, None)],
    },
    writing!(10000, "10,000", Unsynced, "unsynced", 4.0),
    Row {
        name: "partitions-10000-delivery",
        title: "Delivery from one of 10,000 partitions in a fetch session",
        workload: Workload::Delivery,
        warm_up_seconds: 3,
        figures: &[(CPU_PER_REQUEST, None)],
    },
    writing!(10000, "10,000", Synced, "synced", 50.0),
    Row {
        name: "partitions-10000-memory",
        title: "Resident memory over these rows",
        workload: Workload::Memory,
        warm_up_seconds: 0,
        figures: &[(PEAK_MEMORY, None)],
    },
    Row {
        name: "partitions-10000-restart",
        title: "`kill -9` after these rows, restart, first acknowledgement",
        workload: Workload::Restart,
        warm_up_seconds: 0,
        figures: &[(ELAPSED, None)],
    },
    Row {
        name: "partitions-10000-descriptors",
        title: "10,000 partitions, synced, with `ulimit -n 1024`",
        workload: Workload::FewDescriptors,
        warm_up_seconds: 0,
        figures: &[(THROUGHPUT, None), (CPU_PER_GIB, None)],
    },
];

pub(crate) fn writes(partitions: i32, durability: Durability) -> Writes {
    Writes { partitions, partitions_per_request: 64, durability, max_bytes: 512 * MIB, ..SYNCED }
}

struct Bench {
    node: SingleNode,
    kind: BrokerKind,
    topics: BTreeMap<i32, Shared>,
}

/// A topic that several rows write to, and how many records it must hold.
type Shared = (Topic, usize);

pub(crate) fn measure(subject: &Subject, rows: &[&Row<Workload>], runs: u8) -> Result<Results> {
    let kind = subject.program.kind();
    let mut subject = subject.clone();
    if kind == BrokerKind::Ottla {
        subject.settings.insert(0, FEW_CONNECTIONS.to_owned());
    }
    let mut bench = Bench { node: SingleNode::start(&subject)?, kind, topics: BTreeMap::new() };
    let mut results = Results::of(&subject);
    for row in rows {
        let start = Instant::now();
        let samples = bench.row(row, runs);
        bench.node.broker.check_alive()?;
        results.add(row, samples, start)?;
    }
    bench.node.broker.discard()?;
    Ok(results)
}

impl Bench {
    fn row(&mut self, row: &Row<Workload>, runs: u8) -> Result<Vec<Sample>> {
        match row.workload {
            Workload::Write(partitions, durability) => {
                let warm_up = single_node::warm_up(self.kind, row.warm_up_seconds);
                self.write(partitions, durability, warm_up, runs)
            }
            Workload::Idle => {
                self.topic(MAX_PARTITIONS)?;
                let rest = || {
                    thread::sleep(RUN_TIME);
                    Ok(Sample::default())
                };
                Ok(vec![workloads::timed(slice::from_ref(&self.node.broker), rest)?])
            }
            Workload::Delivery => {
                let (topic, mut records) = self.topic(MAX_PARTITIONS)?;
                let (broker, mut samples) = (&self.node.broker, Vec::new());
                let warm_up = single_node::warm_up(self.kind, row.warm_up_seconds);
                for time in [warm_up].into_iter().chain((0..runs).map(|_| single_node::RUN_TIME)) {
                    let delivery = Delivery::at(broker.address(), &topic)?.following_all()?;
                    let sample = delivery.run(slice::from_ref(broker), time)?;
                    records += sample.requests as usize;
                    samples.push(sample);
                }
                self.topics.insert(MAX_PARTITIONS, (topic, records));
                Ok(samples.split_off(1))
            }
            Workload::Memory => {
                let peak_bytes = self.node.broker.process()?.peak_memory();
                Ok(vec![Sample { peak_bytes, ..Sample::default() }])
            }
            // Kafka takes minutes to restart, and keeps every segment open.
            Workload::Restart | Workload::FewDescriptors if self.kind == BrokerKind::Kafka => {
                Ok(Vec::new())
            }
            Workload::Restart => {
                let (topic, records) = self.topic(MAX_PARTITIONS)?;
                let sample = workloads::restart(&mut self.node.broker, &topic)?;
                workloads::read_back(&self.node.broker, &topic, records + 1)?;
                self.topics.insert(MAX_PARTITIONS, (topic, records + 1));
                Ok(vec![sample])
            }
            Workload::FewDescriptors => {
                self.topic(MAX_PARTITIONS)?;
                let broker = &mut self.node.broker;
                broker.kill()?;
                broker.limit_descriptors(FEW_DESCRIPTORS);
                broker.ensure_running()?;
                self.write(MAX_PARTITIONS, Durability::Synced, single_node::NATIVE_WARM_UP, runs)
            }
        }
    }

    fn write(
        &mut self,
        partitions: i32,
        durability: Durability,
        warm_up: Duration,
        runs: u8,
    ) -> Result<Vec<Sample>> {
        let (topic, mut records) = self.topic(partitions)?;
        if durability == Durability::Synced {
            self.start_syncing(&topic)?;
        }
        let writes = writes(partitions, durability);
        let (broker, mut samples) = (&self.node.broker, Vec::new());
        for time in [warm_up].into_iter().chain((0..runs).map(|_| RUN_TIME)) {
            nix::unistd::sync();
            self.node.touch_page_cache(2 * writes.max_bytes)?;
            let (sample, more) = workloads::write(broker, &topic, &writes, time)?;
            samples.push(sample);
            records += more;
        }
        workloads::read_back(broker, &topic, records)?;
        self.topics.insert(partitions, (topic, records));
        Ok(samples.split_off(1))
    }

    /// Creates it, unsynced, unless an earlier row has.
    fn topic(&mut self, partitions: i32) -> Result<Shared> {
        if let Some(known) = self.topics.get(&partitions) {
            return Ok(known.clone());
        }
        let (name, address) = (format!("many-{partitions}"), self.node.broker.address());
        // Kafka takes at most 10,000 records of metadata in one go, and the topic itself is one.
        let first = request::new_topic(
            &name,
            1,
            single_node::topic_settings(Durability::Unsynced, self.kind),
        );
        Connection::open(address)?.call(7, &request::create_topics([first]))?;
        Connection::open(address)?.await_topic(&name)?;
        administer(&self.node.broker, async |admin| {
            admin.create_partitions(&name, partitions).await
        })?;
        let topic = wait_for(&format!("{partitions} partitions"), CREATION, || {
            let served = Connection::open(address)?.await_topic(&name).ok();
            Ok(served.filter(|topic| topic.partitions == partitions))
        })?;
        Ok(self.topics.entry(partitions).or_insert((topic, 0)).clone())
    }

    fn start_syncing(&self, topic: &Topic) -> Result<()> {
        administer(&self.node.broker, async |admin| {
            let change = admin.alter_topic(&topic.name).set("flush.messages", "1");
            if self.kind == BrokerKind::Ottla {
                change.unset("ack.fsync").await
            } else {
                change.await
            }
        })?;
        // Kafka applies it in the background.
        thread::sleep(Duration::from_secs(1));
        Ok(())
    }
}
