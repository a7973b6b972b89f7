//! Appends that are written behind: what they cost, who sees them, and what may not lose them.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{
    Blocking, ErrorKind, FaultyDisk, Folder, LeaderEpoch, Log, SimDisk, WriteMode,
};

use crate::fixtures::{NAME, at, bytes, file, open_data_dir, region, stamped};
use crate::rounds::{Target, sync, values};

/// That of [`Target::write`].
const BATCH_BYTES: usize = 73;

/// A log whose first record is in its segment, and whose next two are synced but only journaled.
fn behind() -> (SimDisk, Folder, [Arc<Target>; 1]) {
    let sim = SimDisk::new(0);
    let data_dir = open_data_dir(&sim);
    let targets = [Target::create(&data_dir, &Log::options(), 0).unwrap()];
    targets[0].write(0).unwrap();
    (1..3).for_each(|value| targets[0].write_behind(value).unwrap());
    sync(&targets, || Ok(())).unwrap();
    assert_eq!(batches_in_file(&sim), 1);
    (sim, data_dir, targets)
}

fn batches_in_file(sim: &SimDisk) -> usize {
    sim.read(file(0, "log")).unwrap().len() / BATCH_BYTES
}

fn assert_whole(log: &Log) {
    assert_eq!(values(log), [(0, 0), (1, 1), (2, 2)]);
}

fn open(data_dir: &Folder) -> Log {
    Log::options().open_in(data_dir, NAME, 0).unwrap()
}

#[test]
fn many_small_appends_make_one_large_write() {
    let (sim, _data_dir, [target]) = behind();
    let before = sim.operations();
    (3..5000).for_each(|value| target.write_behind(value).unwrap());
    // The others take disk space ahead, a quarter more each time.
    assert!(sim.operations() - before < 12);
    assert!(batches_in_file(&sim) * BATCH_BYTES >= 256 << 10);
    assert!(values(&target.log()).into_iter().eq((0..5000).map(|it| (it as usize, it))));
}

#[test]
fn a_large_batch_is_written_once() {
    let (sim, _data_dir, targets) = behind();
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(0, None, Some(&vec![1; 256 << 10]), &[]);
    let (batch, before) = (builder.finish().unwrap(), sim.written_bytes());
    targets[0].log().append_batch_as(&batch, LeaderEpoch::ZERO, 0, WriteMode::Behind).unwrap();
    sync(&targets, || Ok(())).unwrap();
    assert!(sim.written_bytes() - before < 257 << 10);
    sim.power_cut();
    assert_eq!(open(&open_data_dir(&sim)).end_offset(), at(4));
}

#[test]
fn a_reader_of_the_tail_needs_no_disk() {
    let (sim, _data_dir, [target]) = behind();
    sim.drop_caches();
    let before = sim.operations();
    let newest = region(&target.log(), 1, Blocking::Refused).unwrap();
    let from_memory = bytes(&newest).unwrap();
    assert_eq!(sim.operations(), before);

    let across = bytes(&region(&target.log(), 0, Blocking::Allowed).unwrap()).unwrap();
    target.log().sync().unwrap();
    assert_eq!(across, sim.read(file(0, "log")).unwrap());
    assert_eq!([&from_memory, &bytes(&newest).unwrap()], [&across[BATCH_BYTES..]; 2]);
}

#[test]
fn an_append_that_is_written_through_takes_the_tail_along() {
    let (sim, _data_dir, [target]) = behind();
    target.write_behind(3).unwrap();
    assert_eq!(target.log().written_offset(), at(3));
    target.write(4).unwrap();
    assert_eq!((batches_in_file(&sim), target.log().written_offset()), (5, at(5)));
}

#[test]
fn so_does_a_retry() {
    let (sim, _data_dir, [target]) = behind();
    for mode in [WriteMode::Behind, WriteMode::Through] {
        target.log().append_batch_as(&stamped(1, 0, 0), LeaderEpoch::ZERO, 0, mode).unwrap();
    }
    sim.kill();
    assert_eq!(open(&open_data_dir(&sim)).end_offset(), at(4));
}

#[test]
fn an_idle_tail_is_written_and_its_memory_freed() {
    let (sim, data_dir, _targets) = behind();
    (0..2).for_each(|_| data_dir.write_tails().unwrap());
    assert_eq!(batches_in_file(&sim), 3);
    data_dir.write_tails().unwrap();
    assert_eq!(data_dir.tail_bytes(), 0);
}

