//! Damage to synced data is reported, and damage to a cache is repaired.

use ottla_storage::{Blocking, ErrorKind, LeaderEpoch};

use crate::fixtures::*;

#[test]
fn any_flipped_byte_in_synced_data_is_reported_and_not_cut() {
    let (sim, _, mut log) = new_log(0);
    append_in(&mut log, &plain(0), LeaderEpoch::new(2), 0).unwrap();
    fill(&mut log, 14);
    log.sync().unwrap();
    for (base, position) in (0..BATCH_BYTES).flat_map(|i| [(0, 200 + i), (10, 200 + i)]) {
        sim.kill();
        sim.flip_byte(file(base, "log"), position).unwrap();
        let error = reopen(&sim).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged, "byte {position}: {error}");
        assert!(error.to_string().contains(&file(base, "log")), "{error}");
        sim.flip_byte(file(base, "log"), position).unwrap();
    }
    assert_eq!(reopen(&sim).unwrap().end_offset(), at(15));
}

#[test]
fn damage_is_reported_with_its_file_and_place() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 3);
    log.sync().unwrap();
    sim.kill();
    sim.flip_byte(file(0, "log"), 280).unwrap();
    let message = reopen(&sim).unwrap_err().to_string();
    assert!(message.contains("at byte 200, where offset 2 belongs"), "{message}");
    assert!(message.contains(&file(0, "log")), "{message}");
}

#[test]
fn flaw_past_the_synced_point_is_a_torn_tail() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 3);
    log.sync().unwrap();
    fill(&mut log, 10);
    sim.kill();
    sim.flip_byte(file(0, "log"), 380).unwrap();
    let log = reopen(&sim).unwrap();
    assert_eq!((log.end_offset(), log.recovery().truncated_bytes()), (at(3), 10 * BATCH_BYTES));
}

#[test]
fn reader_reports_damage_below_the_checkpoint() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 3);
    log.checkpoint().unwrap();
    sim.flip_byte(file(0, "log"), 180).unwrap();
    let read: Vec<_> =
        log.iter_from(at(0)).unwrap().map(|e| e.map(drop).map_err(|e| e.kind())).collect();
    assert_eq!(read, [Ok(()), Err(ErrorKind::Damaged)]);
}

#[test]
fn damaged_state_is_reported() {
    let (sim, _, _log) = new_log(0);
    sim.kill();
    flip(&sim, "/data/t-0/ottla.state", [10, 11]);
    assert_eq!(reopen(&sim).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn damaged_index_is_rebuilt_and_stored_again() {
    for (base, extension) in [(0, "index"), (0, "timeindex"), (20, "index"), (20, "timeindex")] {
        let (sim, _, mut log) = new_log(0);
        fill(&mut log, 28);
        log.checkpoint().unwrap();
        sim.kill();
        sim.flip_byte(file(base, extension), 6).unwrap();

        for needs_repair in [true, false] {
            let mut log = reopen(&sim).unwrap();
            let found = log.search_time(base + 3, END).run().unwrap().unwrap();
            assert_eq!(found.offset(), at(base + 3));
            assert_eq!(region(&log, base + 3, Blocking::Allowed).unwrap().position(), 300);
            let repair = log.begin_checkpoint();
            assert_eq!(repair.is_some(), needs_repair);
            repair.into_iter().for_each(|job| log.finish(job.run().unwrap()));
            sim.power_cut();
        }
    }
}

#[test]
fn recovery_reads_only_past_the_checkpoint_and_opens_no_sealed_segment() {
    let cost = |segments: usize| {
        let (sim, _, mut log) = new_log(0);
        fill(&mut log, segments * 10 + 5);
        log.checkpoint().unwrap();
        fill(&mut log, 2);
        sim.kill();
        let before = sim.operations();
        assert_eq!(reopen(&sim).unwrap().recovery().scanned_bytes(), 2 * BATCH_BYTES);
        sim.operations() - before
    };
    assert_eq!(cost(21) - cost(1), 20, "one look at each segment's length");
}
