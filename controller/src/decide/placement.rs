//! Which brokers, and which of their directories, get the replicas of a topic's new partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId};

use crate::load::{Counter, Load};
use crate::{Broker, DirectoryId, ElectionKind, Image, Partition, Topic, TopicError};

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

/// What brokers and directories hold, with what one command has given them so far.
pub(super) struct PlannedLoad<'a> {
    image: &'a Image,
    before: &'a Load,
    added: Load,
}

impl Image {
    /// Has the partitions that are about to follow `topic`'s last avoid impaired replicas.
    ///
    /// Absent replicas become eligible where too few are in sync to commit. Otherwise the loss of
    /// one disk would leave an empty partition waiting for its "last copy".
    pub(super) fn settle_new_partitions(&self, topic: &Topic, partitions: &mut [Partition]) {
        let min_isr = self.min_isr(topic);
        for (index, it) in (topic.partitions.len()..).zip(partitions) {
            if let Some(leader) = self.fitness(topic, index, it).and_then(|it| it.better_leader()) {
                it.leader = Some(leader);
            }
            if let Some(isr) = self.fitness(topic, index, it).map(|it| it.trimmed_isr()) {
                it.isr = isr.into();
            }
            if it.isr.len() < it.effective_min_isr(min_isr) {
                it.elr =
                    it.replicas.iter().copied().filter(|node| !it.isr.contains(node)).collect();
            }
        }
    }
}

impl<'a> PlannedLoad<'a> {
    pub(super) fn new(image: &'a Image) -> Self {
        Self { image, before: image.topics.load(), added: Load::default() }
    }

    pub(super) fn replicas(&self, node: NodeId) -> usize {
        self.before.replicas(node) + self.added.replicas(node)
    }

    /// Counts one more replica in the broker's emptiest directory, if it has any. One with a fault
    /// is taken only if all have one.
    pub(super) fn take_directory(&mut self, node: NodeId) -> Option<DirectoryId> {
        let held = |&id: &_| self.before.replicas_in(node, id) + self.added.replicas_in(node, id);
        let cost = |id: &_| (self.image.is_directory_faulty(node, *id), held(id));
        let emptiest = self.image.broker(node)?.directories().iter().copied().min_by_key(cost)?;
        self.added.add_replica(node, emptiest);
        Some(emptiest)
    }
}

/// Places the new partitions of one topic.
pub(super) struct Placer<'a> {
    /// Those that have somewhere to put a replica.
    brokers: BTreeMap<NodeId, &'a Broker>,
    max_partitions: usize,
    planned: PlannedLoad<'a>,
}

impl<'a> Placer<'a> {
    pub(super) fn new(image: &'a Image, max_partitions: usize) -> Self {
        let usable = image.brokers().filter(|broker| !broker.directories().is_empty());
        Self {
            brokers: usable.map(|broker| (broker.id(), broker)).collect(),
            max_partitions,
            planned: PlannedLoad::new(image),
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
        if !self.brokers.values().any(|broker| broker.is_active()) {
            let message = "Every broker is fenced or stopping.".to_owned();
            return Err(TopicError::InvalidReplicationFactor(message));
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
            if !replicas.iter().any(|node| self.brokers[node].is_active()) {
                return Err(format!("Every broker of partition {index} is fenced or stopping."));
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

    /// The brokers of the next partition, the preferred leader first. One that is down is taken
    /// only if there are too few others, so that topics can be created during a rolling restart.
    pub(super) fn choose(&self, factor: usize) -> Result<Vec<NodeId>, TopicError> {
        let PlannedLoad { image, before, added } = &self.planned;
        let mut open: Vec<_> = self.brokers.values().filter(|it| self.room(it.id()) > 0).collect();
        if open.len() < factor || !open.iter().any(|broker| broker.is_active()) {
            return Err(self.full());
        }
        open.sort_by_key(|broker| (added.replicas(broker.id()), before.replicas(broker.id())));
        let mut racks = Counter::default();
        let mut nodes = Vec::with_capacity(factor);
        for _ in 0..factor {
            let cost = |&at: &usize| {
                let broker = open[at];
                (!broker.is_active(), racks.get(&broker.rack()), image.is_demoted(broker.id()))
            };
            let broker = open.remove((0..open.len()).min_by_key(cost).expect("there are enough"));
            racks.add(broker.rack());
            nodes.push(broker.id());
        }
        nodes
            .sort_by_key(|&it| (added.preferred_leaderships(it), before.preferred_leaderships(it)));
        Ok(nodes)
    }

    /// At least one of `replicas` is active.
    pub(super) fn place(&mut self, replicas: &[NodeId]) -> Partition {
        let isr: Arc<[NodeId]> =
            replicas.iter().copied().filter(|node| self.brokers[node].is_active()).collect();
        self.planned.added.add_preferred_leadership(replicas[0]);
        let directory =
            |&node| self.planned.take_directory(node).expect("brokers without one were left out");
        Partition {
            replicas: replicas.into(),
            directories: replicas.iter().map(directory).collect(),
            reassignment: None,
            leader: Some(isr[0]),
            isr,
            elr: Vec::new(),
            last_known_elr: Vec::new(),
            offline: Vec::new(),
            election_kind: ElectionKind::InSync,
            leader_epoch: LeaderEpoch::ZERO,
            partition_epoch: 0,
        }
    }

    fn room(&self, node: NodeId) -> usize {
        self.max_partitions.saturating_sub(self.planned.replicas(node))
    }

    fn full(&self) -> TopicError {
        TopicError::PolicyViolation(format!(
            "The topic would take a broker past its limit of {} partitions.",
            self.max_partitions
        ))
    }
}
