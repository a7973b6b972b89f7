//! What is measured, and how many times better than Kafka Ottla is meant to be.

use kafka_protocol::records::Compression;
use serde::Serialize;

pub(crate) const MIB: usize = 1 << 20;

/// One scenario of the table.
#[derive(Debug)]
pub(crate) struct Row<W = Workload> {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) workload: W,
    /// How long a JVM runs this before it is measured.
    pub(crate) warm_up_seconds: u64,
    /// Each figure with its target.
    pub(crate) figures: &'static [(Figure, Option<f64>)],
}

#[derive(Debug)]
pub(crate) enum Workload {
    Write(Writes),
    /// The same, to a topic that holds ten runs' worth already.
    WriteToLarge(Writes),
    CatchUp,
    Delivery,
    /// The process's size when it had just started, and its peak over the rows above.
    Memory,
    Transactions,
    Restart,
}

/// A stream of produce requests.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Writes {
    pub(crate) records_per_batch: usize,
    pub(crate) compression: Compression,
    pub(crate) has_keys: bool,
    pub(crate) partitions: i32,
    pub(crate) partitions_per_request: i32,
    pub(crate) durability: Durability,
    /// A run ends when it has written this much, or when its time is up.
    pub(crate) max_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// Nothing is synced. On one node, acks=1, unless a request has several partitions.
    Unsynced,
    /// acks=all and `flush.messages=1`.
    Synced,
    /// acks=all, on a topic with no settings. Ottla syncs and Kafka does not.
    Shipped,
    /// acks=all, with `ack.fsync=auto` on Ottla. In a cluster neither syncs.
    Replicated,
}

/// 148 records of 100 B make a batch just under 16 KiB.
pub(crate) const INGEST: Writes = Writes {
    records_per_batch: 148,
    compression: Compression::None,
    has_keys: false,
    partitions: 16,
    partitions_per_request: 1,
    durability: Durability::Unsynced,
    max_bytes: 512 * MIB,
};

/// What the catch-up and restart rows write first.
pub(crate) const BACKLOG: Writes = Writes { max_bytes: 256 * MIB, ..INGEST };

pub(crate) const SMALL: Writes = Writes { records_per_batch: 1, max_bytes: 96 * MIB, ..INGEST };

const ZSTD: Writes = Writes {
    records_per_batch: 160,
    compression: Compression::Zstd,
    max_bytes: 256 * MIB,
    ..INGEST
};

/// Nine records make a batch just over 1 KiB.
pub(crate) const SYNCED: Writes =
    Writes { records_per_batch: 9, durability: Durability::Synced, ..INGEST };

pub(crate) const ROWS: &[Row] = &[
    Row {
        name: "small",
        title: "Small requests: one 100 B record each",
        workload: Workload::Write(SMALL),
        warm_up_seconds: 20,
        figures: &[(REQUEST_RATE, Some(4.5)), (CPU_PER_REQUEST, None)],
    },
    Row {
        name: "ingest",
        title: "Ingest: 16 KiB batches",
        workload: Workload::Write(INGEST),
        warm_up_seconds: 6,
        figures: &[(THROUGHPUT, Some(2.1)), (CPU_PER_GIB, Some(2.1))],
    },
    Row {
        name: "large-log",
        title: "The same, to a topic that holds 5 GiB already",
        workload: Workload::WriteToLarge(INGEST),
        warm_up_seconds: 0,
        figures: &[(THROUGHPUT, None), (CPU_PER_GIB, None)],
    },
    Row {
        name: "zstd",
        title: "Ingest: zstd batches of 160 × 100 B",
        workload: Workload::Write(ZSTD),
        warm_up_seconds: 6,
        figures: &[(CPU_PER_GIB, Some(3.0)), (THROUGHPUT, None)],
    },
    Row {
        name: "catch-up",
        title: "Catch-up read from the page cache",
        workload: Workload::CatchUp,
        warm_up_seconds: 4,
        figures: &[(CPU_PER_GIB, Some(1.5)), (THROUGHPUT, None)],
    },
    Row {
        name: "delivery",
        title: "Delivery to a parked fetch, one record a millisecond",
        workload: Workload::Delivery,
        warm_up_seconds: 10,
        figures: &[(P50, Some(2.0)), (P99, Some(2.0)), (CPU_PER_REQUEST, None)],
    },
    Row {
        name: "synced-1",
        title: "Synced, acks=all, 1 KiB batches, 1 partition",
        workload: Workload::Write(Writes { partitions: 1, max_bytes: 128 * MIB, ..SYNCED }),
        warm_up_seconds: 4,
        figures: &[(THROUGHPUT, Some(7.0)), (CPU_PER_GIB, None)],
    },
    Row {
        name: "synced-64",
        title: "Synced, 64 partitions, all in each request",
        workload: Workload::Write(Writes { partitions: 64, partitions_per_request: 64, ..SYNCED }),
        warm_up_seconds: 4,
        figures: &[(THROUGHPUT, Some(50.0)), (CPU_PER_GIB, None)],
    },
    Row {
        name: "memory",
        title: "Resident memory",
        workload: Workload::Memory,
        warm_up_seconds: 0,
        figures: &[(IDLE_MEMORY, Some(30.0)), (PEAK_MEMORY, Some(15.0))],
    },
    Row {
        name: "defaults",
        title: "Default durability (Ottla syncs, Kafka does not): acks=all, 16 KiB batches",
        workload: Workload::Write(Writes { durability: Durability::Shipped, ..INGEST }),
        warm_up_seconds: 3,
        figures: &[(THROUGHPUT, None), (CPU_PER_GIB, None)],
    },
    Row {
        name: "transactions",
        title: "Transactions of 10 records over 4 partitions, one librdkafka producer, unsynced",
        workload: Workload::Transactions,
        warm_up_seconds: 20,
        figures: &[(COMMIT_RATE, Some(4.0))],
    },
    // Last, because it leaves a JVM cold.
    Row {
        name: "restart",
        title: "`kill -9`, restart, first acknowledgement, holding 256 MiB in 16 partitions",
        workload: Workload::Restart,
        warm_up_seconds: 0,
        figures: &[(ELAPSED, Some(100.0))],
    },
];

