//! Appends that go through the ring: what they cost, and what a crash makes of them.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ottla_storage::WriteMode::ViaRing;
use ottla_storage::{Disk, Folder, Log, SimDisk};
use tempfile::TempDir;

use crate::fixtures::{at, file, open_data_dir};
use crate::rounds::{Target, name, sync, values};

const RING: &str = "/data/+ring";

fn logs<const N: usize>(data_dir: &Folder, ring_bytes: usize) -> [Arc<Target>; N] {
    data_dir.set_ring_bytes(ring_bytes);
    std::array::from_fn(|number| Target::create(data_dir, &Log::options(), number).unwrap())
}

fn held(data_dir: &Folder, number: usize) -> Vec<u32> {
    let log = Log::options().open_in(data_dir, &name(number), 0).unwrap();
    values(&log).into_iter().map(|(_, value)| value).collect()
}

#[test]
fn a_kill_loses_nothing_that_only_the_ring_has() {
    let sim = SimDisk::new(0);
    let [target] = logs(&open_data_dir(&sim), 4096);
    (0..3).for_each(|value| target.write_as(value, ViaRing).unwrap());
    assert!(sim.read(file(0, "log")).unwrap().is_empty());
    assert_eq!(target.log().written_offset(), at(3));

    sim.kill();
    assert!(Folder::awaits_replay(&sim.disk(), Path::new("/data")));
    assert_eq!(held(&open_data_dir(&sim), 0), [0, 1, 2]);
    assert!(!Folder::awaits_replay(&sim.disk(), Path::new("/data")));
}

#[test]
fn a_slow_log_keeps_its_records_while_a_fast_one_goes_round_the_ring() {
    for appends in (0..200).step_by(7) {
        let sim = SimDisk::new(0);
        let [slow, fast] = logs(&open_data_dir(&sim), 2048);
        slow.write_as(1, ViaRing).unwrap();
        (0..appends).for_each(|value| fast.write_as(value, ViaRing).unwrap());
        assert!(sim.read(RING).unwrap().len() <= 64 + 2048);

        sim.kill();
        let data_dir = open_data_dir(&sim);
        assert_eq!([0, 1].map(|it| held(&data_dir, it)), [vec![1], Vec::from_iter(0..appends)]);
    }
}

#[test]
fn it_grows_only_as_far_as_the_tails_need_it() {
    let sim = SimDisk::new(0);
    let [target] = logs(&open_data_dir(&sim), 64 << 20);
    (0..50_000).for_each(|value| target.write_as(value, ViaRing).unwrap());
    assert!(sim.read(RING).unwrap().len() < 1 << 20);
}

#[test]
fn a_batch_that_waits_for_a_sync_goes_along_with_the_next_that_may_not_wait() {
    let sim = SimDisk::new(0);
    let [target] = logs(&open_data_dir(&sim), 4096);
    target.write_as(0, ViaRing).unwrap();
    target.write_behind(1).unwrap();
    target.write_as(2, ViaRing).unwrap();
    sim.kill();
    assert_eq!(held(&open_data_dir(&sim), 0), [0, 1, 2]);
}

#[test]
fn it_goes_on_from_what_the_journal_restores() {
    let sim = SimDisk::new(0);
    let targets = logs::<1>(&open_data_dir(&sim), 4096);
    targets[0].write_as(0, ViaRing).unwrap();
    sync(&targets, || Ok(())).unwrap();
    targets[0].write_as(1, ViaRing).unwrap();
    sim.kill();
    assert_eq!(held(&open_data_dir(&sim), 0), [0, 1]);
}

#[test]
fn a_power_cut_revives_nothing_that_was_truncated_or_deleted() {
    for seed in 0..20 {
        let sim = SimDisk::new(seed);
        let data_dir = open_data_dir(&sim);
        let [truncated, deleted] = logs(&data_dir, 4096);
        truncated.write_as(0, ViaRing).unwrap();
        truncated.log().truncate_from(at(0)).unwrap();
        if seed % 2 == 0 {
            deleted.write_as(0, ViaRing).unwrap();
            data_dir.delete_log(&name(1)).unwrap();
            Target::create(&data_dir, &Log::options(), 1).unwrap();
        }
        data_dir.prepare_to_open_many().unwrap();

        sim.power_cut();
        let data_dir = open_data_dir(&sim);
        assert_eq!([0, 1].map(|it| held(&data_dir, it).len()), [0, 0]);
    }
}

#[test]
fn a_flipped_bit_puts_no_wrong_record_into_a_log() {
    for position in 0..500 {
        let sim = SimDisk::new(0);
        let [target] = logs(&open_data_dir(&sim), 4096);
        (0..3).for_each(|value| target.write_as(value, ViaRing).unwrap());
        sim.kill();
        sim.flip_byte(RING, position).unwrap();
        assert!([0, 1, 2].starts_with(&held(&open_data_dir(&sim), 0)), "at {position}");
    }
}

#[test]
fn emptying_the_journal_writes_the_tails_and_removes_the_ring() {
    let sim = SimDisk::new(0);
    let data_dir = open_data_dir(&sim);
    let [target] = logs(&data_dir, 4096);
    target.write_as(0, ViaRing).unwrap();
    data_dir.empty_journal().unwrap();
    assert!(sim.read(RING).is_err());

    target.write_as(1, ViaRing).unwrap();
    sim.kill();
    assert_eq!(held(&open_data_dir(&sim), 0), [0, 1]);
}

#[test]
fn a_disk_with_no_room_for_it_takes_each_write_at_once() {
    let sim = SimDisk::new(0);
    let [target] = logs(&open_data_dir(&sim), 64 << 20);
    sim.set_capacity(sim.used_bytes() + (64 << 10));
    target.write_as(0, ViaRing).unwrap();
    assert!(!sim.read(file(0, "log")).unwrap().is_empty());
}

/// The copy has what a killed process would have left.
#[test]
fn the_real_files_have_each_record_once_its_append_has_returned() {
    let [dir, copy] = [(); 2].map(|()| TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let targets = logs::<2>(&Folder::open(&Disk::real(), &dir).unwrap(), 64 << 10);
    std::thread::scope(|scope| {
        for target in &targets {
            scope.spawn(|| (0..5000).for_each(|value| target.write_as(value, ViaRing).unwrap()));
        }
    });
    copy_all(dir.path(), copy.path());
    let data_dir = Folder::open(&Disk::real(), &copy).unwrap();
    assert!((0..2).all(|number| held(&data_dir, number).into_iter().eq(0..5000)));
}

fn copy_all(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            fs::create_dir(&to).unwrap();
            copy_all(&entry.path(), &to);
        } else {
            fs::copy(entry.path(), to).unwrap();
        }
    }
}
