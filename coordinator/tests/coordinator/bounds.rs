//! What keeps a group's memory, writes and work within bounds.

use ottla_coordinator::group::command::{CommitOffsets, ConsumerHeartbeat, DeleteGroup, JoinGroup};
use ottla_protocol::{ErrorCode, Str};

use crate::requests::{assigned, beat, commit, join, member, offset_of, share, sync};
use crate::rig::{Rig, SESSION};

const LARGE: usize = 100_000;
const FULL: ErrorCode = ErrorCode::POLICY_VIOLATION;

fn roomy() -> Rig {
    let mut rig = Rig::new();
    rig.world.settings.max_consumer_members = 1000;
    rig.world.settings.max_offset_metadata_bytes = 4096;
    rig.fail_over(0);
    rig
}

fn with_metadata(partition: i32, metadata_bytes: usize) -> CommitOffsets {
    let mut commit = commit(member(""), -1, &[partition], 1);
    commit.offsets[0].metadata = "n".repeat(metadata_bytes).into();
    commit
}

fn large_join(id: &str) -> JoinGroup {
    let mut join = join(member(id));
    join.protocols[0].metadata = vec![0; LARGE].into();
    join
}

fn by_pattern(id: usize, pattern: String) -> ConsumerHeartbeat {
    let joining = beat(member(&id.to_string()), 0, &[]);
    ConsumerHeartbeat { topic_names: None, pattern: Some(pattern.into()), ..joining }
}

#[test]
fn all_that_a_group_holds_is_counted_until_it_goes() {
    let mut rig = roomy();
    rig.call(with_metadata(0, 4000)).unwrap();
    let offsets = rig.held_bytes();
    rig.call(with_metadata(0, 1000)).unwrap();
    assert_eq!(rig.held_bytes(), offsets - 3000);

    let joined = rig.call(large_join("")).unwrap();
    assert!(rig.held_bytes() > LARGE);
    let mut shares = sync(&joined);
    shares.assignments[0].assignment = vec![0; 3 * LARGE].into();
    rig.call(shares).unwrap();
    rig.fail_over(0);
    assert!(rig.held_bytes() > 4 * LARGE);
    rig.wait(SESSION);
    assert!(rig.held_bytes() < offsets);

    let topic_names = Some((0..LARGE / 100).map(|n| format!("{n:100}").into()).collect());
    rig.call(ConsumerHeartbeat { topic_names, ..beat(member("a"), 0, &[]) }).unwrap();
    rig.fail_over(0);
    assert!(rig.held_bytes() > LARGE);
    rig.wait(SESSION);
    rig.call(DeleteGroup).unwrap();
    assert_eq!(rig.held_bytes(), 0);
}

#[test]
fn a_full_node_takes_only_commits_that_replace_as_much() {
    let mut rig = roomy();
    rig.call(with_metadata(0, 5)).unwrap();
    rig.world.has_room_to_grow = false;
    assert_eq!(rig.call(with_metadata(0, 5)), Ok(vec![ErrorCode::NONE]));
    assert_eq!(rig.call(with_metadata(0, 6)), Ok(vec![FULL]));
    assert_eq!(rig.call(with_metadata(1, 0)), Ok(vec![FULL]));
    rig.group = "new".into();
    assert_eq!(rig.call(with_metadata(0, 0)), Err(FULL));
}

#[test]
fn on_a_full_node_a_classic_group_rebalances_but_does_not_grow() {
    let mut rig = Rig::new();
    let id = rig.call(join(member(""))).unwrap().member_id;
    rig.world.has_room_to_grow = false;
    assert_eq!(rig.call(join(member(""))), Err(FULL));
    assert_eq!(rig.call(large_join(&id)), Err(FULL));
    let mut shares = sync(&rig.call(join(member(&id))).unwrap());
    shares.assignments[0].assignment = vec![0; LARGE].into();
    assert_eq!(rig.call(shares), Err(FULL));
    let joined = rig.call(join(member(&id))).unwrap();
    assert_eq!(share(&rig.call(sync(&joined)).unwrap()).len(), 6);
}

#[test]
fn on_a_full_node_a_consumer_group_rebalances_but_does_not_grow() {
    let mut rig = Rig::new();
    let of = |id, epoch, topic: &'static str| ConsumerHeartbeat {
        topic_names: Some(vec![topic.into()]),
        ..beat(member(id), epoch, &[])
    };
    let idle = rig.call(of("a", 0, "u")).unwrap().member_epoch;
    rig.world.has_room_to_grow = false;
    assert_eq!(rig.call(of("b", 0, "u")), Err(FULL));
    assert_eq!(rig.call(of("a", idle, "longer")), Err(FULL));
    assert_eq!(rig.call(of("a", idle, "t")), Err(FULL));

    rig.world.has_room_to_grow = true;
    rig.call(of("a", idle, "t")).unwrap();
    let epoch = rig.call(of("b", 0, "t")).unwrap().member_epoch;
    rig.world.has_room_to_grow = false;
    rig.call(of("a", -1, "t")).unwrap();
    assert_eq!(assigned(&rig.call(of("b", epoch, "t")).unwrap()).len(), 6);
}

#[test]
fn a_group_has_a_bounded_number_of_different_patterns() {
    let mut rig = roomy();
    (0..32).for_each(|id| drop(rig.call(by_pattern(id, format!("t|{id}"))).unwrap()));
    let refused = rig.call(by_pattern(32, "new".into()));
    assert_eq!(refused, Err(ErrorCode::INVALID_REGULAR_EXPRESSION));
    rig.call(by_pattern(32, "t|0".into())).unwrap();
    rig.call(by_pattern(1, "new".into())).unwrap();
}

#[test]
fn the_assignor_is_not_given_more_than_it_can_hold() {
    let mut rig = roomy();
    (0..101).for_each(|id| drop(rig.call(by_pattern(id, ".*".into())).unwrap()));
    rig.world.nameless_topics = 100_000;
    rig.fail_over(0);
    assert_eq!(rig.call(by_pattern(101, ".*".into())), Err(ErrorCode::GROUP_MAX_SIZE_REACHED));
    // The members share one list of their topics.
    assert!((1_600_000..3_200_000).contains(&rig.held_bytes()));
}

#[test]
fn members_that_are_too_many_for_one_write_are_expelled_in_several() {
    let mut rig = roomy();
    rig.group = "g".repeat(32_000).into();
    (0..360).for_each(|id| drop(rig.call(beat(member(&id.to_string()), 0, &[])).unwrap()));
    rig.wait(SESSION);
    assert_eq!(rig.call(DeleteGroup), Ok(()));
}

#[test]
fn a_small_commit_does_not_become_a_large_write() {
    let mut rig = Rig::new();
    (rig.group, rig.world.partitions) = (Str::from("g".repeat(32_000)), 100);
    let mut repeats = commit(member(""), -1, &[0; 100], 1);
    repeats.offsets[99].offset = 2;
    assert_eq!(rig.call(repeats), Ok(vec![ErrorCode::NONE; 100]));
    assert_eq!(offset_of(&mut rig, 0), 2);
    let all = commit(member(""), -1, &Vec::from_iter(0..100), 3);
    assert_eq!(rig.call(all), Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE));
    assert!(rig.logged_bytes() < 2 * 32_000);
}
