//! One replica of a partition: its role, in-sync set and high watermark.
//!
//! A [`Replica`] wraps a log and decides what may be written to it and what readers may see of it.
//! It is synchronous, reads no clock and wakes nobody: the caller passes the time in, carries plain
//! values between replicas, and compares [`Replica::high_watermark`] after each change.
//!
//! | Who | Step |
//! |---|---|
//! | A controller | Gives every replica the same [`Assignment`], through [`Replica::assign`] |
//! | The leader | Takes a producer's batch with [`Replica::append`] |
//! | A follower | Tells the leader its [`Replica::position`] |
//! | The leader | Notes it, which may move the high watermark, and gives a [`Replica::answer`] |
//! | The follower | Checks the answer with [`Delivery::check`], and hands it to [`Replica::copy`] |
//! | The leader | Asks the controller to change who is in sync, with [`Replica::propose`] |
//!
//! Logs come from [`storage`], and batches from [`record`]. Each `now_ms` is in milliseconds since
//! 1970.

mod assignment;
mod error;
mod exchange;
mod followers;
mod replica;

pub use assignment::{AckFsync, Assignment, Proposal};
pub use error::{AnswerError, AppendError, CatchUpError, CopyError, DeleteError, NotLeading};
pub use exchange::{Answer, Marks, News, Position, Tip};
pub use ottla_ids::{BrokerEpoch, NodeId};
pub use ottla_record as record;
pub use ottla_storage::{self as storage, LeaderEpoch, Offset, ProducerId};
pub use replica::{Conflict, Cut, Delivery, Repair, Repaired, Replica};

/// One run of a node's process, which Kafka tells from the others by its broker epoch.
#[doc(alias = "broker epoch")]
pub type Run = BrokerEpoch;
