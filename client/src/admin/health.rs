//! Whether a cluster is healthy, and if not, which node or replica is at fault.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Admin, ClusterInfo, Fault, Nodes, PartitionInfo, Reassignment, StrayLog, TopicInfo};
use crate::error::{counted, some_of};
use crate::{Error, ErrorKind, Result, TopicPartition};

/// A setting by which Ottla is told from Apache Kafka.
const OTTLA_SETTING: &str = "log.ack.fsync";

/// The outcome of one health check. Made by [`Admin::health`].
#[derive(Clone, Debug, Default)]
pub struct Health {
    live_brokers: usize,
    partitions: usize,
    offline_partitions: usize,
    under_replicated_partitions: usize,
    problems: Vec<HealthProblem>,
    is_partial: bool,
}

/// One reason why a cluster is not healthy. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum HealthProblem {
    /// An Ottla broker reports a fault, in itself or in another.
    Fault(Fault),
    /// The brokers know of no controller.
    NoController,
    /// The quorum did not answer.
    ControllerUnavailable(Error),
    /// A voter that is not registered as a broker is down.
    VoterDown(i32),
    /// A voter is up, and its broker has yet to register.
    VoterUnregistered(i32),
    /// A live broker did not answer at its advertised address.
    BrokerUnreachable(i32, Error),
    /// A broker is down or still starting, and holds no replica that the client may see.
    BrokerFenced(i32),
    /// A broker has set logs of these partitions aside.
    StrayLogs(i32, Vec<TopicPartition>),
    /// These partitions have no leader.
    OfflinePartitions(Vec<TopicPartition>),
    /// A broker's replicas of these partitions do not serve.
    Replicas(i32, ReplicaFault, Vec<TopicPartition>),
}

/// Why a replica does not serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ReplicaFault {
    /// Its broker is down.
    BrokerDown,
    /// Its broker is up, but cannot use the log.
    LogOffline,
    /// It is not in the ISR, although there is a leader to catch up with.
    OutOfSync,
}

impl Admin {
    /// Checks that every node is up and reachable, the controller answers, no broker reports a
    /// [`Fault`], no log is set aside, and every partition has a leader and all its replicas in the
    /// ISR. A replica that a reassignment is adding may be out of sync. What the client may not
    /// describe is not checked.
    ///
    /// Cancelling it changes nothing.
    pub async fn health(&self) -> Result<Health> {
        let nodes = self.describe_nodes().await?;
        let mut problems = self.quorum_problems(&nodes).await?;
        let cluster = nodes.cluster();
        if cluster.controller().is_none() {
            problems.push(HealthProblem::NoController);
        }
        let (mut faults, mut reassignments, mut is_partial) = (Vec::new(), Vec::new(), false);
        let is_quorum_down = nodes.quorum().is_err_and(|error| !is_hidden(error));
        for (broker, ping) in cluster.brokers().iter().zip(self.ping_all(cluster).await) {
            if let Err(error) = ping {
                problems.push(HealthProblem::BrokerUnreachable(broker.id(), error));
                continue;
            }
            // Each is asked, since one that is cut off or behind cannot tell the others of itself.
            match self.faults(broker.id()).await {
                Ok(found) => faults.extend(found),
                Err(error) if error.kind() == ErrorKind::Authorization => is_partial = true,
                Err(error) if is_hidden(&error) => {}
                Err(error) => problems.push(HealthProblem::BrokerUnreachable(broker.id(), error)),
            }
            problems.extend(self.stray_problem(broker.id()).await);
            if !is_quorum_down && cluster.controller() == Some(broker.id()) {
                match self.reassignments().await {
                    Ok(found) => reassignments = found,
                    Err(error) if is_hidden(&error) => {}
                    Err(error) => problems.push(HealthProblem::ControllerUnavailable(error)),
                }
            }
        }
        let mut seen = BTreeSet::new();
        faults.retain(|fault| seen.insert(fault.message().to_owned()));
        problems.splice(..0, faults.into_iter().map(HealthProblem::Fault));
        let live_brokers = cluster.brokers().len();
        let mut health = Health { live_brokers, problems, is_partial, ..Health::default() };
        health.check_partitions(&nodes, &self.list_topics().await?, &reassignments);
        Ok(health)
    }

    async fn quorum_problems(&self, nodes: &Nodes) -> Result<Vec<HealthProblem>> {
        let mut problems = Vec::new();
        if let Some(error) = nodes.quorum().err().filter(|error| !is_hidden(error)) {
            problems.push(HealthProblem::ControllerUnavailable(error.clone()));
        }
        for voter in Vec::from_iter(nodes.unregistered_voters()) {
            if voter.is_down() {
                problems.push(HealthProblem::VoterDown(voter.id()));
            } else if self.every_voter_is_a_broker(nodes).await? {
                problems.push(HealthProblem::VoterUnregistered(voter.id()));
            }
        }
        Ok(problems)
    }

    /// Every node of Ottla's is a broker. A voter of Apache Kafka's may be a controller alone, and
    /// nothing on the wire tells that from a broker that is still starting.
    async fn every_voter_is_a_broker(&self, nodes: &Nodes) -> Result<bool> {
        let Some(broker) = nodes.cluster().brokers().first() else { return Ok(true) };
        match self.broker_settings(broker.id()).await {
            Ok(settings) => Ok(settings.iter().any(|setting| setting.key() == OTTLA_SETTING)),
            Err(error) if error.kind() == ErrorKind::Authorization => {
                Ok(nodes.unregistered_voters().count() < nodes.voters().len())
            }
            Err(error) => Err(error),
        }
    }

