//! What the operator has chosen for groups.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The settings of all groups of a node.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long an empty classic group waits for more members once the first has come.
    pub initial_rebalance_delay: Duration,
    /// The shortest session that a member of a classic group may ask for.
    pub min_session_timeout: Duration,
    /// The longest session that it may ask for.
    pub max_session_timeout: Duration,
    /// The most members in a classic group.
    pub max_classic_members: usize,
    /// How long a member of a consumer group may stay silent.
    pub consumer_session_timeout: Duration,
    /// How often it is told to send a heartbeat.
    pub consumer_heartbeat_interval: Duration,
    /// The most members in a consumer group.
    pub max_consumer_members: usize,
    /// How long an offset that nobody uses is kept.
    pub offsets_retention: Duration,
    /// How often each group is searched for such offsets. Not zero.
    pub retention_check_interval: Duration,
    /// The longest offset metadata that may be committed.
    pub max_offset_metadata_bytes: usize,
    /// What is set for single groups.
    pub overrides: GroupOverrides,
}

/// What is set for one consumer group, in place of the [`Settings`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumerTiming {
    /// How long a member may stay silent.
    pub session_timeout: Option<Duration>,
    /// How often it is told to send a heartbeat.
    pub heartbeat_interval: Option<Duration>,
}

/// Looks up a group's own settings by its id. They can change at any time.
#[derive(Clone)]
pub struct GroupOverrides(pub Arc<dyn Fn(&str) -> ConsumerTiming + Send + Sync>);

impl fmt::Debug for GroupOverrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GroupOverrides")
    }
}
