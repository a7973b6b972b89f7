//! Putting damaged ranges back from other copies, and discarding those that no copy has.

use std::ops::Range;
use std::sync::Arc;

use ottla_record::{Batch, BatchBuilder, Compression, Decision};
use ottla_storage::{
    AppendError, Blocking, Copies, DamagedSegment, Error, ErrorKind, Excerpt, LeaderEpoch, Log,
    LogOptions, Offset, Patch, SimDisk,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::transactions::{Event, compacted, expected, play, read_committed};
use super::{compact, consume, finish_removal, keyed};
use crate::fixtures::*;

/// A place in a [`plain`] batch.
const VALUE: u64 = 80;

fn log_with(options: &LogOptions, write: impl Fn(&mut Log)) -> (SimDisk, Log) {
    let (sim, _, mut log) = new_log(0);
    log.set_options(options.clone()).unwrap();
    write(&mut log);
    log.commit(log.end_offset());
    log.checkpoint().unwrap();
    (sim, log)
}

fn filled(batches: usize) -> (SimDisk, Log) {
    log_with(&options(), |log| fill(log, batches))
}

fn flip(sim: &SimDisk, base: i64, position: u64, bit: u8) {
    sim.flip_bit(file(base, "log"), position, bit).unwrap();
    sim.drop_caches();
}

fn try_scan(log: &Log, offset: Offset) -> Result<Option<DamagedSegment>, Error> {
    let mut scan = log.begin_segment_scan(offset).unwrap();
    while !scan.is_done() {
        scan.step()?;
    }
    Ok(scan.finish())
}

/// The first offset of each damaged range in a segment, and the one after its last.
fn damage(log: &Log, offset: i64) -> Vec<(i64, i64)> {
    let found = try_scan(log, at(offset)).unwrap();
    pairs(found.iter().flat_map(DamagedSegment::offsets))
}

fn pairs(ranges: impl IntoIterator<Item = Range<Offset>>) -> Vec<(i64, i64)> {
    ranges.into_iter().map(|it| (it.start.get(), it.end.get())).collect()
}

fn gather(log: &Log, damaged: &DamagedSegment, others: &[&Log]) -> Result<Patch, Error> {
    let mut patch = log.begin_patch(damaged).unwrap();
    'wanted: while let Some(wanted) = patch.wanted() {
        let mut lacking_until = wanted.offsets.end;
        for source in others.iter().chain([&log]) {
            match source.read_excerpt(&wanted).unwrap().run()? {
                Excerpt::Whole { batches, end, compacted, .. } => {
                    patch.take(&batches, end, compacted)?;
                    continue 'wanted;
                }
                Excerpt::Lacking { until } => lacking_until = lacking_until.min(until),
            }
        }
        patch.skip(lacking_until);
    }
    Ok(patch)
}

/// Heals the segment that holds `offset`, and discards and returns what `others` lack too.
fn try_heal(log: &mut Log, offset: i64, others: &[&Log]) -> Result<Vec<(i64, i64)>, Error> {
    let Some(damaged) = try_scan(log, at(offset))? else { return Ok(Vec::new()) };
    let patch = Arc::new(gather(log, &damaged, others)?);
    if !patch.write_in_place()?.1 {
        if let Some(roll) = log.begin_roll_past(&damaged) {
            log.finish(roll.run()?);
        }
        log.checkpoint()?;
        let mut rewrite = log.begin_rewrite(&patch).unwrap();
        while !rewrite.is_done() {
            rewrite.step()?;
        }
        log.end_rewrite(&mut rewrite).unwrap();
        finish_removal(log)?;
    }
    Ok(pairs(patch.missing().iter().cloned()))
}

fn heal(log: &mut Log, offset: i64, others: &[&Log]) -> Vec<(i64, i64)> {
    try_heal(log, offset, others).unwrap()
}

fn offsets_in(log: &Log) -> Vec<i64> {
    consume(log, log.start_offset()).unwrap().iter().map(|it| it.offset.get()).collect()
}

