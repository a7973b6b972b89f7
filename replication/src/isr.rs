//! The ISR as a leader sees it during one epoch: how far each follower has come, and when the ISR
//! should shrink or expand. Pure: the caller supplies the time.

use std::time::{Duration, Instant};

use crate::{Assignment, BrokerEpoch, NodeId, Offset, Position, Proposal};

#[derive(Debug)]
pub(crate) struct Followers {
    /// The leader's LEO as the epoch began. An earlier leader may have acknowledged all below it.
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
    is_in_isr: bool,
    /// The latest that it has fetched with.
    broker_epoch: Option<BrokerEpoch>,
    /// Of that broker epoch, and only if its log agrees with the leader's.
    position: Option<Position>,
    target: Option<CatchUpTarget>,
}

/// Under steady load a healthy follower is never at the leader's LEO, so it is measured by how
/// long it takes to reach an earlier LEO.
#[derive(Clone, Copy, Debug)]
struct CatchUpTarget {
    leader_leo: Offset,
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
            let is_in_isr = assignment.in_sync.contains(&node);
            match self.all.iter_mut().find(|follower| follower.node == node) {
                Some(follower) => {
                    // It may have left for having lost its log, so its old position must not
                    // bring it back.
                    follower.position.take_if(|_| follower.is_in_isr && !is_in_isr);
                    follower.is_in_isr = is_in_isr;
                }
                None => self.all.push(Follower {
                    node,
                    is_in_isr,
                    broker_epoch: None,
                    position: None,
                    target: None,
                }),
            }
        }
    }

    /// Notes the position of `node`, or `None` if its log diverges from the leader's. Returns false
    /// if it is no follower, or has fetched with a later broker epoch.
    pub(crate) fn on_fetch(
        &mut self,
        node: NodeId,
        broker_epoch: BrokerEpoch,
        position: Option<Position>,
    ) -> bool {
        let is_member = self.maximal_isr().any(|follower| follower.node == node);
        let follower = self.all.iter_mut().find(|follower| follower.node == node);
        let Some(follower) =
            follower.filter(|follower| follower.broker_epoch <= Some(broker_epoch))
        else {
            return false;
        };
        // An ISR member's log only grows while its process runs, but its reports may overtake
        // each other.
        let order = |position: Option<Position>| {
            position.map(|it| (it.log_end.offset, it.durable, it.durable_start, it.compacted))
        };
        let is_overtaken = follower.broker_epoch == Some(broker_epoch)
            && is_member
            && order(position) < order(follower.position);
        if !is_overtaken {
            (follower.broker_epoch, follower.position) = (Some(broker_epoch), position);
        }
        true
    }

    /// The least that any follower in the maximal ISR holds. It bounds the high watermark.
    pub(crate) fn min_held_by_isr(&self) -> Option<Offset> {
        self.maximal_isr().map(|follower| follower.held(self.syncs).unwrap_or(Offset::ZERO)).min()
    }

    /// The least log start offset that any follower in the maximal ISR could have after a crash.
    pub(crate) fn min_start_of_isr(&self) -> Option<Offset> {
        self.maximal_isr().map(|it| it.position.map_or(Offset::ZERO, |it| it.durable_start)).min()
    }

    pub(crate) fn has_isr_member(&self) -> bool {
        self.maximal_isr().next().is_some()
    }

    /// Counts every follower, in the ISR or not. `None` if there is none.
    pub(crate) fn compacted_by_all(&self) -> Option<Offset> {
        self.all.iter().map(|it| it.position.map_or(Offset::ZERO, |it| it.compacted)).min()
    }

    pub(crate) fn check_lag(&mut self, leader_leo: Offset, now: Instant, max_lag: Duration) {
        for follower in &mut self.all {
            let held = follower.held(self.syncs);
            match &mut follower.target {
                Some(target) if held < Some(target.leader_leo) => {
                    target.is_overdue = now.saturating_duration_since(target.set_at) > max_lag;
                }
                target => {
                    *target = Some(CatchUpTarget { leader_leo, set_at: now, is_overdue: false })
                }
            }
        }
    }

    pub(crate) fn spare_isr_if_all_lag(&mut self, now: Instant, max_lag: Duration) {
        if self.all.iter().all(|it| !it.is_in_isr || it.is_late(self.syncs)) {
            let members = self.all.iter_mut().filter(|it| it.is_in_isr);
            for target in members.filter_map(|it| it.target.as_mut()) {
                target.is_overdue &= now.saturating_duration_since(target.set_at) > max_lag;
            }
        }
    }

    pub(crate) fn wants_isr_change(&self, high_watermark: Offset) -> bool {
        self.proposal.is_some()
            || self.all.iter().any(|it| it.is_in_isr != self.belongs_in_isr(it, high_watermark))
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
                match (
                    follower.is_in_isr,
                    self.belongs_in_isr(follower, high_watermark),
                    follower.broker_epoch,
                ) {
                    (true, false, _) => staying.retain(|&node| node != follower.node),
                    (false, true, Some(broker_epoch)) if may_join(follower.node, broker_epoch) => {
                        joining.push((follower.node, broker_epoch));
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

    fn belongs_in_isr(&self, follower: &Follower, high_watermark: Offset) -> bool {
        let held = follower.held(self.syncs);
        // Early in an epoch the high watermark may be short of what the last leader acknowledged.
        let has_all_committed = held >= Some(high_watermark.max(self.epoch_start));
        !follower.is_late(self.syncs) && (follower.is_in_isr || has_all_committed)
    }

    /// The followers that are in the ISR, or that an open proposal may have added already.
    fn maximal_isr(&self) -> impl Iterator<Item = &Follower> {
        let joining = self.proposal.as_ref().map_or(&[][..], |open| &open.joining);
        let is_joining = move |node| joining.iter().any(|&(joiner, _)| joiner == node);
        self.all.iter().filter(move |follower| follower.is_in_isr || is_joining(follower.node))
    }
}

impl Follower {
    fn is_late(&self, syncs: bool) -> bool {
        self.target.is_some_and(|it| it.is_overdue && self.held(syncs) < Some(it.leader_leo))
    }

    fn held(&self, syncs: bool) -> Option<Offset> {
        self.position
            .map(|it| if syncs { it.durable.min(it.log_end.offset) } else { it.log_end.offset })
    }
}
