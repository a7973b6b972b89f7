//! The settings of a topic: its own, over the node's, over the table's defaults.

use ottla_controller::{Settings, Topic};
use ottla_record::{Compression, Rules, TimestampType};
use ottla_replication::AckFsync;
use ottla_storage::CompactionPolicy;

use super::error::{Given, Origin};
use super::key::{self, Key};
use super::layer::Layer;
use super::{ConfigError, Levels, is_internal, table};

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

impl Levels<'_> {
    /// The settings that are in effect for `topic`.
    pub(crate) fn of(&self, topic: &Topic) -> Result<TopicConfig, ConfigError> {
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
    pub(crate) fn topic(&self, overrides: &Settings) -> Result<TopicConfig, ConfigError> {
        let mut own = Layer::default();
        for (name, text) in overrides {
            own.set(key(name)?, Given::direct(name, text))?;
        }

        let levels = self.under(own);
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
}

pub(super) fn key(name: &str) -> Result<&'static Key, ConfigError> {
    table::TOPIC.iter().find(|key| key.name == name).ok_or_else(|| {
        let meant = table::TOPIC.iter().find(|key| key.synonym == Some(name));
        let known = meant.map_or(table::TOPIC, std::slice::from_ref).iter().map(|key| key.name);
        ConfigError::new(&Origin::Direct, key::unknown(name, "topic", known))
    })
}
