//! The one type for each of Ottla's ids, so that no two can be swapped and none needs converting.
//!
//! This crate is internal to Ottla. The public crates re-export the ids that their APIs use.

mod numbers;
mod uuids;

pub use numbers::{BrokerEpoch, LeaderEpoch, NodeId, Offset, ProducerId};
pub use uuids::{ClusterId, DirectoryId, TopicId};
