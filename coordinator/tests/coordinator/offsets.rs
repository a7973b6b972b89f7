use std::time::Duration;

use ottla_coordinator::Producer;
use ottla_coordinator::group::command::{
    CommitOffsets, DeleteGroup, DeleteOffsets, FetchOffsets, JoinGroup,
};
use ottla_coordinator::runtime::partition_of;
use ottla_protocol::consumer_offsets::{OffsetCommitKey, OffsetCommitValue};
use ottla_protocol::{Data, ErrorCode, RecordKey};
use ottla_record::{Decision, ProducerId};

use crate::requests::{beat, commit, join, member, offset_of};
use crate::rig::{RETENTION, Rig, SESSION, topic_id};

fn at(offset: i64) -> CommitOffsets {
    commit(member(""), -1, &[0], offset)
}

const PRODUCER: Producer = Producer { id: ProducerId::new(7), epoch: 0 };

fn pending(offset: i64) -> CommitOffsets {
    CommitOffsets { producer: Some(PRODUCER), ..at(offset) }
}

fn is_stable(rig: &mut Rig) -> bool {
    let topics = Some(vec![("t".into(), vec![0])]);
    let found = rig.call(FetchOffsets { topics, requires_stable: true, ..Default::default() });
    found.unwrap()[0].partitions[0].error_code != ErrorCode::UNSTABLE_OFFSET_COMMIT
}

#[test]
fn a_transactions_offset_is_pending_until_its_marker() {
    for (decision, offset) in [(Decision::Commit, 2), (Decision::Abort, 1)] {
        let mut rig = Rig::new();
        rig.call(at(1)).unwrap();
        rig.call(pending(2)).unwrap();
        for _live_and_then_replayed in 0..2 {
            rig.wait(2 * RETENTION);
            assert_eq!((offset_of(&mut rig, 0), is_stable(&mut rig)), (1, false));
            rig.fail_over(0);
        }
        rig.mark(PRODUCER, decision);
        rig.check_replay(0);
        assert_eq!((offset_of(&mut rig, 0), is_stable(&mut rig)), (offset, true));
    }
}

#[test]
fn what_follows_a_pending_offset_in_the_log_prevails_over_it() {
    let mut rig = Rig::new();
    rig.call(pending(2)).unwrap();
    rig.call(at(3)).unwrap();
    rig.mark(PRODUCER, Decision::Commit);
    rig.check_replay(0);
    assert_eq!(offset_of(&mut rig, 0), 3);

    rig.call(pending(4)).unwrap();
    assert_eq!(rig.call(DeleteGroup), Ok(()));
    rig.mark(PRODUCER, Decision::Commit);
    rig.check_replay(0);
    assert_eq!(offset_of(&mut rig, 0), -1);
}

