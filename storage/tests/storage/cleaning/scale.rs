//! Compaction of more keys than fit in memory, and of many segments.

use std::collections::BTreeMap;

use ottla_storage::{CompactionPolicy, ErrorKind, Log, SimDisk};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{consume, finish_removal, keyed, roll_if_overdue};
use crate::fixtures::*;

const ANY_DISK: u64 = u64::MAX;

fn compacted_log(segment_bytes: u64) -> (SimDisk, Log) {
    let (sim, _, mut log) = new_log(0);
    let policy = CompactionPolicy::default().min_dirty_ratio(0.0).max_lag_ms(0);
    let options = Log::options().segment_bytes(segment_bytes).compaction(Some(policy));
    log.set_options(options).unwrap();
    (sim, log)
}

/// Appends a batch, and closes no segment that has room.
fn put(log: &mut Log, keys: impl IntoIterator<Item = u32>) {
    let keys = Vec::from_iter(keys.into_iter().map(|key| format!("{key:07}")));
    let records = Vec::from_iter(keys.iter().map(|key| (key.as_str(), Some("v"))));
    append(log, &keyed(0, &records)).unwrap();
}

/// Compacts as a broker does, and counts the rounds.
fn compact(log: &mut Log, key_bytes: usize, spill_bytes: u64) -> usize {
    roll_if_overdue(log, 1).unwrap();
    log.checkpoint().unwrap();
    let mut rounds = 0;
    while let Some(mut round) = log.begin_compaction(END, 1, key_bytes) {
        rounds += 1;
        round.allow_spill(spill_bytes);
        while !round.is_done() {
            round.step().unwrap();
            log.swap_in(&mut round);
            if log.wants_removal() || round.is_done() {
                finish_removal(log).unwrap();
            }
        }
    }
    rounds
}

/// The bytes that compaction writes for each of that many batches, whose keys all differ.
fn written_per_batch(batches: u32, segment_bytes: u64, key_bytes: usize) -> u64 {
    let (sim, mut log) = compacted_log(segment_bytes);
    (0..batches).for_each(|batch| put(&mut log, batch * 20..(batch + 1) * 20));
    log.checkpoint().unwrap();
    let before = sim.written_bytes();
    compact(&mut log, key_bytes, ANY_DISK);
    assert_eq!(consume(&log, at(0)).unwrap().len(), batches as usize * 20);
    (sim.written_bytes() - before) / u64::from(batches)
}

#[test]
fn keys_that_outgrow_the_memory_cost_what_the_others_do() {
    let [fitting, many] = [50, 500].map(|batches| written_per_batch(batches, 1 << 20, 32 << 10));
    assert!(many < fitting * 3 / 2, "{fitting} bytes for each batch, and then {many}");
}

#[test]
fn a_segment_costs_no_more_to_compact_among_many() {
    let [few, many] = [200, 800].map(|batches| written_per_batch(batches, 500, 1 << 20));
    assert!(many < few * 5 / 4, "{few} bytes for each segment, and then {many}");
}

#[test]
fn exactly_the_latest_of_each_key_is_left_whatever_the_memory_and_the_disk() {
    for seed in 0..60 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (_, mut log) = compacted_log(2000);
        let mut latest = BTreeMap::new();
        for _ in 0..3 {
            for _ in 0..30 {
                let len = random.random_range(1..20);
                let keys = Vec::from_iter((0..len).map(|_| random.random_range(0..200)));
                latest.extend(keys.iter().copied().zip(log.end_offset().get()..));
                put(&mut log, keys);
            }
            let key_bytes = [200, 500, 3000][random.random_range(0..3)];
            let spill_bytes = [1000, 5000, ANY_DISK][random.random_range(0..3)];
            let rounds = compact(&mut log, key_bytes, spill_bytes);
            assert!(rounds == 1 || (key_bytes, spill_bytes) != (3000, ANY_DISK), "seed {seed}");
            let left = consume(&log, at(0)).unwrap().into_iter().map(|it| it.offset.get());
            let mut expected = Vec::from_iter(latest.values().copied());
            expected.sort_unstable();
            assert_eq!(Vec::from_iter(left), expected, "seed {seed}");
        }
    }
}

#[test]
fn a_spill_that_outgrows_its_spool_leaves_no_file_and_removes_nothing_if_the_disk_fails() {
    let (sim, mut log) = compacted_log(1 << 20);
    (0..250).for_each(|batch| put(&mut log, (batch * 1000..).take(1000).map(|it| it % 200_000)));
    roll_if_overdue(&mut log, 1).unwrap();
    log.checkpoint().unwrap();
    let used = sim.used_bytes();

    sim.set_capacity(used);
    let mut round = log.begin_compaction(END, 1, 1 << 20).unwrap();
    round.allow_spill(ANY_DISK);
    let error = std::iter::repeat_with(|| round.step()).take(100).find_map(Result::err);
    let error = error.expect("the disk is full");
    assert!(error.kind() == ErrorKind::Full && error.to_string().contains(".0.cleaned"), "{error}");
    drop(round);
    assert_eq!((sim.used_bytes(), log.compacted_offset()), (used, at(0)));

    sim.set_capacity(3 * used);
    assert_eq!(compact(&mut log, 1 << 20, ANY_DISK), 1);
    let left = consume(&log, at(0)).unwrap();
    assert!(left.iter().map(|it| it.offset.get()).eq(50_000..250_000));
    assert!(sim.used_bytes() < used);
}
