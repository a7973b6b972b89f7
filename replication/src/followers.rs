//! What a leader knows of its followers during one epoch, and which count as in sync. Pure.

use std::time::{Duration, Instant};

use crate::{Assignment, BrokerEpoch, NodeId, Offset, Position, Proposal};

#[derive(Debug)]
pub(crate) struct Followers {
    /// Where the leader's log ended as the epoch began. Any of that may have been acknowledged.
    pub(crate) epoch_start: Offset,
    all: Vec<Follower>,
    /// Whether a follower holds only what it has synced.
    syncs: bool,
    /// The controller may grant this at any moment until the partition epoch rises.
    proposal: Option<Proposal>,
}

#[derive(Debug)]
struct Follower {
    node: NodeId,
    is_in_sync: bool,
    /// The latest that has been heard from.
    run: Option<BrokerEpoch>,
    /// Of that run, and only if its log agrees with the leader's.
    position: Option<Position>,
    goal: Option<Goal>,
}

/// Under steady load a healthy follower is never at the end, so it is measured by how long it
/// takes to reach an earlier end.
#[derive(Clone, Copy, Debug)]
struct Goal {
    end: Offset,
    set_at: Instant,
    is_overdue: bool,
}

impl Followers {
    pub(crate) fn new(epoch_start: Offset) -> Self {
        Self { epoch_start, all: Vec::new(), syncs: false, proposal: None }
    }

    /// Takes in an assignment of the same leader epoch.
    pub(crate) fn assign(&mut self, assignment: &Assignment) {
        self.syncs = assignment.syncs();
        self.proposal.take_if(|open| open.partition_epoch < assignment.partition_epoch);
        self.all.retain(|follower| assignment.replicas.contains(&follower.node));
        for &node in assignment.replicas.iter().filter(|&&node| Some(node) != assignment.leader) {
            let is_in_sync = assignment.in_sync.contains(&node);
            match self.all.iter_mut().find(|follower| follower.node == node) {
                Some(follower) => {
                    // It may have left for having lost its log.
                    follower.position.take_if(|_| follower.is_in_sync && !is_in_sync);
                    follower.is_in_sync = is_in_sync;
                }
                None => self.all.push(Follower {
                    node,
                    is_in_sync,
                    run: None,
                    position: None,
                    goal: None,
                }),
            }
        }
    }

    /// Notes what a run of `node` said, or `None` if its log does not agree with the leader's.
    /// Returns false if that run is no follower.
    pub(crate) fn note(
        &mut self,
        node: NodeId,
        run: BrokerEpoch,
        position: Option<Position>,
    ) -> bool {
        let follower = self.all.iter_mut().find(|follower| follower.node == node);
        let Some(follower) = follower.filter(|follower| follower.run <= Some(run)) else {
            return false;
        };
        // A member's log only grows while its process runs, but its reports may overtake each other.
        let order = |position: Option<Position>| {
            position.map(|it| (it.tip.end, it.durable, it.durable_start, it.compacted))
        };
        let is_overtaken = follower.run == Some(run)
            && follower.is_in_sync
            && order(position) < order(follower.position);
        if !is_overtaken {
            (follower.run, follower.position) = (Some(run), position);
        }
        true
    }

    /// The least that any follower holds which is in sync, or may be already.
    pub(crate) fn held_by_members(&self) -> Option<Offset> {
        self.members().map(|follower| follower.held(self.syncs).unwrap_or(Offset::ZERO)).min()
    }

    /// The least start offset that any of those could come back with.
    pub(crate) fn start_of_members(&self) -> Option<Offset> {
        self.members().map(|it| it.position.map_or(Offset::ZERO, |it| it.durable_start)).min()
    }

    pub(crate) fn has_members(&self) -> bool {
        self.members().next().is_some()
    }

    /// Counts every follower, in sync or not. `None` if there is none.
    pub(crate) fn compacted_by_all(&self) -> Option<Offset> {
        self.all.iter().map(|it| it.position.map_or(Offset::ZERO, |it| it.compacted)).min()
    }

    pub(crate) fn check_lag(&mut self, end: Offset, now: Instant, max_lag: Duration) {
        for follower in &mut self.all {
            let held = follower.held(self.syncs);
            match &mut follower.goal {
                Some(goal) if held < Some(goal.end) => {
                    goal.is_overdue = now.saturating_duration_since(goal.set_at) > max_lag;
                }
                goal => *goal = Some(Goal { end, set_at: now, is_overdue: false }),
            }
        }
    }

    pub(crate) fn wants_change(&self, high_watermark: Offset) -> bool {
        self.proposal.is_some()
            || self.all.iter().any(|it| it.is_in_sync != self.belongs(it, high_watermark))
    }

    pub(crate) fn propose(
        &mut self,
        assignment: &Assignment,
        high_watermark: Offset,
        may_join: impl Fn(NodeId, BrokerEpoch) -> bool,
    ) -> Option<Proposal> {
        if self.proposal.is_none() {
            let (mut staying, mut joining) = (assignment.in_sync.clone(), Vec::new());
            for follower in &self.all {
                match (follower.is_in_sync, self.belongs(follower, high_watermark), follower.run) {
                    (true, false, _) => staying.retain(|&node| node != follower.node),
                    (false, true, Some(run)) if may_join(follower.node, run) => {
                        joining.push((follower.node, run));
                    }
                    _ => {}
                }
            }
            let Assignment { leader_epoch, partition_epoch, .. } = *assignment;
            self.proposal = (staying != assignment.in_sync || !joining.is_empty())
                .then_some(Proposal { leader_epoch, partition_epoch, staying, joining });
        }
        self.proposal.clone()
    }

    fn belongs(&self, follower: &Follower, high_watermark: Offset) -> bool {
        let held = follower.held(self.syncs);
        let is_late = follower.goal.is_some_and(|goal| goal.is_overdue && held < Some(goal.end));
        // Early in an epoch the high watermark may be short of what the last leader acknowledged.
        let has_all_committed = held >= Some(high_watermark.max(self.epoch_start));
        !is_late && (follower.is_in_sync || has_all_committed)
    }

    fn members(&self) -> impl Iterator<Item = &Follower> {
        let joining = self.proposal.as_ref().map_or(&[][..], |open| &open.joining);
        let is_joining = move |node| joining.iter().any(|&(joiner, _)| joiner == node);
        self.all.iter().filter(move |follower| follower.is_in_sync || is_joining(follower.node))
    }
}

impl Follower {
    fn held(&self, syncs: bool) -> Option<Offset> {
        self.position.map(|it| if syncs { it.durable.min(it.tip.end) } else { it.tip.end })
    }
}
