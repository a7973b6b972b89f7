//! What a reader of committed records sees, through crashes, cuts and compaction.

use std::collections::{BTreeMap, BTreeSet};

use ottla_record::{Batch, BatchBuilder, Compression, Decision, Marker};
use ottla_storage::{AppendError, Blocking, CompactionPolicy, Log, LogOptions, ProducerId};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{compact, compact_spilling, keyed};
use crate::fixtures::{NAME, append, at, bytes, new_log, open_data_dir, options};

/// What is at one offset. Producer 0 writes outside transactions.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Write { by: i64, key: u8 },
    End { by: i64, decision: Decision },
}

pub(super) fn compacted() -> LogOptions {
    let policy = CompactionPolicy::default().min_dirty_ratio(0.0).tombstone_retention_ms(10);
    options().compaction(Some(policy))
}

pub(super) fn play(log: &mut Log, event: Event) {
    let batch = match event {
        Event::Write { by: 0, key } => keyed(0, &[(&key.to_string(), Some("v"))]),
        Event::Write { by, key } => {
            let by = ProducerId::new(by);
            let last = log.producer(by).and_then(|it| it.last_sequence);
            let builder = BatchBuilder::new(Compression::None);
            let mut builder = builder.producer(by, 0, last.map_or(0, |it| it + 1)).transactional();
            builder.push(0, Some(key.to_string().as_bytes()), Some(b"v"), &[]);
            builder.finish().unwrap()
        }
        Event::End { by, decision } => Marker::new(decision, 0).to_batch(ProducerId::new(by), 0, 0),
    };
    assert!(!append(log, &batch).unwrap().is_duplicate());
}

/// The last stable offset of `events`, and the key at each offset below it that counts.
pub(super) fn expected(events: &[Event]) -> (i64, BTreeMap<i64, u8>) {
    let mut visible = BTreeMap::new();
    for (offset, event) in events.iter().enumerate() {
        let &Event::Write { by, key } = event else { continue };
        let ending = events[offset..].iter().find_map(|event| match *event {
            Event::End { by: ended, decision } if ended == by => Some(decision),
            _ => None,
        });
        match ending {
            None if by != 0 => return (offset as i64, visible),
            Some(Decision::Abort) => {}
            _ => drop(visible.insert(offset as i64, key)),
        }
    }
    (events.len() as i64, visible)
}

/// Reads as Kafka's consumer does, a few batches at a time.
pub(super) fn read_committed(log: &Log, max_bytes: usize) -> BTreeMap<i64, u8> {
    let (mut from, stable, mut visible) =
        (log.start_offset(), log.stable_offset(), BTreeMap::new());
    while from < stable {
        let region =
            log.read_from(from, stable).unwrap().region(max_bytes, true, Blocking::Allowed);
        let region = region.unwrap().expect("a reader short of the end is given a batch");
        let mut told = log.search_aborts(from, stable).within(&region, Blocking::Allowed).unwrap();
        let (bytes, mut aborting) = (bytes(&region).unwrap(), BTreeSet::new());
        let mut rest = &bytes[..];
        while let Ok(batch) = Batch::parse(rest) {
            let header = batch.header();
            let begun = told.extract_if(.., |it| it.first_offset() <= header.last_offset());
            aborting.extend(begun.map(|it| it.producer()));
            let by = header.producer().filter(|_| header.is_transactional()).map(|it| it.id());
            if batch.marker().is_some_and(|it| it.decision() == Decision::Abort) {
                aborting.remove(&by.unwrap());
            } else if !header.is_control() && !by.is_some_and(|by| aborting.contains(&by)) {
                for record in batch.records(usize::MAX).unwrap().iter().map(Result::unwrap) {
                    let key = str::from_utf8(record.key().unwrap()).unwrap().parse().unwrap();
                    visible.insert(record.offset().get(), key);
                }
            }
            (from, rest) = (header.next_offset(), &rest[header.size()..]);
        }
    }
    visible
}

