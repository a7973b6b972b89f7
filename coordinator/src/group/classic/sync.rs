//! SyncGroup. No member hears of an assignment that a later coordinator would not know.

use std::mem;

use ottla_protocol::sync_group::SyncGroupResponse;
use ottla_protocol::{ErrorCode, Str};

use super::{ClassicGroup, State};
use crate::group::command::{Reply, SyncGroup};
use crate::group::context::GroupContext;
use crate::runtime::AfterCommit;
use crate::{CoordinatorError, limits};

impl ClassicGroup {
    pub(crate) fn sync(
        &mut self,
        sync: &SyncGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        self.check_member(&sync.identity, sync.generation)?;
        if sync.protocol_type.as_ref().is_some_and(|theirs| *theirs != self.protocol_type)
            || (sync.protocol.is_some() && sync.protocol != self.protocol)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL.into());
        }
        if self.is_joining() {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS.into());
        }
        let id = &sync.identity.member_id;
        if let Some(member) = self.members.get_mut(id) {
            member.is_sync_pending = false;
        }
        if self.state == State::Stable {
            self.members.keep_alive(id, cx);
            return Ok(AfterCommit::Reply(self.sync_response(id)));
        }

        if self.is_leader(id) && !cx.env.has_room_to_grow && self.would_grow(sync) {
            self.rebalance(cx);
            return Err(CoordinatorError::group_memory_full());
        }
        if let Some(superseded) = self.syncs.insert(id.clone(), cx.defer_reply()) {
            cx.reply(superseded, Err(ErrorCode::REBALANCE_IN_PROGRESS.into()));
        }
        if self.is_leader(id) {
            let assignments = sync
                .assignments
                .iter()
                .map(|assignment| (&assignment.member_id, &assignment.assignment));
            self.store(&assignments.collect(), cx);
            self.state = State::StoringAssignment;
        }
        Ok(AfterCommit::Nothing)
    }

    /// Replies to the parked SyncGroups once the assignment is committed, or has been refused.
    pub(crate) fn on_written(
        &mut self,
        outcome: &Result<(), CoordinatorError>,
        cx: &mut GroupContext<'_>,
    ) {
        if self.is_newly_converted() {
            return self.on_loaded(cx);
        }
        if self.state != State::StoringAssignment {
            return;
        }
        if let Err(error) = outcome {
            self.refuse_syncs(error, cx);
            return self.rebalance(cx);
        }
        self.state = State::Stable;
        for stored in self.stored.iter().flat_map(|stored| &stored.members) {
            if let Some(member) = self.members.get_mut(&stored.member_id) {
                member.assignment = stored.assignment.clone();
            }
        }
        for (id, token) in mem::take(&mut self.syncs) {
            self.members.keep_alive(&id, cx);
            cx.reply(token, Ok(self.sync_response(&id)));
        }
    }

    pub(super) fn refuse_syncs(&mut self, error: &CoordinatorError, cx: &mut GroupContext<'_>) {
        for (id, token) in mem::take(&mut self.syncs) {
            self.members.keep_alive(&id, cx);
            cx.reply(token, Err(error.clone()));
        }
    }

    fn would_grow(&self, sync: &SyncGroup) -> bool {
        let stored = self.stored.iter().flat_map(|stored| &stored.members);
        let before: usize = stored.map(|member| member.assignment.len()).sum();
        let after: usize =
            sync.assignments.iter().map(|assignment| assignment.assignment.len()).sum();
        after > before.max(self.members.len() * limits::MEMBER_BYTES)
    }

    fn sync_response(&self, id: &Str) -> Reply {
        Reply::SyncGroup(SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: self
                .members
                .get(id)
                .map(|member| member.assignment.clone())
                .unwrap_or_default(),
            ..Default::default()
        })
    }
}
