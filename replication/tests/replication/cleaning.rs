//! Deletion and compaction, as they pass from a leader to its followers.

use std::collections::BTreeMap;

use ottla_replication::record::{Batch, BatchBuilder, Compression};
use ottla_replication::storage::{Blocking, CompactionPolicy};
use ottla_replication::{CopyError, LeaderEpoch, ProducerId, Replica};

use crate::fixtures::*;

const PRODUCER: ProducerId = ProducerId::new(7);

#[test]
fn a_deletion_counts_once_every_replica_in_sync_has_it_on_disk() {
    let [mut a, mut b, _] = trio(&assignment(0, &[A, B]));
    write(&mut a, &["1", "2"]);
    follow(&mut b, &mut a);
    a.delete_records(Some(at(1))).unwrap();
    finish_removal(&mut a);
    let sent = ask(&mut a, B, &b);
    take(&mut b, sent).unwrap();
    ask(&mut a, B, &b);
    assert_eq!((b.log().start_offset(), a.deleted_by_all()), (at(1), Some(at(0))));
    finish_removal(&mut b);
    ask(&mut a, B, &b);
    assert_eq!(a.deleted_by_all(), Some(at(1)));
}

#[test]
fn a_follower_expires_nothing_by_size_ahead_of_its_leader() {
    let [mut a, mut b, _] = trio(&assignment(0, &[A, B])).map(|mut replica| {
        replica.set_options(options().retention_bytes(Some(1))).unwrap();
        replica
    });
    (0..20).for_each(|_| write(&mut a, &["x"]));
    follow(&mut b, &mut a);
    b.apply_retention(0);
    assert_eq!((b.log().start_offset(), b.high_watermark()), (at(0), at(20)));

    a.apply_retention(0);
    finish_removal(&mut a);
    follow(&mut b, &mut a);
    assert!(a.log().start_offset() > at(0));
    assert_eq!(b.log().start_offset(), a.log().start_offset());
}

#[test]
fn a_follower_behind_the_start_begins_again_there_wherever_that_lies() {
    for (start, has_records) in (2..=5).flat_map(|start| [(start, false), (start, true)]) {
        let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B]));
        write(&mut a, &["0"]);
        if has_records {
            follow(&mut c, &mut a);
        }
        write(&mut a, &["1"]);
        write(&mut a, &["2", "3", "4"]);
        follow(&mut b, &mut a);
        a.delete_records(Some(at(start))).unwrap();
        follow(&mut c, &mut a);
        assert_eq!((c.log().start_offset(), c.log().end_offset()), (at(start), at(5)));
        assert_eq!(values(&c), values(&a));
    }
}

fn compacting_trio() -> [Replica; 3] {
    let policy = CompactionPolicy::default().min_dirty_ratio(0.0).tombstone_retention_ms(10);
    trio(&assignment(0, &[A, B])).map(|mut replica| {
        replica.set_options(options().compaction(Some(policy))).unwrap();
        replica
    })
}

/// Writes the record, and then enough of another key to close its segment.
fn put(leader: &mut Replica, key: &str, value: Option<&str>) {
    for (key, value) in [(key, value)].into_iter().chain([("pad", Some("x")); 6]) {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
        leader.append_now(&builder.finish().unwrap(), 0).unwrap();
    }
}

/// Runs rounds at times far enough apart for any tombstone to fall due.
fn compact(replica: &mut Replica, from_ms: i64) {
    [from_ms, from_ms + 100].into_iter().for_each(|now_ms| compact_once(replica, now_ms));
}

fn compact_once(replica: &mut Replica, now_ms: i64) {
    let Some(mut round) = replica.begin_compaction(now_ms, 1 << 10) else { return };
    while !round.is_done() {
        round.step().unwrap();
        replica.swap_in(&mut round);
        finish_removal(replica);
    }
}

/// The last record of each key, and whether it has a value.
fn table(replica: &Replica) -> BTreeMap<String, bool> {
    let (log, mut table) = (replica.log(), BTreeMap::new());
    let mut offset = log.start_offset();
    while let Some(region) =
        log.read_from(offset, log.end_offset()).unwrap().region(1, true, Blocking::Allowed).unwrap()
    {
        let mut bytes = vec![0; region.len()];
        region.read_exact_at(&mut bytes, 0).unwrap();
        let batch = Batch::parse(&bytes).unwrap();
        for record in batch.records(usize::MAX).unwrap().iter().map(Result::unwrap) {
            let key = String::from_utf8(record.key().unwrap().to_vec()).unwrap();
            table.insert(key, record.value().is_some());
        }
        offset = batch.header().next_offset();
    }
    table
}

#[test]
fn a_tombstone_stays_on_leader_and_follower_until_an_absent_replica_has_compacted_past_it() {
    let [mut a, mut b, mut c] = compacting_trio();
    put(&mut a, "k", Some("v"));
    follow(&mut c, &mut a);
    put(&mut a, "k", None);
    for round in 0..3 {
        follow(&mut b, &mut a);
        [&mut a, &mut b].into_iter().for_each(|replica| compact(replica, 1000 * round));
    }
    assert_eq!([&a, &b, &c].map(|replica| table(replica)["k"]), [false, false, true]);

    for round in 3..8 {
        put(&mut a, "other", Some("v"));
        follow(&mut b, &mut a);
        follow(&mut c, &mut a);
        [&mut a, &mut b, &mut c].into_iter().for_each(|replica| compact(replica, 1000 * round));
    }
    assert_eq!([&a, &b, &c].map(|replica| table(replica).contains_key("k")), [false; 3]);
}