#[test]
fn readers_see_committed_records_and_no_others() {
    let mut markers_dropped = 0;
    for seed in 0..60 {
        let (mut random, (sim, data_dir, mut log)) = (StdRng::seed_from_u64(seed), new_log(seed));
        let (compacts, mut events, mut committed) = (seed % 2 == 1, Vec::new(), 0);
        let options = if compacts { compacted() } else { options() };
        log.set_options(options.clone()).unwrap();
        drop(data_dir);
        for now_ms in 0..150 {
            match random.random_range(0..20) {
                0 => {
                    log.sync().unwrap();
                    drop(log);
                    sim.power_cut();
                    log = options.open_in(&open_data_dir(&sim), NAME, 0).unwrap();
                }
                1 => log.checkpoint().unwrap(),
                2 => {
                    events.truncate(random.random_range(committed..=events.len()));
                    log.truncate_from(at(events.len() as i64)).unwrap();
                }
                3..6 => committed = random.random_range(committed..=events.len()),
                6 => {
                    let stable = log.stable_offset();
                    // The smaller holds three of the six keys.
                    let key_bytes = if seed % 4 == 1 { 1 << 20 } else { 100 };
                    compact_spilling(&mut log, stable, now_ms, key_bytes, u64::MAX).unwrap();
                }
                kind => {
                    let (by, key) = (random.random_range(0..4), random.random_range(0..6));
                    let decision = [Decision::Commit, Decision::Abort][kind % 2];
                    let ends = kind < 12 && by != 0;
                    let event =
                        if ends { Event::End { by, decision } } else { Event::Write { by, key } };
                    play(&mut log, event);
                    events.push(event);
                }
            }
            log.commit(at(committed as i64));

            let (stable, all) = expected(&events[..committed]);
            assert_eq!(log.stable_offset(), at(stable), "seed {seed}");
            let seen = read_committed(&log, random.random_range(1..400));
            let latest = |records: &BTreeMap<i64, u8>| {
                BTreeMap::from_iter(records.iter().map(|(&at, &key)| (key, at)))
            };
            assert!(
                seen.keys().all(|offset| all.contains_key(offset)),
                "seed {seed}: an aborted read"
            );
            assert_eq!(latest(&seen), latest(&all), "seed {seed}");
            assert!(compacts || seen == all, "seed {seed}");
        }
        let markers = events.iter().filter(|event| matches!(event, Event::End { .. })).count();
        let batches = (0..events.len() as i64).filter(|&offset| is_marker(&log, offset)).count();
        markers_dropped += markers - batches;
    }
    assert!(markers_dropped > 100, "only {markers_dropped} markers were compacted away");
}

fn is_marker(log: &Log, offset: i64) -> bool {
    let region = crate::fixtures::region(log, offset, Blocking::Allowed).unwrap();
    let bytes = bytes(&region).unwrap();
    let batch = Batch::parse(&bytes).unwrap();
    batch.header().base_offset() == at(offset) && batch.marker().is_some()
}

#[test]
fn an_open_transaction_is_never_forgotten_and_an_older_coordinator_cannot_end_it() {
    let ((_, _, mut log), by) = (new_log(0), ProducerId::new(1));
    append(&mut log, &Marker::new(Decision::Commit, 5).to_batch(by, 0, 0)).unwrap();
    play(&mut log, Event::Write { by: 1, key: 0 });
    log.commit(at(2));
    assert_eq!(log.expire_producers(i64::MAX), 0);

    let refusal = append(&mut log, &Marker::new(Decision::Abort, 4).to_batch(by, 0, 0));
    assert!(matches!(refusal, Err(AppendError::StaleCoordinator { .. })));
    assert_eq!(log.stable_offset(), at(1));
}

#[test]
fn a_marker_stays_for_as_long_as_a_record_of_its_transaction() {
    let (_, _, mut log) = new_log(0);
    log.set_options(compacted()).unwrap();
    play(&mut log, Event::Write { by: 1, key: 0 });
    play(&mut log, Event::End { by: 1, decision: Decision::Commit });
    for now_ms in [0, 100, 200] {
        (0..20).for_each(|_| play(&mut log, Event::Write { by: 0, key: 1 }));
        let end = log.end_offset();
        log.commit(end);
        assert!(compact(&mut log, end, now_ms, 1 << 20).unwrap() > 0);
        assert!(is_marker(&log, 1), "at {now_ms}");
    }
}
