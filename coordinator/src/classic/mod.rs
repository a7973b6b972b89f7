//! The classic protocol, in which all members join, and one of them then assigns for all.
//!
//! ```text
//! Empty → Gathering → Syncing → Storing → Stable
//!   ↑                  ↑   ↓       ↓        ↓
//!   └───────────────── Joining ←───┴────────┘
//! ```
//!
//! Only a generation's outcome is in the log: its assignment, or that it is empty. A rebalance in
//! progress is lost with the coordinator, and the members then start it again.

mod conversion;
mod join;
mod members;
mod rebalance;
mod stored;
mod sync;
mod views;

use std::collections::BTreeMap;
use std::time::Instant;

pub(crate) use join::{check_join, new_member_id};
use members::Members;
use ottla_protocol::consumer_offsets::GroupMetadataValue;
use ottla_protocol::{ErrorCode, Str};
pub(crate) use stored::write_empty;

use crate::command::{CommitOffsets, Heartbeat, Identity};
use crate::turn::Turn;
use crate::{Ticket, limits};

#[derive(Debug, Default)]
pub(crate) struct Classic {
    /// What the log says. Changed only by replay.
    stored: Option<GroupMetadataValue>,
    /// The memory that `stored` takes.
    stored_bytes: usize,
    phase: Phase,
    generation: i32,
    protocol_type: Str,
    protocol: Option<Str>,
    /// May name one who has left, until the next generation begins.
    leader: Option<Str>,
    members: Members,
    /// Ids that were handed out with MEMBER_ID_REQUIRED, and when each lapses.
    pending: BTreeMap<Str, Instant>,
    /// Parked requests, by member.
    joins: BTreeMap<Str, Ticket>,
    syncs: BTreeMap<Str, Ticket>,
    /// When members that have not asked for this generation's assignment are removed.
    sync_deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// The first rebalance, which waits for members that nobody knows of yet. Each newcomer has it
    /// wait once more, but never past `limit`.
    Gathering {
        deadline: Instant,
        limit: Instant,
        has_newcomer: bool,
    },
    /// Waits for the members to join again.
    Joining {
        deadline: Instant,
    },
    /// Waits for the leader's assignment.
    Syncing,
    /// Waits for that to be committed.
    Storing,
    Stable,
}

impl Classic {
    /// Whether there is nothing to remember, as after a first join that was refused.
    pub(crate) fn is_vacant(&self) -> bool {
        self.stored.is_none() && self.generation == 0 && !self.expects_members()
    }

    pub(crate) fn expects_members(&self) -> bool {
        self.phase != Phase::Empty || !self.pending.is_empty()
    }

    pub(crate) fn member_count(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let members = (self.members.len() + self.pending.len()) * limits::MEMBER_BYTES;
        let text = self.protocol_type.len() + self.members.offered_bytes();
        size_of::<Self>() + self.stored_bytes + members + text
    }

    pub(crate) fn heartbeat(
        &mut self,
        beat: &Heartbeat,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_member(&beat.identity, beat.generation)?;
        self.members.keep_alive(&beat.identity.member_id, turn);
        if self.is_joining() { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// Members may commit while they are being called to a rebalance, since they still own their
    /// partitions. Between joining and being assigned, they do not know what they own. As
    /// in Kafka, a producer is not told so, since it could not act on it.
    pub(crate) fn check_committer(
        &mut self,
        commit: &CommitOffsets,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_member(&commit.identity, commit.epoch)?;
        if commit.producer.is_some() {
            return Ok(());
        }
        if matches!(self.phase, Phase::Syncing | Phase::Storing) {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.members.keep_alive(&commit.identity.member_id, turn);
        Ok(())
    }

    pub(crate) fn leave(&mut self, leavers: &[Identity], turn: &mut Turn<'_>) -> Vec<ErrorCode> {
        let before = self.members.len();
        let leave = |leaver| self.dismiss(leaver, turn).err().unwrap_or(ErrorCode::NONE);
        let results = leavers.iter().map(leave).collect();
        self.after_departures(before, turn);
        results
    }

    /// Acts on the deadlines up to `due`.
    pub(crate) fn wake(&mut self, due: Instant, turn: &mut Turn<'_>) {
        if self.phase == Phase::Empty && self.generation != self.stored_generation() {
            // The log refused this when the last member went.
            self.store(&BTreeMap::new(), turn);
        }
        let before = self.members.len();
        self.pending.retain(|_, lapses_at| *lapses_at > due);
        let is_sync_over = self.sync_deadline.take_if(|deadline| *deadline <= due).is_some();
        let late = self.members.ids_where(|id, member| {
            let is_silent = self.session_end(id, member).is_some_and(|end| end <= due);
            is_silent || (is_sync_over && member.owes_sync)
        });
        late.iter().for_each(|id| self.remove(id, turn));
        self.after_departures(before, turn);
        self.end_joining_if_due(due, turn);

        let sessions = self.members.iter().filter_map(|(id, member)| self.session_end(id, member));
        let others =
            self.pending.values().copied().chain(self.sync_deadline).chain(self.join_deadline());
        sessions.chain(others).for_each(|deadline| turn.wake_by(deadline));
    }

    /// A member cannot send heartbeats while its request is parked, so its session waits too. A
    /// newcomer's does not: nobody may be behind its request any more.
    fn session_end(&self, id: &Str, member: &members::Member) -> Option<Instant> {
        let is_parked = self.joins.contains_key(id) || self.syncs.contains_key(id);
        (member.is_new || !is_parked).then_some(member.expires_at)
    }

    fn check_member(&self, identity: &Identity, generation: i32) -> Result<(), ErrorCode> {
        self.members.check(identity)?;
        if generation == self.generation { Ok(()) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    fn dismiss(&mut self, leaver: &Identity, turn: &mut Turn<'_>) -> Result<(), ErrorCode> {
        if self.pending.remove(&leaver.member_id).is_some() {
            return Ok(());
        }
        let id = if leaver.member_id.is_empty() {
            self.members.of_instance(leaver).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.clone()
        } else {
            self.members.check(leaver)?;
            leaver.member_id.clone()
        };
        self.remove(&id, turn);
        Ok(())
    }

    fn remove(&mut self, id: &Str, turn: &mut Turn<'_>) {
        self.members.remove(id);
        self.refuse_parked(id, ErrorCode::UNKNOWN_MEMBER_ID, turn);
    }

    fn refuse_parked(&mut self, id: &Str, code: ErrorCode, turn: &mut Turn<'_>) {
        for ticket in [self.joins.remove(id), self.syncs.remove(id)].into_iter().flatten() {
            turn.answer(ticket, Err(code.into()));
        }
    }
}
