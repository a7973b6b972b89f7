use std::time::Duration;

use ottla_coordinator::group::command::{Heartbeat, JoinGroup, MemberIdentity, SyncGroup};
use ottla_protocol::ErrorCode;
use ottla_protocol::join_group::JoinGroupResponse;

use crate::requests::{REBALANCE_MS, commit, join, member, share, sync};
use crate::rig::{Rig, SESSION};

fn heartbeat(joined: &JoinGroupResponse) -> Heartbeat {
    Heartbeat { identity: member(&joined.member_id), generation: joined.generation_id }
}

fn settle_alone(rig: &mut Rig, identity: MemberIdentity) -> JoinGroupResponse {
    let joined = rig.call(join(identity)).unwrap();
    assert_eq!(share(&rig.call(sync(&joined)).unwrap()).len(), 6);
    joined
}

/// The leader and a follower, who have joined and not yet asked for their shares.
fn join_two(rig: &mut Rig) -> [JoinGroupResponse; 2] {
    let first = settle_alone(rig, member(""));
    let second = rig.send(join(member("")));
    assert_eq!(rig.call(heartbeat(&first)), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    let leader = rig.call(join(member(&first.member_id))).unwrap();
    [leader, rig.reply::<JoinGroup>(second).unwrap().unwrap()]
}

#[test]
fn nobody_hears_of_an_assignment_before_it_is_committed() {
    let mut rig = Rig::new();
    let tokens = join_two(&mut rig).map(|joined| rig.send(sync(&joined)));
    assert_eq!(rig.unanswered(), 2);
    rig.commit_all();
    let shares = tokens.map(|token| share(&rig.reply::<SyncGroup>(token).unwrap().unwrap()));
    assert_eq!(shares, [&[0, 2, 4][..], &[1, 3, 5]]);
}

#[test]
fn a_stable_group_carries_on_under_a_new_coordinator() {
    let mut rig = Rig::new();
    let joined = settle_alone(&mut rig, member(""));
    rig.fail_over(0);
    assert_eq!(rig.call(heartbeat(&joined)), Ok(()));
    assert_eq!(share(&rig.call(sync(&joined)).unwrap()).len(), 6);
    rig.wait(SESSION);
    assert_eq!(rig.call(heartbeat(&joined)), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn a_member_that_beats_but_never_joins_again_is_left_behind() {
    let mut rig = Rig::new();
    let stuck = settle_alone(&mut rig, member(""));
    let newcomer = rig.send(join(member("")));
    for _ in 0..REBALANCE_MS / 1000 {
        assert_eq!(rig.call(heartbeat(&stuck)), Err(ErrorCode::REBALANCE_IN_PROGRESS));
        rig.wait(Duration::from_secs(1));
    }
    assert_eq!(rig.reply::<JoinGroup>(newcomer).unwrap().unwrap().members.len(), 1);
    assert_eq!(rig.call(heartbeat(&stuck)), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn a_parked_sync_is_answered_when_the_leader_dies_or_the_log_refuses() {
    for is_disk_full in [false, true] {
        let mut rig = Rig::new();
        let [leader, follower] = join_two(&mut rig);
        let parked = rig.send(sync(&follower));
        let expected = if is_disk_full {
            rig.is_disk_full = true;
            rig.send(sync(&leader));
            ErrorCode::COORDINATOR_NOT_AVAILABLE
        } else {
            rig.wait(SESSION);
            ErrorCode::REBALANCE_IN_PROGRESS
        };
        assert_eq!(rig.reply::<SyncGroup>(parked), Some(Err(expected)));
    }
}

#[test]
fn only_the_present_generation_commits() {
    let mut rig = Rig::new();
    let [leader, _] = join_two(&mut rig);
    let from = |id: &str, generation| commit(member(id), generation, &[0], 1);
    let (id, generation) = (&*leader.member_id, leader.generation_id);
    assert_eq!(rig.call(from(id, generation)), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    rig.call(sync(&leader)).unwrap();
    assert_eq!(rig.call(from(id, generation - 1)), Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(rig.call(from("", -1)), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(rig.call(from(id, generation)), Ok(vec![ErrorCode::NONE]));
}

#[test]
fn a_static_member_replaces_its_old_self_without_a_rebalance() {
    let mut rig = Rig::new();
    let named = |id: &str| MemberIdentity { instance_id: Some("i".into()), ..member(id) };
    let old = settle_alone(&mut rig, named(""));
    let new = rig.call(join(named(""))).unwrap();
    assert_eq!((new.generation_id, new.skip_assignment), (old.generation_id, true));
    rig.fail_over(0);
    let from = |id: &str| commit(named(id), old.generation_id, &[0], 1);
    assert_eq!(rig.call(from(&old.member_id)), Err(ErrorCode::FENCED_INSTANCE_ID));
    assert_eq!(rig.call(from(&new.member_id)), Ok(vec![ErrorCode::NONE]));
}

#[test]
fn groups_and_their_members_are_bounded() {
    let mut rig = Rig::new();
    rig.world.has_room_for_key = false;
    assert_eq!(rig.call(join(member(""))), Err(ErrorCode::POLICY_VIOLATION));
    rig.world.has_room_for_key = true;
    settle_alone(&mut rig, member(""));
    (0..5).for_each(|_| _ = rig.send(join(member(""))));
    assert_eq!(rig.call(join(member(""))), Err(ErrorCode::GROUP_MAX_SIZE_REACHED));
}
