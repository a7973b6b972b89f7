use std::sync::Arc;
use std::time::Duration;

use ottla_coordinator::group::command::{ConsumerHeartbeat, MemberIdentity, TopicFilter};
use ottla_protocol::ErrorCode;

use crate::requests::{REBALANCE_MS, assigned, beat, commit, member};
use crate::rig::{Rig, SESSION, topic_id};

const ALL: [i32; 6] = [0, 1, 2, 3, 4, 5];

/// Gives the member's epoch and partitions.
fn step(rig: &mut Rig, id: &str, epoch: i32, owned: &[i32]) -> (i32, Vec<i32>) {
    let response = rig.call(beat(member(id), epoch, owned)).unwrap();
    (response.member_epoch, assigned(&response))
}

#[test]
fn a_partition_moves_only_once_its_owner_has_released_it() {
    let mut rig = Rig::new();
    let (old, _) = step(&mut rig, "a", 0, &[]);
    let (new, nothing) = step(&mut rig, "b", 0, &[]);
    let (_, kept) = step(&mut rig, "a", old, &ALL);
    assert_eq!((nothing.len(), kept.len()), (0, 3));
    rig.fail_over(0);
    assert_eq!(step(&mut rig, "a", old, &ALL), (old, kept.clone()));
    assert_eq!(step(&mut rig, "b", new, &[]), (new, vec![]));

    assert_eq!(step(&mut rig, "a", old, &kept), (new, kept.clone()));
    let (_, moved) = step(&mut rig, "b", new, &[]);
    assert!(moved.len() == 3 && moved.iter().all(|partition| !kept.contains(partition)));
    assert_eq!(rig.call(commit(member("a"), old, &moved, 1)), Err(ErrorCode::STALE_MEMBER_EPOCH));
}

#[test]
fn a_burst_of_joins_shares_a_run_of_the_assignor() {
    let mut rig = Rig::new();
    let (first, _) = step(&mut rig, "a", 0, &[]);
    let ids = ["b", "c", "d", "e"];
    let tokens = ids.map(|id| rig.send(beat(member(id), 0, &[])));
    rig.commit_all();
    let epochs = tokens.map(|it| rig.reply::<ConsumerHeartbeat>(it).unwrap().unwrap().member_epoch);
    // Each run makes a target with a new epoch. Nothing waited behind the first and the last.
    assert_eq!(epochs.map(|epoch| epoch - first), [1, 1, 1, 4]);

    rig.fail_over(0);
    let (_, mut all) = step(&mut rig, "a", first, &ALL);
    step(&mut rig, "a", first, &all);
    for (id, epoch) in ids.into_iter().zip(epochs) {
        let (epoch, partitions) = step(&mut rig, id, epoch, &[]);
        assert_eq!((epoch, partitions.len()), (first + 4, 1));
        all.extend(partitions);
    }
    all.sort_unstable();
    assert_eq!(all, ALL);
}

#[test]
fn a_member_that_holds_on_too_long_is_fenced() {
    let mut rig = Rig::new();
    let (old, _) = step(&mut rig, "a", 0, &[]);
    let (new, _) = step(&mut rig, "b", 0, &[]);
    for _ in 0..REBALANCE_MS / 1000 {
        step(&mut rig, "a", old, &ALL);
        assert_eq!(step(&mut rig, "b", new, &[]).1, []);
        rig.wait(Duration::from_secs(1));
    }
    assert_eq!(step(&mut rig, "b", new, &[]).1, ALL);
    assert_eq!(rig.call(beat(member("a"), old, &ALL)), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn a_static_members_partitions_wait_for_it_for_one_session() {
    let mut rig = Rig::new();
    let named = |id| MemberIdentity { instance_id: Some("i".into()), ..member(id) };
    rig.call(beat(named("a"), 0, &[])).unwrap();
    assert_eq!(rig.call(beat(named("b"), 0, &[])), Err(ErrorCode::UNRELEASED_INSTANCE_ID));
    rig.call(beat(named("a"), -2, &[])).unwrap();
    assert_eq!(assigned(&rig.call(beat(named("b"), 0, &[])).unwrap()), ALL);
    rig.call(beat(named("b"), -2, &[])).unwrap();

    let (epoch, nothing) = step(&mut rig, "c", 0, &[]);
    assert_eq!(nothing, []);
    rig.wait(SESSION / 2);
    step(&mut rig, "c", epoch, &[]);
    rig.wait(SESSION / 2);
    assert_eq!(step(&mut rig, "c", epoch, &[]).1, ALL);
}

#[test]
fn a_pattern_follows_the_topics_that_come() {
    let mut rig = Rig::new();
    rig.world.topic = None;
    let by_pattern = |epoch, pattern: &'static str| ConsumerHeartbeat {
        topic_names: None,
        pattern: Some(pattern.into()),
        ..beat(member("a"), epoch, &[])
    };
    assert_eq!(rig.call(by_pattern(0, "(")), Err(ErrorCode::INVALID_REGULAR_EXPRESSION));
    let joined = rig.call(by_pattern(0, "t.*")).unwrap();
    assert_eq!(assigned(&joined), []);
    rig.world.topic = Some(topic_id(1));
    assert_eq!(assigned(&rig.call(by_pattern(joined.member_epoch, "t.*")).unwrap()), ALL);
}

#[test]
fn after_a_failover_a_pattern_is_matched_with_the_rights_of_its_own_member() {
    let mut rig = Rig::new();
    let of = |id, epoch, pattern: Option<&'static str>| ConsumerHeartbeat {
        topic_names: Some(Vec::new()),
        pattern: pattern.map(Into::into),
        topic_filter: Some(TopicFilter(Arc::new(move |_| pattern.is_some()))),
        ..beat(member(id), epoch, &[])
    };
    let blind = rig.call(of("blind", 0, None)).unwrap();
    let seeing = rig.call(of("seeing", 0, Some("t.*"))).unwrap();
    rig.fail_over(0);
    rig.call(of("blind", blind.member_epoch, None)).unwrap();
    assert_eq!(assigned(&rig.call(of("seeing", seeing.member_epoch, Some("t.*"))).unwrap()), ALL);
}