#[test]
fn tails_stay_within_their_budget() {
    let data_dir = open_data_dir(&SimDisk::new(0));
    data_dir.set_tail_bytes(4096);
    let create = |number| Target::create(&data_dir, &Log::options(), number).unwrap();
    let targets = Vec::from_iter((0..50).map(create));
    for value in 0..100 {
        targets.iter().for_each(|target| target.write_behind(value).unwrap());
        assert!((1..=4096).contains(&data_dir.tail_bytes()));
    }
    assert!(targets.iter().all(|target| values(&target.log()).len() == 100));
    drop(targets);
    assert_eq!(data_dir.tail_bytes(), 0);
}

#[test]
fn a_log_that_is_dropped_keeps_its_tail() {
    let (sim, data_dir, targets) = behind();
    data_dir.set_max_open_files(1);
    let _takes_the_descriptor = Target::create(&data_dir, &Log::options(), 1).unwrap().write(0);
    drop(targets);
    data_dir.empty_journal().unwrap();
    sim.power_cut();
    assert_whole(&open(&open_data_dir(&sim)));
}

#[test]
fn a_log_that_is_set_aside_keeps_its_tail() {
    let (_sim, data_dir, _targets) = behind();
    let stray = data_dir.set_aside(NAME).unwrap();
    data_dir.put_back(&stray, NAME).unwrap();
    assert_whole(&open(&data_dir));
}

#[test]
fn an_append_that_is_under_way_as_its_log_is_deleted_never_reaches_the_next_of_that_name() {
    let (directory, faulty) = (tempfile::tempdir().unwrap(), FaultyDisk::new());
    let data_dir = Folder::open(&faulty.disk(), directory.path()).unwrap();
    let old = Target::create(&data_dir, &Log::options(), 0).unwrap();
    old.write(100).unwrap();
    faulty.hang();
    thread::scope(|scope| {
        // The pauses only bring the race about. Every other order must end as well.
        let append = scope.spawn(|| old.write_behind(101));
        thread::sleep(Duration::from_millis(200));
        scope.spawn(|| data_dir.delete_log(NAME).unwrap());
        thread::sleep(Duration::from_millis(200));
        faulty.heal();
        assert!(append.join().unwrap().err().is_none_or(|it| it.kind() == ErrorKind::Deleted));
    });
    let new = Target::create(&data_dir, &Log::options(), 0).unwrap();
    (0..3).for_each(|value| new.write(value).unwrap());
    drop(old);
    assert_whole(&new.log());
}

#[test]
fn a_full_disk_refuses_only_appends_and_never_a_tail() {
    let (sim, data_dir, targets) = behind();
    sim.set_capacity(0);
    let refused = (3..).find_map(|value| Some((value, targets[0].write_behind(value).err()?)));
    let (end, error) = refused.unwrap();
    assert_eq!(error.kind(), ErrorKind::Full);
    assert_eq!(batches_in_file(&sim), end as usize);
    sync(&targets, || Ok(())).unwrap();
    data_dir.empty_journal().unwrap();
    sim.power_cut();
    sim.set_capacity(u64::MAX);
    assert_eq!(open(&open_data_dir(&sim)).end_offset(), at(end.into()));
}

#[test]
fn the_replay_after_a_kill_needs_no_free_space() {
    let (sim, _data_dir, _targets) = behind();
    sim.set_capacity(0);
    sim.kill();
    drop(open_data_dir(&sim));
    assert_eq!(batches_in_file(&sim), 3);
}

#[test]
fn segments_take_no_more_space_ahead_than_they_may_and_free_it_at_a_roll() {
    let (sim, data_dir, [target]) = behind();
    let other = Target::create(&data_dir, &Log::options(), 1).unwrap();
    data_dir.allow_preallocation(0);
    let before = sim.used_bytes();
    (0..3).for_each(|value| other.write_behind(value).unwrap());
    assert_eq!(sim.used_bytes() - before, 3 * BATCH_BYTES as u64);

    target.log().set_options(Log::options().segment_bytes(3 * BATCH_BYTES as u64)).unwrap();
    target.write(3).unwrap();
    assert!(sim.used_bytes() < before - (30 << 10));
}

#[test]
fn a_tail_that_cannot_be_written_as_its_log_ends_stays_in_the_journal() {
    let (sim, data_dir, targets) = behind();
    (0..2).for_each(|next| sim.fail_at(sim.operations() + next, std::io::ErrorKind::Other));
    drop(targets);
    assert!(data_dir.empty_journal().is_err());
    sim.power_cut();
    assert_whole(&open(&open_data_dir(&sim)));
}
