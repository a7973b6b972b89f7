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
}

impl Consumer {
    /// Gives every member a whole session, and a whole rebalance timeout.
    pub(crate) fn resume(&mut self, turn: &mut Turn<'_>) {
        let members: Vec<_> =
            self.roster.profiles().map(|(id, p)| (id.clone(), revocation_end(p, turn))).collect();
        for (id, revocation) in members {
            let revocation = self.is_revoking(&id).then_some(revocation);
            self.keep_alive(&id, revocation, turn);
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
            match revocation
                .map_or(deadlines.session, |revocation| revocation.min(deadlines.session))
            {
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
        revocation: Option<Instant>,
        turn: &mut Turn<'_>,
    ) {
        let session = turn.now() + turn.settings.consumer_session_timeout;
        let deadlines =
            self.deadlines.entry(id.clone()).or_insert(Deadlines { session, revocation });
        *deadlines = Deadlines { session, revocation: revocation.or(deadlines.revocation) };
        turn.wake_by(revocation.map_or(session, |revocation| revocation.min(session)));
    }

    fn is_revoking(&self, id: &str) -> bool {
        self.roster.progress(id).is_some_and(|progress| progress.stage == Stage::Revoking)
    }
}

/// For a revocation that begins now.
pub(super) fn revocation_end(profile: &Profile, turn: &Turn<'_>) -> Instant {
    turn.now() + millis(profile.rebalance_timeout_ms)
}
