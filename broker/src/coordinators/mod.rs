//! Runs the coordinators: state machines whose logs are the partitions of an internal topic.
//!
//! Each partition that this node leads is a shard, with a task of its own on one of the
//! coordinator's threads. Only that task touches the shard, so there are no locks: requests reach
//! it as messages. When the leader epoch ends, the shard is dropped with all that waits on it, and
//! the next leader loads its own from the log.
//!
//! | File | Job |
//! |---|---|
//! | `runtime` | Starts a coordinator's threads, and routes each key to its shard |
//! | `supervisor`, `metadata` | Follow the metadata delta, and start and stop the shards |
//! | `driver`, `loader`, `timers` | A shard's task: load, append, await commits, fire timers |
//! | `host`, `handle` | Connect a shard to the node's clocks and limits, and to those who ask it |
//! | `groups`, `transactions` | What each coordinator adds, and offers the request handlers |
//!
//! A further coordinator needs a [`StateMachine`](ottla_coordinator::runtime::StateMachine), a
//! [`Coordinator`](host::Coordinator) and a [`CoordinatorKind`].

mod driver;
mod groups;
mod handle;
mod host;
mod loader;
mod metadata;
mod runtime;
mod supervisor;
mod timers;
mod transactions;

pub(crate) use groups::GroupCoordinator;
use ottla_controller::Image;
use ottla_coordinator::runtime::partition_of;
use ottla_ids::NodeId;
pub(crate) use transactions::{TransactionCoordinator, TransactionListing, VerifyError};

use crate::config::CoordinatorKind;

/// The partition of the coordinator's topic that holds `key`, if that topic exists.
pub(crate) fn partition_for(kind: &CoordinatorKind, image: &Image, key: &str) -> Option<i32> {
    Some(partition_of(key, image.topic(kind.topic)?.partitions().len()) as i32)
}

/// The node that coordinates `key`, if the coordinator's topic exists and that partition is led.
pub(crate) fn coordinator_of(kind: &CoordinatorKind, image: &Image, key: &str) -> Option<NodeId> {
    let partitions = image.topic(kind.topic)?.partitions();
    partitions[partition_of(key, partitions.len())].leader()
}
