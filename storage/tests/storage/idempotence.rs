//! Producers and leader epochs follow the log.

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{AppendError, ErrorKind, LeaderEpoch, Log, ProducerId};

use crate::fixtures::*;

#[derive(Debug, PartialEq)]
enum Verdict {
    Written(i64),
    Retry(i64),
    OutOfOrder,
    Stale,
    TooMany,
}
use Verdict::*;

fn send(log: &mut Log, producer: i64, epoch: i16, sequence: i32) -> Verdict {
    match append(log, &stamped(producer, epoch, sequence)) {
        Ok(appended) if appended.is_duplicate() => Retry(appended.offsets().start.get()),
        Ok(appended) => Written(appended.offsets().start.get()),
        Err(AppendError::OutOfOrderSequence { .. }) => OutOfOrder,
        Err(AppendError::StaleProducerEpoch { .. }) => Stale,
        Err(AppendError::TooManyProducers) => TooMany,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn last_five_batches_are_recognised_before_and_after_restarts() {
    let (sim, _, mut log) = new_log(0);
    (0..12).for_each(|i| assert_eq!(send(&mut log, 1, 0, i), Written(i.into())));
    for restart in 0..3 {
        (7..12).for_each(|i| assert_eq!(send(&mut log, 1, 0, i), Retry(i.into())));
        assert_eq!([6, 13].map(|i| send(&mut log, 1, 0, i)), [OutOfOrder, OutOfOrder]);
        if restart > 0 {
            log.checkpoint().unwrap();
        }
        sim.kill();
        log = reopen(&sim).unwrap();
    }
    assert_eq!(log.end_offset(), at(12));
}

#[test]
fn sequences_wrap_to_zero() {
    let (_, _, mut log) = new_log(0);
    fill(&mut log, 1);
    assert_eq!([i32::MAX, 0].map(|i| send(&mut log, 1, 0, i)), [Written(1), Written(2)]);

    let mut across = BatchBuilder::new(Compression::None).producer(ProducerId::new(2), 0, i32::MAX);
    (0..3).for_each(|_| across.push(0, None, None, &[]));
    append(&mut log, &across.finish().unwrap()).unwrap();
    assert_eq!([0, 2].map(|i| send(&mut log, 2, 0, i)), [OutOfOrder, Written(6)]);
}

#[test]
fn an_unknown_producer_may_start_anywhere() {
    let (_, _, mut log) = new_log(0);
    assert_eq!([7, 0].map(|i| send(&mut log, 1, 0, i)), [Written(0), OutOfOrder]);
    log.delete_before(at(1)).unwrap();
    assert_eq!(send(&mut log, 2, 0, 40), Written(1));
}

#[test]
fn higher_producer_epoch_starts_at_zero_and_fences_the_lower() {
    let (_, _, mut log) = new_log(0);
    assert_eq!(send(&mut log, 1, 0, 0), Written(0));
    assert_eq!([1, 0].map(|i| send(&mut log, 1, 1, i)), [OutOfOrder, Written(1)]);
    assert_eq!([0, 1].map(|i| send(&mut log, 1, 0, i)), [Stale, Stale]);
}

#[test]
fn retry_of_a_truncated_batch_is_written_again() {
    let (sim, _, mut log) = new_log(0);
    (0..25).for_each(|i| assert_eq!(send(&mut log, 1, 0, i), Written(i.into())));
    log.checkpoint().unwrap();
    sim.power_cut();
    let mut log = reopen(&sim).unwrap();
    log.truncate_from(at(12)).unwrap();
    assert_eq!([7, 11, 12].map(|i| send(&mut log, 1, 0, i)), [Retry(7), Retry(11), Written(12)]);
}

#[test]
fn producers_outlive_their_records() {
    let (sim, _, mut log) = new_log(0);
    send(&mut log, 1, 0, 0);
    fill(&mut log, 25);
    log.delete_before(at(26)).unwrap();
    sim.power_cut();
    let mut log = reopen(&sim).unwrap();
    assert_eq!([0, 2, 1].map(|i| send(&mut log, 1, 0, i)), [Retry(0), OutOfOrder, Written(26)]);
}

#[test]
fn producers_expire_by_the_brokers_clock_and_may_then_go_on() {
    let (_, _, mut log) = new_log(0);
    append_at(&mut log, &stamped(1, 0, 0), 1_000).unwrap();
    append_at(&mut log, &stamped(2, 0, 0), 2_000).unwrap();
    assert_eq!(log.expire_producers(1_500), 1);
    assert_eq!([send(&mut log, 2, 0, 0), send(&mut log, 1, 0, 1)], [Retry(1), Written(2)]);
}

#[test]
fn at_the_cap_a_new_producer_waits_until_the_longest_idle_producer_can_go() {
    let (_, data_dir, _) = new_log(0);
    let mut log = options().max_producers(3).create_in(&data_dir, "t-1", [1; 16]).unwrap();
    for (producer, sequence) in [(1, 0), (2, 0), (3, 0), (1, 1)] {
        send(&mut log, producer, 0, sequence);
    }
    assert_eq!(log.make_room_for_producers(0), 0);
    assert_eq!([4, 2].map(|p| send(&mut log, p, 0, 0)), [TooMany, Retry(1)]);
    assert_eq!(log.make_room_for_producers(1), 1);
    assert_eq!([1, 3, 4].map(|p| send(&mut log, p, 0, 0)), [Retry(0), Retry(2), Written(4)]);
}

#[test]
fn recovery_keeps_every_producer_whatever_the_cap() {
    let (sim, data_dir, mut log) = new_log(0);
    (0..5).for_each(|producer| _ = send(&mut log, producer, 0, 0));
    drop((log, data_dir));
    sim.kill();
    let mut log = options().max_producers(2).open_in(&open_data_dir(&sim), NAME, 0).unwrap();
    (0..5).for_each(|producer| assert_eq!(send(&mut log, producer, 0, 0), Retry(producer)));
}

#[test]
fn truncation_removes_the_epochs_that_it_empties() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 2);
    append_in(&mut log, &plain(2), LeaderEpoch::new(5), 0).unwrap();
    assert_eq!(
        [1, 2, 4].map(|o| log.epoch_at(at(o)).map(LeaderEpoch::get)),
        [Some(0), Some(5), None]
    );
    log.checkpoint().unwrap();
    log.truncate_from(at(2)).unwrap();
    sim.power_cut();
    assert_eq!(reopen(&sim).unwrap().last_epoch(), Some(LeaderEpoch::ZERO));
}

