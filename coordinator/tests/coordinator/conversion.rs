//! A running group that changes its protocol.

use ottla_coordinator::group::command::{DescribeConsumer, Heartbeat, JoinGroup, MemberIdentity};
use ottla_protocol::consumer_protocol::ConsumerProtocolAssignment;
use ottla_protocol::join_group::{JoinGroupResponse, Protocol};
use ottla_protocol::{Data, ErrorCode};

use crate::requests::{
    REBALANCE_MS, assigned, beat, commit, join, join_owning, member, share, sync,
};
use crate::rig::{Rig, SESSION};

const ALL: [i32; 6] = [0, 1, 2, 3, 4, 5];
const REBALANCING: Result<(), ErrorCode> = Err(ErrorCode::REBALANCE_IN_PROGRESS);

/// Joins and syncs.
fn enter(rig: &mut Rig, join: JoinGroup) -> (JoinGroupResponse, Vec<i32>) {
    let joined = rig.call(join).unwrap();
    let share = share(&rig.call(sync(&joined)).unwrap());
    (joined, share)
}

fn heartbeat(rig: &mut Rig, joined: &JoinGroupResponse) -> Result<(), ErrorCode> {
    rig.call(Heartbeat { identity: member(&joined.member_id), generation: joined.generation_id })
}

/// A classic member, and the member `new` of the consumer protocol. Each has three partitions.
fn mixed(rig: &mut Rig) -> JoinGroupResponse {
    let (old, _) = enter(rig, join(member("")));
    rig.call(beat(member("new"), 0, &[])).unwrap();
    let (old, share) = enter(rig, join(member(&old.member_id)));
    assert_eq!(share.len(), 3);
    assert_eq!(assigned(&rig.call(beat(member("new"), 0, &[])).unwrap()).len(), 3);
    old
}

#[test]
fn a_member_of_the_consumer_protocol_converts_a_running_classic_group() {
    let mut rig = Rig::new();
    let (old, _) = enter(&mut rig, join(member("")));
    let new = rig.call(beat(member("new"), 0, &[])).unwrap();
    assert_eq!(assigned(&new), [], "the classic member still has them");
    rig.check_replay(usize::MAX);
    rig.fail_over(0);
    let described = rig.call(DescribeConsumer).unwrap();
    assert_eq!(Vec::from_iter(described.members.iter().map(|it| it.member_type)), [0, 1]);

    assert_eq!(heartbeat(&mut rig, &old), REBALANCING);
    let mut last_commit = commit(member(&old.member_id), old.generation_id, &ALL, 7);
    last_commit.knows_member_epochs = false;
    assert_eq!(rig.call(last_commit.clone()), Ok(vec![ErrorCode::NONE; 6]));
    let (old, kept) = enter(&mut rig, join(member(&old.member_id)));
    assert_eq!((kept.len(), heartbeat(&mut rig, &old)), (3, Ok(())));
    assert_eq!(rig.call(last_commit), Err(ErrorCode::ILLEGAL_GENERATION));
    let given = assigned(&rig.call(beat(member("new"), new.member_epoch, &[])).unwrap());
    assert_eq!(given, Vec::from_iter(ALL.into_iter().filter(|it| !kept.contains(it))));
}

#[test]
fn a_cooperative_member_keeps_its_partitions_through_a_conversion_in_mid_rebalance() {
    let mut rig = Rig::new();
    let (old, _) = enter(&mut rig, join(member("")));
    // A new generation has begun, and has no assignment yet.
    let old = rig.call(join_owning(member(&old.member_id), &ALL)).unwrap();
    assert_eq!(assigned(&rig.call(beat(member("new"), 0, &[])).unwrap()), []);
    let (_, kept) = enter(&mut rig, join_owning(member(&old.member_id), &ALL));
    assert_eq!(assigned(&rig.call(beat(member("new"), 0, &[])).unwrap()), []);
    assert_eq!(enter(&mut rig, join_owning(member(&old.member_id), &kept)).1, kept);
    assert_eq!(assigned(&rig.call(beat(member("new"), 0, &[])).unwrap()).len(), 3);
}

#[test]
fn a_join_that_is_parked_when_the_group_is_converted_is_answered() {
    let mut rig = Rig::new();
    enter(&mut rig, join(member("")));
    let parked = rig.send(join(member("")));
    rig.call(beat(member("new"), 0, &[])).unwrap();
    assert_eq!(rig.reply::<JoinGroup>(parked), Some(Err(ErrorCode::REBALANCE_IN_PROGRESS)));
}

