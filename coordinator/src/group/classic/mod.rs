//! The classic protocol, in which all members join, and one of them then assigns for all.
//!
//! ```text
//! Empty → InitialDelay → CompletingRebalance → StoringAssignment → Stable
//!   ↑                        ↑      ↓                  ↓              ↓
//!   └───────────────────── PreparingRebalance ←────────┴──────────────┘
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

use crate::group::command::{CommitOffsets, Heartbeat, MemberIdentity};
use crate::group::context::GroupContext;
use crate::limits;
use crate::runtime::ReplyToken;

#[derive(Debug, Default)]
pub(crate) struct ClassicGroup {
    /// What the log says. Changed only by replay.
    stored: Option<GroupMetadataValue>,
    /// The memory that `stored` takes.
    stored_bytes: usize,
    state: State,
    generation: i32,
    protocol_type: Str,
    protocol: Option<Str>,
    /// May name a member that has left, until the next generation begins.
    leader: Option<Str>,
    members: Members,
    /// Ids that were handed out with MEMBER_ID_REQUIRED, and when each expires.
    pending: BTreeMap<Str, Instant>,
    /// Parked requests, by member.
    joins: BTreeMap<Str, ReplyToken>,
    syncs: BTreeMap<Str, ReplyToken>,
    /// When members that have not asked for this generation's assignment are removed.
    sync_deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    /// The first rebalance, which waits for members that nobody knows of yet. Each new member
    /// extends the wait, but never past `limit`.
    InitialDelay {
        deadline: Instant,
        limit: Instant,
        has_new_member: bool,
    },
    /// Waits for the members to join again.
    PreparingRebalance {
        deadline: Instant,
    },
    /// Waits for the leader's assignment.
    CompletingRebalance,
    /// Waits for that assignment to be committed. Clients see this as `CompletingRebalance`.
    StoringAssignment,
    Stable,
}

impl ClassicGroup {
    /// Whether there is nothing to remember, as after a first join that was refused.
    pub(crate) fn is_vacant(&self) -> bool {
        self.stored.is_none() && self.generation == 0 && !self.expects_members()
    }

    pub(crate) fn expects_members(&self) -> bool {
        self.state != State::Empty || !self.pending.is_empty()
    }

    pub(crate) fn member_count(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let members = (self.members.len() + self.pending.len()) * limits::MEMBER_BYTES;
        let text = self.protocol_type.len() + self.members.params_bytes();
        size_of::<Self>() + self.stored_bytes + members + text
    }

    pub(crate) fn heartbeat(
        &mut self,
        beat: &Heartbeat,
        cx: &mut GroupContext<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_member(&beat.identity, beat.generation)?;
        self.members.keep_alive(&beat.identity.member_id, cx);
        if self.is_joining() { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// Members may commit while they are being called to a rebalance, since they still own their
    /// partitions. Between joining and being assigned, they do not know what they own. As
    /// in Kafka, a producer is not told so, since it could not act on it.
    pub(crate) fn check_committer(
        &mut self,
        commit: &CommitOffsets,
        cx: &mut GroupContext<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_member(&commit.identity, commit.epoch)?;
        if commit.producer.is_some() {
            return Ok(());
        }
        if matches!(self.state, State::CompletingRebalance | State::StoringAssignment) {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.members.keep_alive(&commit.identity.member_id, cx);
        Ok(())
    }

    pub(crate) fn leave(
        &mut self,
        leavers: &[MemberIdentity],
        cx: &mut GroupContext<'_>,
    ) -> Vec<ErrorCode> {
        let before = self.members.len();
        let leave = |leaver| self.remove_leaver(leaver, cx).err().unwrap_or(ErrorCode::NONE);
        let results = leavers.iter().map(leave).collect();
        self.after_departures(before, cx);
        results
    }

    /// Acts on the deadlines up to `due`.
    pub(crate) fn on_timer(&mut self, due: Instant, cx: &mut GroupContext<'_>) {
        if self.state == State::Empty && self.generation != self.stored_generation() {
            // The log refused the empty generation when the last member left, so it is written
            // again.
            self.store(&BTreeMap::new(), cx);
        }
        let before = self.members.len();
        self.pending.retain(|_, expires_at| *expires_at > due);
        let is_sync_over = self.sync_deadline.take_if(|deadline| *deadline <= due).is_some();
        let late = self.members.ids_where(|id, member| {
            let is_silent = self.session_end(id, member).is_some_and(|end| end <= due);
            is_silent || (is_sync_over && member.is_sync_pending)
        });
        late.iter().for_each(|id| self.remove(id, cx));
        self.after_departures(before, cx);
        self.end_joining_if_due(due, cx);

        let sessions = self.members.iter().filter_map(|(id, member)| self.session_end(id, member));
        let others =
            self.pending.values().copied().chain(self.sync_deadline).chain(self.join_deadline());
        sessions.chain(others).for_each(|deadline| cx.wake_by(deadline));
    }

    /// A member cannot send heartbeats while its request is parked, so its session waits too. A new
    /// member's does not, since its client may have abandoned the request.
    fn session_end(&self, id: &Str, member: &members::Member) -> Option<Instant> {
        let is_parked = self.joins.contains_key(id) || self.syncs.contains_key(id);
        (member.is_new || !is_parked).then_some(member.expires_at)
    }

    fn check_member(&self, identity: &MemberIdentity, generation: i32) -> Result<(), ErrorCode> {
        self.members.check(identity)?;
        if generation == self.generation { Ok(()) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    fn remove_leaver(
        &mut self,
        leaver: &MemberIdentity,
        cx: &mut GroupContext<'_>,
    ) -> Result<(), ErrorCode> {
        if self.pending.remove(&leaver.member_id).is_some() {
            return Ok(());
        }
        let id = if leaver.member_id.is_empty() {
            self.members.of_instance(leaver).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.clone()
        } else {
            self.members.check(leaver)?;
            leaver.member_id.clone()
        };
        self.remove(&id, cx);
        Ok(())
    }

    fn remove(&mut self, id: &Str, cx: &mut GroupContext<'_>) {
        self.members.remove(id);
        self.refuse_parked(id, ErrorCode::UNKNOWN_MEMBER_ID, cx);
    }

    fn refuse_parked(&mut self, id: &Str, code: ErrorCode, cx: &mut GroupContext<'_>) {
        for token in [self.joins.remove(id), self.syncs.remove(id)].into_iter().flatten() {
            cx.reply(token, Err(code.into()));
        }
    }
}