#[test]
fn append_in_an_older_leader_epoch_is_refused() {
    let (_, _, mut log) = new_log(0);
    append_in(&mut log, &plain(0), LeaderEpoch::new(5), 0).unwrap();
    let refused = log.append_batch(&plain(0), LeaderEpoch::new(4), 0);
    assert!(matches!(refused, Err(AppendError::Storage(e)) if e.kind() == ErrorKind::InvalidInput));
}

#[test]
fn the_logs_of_a_directory_share_one_bound_on_producers() {
    let (_, data_dir, mut flooded) = new_log(0);
    data_dir.set_max_producers(48);
    let mut other = options().create_in(&data_dir, "t-1", [1; 16]).unwrap();
    for (log, most) in [(&mut flooded, 48), (&mut other, 24)] {
        (0..200).for_each(|producer| _ = send(log, producer, 0, 0));
        assert_eq!(log.producers().count(), most);
    }
    assert_eq!(flooded.make_room_for_producers(1), 48 - 21);
    drop(flooded);
    (200..220).for_each(|producer| _ = send(&mut other, producer, 0, 0));
    assert!(other.producers().count() > 30);
}

#[test]
fn a_retry_is_recognised_after_eleven_thousand_short_lived_producers() {
    let (_, data_dir, _) = new_log(0);
    let mut log = Log::options().create_in(&data_dir, "t-1", [1; 16]).unwrap();
    (0..=11_000).for_each(|id| assert_eq!(send(&mut log, id, 0, 0), Written(id)));
    assert_eq!(send(&mut log, 0, 0, 0), Retry(0));
}

#[test]
fn a_log_that_begins_again_keeps_the_others_producers_through_a_power_cut_and_a_truncation() {
    let (_, _, mut original) = new_log(1);
    for (producer, sequence) in [(1, 0), (2, 0), (1, 1)] {
        send(&mut original, producer, 0, sequence);
    }
    original.delete_before(at(2)).unwrap();
    let (sim, _, mut copy) = new_log(0);
    copy.reset_with_producers(at(2), &original.producers_before_start()).unwrap();
    assert_eq!(send(&mut copy, 1, 0, 1), Written(2));
    copy.checkpoint().unwrap();
    sim.power_cut();
    let mut copy = reopen(&sim).unwrap();
    copy.truncate_from(at(2)).unwrap();
    assert_eq!([1, 2].map(|p| send(&mut copy, p, 0, 0)), [Retry(0), Retry(1)]);
    assert_eq!(copy.reset_with_producers(at(9), &[1]).unwrap_err().kind(), ErrorKind::InvalidInput);
}
