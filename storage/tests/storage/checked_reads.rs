//! No region or search gives out what a flipped bit has altered.

use ottla_record::{BatchBuilder, Compression, Decision, Marker};
use ottla_storage::{
    Blocking, CompactionPolicy, Error, ErrorKind, LeaderEpoch, Log, ProducerId, SimDisk,
};

use crate::fixtures::*;

const VALUE: u64 = 80;

fn read(log: &Log, offset: i64, bound: i64) -> Result<Vec<u8>, Error> {
    let region =
        log.read_from(at(offset), at(bound))?.region(usize::MAX, true, Blocking::Allowed)?;
    bytes(&region.expect("there is a batch below the bound"))
}

fn assert_damaged<T>(outcome: Result<T, Error>) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Damaged));
}

/// A log of 25 batches, whose first segment is closed.
fn checkpointed() -> (SimDisk, ottla_storage::Folder, Log) {
    let (sim, data_dir, mut log) = new_log(0);
    fill(&mut log, 25);
    log.checkpoint().unwrap();
    (sim, data_dir, log)
}

#[test]
fn whichever_bit_flips_the_batches_before_it_are_served_and_that_one_is_not() {
    let (sim, _, mut log) = new_log(0);
    for epoch in 0..11 {
        append_in(&mut log, &plain(epoch), LeaderEpoch::new(4 * i32::from(epoch / 3)), 0).unwrap();
    }
    log.checkpoint().unwrap();
    let truth = read(&log, 0, 10).unwrap();
    // The first, one that is indexed, one that is not, and the last.
    for batch in [0, 4, 5, 9] {
        let start = batch as u64 * BATCH_BYTES;
        for (position, bit) in (0..BATCH_BYTES * 8).map(|n| (start + n / 8, (n % 8) as u8)) {
            sim.drop_caches();
            sim.flip_bit(file(0, "log"), position, bit).unwrap();
            for bound in [batch + 1, 10] {
                if batch > 0 {
                    assert_eq!(read(&log, 0, bound).unwrap(), truth[..start as usize]);
                }
                assert_damaged(read(&log, batch, bound));
            }
            sim.drop_caches();
            sim.flip_bit(file(0, "log"), position, bit).unwrap();
        }
    }
}

/// One segment, in which batches of two records are left at offsets 8, 24, 40 and 56.
fn compacted() -> SimDisk {
    let (sim, _, mut log) = new_log(0);
    let policy = CompactionPolicy::default().max_lag_ms(0);
    log.set_options(options().segment_bytes(1 << 20).compaction(Some(policy))).unwrap();
    for n in 0..29_u8 {
        let mut builder = BatchBuilder::new(Compression::None);
        let group = n.saturating_add(3) / 8;
        (0..2).for_each(|key| builder.push(n.into(), Some(&[group, key]), Some(b"v"), &[]));
        append(&mut log, &builder.finish().unwrap()).unwrap();
    }
    let roll = log.begin_overdue_roll(1).unwrap();
    log.finish(roll.run().unwrap());
    let mut round = log.begin_compaction(END, 1, 1 << 20).unwrap();
    while !round.is_done() {
        round.step().unwrap();
        log.swap_in(&mut round);
    }
    log.checkpoint().unwrap();
    sim.kill();
    sim
}

#[test]
fn whichever_bit_flips_among_gaps_no_batch_is_moved_or_passed_over() {
    let sim = compacted();
    let entries = |log: &Log, from| log.iter_from(at(from))?.collect::<Result<Vec<_>, _>>();
    let search = |log: &Log, time| log.search_time(time, END).run();
    let starts = [0, 9, 10, 24, 25, 26, 41];
    let log = reopen(&sim).unwrap();
    let truths = starts.map(|from| {
        (
            read(&log, from, 58).unwrap(),
            entries(&log, from).unwrap(),
            search(&log, from / 2).unwrap(),
        )
    });
    let offsets = Vec::from_iter(truths[0].1.iter().map(|entry| entry.offset().get()));
    assert_eq!(offsets, [8, 9, 24, 25, 40, 41, 56, 57]);
    let size = truths[0].0.len() as u64;
    drop(log);

    for (position, bit) in (0..size * 8).map(|n| (n / 8, (n % 8) as u8)) {
        let flip = || {
            sim.drop_caches();
            sim.flip_bit(file(0, "log"), position, bit).unwrap();
        };
        // The digests of offsets are made on first use, and must show damage from before and after.
        for was_read_before in [false, true] {
            let log = reopen(&sim).unwrap();
            if was_read_before {
                read(&log, 0, 58).unwrap();
            }
            flip();
            for (from, (true_bytes, true_entries, true_match)) in starts.into_iter().zip(&truths) {
                let place = format!("byte {position}, bit {bit}, from {from}");
                match read(&log, from, 58) {
                    Ok(bytes) => assert!(true_bytes.starts_with(&bytes), "{place}"),
                    failed => assert_damaged(failed),
                }
                match entries(&log, from) {
                    Ok(entries) => assert_eq!(&entries, true_entries, "{place}"),
                    failed => assert_damaged(failed),
                }
                match search(&log, from / 2) {
                    Ok(found) => assert_eq!(&found, true_match, "{place}"),
                    failed => assert_damaged(failed),
                }
            }
            flip();
        }
    }
}

