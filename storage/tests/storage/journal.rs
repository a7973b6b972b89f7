//! The journal: what a round costs, and what a replay makes of damage.

use std::sync::Arc;

use ottla_storage::{ErrorKind, Folder, Log, SimDisk};

use crate::fixtures::{at, file, flip, open_data_dir, options, unread};
use crate::rounds::{Target, begin_round, name, outcome, sync, values};

/// Logs with two records each, of which only the journal is synced.
fn journaled(logs: usize) -> (SimDisk, Folder, Vec<Arc<Target>>) {
    let sim = SimDisk::new(0);
    let data_dir = open_data_dir(&sim);
    data_dir.set_journal_bytes(1 << 20, 0);
    let targets =
        Vec::from_iter((0..logs).map(|it| Target::create(&data_dir, &options(), it).unwrap()));
    for value in 0..2 {
        targets.iter().for_each(|target| target.write(value).unwrap());
        sync(&targets, || Ok(())).unwrap();
    }
    (sim, data_dir, targets)
}

#[test]
fn a_round_costs_one_write_and_one_sync() {
    for write in [Target::write, Target::write_behind] {
        let (sim, _data_dir, targets) = journaled(200);
        targets.iter().for_each(|target| write(target, 2).unwrap());
        let before = sim.operations();
        sync(&targets, || Ok(())).unwrap();
        assert_eq!(sim.operations() - before, 2);
    }
}

/// A disk whose power was cut with two more records in flight after those of [`journaled`], of
/// which only the second has reached it. With `was_first_synced`, the first has rotted instead.
fn with_a_gap(was_first_synced: bool) -> SimDisk {
    let (sim, _data_dir, targets) = journaled(2);
    let mut in_flight = Vec::new();
    for value in 2..4 {
        targets.iter().for_each(|target| target.write_behind(value).unwrap());
        in_flight.push(begin_round(&targets).unwrap().write());
        in_flight.pop_if(|_| was_first_synced).into_iter().for_each(|it| it.sync().publish());
    }
    let disk = sim.backup(0);
    flip(&disk, JOURNAL, 2 * PAGE..2 * PAGE + 512);
    disk
}

#[test]
fn a_torn_record_is_no_damage_though_a_later_one_in_flight_is_whole() {
    assert_eq!(replayed(&with_a_gap(false)), (false, [(2, vec![]), (2, vec![])]));
    assert_eq!(replayed(&with_a_gap(true)), (true, [(4, vec![(2, 3)]), (4, vec![(2, 3)])]));
}

#[test]
fn overlapping_rounds_copy_each_batch_once() {
    let (sim, _data_dir, targets) = journaled(1);
    let rounds = [2, 3].map(|value| {
        targets[0].write_behind(value).unwrap();
        begin_round(&targets).unwrap().write()
    });
    let (journal, [_, entry, batch]) = (sim.read(JOURNAL).unwrap(), RECORD_BYTES);
    for page in [2, 3] {
        let body_bytes = journal[page * PAGE as usize + 22..][..4].try_into().unwrap();
        assert_eq!(u64::from(u32::from_be_bytes(body_bytes)), entry + batch);
    }
    drop(rounds);
}

#[test]
fn a_round_that_was_overtaken_across_a_roll_does_not_hide_the_new_segment() {
    let (sim, data_dir, targets) = journaled(1);
    targets[0].write_behind(2).unwrap();
    let late = begin_round(&targets).unwrap();
    targets[0].log().set_options(options().segment_bytes(3 * RECORD_BYTES[2])).unwrap();
    for value in 3..5 {
        targets[0].write_behind(value).unwrap();
        sync(&targets, || Ok(())).unwrap();
    }
    late.sync().publish();
    data_dir.empty_journal().unwrap();
    sim.power_cut();
    let log = crate::fixtures::reopen(&sim).unwrap();
    assert_eq!(values(&log), [(0, 0), (1, 1), (2, 2), (3, 3), (4, 4)]);
}

