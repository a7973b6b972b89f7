//! A running classic group's part in becoming a consumer group.

use std::mem;

use bytes::Bytes;
use ottla_protocol::{ErrorCode, Str};

use super::Classic;
use super::members::Member;
use crate::command::{Identity, Join};
use crate::turn::Turn;

impl Classic {
    pub(crate) fn generation(&self) -> i32 {
        self.generation
    }

    /// What each member last joined with, and its assignment. That is `None` for a member that has
    /// been in no generation, and may not know its id.
    pub(crate) fn memberships(&self) -> impl Iterator<Item = (Join, Option<&Bytes>)> {
        self.members.iter().map(|(id, Member { offer, assignment, is_new, .. })| {
            let join = Join {
                identity: Identity {
                    member_id: id.clone(),
                    instance_id: offer.instance_id.clone(),
                },
                client: offer.client.clone(),
                session_timeout_ms: offer.session_timeout_ms,
                rebalance_timeout_ms: offer.rebalance_timeout_ms,
                protocol_type: self.protocol_type.clone(),
                protocols: offer.protocols.clone(),
                can_rejoin_with_id: false,
                can_skip_assignment: false,
            };
            (join, (!is_new).then_some(assignment))
        })
    }

    /// Has every parked member join again, since replay is about to drop this state machine. If the
    /// log refuses the conversion, they come back to it.
    pub(crate) fn release_parked(&mut self, turn: &mut Turn<'_>) {
        let refusal = ErrorCode::REBALANCE_IN_PROGRESS.into();
        self.refuse_syncs(&refusal, turn);
        for (id, ticket) in mem::take(&mut self.joins) {
            self.members.keep_alive(&id, turn);
            turn.answer(ticket, Err(refusal.clone()));
        }
        let newcomers: Vec<Str> = self.members.ids_where(|_, member| member.is_new);
        newcomers.iter().for_each(|id| self.remove(id, turn));
    }
}
