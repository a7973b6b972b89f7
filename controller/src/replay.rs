//! The only code that changes an image. It takes no record on trust.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId};

use crate::broker::Standing;
use crate::record::{
    AclRecord, ClusterRecord, CredentialRecord, FORMAT_LEVEL, Kind, Leadership, Owner,
    PartitionRecord,
};
use crate::{
    Broker, BrokerEpoch, Image, Mandate, Partition, Record, Settings, Topic, TopicId,
    check_topic_name,
};

/// What replays have touched, so that nobody need compare two whole images.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    topics: BTreeSet<TopicId>,
}

impl Delta {
    /// The topics that were created, changed or removed, or whose defaults changed: each once, in
    /// order of id.
    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.topics.iter().copied()
    }

    /// Whether no topic was touched.
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    /// Adds what `other` has, in time that follows the size of `other`.
    pub fn merge(&mut self, other: Self) {
        self.topics.extend(other.topics);
    }
}

/// Why records do not fit the image that they were replayed into.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    /// A newer release founded the cluster.
    #[error(
        "the cluster has format level {level}, but this release of Ottla runs only up to \
         {FORMAT_LEVEL}: run a newer release"
    )]
    NewerFormat {
        /// The cluster's level.
        level: u16,
    },
    /// They were decided against another image, or are damaged.
    #[error("a metadata record contradicts those before it: {0}")]
    Conflict(String),
}

/// Returns a conflict with the given message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(ReplayError::Conflict(format!($($message)+)));
        }
    };
}

impl Image {
    /// Applies `records` in order, and adds what they touched to `delta`.
    ///
    /// # Errors
    ///
    /// If any record does not fit. Then neither the image nor `delta` has changed.
    pub fn replay(&mut self, records: &[Record], delta: &mut Delta) -> Result<(), ReplayError> {
        let mut next = self.clone();
        let mut touched = Vec::new();
        for Record(kind) in records {
            touched.extend(next.apply(kind)?);
        }
        touched.extend(next.topics_with_other_defaults(self));
        *self = next;
        delta.topics.extend(touched);
        Ok(())
    }

    /// Becomes the image that `snapshot` was taken of, and adds the topics that differ to `delta`.
    ///
    /// # Errors
    ///
    /// If the records do not fit one another. Then neither the image nor `delta` has changed.
    pub fn restore(&mut self, snapshot: &[Record], delta: &mut Delta) -> Result<(), ReplayError> {
        let mut next = Self::default();
        next.replay(snapshot, &mut Delta::default())?;
        let ids = self.topics().chain(next.topics()).map(|topic| topic.id);
        delta.topics.extend(ids.filter(|&id| self.topic_by_id(id) != next.topic_by_id(id)));
        delta.topics.extend(next.topics_with_other_defaults(self));
        *self = next;
        Ok(())
    }

    fn topics_with_other_defaults(&self, other: &Self) -> impl Iterator<Item = TopicId> {
        let differ = self.settings != other.settings
            || self.registered_defaults() != other.registered_defaults();
        self.topics().take_while(move |_| differ).map(|topic| topic.id)
    }

    /// Returns the topic that the record touched.
    fn apply(&mut self, kind: &Kind) -> Result<Option<TopicId>, ReplayError> {
        let founds = matches!(kind, Kind::Cluster(_));
        require!(founds || self.cluster.is_some(), "the cluster has not been founded");
        match kind {
            Kind::Cluster(cluster) => self.set_cluster(cluster).map(|()| None),
            Kind::Broker(broker) => self.set_broker(broker.into()).map(|()| None),
            Kind::Topic(topic) => self.add_topic(topic.into()).map(Some),
            Kind::Leaderships { topic, partitions } => {
                self.set_leaderships(TopicId::from_bytes(*topic), partitions).map(Some)
            }
            Kind::RemoveTopic { topic } => self.remove_topic(TopicId::from_bytes(*topic)).map(Some),
            Kind::ProducerIds { next } => self.set_next_producer_id(*next).map(|()| None),
            Kind::Partitions { topic, partitions } => {
                self.add_partitions(TopicId::from_bytes(*topic), partitions).map(Some)
            }
            Kind::Settings { owner, settings } => self.set_settings(owner, settings),
            &Kind::Standing { node, epoch, is_fenced, is_stopping } => {
                let standing = Standing { is_fenced, is_stopping };
                self.set_standing(NodeId::new(node), BrokerEpoch::new(epoch), standing)
                    .map(|()| None)
            }
            Kind::Placements { topic, partitions } => {
                self.set_placements(TopicId::from_bytes(*topic), partitions).map(Some)
            }
            Kind::RemoveBroker { node } => self.remove_broker(NodeId::new(*node)).map(|()| None),
            Kind::BrokerEpochs { last } => {
                self.set_last_broker_epoch(BrokerEpoch::new(*last)).map(|()| None)
            }
            Kind::AddAcl(acl) => self.put_acl(acl, true).map(|()| None),
            Kind::RemoveAcl(acl) => self.put_acl(acl, false).map(|()| None),
            Kind::Credential(credential) => self.put_credential(credential).map(|()| None),
            Kind::GroupSettings { group, settings } => {
                self.put_group_settings(group, settings.clone());
                Ok(None)
            }
            Kind::AllQuotas(quotas) => {
                let (entity, rates) = quotas.read();
                self.quotas.put(entity, rates);
                Ok(None)
            }
            Kind::Quota(quota) => {
                let (entity, rates) = quota.read();
                self.quotas.put(entity, rates);
                Ok(None)
            }
            Kind::Removals(removals) => {
                removals.iter().for_each(|&removal| self.removals.add(removal));
                Ok(None)
            }
            Kind::StrayTopics { node, names } => {
                let node = NodeId::new(*node);
                self.stray_topics.remove_mut(&node);
                if !names.is_empty() {
                    self.stray_topics.insert_mut(node, names.clone());
                }
                Ok(None)
            }
            Kind::UncleanEpochs(epochs) => {
                for &(topic, index, epoch) in epochs {
                    let key = (self.existing(TopicId::from_bytes(topic))?.id, index as usize);
                    self.unclean_epochs.insert_mut(key, LeaderEpoch::new(epoch));
                }
                Ok(None)
            }
        }
    }

