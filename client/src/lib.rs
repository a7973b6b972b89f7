//! An asynchronous client for any broker that speaks Kafka's protocol.

pub mod admin;
mod client;
mod cluster;
mod connection;
mod consumer;
mod endpoint;
mod error;
mod options;
mod retry;
mod settings;
mod topic_partition;

pub use client::Client;
pub use consumer::*;
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use options::ClientBuilder;
pub use topic_partition::TopicPartition;