/// A new follower of `leader`.
fn replica_of(leader: &Log) -> Log {
    let (_, _, mut log) = new_log(1);
    while log.end_offset() < leader.end_offset() {
        let from = log.end_offset();
        let bytes = bytes(&region(leader, from.get(), Blocking::Allowed).unwrap()).unwrap();
        let epoch = leader.last_epoch().unwrap();
        let mut copies = Copies::check(&bytes, from, leader.compacted_offset(), epoch).unwrap();
        while let Err(error) = log.append_copies(
            &mut copies,
            leader.compacted_epochs(from),
            0,
            ottla_storage::WriteMode::Behind,
        ) {
            let AppendError::NotReady(job) = error else { panic!("{error}") };
            log.finish(job.run().unwrap());
        }
    }
    log.commit(leader.committed_offset());
    log
}

/// Where each batch of a segment begins, and its first offset.
fn batches_in(sim: &SimDisk, base: i64) -> Vec<(u64, i64)> {
    let (bytes, mut all, mut position) = (sim.read(file(base, "log")).unwrap(), Vec::new(), 0);
    while let Ok(batch) = Batch::parse(&bytes[position..]) {
        all.push((position as u64, batch.header().base_offset().get()));
        position += batch.header().size();
    }
    all
}

#[test]
fn any_flipped_bit_costs_exactly_its_batch_and_is_healed_byte_for_byte() {
    let ((_, whole), (sim, mut log)) = (filled(15), filled(15));
    // The first, a middle and the last batch of a closed segment, and the active one's last.
    for (base, batch) in [(0, 0), (0, 4), (0, 9), (10, 4)] {
        let sound = sim.read(file(base, "log")).unwrap();
        for bit in 0..8 * 70 {
            flip(&sim, base, batch * BATCH_BYTES + bit / 8, (bit % 8) as u8);
            let offset = base + batch as i64;
            assert_eq!(damage(&log, base), [(offset, offset + 1)], "bit {bit}");
            assert_eq!(heal(&mut log, base, &[&whole]), []);
            assert!(sim.read(file(base, "log")).unwrap() == sound, "bit {bit} of {offset}");
        }
    }
    assert_eq!(offsets_in(&log), Vec::from_iter(0..15));
}

