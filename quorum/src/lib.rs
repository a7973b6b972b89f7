//! The metadata quorum: commits the controller's records through Raft, and publishes the image.
//!
//! This crate is internal to Ottla and outside its API promise. No other crate names openraft.
//!
//! Every node is a voter or an observer, which openraft calls a learner, and holds all of the
//! metadata. The Raft leader is the controller. There are three ways to it:
//!
//! | What | Decided by | File |
//! |---|---|---|
//! | An admin's command | The node that took it, and committed at exactly that position or decided again | `proposer.rs` |
//! | ISR changes, reports of logs, fencing, faults | The leader, in batches | `committer.rs` |
//! | A linearizable read | Nobody: the node waits for the leader's ReadIndex | `read_index.rs` |
//!
//! All of that runs on the runtime that started the [`Quorum`], and the disk work on a pool.
//! The log is held in memory (`store.rs`) and written behind that (`writer.rs`).

mod acknowledged;
mod build;
mod calls;
mod committer;
mod contents;
mod describe;
mod driver;
mod election;
mod engine;
mod error;
mod files;
mod format;
mod founding;
mod generation;
mod health;
mod heartbeats;
mod members;
mod migration;
pub mod milestone;
mod network;
#[cfg(feature = "sim")]
mod next_release;
mod options;
mod partition_updates;
mod proposer;
mod publisher;
mod quorum;
mod raft_node;
mod read_index;
mod recovery;
mod remains;
mod repair;
mod restart;
mod runtime;
mod salvage;
mod server;
mod stalled;
mod state_machine;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use build::Build;
pub use describe::{QuorumInfo, ReplicaInfo};
pub use error::QuorumError;
pub use files::holds_metadata;
pub use founding::discover;
pub use health::Standing;
pub use options::{Liveness, QuorumOptions};
pub use publisher::MetadataChange;
pub use quorum::Quorum;
pub use recovery::{Recovery, RecoveryError, RecoveryOptions};

/// The name of the Raft log in its data directory. It is not a partition of any topic.
pub const METADATA_LOG: &str = "__cluster_metadata";
