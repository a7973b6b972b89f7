//! What the node counts as it works. Each count lives with its subject, and goes when that does.
//!
//! Counting takes no lock. The meters of requests are kept per processor, so that they share no
//! cache line either, and only a scrape adds them up.

mod latency;
mod leadership;
mod requests;
mod traffic;

use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use latency::Latencies;
pub(crate) use leadership::LeadershipChanges;
use prometheus::{Histogram, HistogramOpts};
pub(crate) use requests::{ProcessorMeter, RequestMeters, Timer};
pub(crate) use traffic::Traffic;

/// From a disk with a protected cache to one that is about to time producers out.
const SYNC_BUCKET_SECONDS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

/// For the time that the rounds of one directory's syncer take.
pub(crate) fn sync_histogram() -> Histogram {
    let options = HistogramOpts::new("sync", "sync").buckets(SYNC_BUCKET_SECONDS.into());
    Histogram::with_opts(options).expect("the buckets rise")
}

/// How far a batch of jobs has come.
#[derive(Default)]
pub(crate) struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    pub(crate) fn begin(&self, total: usize) {
        self.done.store(0, Ordering::Relaxed);
        self.total.store(total as u64, Ordering::Relaxed);
    }

    pub(crate) fn advance(&self) {
        self.done.fetch_add(1, Ordering::Relaxed);
    }

    /// How many are done, and of how many.
    pub(crate) fn get(&self) -> (u64, u64) {
        (self.done.load(Ordering::Relaxed), self.total.load(Ordering::Relaxed))
    }
}

/// A number that only rises, and that nothing else is ordered by.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