#[test]
fn a_checked_range_is_not_read_again_while_it_is_cached() {
    let (sim, _, log) = checkpointed();
    let cost = || {
        let before = sim.operations();
        region(&log, 0, Blocking::Allowed).unwrap();
        sim.operations() - before
    };
    let first = cost();
    assert_eq!(cost(), 1, "only the first header is looked up");
    assert!(first > 1);
}

#[test]
fn a_large_check_is_left_to_a_thread_that_may_block() {
    for (batches, value_bytes) in [(1, 20_000), (200, 32)] {
        let (_, _, mut log) = new_log(0);
        log.set_options(options().segment_bytes(1 << 20)).unwrap();
        for _ in 0..batches {
            log.append([ottla_storage::Entry::new(vec![0; value_bytes])]).unwrap();
        }
        let truncated_end = log.end_offset();
        fill(&mut log, 1);
        log.truncate_from(truncated_end).unwrap();
        assert!(region(&log, 0, Blocking::Refused).unwrap_err().would_block());
        region(&log, 0, Blocking::Allowed).unwrap();
        region(&log, 0, Blocking::Refused).unwrap();
    }
}

#[test]
fn pages_that_a_search_or_an_append_brought_back_are_checked_again() {
    let search = |log: &mut Log| assert!(log.search_time(24, END).run().unwrap().is_some());
    let append = |log: &mut Log| fill(log, 1);
    for bring_back in [search as fn(&mut Log), append] {
        let (sim, _, mut log) = checkpointed();
        read(&log, 20, 25).unwrap();
        sim.drop_caches();
        sim.flip_bit(file(20, "log"), VALUE, 0).unwrap();
        bring_back(&mut log);
        assert_damaged(region(&log, 20, Blocking::Refused));
    }
}

#[test]
fn a_region_that_left_the_cache_while_it_waited_is_checked_again() {
    let (sim, _, log) = checkpointed();
    let region = region(&log, 0, Blocking::Allowed).unwrap();
    sim.drop_caches();
    region.check_if_evicted(0).unwrap();
    sim.flip_bit(file(0, "log"), 3 * BATCH_BYTES + VALUE, 0).unwrap();
    sim.drop_caches();
    assert_damaged(region.check_if_evicted(0));
    sim.drop_caches();
    assert_damaged(bytes(&region));
}

#[test]
fn a_damaged_index_of_aborts_is_rebuilt_and_a_mapped_one_is_checked_again() {
    let (sim, data_dir, mut log) = new_log(0);
    let producer = ProducerId::new(7);
    let mut builder = BatchBuilder::new(Compression::None).producer(producer, 0, 0).transactional();
    builder.push(0, None, Some(b"v"), &[]);
    append(&mut log, &builder.finish().unwrap()).unwrap();
    append(&mut log, &Marker::new(Decision::Abort, 0).to_batch(producer, 0, 0)).unwrap();
    fill(&mut log, 10);
    log.checkpoint().unwrap();
    let aborted = |log: &Log| {
        let region = region(log, 0, Blocking::Allowed).unwrap();
        let found = log.search_aborts(at(0), END).within(&region, Blocking::Allowed).unwrap();
        Vec::from_iter(found.iter().map(|abort| abort.producer()))
    };
    assert_eq!(aborted(&log), [producer]);
    const LAST_BYTE_OF_PRODUCER: u64 = 9;
    sim.flip_byte(file(0, "txnindex"), LAST_BYTE_OF_PRODUCER).unwrap();
    data_dir.expire_checks();
    assert_eq!(aborted(&log), [producer]);
    assert!(log.begin_checkpoint().is_some(), "the rebuilt index is to be stored");
}
