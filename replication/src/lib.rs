//! One replica of a partition: its role, in-sync set and high watermark.

mod node_id;

pub use node_id::NodeId;
pub use ottla_storage::{LeaderEpoch, Offset, ProducerId};