#[test]
fn no_record_counts_after_one_whose_write_failed() {
    let (sim, _data_dir, targets) = journaled(1);
    targets[0].write_behind(2).unwrap();
    sim.fail_at(sim.operations(), std::io::ErrorKind::Other);
    let failed = begin_round(&targets).unwrap().write();
    targets[0].write_behind(3).unwrap();
    sync(&targets, || Ok(())).unwrap();
    outcome(&targets).unwrap();
    for seed in 0..8 {
        let log = crate::fixtures::reopen(&sim.snapshot(seed)).unwrap();
        assert_eq!(values(&log), [(0, 0), (1, 1), (2, 2), (3, 3)]);
    }
    drop(failed);
}

#[test]
fn many_logs_are_whole_whether_the_journal_is_replayed_or_emptied() {
    for is_emptied in [false, true] {
        let (sim, data_dir, targets) = journaled(200);
        targets.iter().for_each(|target| target.write_behind(2).unwrap());
        sync(&targets, || Ok(())).unwrap();
        if is_emptied {
            data_dir.empty_journal().unwrap();
        }
        sim.power_cut();
        drop(open_data_dir(&sim));
        sim.power_cut();
        let data_dir = open_data_dir(&sim);
        data_dir.prepare_to_open_many().unwrap();
        for number in 0..200 {
            assert_eq!(
                values(&options().open_in(&data_dir, &name(number), 0).unwrap()),
                [(0, 0), (1, 1), (2, 2)]
            );
        }
    }
}

#[test]
fn damage_to_a_segment_is_not_taken_for_a_torn_tail_once_the_journal_is_emptied() {
    let (sim, data_dir, _targets) = journaled(2);
    data_dir.empty_journal().unwrap();
    sim.kill();
    sim.flip_byte(file(0, "log"), 70).unwrap();
    assert_eq!(crate::fixtures::reopen(&sim).unwrap_err().kind(), ErrorKind::Damaged);
}

const JOURNAL: &str = "/data/+journal-0";
const PAGE: u64 = 4096;
/// Those of a record's header, of an entry before its batch, and of a batch.
const RECORD_BYTES: [u64; 3] = [34, 45, 73];

/// A disk on which only the journal has the records of [`journaled`].
fn with_empty_segments(sim: &SimDisk) -> SimDisk {
    let (copy, empty) = (sim.backup(0), crate::fixtures::new_log(0).0);
    for log in 0..2 {
        copy.copy_from(&empty, file(0, "log"), file(0, "log").replace("t-0", &name(log))).unwrap();
    }
    copy
}

type EndAndUnread = (i64, Vec<(i64, i64)>);

/// Whether entries were lost, and each log's end offset and unread ranges.
fn replayed(sim: &SimDisk) -> (bool, [EndAndUnread; 2]) {
    let data_dir = open_data_dir(sim);
    let open = |log| options().keep_damage(true).open_in(&data_dir, &name(log), 0).unwrap();
    let logs = [0, 1].map(open).map(|log| (log.end_offset().get(), unread(&log)));
    (data_dir.may_lack_synced_records(), logs)
}

#[test]
fn a_flipped_bit_in_any_record_costs_at_most_its_batch_and_never_its_offsets() {
    let (sim, _data_dir, _targets) = journaled(2);
    let [header, entry, batch] = RECORD_BYTES;
    for (record, byte) in (0..2).flat_map(|it| (0..header + entry + batch).map(move |at| (it, at)))
    {
        let (whole, lacking) = (sim.backup(0), with_empty_segments(&sim));
        for disk in [&whole, &lacking] {
            flip(disk, JOURNAL, [record as u64 * PAGE + byte]);
        }
        assert_eq!(replayed(&whole), (false, [(2, vec![]), (2, vec![])]), "byte {byte}");
        let (has_lost, [(end, damage), other]) = replayed(&lacking);
        assert_eq!((has_lost, end, other), (false, 2, (2, vec![])), "byte {byte}");
        // No checksum covers the leader epoch, and the journal was the only other witness.
        let is_epoch = (12..16).contains(&byte.wrapping_sub(header + entry));
        let expected = Vec::from_iter((byte >= header + entry).then_some((record, record + 1)));
        assert!(damage == expected || is_epoch, "record {record}, byte {byte}: {damage:?}");
    }
}

