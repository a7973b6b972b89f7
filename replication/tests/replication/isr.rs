//! Who leaves the ISR, who joins it, and what holds meanwhile.

use std::time::{Duration, Instant};

use ottla_replication::{Assignment, Replica};

use crate::fixtures::*;

const MAX_LAG: Duration = Duration::from_secs(10);

/// Checks the lag at these seconds after `origin`.
fn check_at(leader: &mut Replica, origin: Instant, seconds: &[u64]) {
    seconds.iter().for_each(|&at| leader.check_lag(origin + Duration::from_secs(at), MAX_LAG));
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_stays_and_a_silent_one_leaves() {
    let ([mut a, mut b, mut c], origin) = (trio(&assignment(0, &[A, B, C])), Instant::now());
    follow(&mut c, &mut a);
    for second in 0..30 {
        write(&mut a, &["x"]);
        let sent = ask(&mut a, B, &b);
        take(&mut b, sent).unwrap();
        check_at(&mut a, origin, &[second]);
        assert_eq!(a.wants_isr_change(), second > 10);
    }
    assert_eq!(a.propose(|_, _| true).unwrap().staying, [A, B]);
}

#[test]
fn a_write_after_a_long_rest_gives_followers_the_whole_time() {
    let ([mut a, mut b, _], origin) = (trio(&assignment(0, &[A, B])), Instant::now());
    follow(&mut b, &mut a);
    check_at(&mut a, origin, &[0, 100]);
    write(&mut a, &["1"]);
    check_at(&mut a, origin, &[101, 111]);
    assert_eq!(a.propose(|_, _| true), None);
}

#[test]
fn the_high_watermark_waits_for_a_leaving_follower_until_the_controller_agrees() {
    let ([mut a, mut b, _], origin) = (trio(&assignment(0, &[A, B, C])), Instant::now());
    write(&mut a, &["1"]);
    follow(&mut b, &mut a);
    check_at(&mut a, origin, &[0, 11]);
    assert_eq!(a.propose(|_, _| true).unwrap().staying, [A, B]);
    follow(&mut b, &mut a);
    assert_eq!(a.high_watermark(), at(0));
    set_isr(&mut a, &[A, B]);
    assert_eq!((a.high_watermark(), a.wants_isr_change()), (at(1), false));
}

#[test]
fn the_high_watermark_waits_for_a_joining_follower_until_the_partition_epoch_rises() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B]));
    follow(&mut c, &mut a);
    let proposal = a.propose(|_, _| true).unwrap();
    assert_eq!(proposal.joining, [(C, BROKER_EPOCH)]);
    write(&mut a, &["1"]);
    // A change of settings says nothing about the proposal.
    a.assign(Assignment { min_in_sync: 2, ..assignment(0, &[A, B]) });
    follow(&mut b, &mut a);
    assert_eq!((a.high_watermark(), a.propose(|_, _| false)), (at(0), Some(proposal)));
    set_isr(&mut a, &[A, B]);
    assert_eq!((a.high_watermark(), a.propose(|_, _| true)), (at(1), None));
}

#[test]
fn a_follower_joins_only_with_all_that_the_last_leader_may_have_acknowledged() {
    let [mut a, mut b, mut c] = trio(&assignment(0, &[A, B]));
    write(&mut a, &["1"]);
    let sent = ask(&mut a, B, &b);
    take(&mut b, sent).unwrap();
    ask(&mut a, B, &b);
    assign([&mut b, &mut c], &assignment(1, &[B]));
    ask(&mut b, C, &c);
    assert_eq!((a.high_watermark(), b.high_watermark()), (at(1), at(0)));
    assert_eq!(b.propose(|_, _| true), None);
    follow(&mut c, &mut b);
    assert_eq!(b.propose(|_, _| false), None);
    assert_eq!(b.propose(|_, _| true).unwrap().joining, [(C, BROKER_EPOCH)]);
}

#[test]
fn a_follower_that_left_for_lagging_does_not_return_on_a_high_watermark_that_stands_still() {
    let ([mut a, mut b, _], origin) = (trio(&assignment(0, &[A, B])), Instant::now());
    write(&mut a, &["1"]);
    check_at(&mut a, origin, &[0, 11]);
    set_isr(&mut a, &[A]);
    ask(&mut a, B, &b);
    assert!(!a.wants_isr_change());
    follow(&mut b, &mut a);
    assert!(a.wants_isr_change());
}

#[test]
fn a_follower_that_the_controller_took_out_must_be_heard_from_again() {
    let [mut a, mut b, _] = trio(&assignment(0, &[A, B]));
    follow(&mut b, &mut a);
    set_isr(&mut a, &[A]);
    assert!(!a.wants_isr_change());
    follow(&mut b, &mut a);
    assert!(a.wants_isr_change());
}
