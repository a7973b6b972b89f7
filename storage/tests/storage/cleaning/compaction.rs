//! When compaction runs, and the cases that its workload seldom or never meets.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use ottla_record::{Batch, BatchBuilder, Compression};
use ottla_storage::{Blocking, CompactionPolicy, ErrorKind, Log, LogOptions, ProducerId, SimDisk};

use super::history::History;
use super::{Seen, compact, consume, fetch, finish_removal, finish_round, keyed, roll_if_overdue};
use crate::fixtures::*;

const ROOMY: usize = 1 << 20;

fn eager() -> CompactionPolicy {
    CompactionPolicy::default().min_dirty_ratio(0.0).max_lag_ms(0)
}

fn compacted(options: LogOptions, policy: CompactionPolicy) -> (SimDisk, Log) {
    let (sim, _, mut log) = new_log(0);
    log.set_options(options.compaction(Some(policy))).unwrap();
    (sim, log)
}

fn put(log: &mut Log, now_ms: i64, records: &[(&str, Option<&str>)]) {
    append_at(log, &keyed(now_ms, records), now_ms).unwrap();
}

/// Compacts all that it may at that time, and lists the offsets that are left.
fn survivors(log: &mut Log, now_ms: i64) -> Vec<i64> {
    roll_if_overdue(log, now_ms).unwrap();
    compact(log, END, now_ms, ROOMY).unwrap();
    consume(log, log.start_offset()).unwrap().iter().map(|seen| seen.offset.get()).collect()
}

#[test]
fn a_tombstone_lasts_from_its_first_round_even_across_a_restart() {
    let policy = eager().tombstone_retention_ms(100);
    let (sim, mut log) = compacted(options(), policy);
    put(&mut log, 0, &[("a", Some("1")), ("b", Some("1")), ("a", None)]);
    assert_eq!(survivors(&mut log, 5000), [1, 2]);

    sim.power_cut();
    let mut log = reopen(&sim).unwrap();
    log.set_options(options().compaction(Some(policy))).unwrap();
    assert_eq!(survivors(&mut log, 5099), [1, 2]);
    assert_eq!(survivors(&mut log, 5100), [1]);
    assert_eq!(log.compaction_due(END, 9000), None);
}

#[test]
fn a_reader_gets_to_the_end_of_a_log_of_which_nothing_is_left() {
    let (_, mut log) = compacted(options(), eager().tombstone_retention_ms(0));
    put(&mut log, 0, &[("a", Some("1")), ("a", None)]);
    assert_eq!(survivors(&mut log, 1), []);
    assert_eq!(log.start_offset()..log.end_offset(), at(0)..at(2));
    assert_eq!(log.search_max_time(END).run().unwrap(), None);
}

#[test]
fn a_round_waits_for_the_dirty_ratio() {
    let policy = CompactionPolicy::default().min_dirty_ratio(0.4);
    let (_, mut log) = compacted(options().segment_bytes(100), policy);
    let mut due = Vec::new();
    for key in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        put(&mut log, 0, &[(key, Some("1"))]);
        due.push(log.compaction_due(END, 0));
        compact(&mut log, END, 0, ROOMY).unwrap();
    }
    assert_eq!(due, [None, Some(1.0), Some(0.5), None, Some(0.5), None, None, Some(3.0 / 7.0)]);
}

#[test]
fn a_record_is_left_alone_for_the_least_lag_and_no_longer_than_the_greatest() {
    let policy = CompactionPolicy::default().min_dirty_ratio(1.0).min_lag_ms(50).max_lag_ms(100);
    let (_, mut log) = compacted(options(), policy);
    put(&mut log, 0, &[("a", Some("1")), ("a", Some("2"))]);
    assert_eq!(survivors(&mut log, 100), [0, 1]);
    assert_eq!(survivors(&mut log, 101), [1]);

    put(&mut log, 200, &[("b", Some("1"))]);
    put(&mut log, 290, &[("a", Some("3"))]);
    assert_eq!(survivors(&mut log, 339), [1, 2, 3]);
    assert_eq!(survivors(&mut log, 340), [2, 3]);
}

