//! The cost of an append and of a lookup, on the real disk's page cache.
#![allow(missing_docs, reason = "criterion's macros define public functions")]

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ottla_record::{BatchBuilder, Compression, ValidBatch};
use ottla_storage::{AppendError, Blocking, LeaderEpoch, Log, Offset};
use tempfile::TempDir;

/// Each run of appends starts a new log after this much, so that the page cache holds it all.
const RUN_BYTES: u64 = 128 << 20;

fn new_log() -> (Log, TempDir) {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    (Log::options().segment_bytes(64 << 20).open(&dir).unwrap(), dir)
}

fn batch(value_bytes: usize, timestamp_ms: i64) -> ValidBatch {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(timestamp_ms, None, Some(&vec![1; value_bytes]), &[]);
    builder.finish().unwrap()
}

fn append_one(log: &mut Log, batch: &ValidBatch) {
    loop {
        match log.append_batch(batch, LeaderEpoch::ZERO, 0) {
            Ok(_) => return,
            Err(AppendError::NotReady(job)) => log.finish(job.run().unwrap()),
            Err(error) => panic!("{error}"),
        }
    }
}

fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    for value_bytes in [100, 1 << 10, 16 << 10] {
        let batch = batch(value_bytes, 0);
        let size = batch.header().size() as u64;
        group.throughput(Throughput::Bytes(size));
        group.bench_function(BenchmarkId::from_parameter(value_bytes), |bencher| {
            bencher.iter_custom(|mut left| {
                let mut elapsed = Duration::ZERO;
                while left > 0 {
                    let (mut log, _dir) = new_log();
                    let run = left.min(RUN_BYTES / size);
                    let start = Instant::now();
                    (0..run).for_each(|_| append_one(&mut log, &batch));
                    elapsed += start.elapsed();
                    left -= run;
                }
                elapsed
            });
        });
    }
}

fn lookup(criterion: &mut Criterion) {
    const BATCHES: i64 = 100_000;
    const SEALED: i64 = 50_000;
    let (mut log, _dir) = new_log();
    (0..BATCHES).for_each(|time| append_one(&mut log, &batch(1 << 10, time)));
    log.checkpoint().unwrap();
    let end = log.end_offset();
    let region = |offset, blocking| {
        let read = log.read_from(Offset::new(offset), end).unwrap();
        read.region(16 << 10, true, blocking).unwrap().unwrap()
    };
    let mut turn = 0;
    let mut scattered = |range: i64| {
        turn += 7919;
        turn % range
    };

    let mut group = criterion.benchmark_group("lookup");
    group.bench_function("tail", |b| b.iter(|| region(BATCHES - 1, Blocking::Refused)));
    group.bench_function("active segment", |b| {
        b.iter(|| region(BATCHES - 1 - scattered(30_000), Blocking::Allowed));
    });
    group.bench_function("sealed segment", |b| {
        b.iter(|| region(scattered(SEALED), Blocking::Allowed))
    });
    group.bench_function("by time", |b| {
        b.iter(|| log.search_time(scattered(BATCHES), end).run().unwrap().unwrap());
    });
}

criterion_group!(benches, append, lookup);
criterion_main!(benches);
