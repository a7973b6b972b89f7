//! The topics in which the cluster keeps its own state, and the coordinator that owns each.

use ottla_controller::{Layout, NewTopic};

use super::key::Key;
use super::{Config, table};

/// Holds consumer groups and their offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Kafka's internal topics for which Ottla has no use.
const RESERVED_TOPICS: [&str; 2] = ["__share_group_state", "__cluster_metadata"];

/// All that sets one coordinator apart from the others, besides its state machine.
pub(crate) struct CoordinatorKind {
    /// Names its threads.
    pub(crate) name: &'static str,
    /// The internal topic whose partitions are the logs of its shards.
    pub(crate) topic: &'static str,
    pub(crate) key_resource: KeyResource,
    /// Whether transactions write to its topic, which then gets their markers.
    pub(crate) joins_transactions: bool,
    /// Its number in FindCoordinator.
    key_type: i8,
    threads: &'static Key<Option<usize>>,
    partitions: &'static Key<i32>,
    replication_factor: &'static Key<i16>,
    segment_bytes: &'static Key<u64>,
    /// `None` leaves it to the cluster's default.
    min_isr: Option<&'static Key<usize>>,
    forbids_unclean_election: bool,
}

/// The resource on which a client needs an ACL to use one of a coordinator's keys.
pub(crate) enum KeyResource {
    Group,
    TransactionalId,
}

impl CoordinatorKind {
    pub(crate) const GROUP: &Self = &Self {
        name: "groups",
        topic: OFFSETS_TOPIC,
        key_resource: KeyResource::Group,
        joins_transactions: true,
        key_type: 0,
        threads: table::GROUP_THREADS,
        partitions: table::OFFSETS_PARTITIONS,
        replication_factor: table::OFFSETS_REPLICATION_FACTOR,
        segment_bytes: table::OFFSETS_SEGMENT_BYTES,
        min_isr: None,
        forbids_unclean_election: false,
    };

    pub(crate) const TRANSACTION: &Self = &Self {
        name: "transactions",
        topic: "__transaction_state",
        key_resource: KeyResource::TransactionalId,
        joins_transactions: false,
        key_type: 1,
        threads: table::TRANSACTION_THREADS,
        partitions: table::TRANSACTIONS_PARTITIONS,
        replication_factor: table::TRANSACTIONS_REPLICATION_FACTOR,
        segment_bytes: table::TRANSACTIONS_SEGMENT_BYTES,
        min_isr: Some(table::TRANSACTIONS_MIN_ISR),
        // A lost decision could leave a transaction committed in only some of its partitions.
        forbids_unclean_election: true,
    };

    pub(crate) const ALL: [&Self; 2] = [Self::GROUP, Self::TRANSACTION];

    /// The coordinator that keeps its state in the topic `name`.
    pub(crate) fn of_topic(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|kind| kind.topic == name)
    }

    /// The coordinator that FindCoordinator means by `key_type`.
    pub(crate) fn of_key_type(key_type: i8) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|kind| kind.key_type == key_type)
    }

    /// How many threads its shards are spread over.
    pub(crate) fn threads(&self, config: &Config) -> usize {
        config.settings.get(self.threads).unwrap_or(config.network_threads.div_ceil(2))
    }

    /// Its topic, as it is to be created.
    pub(crate) fn new_topic(&self, config: &Config) -> NewTopic {
        let node = &config.settings;
        let mut settings = vec![
            (table::CLEANUP_POLICY.name, "compact".to_owned()),
            (table::COMPRESSION.name, "producer".to_owned()),
            (table::SEGMENT_BYTES.name, node.text(self.segment_bytes)),
        ];
        if let Some(min_isr) = self.min_isr {
            settings.push((table::MIN_INSYNC_REPLICAS.name, node.text(min_isr)));
        }
        if self.forbids_unclean_election {
            settings.push((table::UNCLEAN_ELECTION.name, "false".to_owned()));
        }
        NewTopic {
            name: self.topic.to_owned(),
            layout: Layout::Counts {
                partitions: node.get(self.partitions),
                replication_factor: node.get(self.replication_factor),
            },
            settings: settings.into_iter().map(|(name, it)| (name.to_owned(), it)).collect(),
        }
    }
}

/// Whether Kafka's clients and tools take `name` to be the cluster's own. No client may write,
/// grow or delete such a topic.
pub(crate) fn is_internal(name: &str) -> bool {
    CoordinatorKind::of_topic(name).is_some() || is_reserved(name)
}

/// Whether `name` is an internal topic that nobody may create.
pub(crate) fn is_reserved(name: &str) -> bool {
    RESERVED_TOPICS.contains(&name)
}

impl Config {
    /// The settings for a topic that is adopted from stray logs. Its own were lost with its
    /// metadata, and the default retention could delete its records.
    pub(crate) fn settings_for_adoption(&self, name: &str) -> ottla_controller::Settings {
        let unlimited = [table::RETENTION_MS, table::RETENTION_BYTES];
        let keep_all = unlimited.map(|key| (key.name.to_owned(), "-1".to_owned()));
        self.coordinator_topic(name).map_or_else(|| keep_all.into(), |topic| topic.settings)
    }

    /// The topic `name` as it is to be created, if a coordinator keeps its state there.
    pub(crate) fn coordinator_topic(&self, name: &str) -> Option<NewTopic> {
        CoordinatorKind::of_topic(name).map(|kind| kind.new_topic(self))
    }
}
