//! A log that opens with its damage in place, and is rescanned once that is healed.

use ottla_record::{BatchBuilder, Compression, Decision, Marker};
use ottla_storage::{Blocking, CompactionPolicy, ErrorKind, LeaderEpoch, Log, ProducerId, SimDisk};

use crate::fixtures::*;

const STATE: &str = "/data/t-0/ottla.state";
const SYNCED: &str = "/data/t-0/ottla.synced";

fn is_readable(log: &Log, offset: i64) -> bool {
    match region(log, offset, Blocking::Allowed) {
        Ok(region) => bytes(&region).unwrap()[..8] == offset.to_be_bytes(),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
            false
        }
    }
}

fn unreadable(log: &Log) -> Vec<i64> {
    (0..log.end_offset().get()).filter(|&offset| !is_readable(log, offset)).collect()
}

/// Batches in these leader epochs, synced but not checkpointed.
fn crashed_after(epochs: impl IntoIterator<Item = i32>) -> SimDisk {
    let (sim, _, mut log) = new_log(0);
    for epoch in epochs {
        append_in(&mut log, &plain(1), LeaderEpoch::new(epoch), 0).unwrap();
    }
    log.sync().unwrap();
    sim.kill();
    sim
}

#[test]
fn any_flipped_byte_in_the_recovery_range_costs_only_its_batch() {
    let crashed = crashed_after([2; 15]);
    for (offset, byte) in [2, 9, 10, 14].into_iter().flat_map(|it| (0..100).map(move |b| (it, b))) {
        let sim = crashed.backup(0);
        flip(&sim, &file(offset / 10 * 10, "log"), [offset as u64 % 10 * BATCH_BYTES + byte]);
        let mut log = reopen_damaged(&sim);
        let case = format!("offset {offset}, byte {byte}");
        assert_eq!(unread(&log), [(offset, offset + 1)], "{case}");
        assert_eq!(log.recovery().damaged_offsets(), [at(offset)], "{case}");
        assert_eq!(log.last_epoch(), Some(LeaderEpoch::new(2)), "{case}");
        assert_eq!(append(&mut log, &plain(0)).unwrap().offsets().start, at(15), "{case}");
        assert_eq!(unreadable(&log), [offset], "{case}");
    }
}

#[test]
fn unread_ranges_outlast_checkpoints_and_crashes_until_a_rescan() {
    let sim = crashed_after([0; 25]);
    let damage = || [0, 10].map(|base| flip(&sim, &file(base, "log"), 190..420));
    damage();
    for is_checkpointed in [false, true, true] {
        let mut log = reopen_damaged(&sim);
        assert_eq!(unread(&log), [(1, 5), (11, 15)]);
        assert!(!log.check_unread().run().unwrap());
        if is_checkpointed {
            log.checkpoint().unwrap();
        }
        sim.power_cut();
    }
    damage();
    for operation in 0.. {
        let sim = sim.backup(operation);
        let mut log = reopen_damaged(&sim);
        assert!(log.check_unread().run().unwrap());
        sim.cut_power_at(sim.operations() + operation);
        let is_done = log.rescan(0).is_ok();
        assert!(!is_done || unread(&log).is_empty());
        sim.power_cut();
        let mut log = reopen_damaged(&sim);
        log.rescan(0).unwrap();
        assert_eq!((log.end_offset(), unread(&log), unreadable(&log)), (at(25), vec![], vec![]));
        if is_done {
            break;
        }
    }
}

#[test]
fn synced_records_that_are_missing_keep_their_offsets() {
    for (base, lost) in [(10, (10, 20)), (20, (20, 25))] {
        let sim = crashed_after([0; 25]);
        sim.remove(file(base, "log")).unwrap();
        let log = reopen_damaged(&sim);
        assert_eq!((log.end_offset(), unread(&log)), (at(25), vec![lost]));
        assert_eq!(unreadable(&log), Vec::from_iter(lost.0..lost.1));
    }
}

