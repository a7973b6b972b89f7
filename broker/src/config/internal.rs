//! The topics in which the cluster keeps its own state.

use ottla_controller::{Layout, NewTopic};

use super::{Config, table};

/// Holds consumer groups and their offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Whether Kafka's clients and tools take `name` to be the cluster's own. No client may create,
/// write, grow or delete such a topic.
pub(crate) fn is_internal(name: &str) -> bool {
    matches!(
        name,
        OFFSETS_TOPIC | "__transaction_state" | "__share_group_state" | "__cluster_metadata"
    )
}

impl Config {
    /// [`OFFSETS_TOPIC`], as it is to be created.
    pub(crate) fn offsets_topic(&self) -> NewTopic {
        let settings = [
            (table::CLEANUP_POLICY, "compact".to_owned()),
            (table::COMPRESSION, "producer".to_owned()),
            (table::SEGMENT_BYTES, self.settings.text(table::OFFSETS_SEGMENT_BYTES)),
        ];
        NewTopic {
            name: OFFSETS_TOPIC.to_owned(),
            layout: Layout::Counts {
                partitions: self.settings.int(table::OFFSETS_PARTITIONS),
                replication_factor: self.settings.int(table::OFFSETS_REPLICATION_FACTOR),
            },
            settings: settings.map(|(key, value)| (key.name.to_owned(), value)).into(),
        }
    }
}
