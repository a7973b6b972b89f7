//! SyncGroup. No member hears of an assignment that a later coordinator would not know.

use std::mem;

use ottla_protocol::sync_group::SyncGroupResponse;
use ottla_protocol::{ErrorCode, Str};

use super::{Classic, Phase};
use crate::command::Synchronize;
use crate::turn::{Step, Turn};
use crate::{Answer, Refusal, limits};

impl Classic {
    pub(crate) fn synchronize(
        &mut self,
        sync: &Synchronize,
        turn: &mut Turn<'_>,
    ) -> Result<Step, Refusal> {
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
            member.owes_sync = false;
        }
        if self.phase == Phase::Stable {
            self.members.keep_alive(id, turn);
            return Ok(Step::Answer(self.synchronized(id)));
        }

        if self.is_leader(id) && !turn.context.has_room_to_grow && self.would_grow(sync) {
            self.rebalance(turn);
            return Err(Refusal::no_room_to_grow());
        }
        if let Some(superseded) = self.syncs.insert(id.clone(), turn.park()) {
            turn.answer(superseded, Err(ErrorCode::REBALANCE_IN_PROGRESS.into()));
        }
        if self.is_leader(id) {
            let shares = sync.assignments.iter().map(|share| (&share.member_id, &share.assignment));
            self.store(&shares.collect(), turn);
            self.phase = Phase::Storing;
        }
        Ok(Step::Done)
    }

    /// Hands out the assignment if that is what was written, as replay has left it.
    pub(crate) fn settled(&mut self, outcome: &Result<(), Refusal>, turn: &mut Turn<'_>) {
        if self.is_newly_converted() {
            return self.resume(turn);
        }
        if self.phase != Phase::Storing {
            return;
        }
        if let Err(refusal) = outcome {
            self.refuse_syncs(refusal, turn);
            return self.rebalance(turn);
        }
        self.phase = Phase::Stable;
        for stored in self.stored.iter().flat_map(|stored| &stored.members) {
            if let Some(member) = self.members.get_mut(&stored.member_id) {
                member.assignment = stored.assignment.clone();
            }
        }
        for (id, ticket) in mem::take(&mut self.syncs) {
            self.members.keep_alive(&id, turn);
            turn.answer(ticket, Ok(self.synchronized(&id)));
        }
    }

    pub(super) fn refuse_syncs(&mut self, refusal: &Refusal, turn: &mut Turn<'_>) {
        for (id, ticket) in mem::take(&mut self.syncs) {
            self.members.keep_alive(&id, turn);
            turn.answer(ticket, Err(refusal.clone()));
        }
    }

    fn would_grow(&self, sync: &Synchronize) -> bool {
        let stored = self.stored.iter().flat_map(|stored| &stored.members);
        let before: usize = stored.map(|member| member.assignment.len()).sum();
        let after: usize = sync.assignments.iter().map(|share| share.assignment.len()).sum();
        after > before.max(self.members.len() * limits::MEMBER_BYTES)
    }

    fn synchronized(&self, id: &Str) -> Answer {
        Answer::Synchronize(SyncGroupResponse {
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