#[test]
fn an_offset_is_neither_acknowledged_nor_shown_until_it_is_committed() {
    let mut rig = Rig::new();
    rig.call(at(1)).unwrap();
    let token = rig.send(at(2));
    assert_eq!((rig.reply::<CommitOffsets>(token), offset_of(&mut rig, 0)), (None, 1));
    rig.commit_all();
    assert!(rig.reply::<CommitOffsets>(token).unwrap().is_ok());
    assert_eq!(offset_of(&mut rig, 0), 2);

    rig.is_disk_full = true;
    assert_eq!(rig.call(at(3)), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    assert_eq!(offset_of(&mut rig, 0), 2);
}

#[test]
fn a_deletion_takes_the_commits_before_it_along_for_good() {
    let mut rig = Rig::new();
    rig.call(at(1)).unwrap();
    rig.send(commit(member(""), -1, &[1], 1));
    assert_eq!(rig.call(DeleteGroup), Ok(()));
    rig.fail_over(0);
    assert!(!rig.has_group());
}

#[test]
fn offsets_do_not_pass_to_a_new_topic_of_the_same_name() {
    let mut rig = Rig::new();
    rig.call(at(1)).unwrap();
    rig.world.topic = Some(topic_id(2));
    assert_eq!(offset_of(&mut rig, 0), -1);
    rig.on_topics_deleted();
    rig.commit_all();
    assert!(!rig.has_group());
}

#[test]
fn an_offset_that_is_uncommitted_when_its_topic_is_deleted_is_removed_too() {
    let mut rig = Rig::new();
    rig.send(at(1));
    rig.world.topic = None;
    rig.on_topics_deleted();
    rig.commit_all();
    assert!(!rig.has_group());
}

#[test]
fn an_offset_with_a_retention_of_its_own_does_not_pass_to_a_new_topic() {
    let mut rig = Rig::new();
    rig.call(CommitOffsets { retention_ms: Some(i64::MAX), ..at(1) }).unwrap();
    rig.check_replay(usize::MAX);
    rig.world.topic = Some(topic_id(2));
    assert_eq!(offset_of(&mut rig, 0), -1);
    rig.fail_over(0);
    assert_eq!(offset_of(&mut rig, 0), -1);
    rig.commit_all();
    assert!(!rig.has_group());
}

#[test]
fn an_offset_that_was_stored_without_a_topic_id_gets_one_when_it_is_loaded() {
    let key = OffsetCommitKey { group: "g".into(), topic: "t".into(), partition: 0 };
    let value = OffsetCommitValue { offset: 7, expire_timestamp: i64::MAX, ..Default::default() };
    let mut rig = Rig::new();
    rig.upgrade_with(&key.encode().unwrap(), &value.encode(1).unwrap());
    rig.wait(2 * RETENTION);
    assert_eq!(offset_of(&mut rig, 0), 7);
    rig.world.topic = Some(topic_id(2));
    rig.fail_over(0);
    assert_eq!(offset_of(&mut rig, 0), -1);
}

#[test]
fn a_coordinator_whose_metadata_is_behind_keeps_the_offsets_of_topics_that_it_does_not_know() {
    // It knows no topic of the name, or an earlier one.
    for known in [None, Some(topic_id(2))] {
        let mut rig = Rig::new();
        rig.call(at(7)).unwrap();
        (rig.world.topic, rig.world.is_behind) = (known, true);
        rig.fail_over(0);
        rig.on_topics_deleted();
        rig.wait(RETENTION / 2);
        assert_eq!(offset_of(&mut rig, 0), -1);
        rig.world.topic = Some(topic_id(1));
        assert_eq!(offset_of(&mut rig, 0), 7);
    }
}

#[test]
fn an_old_offset_of_an_unknown_topic_stays_while_its_group_has_members() {
    let mut rig = Rig::new();
    rig.call(at(7)).unwrap();
    rig.call(beat(member("a"), 0, &[])).unwrap();
    (rig.world.topic, rig.world.is_behind) = (None, true);
    for _ in 0..3 * RETENTION.as_secs() / SESSION.as_secs() {
        rig.wait(SESSION / 2);
        rig.call(beat(member("a"), 0, &[])).unwrap();
    }
    rig.world.topic = Some(topic_id(1));
    assert_eq!(offset_of(&mut rig, 0), 7);
}

#[test]
fn an_offset_in_use_stays_and_its_retention_starts_when_the_last_member_goes() {
    let mut rig = Rig::new();
    let epoch = rig.call(beat(member("a"), 0, &[])).unwrap().member_epoch;
    rig.call(commit(member("a"), epoch, &[0], 7)).unwrap();
    for _ in 0..3 * RETENTION.as_secs() / SESSION.as_secs() {
        rig.wait(SESSION / 2);
        rig.call(beat(member("a"), epoch, &[])).unwrap();
    }
    let delete = DeleteOffsets { partitions: vec![("t".into(), 0)] };
    assert_eq!(rig.call(delete), Ok(vec![ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC]));
    assert_eq!(rig.call(DeleteGroup), Err(ErrorCode::NON_EMPTY_GROUP));

    rig.call(beat(member("a"), -1, &[])).unwrap();
    rig.fail_over(0);
    rig.wait(RETENTION - Duration::from_secs(1));
    assert_eq!(offset_of(&mut rig, 0), 7);
    rig.wait(Duration::from_secs(60));
    assert!(!rig.has_group());
}

#[test]
fn an_offset_with_a_retention_of_its_own_goes_by_that() {
    let mut rig = Rig::new();
    for (partition, retention) in [(0, RETENTION / 2), (1, RETENTION * 2)] {
        let retention_ms = Some(retention.as_millis() as i64);
        rig.call(CommitOffsets { retention_ms, ..commit(member(""), -1, &[partition], 7) })
            .unwrap();
    }
    rig.fail_over(0);
    for kept in [[-1, 7], [-1, 7], [-1, 7], [-1, -1]] {
        rig.wait(RETENTION / 2);
        assert_eq!([0, 1].map(|partition| offset_of(&mut rig, partition)), kept);
    }
}

#[test]
fn a_change_of_protocol_that_comes_to_nothing_leaves_retention_as_it_was() {
    let mut rig = Rig::new();
    rig.call(at(7)).unwrap();
    rig.wait(RETENTION / 2);
    rig.call(beat(member("a"), 0, &[])).unwrap();
    rig.call(beat(member("a"), -1, &[])).unwrap();
    rig.wait(RETENTION / 4);
    let promised = rig.call(JoinGroup { can_rejoin_with_id: true, ..join(member("")) }).unwrap();
    assert_eq!(promised.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    rig.fail_over(0);
    rig.wait(RETENTION / 2);
    assert_eq!(offset_of(&mut rig, 0), 7);
    rig.wait(RETENTION / 4);
    assert!(!rig.has_group());
}

/// "polygenelubricants" hashes to the least `int`, which has no absolute value.
#[test]
fn groups_are_placed_by_javas_hash() {
    let groups = ["a", "hello", "polygenelubricants", "\u{1f600}"];
    assert_eq!(groups.map(|group| partition_of(group, 50)), [47, 22, 0, 49]);
}
