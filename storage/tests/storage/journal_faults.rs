//! Many logs behind overlapping syncs, through a fault at every operation.

use std::sync::Arc;

use ottla_storage::WriteMode::{Behind, Through, ViaRing};
use ottla_storage::{CompactionPolicy, Error, ErrorKind, Folder, Log, SimDisk, WriteMode};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fixtures::{at, options};
use crate::rounds::{Target, begin_round, name, outcome, sync, values};

const JOURNAL_BYTES: u64 = 24 << 10;
const MODES: [WriteMode; 8] = [Behind, Behind, Behind, Behind, ViaRing, ViaRing, ViaRing, Through];

/// What one log may hold after a crash: a prefix of `written`, no shorter than `durable`.
#[derive(Clone, Debug, Default)]
struct Promise {
    written: Vec<u32>,
    durable: usize,
    /// And no shorter than this, unless the power was cut.
    written_through: usize,
    may_be_missing: bool,
}

/// Log 0 is compacted, 1 is truncated and 2 is deleted and made again.
/// The logs are left in `targets`, since dropping one writes its tail.
fn work(
    sim: &SimDisk,
    seed: u64,
    promises: &mut [Promise; 3],
    targets: &mut Vec<Arc<Target>>,
) -> Result<(), Error> {
    let (mut random, data_dir) = (StdRng::seed_from_u64(seed), Folder::open(&sim.disk(), "/data")?);
    data_dir.set_journal_bytes(JOURNAL_BYTES * (1 + seed % 3 * 4), 0);
    data_dir.set_max_open_files(if seed % 4 == 3 { 2 } else { 100 });
    data_dir.set_tail_bytes(if seed % 5 == 2 { 512 } else { 1 << 20 });
    data_dir.set_ring_bytes([1024, 0, 64 << 10][seed as usize % 3]);
    let compacted = options().compaction(Some(CompactionPolicy::default().min_dirty_ratio(0.0)));
    for (number, options) in [compacted, options(), options()].iter().enumerate() {
        targets.push(Target::create(&data_dir, options, number)?);
        promises[number].may_be_missing = false;
    }
    for step in 0..22 {
        append_some(targets, promises, step * 10, &mut random)?;
        let earlier = random.random_bool(0.5).then(|| begin_round(targets)).flatten();
        let mut earlier = earlier.map(|round| round.write());
        if earlier.is_some() {
            append_some(targets, promises, step * 10 + 5, &mut random)?;
        }
        let kept = random.random_bool(0.2).then(|| promises[1].written.len().saturating_sub(3));
        sync(targets, || {
            if let Some(round) = earlier.take_if(|_| random.random_bool(0.3)) {
                round.sync().publish();
            }
            for (promise, target) in promises.iter_mut().zip(&*targets) {
                promise.durable = target.log().durable_offset().get() as usize;
            }
            let Some(kept) = kept else { return Ok(()) };
            promises[1].durable = promises[1].durable.min(kept);
            promises[1].written_through = promises[1].written_through.min(kept);
            targets[1].log().truncate_from(at(kept as i64))?;
            promises[1].written.truncate(kept);
            Ok(())
        })?;
        for (promise, target) in promises.iter_mut().zip(&*targets) {
            assert_eq!(target.log().durable_offset(), at(promise.written.len() as i64));
            promise.durable = promise.written.len();
        }
        // The later round has ended first, and stands without this one.
        earlier.into_iter().for_each(|round| round.sync().publish());
        outcome(targets)?;
        match random.random_range(0..10) {
            0 => data_dir.trim_journal()?,
            5 => data_dir.write_tails()?,
            1 => targets[step as usize % 3].log().checkpoint()?,
            2 => {
                promises[2].may_be_missing = true;
                data_dir.delete_log(&name(2))?;
                promises[2] = Promise { may_be_missing: true, ..Promise::default() };
                targets[2] = Target::create(&data_dir, &options(), 2)?;
                promises[2].may_be_missing = false;
            }
            3 | 4 => compact(&mut targets[0].log())?,
            _ => {}
        }
    }
    Ok(())
}

