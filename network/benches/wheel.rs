//! What a parked request costs on the timing wheel, beside a sorted map, as the load grows.

use std::collections::BTreeMap;
use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use ottla_network::Wheel;

/// Scatters deadlines over half a minute of millisecond ticks.
fn deadline(index: u64) -> u64 {
    1 + index.wrapping_mul(7919) % 30_000
}

fn insert_and_cancel(c: &mut Criterion) {
    let mut group = c.benchmark_group("insert_and_cancel");
    for parked in [100, 10_000, 1_000_000] {
        let mut wheel = Wheel::new();
        let mut map = BTreeMap::new();
        for index in 0..parked {
            wheel.insert(deadline(index), index);
            map.insert((deadline(index), index), index);
        }
        let mut index = parked;
        group.bench_function(BenchmarkId::new("wheel", parked), |b| {
            b.iter(|| {
                index += 1;
                let key = wheel.insert(deadline(index), index);
                wheel.remove(black_box(key))
            });
        });
        group.bench_function(BenchmarkId::new("sorted_map", parked), |b| {
            b.iter(|| {
                index += 1;
                map.insert((deadline(index), index), index);
                map.remove(black_box(&(deadline(index), index)))
            });
        });
    }
    group.finish();
}

fn expire(c: &mut Criterion) {
    c.bench_function("insert_and_expire_10000", |b| {
        b.iter(|| {
            let mut wheel = Wheel::new();
            for index in 0..10_000 {
                wheel.insert(deadline(index), index);
            }
            std::iter::from_fn(|| wheel.pop_expired(30_000)).count()
        });
    });
}

criterion_group!(benches, insert_and_cancel, expire);
criterion_main!(benches);
