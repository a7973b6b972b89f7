//! A node on this machine's sockets and disk.

mod access;
mod cluster;
mod folders;
mod full_disk;
mod health;
mod logins;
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

fn settings(folders: &[&Path]) -> ConfigBuilder {
    let folders: Vec<_> = folders.iter().map(|folder| folder.to_str().unwrap()).collect();
    Config::builder().listen("127.0.0.1:0").set("log.dirs", folders.join(","))
}

async fn start(folders: &[&Path]) -> Result<Node, NodeError> {
    Node::start(settings(folders).build().unwrap()).await
}

async fn connect(node: &Node) -> Client {
    Client::new(tokio::net::TcpStream::connect(node.addresses()[0]).await.unwrap())
}

/// A node with the topic `t`, a client of it, and its folder.
async fn with_topic(topic_settings: &[(&'static str, &'static str)]) -> (Node, Client, TempDir) {
    let folder = TempDir::new().unwrap();
    let node = start(&[folder.path()]).await.unwrap();
    let mut client = connect(&node).await;
    let created = client.create("t", 1, topic_settings).await.unwrap();
    assert_eq!(created, ottla_protocol::ErrorCode::NONE);
    (node, client, folder)
}
