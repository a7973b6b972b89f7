//! The rows of three nodes: three replicas, a minimum ISR of 2, and acks=all.

mod workloads;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_harness::wire::Connection;
use ottla_harness::{BrokerKind, Cluster, target_dir};

use crate::delivery::Delivery;
use crate::results::{Results, Subject};
use crate::rows::{
    CPU_PER_GIB, CPU_PER_REQUEST, Durability, ELAPSED, INGEST, MIB, P50, P99, REQUEST_RATE, Row,
    Sample, THROUGHPUT, Writes,
};
use crate::single_node::{self, RUN_TIME};
use workloads::LedTopic;

#[derive(Debug)]
pub(crate) enum Workload {
    Write(Writes),
    Delivery,
    Failover,
}

const LARGE: Writes = Writes { partitions: 12, max_bytes: 256 * MIB, ..INGEST };
const SMALL: Writes = Writes { records_per_batch: 1, max_bytes: 48 * MIB, ..LARGE };

pub(crate) const ROWS: &[Row<Workload>] = &[
    Row {
        name: "cluster-small",
        title: "Small requests: one 100 B record each",
        workload: Workload::Write(SMALL),
        warm_up_seconds: 45,
        figures: &[(REQUEST_RATE, Some(15.0)), (CPU_PER_REQUEST, None)],
    },
    Row {
        name: "cluster-ingest",
        title: "Ingest: 16 KiB batches",
        workload: Workload::Write(LARGE),
        warm_up_seconds: 8,
        figures: &[(THROUGHPUT, Some(3.0)), (CPU_PER_GIB, Some(3.0))],
    },
    Row {
        name: "cluster-delivery",
        title: "Delivery to a parked fetch, one record a millisecond",
        workload: Workload::Delivery,
        warm_up_seconds: 10,
        figures: &[(P50, Some(2.5)), (P99, Some(2.5)), (CPU_PER_REQUEST, None)],
    },
    Row {
        name: "cluster-auto",
        title: "`ack.fsync=auto`, with which neither syncs: 16 KiB batches",
        workload: Workload::Write(Writes { durability: Durability::Replicated, ..LARGE }),
        warm_up_seconds: 2,
        figures: &[(THROUGHPUT, None), (CPU_PER_GIB, None)],
    },
    Row {
        name: "cluster-defaults",
        title: "Default durability (Ottla syncs, Kafka does not): 16 KiB batches",
        workload: Workload::Write(Writes { durability: Durability::Shipped, ..LARGE }),
        warm_up_seconds: 2,
        figures: &[(THROUGHPUT, None), (CPU_PER_GIB, None)],
    },
    // Last, because it leaves JVMs cold and a node down.
    Row {
        name: "cluster-failover",
        title: "`kill -9` of a leader to the next acknowledgement, default settings",
        workload: Workload::Failover,
        warm_up_seconds: 0,
        figures: &[(ELAPSED, Some(8.0))],
    },
];

pub(crate) fn measure(subject: &Subject, rows: &[&Row<Workload>], runs: u8) -> Result<Results> {
    let directory = target_dir().join("bench").join(format!("{}-cluster", subject.name));
    let settings = Vec::from_iter(subject.settings.iter().map(String::as_str));
    let cluster = Cluster::start(&subject.program, &directory, &settings)?;
    let kind = subject.program.kind();
    let mut bench = ThreeNodes { cluster, kind, directory, topics: 0 };
    let mut results = Results::of(subject);
    for row in rows {
        let start = Instant::now();
        let samples = bench.row(row, runs);
        bench.cluster.check_alive()?;
        results.add(row, samples, start)?;
    }
    bench.cluster.nodes.into_iter().try_for_each(|node| node.discard())?;
    Ok(results)
}

struct ThreeNodes {
    cluster: Cluster,
    kind: BrokerKind,
    directory: PathBuf,
    topics: usize,
}

impl ThreeNodes {
    fn row(&mut self, row: &Row<Workload>, runs: u8) -> Result<Vec<Sample>> {
        let warm_up = single_node::warm_up(self.kind, row.warm_up_seconds);
        match &row.workload {
            Workload::Write(writes) => {
                let mut left = warm_up;
                while !left.is_zero() {
                    let spent = self.write(writes, left)?.seconds;
                    left = left.saturating_sub(Duration::from_secs_f64(spent));
                }
                (0..runs).map(|_| self.write(writes, RUN_TIME)).collect()
            }
            Workload::Delivery => {
                self.deliver(Duration::ZERO, warm_up / 2)?;
                self.deliver(Duration::from_millis(1), warm_up / 2)?;
                (0..runs).map(|_| self.deliver(Duration::from_millis(1), RUN_TIME)).collect()
            }
            Workload::Failover => (0..runs).map(|run| self.fail_over(run.into())).collect(),
        }
    }

    fn write(&mut self, writes: &Writes, time: Duration) -> Result<Sample> {
        self.on_topic(writes, |bench, led| {
            let written_bytes = bench.cluster.nodes.len() * writes.max_bytes;
            single_node::touch_page_cache(&bench.directory, 2 * written_bytes)?;
            let sample = workloads::write(&bench.cluster, led, writes, time)?;
            led.read_back(sample.requests as usize * writes.records_per_batch)?;
            Ok(sample)
        })
    }

    fn deliver(&mut self, interval: Duration, time: Duration) -> Result<Sample> {
        self.on_topic(&Writes { partitions: 1, ..SMALL }, |bench, led| {
            let (nodes, leader) = (&bench.cluster.nodes, led.leader(0));
            Delivery::at(leader, &led.topic)?.every(interval).run(nodes, time)
        })
    }

    /// The nodes take turns to be killed, the controller among them.
    fn fail_over(&mut self, run: usize) -> Result<Sample> {
        self.cluster.ensure_running()?;
        let led = self.create(&Writes { durability: Durability::Shipped, ..SMALL })?;
        let victim = run % self.cluster.nodes.len();
        workloads::fail_over(&mut self.cluster, &led, victim)
    }

    fn create(&mut self, writes: &Writes) -> Result<LedTopic> {
        self.topics += 1;
        let name = format!("bench-{}", self.topics);
        let settings = single_node::topic_settings(writes.durability, self.kind);
        let topic = self.cluster.create_topic(&name, writes.partitions, settings)?;
        LedTopic::prime(&self.cluster, topic)
    }

    /// Runs `work` on a new topic, whose leaders must stay put. Then deletes it, and waits until
    /// the disk is quiet.
    fn on_topic<T>(
        &mut self,
        writes: &Writes,
        work: impl FnOnce(&Self, &LedTopic) -> Result<T>,
    ) -> Result<T> {
        let before = single_node::segment_bytes(&self.directory)?;
        let led = self.create(writes)?;
        let outcome = work(self, &led);
        // A leader that moved would explain a failure of `work`, so that is reported first.
        led.check_unmoved(&self.cluster)?;
        let outcome = outcome?;
        let deleted = Connection::open(led.leader(0))?.delete_topic(&led.topic);
        deleted.with_context(|| format!("cannot delete {}", led.topic.name))?;
        single_node::await_quiet_disk(&self.directory, before)?;
        Ok(outcome)
    }
}
