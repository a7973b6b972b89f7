//! Handlers that describe and change the cluster as a whole.

pub(super) mod alter_stray_logs;
pub(super) mod api_versions;
pub(super) mod describe_cluster;
pub(super) mod describe_health;
pub(super) mod describe_log_dirs;
pub(super) mod describe_quorum;
pub(super) mod describe_releases;
pub(super) mod describe_stray_logs;
mod features;
pub(super) mod unregister_broker;
pub(super) mod update_features;
