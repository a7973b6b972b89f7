//! Which brokers, and which of their directories, get the replicas of a topic's new partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_replication::{LeaderEpoch, NodeId};

use crate::load::Load;
use crate::{Broker, DirectoryId, Image, Partition, TopicError};

/// Kafka's limit. It also bounds what one request can make the controller allocate.
const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;

/// Refuses a request whose topics get too many new partitions together.
pub(super) fn check_request_size(counts: impl Iterator<Item = usize>) -> Result<(), TopicError> {
    match counts.fold(0, usize::saturating_add) {
        ..=MAX_PARTITIONS_PER_REQUEST => Ok(()),
        total => Err(TopicError::PolicyViolation(format!(
            "One request may create {MAX_PARTITIONS_PER_REQUEST} partitions, not {total}."
        ))),
    }
}

pub(super) struct Placer<'a> {
    /// Those that have somewhere to put a replica.
    brokers: BTreeMap<NodeId, &'a Broker>,
    max_partitions: usize,
    /// Of the other topics.
    before: &'a Load,
    /// Of this topic, so far.
    added: Load,
}

impl<'a> Placer<'a> {
    pub(super) fn new(image: &'a Image, max_partitions: usize) -> Self {
        let usable = image.brokers().filter(|broker| !broker.directories().is_empty());
        Self {
            brokers: usable.map(|broker| (broker.id(), broker)).collect(),
            max_partitions,
            before: image.topics.load(),
            added: Load::default(),
        }
    }

    /// Chooses the brokers. The topic's own balance comes before the cluster's, or an empty broker
    /// would get the whole of the next topic, and all of its traffic.
    pub(super) fn spread(
        mut self,
        partitions: i32,
        replication_factor: i16,
    ) -> Result<Vec<Partition>, TopicError> {
        let Ok(factor @ 1..) = usize::try_from(replication_factor) else {
            return Err(TopicError::InvalidReplicationFactor(format!(
                "The replication factor must be at least 1, not {replication_factor}."
            )));
        };
        let Ok(count @ 1..) = usize::try_from(partitions) else {
            return Err(TopicError::InvalidPartitions(format!(
                "The number of partitions must be at least 1, not {partitions}."
            )));
        };
        if factor > self.brokers.len() {
            return Err(TopicError::InvalidReplicationFactor(format!(
                "A replication factor of {factor} needs as many brokers, and the cluster has {}.",
                self.brokers.len()
            )));
        }
        let room: usize = self.brokers.keys().map(|&node| self.room(node).min(count)).sum();
        if room < count * factor {
            return Err(self.full());
        }
        (0..count).map(|_| self.choose(factor).map(|on| self.place(&on))).collect()
    }

    /// Takes the client's choice of brokers, after the checks that Kafka makes.
    pub(super) fn follow(
        mut self,
        assignment: &[(i32, Vec<NodeId>)],
    ) -> Result<Vec<Partition>, TopicError> {
        let by_index = self.check(assignment).map_err(TopicError::InvalidReplicaAssignment)?;
        let place = |replicas: &[NodeId]| {
            let fits = replicas.iter().all(|&node| self.room(node) > 0);
            if fits { Ok(self.place(replicas)) } else { Err(self.full()) }
        };
        by_index.into_values().map(place).collect()
    }

    fn check<'b>(
        &self,
        assignment: &'b [(i32, Vec<NodeId>)],
    ) -> Result<BTreeMap<i32, &'b [NodeId]>, String> {
        let factor = assignment.first().ok_or("The assignment has no partitions.")?.1.len();
        let mut by_index = BTreeMap::new();
        for (index, replicas) in assignment {
            if by_index.insert(*index, replicas.as_slice()).is_some() {
                return Err(format!("Partition {index} is assigned twice."));
            }
            if replicas.is_empty() {
                return Err(format!("Partition {index} is assigned to no broker."));
            }
            let mut seen = BTreeSet::new();
            for node in replicas {
                if !self.brokers.contains_key(node) {
                    return Err(format!("Partition {index} is assigned to unknown broker {node}."));
                }
                if !seen.insert(node) {
                    return Err(format!("Partition {index} is assigned to broker {node} twice."));
                }
            }
            if replicas.len() != factor {
                return Err(format!(
                    "Partition {index} has {} replicas, but those before it have {factor}.",
                    replicas.len()
                ));
            }
        }
        if (0..).zip(by_index.keys()).any(|(expected, &index)| index != expected) {
            return Err("Partitions must be numbered from 0, without gaps.".to_owned());
        }
        Ok(by_index)
    }

    /// The brokers of the next partition, the leader first.
    fn choose(&self, factor: usize) -> Result<Vec<NodeId>, TopicError> {
        let mut nodes: Vec<_> =
            self.brokers.keys().copied().filter(|&node| self.room(node) > 0).collect();
        if nodes.len() < factor {
            return Err(self.full());
        }
        nodes.sort_by_key(|&node| (self.added.replicas(node), self.before.replicas(node)));
        nodes.truncate(factor);
        nodes.sort_by_key(|&node| {
            (self.added.preferred_leaderships(node), self.before.preferred_leaderships(node))
        });
        Ok(nodes)
    }

    fn place(&mut self, replicas: &[NodeId]) -> Partition {
        let replicas: Arc<[NodeId]> = replicas.into();
        let partition = Partition {
            directories: replicas.iter().map(|&node| self.emptiest_directory(node)).collect(),
            isr: replicas.clone(),
            leader: Some(replicas[0]),
            leader_epoch: LeaderEpoch::ZERO,
            partition_epoch: 0,
            replicas,
        };
        self.added.add(&partition);
        partition
    }

    fn emptiest_directory(&self, node: NodeId) -> DirectoryId {
        let held = |&id: &_| self.before.replicas_in(node, id) + self.added.replicas_in(node, id);
        let directories = self.brokers[&node].directories().iter().copied();
        directories.min_by_key(held).expect("brokers without a directory were left out")
    }

    fn room(&self, node: NodeId) -> usize {
        self.max_partitions.saturating_sub(self.before.replicas(node) + self.added.replicas(node))
    }

    fn full(&self) -> TopicError {
        TopicError::PolicyViolation(format!(
            "The topic would take a broker past its limit of {} partitions.",
            self.max_partitions
        ))
    }
}
