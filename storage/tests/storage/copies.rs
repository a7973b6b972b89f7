//! A log that follows another: copying batches, being lent out, and starting over.

use std::io;

use ottla_record::{BatchHeader, ValidBatch};
use ottla_storage::{
    AppendError, BadCopy, Copies, Error, ErrorKind, Folder, LeaderEpoch, Log, Offset, SimDisk,
};

use crate::fixtures::*;

const LATEST: LeaderEpoch = LeaderEpoch::new(9);

fn placed(batch: &ValidBatch, offset: i64, epoch: i32) -> Vec<u8> {
    [batch.header().placed_at(at(offset), LeaderEpoch::new(epoch)).as_bytes(), batch.body()]
        .concat()
}

/// Batches of one record, which is filled with `epoch`.
fn batches_at(offsets: impl IntoIterator<Item = i64>, epoch: i32) -> Vec<u8> {
    offsets.into_iter().flat_map(|offset| placed(&plain(epoch as u8), offset, epoch)).collect()
}

/// Allows gaps anywhere.
fn copy(log: &mut Log, bytes: &[u8]) -> Result<(), Error> {
    let mut copies = Copies::check(bytes, log.end_offset(), END, LATEST).unwrap();
    loop {
        match log.append_copies(&mut copies, &[], 0, ottla_storage::WriteMode::Through) {
            Ok(()) => return Ok(()),
            Err(AppendError::NotReady(job)) => log.finish(job.run()?),
            Err(AppendError::Storage(error)) => return Err(error),
            Err(refusal) => panic!("{refusal}"),
        }
    }
}

/// The offset of each record, and the epoch that it was written in.
fn contents(log: &Log) -> Vec<(i64, i32)> {
    let entries = log.iter_from(log.start_offset()).unwrap().map(Result::unwrap);
    let all: Vec<_> = entries.map(|it| (it.offset().get(), i32::from(it.value()[0]))).collect();
    for &(offset, epoch) in &all {
        assert_eq!(log.epoch_at(at(offset)), Some(LeaderEpoch::new(epoch)));
    }
    all
}

#[test]
fn copies_cost_one_write_for_each_segment() {
    let (sim, _, mut log) = new_log(0);
    copy(&mut log, &batches_at([0], 1)).unwrap();
    let before = sim.operations();
    copy(&mut log, &batches_at(1..10, 1)).unwrap();
    assert_eq!(sim.operations(), before + 1);
    copy(&mut log, &batches_at(10..35, 2)).unwrap();
    assert_eq!(
        contents(&log),
        (0..35).map(|i| (i, if i < 10 { 1 } else { 2 })).collect::<Vec<_>>()
    );
}

#[test]
fn a_last_batch_that_was_cut_short_is_left_out() {
    for len in BATCH_BYTES..2 * BATCH_BYTES {
        let (_, _, mut log) = new_log(0);
        copy(&mut log, &batches_at(0..2, 1)[..len as usize]).unwrap();
        assert_eq!(log.end_offset(), at(1));
    }
}

#[test]
fn copies_that_are_damaged_or_out_of_place_are_refused() {
    let check = |bytes: &[u8]| Copies::check(bytes, at(5), at(8), LeaderEpoch::new(3)).map(drop);
    assert_eq!(check(&batches_at([6, 8, 9], 3)), Ok(()));
    for bytes in [
        batches_at([4], 3),
        batches_at([9], 3),
        batches_at([5, 5], 3),
        batches_at([8, 10], 3),
        batches_at([5], 4),
        [batches_at([5], 3), batches_at([6], 2)].concat(),
    ] {
        assert!(matches!(check(&bytes), Err(BadCopy::OutOfPlace { .. })));
    }
    let mut damaged = batches_at(5..7, 3);
    damaged[190] ^= 1;
    assert!(matches!(check(&damaged), Err(BadCopy::Batch(_))));
}

#[test]
fn gaps_in_a_copy_survive_recovery() {
    let (sim, _, mut log) = new_log(0);
    copy(&mut log, &[batches_at([3, 7], 1), batches_at([1 << 32], 2)].concat()).unwrap();
    log.sync().unwrap();
    sim.power_cut();
    assert_eq!(contents(&reopen(&sim).unwrap()), [(3, 1), (7, 1), (1 << 32, 2)]);
}

#[test]
fn a_filler_that_lies_across_the_end_is_shortened() {
    let (_, _, mut log) = new_log(0);
    copy(&mut log, &batches_at(0..3, 1)).unwrap();
    let filler = BatchHeader::filler(at(1)..at(6), LeaderEpoch::new(1));
    copy(&mut log, &[filler.as_bytes(), &batches_at([6], 1)[..]].concat()).unwrap();
    assert_eq!(contents(&log), [0, 1, 2, 6].map(|offset| (offset, 1)));
}

#[test]
fn a_copy_remembers_producers_as_the_original_does() {
    let (_, _, mut log) = new_log(0);
    copy(&mut log, &[0, 1].map(|i| placed(&stamped(7, 0, i), i.into(), 1)).concat()).unwrap();
    assert!(append(&mut log, &stamped(7, 0, 1)).unwrap().is_duplicate());
}

