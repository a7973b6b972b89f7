//! How a follower comes to agree with a new leader.

use ottla_replication::record::{BatchBuilder, Compression};
use ottla_replication::storage::{Folder, SimDisk};
use ottla_replication::{AnswerError, CopyError, NotLeading, ProducerId, Replica, Truncation};

use crate::fixtures::*;

fn required_truncation(follower: &mut Replica, leader: &mut Replica) -> Truncation {
    match take(follower, ask(leader, A, follower)) {
        Err(CopyError::MustTruncate(truncation)) => truncation,
        other => panic!("expected a truncation, got {other:?}"),
    }
}

/// `a` has led and holds "1", which is committed, and "lost". Now `b` leads.
fn after_a_failover() -> [Replica; 3] {
    let [mut a, mut b, c] = trio(&assignment(0, &[A, B]));
    write(&mut a, &["1"]);
    follow(&mut b, &mut a);
    write(&mut a, &["lost"]);
    assign([&mut a, &mut b], &assignment(1, &[B, A]));
    [a, b, c]
}

#[test]
fn a_follower_keeps_a_committed_record_that_lies_above_its_own_high_watermark() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[C, A, B]));
    write(&mut c, &["acknowledged"]);
    let sent = ask(&mut c, B, &b);
    take(&mut b, sent).unwrap();
    write(&mut c, &["lost"]);
    follow(&mut a, &mut c);
    ask(&mut c, B, &b);
    assert_eq!((c.high_watermark(), a.high_watermark()), (at(1), at(0)));

    assign([&mut a, &mut b], &assignment(1, &[B, A]));
    let truncation = required_truncation(&mut a, &mut b);
    let truncated = a.begin_truncation(truncation).unwrap().run();
    a.end_truncation(truncated).unwrap();
    assert_eq!(values(&a), ["acknowledged"]);
}

#[test]
fn a_follower_that_diverges_is_not_counted_as_holding_anything() {
    let [a, mut b, _] = after_a_failover();
    write(&mut b, &["2"]);
    ask(&mut b, A, &a);
    assert_eq!(b.high_watermark(), at(1));
}

#[test]
fn leaders_that_took_turns_unknown_to_each_other_end_up_alike_and_never_drop_what_they_share() {
    let [mut a, mut b, _] = trio(&assignment(0, &[A, B]));
    write(&mut a, &["shared"]);
    follow(&mut b, &mut a);
    write(&mut a, &["a0", "in one batch"]);
    b.assign(assignment(1, &[B, A]));
    write(&mut b, &["b1"]);
    a.assign(assignment(2, &[A, B]));
    write(&mut a, &["a2"]);
    assign([&mut a, &mut b], &assignment(3, &[B, A]));
    write(&mut b, &["b3"]);
    for _ in 0..2 {
        let truncation = required_truncation(&mut a, &mut b);
        let truncated = a.begin_truncation(truncation).unwrap().run();
        a.end_truncation(truncated).unwrap();
        assert_eq!(values(&a)[0], "shared");
    }
    follow(&mut a, &mut b);
    assert_eq!(values(&a), ["shared", "b1", "b3"]);
}

#[test]
fn an_answer_from_an_earlier_leader_or_for_an_earlier_end_is_dropped() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B, C]));
    write(&mut a, &["1"]);
    let (to_b, to_c) = (ask(&mut a, B, &b), ask(&mut a, C, &c));
    take(&mut b, to_b.clone()).unwrap();
    assert!(matches!(take(&mut b, to_b), Err(CopyError::Stale)));
    c.assign(assignment(1, &[B, C]));
    assert!(matches!(take(&mut c, to_c), Err(CopyError::Stale)));
    assert_eq!((values(&b).len(), values(&c).len()), (1, 0));
}

#[test]
fn a_truncation_that_comes_late_spares_what_has_been_copied_since() {
    let [mut a, mut b, _] = after_a_failover();
    write(&mut b, &["2"]);
    let late = required_truncation(&mut a, &mut b);
    follow(&mut a, &mut b);
    assert!(a.begin_truncation(late).is_none());
    assert_eq!(values(&a), ["1", "2"]);
}

