//! Handlers of topics: their metadata, settings, leaders and replicas.

pub(super) mod alter_configs;
pub(super) mod alter_partition_reassignments;
pub(super) mod create_partitions;
pub(super) mod create_topics;
pub(super) mod delete_topics;
pub(super) mod describe_configs;
pub(super) mod describe_topic_partitions;
pub(super) mod elect_leaders;
pub(super) mod incremental_alter_configs;
pub(super) mod list_config_resources;
pub(super) mod list_partition_reassignments;
pub(super) mod metadata;
pub(super) mod mutations;
pub(super) mod settings;
