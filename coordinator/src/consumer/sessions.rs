//! Fencing members that fall silent, or that hold on to partitions for too long.

use std::collections::BTreeSet;
use std::time::Instant;

use ottla_protocol::Str;

use super::progress::Stage;
use super::{Consumer, member_tombstones_bytes};
use crate::limits;
use crate::record::Profile;
use crate::turn::{Step, Turn, millis};

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadlines {
    session: Instant,
    /// Counts only while the member is revoking.
    revocation: Option<Instant>,
    /// By when a classic member has to send the join or the sync that is expected of it.
    request: Option<Instant>,
}

impl Consumer {
    /// Gives every member a whole session, and a whole rebalance timeout.
    pub(crate) fn resume(&mut self, turn: &mut Turn<'_>) {
        let ends = |(id, profile): (&Str, &Profile)| {
            (id.clone(), session_end(profile, turn), revocation_end(profile, turn))
        };
        for (id, session, revocation) in Vec::from_iter(self.roster.profiles().map(ends)) {
            let revocation = self.is_revoking(&id).then_some(revocation);
            self.keep_alive(&id, session, revocation, turn);
        }
    }

    /// The heartbeat that founds a group comes before there is anywhere to note its session.
    pub(crate) fn settled(&mut self, turn: &mut Turn<'_>) {
        if self.deadlines.is_empty() {
            self.resume(turn);
        }
    }

    /// Acts on the deadlines up to `due`. They stay until the log has taken the outcome.
    pub(crate) fn wake(&mut self, due: Instant, turn: &mut Turn<'_>) -> Step {
        self.deadlines.retain(|id, _| self.roster.profile(id).is_some());
        let (mut late, mut bytes, mut step) = (BTreeSet::new(), 0, Step::Done);
        for (id, deadlines) in &self.deadlines {
            let revocation = deadlines.revocation.filter(|_| self.is_revoking(id));
            let request = deadlines.request.filter(|_| self.roster.classic(id).is_some());
            match revocation.into_iter().chain(request).fold(deadlines.session, Instant::min) {
                deadline if deadline > due => turn.wake_by(deadline),
                _ if bytes >= limits::REMOVAL_BYTES => step = Step::Again,
                _ => {
                    bytes += member_tombstones_bytes(id, turn);
                    late.insert(id.clone());
                }
            }
        }
        self.expel(&late, turn);
        step
    }

    /// `revocation` is the deadline of one that begins now.
    pub(super) fn keep_alive(
        &mut self,
        id: &Str,
        session: Instant,
        revocation: Option<Instant>,
        turn: &mut Turn<'_>,
    ) {
        let first = Deadlines { session, revocation, request: None };
        let deadlines = self.deadlines.entry(id.clone()).or_insert(first);
        (deadlines.session, deadlines.revocation) = (session, revocation.or(deadlines.revocation));
        turn.wake_by(revocation.map_or(session, |revocation| revocation.min(session)));
    }

    /// Has a classic member removed unless its next request comes by `deadline`, or by an earlier one.
    pub(super) fn expect_request(&mut self, id: &str, deadline: Instant, turn: &mut Turn<'_>) {
        if let Some(deadlines) = self.deadlines.get_mut(id) {
            turn.wake_by(*deadlines.request.get_or_insert(deadline));
        }
    }

    pub(super) fn note_request(&mut self, id: &str) {
        if let Some(deadlines) = self.deadlines.get_mut(id) {
            deadlines.request = None;
        }
    }

    fn is_revoking(&self, id: &str) -> bool {
        self.roster.progress(id).is_some_and(|progress| progress.stage == Stage::Revoking)
    }
}

/// For a member that has just been heard from. A classic one chooses its own session.
pub(super) fn session_end(profile: &Profile, turn: &Turn<'_>) -> Instant {
    let own = profile.classic_member_metadata.as_ref().map(|it| millis(it.session_timeout_ms));
    turn.now() + own.unwrap_or(turn.consumer_session_timeout())
}

/// For a revocation that begins now.
pub(super) fn revocation_end(profile: &Profile, turn: &Turn<'_>) -> Instant {
    turn.now() + millis(profile.rebalance_timeout_ms)
}