#[test]
fn a_record_that_is_not_committed_makes_none_go() {
    let (_, mut log) = compacted(options().segment_bytes(100), eager());
    for value in ["1", "2", "3"] {
        put(&mut log, 0, &[("a", Some(value))]);
    }
    compact(&mut log, at(1), 1, ROOMY).unwrap();
    log.truncate_from(at(1)).unwrap();
    assert_eq!(survivors(&mut log, 1), [0]);
    assert_eq!(log.truncate_from(at(0)).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn keys_that_do_not_fit_the_table_take_more_rounds() {
    let (_, mut log) = compacted(options().segment_bytes(1 << 20), eager());
    let keys: Vec<_> = (0..600).map(|n| (n % 300).to_string()).collect();
    put(&mut log, 0, &keys.iter().map(|key| (&key[..], Some("v"))).collect::<Vec<_>>());
    roll_if_overdue(&mut log, 1).unwrap();
    assert_eq!(compact(&mut log, END, 1, 24 * 80).unwrap(), 600_usize.div_ceil(70));
    assert!(survivors(&mut log, 1).into_iter().eq(300..600));
}

#[test]
fn a_segment_of_many_steps_is_compacted_and_small_ones_are_merged() {
    let (_, mut log) = compacted(options().segment_bytes(3 << 20), eager());
    let value = "v".repeat(100_000);
    for n in 0..80 {
        put(&mut log, 0, &[(&(n % 7).to_string(), Some(&value))]);
    }
    assert!(survivors(&mut log, 1).into_iter().eq(73..80));
    put(&mut log, 1, &[("new", Some("v"))]);
    survivors(&mut log, 2);
    let whole = region(&log, 0, Blocking::Allowed).unwrap();
    assert_eq!(whole.len() as u64, log.size_bytes());
}

/// Ten batches to a segment. Only the first three of each of the first two segments stay, and the
/// last.
fn with_gaps_at_the_ends_of_segments() -> (SimDisk, Log) {
    let (sim, mut log) = compacted(options().segment_bytes(800), eager());
    for n in 0..50 {
        let key = if n < 20 && n % 10 < 3 { format!("{n:02}") } else { "xx".to_owned() };
        put(&mut log, 0, &[(&key, Some("1234567890"))]);
    }
    (sim, log)
}

#[test]
fn no_segment_ends_with_an_empty_batch_and_a_read_goes_on_in_the_next() {
    let (sim, mut log) = with_gaps_at_the_ends_of_segments();
    let kept = [0, 1, 2, 10, 11, 12, 49];
    assert_eq!(survivors(&mut log, 1), kept);
    assert_eq!(log.size_bytes(), 7 * 80);
    sim.power_cut();
    let log = reopen(&sim).unwrap();
    for from in 0..50 {
        let expected = Vec::from_iter(kept.into_iter().filter(|&it| it >= from).map(at));
        let seen = consume(&log, at(from)).unwrap();
        assert_eq!(Vec::from_iter(seen.iter().map(|it| it.offset)), expected);
        let entries = log.iter_from(at(from)).unwrap().map(|entry| entry.unwrap().offset());
        assert_eq!(Vec::from_iter(entries), expected);
    }
}

#[test]
fn a_log_is_not_cut_back_to_end_in_a_gap() {
    let (_, mut log) = with_gaps_at_the_ends_of_segments();
    let mut round = log.begin_compaction(END, 1, ROOMY).unwrap();
    while log.compacted_offset() == at(0) {
        round.step().unwrap();
        log.swap_in(&mut round);
    }
    drop(round);
    assert_eq!(log.compacted_offset(), at(10));
    assert_eq!(log.truncate_from(at(10)).unwrap_err().kind(), ErrorKind::InvalidInput);
    log.truncate_from(at(11)).unwrap();
}

#[test]
fn a_producers_last_batch_keeps_its_header() {
    let (_, mut log) = compacted(options(), eager());
    for sequence in 0..2 {
        let mut builder =
            BatchBuilder::new(Compression::Gzip).producer(ProducerId::new(7), 0, sequence);
        builder.push(0, Some(b"a"), Some(b"old"), &[]);
        append(&mut log, &builder.finish().unwrap()).unwrap();
    }
    put(&mut log, 0, &[("a", Some("new"))]);
    assert_eq!(survivors(&mut log, 1), [2]);

    let bytes = bytes(&region(&log, 0, Blocking::Allowed).unwrap()).unwrap();
    let first = Batch::parse(&bytes).unwrap();
    let stamp = first.header().producer().expect("the producer's batch comes first");
    assert_eq!((first.header().record_count(), stamp.last_sequence()), (0, 1));
}

#[test]
fn damage_stops_a_round_and_is_not_copied_under_a_new_checksum() {
    let (sim, mut log) = compacted(options(), eager());
    put(&mut log, 0, &[("a", Some("1")), ("b", Some("1")), ("a", Some("2"))]);
    roll_if_overdue(&mut log, 1).unwrap();
    let second_value = 61 + 9 + 7;
    let flip = || sim.flip_byte(file(0, "log"), second_value).unwrap();
    flip();
    assert_eq!(compact(&mut log, END, 1, ROOMY).unwrap_err().kind(), ErrorKind::Damaged);
    flip();
    assert_eq!(survivors(&mut log, 1), [1, 2]);
}

#[test]
fn readers_on_threads_race_the_cleaner() {
    const RECORDS: i64 = 1500;
    let record = |n: i64| Seen {
        offset: at(n),
        time_ms: 0,
        key: vec![(n % 23) as u8],
        value: Some(n.to_string().into()),
    };
    let history = History((0..RECORDS).map(record).collect());
    let data_dir = tempfile::tempdir().unwrap();
    let options = options().segment_bytes(3000).compaction(Some(eager()));
    let (log, is_done) =
        (Mutex::new(options.open(data_dir.path()).unwrap()), AtomicBool::new(false));
    let locked = || log.lock().unwrap();

    let read_all = || {
        let mut from = at(0);
        while from < locked().end_offset() {
            let read = locked().read_from(from, END).unwrap();
            match fetch(&read, from) {
                Ok((seen, next)) => {
                    history.check_fetched(&seen, from..next, locked().end_offset(), 0);
                    from = next;
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Deleted, "{error}"),
            }
        }
    };
    let write_and_clean = || {
        for Seen { offset, key, value, .. } in &history.0 {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(0, Some(key), value.as_deref(), &[]);
            append(&mut locked(), &builder.finish().unwrap()).unwrap();
            let Some(mut round) = locked().begin_compaction(*offset, 0, ROOMY) else { continue };
            while !round.is_done() {
                round.step().unwrap();
                locked().swap_in(&mut round);
                let Some(job) = locked().begin_removal() else { continue };
                let done = job.run().unwrap();
                locked().finish(done);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    read_all();
                }
            });
        }
        let outcome = scope.spawn(write_and_clean).join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    finish_removal(&mut locked()).unwrap();
    assert!(history.check(&locked(), END, 0).unwrap().len() < 100);
}

#[test]
fn a_tombstone_is_timed_from_the_round_that_has_room_for_its_key() {
    let (_, mut log) = compacted(options(), eager().tombstone_retention_ms(100));
    put(&mut log, 0, &[("a", Some("1")), ("b", Some("1")), ("c", Some("1")), ("c", None)]);
    roll_if_overdue(&mut log, 1).unwrap();
    let cramped = log.begin_compaction(END, 1, 1).unwrap();
    finish_round(&mut log, cramped).unwrap();
    assert_eq!(survivors(&mut log, 50), [0, 1, 3]);
    assert_eq!(survivors(&mut log, 149), [0, 1, 3]);
    assert_eq!(survivors(&mut log, 150), [0, 1]);
}
