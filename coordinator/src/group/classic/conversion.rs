//! A running classic group's part in becoming a consumer group.

use std::mem;

use bytes::Bytes;
use ottla_protocol::{ErrorCode, Str};

use super::ClassicGroup;
use super::members::Member;
use crate::group::command::{JoinGroup, MemberIdentity};
use crate::group::context::GroupContext;

impl ClassicGroup {
    pub(crate) fn generation(&self) -> i32 {
        self.generation
    }

    /// What each member last joined with, and its assignment. That is `None` for a member that has
    /// been in no generation, and may not know its id.
    pub(crate) fn memberships(&self) -> impl Iterator<Item = (JoinGroup, Option<&Bytes>)> {
        self.members.iter().map(|(id, Member { params, assignment, is_new, .. })| {
            let join = JoinGroup {
                identity: MemberIdentity {
                    member_id: id.clone(),
                    instance_id: params.instance_id.clone(),
                },
                client: params.client.clone(),
                session_timeout_ms: params.session_timeout_ms,
                rebalance_timeout_ms: params.rebalance_timeout_ms,
                protocol_type: self.protocol_type.clone(),
                protocols: params.protocols.clone(),
                can_rejoin_with_id: false,
                can_skip_assignment: false,
            };
            (join, (!is_new).then_some(assignment))
        })
    }

    /// Has every parked member join again, since replay is about to drop this state machine. If the
    /// log refuses the conversion, they join the classic group again.
    pub(crate) fn release_parked(&mut self, cx: &mut GroupContext<'_>) {
        let error = ErrorCode::REBALANCE_IN_PROGRESS.into();
        self.refuse_syncs(&error, cx);
        for (id, token) in mem::take(&mut self.joins) {
            self.members.keep_alive(&id, cx);
            cx.reply(token, Err(error.clone()));
        }
        let new_members: Vec<Str> = self.members.ids_where(|_, member| member.is_new);
        new_members.iter().for_each(|id| self.remove(id, cx));
    }
}
