//! The only code that changes an image. It takes no record on trust.

use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId};

use crate::broker::BrokerState;
use crate::record::{
    AclRecord, ClusterRecord, CredentialRecord, Kind, Leadership, Owner, PartitionRecord,
    ReleaseRecord,
};
use crate::{
    Broker, BrokerEpoch, Delta, ElectionKind, Faults, FormatLevel, Image, Partition, Record,
    Settings, Topic, TopicDelta, TopicId, check_topic_name,
};

/// Why records do not fit the image that they were replayed into.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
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
        if records.is_empty() {
            return Ok(());
        }
        let (mut next, mut changed) = (self.clone(), Delta::default());
        for Record(kind) in records {
            next.apply(kind, &mut changed)?;
        }
        next.add_changed_defaults(self, &mut changed);
        *self = next;
        delta.merge(changed);
        Ok(())
    }

    /// Becomes the image that `snapshot` was taken of, and adds what differs to `delta`.
    ///
    /// # Errors
    ///
    /// If the records do not fit one another. Then neither the image nor `delta` has changed.
    pub fn restore(&mut self, snapshot: &[Record], delta: &mut Delta) -> Result<(), ReplayError> {
        let mut next = Self::default();
        next.replay(snapshot, &mut Delta::default())?;
        let ids = self.topics().chain(next.topics()).map(|topic| topic.id);
        for id in ids.filter(|&id| self.topic_by_id(id) != next.topic_by_id(id)) {
            delta.add(id, TopicDelta::Whole);
        }
        if self.brokers != next.brokers || self.faults != next.faults {
            delta.add_broker_change();
        }
        next.add_changed_defaults(self, delta);
        *self = next;
        Ok(())
    }

    fn add_changed_defaults(&self, before: &Self, delta: &mut Delta) {
        if self.settings != before.settings
            || self.registered_defaults() != before.registered_defaults()
        {
            self.topics().for_each(|topic| delta.add(topic.id, TopicDelta::Whole));
        }
    }

    fn apply(&mut self, kind: &Kind, delta: &mut Delta) -> Result<(), ReplayError> {
        let founds = matches!(kind, Kind::Cluster(_));
        require!(founds || self.cluster.is_some(), "the cluster has not been founded");
        // A node of the earlier release could not read it, and so could not be gone back to.
        let (needed, level) = (kind.level(), self.format_level().max(FormatLevel::FIRST_ROLLING));
        let raises = matches!(kind, Kind::FormatLevel { .. });
        require!(raises || needed <= level, "it needs format level {needed}, not {level}");

        let id = |bytes: &[u8; 16]| TopicId::from_bytes(*bytes);
        match kind {
            Kind::Cluster(cluster) => self.set_cluster(cluster)?,
            Kind::FormatLevel { level } => self.set_format_level(*level)?,
            Kind::Broker(broker) => {
                self.set_broker(broker.into())?;
                delta.add_broker_change();
            }
            &Kind::BrokerState { node, epoch, is_fenced, is_stopping } => {
                let state = BrokerState { is_fenced, is_stopping };
                self.set_broker_state(NodeId::new(node), BrokerEpoch::new(epoch), state)?;
                delta.add_broker_change();
            }
            Kind::RemoveBroker { node } => {
                self.remove_broker(NodeId::new(*node))?;
                delta.add_broker_change();
            }
            Kind::BrokerEpochs { last } => self.set_last_broker_epoch(BrokerEpoch::new(*last))?,
            Kind::Release(release) => self.set_release(release)?,
            Kind::Faults { node, faults } => {
                self.put_faults(NodeId::new(*node), faults)?;
                delta.add_broker_change();
            }
            Kind::Topic(topic) => delta.add(self.add_topic(topic.into())?, TopicDelta::Whole),
            Kind::RemoveTopic { topic } => {
                self.remove_topic(id(topic))?;
                delta.add(id(topic), TopicDelta::Whole);
            }
            Kind::Partitions { topic, partitions } => {
                self.add_partitions(id(topic), partitions)?;
                delta.add(id(topic), TopicDelta::Whole);
            }
            Kind::Leaderships { topic, partitions } => {
                self.set_leaderships(id(topic), partitions)?;
                delta.add(id(topic), indexes_of(partitions));
            }
            Kind::Placements { topic, partitions } => {
                self.set_placements(id(topic), partitions)?;
                delta.add(id(topic), indexes_of(partitions));
            }
            Kind::Settings { owner, settings } => {
                if let Owner::Topic(topic) = owner {
                    delta.add(self.existing(id(topic))?.id, TopicDelta::Whole);
                }
                self.put_settings(owner, settings.clone());
            }
            Kind::GroupSettings { group, settings } => {
                self.put_group_settings(group, settings.clone());
            }
            Kind::ProducerIds { next } => self.set_next_producer_id(*next)?,
            Kind::AddAcl(acl) => self.put_acl(acl, true)?,
            Kind::RemoveAcl(acl) => self.put_acl(acl, false)?,
            Kind::Credential(credential) => self.put_credential(credential)?,
            Kind::AllQuotas(quotas) => {
                let (entity, rates) = quotas.read();
                self.quotas.put(entity, rates);
            }
            Kind::Quota(quota) => {
                let (entity, rates) = quota.read();
                self.quotas.put(entity, rates);
            }
            Kind::Removals(removals) => {
                removals.iter().for_each(|&removal| self.removals.add(removal));
            }
            Kind::StrayTopics { node, names } => {
                let node = NodeId::new(*node);
                self.stray_topics.remove_mut(&node);
                if !names.is_empty() {
                    self.stray_topics.insert_mut(node, names.clone());
                }
            }
            Kind::UncleanEpochs(epochs) => {
                for (topic, index, epoch) in epochs {
                    let key = (self.existing(id(topic))?.id, *index as usize);
                    self.unclean_epochs.insert_mut(key, LeaderEpoch::new(*epoch));
                }
            }
            #[cfg(feature = "next-level")]
            Kind::Pings { count } => self.pings = *count,
        }
        Ok(())
    }

    fn put_acl(&mut self, record: &AclRecord, is_present: bool) -> Result<(), ReplayError> {
        let fits = record.read().is_some_and(|acl| self.acls.put(&acl, is_present));
        require!(fits, "an ACL is malformed, added twice or removed twice");
        Ok(())
    }

    fn put_credential(&mut self, record: &CredentialRecord) -> Result<(), ReplayError> {
        let fits = record.read().is_some_and(|it| self.users.change(&record.user, &it).is_ok());
        require!(fits, "a credential is malformed, or removed twice");
        Ok(())
    }

    fn set_cluster(&mut self, cluster: &ClusterRecord) -> Result<(), ReplayError> {
        require!(self.cluster.is_none(), "the cluster is founded twice");
        self.cluster = Some(cluster.clone());
        Ok(())
    }

    fn set_format_level(&mut self, level: u16) -> Result<(), ReplayError> {
        let cluster = self.cluster.as_mut().expect("the cluster has been founded");
        require!(level > cluster.format_level, "format level {level} is no rise");
        cluster.format_level = level;
        Ok(())
    }

    fn set_release(&mut self, record: &ReleaseRecord) -> Result<(), ReplayError> {
        let node = NodeId::new(record.node);
        require!(self.broker(node).is_some(), "broker {node} does not exist");
        self.releases.insert_mut(node, record.into());
        Ok(())
    }

    fn put_faults(&mut self, node: NodeId, faults: &Faults) -> Result<(), ReplayError> {
        require!(self.broker(node).is_some(), "broker {node} does not exist");
        self.faults.remove_mut(&node);
        if !faults.is_empty() {
            self.faults.insert_mut(node, faults.clone());
        }
        Ok(())
    }

    fn set_broker(&mut self, broker: Broker) -> Result<(), ReplayError> {
        let (node, epoch) = (broker.id(), broker.epoch);
        let newer = self.broker(node).is_none_or(|old| epoch > old.epoch);
        require!(newer, "broker {node} registers with the stale epoch {epoch}");
        self.last_broker_epoch = self.last_broker_epoch.max(epoch);
        self.brokers.insert_mut(node, broker);
        self.faults.remove_mut(&node);
        Ok(())
    }

    fn set_broker_state(
        &mut self,
        node: NodeId,
        epoch: BrokerEpoch,
        state: BrokerState,
    ) -> Result<(), ReplayError> {
        let Some(old) = self.broker_at_epoch(node, epoch) else {
            return Err(ReplayError::Conflict(format!("broker {node} has no epoch {epoch}")));
        };
        require!(state != old.state, "broker {node} is given the state that it has");
        self.brokers.insert_mut(node, Broker { state, ..old.clone() });
        Ok(())
    }

    fn remove_broker(&mut self, node: NodeId) -> Result<(), ReplayError> {
        require!(self.topics.load().replicas(node) == 0, "broker {node} leaves replicas behind");
        require!(self.brokers.remove_mut(&node), "broker {node} does not exist");
        self.put_settings(&Owner::Broker(node.get()), Settings::new());
        self.stray_topics.remove_mut(&node);
        self.releases.remove_mut(&node);
        self.faults.remove_mut(&node);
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
    ) -> Result<(), ReplayError> {
        let (topic, added) =
            (self.existing(id)?, Vec::from_iter(added.iter().map(Partition::from)));
        self.check_partitions(&topic.name, topic.partitions.len(), &added)?;
        self.topics.change(id, |topic| topic.partitions.extend(added));
        Ok(())
    }

    fn check_partitions<'a>(
        &self,
        name: &str,
        first: usize,
        partitions: impl IntoIterator<Item = &'a Partition>,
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

    fn set_leaderships(
        &mut self,
        id: TopicId,
        changes: &[(u32, Leadership)],
    ) -> Result<(), ReplayError> {
        self.replace_partitions(id, changes, |_, name, index, leadership, old| {
            let new = leadership.of(old);
            require!(is_well_led(&new), "{name}-{index} gets an impossible leader or ISR");
            require!(follows(&new, old), "{name}-{index} is changed under a stale epoch");
            Ok(new)
        })
    }

    fn set_placements(
        &mut self,
        id: TopicId,
        changes: &[(u32, PartitionRecord)],
    ) -> Result<(), ReplayError> {
        self.replace_partitions(id, changes, |image, name, index, record, old| {
            let new = Partition::from(record);
            image.check_partitions(name, index, [&new])?;
            require!(follows(&new, old), "{name}-{index} is moved under a stale epoch");
            Ok(new)
        })
    }

    /// Takes time that follows the number of `changes`, not the size of the topic.
    fn replace_partitions<T>(
        &mut self,
        id: TopicId,
        changes: &[(u32, T)],
        successor: impl Fn(&Self, &str, usize, &T, &Partition) -> Result<Partition, ReplayError>,
    ) -> Result<(), ReplayError> {
        let mut topic = Topic::clone(self.existing(id)?);
        for (index, change) in changes {
            let (name, index) = (&topic.name, *index as usize);
            let Some(old) = topic.partitions.get(index) else {
                return Err(ReplayError::Conflict(format!("{name}-{index} does not exist")));
            };
            let new = successor(self, name, index, change, old)?;
            self.remember(id, index, old, &new);
            self.topics.move_load(old, &new);
            topic.partitions.set_mut(index, new);
        }
        self.topics.put(topic);
        Ok(())
    }

    /// Keeps what a broker that is away must know of this change when it returns.
    fn remember(&mut self, id: TopicId, index: usize, old: &Partition, new: &Partition) {
        for &node in old.replicas.iter().filter(|node| !new.replicas.contains(node)) {
            self.removals.add_replica(id, index, node, new.partition_epoch);
        }
        if old.election_kind == ElectionKind::Unclean && new.election_kind != ElectionKind::Unclean
        {
            self.unclean_epochs.insert_mut((id, index), old.leader_epoch);
        }
    }

    fn remove_topic(&mut self, id: TopicId) -> Result<(), ReplayError> {
        let topic = self.existing(id)?.clone();
        self.topics.remove(&topic);
        self.removals.add_topic(id);
        for (key, _) in self.unclean_epochs.clone().range((id, 0)..=(id, usize::MAX)) {
            self.unclean_epochs.remove_mut(key);
        }
        Ok(())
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

fn indexes_of<T>(changes: &[(u32, T)]) -> TopicDelta {
    TopicDelta::Partitions(changes.iter().map(|&(index, _)| index as usize).collect())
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
