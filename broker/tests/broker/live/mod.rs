//! A node on this machine's sockets and disk.

mod access;
mod authentication;
mod cluster;
#[cfg(target_os = "linux")]
mod coordinators;
mod data_dirs;
mod full_disk;
mod health;
mod metrics;
mod peers;
mod placement;
mod quorum;
mod requests;
mod users;

use std::path::Path;

use ottla_broker::{Config, ConfigBuilder, Node, NodeError};
use tempfile::TempDir;

use crate::client::Client;

fn settings(data_dirs: &[&Path]) -> ConfigBuilder {
    let data_dirs: Vec<_> = data_dirs.iter().map(|data_dir| data_dir.to_str().unwrap()).collect();
    Config::builder().listen("127.0.0.1:0").set("log.dirs", data_dirs.join(","))
}

async fn start(data_dirs: &[&Path]) -> Result<Node, NodeError> {
    Node::start(settings(data_dirs).build().unwrap()).await
}

async fn connect(node: &Node) -> Client {
    Client::new(tokio::net::TcpStream::connect(node.addresses()[0]).await.unwrap())
}

/// A node with the topic `t`, a client of it, and its directory.
async fn with_topic(topic_settings: &[(&'static str, &'static str)]) -> (Node, Client, TempDir) {
    let data_dir = TempDir::new().unwrap();
    let node = start(&[data_dir.path()]).await.unwrap();
    let mut client = connect(&node).await;
    let created = client.create("t", 1, topic_settings).await.unwrap();
    assert_eq!(created, ottla_protocol::ErrorCode::NONE);
    (node, client, data_dir)
}
