//! Which segments retention takes, and what it must leave.

use ottla_storage::{AppendError, Blocking, Entry, ErrorKind, Log};

use super::finish_removal;
use crate::fixtures::*;

fn retain(log: &mut Log, bound: i64, now_ms: i64) -> i64 {
    log.apply_retention(at(bound), now_ms);
    finish_removal(log).unwrap();
    log.start_offset().get()
}

#[test]
fn a_segment_expires_by_its_newest_record() {
    let (_, _, mut log) = new_log(0);
    log.set_options(options().retention_ms(Some(100))).unwrap();
    fill(&mut log, 25);
    assert_eq!(retain(&mut log, 25, 109), 0);
    assert_eq!(retain(&mut log, 25, 110), 10);
    assert_eq!(retain(&mut log, 25, 124), 20);
    assert_eq!(log.read_from(at(19), END).unwrap_err().valid_range(), Some(at(20)..at(25)));
}

#[test]
fn a_segment_without_times_expires_by_its_last_append() {
    let (sim, _, mut log) = new_log(0);
    append_at(&mut log, &super::keyed(-1, &[("k", None)]), 500).unwrap();
    log.checkpoint().unwrap();
    sim.power_cut();
    let mut log = reopen(&sim).unwrap();
    log.set_options(options().retention_ms(Some(100))).unwrap();
    assert_eq!((retain(&mut log, 1, 600), retain(&mut log, 1, 601)), (0, 1));
}

#[test]
fn retention_by_size_never_leaves_less_than_the_limit() {
    let (_, _, mut log) = new_log(0);
    fill(&mut log, 35);
    for (limit, start) in [(2501, 0), (2500, 10), (501, 20), (1, 30), (0, 35)] {
        log.set_options(options().retention_bytes(Some(limit))).unwrap();
        assert_eq!(retain(&mut log, 35, 0), start, "with a limit of {limit}");
        assert_eq!(log.size_bytes(), (35 - start as u64) * BATCH_BYTES);
    }
}

#[test]
fn retention_spares_what_is_not_committed() {
    let (_, _, mut log) = new_log(0);
    log.set_options(options().retention_ms(Some(0))).unwrap();
    fill(&mut log, 25);
    assert_eq!((retain(&mut log, 19, 1000), retain(&mut log, 24, 1000)), (10, 20));
}

#[test]
fn offsets_and_producers_go_on_after_everything_has_expired() {
    for seed in 0..20 {
        let (sim, data_dir, mut log) = new_log(seed);
        let free = data_dir.free_bytes().unwrap();
        log.set_options(options().retention_ms(Some(0))).unwrap();
        fill(&mut log, 24);
        append(&mut log, &stamped(1, 0, 0)).unwrap();
        assert_eq!((retain(&mut log, 25, 1000), log.size_bytes()), (25, 0));
        assert!(free - data_dir.free_bytes().unwrap() < 3 * BATCH_BYTES);

        sim.power_cut();
        let mut log = reopen(&sim).unwrap();
        assert_eq!(log.start_offset()..log.end_offset(), at(25)..at(25));
        assert!(append(&mut log, &stamped(1, 0, 0)).unwrap().is_duplicate());
        assert_eq!(append(&mut log, &stamped(1, 0, 1)).unwrap().offsets(), at(25)..at(26));
    }
}

#[test]
fn a_deletion_that_a_crash_cut_short_is_finished() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 5);
    log.advance_start(END);
    log.checkpoint().unwrap();
    let roll = log.begin_removal().unwrap();
    log.finish(roll.run().unwrap());
    sim.kill();
    let mut log = reopen(&sim).unwrap();
    finish_removal(&mut log).unwrap();
    assert_eq!((log.start_offset(), log.size_bytes()), (at(5), 0));
}

#[test]
fn a_region_outlives_its_expired_segment() {
    let (_, _, mut log) = new_log(0);
    fill(&mut log, 15);
    let held = region(&log, 0, Blocking::Allowed).unwrap();
    let before = bytes(&held).unwrap();
    log.delete_before(at(15)).unwrap();
    fill(&mut log, 15);
    assert_eq!(bytes(&held).unwrap(), before);
}

#[test]
fn an_append_rolls_a_segment_that_is_too_old() {
    // By the batches' timestamps, or by their arrival if they have none.
    let segments_after = |jitter_ms, wait_ms: i64, is_dated: bool| {
        let (sim, _, mut log) = new_log(0);
        log.set_options(options().segment_age(1000, jitter_ms)).unwrap();
        for n in 0..40 {
            let (timestamp, now_ms) = if is_dated { (n * wait_ms, 0) } else { (-1, n * wait_ms) };
            append_at(&mut log, &super::keyed(timestamp, &[("k", None)]), now_ms).unwrap();
        }
        sim.list(log.path()).unwrap().iter().filter(|name| name.ends_with(".log")).count()
    };
    for is_dated in [true, false] {
        assert_eq!([1000, 1001].map(|wait_ms| segments_after(0, wait_ms, is_dated)), [20, 40]);
        assert!((21..40).contains(&segments_after(1000, 600, is_dated)));
    }
}

#[test]
fn records_are_deleted_on_a_disk_with_no_byte_free_at_any_power_cut() {
    for start in [5, 10, 23, 35] {
        for operation in 0.. {
            let (sim, data_dir, mut log) = new_log(operation);
            sim.set_capacity(1 << 20);
            fill(&mut log, 12);
            log.checkpoint().unwrap();
            fill(&mut log, 23);
            log.sync().unwrap();
            sim.set_capacity((1 << 20) - data_dir.free_bytes().unwrap());
            let refused = append(&mut log, &plain(0));
            assert!(matches!(refused, Err(AppendError::Storage(e)) if e.kind() == ErrorKind::Full));

            sim.cut_power_at(sim.operations() + operation);
            let is_done = log.delete_before(at(start)).is_ok();
            sim.power_cut();
            let mut log = reopen(&sim).unwrap();
            let kept = log.start_offset().get();
            assert!(kept == start || (kept == 0 && !is_done), "{kept} at {operation}");
            let entries = log.iter_from(at(kept)).unwrap();
            assert!(entries.map(|entry| i64::from(entry.unwrap().value()[0])).eq(kept..35));
            if is_done {
                assert_eq!(log.append([Entry::new("room")]).is_ok(), start >= 10);
                break;
            }
            assert!(operation < 200, "the deletion never succeeds");
        }
    }
}

#[test]
fn a_start_within_a_segment_survives_a_power_cut() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 5);
    log.checkpoint().unwrap();
    log.advance_start(at(3));
    super::finish_removal(&mut log).unwrap();
    sim.power_cut();
    assert_eq!(reopen(&sim).unwrap().start_offset(), at(3));
}