    fn put_acl(&mut self, record: &AclRecord, is_present: bool) -> Result<(), ReplayError> {
        let fits = record.read().is_some_and(|acl| self.acls.put(&acl, is_present));
        require!(fits, "an access rule is malformed, added twice or removed twice");
        Ok(())
    }

    fn put_credential(&mut self, record: &CredentialRecord) -> Result<(), ReplayError> {
        let fits = record.read().is_some_and(|it| self.users.change(&record.user, &it).is_ok());
        require!(fits, "a credential is malformed, or removed twice");
        Ok(())
    }

    fn set_cluster(&mut self, cluster: &ClusterRecord) -> Result<(), ReplayError> {
        if cluster.format_level > FORMAT_LEVEL {
            return Err(ReplayError::NewerFormat { level: cluster.format_level });
        }
        require!(self.cluster.is_none(), "the cluster is founded twice");
        self.cluster = Some(cluster.clone());
        Ok(())
    }

    fn set_broker(&mut self, broker: Broker) -> Result<(), ReplayError> {
        let (node, epoch) = (broker.id(), broker.epoch);
        let newer = self.broker(node).is_none_or(|old| epoch > old.epoch);
        require!(newer, "broker {node} registers with the stale epoch {epoch}");
        self.last_broker_epoch = self.last_broker_epoch.max(epoch);
        self.brokers.insert_mut(node, broker);
        Ok(())
    }

    fn set_standing(
        &mut self,
        node: NodeId,
        epoch: BrokerEpoch,
        standing: Standing,
    ) -> Result<(), ReplayError> {
        let Some(old) = self.run_of(node, epoch) else {
            return Err(ReplayError::Conflict(format!("broker {node} has no epoch {epoch}")));
        };
        require!(standing != old.standing, "broker {node} is given the standing that it has");
        self.brokers.insert_mut(node, Broker { standing, ..old.clone() });
        Ok(())
    }

    fn remove_broker(&mut self, node: NodeId) -> Result<(), ReplayError> {
        require!(self.topics.load().replicas(node) == 0, "broker {node} leaves replicas behind");
        require!(self.brokers.remove_mut(&node), "broker {node} does not exist");
        self.put_settings(&Owner::Broker(node.get()), Settings::new());
        self.stray_topics.remove_mut(&node);
        Ok(())
    }

    fn set_last_broker_epoch(&mut self, last: BrokerEpoch) -> Result<(), ReplayError> {
        require!(last > self.last_broker_epoch, "broker epochs up to {last} are issued twice");
        self.last_broker_epoch = last;
        Ok(())
    }

    fn add_topic(&mut self, topic: Topic) -> Result<TopicId, ReplayError> {
        let Topic { id, name, partitions, .. } = &topic;
        let id = *id;
        require!(check_topic_name(name).is_ok(), "topic {id} has an illegal name");
        require!(self.topic_by_id(id).is_none(), "topic {id} is created twice");
        let free = self.topic(name).is_none() && self.topics.colliding_with(name).is_none();
        require!(free, "the name '{name}' is taken");
        require!(!partitions.is_empty(), "topic '{name}' has no partitions");
        self.check_partitions(name, 0, partitions)?;
        self.topics.insert(topic);
        Ok(id)
    }

    fn add_partitions(
        &mut self,
        id: TopicId,
        added: &[PartitionRecord],
    ) -> Result<TopicId, ReplayError> {
        let (topic, added) =
            (self.existing(id)?, Vec::from_iter(added.iter().map(Partition::from)));
        self.check_partitions(&topic.name, topic.partitions.len(), &added)?;
        self.topics.change(id, |topic| topic.partitions.extend(added));
        Ok(id)
    }

    fn check_partitions(
        &self,
        name: &str,
        first: usize,
        partitions: &[Partition],
    ) -> Result<(), ReplayError> {
        for (index, partition) in (first..).zip(partitions) {
            require!(self.is_well_placed(partition), "{name}-{index} has impossible replicas");
            require!(is_well_led(partition), "{name}-{index} has an impossible leader or ISR");
        }
        Ok(())
    }