#[test]
fn a_copied_tombstone_stays_for_its_whole_time_after_the_copy_has_lost_the_deleted_value() {
    let [mut a, mut b, mut c] = compacting_trio();
    put(&mut a, "k", Some("v"));
    follow(&mut c, &mut a);
    put(&mut a, "k", None);
    // The leader gives the tombstone a horizon, which has long passed when `c` compacts.
    for (now_ms, has_tombstone) in [(1000, true), (1003, true), (1006, true), (1100, false)] {
        put(&mut a, "other", Some("v"));
        follow(&mut b, &mut a);
        [&mut a, &mut b].into_iter().for_each(|replica| compact_once(replica, 0));
        follow(&mut b, &mut a);
        follow(&mut c, &mut a);
        compact_once(&mut c, now_ms);
        assert_eq!(table(&c).get("k"), has_tombstone.then_some(&false), "at {now_ms}");
    }
}

#[test]
fn a_new_follower_copies_a_compacted_log_across_its_gaps() {
    let [mut a, mut b, mut c] = compacting_trio();
    ["k", "l", "k"].into_iter().for_each(|key| put(&mut a, key, Some("v")));
    follow(&mut b, &mut a);
    compact(&mut a, 0);
    follow(&mut c, &mut a);
    assert!(c.log().size_bytes() < b.log().size_bytes());
    assert_eq!((table(&c), c.log().end_offset()), (table(&b), b.log().end_offset()));
}

#[test]
fn a_copy_of_a_compacted_log_knows_where_each_epoch_ended_though_no_batch_is_left_to_say() {
    let [mut a, mut b, mut c] = compacting_trio();
    for epoch in 0..5 {
        assign([&mut a, &mut b, &mut c], &assignment(epoch, &[A, B]));
        put(&mut a, "k", Some("v"));
    }
    follow(&mut b, &mut a);
    compact(&mut a, 0);
    follow(&mut c, &mut a);
    assert!(c.log().size_bytes() < b.log().size_bytes());
    for epoch in (0..5).map(LeaderEpoch::new) {
        assert_eq!(c.log().end_of_epoch(epoch), b.log().end_of_epoch(epoch));
    }
}

/// `a` has compacted its log, and deleted the one batch of `PRODUCER`. `c` has copied a little.
fn part_way_through_a_trimmed_compacted_log() -> [Replica; 2] {
    let [mut a, mut b, mut c] = compacting_trio();
    let mut builder = BatchBuilder::new(Compression::None).producer(PRODUCER, 0, 0);
    builder.push(0, Some(b"first"), Some(b"v"), &[]);
    a.append_now(&builder.finish().unwrap(), 0).unwrap();
    ["k", "l", "m", "n"].into_iter().for_each(|key| put(&mut a, key, Some("v")));
    follow(&mut b, &mut a);
    a.delete_records(Some(at(1))).unwrap();
    finish_removal(&mut a);
    compact(&mut a, 0);
    while c.log().last_epoch().is_none() {
        let sent = answer(&mut a, (C, BROKER_EPOCH), &c.position().unwrap(), 1).unwrap();
        if let Err(CopyError::MustTruncate(truncation)) = take(&mut c, sent) {
            let truncated = c.begin_truncation(truncation).unwrap().run();
            c.end_truncation(truncated).unwrap();
        }
    }
    assert!(c.log().end_offset() < a.log().compacted_offset());
    [a, c]
}

#[test]
fn a_follower_that_copies_a_compacted_log_is_not_sent_the_producer_state_with_each_answer() {
    let [mut a, c] = part_way_through_a_trimmed_compacted_log();
    assert!(c.log().producer(PRODUCER).is_some());
    let sent = ask(&mut a, C, &c);
    assert_eq!((sent.is_up_to_date(), sent.producers), (false, None));
}

#[test]
fn a_follower_that_must_restart_among_compacted_records_first_asks_for_the_producer_state() {
    let [mut a, mut c] = part_way_through_a_trimmed_compacted_log();
    c.suspect_older_copy();
    let end = c.log().end_offset();
    let answer = |a: &mut Replica, c: &Replica| {
        let mut sent = ask(a, C, c);
        sent.offsets.tombstones_dropped_below = sent.offsets.compacted;
        sent
    };
    let without = answer(&mut a, &c);
    take(&mut c, without).unwrap();
    assert_eq!((c.log().end_offset(), c.position().unwrap().needs_producers), (end, true));

    let with = answer(&mut a, &c);
    let Err(CopyError::MustTruncate(truncation)) = take(&mut c, with) else {
        panic!("the log should restart");
    };
    let truncated = c.begin_truncation(truncation).unwrap().run();
    c.end_truncation(truncated).unwrap();
    assert_eq!((c.log().end_offset(), c.position().unwrap().needs_producers), (at(1), false));
    assert!(c.log().producer(PRODUCER).is_some());
}