#[test]
fn the_sound_entries_of_a_damaged_record_and_all_later_ones_are_replayed() {
    let (sim, _data_dir, _targets) = journaled(2);
    let [header, entry, batch] = RECORD_BYTES;
    let lost = || (2, vec![(0, 1)]);
    for (bytes, expected) in [
        (0..header, [(2, vec![]), (2, vec![])]),
        (header + entry + 30..header + entry + batch, [lost(), (2, vec![])]),
        (10..header + entry + 30, [lost(), (2, vec![])]),
        (0..512, [lost(), lost()]),
    ] {
        let disk = with_empty_segments(&sim);
        flip(&disk, JOURNAL, bytes.clone());
        assert_eq!(replayed(&disk), (true, expected), "{bytes:?}");
    }
}

#[test]
fn a_lost_void_entry_revives_nothing_over_later_records() {
    for kept in [0, 1] {
        let (sim, data_dir, targets) = journaled(2);
        targets[0].log().truncate_from(at(kept)).unwrap();
        targets[0].write(7).unwrap();
        targets[0].log().sync().unwrap();
        let others = [2, 3].map(|it| Target::create(&data_dir, &options(), it).unwrap());
        others.iter().for_each(|target| target.write(0).unwrap());
        sync(&others, || Ok(())).unwrap();
        sim.kill();
        flip(&sim, JOURNAL, 2 * PAGE..2 * PAGE + 40);
        let log = crate::fixtures::reopen(&sim).unwrap();
        assert_eq!(values(&log), [&[(0, 0)][..kept as usize], &[(kept as usize, 7)]].concat());
    }
}

#[test]
fn a_flipped_bit_does_not_bring_an_emptied_journal_back() {
    let (sim, data_dir, targets) = journaled(2);
    data_dir.empty_journal().unwrap();
    targets[0].log().truncate_from(at(0)).unwrap();
    sim.kill();
    flip(&sim, JOURNAL, [2]);
    assert_eq!(replayed(&sim), (false, [(0, vec![]), (2, vec![])]));
}

#[test]
fn an_emptied_journal_stays_so_though_its_first_record_had_no_entries() {
    assert_eq!(replayed(&emptied_after_an_empty_record()), (false, [(1, vec![]), (2, vec![])]));
}

#[test]
fn an_emptied_journal_of_version_1_stays_so_though_it_has_no_mark() {
    let sim = emptied_after_an_empty_record();
    let before = sim.read(JOURNAL).unwrap();
    let mut after = before.clone();
    after[..512].fill(0);
    for header in after.chunks_mut(4096).filter(|page| page.starts_with(b"OTJR")) {
        header[5] = 1;
        let checksum = crc_fast::crc32_iscsi(&header[..30]);
        header[30..34].copy_from_slice(&checksum.to_be_bytes());
    }
    for (position, changed) in (0..).zip(before.iter().zip(after).map(|(old, new)| old ^ new)) {
        let bits = (0..8).filter(|bit| changed >> bit & 1 == 1);
        bits.for_each(|bit| sim.flip_bit(JOURNAL, position, bit).unwrap());
    }
    sim.drop_caches();
    assert_eq!(replayed(&sim), (false, [(1, vec![]), (2, vec![])]));
}