#[test]
fn the_group_is_classic_again_and_rebalances_once_its_last_other_member_has_gone() {
    for fails_over in [false, true] {
        let mut rig = Rig::new();
        let old = mixed(&mut rig);
        rig.call(beat(member("new"), -1, &[])).unwrap();
        rig.check_replay(usize::MAX);
        if fails_over {
            rig.fail_over(0);
        }
        assert_eq!(rig.group_type().unwrap(), "classic");
        assert_eq!(heartbeat(&mut rig, &old), REBALANCING);
        let (old, share) = enter(&mut rig, join(member(&old.member_id)));
        assert_eq!((old.leader, share), (old.member_id, ALL.to_vec()));
    }
}

#[test]
fn a_member_whose_removal_made_the_group_classic_is_told_to_join_again() {
    let mut rig = Rig::new();
    let old = mixed(&mut rig);
    rig.wait(SESSION / 2);
    assert_eq!(heartbeat(&mut rig, &old), Ok(()));
    rig.wait(SESSION / 2);
    assert_eq!(rig.group_type().unwrap(), "classic");
    let stalled = beat(member("new"), old.generation_id, &[]);
    assert_eq!(rig.call(stalled), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    rig.call(beat(member("new"), 0, &[])).unwrap();
    assert_eq!(rig.group_type().unwrap(), "consumer");
}

#[test]
fn a_static_member_restarts_with_the_other_protocol_and_keeps_its_partitions() {
    let instance = |id: &str| MemberIdentity { instance_id: Some("i".into()), ..member(id) };
    let mut rig = Rig::new();
    let (old, _) = enter(&mut rig, join(instance("")));
    assert_eq!(assigned(&rig.call(beat(instance("new"), 0, &[])).unwrap()), ALL);
    let fenced = Heartbeat { identity: instance(&old.member_id), generation: old.generation_id };
    assert_eq!(rig.call(fenced), Err(ErrorCode::FENCED_INSTANCE_ID));
    rig.call(beat(instance("new"), -2, &[])).unwrap();
    let back = rig.call(join(instance(""))).unwrap();
    assert_eq!(rig.group_type().unwrap(), "classic");
    assert_eq!(enter(&mut rig, join(instance(&back.member_id))).1, ALL);
}

#[test]
fn a_classic_member_that_beats_but_never_joins_again_is_removed_from_a_consumer_group() {
    let mut rig = Rig::new();
    let (old, _) = enter(&mut rig, join(member("")));
    for _ in 0..REBALANCE_MS / (SESSION / 2).as_millis() as i32 {
        assert_eq!(assigned(&rig.call(beat(member("new"), 0, &[])).unwrap()), []);
        assert_eq!(heartbeat(&mut rig, &old), REBALANCING);
        rig.wait(SESSION / 2);
    }
    assert_eq!(heartbeat(&mut rig, &old), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(assigned(&rig.call(beat(member("new"), 0, &[])).unwrap()), ALL);
    // It must learn that it has lost them before it may come back.
    let zombie = rig.call(join_owning(member(&old.member_id), &ALL));
    assert_eq!(zombie, Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn a_group_whose_assignor_has_data_of_its_own_is_not_converted() {
    let mut rig = Rig::new();
    let joined = rig.call(join(member(""))).unwrap();
    let mut shares = sync(&joined);
    let user_data = Some("tasks".into());
    let custom = ConsumerProtocolAssignment { user_data, ..Default::default() };
    shares.assignments[0].assignment = custom.encode(0).unwrap();
    rig.call(shares).unwrap();
    assert_eq!(rig.call(beat(member("new"), 0, &[])), Err(ErrorCode::GROUP_ID_NOT_FOUND));
    assert_eq!(heartbeat(&mut rig, &joined), Ok(()));
}

#[test]
fn a_consumer_group_takes_only_consumers_that_share_an_assignor_with_its_classic_members() {
    let mut rig = Rig::new();
    mixed(&mut rig);
    let usual = join(member(""));
    let renamed = Protocol { name: "other".into(), ..usual.protocols[0].clone() };
    let unreadable = Protocol { metadata: "x".into(), ..usual.protocols[0].clone() };
    for odd in [
        JoinGroup { protocol_type: "connect".into(), ..usual.clone() },
        JoinGroup { protocols: vec![renamed], ..usual.clone() },
        JoinGroup { protocols: vec![unreadable], ..usual },
    ] {
        assert_eq!(rig.call(odd), Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    }
}

#[test]
fn a_log_of_several_conversions_loads_alike_however_far_it_is_compacted() {
    let mut rig = Rig::new();
    let check_every_compaction = |rig: &Rig| (0..40).for_each(|batches| rig.check_replay(batches));
    mixed(&mut rig);
    for _ in 0..2 {
        check_every_compaction(&rig);
        rig.call(beat(member("new"), -1, &[])).unwrap();
        assert_eq!(rig.group_type().unwrap(), "classic");
        check_every_compaction(&rig);
        rig.call(beat(member("new"), 0, &[])).unwrap();
        assert_eq!(rig.group_type().unwrap(), "consumer");
    }
    check_every_compaction(&rig);
}