#[test]
fn a_missing_segment_below_the_checkpoint_is_damage_like_any_other() {
    for (base, end) in [(10, 20), (20, 25)] {
        let sim = crashed_after([0; 25]);
        reopen(&sim).unwrap().checkpoint().unwrap();
        sim.remove(file(base, "log")).unwrap();
        let mut log = reopen_damaged(&sim);
        assert_eq!(log.recovery().damaged_offsets(), [at(base)]);
        fill(&mut log, 1);
        assert_eq!(unreadable(&log), Vec::from_iter(base..end));
    }
}

#[test]
fn a_torn_tail_is_cut_and_never_taken_for_damage() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 3);
    log.sync().unwrap();
    fill(&mut log, 14);
    flip(&sim, &file(0, "log"), [180]);
    let ends = (0..300).map(|seed| {
        let log = reopen_damaged(&sim.snapshot(seed));
        assert!(unread(&log) == [(1, 2)] && !log.recovery().has_cut_damage(), "seed {seed}");
        log.end_offset()
    });
    assert!(ends.collect::<std::collections::BTreeSet<_>>().len() > 5);
}

#[test]
fn rot_past_a_synced_point_that_lags_is_not_taken_for_a_torn_tail() {
    let crashed = crashed_after([0; 4]);
    crashed.remove(SYNCED).unwrap();
    for (bytes, end, expected) in [
        (180..181, 4, vec![(1, 2)]),
        (100..200, 4, vec![(1, 2)]),
        (307..308, 4, vec![(3, 4)]),
        (380..381, 4, vec![(3, 4)]),
        (300..400, 3, vec![]),
    ] {
        let sim = crashed.backup(0);
        flip(&sim, &file(0, "log"), bytes.clone());
        let log = reopen_damaged(&sim);
        assert_eq!((log.end_offset(), unread(&log)), (at(end), expected), "{bytes:?}");
        assert_eq!(log.recovery().has_cut_damage(), end == 3);
    }
}

#[test]
fn no_flipped_bit_past_a_lagging_synced_point_costs_a_later_batch() {
    let crashed = crashed_after([2; 8]);
    crashed.remove(SYNCED).unwrap();
    for byte in 0..BATCH_BYTES {
        let sim = crashed.backup(0);
        flip(&sim, &file(0, "log"), [200 + byte]);
        let log = reopen_damaged(&sim);
        assert_eq!((log.end_offset(), unread(&log)), (at(8), vec![(2, 3)]), "byte {byte}");
        assert_eq!(log.last_epoch(), Some(LeaderEpoch::new(2)), "byte {byte}");
    }
}

#[test]
fn a_negative_leader_epoch_in_the_first_batch_is_damage() {
    let sim = crashed_after([2; 8]);
    sim.flip_bit(file(0, "log"), 12, 7).unwrap();
    sim.drop_caches();
    assert_eq!(unread(&reopen_damaged(&sim)), [(0, 1)]);
}

/// Batches of which only the first `noted` are below the synced point.
fn crashed_with_lag(noted: usize, batches: usize) -> SimDisk {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, noted);
    log.sync().unwrap();
    let earlier = sim.backup(0);
    fill(&mut log, batches - noted);
    log.sync().unwrap();
    sim.kill();
    sim.restore(&earlier, SYNCED).unwrap();
    sim
}

#[test]
fn rot_across_batches_costs_no_later_batch_wherever_the_synced_point_lags() {
    for (noted, first) in (1..5).flat_map(|noted| [(noted, 100), (noted, 180)]) {
        let sim = crashed_with_lag(noted, 8);
        flip(&sim, &file(0, "log"), first..320);
        let log = reopen_damaged(&sim);
        assert_eq!((log.end_offset(), unread(&log)), (at(8), vec![(1, 4)]), "{noted}, {first}");
    }
}

