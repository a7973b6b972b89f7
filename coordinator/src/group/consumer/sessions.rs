//! Fencing members that fall silent, or that hold on to partitions for too long.

use std::collections::BTreeSet;
use std::time::Instant;

use ottla_protocol::Str;

use super::current_assignment::MemberState;
use super::{ConsumerGroup, member_tombstones_bytes};
use crate::group::context::GroupContext;
use crate::group::record::MemberMetadata;
use crate::limits;
use crate::runtime::{AfterCommit, millis};

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadlines {
    session: Instant,
    /// Counts only while the member is revoking.
    revocation: Option<Instant>,
    /// By when a classic member has to send the join or the sync that is expected of it.
    request: Option<Instant>,
}

impl ConsumerGroup {
    /// Gives every member a whole session, and a whole rebalance timeout.
    pub(crate) fn on_loaded(&mut self, cx: &mut GroupContext<'_>) {
        let ends = |(id, metadata): (&Str, &MemberMetadata)| {
            (id.clone(), session_end(metadata, cx), revocation_end(metadata, cx))
        };
        for (id, session, revocation) in Vec::from_iter(self.stored.members().map(ends)) {
            let revocation = self.is_revoking(&id).then_some(revocation);
            self.keep_alive(&id, session, revocation, cx);
        }
    }

    /// Starts the sessions of a group that replay has just created. The heartbeat that created it
    /// ran on a temporary group, whose deadlines are gone.
    pub(crate) fn on_written(&mut self, cx: &mut GroupContext<'_>) {
        if self.deadlines.is_empty() {
            self.on_loaded(cx);
        }
    }

    /// Acts on the deadlines up to `due`. They stay until the log has taken the outcome.
    pub(crate) fn on_timer(&mut self, due: Instant, cx: &mut GroupContext<'_>) -> AfterCommit {
        self.deadlines.retain(|id, _| self.stored.member(id).is_some());
        let (mut late, mut bytes, mut step) = (BTreeSet::new(), 0, AfterCommit::Nothing);
        for (id, deadlines) in &self.deadlines {
            let revocation = deadlines.revocation.filter(|_| self.is_revoking(id));
            let request = deadlines.request.filter(|_| self.stored.classic(id).is_some());
            match revocation.into_iter().chain(request).fold(deadlines.session, Instant::min) {
                deadline if deadline > due => cx.wake_by(deadline),
                _ if bytes >= limits::REMOVAL_BYTES => step = AfterCommit::Repeat,
                _ => {
                    bytes += member_tombstones_bytes(id, cx);
                    late.insert(id.clone());
                }
            }
        }
        self.fence_members(&late, cx);
        step
    }

    /// `revocation` is the deadline of one that begins now.
    pub(super) fn keep_alive(
        &mut self,
        id: &Str,
        session: Instant,
        revocation: Option<Instant>,
        cx: &mut GroupContext<'_>,
    ) {
        let first = Deadlines { session, revocation, request: None };
        let deadlines = self.deadlines.entry(id.clone()).or_insert(first);
        (deadlines.session, deadlines.revocation) = (session, revocation.or(deadlines.revocation));
        cx.wake_by(revocation.map_or(session, |revocation| revocation.min(session)));
    }

    /// Has a classic member removed unless its next request comes by `deadline`, or by an earlier
    /// one.
    pub(super) fn expect_request(
        &mut self,
        id: &str,
        deadline: Instant,
        cx: &mut GroupContext<'_>,
    ) {
        if let Some(deadlines) = self.deadlines.get_mut(id) {
            cx.wake_by(*deadlines.request.get_or_insert(deadline));
        }
    }

    pub(super) fn clear_expected_request(&mut self, id: &str) {
        if let Some(deadlines) = self.deadlines.get_mut(id) {
            deadlines.request = None;
        }
    }

    fn is_revoking(&self, id: &str) -> bool {
        self.stored
            .current_assignment(id)
            .is_some_and(|current| current.state == MemberState::UnrevokedPartitions)
    }
}

/// For a member that has just been heard from. A classic one chooses its own session.
pub(super) fn session_end(metadata: &MemberMetadata, cx: &GroupContext<'_>) -> Instant {
    let own = metadata.classic_member_metadata.as_ref().map(|it| millis(it.session_timeout_ms));
    cx.now() + own.unwrap_or(cx.consumer_session_timeout())
}

/// For a revocation that begins now.
pub(super) fn revocation_end(metadata: &MemberMetadata, cx: &GroupContext<'_>) -> Instant {
    cx.now() + millis(metadata.rebalance_timeout_ms)
}
