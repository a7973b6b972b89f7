//! What a run yields, the figures that are worked out from it, and what they are meant to be.

use serde::{Deserialize, Serialize};

pub(crate) const MIB: usize = 1 << 20;
pub(crate) const GIB: usize = 1 << 30;

/// The raw figures of one run. `None` does not apply to the row, or cannot be had on this system.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) seconds: f64,
    /// What it waited for had not come after `seconds`.
    pub(crate) is_cut_short: bool,
    /// How often the row's unit of work was done: requests, records, commits or the like.
    pub(crate) count: u64,
    /// Bytes of record batches, as they were on the wire.
    pub(crate) bytes: u64,
    /// Of what is measured: the brokers, or in the rows of clients the client.
    pub(crate) cpu_seconds: Option<f64>,
    /// What the disk was given to write, over the number of replicas.
    pub(crate) disk_bytes: Option<u64>,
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
    pub(crate) must: Option<Target>,
    /// How many times better than its best rival Ottla should come to be.
    pub(crate) goal: Option<f64>,
}

/// What Ottla's figure has to be.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Target {
    TimesBetter(f64),
    /// In the figure's own unit.
    AtMost(f64),
}

impl Figure {
    /// Above 1 if `ours` is the better value, whichever way this figure points.
    pub(crate) fn times_better(self, ours: f64, other: f64) -> f64 {
        if self.more_is_better { ours / other } else { other / ours }
    }

    pub(crate) fn must(self, times_better: f64) -> Self {
        Self { must: Some(Target::TimesBetter(times_better)), ..self }
    }

    pub(crate) fn at_most(self, value: f64) -> Self {
        Self { must: Some(Target::AtMost(value)), ..self }
    }

    pub(crate) fn goal(self, times_better: f64) -> Self {
        Self { goal: Some(times_better), ..self }
    }
}

const fn cost(unit: &'static str, of: fn(&Sample) -> Option<f64>) -> Figure {
    Figure { unit, more_is_better: false, of, must: None, goal: None }
}

const fn gain(unit: &'static str, of: fn(&Sample) -> Option<f64>) -> Figure {
    Figure { more_is_better: true, ..cost(unit, of) }
}

/// Units of work in a second.
pub(crate) const fn rate(unit: &'static str) -> Figure {
    gain(unit, |s| Some(s.count as f64 / s.seconds))
}

/// Microseconds of CPU time for a unit of work.
pub(crate) const fn cpu_each(unit: &'static str) -> Figure {
    cost(unit, |s| Some(s.cpu_seconds? * 1e6 / s.count as f64))
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}

pub(crate) const REQUEST_RATE: Figure = rate("requests/s");
pub(crate) const RECORD_RATE: Figure = rate("records/s");
pub(crate) const THROUGHPUT: Figure = gain("MiB/s", |s| Some(mib(s.bytes) / s.seconds));
pub(crate) const CPU_PER_GIB: Figure =
    cost("CPU-s/GiB", |s| Some(s.cpu_seconds? * 1024.0 / mib(s.bytes)));
pub(crate) const CPU_PER_RECORD: Figure = cpu_each("CPU-µs/record");
pub(crate) const IDLE_CPU: Figure =
    cost("% of a core", |s| Some(s.cpu_seconds? * 100.0 / s.seconds));
pub(crate) const DISK_BYTES: Figure =
    cost("disk bytes/byte", |s| Some(s.disk_bytes? as f64 / s.bytes as f64));
pub(crate) const P50: Figure = cost("p50, µs", |s| s.p50_micros);
pub(crate) const P90: Figure = cost("p90, µs", |s| s.p90_micros);
pub(crate) const P99: Figure = cost("p99, µs", |s| s.p99_micros);
pub(crate) const P999: Figure = cost("p99.9, µs", |s| s.p999_micros);
pub(crate) const IDLE_MEMORY: Figure = cost("idle, MiB", |s| s.idle_bytes.map(mib));
pub(crate) const PEAK_MEMORY: Figure = cost("peak, MiB", |s| s.peak_bytes.map(mib));
/// For one unit of work.
pub(crate) const ELAPSED: Figure = cost("ms", |s| Some(s.seconds * 1e3 / s.count as f64));
/// For one unit of work.
pub(crate) const CPU_MILLIS: Figure =
    cost("CPU-ms", |s| Some(s.cpu_seconds? * 1e3 / s.count as f64));
pub(crate) const LONGEST_WAIT: Figure = cost("longest wait, s", |s| Some(s.seconds));