    async fn stray_problem(&self, broker: i32) -> Option<HealthProblem> {
        match self.stray_logs(broker).await {
            Ok(strays) if strays.is_empty() => None,
            Ok(strays) => {
                let mut partitions = Vec::from_iter(strays.iter().map(StrayLog::topic_partition));
                partitions.sort();
                Some(HealthProblem::StrayLogs(broker, partitions))
            }
            Err(error) if is_hidden(&error) => None,
            Err(error) => Some(HealthProblem::BrokerUnreachable(broker, error)),
        }
    }
}

/// Whether the client may not ask, or the broker cannot say. Neither is a fault of the cluster.
fn is_hidden(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Authorization | ErrorKind::Unsupported)
}

impl Health {
    /// Whether there is no problem.
    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty()
    }

    /// What is wrong: the faults that brokers report first, then what is wrong with the quorum,
    /// with brokers and with partitions.
    pub fn problems(&self) -> &[HealthProblem] {
        &self.problems
    }

    /// Whether the brokers' faults were left out, because the client may not describe the cluster.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// How many brokers are live.
    pub fn live_brokers(&self) -> usize {
        self.live_brokers
    }

    /// How many partitions were checked.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// How many of those have no leader.
    pub fn offline_partitions(&self) -> usize {
        self.offline_partitions
    }

    /// How many have a replica outside the ISR, other than one that is being added.
    pub fn under_replicated_partitions(&self) -> usize {
        self.under_replicated_partitions
    }

    fn check_partitions(&mut self, nodes: &Nodes, topics: &[TopicInfo], moves: &[Reassignment]) {
        let adding: BTreeMap<_, _> =
            moves.iter().map(|it| (it.topic_partition(), it.adding())).collect();
        let replica_at_fault = |problem: &HealthProblem| match problem {
            HealthProblem::Fault(fault) => fault.topic_partition().zip(fault.node()),
            _ => None,
        };
        let at_fault = BTreeSet::from_iter(self.problems.iter().filter_map(replica_at_fault));
        let is_unreachable = |broker| {
            let names_it =
                |it: &_| matches!(it, HealthProblem::BrokerUnreachable(id, _) if *id == broker);
            self.problems.iter().any(names_it)
        };
        let mut offline = Vec::new();
        let mut faults = BTreeMap::<_, Vec<_>>::new();
        for topic in topics {
            for partition in topic.partitions() {
                let name = TopicPartition::new(topic.name(), partition.partition());
                let adding = adding.get(&name).copied().unwrap_or_default();
                let is_missing = |it: &i32| !partition.isr().contains(it) && !adding.contains(it);
                self.partitions += 1;
                if partition.replicas().iter().any(is_missing) {
                    self.under_replicated_partitions += 1;
                }
                // A follower cannot copy what its leader cannot read, and is not to blame for that.
                let is_leader_at_fault =
                    partition.leader().is_some_and(|it| at_fault.contains(&(name.clone(), it)));
                for &broker in partition.replicas() {
                    match ReplicaFault::of(nodes.cluster(), partition, broker) {
                        Some(ReplicaFault::OutOfSync)
                            if is_leader_at_fault || adding.contains(&broker) => {}
                        // It was fenced while the check waited for its answer.
                        Some(ReplicaFault::LogOffline) if is_unreachable(broker) => {}
                        Some(fault) => {
                            faults.entry((broker, fault)).or_default().push(name.clone())
                        }
                        None => {}
                    }
                }
                if partition.leader().is_none() {
                    offline.push(name);
                }
            }
        }
        self.offline_partitions = offline.len();
        if !offline.is_empty() {
            self.problems.push(HealthProblem::OfflinePartitions(offline));
        }
        for broker in nodes.fenced() {
            if !faults.contains_key(&(broker.id(), ReplicaFault::BrokerDown)) {
                self.problems.push(HealthProblem::BrokerFenced(broker.id()));
            }
        }
        for ((broker, fault), partitions) in faults {
            self.problems.push(HealthProblem::Replicas(broker, fault, partitions));
        }
    }
}

impl ReplicaFault {
    fn of(cluster: &ClusterInfo, partition: PartitionInfo<'_>, broker: i32) -> Option<Self> {
        if !cluster.is_live(broker) {
            Some(Self::BrokerDown)
        } else if partition.offline().contains(&broker) {
            Some(Self::LogOffline)
        } else if partition.leader().is_some() && !partition.isr().contains(&broker) {
            Some(Self::OutOfSync)
        } else {
            None
        }
    }
}

impl fmt::Display for HealthProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => fault.fmt(f),
            Self::NoController => f.write_str("there is no controller"),
            Self::ControllerUnavailable(error) => {
                write!(f, "the controller does not answer: {error}")
            }
            Self::VoterDown(id) => write!(f, "voter {id} is down"),
            Self::VoterUnregistered(id) => {
                write!(f, "node {id} has not registered as a broker yet")
            }
            Self::BrokerUnreachable(_, error) => error.fmt(f),
            Self::BrokerFenced(id) => write!(f, "broker {id} is down or still starting"),
            Self::StrayLogs(id, partitions) => {
                let count = counted(partitions.len(), "log");
                write!(f, "broker {id} has {count} set aside: {}", some_of(partitions))
            }
            Self::OfflinePartitions(partitions) => {
                let count = counted(partitions.len(), "partition");
                write!(f, "{count} with no leader: {}", some_of(partitions))
            }
            Self::Replicas(id, fault, partitions) => {
                let state = match fault {
                    ReplicaFault::BrokerDown => "is down, with",
                    ReplicaFault::LogOffline => "cannot use the log of",
                    ReplicaFault::OutOfSync => "is out of sync in",
                };
                let count = counted(partitions.len(), "replica");
                write!(f, "broker {id} {state} {count}: {}", some_of(partitions))
            }
        }
    }
}
