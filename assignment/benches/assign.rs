//! Rebalancing 10,000 partitions of 200 topics over 1,000 members, a tenth of which are new.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use ottla_assignment::{Group, Member, Strategy};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const TOPICS: usize = 200;
const PARTITIONS_PER_TOPIC: i32 = 50;
const MEMBERS: usize = 1000;

/// Whether a member subscribes to a topic.
type Shape = fn(usize, usize, &mut StdRng) -> bool;

const SHAPES: [(&str, Shape); 4] = [
    ("equal", |_, _, _| true),
    ("random", |_, _, rng| rng.random()),
    // Few members can take the late topics, so there are many different loads.
    ("nested", |member, topic, _| member * TOPICS * TOPICS <= MEMBERS * (TOPICS - topic).pow(2)),
    // Each topic overlaps the next alone, so partitions move along long chains.
    ("chained", |member, topic, _| (member * TOPICS / MEMBERS).wrapping_sub(topic) < 2),
];

fn group(shape: Shape) -> Group<usize> {
    let mut rng = StdRng::seed_from_u64(0);
    let members: Vec<_> = (0..MEMBERS)
        .map(|id| {
            let topics = (0..TOPICS).filter(|&topic| shape(id, topic, &mut rng));
            (id.to_string(), Member::new(id.to_string()).subscribe(topics))
        })
        .collect();
    let mut group = Group::new();
    for topic in 0..TOPICS {
        group.topic(topic, PARTITIONS_PER_TOPIC);
    }
    for (_, member) in &members[MEMBERS / 10..] {
        group.member(member.clone());
    }
    let before = Strategy::Sticky.assign(&group);
    for (id, member) in members {
        group.member(member.owning(before.of(&id).iter().copied(), 1));
    }
    group
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, shape) in SHAPES {
        let group = group(shape);
        let mut benchmarks = criterion.benchmark_group(name);
        for strategy in [Strategy::Range, Strategy::RoundRobin, Strategy::Sticky] {
            let id = BenchmarkId::from_parameter(format!("{strategy:?}"));
            benchmarks.bench_function(id, |b| b.iter(|| strategy.assign(black_box(&group))));
        }
    }
    criterion.final_summary();
}
