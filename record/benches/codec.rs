//! Validating and building batches, for each codec. Throughput counts bytes before compression.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use ottla_record::{BatchBuilder, Compression, Rules, ValidBatch};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const NOW_MS: i64 = 1_700_000_000_000;
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];
/// Records in a batch, and bytes in a record: a lone record, the Java producer's default batch of
/// 16 KiB, and a batch near the limit.
const SHAPES: [(usize, usize); 3] = [(1, 100), (150, 100), (900, 1000)];

/// Lines like those of an event log, so that the codecs have something to find.
fn values(count: usize, len: usize) -> Vec<Vec<u8>> {
    let mut rng = StdRng::seed_from_u64(1);
    let mut event = || format!(r#"{{"user":{},"action":"view","ok":true}}"#, rng.random::<u32>());
    let mut value =
        || std::iter::repeat_with(&mut event).flat_map(String::into_bytes).take(len).collect();
    (0..count).map(|_| value()).collect()
}

fn build(codec: Compression, values: &[Vec<u8>]) -> ValidBatch {
    let mut builder = BatchBuilder::new(codec);
    values.iter().for_each(|value| builder.push(NOW_MS, None, Some(value), &[]));
    builder.finish().expect("the batch is neither empty nor huge")
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (count, len) in SHAPES {
        let values = values(count, len);
        let mut group = criterion.benchmark_group(format!("{count}x{len}B"));
        group.throughput(Throughput::Bytes((count * len) as u64));
        for codec in CODECS {
            let (sent, rules) = (build(codec, &values).to_bytes(), Rules::default());
            group.bench_function(BenchmarkId::new("validate", codec), |bencher| {
                bencher.iter(|| rules.validate(black_box(sent.clone()), NOW_MS).expect("valid"));
            });
            group.bench_function(BenchmarkId::new("build", codec), |bencher| {
                bencher.iter(|| build(codec, black_box(&values)));
            });
        }
        group.finish();
    }
    criterion.final_summary();
}
