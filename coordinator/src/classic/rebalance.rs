//! From the call to rebalance to the start of the next generation.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use ottla_protocol::{ErrorCode, Str};

use super::{Classic, Phase};
use crate::Answer;
use crate::turn::{RETRY_AFTER, Turn, millis};

impl Classic {
    pub(super) fn is_joining(&self) -> bool {
        self.join_deadline().is_some()
    }

    pub(super) fn join_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Gathering { deadline, .. } | Phase::Joining { deadline } => Some(deadline),
            _ => None,
        }
    }

    pub(super) fn is_leader(&self, id: &Str) -> bool {
        self.leader.as_ref() == Some(id)
    }

    /// Starts a rebalance unless one is under way, and ends its joining if nobody is missing.
    pub(super) fn rebalance(&mut self, turn: &mut Turn<'_>) {
        let delay = turn.settings.initial_rebalance_delay;
        match self.phase {
            Phase::Empty if delay.is_zero() => return self.begin_generation(turn),
            Phase::Empty => {
                let limit = turn.now() + self.rebalance_timeout();
                self.phase =
                    Phase::Gathering { deadline: turn.now() + delay, limit, has_newcomer: false };
            }
            Phase::Syncing | Phase::Storing | Phase::Stable => {
                self.refuse_syncs(&ErrorCode::REBALANCE_IN_PROGRESS.into(), turn);
                self.sync_deadline = None;
                self.phase = Phase::Joining { deadline: turn.now() + self.rebalance_timeout() };
            }
            Phase::Gathering { .. } | Phase::Joining { .. } => {}
        }
        let is_complete = self.joins.len() == self.members.len() && self.pending.is_empty();
        match self.phase {
            Phase::Joining { .. } if is_complete => self.begin_generation(turn),
            _ => self.join_deadline().into_iter().for_each(|deadline| turn.wake_by(deadline)),
        }
    }

    /// The group had `members_before`. Pending members may have gone too, which a rebalance that is
    /// under way need then no longer wait for.
    pub(super) fn after_departures(&mut self, members_before: usize, turn: &mut Turn<'_>) {
        if self.members.len() < members_before || self.is_joining() {
            self.rebalance(turn);
        }
    }

    pub(super) fn end_joining_if_due(&mut self, due: Instant, turn: &mut Turn<'_>) {
        match self.phase {
            Phase::Gathering { deadline, limit, has_newcomer } if deadline <= due => {
                if has_newcomer && deadline < limit {
                    let deadline = limit.min(turn.now() + turn.settings.initial_rebalance_delay);
                    self.phase = Phase::Gathering { deadline, limit, has_newcomer: false };
                } else {
                    self.give_up_on_absentees(turn);
                }
            }
            Phase::Joining { deadline } if deadline <= due => self.give_up_on_absentees(turn),
            _ => {}
        }
    }

    /// Static members stay for as long as their sessions, and are assigned to in their absence.
    fn give_up_on_absentees(&mut self, turn: &mut Turn<'_>) {
        let absent = self.members.ids_where(|id, member| {
            member.offer.instance_id.is_none() && !self.joins.contains_key(id)
        });
        absent.iter().for_each(|id| self.remove(id, turn));
        if self.joins.is_empty() && self.members.len() > 0 {
            // There is nobody to lead.
            let deadline = turn.now() + self.rebalance_timeout().max(RETRY_AFTER);
            self.phase = Phase::Joining { deadline };
        } else {
            self.begin_generation(turn);
        }
    }

    fn begin_generation(&mut self, turn: &mut Turn<'_>) {
        self.generation += 1;
        self.protocol = self.members.elect_protocol();
        let sitting = self.leader.take().filter(|leader| self.joins.contains_key(leader));
        self.leader = sitting.or_else(|| self.joins.keys().next().cloned());
        if self.members.len() == 0 {
            self.phase = Phase::Empty;
            return self.store(&BTreeMap::new(), turn);
        }

        self.phase = Phase::Syncing;
        let sync_deadline = turn.now() + self.rebalance_timeout();
        self.sync_deadline = Some(sync_deadline);
        turn.wake_by(sync_deadline);
        for (_, member) in self.members.iter_mut() {
            (member.is_new, member.owes_sync) = (false, true);
            member.assignment.clear();
        }
        for (id, ticket) in mem::take(&mut self.joins) {
            self.members.keep_alive(&id, turn);
            turn.answer(ticket, Ok(Answer::Join(self.joined(&id))));
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.members.iter().map(|(_, member)| member.offer.rebalance_timeout_ms);
        millis(timeouts.max().unwrap_or(0))
    }
}
