//! What the high watermark waits for.

use ottla_replication::{
    AckFsync, AnswerError, AppendError, Assignment, BrokerEpoch, LeaderEpoch, LogEnd, NotLeading,
    Position,
};

use crate::fixtures::*;

fn alone(fsync: AckFsync) -> Assignment {
    Assignment { replicas: vec![A], fsync, ..assignment(5, &[A]) }
}

#[test]
fn the_high_watermark_covers_only_what_a_finished_sync_began_with() {
    let [mut a, ..] = trio(&alone(AckFsync::Auto));
    write(&mut a, &["1"]);
    assert!(a.request_sync());
    let pending = a.begin_sync().unwrap();
    write(&mut a, &["2"]);
    assert_eq!(a.high_watermark(), at(0));
    a.end_sync(pending.sync().unwrap());
    assert_eq!(a.high_watermark(), at(1));
    assert!(a.request_sync());
}

#[test]
fn auto_syncs_unless_a_second_replica_is_both_present_and_required() {
    let syncs = |replicas: usize, min_in_sync| {
        let replicas = [A, B, C][..replicas].to_vec();
        let [mut a, ..] = trio(&Assignment { replicas, min_in_sync, ..assignment(0, &[A]) });
        write(&mut a, &["1"]);
        a.request_sync()
    };
    assert!(syncs(1, 1) && syncs(1, 2) && syncs(3, 1));
    assert!(!syncs(2, 2) && !syncs(3, 2));
}

#[test]
fn without_syncing_a_lone_replica_commits_at_once_and_never_takes_it_back() {
    let [mut a, ..] = trio(&alone(AckFsync::Never));
    write(&mut a, &["1"]);
    assert!(!a.request_sync() && a.commits_alone());
    a.assign(alone(AckFsync::Always));
    assert_eq!(a.high_watermark(), at(1));
}

#[test]
fn nothing_commits_until_every_replica_in_sync_has_said_that_it_holds_it() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B, C]));
    write(&mut a, &["1"]);
    follow(&mut b, &mut a);
    let sent = ask(&mut a, C, &c);
    take(&mut c, sent).unwrap();
    assert_eq!((a.high_watermark(), a.commits_alone()), (at(0), false));
    ask(&mut a, C, &c);
    assert_eq!(a.high_watermark(), at(1));
}

#[test]
fn on_a_topic_that_syncs_a_follower_holds_only_what_it_has_synced() {
    let [mut a, mut b, _] = trio(&Assignment { fsync: AckFsync::Always, ..assignment(0, &[A, B]) });
    a.append_now(&batch(&["1"]), 0).unwrap();
    let sent = ask(&mut a, B, &b);
    take(&mut b, sent).unwrap();
    ask(&mut a, B, &b);
    assert_eq!(a.high_watermark(), at(0));
    assert!(b.request_sync());
    sync(&mut b);
    ask(&mut a, B, &b);
    assert_eq!(a.high_watermark(), at(1));
}

#[test]
fn a_follower_syncs_for_a_leader_whose_settings_ask_for_it() {
    let [mut a, mut b, _] = trio(&assignment(0, &[A, B]));
    a.assign(Assignment { fsync: AckFsync::Always, ..assignment(0, &[A, B]) });
    a.append_now(&batch(&["1"]), 0).unwrap();
    let sent = ask(&mut a, B, &b);
    take(&mut b, sent).unwrap();
    assert!(b.request_sync());
}

#[test]
fn with_too_few_in_sync_nothing_commits_and_no_producer_is_left_to_wait() {
    let [mut a, mut b, _] = trio(&assignment(0, &[A]));
    assert!(matches!(a.append(&batch(&["1"]), true, 0), Err(AppendError::NotEnoughReplicas)));
    write(&mut a, &["2"]);
    follow(&mut b, &mut a);
    a.propose(|_, _| true).unwrap();
    follow(&mut b, &mut a);
    assert_eq!((a.high_watermark(), values(&a)), (at(0), vec!["2".to_owned()]));
    set_isr(&mut a, &[A, B]);
    assert_eq!(a.high_watermark(), at(1));
}

#[test]
fn requests_from_other_epochs_are_fenced_both_ways() {
    let [mut a, b, _] = trio(&assignment(5, &[A, B]));
    let position = b.position().unwrap();
    for (epoch, refusal) in [(4, NotLeading::OldEpoch), (6, NotLeading::FutureEpoch)] {
        let leader_epoch = LeaderEpoch::new(epoch);
        assert_eq!(a.check_leading(Some(leader_epoch)), Err(refusal));
        let position =
            Position { log_end: LogEnd { leader_epoch, ..position.log_end }, ..position };
        let answer = a.answer(B, BROKER_EPOCH, &position);
        assert!(matches!(answer, Err(AnswerError::NotLeading(why)) if why == refusal));
    }
}

#[test]
fn what_a_follower_held_in_an_earlier_epoch_does_not_count() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B, C]));
    write(&mut a, &["1"]);
    follow(&mut b, &mut a);
    assign([&mut a, &mut c], &assignment(2, &[A, B, C]));
    follow(&mut c, &mut a);
    assert_eq!((a.high_watermark(), a.is_current()), (at(0), false));
    b.assign(assignment(2, &[A, B, C]));
    follow(&mut b, &mut a);
    assert_eq!((a.high_watermark(), a.is_current()), (at(1), true));
}

#[test]
fn an_earlier_broker_epoch_of_a_follower_is_ignored_after_a_later_one() {
    let [mut a, mut b, _] = trio(&assignment(0, &[A, B]));
    let empty = b.position().unwrap();
    write(&mut a, &["1"]);
    let sent = ask(&mut a, B, &b);
    take(&mut b, sent).unwrap();
    a.answer(B, BrokerEpoch::new(2), &empty).unwrap();
    assert!(matches!(
        a.answer(B, BROKER_EPOCH, &b.position().unwrap()),
        Err(AnswerError::UnknownFollower)
    ));
    assert_eq!(a.high_watermark(), at(0));
}

#[test]
fn a_report_that_was_overtaken_does_not_hold_the_high_watermark_back() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B, C]));
    let late = b.position().unwrap();
    write(&mut a, &["1"]);
    follow(&mut b, &mut a);
    a.answer(B, BROKER_EPOCH, &late).unwrap();
    follow(&mut c, &mut a);
    assert_eq!(a.high_watermark(), at(1));
}

#[test]
fn a_replica_that_resigned_takes_no_write_and_commits_no_earlier_one() {
    let [mut a, ..] = trio(&alone(AckFsync::Always));
    write(&mut a, &["1"]);
    let pending = a.begin_sync().unwrap();
    a.resign();
    a.end_sync(pending.sync().unwrap());
    assert!(matches!(a.append(&batch(&["2"]), false, 0), Err(AppendError::NotLeading(_))));
    assert_eq!(a.high_watermark(), at(0));
}

#[test]
fn a_leader_answers_for_its_own_epoch_before_it_has_written_in_it() {
    let [mut a, ..] = trio(&assignment(1, &[A, B]));
    write(&mut a, &["1"]);
    a.assign(assignment(4, &[A, B]));
    let end_of = |epoch| a.end_of_epoch(LeaderEpoch::new(epoch)).map(|(it, end)| (it.get(), end));
    assert_eq!([3, 4, 5].map(end_of), [Some((1, at(1))), Some((4, at(1))), None]);
    assert_eq!(a.epoch_at(at(1)), Some(LeaderEpoch::new(4)));
}