#[test]
fn damage_that_may_hide_records_past_the_synced_point_is_remembered_through_crashes() {
    for noted in [1, 3] {
        let sim = crashed_with_lag(noted, 4);
        flip(&sim, &file(0, "log"), 200..400);
        assert!(reopen_damaged(&sim).recovery().has_cut_damage(), "{noted}");
        sim.power_cut();
        assert!(open_data_dir(&sim).may_lack_synced_records(), "{noted}");
    }
}

#[test]
fn a_torn_tail_right_after_damage_is_cut() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 3);
    log.sync().unwrap();
    fill(&mut log, 14);
    flip(&sim, &file(0, "log"), [280]);
    for seed in 0..300 {
        let log = reopen_damaged(&sim.snapshot(seed));
        assert!(unread(&log) == [(2, 3)] && !log.recovery().has_cut_damage(), "seed {seed}");
    }
}

/// One segment of 200 batches, in five pages.
fn crashed_with_bad_sector(position: u64) -> SimDisk {
    let (sim, _, mut log) = new_log(0);
    log.set_options(Log::options()).unwrap();
    fill(&mut log, 200);
    log.sync().unwrap();
    sim.kill();
    sim.spoil_page(file(0, "log"), position).unwrap();
    sim
}

#[test]
fn a_bad_sector_in_the_recovery_range_costs_only_the_batches_that_touch_it() {
    for (position, lost) in [(0, (0, 41)), (5000, (40, 82)), (19_999, (163, 200))] {
        let sim = crashed_with_bad_sector(position);
        let before = sim.read(file(0, "log")).unwrap();
        let mut log = reopen_damaged(&sim);
        assert_eq!((log.end_offset(), unread(&log)), (at(200), vec![lost]));
        assert_eq!(sim.read(file(0, "log")).unwrap(), before, "the disk may yet give them");
        assert!(!log.check_unread().run().unwrap());
        fill(&mut log, 1);
        assert!(is_readable(&log, 200));
    }
}

#[test]
fn a_tail_that_the_disk_cannot_read_is_never_cut() {
    let sim = crashed_with_bad_sector(19_999);
    sim.remove(SYNCED).unwrap();
    let opened = options().keep_damage(true).open_in(&open_data_dir(&sim), NAME, 0);
    assert_eq!(opened.err().map(|error| error.kind()), Some(ErrorKind::Io));
    assert_eq!(sim.read(file(0, "log")).unwrap().len(), 20_000);
}

#[test]
fn a_state_in_a_bad_sector_is_worked_out_from_the_segments() {
    let sim = crashed_after([0; 15]);
    sim.spoil_page(STATE, 0).unwrap();
    assert_eq!(open_data_dir(&sim).log_id(NAME).unwrap(), Some([7; 16]));
    assert_eq!(reopen_damaged(&sim).end_offset(), at(15));
}

#[test]
fn records_that_were_deleted_stay_so_when_the_state_is_lost() {
    let (sim, _, mut log) = new_log(0);
    log.set_options(options().keep_damage(true)).unwrap();
    fill(&mut log, 25);
    for start in [4, 10, 13] {
        log.delete_before(at(start)).unwrap();
        let copy = sim.backup(0);
        copy.remove(STATE).unwrap();
        let log = reopen_damaged(&copy);
        assert_eq!((log.start_offset(), log.end_offset()), (at(start), at(25)));
    }
    log.reset_to(at(2)).unwrap();
    sim.power_cut();
    assert_eq!(reopen_damaged(&sim).start_offset(), at(2));
}

#[test]
fn a_lost_list_of_unread_ranges_has_the_whole_log_rescanned() {
    let sim = crashed_after([0; 25]);
    let damage = || flip(&sim, &file(10, "log"), [180]);
    damage();
    reopen_damaged(&sim).checkpoint().unwrap();
    flip(&sim, "/data/t-0/ottla.unread", 10..30);
    let mut log = reopen_damaged(&sim);
    log.commit(END);
    assert_eq!(log.stable_offset(), at(0));
    log.rescan(0).unwrap();
    assert_eq!(unread(&log), [(11, 12)]);
}

