//! The settings of a topic: its own, over the node's, over the table's defaults.

use ottla_controller::{Settings, Topic};
use ottla_record::{Compression, Rules};
use ottla_replication::AckFsync;
use ottla_storage::CompactionPolicy;

use super::error::{Given, Origin};
use super::layer::Layer;
use super::levels::own_names;
use super::spec::{self, Spec, trim};
use super::stored::StoredLayer;
use super::tuning::CLEANUP_PAUSED;
use super::{ConfigError, Levels, is_internal, table};

/// The settings that keep records from being deleted. While any of them is unreadable, this node
/// applies neither retention nor compaction to the topic: a lower level's value, or the default,
/// could delete what the unreadable one would keep.
const PROTECT_RECORDS: [&Spec; 6] = [
    table::CLEANUP_POLICY.spec(),
    table::RETENTION_MS.spec(),
    table::RETENTION_BYTES.spec(),
    table::TOMBSTONE_RETENTION.spec(),
    table::MIN_COMPACTION_LAG.spec(),
    table::TIMESTAMP_TYPE.spec(),
];

/// What a topic's partitions need to know. `min.insync.replicas` is not here: all nodes must agree
/// on it, so it comes from the metadata image.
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

    pub(crate) ack_fsync: AckFsync,
    pub(crate) segment_ms: i64,
    pub(crate) segment_jitter_ms: i64,
    /// False if `cleanup.policy` lacks `delete`, and has `compact` or a word that is unknown here.
    pub(crate) allows_delete_records: bool,
    /// `None` if age deletes nothing.
    pub(crate) retention_ms: Option<i64>,
    /// `None` if size deletes nothing.
    pub(crate) retention_bytes: Option<u64>,
    /// Whether this node compacts the topic.
    pub(crate) compacts: bool,
    /// Applies if the topic `compacts`.
    pub(crate) compaction: CompactionPolicy,
}

impl Levels<'_> {
    /// The settings that are in effect for `topic`. Logs, once, each that this release cannot read.
    pub(crate) fn of(&self, topic: &Topic) -> TopicConfig {
        let mut config = self.resolve(topic.name(), topic.settings());
        if is_internal(topic.name()) && config.ack_fsync == AckFsync::Auto {
            config.ack_fsync = AckFsync::Always;
        }
        config
    }

    pub(super) fn resolve(&self, topic: &str, overrides: &Settings) -> TopicConfig {
        let own = StoredLayer::read(overrides, own_names(table::TOPIC));
        self.config.unreadable_log.warn(format_args!("topic {topic}"), &own);
        let levels = self.under(&own);

        let unreadable_policy = levels.unreadable(table::CLEANUP_POLICY);
        let policy = match unreadable_policy {
            Some(given) => given.text.split(',').map(|word| trim(word).to_owned()).collect(),
            None => levels.get(table::CLEANUP_POLICY),
        };
        let has = |word| policy.iter().any(|item| item == word);
        let is_paused = levels.get(CLEANUP_PAUSED) || levels.unreadable(CLEANUP_PAUSED).is_some();
        // An internal topic is always compacted, so no setting that was lost can have kept more.
        let may_clean = (!is_paused || is_internal(topic))
            && PROTECT_RECORDS.iter().all(|key| levels.unreadable(key).is_none());
        let limit = |key| Some(levels.get(key)).filter(|&it| may_clean && has("delete") && it >= 0);
        let max_decompressed_bytes = levels.get(table::MAX_DECOMPRESSED);
        let compression = levels.get(table::COMPRESSION);
        TopicConfig {
            rules: Rules::default()
                .max_batch_bytes(levels.get(table::MAX_MESSAGE))
                .max_decompressed_bytes(max_decompressed_bytes)
                // Even if this node does not compact: another would drop a record that has no key.
                .requires_keys(has("compact"))
                .timestamp_type(levels.get(table::TIMESTAMP_TYPE))
                .max_timestamp_before_ms(levels.get(table::TIMESTAMP_BEFORE))
                .max_timestamp_after_ms(levels.get(table::TIMESTAMP_AFTER))
                .compression(compression),
            max_decompressed_bytes,
            compression,
            segment_bytes: levels.get(table::SEGMENT_BYTES),
            segment_index_bytes: levels.get(table::SEGMENT_INDEX_BYTES),
            index_interval_bytes: levels.get(table::INDEX_INTERVAL),
            ack_fsync: levels.ack_fsync(),
            segment_ms: levels.get(table::SEGMENT_MS),
            segment_jitter_ms: levels.get(table::SEGMENT_JITTER),
            allows_delete_records: has("delete")
                || (!has("compact") && unreadable_policy.is_none()),
            retention_ms: limit(table::RETENTION_MS),
            retention_bytes: limit(table::RETENTION_BYTES).map(i64::cast_unsigned),
            compacts: may_clean && has("compact"),
            compaction: CompactionPolicy::default()
                .min_dirty_ratio(levels.get(table::DIRTY_RATIO))
                .min_lag_ms(levels.get(table::MIN_COMPACTION_LAG))
                .max_lag_ms(levels.get(table::MAX_COMPACTION_LAG))
                .tombstone_retention_ms(levels.get(table::TOMBSTONE_RETENTION))
                .max_decompressed_bytes(max_decompressed_bytes),
        }
    }
}

/// Checks the settings that a client gives a new topic. The node's own settings play no part, so
/// every node of a release accepts the same ones.
pub(crate) fn check_topic_settings(settings: &Settings) -> Result<(), ConfigError> {
    let mut layer = Layer::default();
    settings.iter().try_for_each(|(name, text)| layer.set(key(name)?, Given::direct(name, text)))
}

pub(super) fn key(name: &str) -> Result<&'static Spec, ConfigError> {
    table::TOPIC.iter().find(|key| key.name == name).ok_or_else(|| {
        let meant = table::TOPIC.iter().find(|key| key.synonym == Some(name));
        let known = meant.map_or(table::TOPIC, std::slice::from_ref).iter().map(|key| key.name);
        ConfigError::new(&Origin::Direct, spec::unknown(name, "topic", known))
    })
}
