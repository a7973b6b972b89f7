//! The fetch protocol between a follower and a leader, without its I/O.
//!
//! One connection serves any number of partitions, and has one fetch waiting on it. Like Kafka's
//! incremental fetch sessions, it costs what has changed, however many partitions there are:
//!
//! 1. A [`FollowerSession`] makes a [`FetchRequest`] that reports only the positions that changed.
//! 2. A [`LeaderSession`] remembers all positions. In a [`Round`] it looks at the partitions that
//!    were reported or woken, and gives a [`FetchResponse`] as soon as one of them has records.
//! 3. While its fetch waits, the follower sends a [`PositionUpdate`] whenever a position changes,
//!    so that the end of a sync moves the high watermark at once.
//!
//! The leader stays silent about a partition that it does not lead in the follower's epoch, until
//! it does. So neither end needs the other's metadata to be current.
//!
//! Messages implement serde's traits, and need a connection that keeps their order. Batches travel
//! behind their response as a plain payload, so that they can leave by `sendfile`. The encoding may
//! change with any release.

pub(crate) mod answer;
mod follower;
mod leader;
mod messages;

pub use follower::FollowerSession;
pub use leader::{LeaderSession, MAX_PARTITIONS, Round, TooManyPartitions};
pub use messages::{
    FetchLimits, FetchRequest, FetchResponse, FetcherId, PartitionId, PositionReport,
    PositionUpdate, WrongPayloadLength,
};