#[test]
fn a_healed_batch_of_an_open_transaction_is_not_read_as_committed_before_the_rescan() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 1);
    let builder = BatchBuilder::new(Compression::None).producer(ProducerId::new(1), 0, 0);
    let mut builder = builder.transactional();
    builder.push(0, None, Some(b"v"), &[]);
    append(&mut log, &builder.finish().unwrap()).unwrap();
    fill(&mut log, 1);
    log.sync().unwrap();
    sim.kill();
    let damage = || flip(&sim, &file(0, "log"), [165]);
    damage();
    let mut log = reopen_damaged(&sim);
    log.commit(END);
    damage();

    let is_served = |log: &Log, offset| {
        let (from, bound) = (at(offset), log.stable_offset());
        let read = log.read_from(from, bound).unwrap().region(usize::MAX, true, Blocking::Allowed);
        let search = log.search_aborts(from, bound);
        read.unwrap().is_some_and(|region| search.within(&region, Blocking::Allowed).is_ok())
    };
    assert!(!is_served(&log, 1));
    log.rescan(0).unwrap();
    assert!(is_served(&log, 0) && !is_served(&log, 1));
}

#[test]
fn a_batch_within_a_damaged_record_is_not_taken_for_the_next() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 3);
    let inner = bytes(&region(&log, 2, Blocking::Allowed).unwrap()).unwrap();
    log.truncate_from(at(0)).unwrap();
    let mut outer = BatchBuilder::new(Compression::None);
    outer.push(0, None, Some(&inner), &[]);
    append(&mut log, &outer.finish().unwrap()).unwrap();
    fill(&mut log, 4);
    log.sync().unwrap();
    sim.kill();
    flip(&sim, &file(0, "log"), 0..20);
    assert_eq!(unread(&reopen_damaged(&sim)), [(0, 1)]);
}

#[test]
fn epochs_that_damage_hides_are_in_doubt_until_a_rescan() {
    let sim = crashed_after([1, 1, 1, 3, 5, 5, 5]);
    let damage = || flip(&sim, &file(0, "log"), 200..500);
    damage();
    let mut log = reopen_damaged(&sim);
    let in_doubt = |log: &Log| {
        [(1, 2), (1, 3), (3, 4), (5, 5)]
            .map(|(epoch, end)| log.is_epoch_in_doubt(LeaderEpoch::new(epoch), at(end)))
    };
    assert_eq!(in_doubt(&log), [false, true, true, false]);
    damage();
    assert!(log.check_unread().run().unwrap());
    log.rescan(0).unwrap();
    assert_eq!(in_doubt(&log), [false; 4]);
    assert_eq!(log.end_of_epoch(LeaderEpoch::new(3)), (LeaderEpoch::new(3), at(4)));
}

#[test]
fn a_marker_that_was_not_read_lets_no_aborted_record_pass_for_committed() {
    let (sim, _, mut log) = new_log(0);
    let producer = ProducerId::new(1);
    fill(&mut log, 1);
    let mut marker_at = 0;
    for (sequence, decision) in [(0, Decision::Abort), (1, Decision::Commit)] {
        let builder = BatchBuilder::new(Compression::None).producer(producer, 0, sequence);
        let mut builder = builder.transactional();
        builder.push(0, None, Some(b"v"), &[]);
        append(&mut log, &builder.finish().unwrap()).unwrap();
        marker_at = if sequence == 0 { log.size_bytes() } else { marker_at };
        append(&mut log, &Marker::new(decision, 0).to_batch(producer, 0, 0)).unwrap();
    }
    log.sync().unwrap();
    sim.kill();
    let damage = || flip(&sim, &file(0, "log"), [marker_at + 65]);
    damage();
    let mut log = reopen_damaged(&sim);
    log.commit(END);
    assert_eq!(log.stable_offset(), at(1));

    damage();
    log.rescan(0).unwrap();
    assert_eq!(log.stable_offset(), at(5));
    let read = region(&log, 0, Blocking::Allowed).unwrap();
    let aborted = log.search_aborts(at(0), END).within(&read, Blocking::Allowed).unwrap();
    assert_eq!(aborted.len(), 1);
}

