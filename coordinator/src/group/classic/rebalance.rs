//! From the call to rebalance to the start of the next generation.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use ottla_protocol::{ErrorCode, Str};

use super::{ClassicGroup, State};
use crate::group::command::Reply;
use crate::group::context::GroupContext;
use crate::runtime::{RETRY_AFTER, millis};

impl ClassicGroup {
    pub(super) fn is_joining(&self) -> bool {
        self.join_deadline().is_some()
    }

    pub(super) fn join_deadline(&self) -> Option<Instant> {
        match self.state {
            State::InitialDelay { deadline, .. } | State::PreparingRebalance { deadline } => {
                Some(deadline)
            }
            _ => None,
        }
    }

    pub(super) fn is_leader(&self, id: &Str) -> bool {
        self.leader.as_ref() == Some(id)
    }

    /// Starts a rebalance unless one is under way, and ends its joining if nobody is missing.
    pub(super) fn rebalance(&mut self, cx: &mut GroupContext<'_>) {
        let delay = cx.settings.initial_rebalance_delay;
        match self.state {
            State::Empty if delay.is_zero() => return self.begin_generation(cx),
            State::Empty => {
                let limit = cx.now() + self.rebalance_timeout();
                self.state = State::InitialDelay {
                    deadline: cx.now() + delay,
                    limit,
                    has_new_member: false,
                };
            }
            State::CompletingRebalance | State::StoringAssignment | State::Stable => {
                self.refuse_syncs(&ErrorCode::REBALANCE_IN_PROGRESS.into(), cx);
                self.sync_deadline = None;
                self.state =
                    State::PreparingRebalance { deadline: cx.now() + self.rebalance_timeout() };
            }
            State::InitialDelay { .. } | State::PreparingRebalance { .. } => {}
        }
        let is_complete = self.joins.len() == self.members.len() && self.pending.is_empty();
        match self.state {
            State::PreparingRebalance { .. } if is_complete => self.begin_generation(cx),
            _ => self.join_deadline().into_iter().for_each(|deadline| cx.wake_by(deadline)),
        }
    }

    /// The group had `members_before`. Pending members may have gone too, which a rebalance that is
    /// under way need then no longer wait for.
    pub(super) fn after_departures(&mut self, members_before: usize, cx: &mut GroupContext<'_>) {
        if self.members.len() < members_before || self.is_joining() {
            self.rebalance(cx);
        }
    }

    pub(super) fn end_joining_if_due(&mut self, due: Instant, cx: &mut GroupContext<'_>) {
        match self.state {
            State::InitialDelay { deadline, limit, has_new_member } if deadline <= due => {
                if has_new_member && deadline < limit {
                    let deadline = limit.min(cx.now() + cx.settings.initial_rebalance_delay);
                    self.state = State::InitialDelay { deadline, limit, has_new_member: false };
                } else {
                    self.complete_join_without_absentees(cx);
                }
            }
            State::PreparingRebalance { deadline } if deadline <= due => {
                self.complete_join_without_absentees(cx)
            }
            _ => {}
        }
    }

    /// Static members stay for as long as their sessions, and are assigned to in their absence.
    fn complete_join_without_absentees(&mut self, cx: &mut GroupContext<'_>) {
        let absent = self.members.ids_where(|id, member| {
            member.params.instance_id.is_none() && !self.joins.contains_key(id)
        });
        absent.iter().for_each(|id| self.remove(id, cx));
        if self.joins.is_empty() && self.members.len() > 0 {
            // There is nobody to lead.
            let deadline = cx.now() + self.rebalance_timeout().max(RETRY_AFTER);
            self.state = State::PreparingRebalance { deadline };
        } else {
            self.begin_generation(cx);
        }
    }

    fn begin_generation(&mut self, cx: &mut GroupContext<'_>) {
        self.generation += 1;
        self.protocol = self.members.select_protocol();
        let current_leader = self.leader.take().filter(|leader| self.joins.contains_key(leader));
        self.leader = current_leader.or_else(|| self.joins.keys().next().cloned());
        if self.members.len() == 0 {
            self.state = State::Empty;
            return self.store(&BTreeMap::new(), cx);
        }

        self.state = State::CompletingRebalance;
        let sync_deadline = cx.now() + self.rebalance_timeout();
        self.sync_deadline = Some(sync_deadline);
        cx.wake_by(sync_deadline);
        for (_, member) in self.members.iter_mut() {
            (member.is_new, member.is_sync_pending) = (false, true);
            member.assignment.clear();
        }
        for (id, token) in mem::take(&mut self.joins) {
            self.members.keep_alive(&id, cx);
            cx.reply(token, Ok(Reply::JoinGroup(self.join_response(&id))));
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.iter().map(|(_, member)| member.params.rebalance_timeout_ms);
        millis(timeouts.max().unwrap_or(0))
    }
}
