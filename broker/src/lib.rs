//! One Ottla node, as a library.
//!
//! ```
//! use ottla_broker::{Config, Node};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let data_dir = tempfile::tempdir()?;
//! let config = Config::builder().data_dir(data_dir.path()).listen("127.0.0.1:0").build()?;
//! let node = Node::start(config).await?;
//! println!("point any Kafka client at {}", node.addresses()[0]);
//! node.stop().await?;
//! # Ok(())
//! # }
//! ```
//!
//! A node keeps no global state, installs no signal handler and never ends the process, so any
//! number of them can share one. It logs through `tracing`. For tests, [`Cluster`] finds the ports
//! and directories.
//!
//! The work happens on the node's own threads, but every future here must be polled in a Tokio
//! runtime, of either flavour, with I/O and timers enabled. It may panic otherwise.
//!
//! The API promise covers the items on this page, the names of settings and the names of metrics.
//! It leaves out the feature `sim`, and the wording of errors, warnings and log lines.

// Imports run one way: `api`, `coordinators`, `partitions`, `clock`. `replication` and `upkeep`
// also stand on `partitions`. Only `node` sees everything.
mod api;
mod clock;

mod config;
mod coordinators;
mod health;
mod http;
mod metrics;
#[doc(hidden)]
pub mod milestone;
mod node;
mod partitions;
mod replication;
mod security;
mod test_cluster;
mod upkeep;

pub use config::{Config, ConfigBuilder, ConfigError};
#[doc(hidden)]
pub use node::Recovery;
pub use node::{Node, NodeError};
#[cfg(feature = "sim")]
#[doc(hidden)]
pub use ottla_quorum::Build;
pub use test_cluster::{Cluster, ClusterBuilder, ClusterError};
