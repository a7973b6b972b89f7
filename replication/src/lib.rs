//! One replica of a partition: its role, in-sync set and high watermark.
//!
//! A [`Replica`] wraps a log and decides what may be written to it and what readers may see of it.
//! It is synchronous, reads no clock and wakes nobody: the caller passes the time in, and compares
//! [`Replica::high_watermark`] after each change.

mod leadership;
mod node_id;
mod replica;

pub use leadership::{AckFsync, Leadership};
pub use node_id::NodeId;
pub use ottla_storage::{LeaderEpoch, Offset, ProducerId};
pub use replica::{AppendError, DeleteError, NotLeading, Replica};