fn emptied_after_an_empty_record() -> SimDisk {
    let sim = SimDisk::new(0);
    let data_dir = open_data_dir(&sim);
    let targets = [0, 1].map(|it| Target::create(&data_dir, &options(), it).unwrap());
    targets.iter().for_each(|target| target.write(2).unwrap());
    sync(&targets, || targets.iter().try_for_each(|it| it.log().truncate_from(at(0)))).unwrap();
    for value in 0..2 {
        targets.iter().for_each(|target| target.write(value).unwrap());
        sync(&targets, || Ok(())).unwrap();
    }
    data_dir.empty_journal().unwrap();
    targets[0].log().truncate_from(at(1)).unwrap();
    data_dir.empty_journal().unwrap();
    sim.kill();
    sim
}

#[test]
fn a_journal_whose_first_sector_is_lost_is_replayed_only_once() {
    for is_unreadable in [false, true] {
        let (sim, _data_dir, _targets) = journaled(2);
        sim.kill();
        if is_unreadable {
            sim.spoil_page(JOURNAL, 0).unwrap();
        }
        for (position, byte) in (0..512).zip(sim.read(JOURNAL).unwrap()) {
            let set_bits = (0..8).filter(|bit| byte >> bit & 1 == 1);
            set_bits.for_each(|bit| sim.flip_bit(JOURNAL, position, bit).unwrap());
        }
        sim.drop_caches();
        crate::fixtures::reopen(&sim).unwrap().truncate_from(at(1)).unwrap();
        sim.kill();
        assert_eq!(replayed(&sim).1, [(1, vec![]), (2, vec![])]);
    }
}

#[test]
fn a_bad_sector_in_the_journal_costs_only_its_records() {
    let (sim, _data_dir, _targets) = journaled(2);
    for (page, has_lost, log) in
        [(0, true, (2, vec![(0, 1)])), (1, true, (1, vec![])), (9, false, (2, vec![]))]
    {
        let disk = with_empty_segments(&sim);
        disk.spoil_page(JOURNAL, page * PAGE).unwrap();
        assert_eq!(replayed(&disk), (has_lost, [log.clone(), log]), "page {page}");
    }
}

#[test]
fn damage_to_the_second_file_costs_no_record_that_a_segment_has() {
    let (sim, data_dir, targets) = journaled(2);
    data_dir.empty_journal().unwrap();
    for value in 2..4 {
        targets.iter().for_each(|target| target.write(value).unwrap());
        sync(&targets, || Ok(())).unwrap();
    }
    for (bytes, has_lost) in [(100..101, false), (100..200, true), (0..512, true)] {
        let disk = sim.backup(0);
        flip(&disk, "/data/+journal-1", bytes.clone());
        assert_eq!(replayed(&disk), (has_lost, [(4, vec![]), (4, vec![])]), "{bytes:?}");
    }
}

