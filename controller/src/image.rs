//! The cluster at one point of the metadata log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId};
use rpds::RedBlackTreeMapSync;

use crate::access::{Acls, Quotas, Users};
use crate::load::Load;
use crate::name::{Quoted, collision_key};
use crate::record::{ClusterRecord, Kind, Owner, ReleaseRecord};
use crate::removals::Removals;
use crate::{
    Broker, BrokerEpoch, ClusterId, ElectionKind, Faults, FormatLevel, Partition, Record, Release,
    Topic, TopicError, TopicId,
};

/// For all topics together. Nothing else that a client chooses could outgrow a snapshot.
const MAX_SETTINGS_MIB: usize = 128;

/// Values by key, as they were written.
pub type Settings = BTreeMap<String, String>;

static NO_SETTINGS: Settings = Settings::new();

/// Everything that the cluster has agreed on. The default is a cluster not yet founded.
///
/// A clone takes constant time and shares all that later replays leave alone. Look-ups take
/// logarithmic time and do not allocate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub(crate) cluster: Option<ClusterRecord>,
    pub(crate) brokers: RedBlackTreeMapSync<NodeId, Broker>,
    /// What each broker runs, unless it last registered under Ottla 0.1.
    pub(crate) releases: RedBlackTreeMapSync<NodeId, Release>,
    /// Of the brokers' present runs. No set is empty.
    pub(crate) faults: RedBlackTreeMapSync<NodeId, Faults>,
    pub(crate) last_broker_epoch: BrokerEpoch,
    pub(crate) next_producer_id: i64,
    pub(crate) topics: Topics,
    /// Of brokers and of the cluster. None of them is empty.
    pub(crate) settings: RedBlackTreeMapSync<Owner, Settings>,
    /// By group id. None of them is empty.
    pub(crate) group_settings: RedBlackTreeMapSync<String, Settings>,
    pub(crate) users: Users,
    pub(crate) acls: Acls,
    pub(crate) quotas: Quotas,
    pub(crate) removals: Removals,
    /// The names of the topics whose logs each broker has set aside. No set is empty.
    pub(crate) stray_topics: RedBlackTreeMapSync<NodeId, BTreeSet<String>>,
    /// For each partition that has had a clean election since an unclean one, the epoch before it.
    pub(crate) unclean_epochs: RedBlackTreeMapSync<(TopicId, usize), LeaderEpoch>,
    #[cfg(feature = "next-level")]
    pub(crate) pings: u64,
}

