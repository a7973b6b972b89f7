//! The levels at which a setting can be given, and which of them decides.

use ottla_controller::{Image, Settings};
use ottla_replication::AckFsync;

use super::error::Given;
use super::key::{Key, SettingType};
use super::layer::Layer;
use super::spec::Spec;
use super::stored::{Named, StoredLayer};
use super::table::{self, ACK_FSYNC, FLUSH_INTERVALS};
use super::tuning::{REPLICA_FETCHERS, TUNING};
use super::{Config, ConfigError};

/// `num.replica.fetchers` takes what Kafka does, and has no more effect than this.
const MAX_REPLICA_FETCHERS: usize = 64;

/// Where a value comes from. An earlier one overrules a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Group,
    Topic,
    /// Set on this node while it ran.
    DynamicBroker,
    /// Set on all nodes while they ran.
    DynamicCluster,
    StaticBroker,
    /// Nobody set this value. It is the table's, or follows from another setting.
    Default,
}

/// The settings of a node at one point of the metadata log.
pub(crate) struct Levels<'a> {
    pub(super) config: &'a Config,
    broker: StoredLayer,
    cluster: StoredLayer,
}

/// A node's [`Levels`], with a topic's own settings over them.
pub(super) struct Resolver<'a> {
    stored: [(Source, &'a StoredLayer); 3],
    startup: &'a Layer,
}

impl Config {
    /// This node's settings, with the changes that `image` holds.
    pub(crate) fn levels(&self, image: &Image) -> Levels<'_> {
        self.levels_of(image.broker_settings(self.node_id), image.cluster_settings())
    }

    /// How many threads copy from leaders. By default as many as serve followers.
    pub(crate) fn replica_fetchers(&self, image: &Image) -> usize {
        let set = self.levels(image).under(&StoredLayer::default()).get(REPLICA_FETCHERS);
        set.unwrap_or(self.network_threads.div_ceil(2)).min(MAX_REPLICA_FETCHERS)
    }

    pub(super) fn levels_of(&self, broker: &Settings, cluster: &Settings) -> Levels<'_> {
        let broker = StoredLayer::read(broker, dynamic_names());
        let cluster = StoredLayer::read(cluster, dynamic_names());
        self.unreadable_log.warn("this broker", &broker);
        self.unreadable_log.warn("the cluster", &cluster);
        Levels { config: self, broker, cluster }
    }
}

impl Levels<'_> {
    pub(super) fn under<'a>(&'a self, topic: &'a StoredLayer) -> Resolver<'a> {
        let stored = [
            (Source::Topic, topic),
            (Source::DynamicBroker, &self.broker),
            (Source::DynamicCluster, &self.cluster),
        ];
        Resolver { stored, startup: &self.config.settings }
    }
}

impl Resolver<'_> {
    /// The value of the highest level that has a readable one, or else the default.
    pub(super) fn get<T: SettingType>(&self, key: &Key<T>) -> T {
        self.deciding(key).1.get(key)
    }

    /// The level to read `key` from.
    pub(super) fn deciding(&self, key: &Spec) -> (Source, &Layer) {
        let stored = self.stored.iter().map(|(source, layer)| (*source, &layer.readable));
        let mut levels = stored.chain([(Source::StaticBroker, self.startup)]);
        levels.find(|(_, layer)| layer.is_set(key)).unwrap_or((Source::Default, self.startup))
    }

    /// The value that should decide `key`, if this release cannot read it. What [`Self::get`] gives
    /// is then only a guess.
    pub(super) fn unreadable(&self, key: &Spec) -> Option<&Given> {
        let mut above = self.stored.iter().take_while(|(_, layer)| !layer.readable.is_set(key));
        above.find_map(|(_, layer)| layer.unreadable(key))
    }

    /// The name and the value at each level that sets `key`, highest first, readable or not.
    pub(super) fn synonyms(&self, key: &Spec) -> Vec<(String, String, Source)> {
        let shown = |layer: &Layer| layer.is_set(key).then(|| layer.shown(key));
        let stored = self.stored.iter().map(|(source, layer)| {
            let unreadable = layer.unreadable(key).map(|it| (it.name.clone(), it.text.clone()));
            (*source, unreadable.or_else(|| shown(&layer.readable)))
        });
        let levels = stored.chain([(Source::StaticBroker, shown(self.startup))]);
        levels.filter_map(|(source, set)| set.map(|(name, text)| (name, text, source))).collect()
    }

    /// A flush interval is honoured by syncing every write, unless `ack.fsync` is set at a higher
    /// level. At the same level the interval wins: a tool that writes back all that it was shown
    /// sends an `ack.fsync` that its user never chose.
    ///
    /// If any of the three is unreadable, every write is synced, which no other value is safer
    /// than.
    pub(super) fn ack_fsync(&self) -> AckFsync {
        let asks_for_syncs = |key: &Key<i64>| {
            self.unreadable(key).is_some()
                || (self.get(key) < i64::MAX && self.deciding(key).0 <= self.deciding(ACK_FSYNC).0)
        };
        if self.unreadable(ACK_FSYNC).is_some() || FLUSH_INTERVALS.into_iter().any(asks_for_syncs) {
            AckFsync::Always
        } else {
            self.get(ACK_FSYNC)
        }
    }
}

pub(super) fn own_names(keys: &'static [Spec]) -> impl Iterator<Item = Named> + Clone {
    keys.iter().map(|key| (key.name, key))
}

/// The keys that can change on a running node.
pub(super) fn dynamic_names() -> impl Iterator<Item = Named> + Clone {
    let for_topics = table::TOPIC.iter().filter_map(|key| Some((key.synonym?, key)));
    for_topics.chain(own_names(TUNING))
}

/// Refuses a node's defaults for topics that are each valid, but cannot be meant.
pub(super) fn check_defaults(level: &Layer) -> Result<(), ConfigError> {
    if level.get(table::RETENTION_MS) == 0 {
        let advice = "every topic would be emptied; use -1 to keep records for ever";
        return Err(level.refuse(table::RETENTION_MS, advice));
    }
    Ok(())
}