#[test]
fn a_journal_on_a_disk_that_reads_nothing_is_kept() {
    let (sim, _data_dir, _targets) = journaled(2);
    let disk = with_empty_segments(&sim);
    let before = disk.read(JOURNAL).unwrap();
    (0..before.len() as u64).step_by(4096).for_each(|at| disk.spoil_page(JOURNAL, at).unwrap());
    assert_eq!(Folder::open(&disk.disk(), "/data").unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(disk.read(JOURNAL).unwrap(), before);
}

#[test]
fn the_loss_of_entries_outlasts_a_power_cut_at_any_operation_of_the_start() {
    let (sim, _data_dir, _targets) = journaled(2);
    for operation in 0.. {
        let disk = with_empty_segments(&sim);
        flip(&disk, JOURNAL, 0..512);
        disk.cut_power_at(disk.operations() + operation);
        let is_done = Folder::open(&disk.disk(), "/data").is_ok();
        disk.power_cut();
        assert!(replayed(&disk).0, "operation {operation}");
        open_data_dir(&disk).clear_loss().unwrap();
        disk.power_cut();
        assert!(!replayed(&disk).0, "operation {operation}");
        if is_done {
            break;
        }
    }
}

#[test]
fn a_log_whose_state_is_lost_still_gets_its_records_from_the_journal() {
    let (sim, _data_dir, _targets) = journaled(2);
    let disk = with_empty_segments(&sim);
    disk.remove("/data/t-0/ottla.state").unwrap();
    assert_eq!(replayed(&disk), (false, [(2, vec![]), (2, vec![])]));
}

#[test]
fn a_failed_directory_keeps_its_journal() {
    for choose_file_system in [SimDisk::sync_files_only, |_: &SimDisk| ()] {
        let sim = SimDisk::new(0);
        choose_file_system(&sim);
        let data_dir = open_data_dir(&sim);
        let targets = [0, 1].map(|it| Target::create(&data_dir, &options(), it).unwrap());
        targets.iter().for_each(|target| target.write(7).unwrap());
        sync(&targets, || Ok(())).unwrap();
        sim.fail_at(sim.operations(), std::io::ErrorKind::Other);
        assert!(targets[0].log().sync().is_err());
        drop(targets);

        assert!(data_dir.empty_journal().is_err());
        sim.kill();
        assert_eq!(values(&crate::fixtures::reopen(&sim).unwrap()), [(0, 7)]);
    }
}

#[test]
fn the_journal_leaves_the_reserve_alone() {
    let sim = SimDisk::new(0);
    sim.set_capacity(3 << 20);
    let data_dir = open_data_dir(&sim);
    data_dir.set_journal_bytes(256 << 20, 1 << 20);
    let targets = [0, 1].map(|it| Target::create(&data_dir, &Log::options(), it).unwrap());
    for value in 0..600 {
        targets.iter().for_each(|target| target.write(value).unwrap());
        sync(&targets, || Ok(())).unwrap();
    }
    assert!((1 << 20..2 << 20).contains(&sim.used_bytes()));
}

#[test]
fn a_log_that_opens_without_a_sync_still_makes_all_of_itself_durable() {
    let (sim, _, mut log) = crate::fixtures::new_log(1);
    crate::fixtures::fill(&mut log, 25);
    sim.kill();
    let mut log = options().sync_on_open(false).open_in(&open_data_dir(&sim), &name(0), 0).unwrap();
    assert_eq!((log.durable_offset(), log.end_offset()), (at(0), at(25)));
    log.sync().unwrap();
    sim.power_cut();
    assert_eq!(crate::fixtures::reopen(&sim).unwrap().end_offset(), at(25));
}

fn open_two(sim: &SimDisk) -> [Folder; 2] {
    Folder::open_all(&sim.disk(), &["/data".into(), "/other".into()]).unwrap().try_into().unwrap()
}

#[test]
fn a_log_that_is_moved_to_another_directory_after_a_power_cut_keeps_its_records() {
    let (journaled, _data_dir, _logs) = journaled(2);
    for seed in 0..20 {
        let sim = journaled.snapshot(seed);
        drop(Folder::open(&sim.disk(), "/other").unwrap());
        sim.copy_from(&sim.backup(0), "/data/t-0", "/other/t-0").unwrap();
        sim.remove("/data/t-0").unwrap();
        drop(open_two(&sim));
        sim.power_cut();
        let [_, other] = open_two(&sim);
        let log = options().open_in(&other, "t-0", 0).unwrap();
        assert_eq!(values(&log), [(0, 0), (1, 1)], "seed {seed}");
    }
}

#[test]
fn a_deleted_logs_records_do_not_reach_its_successor_in_another_directory() {
    let (sim, data_dir, _logs) = journaled(2);
    data_dir.delete_log("t-0").unwrap();
    let other = Folder::open(&sim.disk(), "/other").unwrap();
    let _successor = Target::create(&other, &options(), 0).unwrap();
    sim.power_cut();
    let [_, other] = open_two(&sim);
    assert_eq!(values(&options().open_in(&other, "t-0", 0).unwrap()), []);
}