impl Image {
    /// The cluster's id, once it is founded.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster.as_ref().map(|cluster| ClusterId::from_bytes(cluster.id))
    }

    /// The format level that has been finalized. No node may write a record or a file, or decide by
    /// a rule, that a later level brings.
    pub fn format_level(&self) -> FormatLevel {
        FormatLevel::new(self.cluster.as_ref().map_or(0, |cluster| cluster.format_level))
    }

    /// The registered brokers, in order of id.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Broker> {
        self.brokers.iter().map(|(_, broker)| broker)
    }

    /// The broker with this id, if it has registered.
    pub fn broker(&self, node: NodeId) -> Option<&Broker> {
        self.brokers.get(&node)
    }

    /// The broker, if this is its latest epoch.
    pub(crate) fn broker_at_epoch(&self, node: NodeId, epoch: BrokerEpoch) -> Option<&Broker> {
        self.broker(node).filter(|broker| broker.epoch == epoch)
    }

    /// All topics, in order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.by_name.iter().map(|(_, topic)| topic)
    }

    /// The topic with exactly this name.
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.by_name.get(name)
    }

    /// Like [`Self::topic`], for a name that a client gave.
    ///
    /// # Errors
    ///
    /// [`TopicError::UnknownTopic`].
    pub fn topic_named(&self, name: &str) -> Result<&Arc<Topic>, TopicError> {
        let unknown =
            || TopicError::UnknownTopic(format!("Topic {} does not exist.", Quoted(name)));
        self.topic(name).ok_or_else(unknown)
    }

    /// The partition that a client named.
    pub(crate) fn locate(&self, name: &str, index: i32) -> Result<(TopicId, usize), TopicError> {
        let topic = self.topic_named(name)?;
        let found = usize::try_from(index).ok().filter(|&index| index < topic.partitions.len());
        let unknown =
            || TopicError::UnknownTopic(format!("Topic '{name}' has no partition {index}."));
        Ok((topic.id, found.ok_or_else(unknown)?))
    }

    /// The topic with this id.
    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.by_id.get(&id)
    }

    /// The last leader epoch of a partition that rested on an unclean election. A log that ends in
    /// an earlier one may hold committed records that the cluster has discarded.
    pub fn last_unclean_epoch(&self, topic: TopicId, index: usize) -> Option<LeaderEpoch> {
        let partition = self.topic_by_id(topic)?.partitions.get(index)?;
        match partition.election_kind {
            ElectionKind::Unclean => Some(partition.leader_epoch),
            _ => self.unclean_epochs.get(&(topic, index)).copied(),
        }
    }

    /// The number of partitions in all topics together.
    pub fn partition_count(&self) -> usize {
        self.topics.partition_count
    }

    /// What has been set on one broker since it was started with its own settings.
    pub fn broker_settings(&self, node: NodeId) -> &Settings {
        self.settings.get(&Owner::Broker(node.get())).unwrap_or(&NO_SETTINGS)
    }

    /// The brokers that have set logs aside.
    pub fn nodes_with_strays(&self) -> impl Iterator<Item = NodeId> {
        self.stray_topics.keys().copied()
    }

    /// What has been set on all brokers.
    pub fn cluster_settings(&self) -> &Settings {
        self.settings.get(&Owner::Cluster).unwrap_or(&NO_SETTINGS)
    }

    /// Records that rebuild this image when they are replayed into the default one.
    pub fn snapshot(&self) -> Vec<Record> {
        let cluster = self.cluster.clone().map(Kind::Cluster);
        let brokers = self.brokers().map(|broker| Kind::Broker(broker.into()));
        let last = self.last_broker_epoch;
        let is_implied = self.brokers().map(Broker::epoch).max().unwrap_or_default() == last;
        let brokers = brokers.chain((!is_implied).then(|| Kind::BrokerEpochs { last: last.get() }));
        let topics = self.topics().map(|topic| Kind::Topic(topic.as_ref().into()));
        let next = self.next_producer_id;
        let producer_ids = (next > 0).then_some(Kind::ProducerIds { next });
        let settings = self.settings.iter();
        let settings =
            settings.map(|(&owner, all)| Kind::Settings { owner, settings: all.clone() });
        let settings = settings.chain(self.group_settings.iter().map(|(group, all)| {
            Kind::GroupSettings { group: group.clone(), settings: all.clone() }
        }));
        let kinds = cluster.into_iter().chain(brokers).chain(settings).chain(topics);
        let access =
            self.users.snapshot().chain(self.acls.snapshot()).chain(self.quotas.snapshot());
        let unclean: Vec<_> = (self.unclean_epochs.iter())
            .map(|(&(topic, index), epoch)| (topic.to_bytes(), index as u32, epoch.get()))
            .collect();
        let unclean = (!unclean.is_empty()).then_some(Kind::UncleanEpochs(unclean));
        let strays = self.stray_topics.iter();
        let strays = strays
            .map(|(node, names)| Kind::StrayTopics { node: node.get(), names: names.clone() });
        let history = self.removals.snapshot().into_iter().chain(unclean).chain(strays);
        let releases = self.releases.iter();
        let releases = releases.map(|(&node, it)| Kind::Release(ReleaseRecord::new(node, it)));
        let faults = self.faults.iter();
        let faults = faults.map(|(node, it)| Kind::Faults { node: node.get(), faults: it.clone() });
        let kinds = kinds.chain(producer_ids).chain(access).chain(releases).chain(history);
        let kinds = kinds.chain(faults);
        #[cfg(feature = "next-level")]
        let kinds = kinds.chain((self.pings > 0).then_some(Kind::Pings { count: self.pings }));
        kinds.map(Record).collect()
    }

    /// Replaces the settings of an owner that exists.
    pub(crate) fn put_settings(&mut self, owner: &Owner, settings: Settings) {
        match *owner {
            Owner::Topic(id) => {
                self.topics.change(TopicId::from_bytes(id), |topic| topic.settings = settings);
            }
            _ if settings.is_empty() => drop(self.settings.remove_mut(owner)),
            _ => self.settings.insert_mut(*owner, settings),
        }
    }
}

