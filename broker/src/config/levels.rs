//! The levels at which a setting can be given, and which of them decides.

use std::borrow::Cow;

use ottla_controller::{Image, Settings};
use ottla_replication::AckFsync;

use super::error::Given;
use super::key::{Key, Value};
use super::layer::Layer;
use super::table::{self, ACK_FSYNC, FLUSH_INTERVALS};
use super::tuning::TUNING;
use super::{Config, ConfigError};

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

/// The settings of a node at one point of the metadata log, and perhaps a topic's over them.
#[derive(Clone)]
pub(crate) struct Levels<'a>([(Source, Cow<'a, Layer>); 4]);

impl Config {
    /// This node's settings, with the changes that `image` holds.
    pub(crate) fn levels(&self, image: &Image) -> Levels<'_> {
        let stored = |settings| Cow::Owned(Layer::stored(settings, dynamic_names()));
        Levels([
            (Source::Topic, Cow::default()),
            (Source::DynamicBroker, stored(image.broker_settings(self.node_id))),
            (Source::DynamicCluster, stored(image.cluster_settings())),
            (Source::StaticBroker, Cow::Borrowed(&self.settings)),
        ])
    }
}

impl Levels<'_> {
    pub(super) fn under(&self, topic: Layer) -> Levels<'_> {
        let mut levels =
            self.0.each_ref().map(|(source, layer)| (*source, Cow::Borrowed(&**layer)));
        levels[0].1 = Cow::Owned(topic);
        Levels(levels)
    }

    /// The levels that set `key`, with the deciding one first.
    pub(super) fn setting(&self, key: &Key) -> impl Iterator<Item = (Source, &Layer)> {
        let levels = self.0.iter().map(|(source, layer)| (*source, &**layer));
        levels.filter(|(_, layer)| layer.get(key).is_some())
    }

    /// The level to read `key` from.
    pub(super) fn deciding(&self, key: &Key) -> &Layer {
        self.setting(key).next().map_or(&self.0[0].1, |(_, layer)| layer)
    }

    /// A flush interval is honoured by syncing every write, unless `ack.fsync` is set at a higher
    /// level. At the same level the interval wins: a tool that writes back all that it was shown
    /// sends an `ack.fsync` that its user never chose.
    pub(super) fn ack_fsync(&self) -> AckFsync {
        let level = |key| self.setting(key).next().map_or(Source::Default, |(source, _)| source);
        let asks_for_syncs = |key| self.deciding(key).int::<i64>(key) < i64::MAX;
        let decides = |key| asks_for_syncs(key) && level(key) <= level(ACK_FSYNC);
        if FLUSH_INTERVALS.into_iter().any(decides) {
            AckFsync::Always
        } else {
            mode(self.deciding(ACK_FSYNC))
        }
    }
}

impl Layer {
    /// Those of `settings` that have one of `names`. They were checked when they were stored, so
    /// only a newer release can have left one that fails here.
    pub(super) fn stored(settings: &Settings, names: impl Iterator<Item = Named>) -> Self {
        let mut layer = Self::default();
        for (name, key) in names {
            if let Some(text) = settings.get(name) {
                let _not_in_effect = layer.set(key, Given::direct(name, text));
            }
        }
        layer
    }
}

/// A key, and its name at some level.
pub(super) type Named = (&'static str, &'static Key);

pub(super) fn own_names(keys: &'static [Key]) -> impl Iterator<Item = Named> {
    keys.iter().map(|key| (key.name, key))
}

/// The keys that can change on a running node.
pub(super) fn dynamic_names() -> impl Iterator<Item = Named> {
    let for_topics = table::TOPIC.iter().filter_map(|key| Some((key.synonym?, key)));
    for_topics.chain(own_names(TUNING))
}

/// Refuses a node's defaults for topics that are each valid, but cannot be meant.
pub(super) fn check_defaults(level: &Layer) -> Result<(), ConfigError> {
    if level.get(table::RETENTION_MS) == Some(&Value::Int(0)) {
        let advice = "every topic would be emptied; use -1 to keep records for ever";
        return Err(level.refuse(table::RETENTION_MS, advice));
    }
    Ok(())
}

fn mode(level: &Layer) -> AckFsync {
    match level.text(ACK_FSYNC).as_str() {
        "auto" => AckFsync::Auto,
        "always" => AckFsync::Always,
        "never" => AckFsync::Never,
        other => unreachable!("the table allows the mode {other}"),
    }
}
