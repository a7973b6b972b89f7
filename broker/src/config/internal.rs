//! The topics in which the cluster keeps its own state.

use ottla_controller::{Layout, NewTopic};

use super::{Config, table};

/// Holds consumer groups and their offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Holds transactional ids and their transactions.
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether Kafka's clients and tools take `name` to be the cluster's own. No client may write,
/// grow or delete such a topic.
pub(crate) fn is_internal(name: &str) -> bool {
    matches!(
        name,
        OFFSETS_TOPIC | TRANSACTIONS_TOPIC | "__share_group_state" | "__cluster_metadata"
    )
}

/// Whether `name` is one of Kafka's internal topics for which Ottla has no use. Nobody may create it.
pub(crate) fn is_reserved(name: &str) -> bool {
    is_internal(name) && !matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC)
}

impl Config {
    /// A topic's settings are lost with its metadata, and the defaults could delete its records.
    pub(crate) fn settings_for_adoption(&self, name: &str) -> ottla_controller::Settings {
        let unlimited = [table::RETENTION_MS, table::RETENTION_BYTES];
        let keep_all = unlimited.map(|key| (key.name.to_owned(), "-1".to_owned()));
        self.coordinator_topic(name).map_or_else(|| keep_all.into(), |topic| topic.settings)
    }

    /// The topic `name` as it is to be created, if a coordinator keeps its state there.
    pub(crate) fn coordinator_topic(&self, name: &str) -> Option<NewTopic> {
        use table::*;
        let mut settings =
            vec![(CLEANUP_POLICY, "compact".to_owned()), (COMPRESSION, "producer".to_owned())];
        let [partitions, replicas, segment_bytes] = match name {
            OFFSETS_TOPIC => {
                [OFFSETS_PARTITIONS, OFFSETS_REPLICATION_FACTOR, OFFSETS_SEGMENT_BYTES]
            }
            TRANSACTIONS_TOPIC => {
                settings.push((MIN_INSYNC_REPLICAS, self.settings.text(TRANSACTIONS_MIN_IN_SYNC)));
                // A forgotten decision could tear a transaction.
                settings.push((UNCLEAN_ELECTION, "false".to_owned()));
                [
                    TRANSACTIONS_PARTITIONS,
                    TRANSACTIONS_REPLICATION_FACTOR,
                    TRANSACTIONS_SEGMENT_BYTES,
                ]
            }
            _ => return None,
        };
        settings.push((SEGMENT_BYTES, self.settings.text(segment_bytes)));
        Some(NewTopic {
            name: name.to_owned(),
            layout: Layout::Counts {
                partitions: self.settings.int(partitions),
                replication_factor: self.settings.int(replicas),
            },
            settings: settings.into_iter().map(|(key, it)| (key.name.to_owned(), it)).collect(),
        })
    }
}