#[test]
fn a_replica_that_is_elected_during_a_truncation_leads_once_it_has_its_log_back() {
    let [mut a, mut b, _] = after_a_failover();
    let truncation = required_truncation(&mut a, &mut b);
    let truncation = a.begin_truncation(truncation).unwrap();
    a.assign(assignment(2, &[A, B]));
    assert_eq!((a.check_leading(None), a.position()), (Err(NotLeading::NotLeader), None));
    a.end_truncation(truncation.run()).unwrap();
    write(&mut a, &["2"]);
    assert_eq!(values(&a), ["1", "2"]);
}

#[test]
fn a_new_leader_knows_the_retry_of_a_batch_that_it_copied_but_not_of_one_that_it_truncated() {
    let sequenced = |sequence| {
        let mut builder =
            BatchBuilder::new(Compression::None).producer(ProducerId::new(7), 0, sequence);
        builder.push(0, None, Some(b"x"), &[]);
        builder.finish().unwrap()
    };
    let [mut a, mut b, _] = trio(&assignment(0, &[A, B]));
    a.append_now(&sequenced(0), 0).unwrap();
    follow(&mut b, &mut a);
    a.append_now(&sequenced(1), 0).unwrap();
    assign([&mut a, &mut b], &assignment(1, &[B, A]));
    assert!(b.append_now(&sequenced(0), 0).unwrap().is_duplicate());
    follow(&mut a, &mut b);
    a.assign(assignment(2, &[A, B]));
    assert!(!a.append_now(&sequenced(1), 0).unwrap().is_duplicate());
}

#[test]
fn after_an_unclean_election_a_follower_gives_up_even_what_lay_below_its_start() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B]));
    write(&mut a, &["1"]);
    follow(&mut c, &mut a);
    write(&mut a, &["2", "3"]);
    follow(&mut b, &mut a);
    a.delete_records(Some(at(2))).unwrap();
    assign([&mut a, &mut c], &assignment(1, &[C]));
    write(&mut c, &["new"]);
    follow(&mut a, &mut c);
    assert_eq!(values(&a), ["1", "new"]);
}

#[test]
fn a_leader_whose_damage_hides_an_epoch_has_no_follower_truncate_until_it_is_rescanned() {
    const SEGMENT: &str = "/data/t-0/00000000000000000000.log";
    let disk = SimDisk::new(0);
    let (mut a, [_, mut b, _]) = (open(A, &disk), trio(&assignment(0, &[A, B])));
    for (epoch, value) in (0..).zip(["a", "b", "c"]) {
        assign([&mut a, &mut b], &assignment(epoch, &[A, B]));
        write(&mut a, &[value]);
        if epoch < 2 {
            follow(&mut b, &mut a);
        }
    }
    write(&mut a, &["d"]);
    sync(&mut a);
    let batch_bytes = a.log().size_bytes() / 4;
    drop(a);
    let damage =
        || (batch_bytes..3 * batch_bytes).for_each(|it| disk.flip_byte(SEGMENT, it).unwrap());
    damage();
    let data_dir = Folder::open(&disk.disk(), "/data").unwrap();
    let log = options().keep_damage(true).open_in(&data_dir, "t-0", 0).unwrap();
    let mut a = Replica::new(A, log);
    assign([&mut a, &mut b], &assignment(3, &[A, B]));

    let refusal = answer(&mut a, (B, BROKER_EPOCH), &b.position().unwrap(), usize::MAX);
    assert!(matches!(refusal, Err(AnswerError::EpochInDoubt)));

    damage();
    let mut rescan = a.begin_rescan().unwrap();
    rescan.run(0);
    a.end_rescan(rescan).unwrap();
    follow(&mut b, &mut a);
    assert_eq!(values(&b), ["a", "b", "c", "d"]);
}
