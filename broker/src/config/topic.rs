//! The settings of a topic: its own, over the node's, over the table's defaults.

use std::collections::BTreeMap;

use ottla_controller::{Image, Topic};
use ottla_record::{Compression, Rules, TimestampType};
use ottla_replication::AckFsync;
use ottla_storage::CompactionPolicy;

use super::error::{Given, Origin};
use super::key::{self, Key, Value};
use super::layer::Layer;
use super::table::{self, ACK_FSYNC, FLUSH_MESSAGES};
use super::{Config, ConfigError, is_internal};

/// What a topic's partitions need to know.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TopicConfig {
    pub(crate) rules: Rules,
    /// The limit that `rules` holds.
    pub(crate) max_decompressed_bytes: usize,
    /// The codec that `rules` stores batches in. `None` keeps the producer's.
    pub(crate) compression: Option<Compression>,
    pub(crate) segment_bytes: u64,
    pub(crate) segment_index_bytes: usize,
    pub(crate) index_interval_bytes: usize,
    pub(crate) min_insync_replicas: usize,
    pub(crate) ack_fsync: AckFsync,
    pub(crate) segment_ms: i64,
    pub(crate) segment_jitter_ms: i64,
    /// Whether `cleanup.policy` has `delete`.
    pub(crate) deletes: bool,
    /// `None` unless the topic `deletes`.
    pub(crate) retention_ms: Option<i64>,
    /// `None` unless the topic `deletes`.
    pub(crate) retention_bytes: Option<u64>,
    /// Whether `cleanup.policy` has `compact`.
    pub(crate) compacts: bool,
    /// Applies if the topic `compacts`.
    pub(crate) compaction: CompactionPolicy,
}

/// One setting of a topic, as it is in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Described {
    pub(crate) name: &'static str,
    pub(crate) value: Option<String>,
    pub(crate) source: Source,
}

/// The level at which a value was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Topic,
    StaticBroker,
    /// Nobody set this value. It is the table's, or follows from another setting.
    Default,
}

impl Config {
    /// The settings that are in effect for `topic`.
    pub(crate) fn topic_in(&self, _: &Image, topic: &Topic) -> Result<TopicConfig, ConfigError> {
        let mut config = self.topic(topic.settings())?;
        if is_internal(topic.name()) && config.ack_fsync == AckFsync::Auto {
            config.ack_fsync = AckFsync::Always;
        }
        Ok(config)
    }

    /// Checks a topic's own settings and lays them over the node's.
    ///
    /// Whether `overrides` are valid does not depend on the node's settings, so a topic that was
    /// created can always be opened.
    pub(crate) fn topic(
        &self,
        overrides: &BTreeMap<String, String>,
    ) -> Result<TopicConfig, ConfigError> {
        let mut own = Layer::default();
        for (name, text) in overrides {
            own.set(topic_key(name)?, Given::direct(name, text))?;
        }
        check_durability(&own)?;

        let levels = Levels { topic: &own, broker: &self.settings };
        let text = |key| levels.deciding(key).text(key);
        let size = |key| levels.deciding(key).int::<usize>(key);
        let millis = |key| levels.deciding(key).int::<i64>(key);
        let compression = match text(table::COMPRESSION).as_str() {
            "producer" => None,
            "uncompressed" => Some(Compression::None),
            "gzip" => Some(Compression::Gzip),
            "snappy" => Some(Compression::Snappy),
            "lz4" => Some(Compression::Lz4),
            "zstd" => Some(Compression::Zstd),
            other => unreachable!("the table allows the codec {other}"),
        };
        let timestamp_type = match text(table::TIMESTAMP_TYPE).as_str() {
            "CreateTime" => TimestampType::CreateTime,
            "LogAppendTime" => TimestampType::LogAppendTime,
            other => unreachable!("the table allows the timestamp type {other}"),
        };
        let max_decompressed_bytes = size(table::MAX_DECOMPRESSED);
        let policy = levels.deciding(table::CLEANUP_POLICY).list(table::CLEANUP_POLICY);
        let has = |word| policy.iter().any(|item| item == word);
        let (compacts, deletes) = (has("compact"), has("delete"));
        let limit = |key| text(key).parse::<i64>().ok().filter(|&limit| deletes && limit >= 0);
        Ok(TopicConfig {
            segment_ms: millis(table::SEGMENT_MS),
            segment_jitter_ms: millis(table::SEGMENT_JITTER),
            deletes,
            retention_ms: limit(table::RETENTION_MS),
            retention_bytes: limit(table::RETENTION_BYTES).map(i64::cast_unsigned),
            compacts,
            compaction: CompactionPolicy::default()
                .min_dirty_ratio(text(table::DIRTY_RATIO).parse().expect("a ratio"))
                .min_lag_ms(millis(table::MIN_COMPACTION_LAG))
                .max_lag_ms(millis(table::MAX_COMPACTION_LAG))
                .tombstone_retention_ms(millis(table::TOMBSTONE_RETENTION))
                .max_decompressed_bytes(max_decompressed_bytes),
            rules: Rules::default()
                .max_batch_bytes(size(table::MAX_MESSAGE))
                .max_decompressed_bytes(max_decompressed_bytes)
                .requires_keys(compacts)
                .timestamp_type(timestamp_type)
                .max_timestamp_before_ms(millis(table::TIMESTAMP_BEFORE))
                .max_timestamp_after_ms(millis(table::TIMESTAMP_AFTER))
                .compression(compression),
            max_decompressed_bytes,
            compression,
            segment_bytes: size(table::SEGMENT_BYTES) as u64,
            segment_index_bytes: size(table::SEGMENT_INDEX_BYTES),
            index_interval_bytes: size(table::INDEX_INTERVAL),
            min_insync_replicas: size(table::MIN_INSYNC_REPLICAS),
            ack_fsync: levels.ack_fsync(),
        })
    }

