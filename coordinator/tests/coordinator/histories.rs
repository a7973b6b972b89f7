//! Random histories: members come, stall and die, answers are lost, and the coordinator changes.

use std::time::Duration;

use ottla_coordinator::group::command::Reply;
use ottla_coordinator::group::command::{Heartbeat, LeaveGroup};
use ottla_protocol::join_group::JoinGroupResponse;
use ottla_protocol::{ErrorCode, Str};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::requests::{assigned, beat, commit, join_owning, member, offset_of, share, sync};
use crate::rig::{PARTITIONS, Rig};

const MEMBERS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    /// Classic. The member gives up all its partitions before it joins.
    Eager,
    /// Classic. The member keeps its partitions until an assignment lacks them.
    Cooperative,
    Consumer,
}

#[derive(Default)]
struct Member {
    /// Drawn when it first acts, so a restart may change it.
    protocol: Option<Protocol>,
    /// A cooperative member has to join again, and keeps its generation until then.
    must_join: bool,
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
    /// Those that members draw from.
    protocols: &'static [Protocol],
    members: [Member; MEMBERS],
    /// The member to which each partition was last given.
    owners: [Option<usize>; PARTITIONS as usize],
    acknowledged: [i64; PARTITIONS as usize],
    steps: i64,
    counts: Counts,
    /// The group's type at the last step, if any member then owned a partition.
    running_as: Option<Str>,
}

#[derive(Debug, Default)]
struct Counts {
    /// Commits that were refused for coming from a former owner.
    refused_commits: usize,
    upgrades: usize,
    downgrades: usize,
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
                self.rig.send(LeaveGroup { members: vec![member(&leaver.id)] });
            }
        }
        while let Some((token, reply)) = self.rig.replies.pop_front() {
            let is_lost = with_faults && self.random.random_bool(0.05);
            let waits = |member: &Member| member.waiting.is_some_and(|(own, _)| own == token);
            if let Some(who) = self.members.iter().position(waits) {
                self.hear(who, reply, is_lost);
            }
        }
        let is_running = self.members.iter().any(|member| !member.owned.is_empty());
        let running_as = self.rig.group_type().filter(|_| is_running);
        match (self.running_as.as_deref(), running_as.as_deref()) {
            (Some("classic"), Some("consumer")) => self.counts.upgrades += 1,
            (Some("consumer"), Some("classic")) => self.counts.downgrades += 1,
            _ => {}
        }
        self.running_as = running_as;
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
        let drawn = self.protocols[self.random.random_range(0..self.protocols.len())];
        let protocol = *me.protocol.get_or_insert(drawn);
        if let Some(told) = me.told.take_if(|_| !was_stalled && self.random.random_bool(0.3)) {
            let revokes = me.owned.iter().any(|own| !told.contains(own));
            me.must_join |= revokes && protocol == Protocol::Cooperative;
            me.owned = told;
        }
        let identity = member(&me.id);
        if !me.owned.is_empty() && (was_stalled || self.random.random_bool(0.5)) {
            let token = rig.send(commit(identity, me.epoch, &me.owned, self.steps));
            return me.waiting = Some((token, Some(self.steps)));
        }
        let joins = me.epoch == 0 || me.must_join;
        let token = match (protocol, &me.joined) {
            (Protocol::Consumer, _) => rig.send(beat(identity, me.epoch, &me.owned)),
            (_, Some(joined)) => rig.send(sync(joined)),
            (_, None) if joins && me.told.is_none() => rig.send(join_owning(identity, &me.owned)),
            (_, None) => rig.send(Heartbeat { identity, generation: me.epoch }),
        };
        me.waiting = Some((token, None));
    }

    fn hear(&mut self, who: usize, reply: Result<Reply, ErrorCode>, is_lost: bool) {
        let me = &mut self.members[who];
        let (_, offset) = me.waiting.take().unwrap();
        let is_cooperative = me.protocol == Some(Protocol::Cooperative);
        let share = match &reply {
            Ok(Reply::SyncGroup(synced)) => share(synced),
            Ok(Reply::ConsumerHeartbeat(response)) => assigned(response),
            _ => Vec::new(),
        };
        share.iter().for_each(|&partition| self.owners[partition as usize] = Some(who));
        match reply {
            Ok(Reply::CommitOffsets(_)) => {
                for partition in me.owned.iter().map(|&partition| partition as usize) {
                    assert_eq!(self.owners[partition], Some(who), "two members own a partition");
                    self.acknowledged[partition] = offset.unwrap();
                }
            }
            _ if is_lost => {}
            Ok(Reply::JoinGroup(joined)) => {
                (me.epoch, me.must_join) = (joined.generation_id, false);
                (me.id, me.joined) = (joined.member_id.clone(), Some(joined));
            }
            Ok(Reply::SyncGroup(_)) if is_cooperative => (me.joined, me.told) = (None, Some(share)),
            Ok(Reply::SyncGroup(_)) => (me.joined, me.owned) = (None, share),
            Ok(Reply::ConsumerHeartbeat(response)) => {
                (me.id, me.epoch) = (response.member_id.unwrap(), response.member_epoch);
                me.told = Some(share);
            }
            Ok(_) | Err(ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE) => {}
            Err(_) if offset.is_some() => self.counts.refused_commits += 1,
            Err(ErrorCode::REBALANCE_IN_PROGRESS) if is_cooperative => {
                (me.joined, me.must_join) = (None, true);
            }
            Err(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND) => {
                *me = Member { protocol: me.protocol, ..Member::default() }
            }
            Err(_) => {
                *me = Member { id: me.id.clone(), protocol: me.protocol, ..Member::default() }
            }
        }
    }

    fn is_settled(&self) -> bool {
        let mut owned: Vec<_> = self.members.iter().flat_map(|me| me.owned.clone()).collect();
        owned.sort_unstable();
        let is_fair = self.members.iter().all(|me| (1..=2).contains(&me.owned.len()));
        is_fair && owned.into_iter().eq(0..PARTITIONS)
    }
}

fn play(protocols: &'static [Protocol], seed: u64) -> Counts {
    let mut history = History {
        rig: Rig::new(),
        random: SmallRng::seed_from_u64(seed),
        protocols,
        members: Default::default(),
        owners: Default::default(),
        acknowledged: [-1; _],
        steps: 0,
        counts: Counts::default(),
        running_as: None,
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
    history.counts
}

fn play_all(protocols: &'static [Protocol], seeds: u64) -> Counts {
    let mut total = Counts::default();
    for seed in 0..seeds {
        let outcome = std::panic::catch_unwind(|| play(protocols, seed));
        let counts = outcome.unwrap_or_else(|_| panic!("seed {seed} fails"));
        total.refused_commits += counts.refused_commits;
        total.upgrades += counts.upgrades;
        total.downgrades += counts.downgrades;
    }
    assert!(total.refused_commits > 20, "too few former owners were met: {total:?}");
    total
}

#[test]
fn a_classic_group_gives_each_partition_one_owner_whatever_happens() {
    play_all(&[Protocol::Eager], 60);
}

#[test]
fn a_consumer_group_gives_each_partition_one_owner_whatever_happens() {
    play_all(&[Protocol::Consumer], 60);
}

#[test]
fn a_group_of_both_protocols_gives_each_partition_one_owner_whatever_happens() {
    let counts = play_all(&[Protocol::Eager, Protocol::Cooperative, Protocol::Consumer], 100);
    assert!(counts.upgrades > 25 && counts.downgrades > 25, "{counts:?}");
}