    fn is_well_placed(&self, partition: &Partition) -> bool {
        let replicas = partition.replicas();
        let is_sound = |nodes: &[NodeId]| {
            nodes.iter().all(|node| self.broker(*node).is_some() && replicas.contains(node))
                && !nodes.is_empty()
                && distinct(nodes)
        };
        is_sound(replicas)
            && partition.reassignment.as_ref().is_none_or(|moving| {
                is_sound(&moving.original) && (1..=replicas.len()).contains(&moving.target_len)
            })
    }

    fn set_settings(
        &mut self,
        owner: &Owner,
        settings: &Settings,
    ) -> Result<Option<TopicId>, ReplayError> {
        let topic = match *owner {
            Owner::Topic(id) => Some(self.existing(TopicId::from_bytes(id))?.id),
            Owner::Broker(_) | Owner::Cluster => None,
        };
        self.put_settings(owner, settings.clone());
        Ok(topic)
    }

    fn set_leaderships(
        &mut self,
        id: TopicId,
        changes: &[(u32, Leadership)],
    ) -> Result<TopicId, ReplayError> {
        let mut topic = Topic::clone(self.existing(id)?);
        let name = &topic.name;
        for &(index, ref leadership) in changes {
            let Some(old) = topic.partitions.get_mut(index as usize) else {
                return Err(ReplayError::Conflict(format!("{name}-{index} does not exist")));
            };
            let new = leadership.of(old);
            require!(is_well_led(&new), "{name}-{index} gets an impossible leader or ISR");
            require!(follows(&new, old), "{name}-{index} is changed under a stale epoch");
            self.remember(id, index as usize, old, &new);
            *old = new;
        }
        self.topics.put(topic);
        Ok(id)
    }

    fn set_placements(
        &mut self,
        id: TopicId,
        changes: &[(u32, PartitionRecord)],
    ) -> Result<TopicId, ReplayError> {
        let topic = self.existing(id)?.clone();
        let (name, mut partitions) = (&topic.name, topic.partitions.clone());
        for &(index, ref record) in changes {
            let Some(old) = partitions.get_mut(index as usize) else {
                return Err(ReplayError::Conflict(format!("{name}-{index} does not exist")));
            };
            let new = Partition::from(record);
            self.check_partitions(name, index as usize, std::slice::from_ref(&new))?;
            require!(follows(&new, old), "{name}-{index} is moved under a stale epoch");
            self.remember(id, index as usize, old, &new);
            *old = new;
        }
        self.topics.change(id, |topic| topic.partitions = partitions);
        Ok(id)
    }

    /// Keeps what a broker that is away must know of this change when it returns.
    fn remember(&mut self, id: TopicId, index: usize, old: &Partition, new: &Partition) {
        for &node in old.replicas.iter().filter(|node| !new.replicas.contains(node)) {
            self.removals.add_replica(id, index, node, new.partition_epoch);
        }
        if old.mandate == Mandate::Unclean && new.mandate != Mandate::Unclean {
            self.unclean_epochs.insert_mut((id, index), old.leader_epoch);
        }
    }

    fn remove_topic(&mut self, id: TopicId) -> Result<TopicId, ReplayError> {
        let topic = self.existing(id)?.clone();
        self.topics.remove(&topic);
        self.removals.add_topic(id);
        for (key, _) in self.unclean_epochs.clone().range((id, 0)..=(id, usize::MAX)) {
            self.unclean_epochs.remove_mut(key);
        }
        Ok(id)
    }

    fn set_next_producer_id(&mut self, next: i64) -> Result<(), ReplayError> {
        require!(next > self.next_producer_id, "producer ids below {next} are issued twice");
        self.next_producer_id = next;
        Ok(())
    }

    fn existing(&self, id: TopicId) -> Result<&Arc<Topic>, ReplayError> {
        let missing = || ReplayError::Conflict(format!("topic {id} does not exist"));
        self.topic_by_id(id).ok_or_else(missing)
    }
}

fn is_well_led(partition: &Partition) -> bool {
    let (isr, holders) = (partition.isr(), Vec::from_iter(partition.holders()));
    holders.iter().chain(&partition.offline).all(|node| partition.replicas.contains(node))
        && distinct(&holders)
        && partition.leader.map_or(isr.is_empty(), |leader| isr.contains(&leader))
}

/// Whether `new` was decided with `old` in view, and gives no two leaders the same epoch.
fn follows(new: &Partition, old: &Partition) -> bool {
    let same_leadership = (new.leader, new.leader_epoch) == (old.leader, old.leader_epoch);
    old.partition_epoch.checked_add(1) == Some(new.partition_epoch)
        && (same_leadership || new.leader_epoch > old.leader_epoch)
}

/// Quadratic, so only for lists known to hold nothing but brokers. The first repeat ends it.
fn distinct(nodes: &[NodeId]) -> bool {
    nodes.iter().enumerate().all(|(at, node)| !nodes[..at].contains(node))
}
