//! Random histories: members come, stall and die, answers are lost, and the coordinator changes.

use std::time::Duration;

use ottla_coordinator::Answer;
use ottla_coordinator::command::{Heartbeat, Leave};
use ottla_protocol::join_group::JoinGroupResponse;
use ottla_protocol::{ErrorCode, Str};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::requests::{assigned, beat, commit, join, member, offset_of, sync};
use crate::rig::{PARTITIONS, Rig};

const MEMBERS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Classic,
    Consumer,
}

#[derive(Default)]
struct Member {
    id: Str,
    /// Its generation or member epoch. 0 while it is outside the group.
    epoch: i32,
    owned: Vec<i32>,
    /// What it has been told to keep, and has not acted on yet.
    told: Option<Vec<i32>>,
    /// The generation that it has yet to get its share of.
    joined: Option<JoinGroupResponse>,
    /// Its request, and the offset if that is a commit.
    waiting: Option<(usize, Option<i64>)>,
    asleep_for: u32,
    /// It hangs until one of its partitions has gone to another, and then commits at once.
    is_stalled: bool,
}

struct History {
    rig: Rig,
    random: SmallRng,
    protocol: Protocol,
    members: [Member; MEMBERS],
    /// The member to which each partition was last given.
    owners: [Option<usize>; PARTITIONS as usize],
    acknowledged: [i64; PARTITIONS as usize],
    steps: i64,
    refused_commits: usize,
}

impl History {
    fn step(&mut self, with_faults: bool) {
        self.steps += 1;
        let who = self.random.random_range(0..MEMBERS);
        match self.random.random_range(0..if with_faults { 102 } else { 94 }) {
            0..50 => self.act(who),
            50..80 => _ = self.rig.commit_one(),
            80..94 => self.rig.pass(Duration::from_millis(100)),
            94 => self.rig.fail_over(self.random.random_range(0..3)),
            95 => self.rig.is_disk_full = self.random.random_bool(0.2),
            96 => self.members[who].asleep_for = self.random.random_range(0..150),
            97 => self.rig.pass(Duration::from_secs(4)),
            98 => self.members[who] = Member::default(),
            99 | 100 => self.members[who].is_stalled = !self.members[who].owned.is_empty(),
            _ => {
                let leaver = std::mem::take(&mut self.members[who]);
                self.rig.send(Leave { members: vec![member(&leaver.id)] });
            }
        }
        while let Some((ticket, answer)) = self.rig.answers.pop_front() {
            let is_lost = with_faults && self.random.random_bool(0.05);
            let waits = |member: &Member| member.waiting.is_some_and(|(own, _)| own == ticket);
            if let Some(who) = self.members.iter().position(waits) {
                self.hear(who, answer, is_lost);
            }
        }
    }

    fn act(&mut self, who: usize) {
        let (me, rig) = (&mut self.members[who], &mut self.rig);
        me.asleep_for = me.asleep_for.saturating_sub(1);
        if me.waiting.is_some() || me.asleep_for > 0 {
            return;
        }
        let was_stalled = me.is_stalled;
        me.is_stalled &= me.owned.iter().all(|&own| self.owners[own as usize] == Some(who));
        if me.is_stalled {
            return;
        }
        if let Some(told) = me.told.take_if(|_| !was_stalled && self.random.random_bool(0.3)) {
            me.owned = told;
        }
        let identity = member(&me.id);
        if !me.owned.is_empty() && (was_stalled || self.random.random_bool(0.5)) {
            let ticket = rig.send(commit(identity, me.epoch, &me.owned, self.steps));
            return me.waiting = Some((ticket, Some(self.steps)));
        }
        let ticket = match (self.protocol, &me.joined) {
            (Protocol::Consumer, _) => rig.send(beat(identity, me.epoch, &me.owned)),
            (Protocol::Classic, Some(joined)) => rig.send(sync(joined)),
            (Protocol::Classic, None) if me.epoch == 0 => rig.send(join(identity)),
            (Protocol::Classic, None) => rig.send(Heartbeat { identity, generation: me.epoch }),
        };
        me.waiting = Some((ticket, None));
    }