#[test]
fn a_rescan_learns_the_producers_of_the_healed_batches() {
    let (sim, _, mut log) = new_log(0);
    append(&mut log, &stamped(1, 0, 0)).unwrap();
    fill(&mut log, 12);
    log.sync().unwrap();
    sim.kill();
    flip(&sim, &file(0, "log"), [80]);
    let mut log = reopen_damaged(&sim);
    flip(&sim, &file(0, "log"), [80]);
    log.rescan(0).unwrap();
    assert!(append(&mut log, &stamped(1, 0, 0)).unwrap().is_duplicate());
}

#[test]
fn a_truncation_into_an_unread_range_removes_all_of_it() {
    let sim = crashed_after([0; 8]);
    flip(&sim, &file(0, "log"), 200..500);
    let mut log = reopen_damaged(&sim);
    log.truncate_from(at(4)).unwrap();
    assert_eq!((log.end_offset(), unread(&log)), (at(2), vec![]));
}

#[test]
fn one_flipped_bit_in_the_state_is_corrected() {
    let stopped = crashed_after([0; 15]);
    reopen(&stopped).unwrap().checkpoint().unwrap();
    let sound = stopped.read(STATE).unwrap();
    for position in 0..sound.len() as u64 {
        let sim = stopped.backup(0);
        flip(&sim, STATE, [position]);
        assert_eq!(reopen(&sim).unwrap().recovery().scanned_bytes(), 0);
        assert_eq!(sim.read(STATE).unwrap(), sound);
    }
}

#[test]
fn a_lost_state_is_worked_out_from_the_segments() {
    let (sim, _, mut log) = new_log(0);
    append(&mut log, &stamped(1, 0, 0)).unwrap();
    fill(&mut log, 14);
    append_in(&mut log, &plain(0), LeaderEpoch::new(4), 0).unwrap();
    fill(&mut log, 9);
    log.delete_before(at(10)).unwrap();
    sim.kill();
    flip(&sim, STATE, 0..40);

    assert_eq!(open_data_dir(&sim).log_id(NAME).unwrap(), Some([7; 16]));
    let mut log = reopen_damaged(&sim);
    assert_eq!((log.start_offset(), log.end_offset(), unread(&log)), (at(10), at(25), vec![]));
    assert_eq!(log.end_of_epoch(LeaderEpoch::ZERO), (LeaderEpoch::ZERO, at(15)));
    assert!(append(&mut log, &stamped(1, 0, 0)).unwrap().is_duplicate());
    log.checkpoint().unwrap();
    sim.power_cut();
    assert_eq!(reopen(&sim).unwrap().id(), [7; 16]);
}

#[test]
fn a_lost_state_is_worked_out_from_compacted_segments_too() {
    let (sim, data_dir, mut log) = new_log(0);
    let compacted = options().compaction(Some(CompactionPolicy::default())).keep_damage(true);
    log.set_options(compacted.clone()).unwrap();
    for number in 0..60_u8 {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, Some(&[if number % 7 == 0 { number } else { 0 }]), Some(b"v"), &[]);
        append(&mut log, &builder.finish().unwrap()).unwrap();
    }
    let mut round = log.begin_compaction(END, 0, 1 << 16).unwrap();
    while !round.is_done() {
        round.step().unwrap();
        log.swap_in(&mut round);
    }
    log.checkpoint().unwrap();
    let offsets = |log: &Log| {
        Vec::from_iter(log.iter_from(at(0)).unwrap().map(|entry| entry.unwrap().offset()))
    };
    let before = offsets(&log);
    assert!(before.len() < 30);
    drop((round, log));
    sim.remove(STATE).unwrap();

    let log = compacted.open_in(&data_dir, NAME, 0).unwrap();
    assert_eq!((offsets(&log), unread(&log)), (before, vec![]));
    assert!(is_readable(&log, 7));
}
