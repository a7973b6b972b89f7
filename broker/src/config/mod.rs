//! A node's settings, under Kafka's names.
//!
//! [`table`] and [`tuning`] say what each setting accepts and whether Ottla honours it. Parsing,
//! DescribeConfigs and `docs/settings.md` all follow from them, and the rest of the crate sees
//! typed fields. Two topic settings are also read by name in `controller`, since all nodes must
//! agree on them: `min.insync.replicas` and `unclean.leader.election.enable`.

mod builder;
mod capacity;
mod describe;
mod edit;
mod environment;
mod error;
mod foreign;
mod groups;
mod internal;
mod key;
mod layer;
mod levels;
mod listeners;
mod obsolete;
mod overrides;
#[cfg(test)]
mod page;
mod peering;
mod properties;
mod security;
mod spec;
mod stored;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod tuning;

use std::path::PathBuf;
use std::time::Duration;

use ottla_ids::NodeId;
use ottla_quorum::Liveness;

pub use self::builder::ConfigBuilder;
use self::capacity::Connections;
pub(crate) use self::describe::{Described, ValueType};
pub(crate) use self::edit::{Edit, EditError, Edits};
pub use self::error::ConfigError;
pub(crate) use self::groups::{Groups, consumer_timing};
pub(crate) use self::internal::{
    CoordinatorKind, KeyResource, OFFSETS_TOPIC, is_internal, is_reserved,
};
use self::layer::Layer;
pub(crate) use self::levels::{Levels, Source};
pub(crate) use self::listeners::{HostPort, Listener};
pub(crate) use self::peering::{PEER_LISTENER, Peering};
pub(crate) use self::security::{ANONYMOUS, AuthorizerRules, Sasl, Security, Tls};
use self::stored::UnreadableLog;
pub(crate) use self::topic::{TopicConfig, check_topic_settings};

/// The checked settings of one node.
///
/// The default is a node on `127.0.0.1:9092` that keeps its data in `./data`.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) node_id: NodeId,
    pub(crate) rack: Option<String>,
    /// At least one, and none inside another.
    pub(crate) log_dirs: Vec<PathBuf>,
    /// The listeners for clients: at least one.
    pub(crate) listeners: Vec<Listener>,
    /// `None` for a node that is alone.
    pub(crate) peering: Option<Peering>,
    pub(crate) liveness: Liveness,
    pub(crate) replica_lag_time_max: Duration,
    /// Less than `replica_lag_time_max`.
    pub(crate) replica_fetch_wait_max: Duration,
    /// For one partition.
    pub(crate) replica_fetch_max_bytes: usize,
    pub(crate) replica_fetch_response_max_bytes: usize,
    pub(crate) replica_fetch_backoff: Duration,
    /// On top of `replica_fetch_wait_max`.
    pub(crate) replica_socket_timeout: Duration,
    /// For topics, unless they or the cluster's settings say otherwise.
    pub(crate) default_min_isr: usize,
    /// For topics, unless they or the cluster's settings say otherwise.
    pub(crate) default_unclean_election: bool,
    pub(crate) network_threads: usize,
    pub(crate) io_threads: usize,
    pub(crate) queued_max_requests: usize,
    pub(crate) memory_budget_bytes: usize,
    pub(crate) max_request_bytes: usize,
    /// `None` leaves the size to the system.
    pub(crate) send_buffer_bytes: Option<usize>,
    /// `None` leaves the size to the system.
    pub(crate) receive_buffer_bytes: Option<usize>,
    pub(crate) connections: Connections,
    pub(crate) security: Security,
    /// At most ten years, so that it can be added to an instant.
    pub(crate) max_idle: Duration,
    pub(crate) auto_create_topics: bool,
    pub(crate) delete_topic_enable: bool,
    pub(crate) default_partitions: i32,
    pub(crate) default_replication_factor: i16,
    pub(crate) max_partitions: usize,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) max_producers: usize,
    pub(crate) producer_id_expiration: Duration,
    pub(crate) producer_id_expiration_check_interval: Duration,
    pub(crate) max_transaction_timeout: Duration,
    pub(crate) transactional_id_expiration: Duration,
    pub(crate) max_transactional_ids: usize,
    pub(crate) checkpoint_interval: Duration,
    pub(crate) journal_bytes: u64,
    pub(crate) tail_bytes: usize,
    pub(crate) write_cache_bytes: u64,
    /// Zero turns the scrubber off.
    pub(crate) scrub_interval: Duration,
    pub(crate) disk_reserve_bytes: u64,
    pub(crate) retention_check_interval: Duration,
    pub(crate) cleaner_enable: bool,
    pub(crate) cleaner_backoff: Duration,
    pub(crate) cleaner_buffer_bytes: usize,
    pub(crate) fetch_session_slots: usize,
    pub(crate) max_described_partitions: usize,
    /// Where health and metrics are served. An empty host means all interfaces.
    pub(crate) http: Option<HostPort>,
    pub(crate) partition_metrics: bool,
    pub(crate) groups: Groups,
    /// What was set on the node, which includes the defaults of its topics.
    settings: Layer,
    /// Kafka's other keys that were set, with their values unless those are secret.
    foreign: Vec<(&'static str, Option<String>)>,
    unreadable_log: UnreadableLog,
    warnings: Vec<String>,
}

impl Config {
    /// Starts from the defaults.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// A line for each thing that the operator should know: settings that are unknown or do
    /// nothing, and listeners that are open to anyone. A node does not log these itself.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::builder().build().expect("the defaults are valid")
    }
}
