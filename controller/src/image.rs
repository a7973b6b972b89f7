//! The cluster at one point of the metadata log.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_replication::NodeId;
use rpds::RedBlackTreeMapSync;

use crate::load::Load;
use crate::name::collision_key;
use crate::record::{ClusterRecord, Kind};
use crate::{Broker, BrokerEpoch, ClusterId, Record, Topic, TopicId};

/// Everything that the cluster has agreed on. The default is a cluster not yet founded.
///
/// A clone takes constant time and shares all that later replays leave alone. Look-ups take
/// logarithmic time and do not allocate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub(crate) cluster: Option<ClusterRecord>,
    pub(crate) brokers: RedBlackTreeMapSync<NodeId, Broker>,
    pub(crate) last_broker_epoch: BrokerEpoch,
    pub(crate) next_producer_id: i64,
    pub(crate) topics: Topics,
}

impl Image {
    /// The cluster's id, once it is founded.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster.as_ref().map(|cluster| ClusterId::from_bytes(cluster.id))
    }

    /// The registered brokers, in order of id.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Broker> {
        self.brokers.iter().map(|(_, broker)| broker)
    }

    /// The broker with this id, if it has registered.
    pub fn broker(&self, node: NodeId) -> Option<&Broker> {
        self.brokers.get(&node)
    }

    /// All topics, in order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.by_name.iter().map(|(_, topic)| topic)
    }

    /// The topic with exactly this name.
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.by_name.get(name)
    }

    /// The topic with this id.
    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.by_id.get(&id)
    }

    /// The number of partitions in all topics together.
    pub fn partition_count(&self) -> usize {
        self.topics.partition_count
    }

    /// Records that rebuild this image when they are replayed into the default one.
    pub fn snapshot(&self) -> Vec<Record> {
        let cluster = self.cluster.clone().map(Kind::Cluster);
        let brokers = self.brokers().map(|broker| Kind::Broker(broker.into()));
        let topics = self.topics().map(|topic| Kind::Topic(topic.as_ref().into()));
        let next = self.next_producer_id;
        let producer_ids = (next > 0).then_some(Kind::ProducerIds { next });
        cluster.into_iter().chain(brokers).chain(topics).chain(producer_ids).map(Record).collect()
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

    /// The length of all topics' settings, were a topic with `settings` added.
    pub(crate) fn settings_bytes_with(&self, settings: &BTreeMap<String, String>) -> usize {
        self.settings_bytes + settings_bytes(settings)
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

    /// Replaces a topic by one with the same id, name, settings and replicas.
    pub(crate) fn put(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_name.insert_mut(topic.name.clone(), topic.clone());
        self.by_id.insert_mut(topic.id, topic);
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

fn settings_bytes(settings: &BTreeMap<String, String>) -> usize {
    settings.iter().map(|(name, value)| name.len() + value.len()).sum()
}
