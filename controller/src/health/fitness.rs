//! What the nodes' faults mean for one partition: who should lead it, and who holds up its writes.
//!
//! Every rule compares replicas with each other. Where all are equally impaired nothing changes,
//! and no rule takes the ISR below its minimum or takes out its last undamaged member.

use std::cmp::Reverse;

use ottla_ids::{NodeId, TopicId};

use super::{DirectoryFault, Fault, ReplicaFault};
use crate::{Image, Partition};

/// One partition, as it is or is about to be, in the light of the faults in an image.
pub(crate) struct Fitness<'a> {
    pub(crate) image: &'a Image,
    pub(crate) topic: TopicId,
    pub(crate) index: usize,
    pub(crate) partition: &'a Partition,
    /// The topic's setting.
    pub(crate) min_isr: usize,
}

/// How badly a replica would lead. An earlier field outweighs all later ones.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Impairment {
    is_unresponsive: bool,
    is_unwritable: bool,
    /// Too few members of the ISR can fetch from it for anything to commit, or several replicas
    /// cannot and it would be left alone.
    strands_followers: bool,
    /// It has records that nobody can heal, or could not load its coordinator.
    is_incomplete: bool,
    is_slow: bool,
    is_damaged: bool,
}

impl Impairment {
    /// The part that also delays a follower.
    fn lag(self) -> (bool, bool, bool) {
        (self.is_unresponsive, self.is_unwritable, self.is_slow)
    }
}

impl Fitness<'_> {
    /// Whether `candidate` would lead no worse than the present leader does.
    pub(crate) fn may_take_over(&self, candidate: NodeId) -> bool {
        self.partition.leader.is_none_or(|it| self.impairment(candidate) <= self.impairment(it))
    }

    /// The member of the ISR that would lead best, if it would lead better than the leader.
    pub(crate) fn better_leader(&self) -> Option<NodeId> {
        let (leader, best) = (self.partition.leader?, self.fittest(&self.partition.isr)?);
        (self.impairment(best) < self.impairment(leader)).then_some(best)
    }

    /// The member of the ELR to elect, if the leader cannot even let it catch up and join the ISR.
    /// That costs the leader's acks=1 writes since the high watermark stopped, so it is done only if
    /// enough other replicas are fit for it to move again.
    pub(crate) fn eligible_successor(&self) -> Option<NodeId> {
        let is_fit = |&node: &NodeId| {
            let found = Impairment { is_slow: false, ..self.impairment(node) };
            found == Impairment::default() && self.image.is_usable(self.partition, node)
        };
        let fit = self.partition.replicas.iter().copied().filter(is_fit).count();
        let helps =
            self.impairment(self.partition.leader?).is_unresponsive && fit >= self.min_isr();
        self.fittest(&self.partition.elr).filter(|best| helps && is_fit(best))
    }

    /// Whether `nodes` lack an undamaged member of the ISR, and so may need other replicas to heal.
    pub(crate) fn lacks_whole_copy(&self, nodes: &[NodeId]) -> bool {
        let in_sync = || nodes.iter().filter(|node| self.partition.isr.contains(node));
        in_sync().next().is_some() && in_sync().all(|&node| self.impairment(node).is_damaged)
    }

    /// The ISR without the followers that hold up writes, as far as they can be spared.
    pub(crate) fn trimmed_isr(&self) -> Vec<NodeId> {
        let mut isr = self.partition.isr.to_vec();
        let mut laggards = Vec::from_iter(isr.iter().copied().filter(|&it| self.lags(it)));
        laggards.sort_by_key(|&it| Reverse((self.is_cut_from_leader(it), self.impairment(it))));
        for laggard in laggards {
            let is_whole = |node| !self.impairment(node).is_damaged;
            let has_other_copy = isr.iter().any(|&it| it != laggard && is_whole(it));
            if isr.len() > self.min_isr() && (has_other_copy || !is_whole(laggard)) {
                isr.retain(|&node| node != laggard);
            }
        }
        isr
    }

    /// Whether a follower that has caught up is welcome in the ISR. Slow writes are better than
    /// none, so an ISR that is too small takes anybody.
    pub(crate) fn admits(&self, follower: NodeId) -> bool {
        self.partition.isr.len() < self.min_isr() || !self.lags(follower)
    }

    fn lags(&self, follower: NodeId) -> bool {
        let mut own = self.impairment(follower);
        // A reassignment ends only once the replicas that it adds are in the ISR.
        own.is_slow &= self.partition.adding().all(|node| node != follower);
        self.is_cut_from_leader(follower)
            || self.partition.leader.is_some_and(|it| own.lag() > self.impairment(it).lag())
    }

    fn is_cut_from_leader(&self, follower: NodeId) -> bool {
        self.partition.leader.is_some_and(|leader| self.is_cut(follower, leader))
    }

    fn is_cut(&self, follower: NodeId, leader: NodeId) -> bool {
        follower != leader
            && self.image.faults(follower).contains(&Fault::BrokenLink { to: leader })
    }

    /// The first in the order of the replicas, among equals.
    fn fittest(&self, nodes: &[NodeId]) -> Option<NodeId> {
        let replicas = self.partition.replicas.iter().copied();
        replicas
            .filter(|&node| nodes.contains(&node) && self.image.is_usable(self.partition, node))
            .min_by_key(|&node| self.impairment(node))
    }

    fn min_isr(&self) -> usize {
        self.partition.effective_min_isr(self.min_isr)
    }

    fn impairment(&self, node: NodeId) -> Impairment {
        let (isr, directory) = (&self.partition.isr, self.partition.directory(node));
        let cut = isr.iter().filter(|&&follower| self.is_cut(follower, node)).count();
        let is_deserted = isr.len() - cut == 1
            && self.partition.replicas.iter().filter(|&&it| self.is_cut(it, node)).count() > 1;
        let strands_followers = cut > 0 && (isr.len() - cut < self.min_isr() || is_deserted);
        let mut found = Impairment { strands_followers, ..Impairment::default() };
        let own = self.image.faults(node).range(Fault::of_replica(self.topic, self.index));
        for fault in self.image.node_faults(node).chain(own) {
            match fault {
                Fault::Directory { id, .. } if Some(*id) != directory => {}
                Fault::Directory { cause: DirectoryFault::Slow, .. } => found.is_slow = true,
                Fault::Directory {
                    cause: DirectoryFault::Full | DirectoryFault::WriteErrors,
                    ..
                } => found.is_unwritable = true,
                Fault::Directory {
                    cause: DirectoryFault::Hung | DirectoryFault::Failed, ..
                }
                | Fault::StuckThread
                | Fault::StaleMetadata
                | Fault::Unreachable => found.is_unresponsive = true,
                Fault::BrokenLink { .. } => {}
                Fault::Replica { cause: ReplicaFault::Coordinator, .. } => {
                    found.is_incomplete = true
                }
                Fault::Replica {
                    cause: ReplicaFault::Damaged { has_no_whole_copy, .. }, ..
                } => {
                    found.is_damaged = true;
                    found.is_incomplete |= has_no_whole_copy;
                }
            }
        }
        found
    }
}