/// The topics, and the indexes that must move with them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Topics {
    by_name: RedBlackTreeMapSync<Arc<str>, Arc<Topic>>,
    by_id: RedBlackTreeMapSync<TopicId, Arc<Topic>>,
    by_collision_key: RedBlackTreeMapSync<String, Arc<str>>,
    partition_count: usize,
    settings_bytes: usize,
    load: Arc<Load>,
}

impl Topics {
    /// The name of the topic that `name` equals once `.` and `_` count as the same.
    pub(crate) fn colliding_with(&self, name: &str) -> Option<&Arc<str>> {
        self.by_collision_key.get(&collision_key(name)?)
    }

    /// Refuses `settings` in the place of `replaced`, if all topics together would have too many.
    pub(crate) fn check_room_for(
        &self,
        settings: &Settings,
        replaced: &Settings,
    ) -> Result<(), TopicError> {
        let total = self.settings_bytes + settings_bytes(settings) - settings_bytes(replaced);
        if total > MAX_SETTINGS_MIB << 20 {
            return Err(TopicError::PolicyViolation(format!(
                "The settings of all topics together may not exceed {MAX_SETTINGS_MIB} MiB."
            )));
        }
        Ok(())
    }

    pub(crate) fn load(&self) -> &Load {
        &self.load
    }

    /// Adds a topic whose id and name are free.
    pub(crate) fn insert(&mut self, topic: Topic) {
        let load = Arc::make_mut(&mut self.load);
        topic.partitions.iter().for_each(|partition| load.add(partition));
        self.partition_count += topic.partitions.len();
        self.settings_bytes += settings_bytes(&topic.settings);
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.insert_mut(key, topic.name.clone());
        }
        self.put(topic);
    }

    /// Accounts for one partition of a topic that is about to be [put](Self::put).
    pub(crate) fn move_load(&mut self, old: &Partition, new: &Partition) {
        if !old.is_placed_like(new) {
            let load = Arc::make_mut(&mut self.load);
            load.remove(old);
            load.add(new);
        }
    }

    /// Replaces a topic by one with the same id, name and settings, whose load is accounted for.
    pub(crate) fn put(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_name.insert_mut(topic.name.clone(), topic.clone());
        self.by_id.insert_mut(topic.id, topic);
    }

    /// Changes anything but the id and name of a topic that is present.
    pub(crate) fn change(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) {
        let mut topic = Topic::clone(&self.by_id[&id]);
        self.remove(&topic);
        change(&mut topic);
        self.insert(topic);
    }

    /// Removes a topic that is present.
    pub(crate) fn remove(&mut self, topic: &Topic) {
        let load = Arc::make_mut(&mut self.load);
        topic.partitions.iter().for_each(|partition| load.remove(partition));
        self.partition_count -= topic.partitions.len();
        self.settings_bytes -= settings_bytes(&topic.settings);
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.remove_mut(&key);
        }
        self.by_name.remove_mut(&topic.name);
        self.by_id.remove_mut(&topic.id);
    }
}

fn settings_bytes(settings: &Settings) -> usize {
    settings.iter().map(|(name, value)| name.len() + value.len()).sum()
}
