//! Kafka's ISR replication for one partition: leader and follower, the in-sync replicas (ISR), the
//! high watermark, and the fetch protocol between them.
//!
//! A [`Replica`] wraps a log and decides what may be written to it and what readers may see of it.
//! Everything here is synchronous, reads no clock, opens no socket and wakes nobody: the caller
//! passes the time in, carries messages between nodes, and compares [`Replica::high_watermark`]
//! after each change.
//!
//! | Who | Step |
//! |---|---|
//! | A controller | Gives every replica the same [`Assignment`], through [`Replica::assign`] |
//! | The leader | Takes a producer's batch with [`Replica::append`] |
//! | A follower | Reports its [`Replica::position`], which holds its log end offset (LEO) |
//! | The leader | Notes it, which may move the high watermark, and gives a [`Replica::answer`] |
//! | The follower | Checks it with [`CheckedAnswer::check`], and hands it to [`Replica::copy`] |
//! | The leader | Asks the controller to shrink or expand the ISR, with [`Replica::propose`] |
//!
//! The [`fetch`] module has the messages that carry positions and answers, and the state that each
//! end keeps for a connection.
//!
//! Logs come from [`storage`], and batches from [`record`]. Each `now_ms` is in milliseconds since
//! 1970.

mod assignment;
mod error;
pub mod fetch;
mod isr;
mod replica;

pub use assignment::{AckFsync, Assignment, Proposal};
pub use error::{AnswerError, AppendError, CatchUpError, CopyError, DeleteError, NotLeading};
pub use fetch::answer::{Answer, FetchOutcome, LeaderOffsets, LogEnd, Position};
pub use ottla_ids::{BrokerEpoch, NodeId, TopicId};
pub use ottla_record as record;
pub use ottla_storage::{self as storage, LeaderEpoch, Offset, ProducerId};
pub use replica::{CheckedAnswer, Conflict, Replica, Rescan, Truncated, Truncation, TruncationJob};

/// One run of a node's process, which Kafka tells from the others by its broker epoch.
#[doc(alias = "broker epoch")]
pub type Run = BrokerEpoch;