    fn hear(&mut self, who: usize, answer: Result<Answer, ErrorCode>, is_lost: bool) {
        let me = &mut self.members[who];
        let (_, offset) = me.waiting.take().unwrap();
        let share = match &answer {
            Ok(Answer::Synchronize(synced)) => {
                synced.assignment.iter().map(|&p| p.into()).collect()
            }
            Ok(Answer::ConsumerHeartbeat(response)) => assigned(response),
            _ => Vec::new(),
        };
        share.iter().for_each(|&partition| self.owners[partition as usize] = Some(who));
        match answer {
            Ok(Answer::CommitOffsets(_)) => {
                for partition in me.owned.iter().map(|&partition| partition as usize) {
                    assert_eq!(self.owners[partition], Some(who), "two members own a partition");
                    self.acknowledged[partition] = offset.unwrap();
                }
            }
            _ if is_lost => {}
            Ok(Answer::Join(joined)) => {
                (me.id, me.joined) = (joined.member_id.clone(), Some(joined))
            }
            Ok(Answer::Synchronize(_)) => {
                (me.epoch, me.owned) = (me.joined.take().unwrap().generation_id, share);
            }
            Ok(Answer::ConsumerHeartbeat(response)) => {
                (me.id, me.epoch) = (response.member_id.unwrap(), response.member_epoch);
                me.told = Some(share);
            }
            Ok(_) | Err(ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE) => {}
            Err(_) if offset.is_some() => self.refused_commits += 1,
            Err(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND) => {
                *me = Member::default()
            }
            Err(_) => *me = Member { id: me.id.clone(), ..Member::default() },
        }
    }

    fn is_settled(&self) -> bool {
        let mut owned: Vec<_> = self.members.iter().flat_map(|me| me.owned.clone()).collect();
        owned.sort_unstable();
        let is_fair = self.members.iter().all(|me| (1..=2).contains(&me.owned.len()));
        is_fair && owned.into_iter().eq(0..PARTITIONS)
    }
}

/// Returns how many commits were refused for coming from a former owner.
fn play(protocol: Protocol, seed: u64) -> usize {
    let (members, owners) = Default::default();
    let (rig, random) = (Rig::new(), SmallRng::seed_from_u64(seed));
    let acknowledged = [-1; _];
    let mut history = History {
        rig,
        random,
        protocol,
        members,
        owners,
        acknowledged,
        steps: 0,
        refused_commits: 0,
    };
    for _ in 0..4 {
        // A classic rebalance seldom ends among faults. A lull gives partitions to those who will
        // stall, and takes them from those who have.
        (0..300).for_each(|_| history.step(false));
        (0..300).for_each(|_| history.step(true));
        history.rig.check_replay(history.random.random_range(0..100));
        for (partition, acknowledged) in (0..).zip(history.acknowledged) {
            assert!(offset_of(&mut history.rig, partition) >= acknowledged, "a commit was lost");
        }
    }
    history.rig.is_disk_full = false;
    history.members.iter_mut().for_each(|member| member.is_stalled = false);
    let settles = (0..20_000).any(|_| {
        history.step(false);
        history.is_settled()
    });
    assert!(settles, "the group never settles");
    (0..10).for_each(|_| history.rig.wait(Duration::from_secs(60)));
    assert_eq!(history.rig.unanswered(), 0);
    history.refused_commits
}

fn play_all(protocol: Protocol) {
    let play = |seed| {
        let outcome = std::panic::catch_unwind(|| play(protocol, seed));
        outcome.unwrap_or_else(|_| panic!("seed {seed} fails"))
    };
    let met: usize = (0..60).map(play).sum();
    assert!(met > 20, "only {met} former owners were met");
}

#[test]
fn a_classic_group_gives_each_partition_one_owner_whatever_happens() {
    play_all(Protocol::Classic);
}

#[test]
fn a_consumer_group_gives_each_partition_one_owner_whatever_happens() {
    play_all(Protocol::Consumer);
}