#[test]
fn a_destroyed_header_hides_no_other_batch_once_it_has_been_scanned() {
    let (sim, log) = filled(15);
    (0..30).for_each(|byte| flip(&sim, 0, 4 * BATCH_BYTES + byte, 6));
    assert_eq!(region(&log, 5, Blocking::Allowed).unwrap_err().kind(), ErrorKind::Damaged);
    assert_eq!(damage(&log, 0), [(4, 5)]);
    assert_eq!(consume(&log, at(5)).unwrap().len(), 10);
    assert_eq!(region(&log, 4, Blocking::Allowed).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn bad_sectors_a_short_file_and_a_damaged_index_are_healed() {
    let large = || log_with(&options().segment_bytes(200 * BATCH_BYTES), |log| fill(log, 250));
    let ((_, whole), (sim, mut log)) = (large(), large());
    let sound = sim.read(file(0, "log")).unwrap();
    sim.spoil_page(file(0, "log"), 5000).unwrap();
    sim.cut_file(file(0, "log"), 19_050).unwrap();
    sim.spoil_page(file(0, "index"), 0).unwrap();
    assert!(region(&log, 50, Blocking::Allowed).unwrap_err().damaged_offset().is_some());
    assert_eq!(damage(&log, 0), [(40, 82), (190, 200)]);
    for (offset, batches) in [(0, 40), (39, 1), (82, 108), (189, 1)] {
        let served = region(&log, offset, Blocking::Allowed).unwrap();
        assert_eq!(served.len() as u64, batches * BATCH_BYTES);
    }
    assert_eq!(heal(&mut log, 0, &[&whole]), []);
    assert!(sim.read(file(0, "log")).unwrap() == sound);
    assert_eq!(consume(&log, at(50)).unwrap().len(), 200);
}

#[test]
fn a_range_larger_than_memory_may_hold_is_healed() {
    let large = || {
        log_with(&Log::options(), |log| {
            let value = "v".repeat(700_000);
            for i in 0..10 {
                append(log, &keyed(i, &[("k", Some(&value))])).unwrap();
            }
        })
    };
    let ((_, whole), (sim, mut log)) = (large(), large());
    let sound = sim.read(file(0, "log")).unwrap();
    sim.cut_file(file(0, "log"), 10).unwrap();
    assert_eq!(heal(&mut log, 0, &[&whole]), []);
    assert!(sim.read(file(0, "log")).unwrap() == sound);
}

#[test]
fn of_overlapping_damage_only_what_both_copies_lack_is_missing_and_the_rest_is_served() {
    let ((sim, log), (other_sim, other)) = (filled(15), filled(15));
    (2..8).for_each(|batch| flip(&sim, 0, batch * BATCH_BYTES + VALUE, 0));
    (4..6).for_each(|batch| flip(&other_sim, 0, batch * BATCH_BYTES + VALUE, 1));
    assert_eq!(damage(&other, 0), [(4, 6)]);
    let patch = gather(&log, &try_scan(&log, at(0)).unwrap().unwrap(), &[&other]).unwrap();
    assert_eq!(pairs(patch.missing().iter().cloned()), [(4, 6)]);
    assert!(!patch.write_in_place().unwrap().1);
    assert_eq!(damage(&log, 0), [(4, 6)]);
}

#[test]
fn batches_of_a_log_that_has_diverged_are_not_copied_in() {
    let (sim, log) = filled(8);
    let (_, diverged) = log_with(&options(), |log| {
        fill(log, 4);
        for _ in 0..4 {
            append_in(log, &plain(99), LeaderEpoch::new(1), 0).unwrap();
        }
    });
    (3..6).for_each(|batch| flip(&sim, 0, batch * BATCH_BYTES + VALUE, 0));
    let damaged = try_scan(&log, at(0)).unwrap().unwrap();
    let patch = gather(&log, &damaged, &[&diverged]).unwrap();
    assert_eq!(pairs(patch.missing().iter().cloned()), [(4, 6)]);

    // Nor is the other copy's word taken for it.
    let batch = |offset, epoch| {
        let header = plain(99).header().placed_at(at(offset), LeaderEpoch::new(epoch));
        [header.as_bytes(), plain(99).body()].concat()
    };
    let mut rotten = batch(3, 0);
    rotten[VALUE as usize] ^= 1;
    let mut patch = log.begin_patch(&damaged).unwrap();
    for unfit in [batch(3, 1), batch(3, -1), batch(4, 0), rotten, Vec::new()] {
        assert_eq!(patch.take(&unfit, at(4), at(0)).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_patch_that_a_truncation_has_overtaken_writes_nothing() {
    let ((_, whole), (sim, mut log)) = (filled(8), filled(8));
    flip(&sim, 0, 5 * BATCH_BYTES + VALUE, 0);
    let patch = gather(&log, &try_scan(&log, at(0)).unwrap().unwrap(), &[&whole]).unwrap();
    log.truncate_from(at(3)).unwrap();
    assert_eq!(patch.write_in_place().unwrap_err().kind(), ErrorKind::Deleted);
    assert_eq!(sim.read(file(0, "log")).unwrap().len() as u64, 3 * BATCH_BYTES);
}

#[test]
fn batches_inside_a_record_are_not_taken_for_those_that_follow_the_damage() {
    let write = |log: &mut Log| {
        let forged = |offset| {
            let header = plain(66).header().placed_at(at(offset), LeaderEpoch::ZERO);
            [header.as_bytes(), plain(66).body()].concat()
        };
        let mut outer = BatchBuilder::new(Compression::None);
        outer.push(0, None, Some(&[forged(1), forged(2)].concat()), &[]);
        (0..3).for_each(|_| outer.push(0, None, Some(b"true"), &[]));
        append(log, &outer.finish().unwrap()).unwrap();
        fill(log, 3);
    };
    let ((_, whole), (sim, mut log)) = (log_with(&options(), write), log_with(&options(), write));
    (8..30).for_each(|byte| flip(&sim, 0, byte, 6));
    assert_eq!(heal(&mut log, 0, &[&whole]), []);
    assert_eq!(consume(&log, at(0)).unwrap(), consume(&whole, at(0)).unwrap());
}

/// Compaction leaves every fourth of the first 40 offsets, and then the last of them.
fn sparse(is_compacted: bool) -> (SimDisk, Log) {
    log_with(&compacted().segment_bytes(40 * 72), |log| {
        for offset in 0..41 {
            let key = if offset % 4 == 0 { format!("{offset:02}") } else { "xx".to_owned() };
            append(log, &keyed(0, &[(&key, Some("vv"))])).unwrap();
        }
        if is_compacted {
            assert_eq!(compact(log, END, 0, 1 << 20).unwrap(), 1);
        }
    })
}

#[test]
fn any_flipped_bit_in_a_compacted_segment_is_traced_to_its_batch_and_healed() {
    let ((_, whole), (sim, mut log)) = (sparse(true), sparse(true));
    let sound = sim.read(file(0, "log")).unwrap();
    for (batch, offsets) in [(0, (0, 4)), (5, (20, 24)), (10, (39, 40))] {
        for bit in 0..8 * 72 {
            flip(&sim, 0, batch * 72 + bit / 8, (bit % 8) as u8);
            assert_eq!(damage(&log, 0), [offsets], "bit {bit}");
            for offset in (0..40).step_by(4).chain([39]) {
                let served = region(&log, offset, Blocking::Allowed).and_then(|it| bytes(&it));
                match served {
                    Ok(served) => {
                        assert_ne!(offset, offsets.0, "bit {bit}");
                        assert!(sound[(offset as usize).div_ceil(4) * 72..].starts_with(&served));
                    }
                    Err(error) => assert_eq!(offset, offsets.0, "bit {bit}: {error}"),
                }
            }
            assert_eq!(heal(&mut log, 0, &[&whole]), []);
            assert!(sim.read(file(0, "log")).unwrap() == sound, "bit {bit} of batch {batch}");
        }
    }
}

#[test]
fn an_offset_that_has_moved_within_its_gap_does_not_survive_the_healing_of_other_damage() {
    let ((_, whole), (sim, mut log)) = (sparse(true), sparse(true));
    flip(&sim, 0, 2 * 72 + 7, 0);
    (0..100).for_each(|byte| flip(&sim, 0, 6 * 72 + byte, 5));
    assert_eq!(heal(&mut log, 0, &[&whole]), []);
    assert_eq!(offsets_in(&log), offsets_in(&whole));
}

#[test]
fn a_copy_that_is_compacted_further_heals_a_plain_segment() {
    let ((_, whole), (sim, mut log)) = (sparse(true), sparse(false));
    (7..11).for_each(|batch| flip(&sim, 0, batch * 72 + 70, 0));
    assert_eq!(heal(&mut log, 0, &[&whole]), []);
    let kept = Vec::from_iter((0..41).filter(|it| ![7, 9, 10].contains(it)));
    assert_eq!(offsets_in(&log), kept);
    assert_eq!(offsets_in(&replica_of(&log)), kept);
}

#[test]
fn a_deleted_value_that_comes_back_from_a_copy_compacted_less_does_not_outlive_its_tombstone() {
    let write = |log: &mut Log| {
        for (key, value) in [("a", Some("1")), ("b", Some("1")), ("b", None), ("c", Some("1"))] {
            append(log, &keyed(0, &[(key, value)])).unwrap();
        }
        append(log, &keyed(0, &[("d", Some(&"1".repeat(800)))])).unwrap();
    };
    let ((_, behind), (sim, mut log)) =
        (log_with(&compacted(), write), log_with(&compacted(), write));
    compact(&mut log, END, 0, 1 << 20).unwrap();
    assert_eq!(offsets_in(&log), [0, 2, 3, 4]);
    (0..12).for_each(|byte| flip(&sim, 0, byte, 6));
    assert_eq!(heal(&mut log, 0, &[&behind]), []);
    assert_eq!(offsets_in(&log), [0, 1, 2, 3, 4]);
    drop(log);
    sim.power_cut();
    let mut log = compacted().open_in(&open_data_dir(&sim), NAME, 0).unwrap();
    for now_ms in [1000, 2000] {
        compact(&mut log, END, now_ms, 1 << 20).unwrap();
    }
    assert_eq!(offsets_in(&log), [0, 3, 4]);
}

#[test]
fn a_log_that_has_discarded_records_can_be_read_copied_and_truncated() {
    let (sim, mut log) = filled(8);
    flip(&sim, 0, 2 * BATCH_BYTES + VALUE, 0);
    flip(&sim, 0, 7 * BATCH_BYTES + 9, 0);
    assert_eq!(heal(&mut log, 0, &[]), [(2, 3), (7, 8)]);
    assert_eq!(offsets_in(&log), [0, 1, 3, 4, 5, 6]);
    fill(&mut log, 1);
    assert_eq!(offsets_in(&replica_of(&log)), [0, 1, 3, 4, 5, 6, 8]);
    log.truncate_from(at(5)).unwrap();
    fill(&mut log, 1);
    log.sync().unwrap();
    drop(log);
    sim.power_cut();
    assert_eq!(offsets_in(&reopen(&sim).unwrap()), [0, 1, 3, 4, 5]);
}

#[test]
fn damage_below_the_start_needs_no_copy() {
    let (sim, mut log) = filled(15);
    log.delete_before(at(5)).unwrap();
    flip(&sim, 0, 2 * BATCH_BYTES + VALUE, 0);
    assert_eq!(heal(&mut log, 0, &[]), []);
    assert_eq!((damage(&log, 0), offsets_in(&log)), (Vec::new(), Vec::from_iter(5..15)));
}

#[test]
fn discarding_any_batches_changes_the_outcome_of_no_transaction_here_or_on_a_new_replica() {
    let mut lost_markers = 0;
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let events = Vec::from_iter((0..40).map(|key| match random.random_range(0..6) {
            0 => Event::End { by: random.random_range(1..4), decision: Decision::Commit },
            1 => Event::End { by: random.random_range(1..4), decision: Decision::Abort },
            _ => Event::Write { by: random.random_range(0..4), key },
        }));
        let endings = (1..4).map(|by| Event::End { by, decision: Decision::Abort });
        let (sim, mut log) =
            log_with(&options(), |log| events.iter().for_each(|&it| play(log, it)));
        let (mut lost, mut base) = (Vec::new(), at(0));
        while let Some(segment) = log.segment_around(base) {
            for (position, offset) in batches_in(&sim, base.get()) {
                if random.random_bool(0.25) {
                    // With one flipped bit, a marker could be read all the same.
                    (0..=seed % 2).for_each(|it| flip(&sim, base.get(), position + 65 + it, 0));
                    lost.push(offset);
                    lost_markers +=
                        usize::from(matches!(events[offset as usize], Event::End { .. }));
                }
            }
            heal(&mut log, base.get(), &[]);
            base = segment.end;
        }
        let mut replica = replica_of(&log);
        for producer in log.producers().filter(|it| it.last_sequence.is_some()) {
            let copied = replica.producer(producer.id).and_then(|it| it.last_sequence);
            assert_eq!(copied, producer.last_sequence, "seed {seed}");
        }
        let (_, mut visible) =
            expected(&Vec::from_iter(events.iter().copied().chain(endings.clone())));
        visible.retain(|offset, _| !lost.contains(offset));
        for log in [&mut log, &mut replica] {
            let open = Vec::from_iter(log.producers().filter(|it| it.open_since.is_some()));
            assert!(open.iter().all(|it| ends_open(&events, it.id.get())), "seed {seed}");
            endings.clone().for_each(|ending| play(log, ending));
            log.commit(log.end_offset());
            assert_eq!(read_committed(log, 300), visible, "seed {seed}");
        }
    }
    assert!(lost_markers > 500);
}

fn ends_open(events: &[Event], producer: i64) -> bool {
    let is_own = |event: &&Event| match **event {
        Event::Write { by, .. } | Event::End { by, .. } => by == producer,
    };
    matches!(events.iter().rfind(is_own), Some(Event::Write { .. }))
}

#[test]
fn a_power_cut_at_any_step_of_healing_leaves_the_segment_healed_or_no_worse() {
    let (_, whole) = filled(15);
    let cases: [(&[&Log], i64); 3] = [(&[&whole], 0), (&[], 0), (&[], 10)];
    for (others, base) in cases {
        for operation in 0.. {
            let (sim, mut log) = filled(15);
            flip(&sim, base, 3 * BATCH_BYTES + VALUE, 0);
            sim.cut_power_at(sim.operations() + operation);
            let has_finished = try_heal(&mut log, base, others).is_ok();
            drop(log);
            sim.power_cut();
            let mut log = reopen(&sim).unwrap();
            let left = damage(&log, base);
            assert!(left.is_empty() || (!has_finished && left == [(base + 3, base + 4)]));
            heal(&mut log, base, others);
            let is_kept = |offset: &i64| !others.is_empty() || *offset != base + 3;
            assert_eq!(offsets_in(&log), Vec::from_iter((0..15).filter(is_kept)));
            if has_finished {
                break;
            }
        }
    }
}

fn write(by: i64, key: u8) -> Event {
    Event::Write { by, key }
}

fn end(by: i64, decision: Decision) -> Event {
    Event::End { by, decision }
}

/// A log that recovery has found damaged, in these bytes of the batches at these offsets.
fn recovered(events: &[Event], damage: &[(usize, Range<u64>)]) -> Log {
    let (sim, _, mut log) = new_log(0);
    events.iter().for_each(|&event| play(&mut log, event));
    log.sync().unwrap();
    drop(log);
    sim.kill();
    let batches = batches_in(&sim, 0);
    for (offset, bytes) in damage {
        bytes.clone().for_each(|byte| flip(&sim, 0, batches[*offset].0 + byte, 0));
    }
    options().keep_damage(true).open_in(&open_data_dir(&sim), NAME, 0).unwrap()
}

fn may_abort(log: &Log) -> bool {
    let damaged = try_scan(log, at(0)).unwrap().unwrap();
    gather(log, &damaged, &[]).unwrap().may_abort_transactions().unwrap()
}

/// The offsets that a reader of committed records gets, the same here and on a new replica.
fn visible_after_rescan(log: &mut Log) -> Vec<i64> {
    log.rescan(0).unwrap();
    log.commit(log.end_offset());
    assert_eq!(log.stable_offset(), log.end_offset());
    let visible = read_committed(log, 300);
    assert_eq!(read_committed(&replica_of(log), 300), visible);
    visible.into_keys().collect()
}

#[test]
fn a_marker_that_recovery_could_not_read_keeps_its_outcome_when_it_is_discarded() {
    // Its decision, all of its record but the coordinator's epoch, and a timestamp with what precedes it.
    for bytes in [69..70, 61..73, 21..35] {
        for (first, second, visible) in
            [(Decision::Abort, Decision::Commit, 2), (Decision::Commit, Decision::Abort, 0)]
        {
            let events = [write(1, 0), end(1, first), write(1, 2), end(1, second)];
            let mut log = recovered(&events, &[(1, bytes.clone())]);
            assert_eq!(pairs(log.unread_offsets()), [(1, 2)]);
            assert!(!may_abort(&log));
            assert_eq!(heal(&mut log, 0, &[]), [(1, 2)]);
            assert_eq!(visible_after_rescan(&mut log), [visible], "{bytes:?}");
        }
    }
}

#[test]
fn a_transaction_whose_unread_marker_is_destroyed_is_aborted_and_does_not_share_the_next_commit() {
    let events = [write(1, 0), end(1, Decision::Abort), write(1, 2), end(1, Decision::Commit)];
    let mut log = recovered(&events, &[(1, 0..78)]);
    assert!(may_abort(&log));
    assert_eq!(heal(&mut log, 0, &[]), [(1, 2)]);
    assert_eq!(visible_after_rescan(&mut log), [2]);
}

#[test]
fn unread_batches_that_were_no_markers_are_discarded_without_aborting_anything() {
    let events = [write(1, 0), write(1, 1), write(0, 2), write(1, 3), end(1, Decision::Commit)];
    let mut log = recovered(&events, &[(1, 30..68), (2, 10..11)]);
    assert!(!may_abort(&log));
    assert_eq!(heal(&mut log, 0, &[]), [(1, 3)]);
    assert_eq!(visible_after_rescan(&mut log), [0, 3]);
}

#[test]
fn a_destroyed_marker_that_could_have_ended_either_of_two_transactions_is_not_discarded() {
    let (abort, commit) = (end(2, Decision::Abort), |by| end(by, Decision::Commit));
    let events = [write(1, 0), write(2, 1), abort, write(2, 3), commit(2), commit(1)];
    let mut log = recovered(&events, &[(2, 0..78)]);
    assert_eq!(try_heal(&mut log, 0, &[]).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(damage(&log, 0), [(2, 3)]);

    // As the error advises.
    log.delete_before(at(3)).unwrap();
    assert_eq!(heal(&mut log, 0, &[]), []);
    log.rescan(0).unwrap();
    log.commit(log.end_offset());
    assert_eq!(
        (log.stable_offset(), Vec::from_iter(read_committed(&log, 300))),
        (at(6), vec![(3, 3)])
    );
}

#[test]
fn no_commit_is_made_up_for_a_transaction_of_which_recovery_missed_a_part() {
    let events = [write(1, 0), write(0, 1), write(1, 2), end(1, Decision::Abort), write(0, 4)];
    let (other_sim, other) =
        log_with(&options(), |log| events.iter().for_each(|&it| play(log, it)));
    flip(&other_sim, 0, batches_in(&other_sim, 0)[1].0 + 65, 0);
    assert_eq!(damage(&other, 0), [(1, 2)]);
    // Its first batch, or its last and its marker. The other copy has those.
    for offsets in [0..2, 1..4] {
        let mut log = recovered(&events, &Vec::from_iter(offsets.map(|it| (it, 65..66))));
        assert_eq!(heal(&mut log, 0, &[&other]), [(1, 2)]);
        assert_eq!(visible_after_rescan(&mut log), [4]);
    }
}

/// Batches in these leader epochs.
fn in_epochs(epochs: &[i32]) -> (SimDisk, Log) {
    let (sim, _, mut log) = new_log(0);
    for &epoch in epochs {
        append_in(&mut log, &plain(1), LeaderEpoch::new(epoch), 0).unwrap();
    }
    log.sync().unwrap();
    (sim, log)
}

#[test]
fn the_batch_after_damage_that_hides_epochs_tells_a_true_copy_from_one_that_has_diverged() {
    // The damage ends a segment, so that only the synced point bounds its epochs.
    let epochs = [1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 3, 5];
    let (sim, log) = in_epochs(&epochs);
    drop(log);
    sim.kill();
    (7..10).for_each(|batch| flip(&sim, 0, batch * BATCH_BYTES + VALUE, 0));
    let log = options().keep_damage(true).open_in(&open_data_dir(&sim), NAME, 0).unwrap();
    let damaged = try_scan(&log, at(0)).unwrap().unwrap();
    let wanted = log.begin_patch(&damaged).unwrap().wanted().unwrap();
    let is_last_resort = |epochs| match in_epochs(epochs).1.read_excerpt(&wanted).unwrap().run() {
        Ok(Excerpt::Whole { is_last_resort, .. }) => is_last_resort,
        other => panic!("{other:?}"),
    };
    assert_eq!([is_last_resort(&epochs[..]), is_last_resort(&[1; 12])], [false, true]);
}
