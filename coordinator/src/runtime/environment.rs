//! What a shard is told of the node and the cluster around it.

use std::fmt;
use std::time::Instant;

use ottla_protocol::TopicId;

/// The clocks, metadata and limits at the moment of a call.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    /// Never goes back. All timers go by it.
    pub now: Instant,
    /// Milliseconds since 1970. Records are stamped with it.
    pub wall_ms: i64,
    /// A wall-clock time that has certainly come, or `None` while the node distrusts its clock.
    /// Stored timestamps are compared only with this, so that a wrong clock expires nothing.
    pub expiry_ms: Option<i64>,
    /// The topics that exist. Never older than in an earlier call.
    pub topics: &'a dyn Topics,
    /// Gives bytes fit for a unique id.
    pub random: &'a dyn Fn() -> [u8; 16],
    /// Whether the coordinator's shards on this node are below their limit on
    /// [`keys`](super::Usage::keys).
    pub has_room_for_key: bool,
    /// The same for [`size`](super::Usage::size).
    pub has_room_to_grow: bool,
}

impl fmt::Debug for Environment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("wall_ms", &self.wall_ms).finish_non_exhaustive()
    }
}

/// The cluster's topics at one moment.
pub trait Topics {
    /// Changes when a topic is created, grown or deleted, or an ACL changes. Every group then
    /// matches its patterns again.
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

/// As much of a topic as coordinators care about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic<'a> {
    /// Tells it from earlier and later topics of the same name.
    pub id: TopicId,
    /// Its name.
    pub name: &'a str,
    /// How many partitions it has.
    pub partitions: i32,
}
