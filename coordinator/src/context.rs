//! What a shard is told of the world around it.

use std::fmt;
use std::time::{Duration, Instant};

use ottla_protocol::TopicId;

/// What the operator has chosen.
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
    /// The longest note that may be committed with an offset.
    pub max_offset_metadata_bytes: usize,
}

/// What the operator has chosen for one consumer group, in place of the [`Settings`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumerTiming {
    /// How long a member may stay silent.
    pub session_timeout: Option<Duration>,
    /// How often it is told to send a heartbeat.
    pub heartbeat_interval: Option<Duration>,
}

/// The moment of a call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Never goes back. Sessions and rebalances are timed by it.
    pub now: Instant,
    /// Milliseconds since 1970. Records are stamped with it.
    pub wall_ms: i64,
    /// A time that has certainly come, if one is known. Offsets expire by it, and not at all without.
    pub expiry_ms: Option<i64>,
    /// The topics that exist. Never older than in an earlier call.
    pub topics: &'a dyn Topics,
    /// Gives the timing of the group with this id.
    pub timing: &'a dyn Fn(&str) -> ConsumerTiming,
    /// Gives bytes fit for a unique id.
    pub random: &'a dyn Fn() -> [u8; 16],
    /// Whether the node may take on one more group.
    pub has_room_for_group: bool,
    /// Whether the node's groups may take more [memory](crate::Shard::held_bytes).
    pub has_room_to_grow: bool,
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("wall_ms", &self.wall_ms).finish_non_exhaustive()
    }
}

/// The cluster's topics at one moment.
pub trait Topics {
    /// Changes whenever the other methods may answer differently. Each change has every pattern
    /// matched again.
    fn version(&self) -> u64;

    /// The topic that has this name now.
    fn by_name(&self, name: &str) -> Option<Topic<'_>>;

    /// The topic with this id, if it is known and has not been deleted.
    fn by_id(&self, id: TopicId) -> Option<Topic<'_>>;

    /// Whether the topic with this id is known to have been deleted. A topic that is merely unknown
    /// may be one that this node's metadata has not reached, so its offsets must stay.
    fn is_deleted(&self, id: TopicId) -> bool;

    /// Every topic, in any order.
    fn all(&self) -> Box<dyn Iterator<Item = Topic<'_>> + '_>;
}

/// As much of a topic as groups care about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic<'a> {
    /// Tells it from earlier and later topics of the same name.
    pub id: TopicId,
    /// Its name.
    pub name: &'a str,
    /// How many partitions it has.
    pub partitions: i32,
}