/// The raw figures of one run. `None` does not apply to the row, or cannot be had on this system.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Sample {
    pub(crate) seconds: f64,
    /// What it waited for had not come after `seconds`.
    pub(crate) is_cut_short: bool,
    pub(crate) requests: u64,
    /// Bytes of record batches, as they were on the wire.
    pub(crate) bytes: u64,
    pub(crate) broker_cpu_seconds: Option<f64>,
    pub(crate) p50_micros: Option<f64>,
    pub(crate) p90_micros: Option<f64>,
    pub(crate) p99_micros: Option<f64>,
    pub(crate) p999_micros: Option<f64>,
    pub(crate) idle_bytes: Option<u64>,
    pub(crate) peak_bytes: Option<u64>,
}

/// A number worked out from a run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Figure {
    pub(crate) unit: &'static str,
    pub(crate) more_is_better: bool,
    pub(crate) of: fn(&Sample) -> Option<f64>,
}

impl Figure {
    /// Above 1 if `ours` is the better value, whichever way this figure points.
    pub(crate) fn times_better(self, ours: f64, other: f64) -> f64 {
        if self.more_is_better { ours / other } else { other / ours }
    }
}

const fn gain(unit: &'static str, of: fn(&Sample) -> Option<f64>) -> Figure {
    Figure { unit, more_is_better: true, of }
}

pub(crate) const fn cost(unit: &'static str, of: fn(&Sample) -> Option<f64>) -> Figure {
    Figure { unit, more_is_better: false, of }
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}

pub(crate) const REQUEST_RATE: Figure = gain("requests/s", |s| Some(s.requests as f64 / s.seconds));
const COMMIT_RATE: Figure = Figure { unit: "commits/s", ..REQUEST_RATE };
pub(crate) const THROUGHPUT: Figure = gain("MiB/s", |s| Some(mib(s.bytes) / s.seconds));
pub(crate) const CPU_PER_GIB: Figure =
    cost("CPU-s/GiB", |s| Some(s.broker_cpu_seconds? * 1024.0 / mib(s.bytes)));
pub(crate) const CPU_PER_REQUEST: Figure =
    cost("CPU-µs/record", |s| Some(s.broker_cpu_seconds? * 1e6 / s.requests as f64));
pub(crate) const P50: Figure = cost("p50, µs", |s| s.p50_micros);
pub(crate) const P99: Figure = cost("p99, µs", |s| s.p99_micros);
pub(crate) const P90: Figure = cost("p90, µs", |s| s.p90_micros);
pub(crate) const P999: Figure = cost("p99.9, µs", |s| s.p999_micros);
const IDLE_MEMORY: Figure = cost("idle, MiB", |s| s.idle_bytes.map(mib));
pub(crate) const PEAK_MEMORY: Figure = cost("peak, MiB", |s| s.peak_bytes.map(mib));
pub(crate) const ELAPSED: Figure = cost("ms", |s| Some(s.seconds * 1e3));