fn append_some(
    targets: &[Arc<Target>],
    promises: &mut [Promise; 3],
    first: u32,
    random: &mut StdRng,
) -> Result<(), Error> {
    for (target, promise) in targets.iter().zip(promises) {
        for value in first..first + random.random_range(0..3) {
            let mode = MODES[random.random_range(0..MODES.len())];
            promise.written.push(value);
            target.write_as(value, mode)?;
            if mode != Behind {
                promise.written_through = promise.written.len();
            }
        }
    }
    Ok(())
}

fn compact(log: &mut Log) -> Result<(), Error> {
    let Some(mut round) = log.begin_compaction(log.end_offset(), 0, 1 << 16) else { return Ok(()) };
    while !round.is_done() {
        round.step()?;
        log.swap_in(&mut round);
    }
    log.checkpoint()
}

fn check(sim: &SimDisk, promises: &[Promise; 3], case: &str) {
    let data_dir = Folder::open(&sim.disk(), "/data").expect(case);
    for (number, promise) in promises.iter().enumerate() {
        let log = match options().open_in(&data_dir, &name(number), 0) {
            Err(error) if error.kind() == ErrorKind::NotFound && promise.may_be_missing => continue,
            log => log.expect(case),
        };
        let (held, end) = (values(&log), log.end_offset().get() as usize);
        assert!(end >= promise.durable, "{case}: log {number} has lost records: {held:?}");
        let is_written =
            |&(offset, value): &(usize, u32)| promise.written.get(offset) == Some(&value);
        assert!(held.iter().all(is_written), "{case}: log {number} has revived records: {held:?}");
        assert!(number == 0 || held.len() == end, "{case}: log {number} has gaps");
    }
}

/// Runs the workload with a fault at each of its operations in turn, and then a power cut.
fn at_every_operation(
    seeds: std::ops::Range<u64>,
    plant: impl Fn(&SimDisk, u64),
    after: impl Fn(&SimDisk, u64, &mut [Promise; 3]),
) {
    for seed in seeds {
        let run = |operation: u64| {
            let sim = SimDisk::new(seed << 16 | operation);
            if seed % 8 == 7 {
                sim.sync_files_only();
            }
            plant(&sim, operation);
            let mut promises =
                [(); 3].map(|()| Promise { may_be_missing: true, ..Promise::default() });
            let mut targets = Vec::new();
            let _the_fault_may_show = work(&sim, seed, &mut promises, &mut targets);
            let is_reached = sim.operations() > operation;
            after(&sim, operation, &mut promises);
            sim.power_cut();
            if is_reached {
                check(&sim, &promises, &format!("seed {seed}, operation {operation}"));
            }
            is_reached
        };
        assert!((0..).take_while(|&operation| run(operation)).count() > 200);
    }
}

#[test]
fn a_power_cut_at_any_operation_loses_nothing_and_revives_nothing() {
    at_every_operation(0..8, SimDisk::cut_power_at, |_, _, _| ());
}

#[test]
fn nor_does_a_failure_of_any_operation() {
    at_every_operation(
        1..4,
        |sim, operation| sim.fail_at(operation, std::io::ErrorKind::Other),
        |_, _, _| (),
    );
}

#[test]
fn nor_does_a_power_cut_during_the_replay_after_a_kill() {
    at_every_operation(4..6, SimDisk::cut_power_at, |sim, operation, _| {
        sim.kill();
        sim.cut_power_at(sim.operations() + operation % 60);
        let _may_fail = Folder::open(&sim.disk(), "/data");
    });
}

#[test]
fn a_kill_at_any_operation_loses_nothing_that_was_synced_or_written_through() {
    at_every_operation(0..4, SimDisk::cut_power_at, |sim, operation, promises| {
        sim.kill();
        promises.iter_mut().for_each(|it| it.durable = it.durable.max(it.written_through));
        check(sim, promises, &format!("the kill at operation {operation}"));
    });
}
