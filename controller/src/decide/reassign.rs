//! Moving replicas between brokers: add the new ones, wait until they are in sync, drop the old.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_ids::NodeId;

use super::change_set::ChangeSet;
use super::partition_change::PartitionChangeBuilder;
use crate::partition::Reassignment;
use crate::{Decision, Image, TopicError};

/// Where one partition's replicas are to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The topic's name, as the client sent it.
    pub topic: String,
    /// The partition's index.
    pub index: i32,
    /// The preferred leader first. `None` cancels the move that is under way.
    pub target: Option<Vec<NodeId>>,
}

/// What a request for moves must stay within.
#[derive(Clone, Copy, Debug)]
pub struct MoveLimits {
    /// The most replicas that one broker is given.
    pub max_partitions: usize,
    /// Whether a target may have another number of replicas than the partition has.
    pub may_change_factor: bool,
}

impl Image {
    /// Starts, redirects or cancels each move that passes its checks.
    /// The reply has a result for each, in order.
    ///
    /// No replica that the committed records depend on is dropped before enough of the target are
    /// in sync. So a cancelled move can linger, as a move back, while the original replicas lag.
    pub fn reassign(
        &self,
        moves: &[Move],
        limits: MoveLimits,
    ) -> Decision<Vec<Result<(), TopicError>>> {
        let mut change_set = ChangeSet::new(self);
        let start = |Move { topic, index, target }: &Move| {
            let (topic, index) = self.locate(topic, *index)?;
            let outcome = change_set.revise(topic, index, |builder| {
                let target = match target {
                    Some(target) => {
                        builder.check_target(target, limits).map(|()| target.clone())?
                    }
                    None if builder.partition.is_reassigning() => {
                        builder.partition.original().to_vec()
                    }
                    None => {
                        let message = "It is not being reassigned.".to_owned();
                        return Err(TopicError::NoReassignment(message));
                    }
                };
                builder.aim_at(&target);
                Ok(())
            });
            outcome.expect("it was located")
        };
        let reply = moves.iter().map(start).collect();
        change_set.decide(reply)
    }
}

impl PartitionChangeBuilder<'_, '_> {
    /// Completes the move if it is safe to.
    pub(super) fn advance_reassignment(&mut self) {
        let partition = &self.partition;
        if !partition.is_reassigning() {
            return;
        }
        let target = partition.target().to_vec();
        let in_sync = target.iter().filter(|node| partition.isr.contains(node)).count();
        let drops_a_holder = partition.holders().any(|node| !target.contains(&node));
        let is_enough = in_sync >= self.policy.min_isr.min(target.len()) || !drops_a_holder;
        let drops_a_source = partition.replicas.len() > target.len()
            && self.fitness().is_some_and(|it| it.lacks_whole_copy(&target));
        if is_enough
            && !drops_a_source
            && partition.adding().all(|node| partition.isr.contains(&node))
        {
            self.partition.reassignment = None;
            self.set_replicas(&target);
            self.elect_if_leaderless();
        }
    }

    /// Adds replicas beside those that there are, out of sync. None is dropped for them.
    pub(super) fn add_replicas(&mut self, nodes: &[NodeId]) -> Result<(), TopicError> {
        let old = self.partition.replicas.clone();
        if self.partition.is_reassigning() {
            let message = "A partition is being reassigned. Wait, or cancel that.".to_owned();
            return Err(TopicError::InvalidRequest(message));
        }
        let new = nodes.iter().filter(|node| !old.contains(node));
        self.set_replicas(&old.iter().chain(new).copied().collect::<Vec<_>>());
        Ok(())
    }

    fn check_target(&self, target: &[NodeId], limits: MoveLimits) -> Result<(), TopicError> {
        let invalid = |message| Err(TopicError::InvalidReplicaAssignment(message));
        if target.is_empty() {
            return invalid("The assignment names no broker.".to_owned());
        }
        let mut seen = BTreeSet::new();
        for &node in target {
            let is_new = !self.partition.replicas.contains(&node);
            match self.image.broker(node) {
                None => return invalid(format!("The assignment names unknown broker {node}.")),
                _ if !seen.insert(node) => {
                    return invalid(format!("The assignment names broker {node} twice."));
                }
                Some(broker) if is_new && broker.directories().is_empty() => {
                    return invalid(format!("Broker {node} has no log directory."));
                }
                _ if is_new && self.planned.replicas(node) >= limits.max_partitions => {
                    return Err(TopicError::PolicyViolation(format!(
                        "The move would take broker {node} past its limit of {} partitions.",
                        limits.max_partitions
                    )));
                }
                _ => {}
            }
        }
        let (from, to) = (self.partition.target().len(), target.len());
        if from != to && !limits.may_change_factor {
            return Err(TopicError::InvalidReplicationFactor(format!(
                "The replication factor would change from {from} to {to}."
            )));
        }
        Ok(())
    }

    /// Replicas that an earlier target brought go at once, unless records depend on them.
    fn aim_at(&mut self, target: &[NodeId]) {
        let partition = &self.partition;
        let original = partition.original().to_vec();
        let is_needed = |node| original.contains(&node) || partition.is_holder(node);
        let leaving =
            partition.replicas.iter().filter(|&&it| !target.contains(&it) && is_needed(it));
        let replicas: Vec<_> = target.iter().chain(leaving).copied().collect();
        self.set_replicas(&replicas);
        let reassignment = Reassignment { original, target_len: target.len() };
        self.partition.reassignment = Some(Arc::new(reassignment));
    }

    fn set_replicas(&mut self, replicas: &[NodeId]) {
        if self.partition.replicas.iter().any(|node| !replicas.contains(node)) {
            // Or the leader might remember the progress of a log that has since been deleted.
            self.bump_leader_epoch();
        }
        let partition = &mut self.partition;
        let directory = |&node| {
            let directory = partition.directory(node).or_else(|| self.planned.take_directory(node));
            directory.expect("the target was checked")
        };
        partition.directories = replicas.iter().map(directory).collect();
        partition.replicas = replicas.into();
        partition.isr = replicas.iter().copied().filter(|it| partition.isr.contains(it)).collect();
        partition.elr.retain(|node| replicas.contains(node));
        partition.last_known_elr.retain(|member| replicas.contains(&member.node));
        partition.offline.retain(|node| replicas.contains(node));
    }
}