    /// Every setting of a topic with these `overrides`, by name. An override that
    /// [`topic`](Self::topic) refuses is not in effect, and so is not shown.
    pub(crate) fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let mut own = Layer::default();
        for key in table::TOPIC {
            if let Some(text) = overrides.get(key.name) {
                let _refused = own.set(key, Given::direct(key.name, text));
            }
        }
        let levels = Levels { topic: &own, broker: &self.settings };
        let mut described: Vec<_> = table::TOPIC.iter().map(|key| levels.describe(key)).collect();
        described.sort_unstable_by_key(|setting| setting.name);
        described
    }
}

/// Refuses a node's defaults for topics that are each valid, but cannot be meant.
pub(super) fn check_defaults(level: &Layer) -> Result<(), ConfigError> {
    if level.get(table::RETENTION_MS) == Some(&Value::Int(0)) {
        let advice = "every topic would be emptied; use -1 to keep records for ever";
        return Err(level.refuse(table::RETENTION_MS, advice));
    }
    check_durability(level)
}

/// Refuses two settings of one level that disagree on whether to sync.
fn check_durability(level: &Layer) -> Result<(), ConfigError> {
    if flushes_every_message(level)
        && level.get(ACK_FSYNC).is_some()
        && mode(level) != AckFsync::Always
    {
        let advice = format!("{} means always; remove one of them", level.given(FLUSH_MESSAGES));
        return Err(level.refuse(ACK_FSYNC, advice));
    }
    Ok(())
}

fn topic_key(name: &str) -> Result<&'static Key, ConfigError> {
    table::TOPIC.iter().find(|key| key.name == name).ok_or_else(|| {
        let meant = table::TOPIC.iter().find(|key| key.synonym == Some(name));
        let known = meant.map_or(table::TOPIC, std::slice::from_ref).iter().map(|key| key.name);
        ConfigError::new(&Origin::Direct, key::unknown(name, "topic", known))
    })
}

fn flushes_every_message(level: &Layer) -> bool {
    level.get(FLUSH_MESSAGES) == Some(&Value::Int(1))
}

fn mode(level: &Layer) -> AckFsync {
    match level.text(ACK_FSYNC).as_str() {
        "auto" => AckFsync::Auto,
        "always" => AckFsync::Always,
        "never" => AckFsync::Never,
        other => unreachable!("the table allows the mode {other}"),
    }
}

struct Levels<'a> {
    topic: &'a Layer,
    broker: &'a Layer,
}

impl Levels<'_> {
    fn deciding(&self, key: &Key) -> &Layer {
        if self.topic.get(key).is_some() { self.topic } else { self.broker }
    }

    fn ack_fsync(&self) -> AckFsync {
        if self.topic.get(ACK_FSYNC).is_some() {
            mode(self.topic)
        } else if flushes_every_message(self.deciding(FLUSH_MESSAGES)) {
            AckFsync::Always
        } else {
            mode(self.broker)
        }
    }

    fn describe(&self, key: &Key) -> Described {
        let (value, source) = match (self.topic.get(key), self.broker.get(key)) {
            (Some(value), _) => (Some(value.to_string()), Source::Topic),
            (None, Some(value)) => (Some(value.to_string()), Source::StaticBroker),
            (None, None) => (key.default.map(str::to_owned), Source::Default),
        };
        // Either of the two keys for syncing can overrule the other. The result is not called the
        // topic's own, or tools that copy a topic would set a key that its owner never did.
        let implied = match self.ack_fsync() {
            AckFsync::Always if key.name == ACK_FSYNC.name => Some("always"),
            AckFsync::Auto | AckFsync::Never if key.name == FLUSH_MESSAGES.name => key.default,
            _ => None,
        };
        match implied.filter(|&implied| value.as_deref() != Some(implied)) {
            Some(implied) => {
                Described { name: key.name, value: Some(implied.into()), source: Source::Default }
            }
            None => Described { name: key.name, value, source },
        }
    }
}