#[test]
fn a_placeholder_takes_no_append_and_no_sync_that_began_before_the_cut() {
    let (_, _, mut log) = new_log(0);
    copy(&mut log, &batches_at(0..5, 1)).unwrap();
    let synced = log.begin_sync().unwrap().sync().unwrap();
    let mut lent = log.lend();
    log.end_sync(synced);
    assert_eq!((log.is_lent(), log.durable_offset()), (true, at(0)));
    assert_eq!(copy(&mut log, &batches_at([0], 1)).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(log.begin_checkpoint().is_none() && log.begin_removal().is_none());
    lent.truncate_from(at(2)).unwrap();
    log.take_back(lent);
    copy(&mut log, &batches_at([2], 2)).unwrap();
    assert_eq!((contents(&log), log.durable_offset()), (vec![(0, 1), (1, 1), (2, 2)], at(2)));
}

#[test]
fn a_placeholder_leaves_the_files_of_the_lent_log_alone() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 3);
    let lent = log.lend();
    assert_eq!(log.reset_to(at(9)).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(log.delete_before(at(9)).unwrap_err().kind(), ErrorKind::InvalidInput);
    log.take_back(lent);
    log.sync().unwrap();
    sim.power_cut();
    let log = reopen(&sim).unwrap();
    assert_eq!((log.start_offset(), log.end_offset()), (at(0), at(3)));
}

#[test]
fn a_log_that_comes_back_from_a_loan_asks_again_for_a_sync_that_its_placeholder_got() {
    let (_, _, mut log) = new_log(0);
    fill(&mut log, 1);
    assert!(log.request_sync());
    let lent = log.lend();
    let synced = log.begin_sync().unwrap().sync().unwrap();
    log.end_sync(synced);
    log.take_back(lent);
    assert!(log.request_sync());
}

#[test]
fn the_committed_offset_is_checkpointed_and_never_lies_past_the_end() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 5);
    log.checkpoint().unwrap();
    log.commit(at(99));
    log.checkpoint().unwrap();
    sim.power_cut();
    let mut log = reopen(&sim).unwrap();
    assert_eq!(log.committed_offset(), at(5));
    log.truncate_from(at(3)).unwrap();
    assert_eq!(log.committed_offset(), at(3));
}

/// A stage in a follower's life, and what the log holds once it is over.
type Stage = (Box<dyn Fn(&mut Log) -> Result<(), Error>>, Offset, Vec<(i64, i32)>);

fn stages() -> Vec<Stage> {
    let (mut stages, mut start, mut held) = (Vec::<Stage>::new(), at(0), Vec::new());
    // Where it starts over, if it does; where it is cut; what it then copies.
    let plan = [
        (None, 0, (0..25).collect::<Vec<_>>()),
        (None, 13, vec![13, 14, 20, 21, 22, 23, 24, 25, 26, 40]),
        (Some(100), 100, (100..125).collect()),
        (Some(110), 110, (110..113).collect()),
        (Some(5), 5, (5..20).collect()),
    ];
    for ((reset, cut, offsets), epoch) in plan.into_iter().zip(1..) {
        held.retain(|&(offset, _)| reset.is_none() && offset < cut);
        start = reset.map_or(start, at);
        let repair = move |log: &mut Log| {
            let mut lent = log.lend();
            let outcome = match reset {
                Some(offset) => lent.reset_to(at(offset)),
                None => lent.truncate_from(at(cut)),
            };
            log.take_back(lent);
            outcome
        };
        stages.push((Box::new(repair), start, held.clone()));
        held.extend(offsets.iter().map(|&offset| (offset, epoch)));
        let bytes = batches_at(offsets, epoch);
        stages.push((
            Box::new(move |log| copy(log, &bytes).and_then(|()| log.sync())),
            start,
            held.clone(),
        ));
    }
    stages
}

/// Runs the stages until `fault` stops one, and checks what recovery makes of it.
fn follow_until(fault: fn(&SimDisk, u64), crash: fn(&SimDisk)) {
    let stages = stages();
    for operation in 0.. {
        let (sim, data_dir, mut log): (_, Folder, _) = new_log(operation);
        let first = sim.operations();
        fault(&sim, first + operation);
        let Some(stopped) = stages.iter().position(|(run, ..)| run(&mut log).is_err()) else {
            if sim.operations() <= first + operation {
                return assert!(operation > 100);
            }
            continue;
        };
        drop((log, data_dir));
        crash(&sim);
        let mut log = reopen(&sim).unwrap_or_else(|error| panic!("at {operation}: {error}"));
        let (found, (_, new_start, after)) = (contents(&log), &stages[stopped]);
        let (_, old_start, before) = &stages[stopped.saturating_sub(1)];
        let is_between =
            |short: &[_], long: &[_]| found.starts_with(short) && long.starts_with(&found);
        let is_possible = if log.start_offset() != *new_start {
            (log.start_offset(), &found) == (*old_start, before)
        } else if old_start != new_start {
            is_between(&[], &before[before.partition_point(|it| at(it.0) < *new_start)..])
        } else {
            is_between(before, after) || is_between(after, before)
        };
        assert!(is_possible, "at {operation}, in stage {stopped}: {found:?}");

        let end = log.end_offset().get();
        copy(&mut log, &batches_at([end], 9)).and_then(|()| log.sync()).unwrap();
        sim.power_cut();
        assert_eq!(contents(&reopen(&sim).unwrap()), [found, vec![(end, 9)]].concat());
    }
}

#[test]
fn a_crash_at_every_operation_of_copying_cutting_and_starting_over_leaves_a_sound_log() {
    follow_until(SimDisk::cut_power_at, SimDisk::power_cut);
    follow_until(SimDisk::cut_power_at, SimDisk::kill);
}

#[test]
fn a_disk_error_at_every_operation_of_copying_cutting_and_starting_over_leaves_a_sound_log() {
    follow_until(|sim, at| sim.fail_at(at, io::ErrorKind::Other), SimDisk::kill);
    follow_until(|sim, at| sim.fail_at(at, io::ErrorKind::StorageFull), SimDisk::power_cut);
}
