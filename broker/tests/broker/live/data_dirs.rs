//! A node never takes somebody else's data for its own, nor missing data for none.

use std::fs;
use std::path::{Path, PathBuf};

use ottla_broker::Node;
use ottla_protocol::ErrorCode;
use tempfile::TempDir;

use super::{connect, settings, start, with_topic};
use crate::client::batch;

async fn refusal(data_dirs: &[&Path]) -> String {
    let message = start(data_dirs).await.unwrap_err().to_string();
    assert!(!message.contains('\n'), "{message}");
    message
}

/// Two directories of a stopped node, each with one partition of `t`. The first has the metadata.
async fn two_data_dirs() -> (TempDir, [PathBuf; 2]) {
    let root = TempDir::new().unwrap();
    let [a, b] = ["a", "b"].map(|name| root.path().join(name));
    let node = start(&[&a, &b]).await.unwrap();
    let mut client = connect(&node).await;
    client.create("t", 2, &[]).await.unwrap();
    for partition in 0..2 {
        client.produce("t", partition, batch("kept")).await.unwrap();
    }
    node.stop().await.unwrap();
    assert_ne!(a.join("t-0").exists(), a.join("t-1").exists());
    (root, [a, b])
}

async fn readable_partitions(data_dirs: &[&Path]) -> usize {
    let node = start(data_dirs).await.unwrap();
    let (mut client, mut readable) = (connect(&node).await, 0);
    for partition in 0..2 {
        match client.read_all("t", partition).await {
            Ok(values) => readable += usize::from(values == ["kept"]),
            Err(code) => assert_eq!(code, ErrorCode::KAFKA_STORAGE_ERROR),
        }
    }
    node.stop().await.unwrap();
    readable
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[tokio::test]
async fn a_directory_serves_one_node_at_a_time() {
    let (node, _, data_dir) = with_topic(&[]).await;
    assert!(refusal(&[data_dir.path()]).await.contains("is in use"));
    node.stop().await.unwrap();
    start(&[data_dir.path()]).await.unwrap().stop().await.unwrap();
}

#[tokio::test]
async fn a_taken_port_is_named_and_leaves_no_data_behind() {
    let (node, _, data_dir) = with_topic(&[]).await;
    let (address, unused) = (node.addresses()[0].to_string(), data_dir.path().join("unused"));
    let error =
        Node::start(settings(&[&unused]).listen(&address).build().unwrap()).await.unwrap_err();
    assert!(error.to_string().starts_with(&format!("cannot listen on {address}")), "{error}");
    assert!(!unused.exists());
}

#[tokio::test]
async fn directories_may_be_reordered_and_partitions_moved_between_them() {
    let (_root, [a, b]) = two_data_dirs().await;
    assert_eq!(readable_partitions(&[&b, &a]).await, 2);
    let name = if b.join("t-0").exists() { "t-0" } else { "t-1" };
    fs::rename(b.join(name), a.join(name)).unwrap();
    assert_eq!(readable_partitions(&[&a, &b]).await, 2);
}

#[tokio::test]
async fn the_partitions_of_a_missing_disk_stay_offline_instead_of_starting_empty() {
    let (root, [a, b]) = two_data_dirs().await;
    let bare_mount_point = root.path().join("empty");
    assert_eq!(readable_partitions(&[&a, &bare_mount_point]).await, 1);
    assert_eq!(readable_partitions(&[&a]).await, 1);
    assert_eq!(readable_partitions(&[&a, &b]).await, 2);
}

#[tokio::test]
async fn partitions_are_never_served_or_deleted_without_their_metadata() {
    let (_root, [a, b]) = two_data_dirs().await;
    assert!(refusal(&[&b]).await.contains("no directory holds the metadata log"));
    assert_eq!(readable_partitions(&[&a, &b]).await, 2);

    for entry in fs::read_dir(&a).unwrap().map(Result::unwrap) {
        if entry.file_name() != "identity" {
            fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path())).unwrap();
        }
    }
    assert!(refusal(&[&a, &b]).await.contains("no directory holds the metadata log"));
    assert!(b.join("t-0").exists() || b.join("t-1").exists());
}

#[tokio::test]
async fn a_spare_directory_does_not_found_a_second_metadata_log() {
    let root = TempDir::new().unwrap();
    let [a, b] = ["a", "b"].map(|name| root.path().join(name));
    start(&[&a, &b]).await.unwrap().stop().await.unwrap();
    assert!(refusal(&[&b]).await.contains("no directory holds the metadata log"));
}

#[tokio::test]
async fn the_directories_of_other_nodes_and_clusters_are_refused() {
    let ((_ours, [a, b]), (_theirs, [_, foreign])) = (two_data_dirs().await, two_data_dirs().await);
    assert!(refusal(&[&a, &foreign]).await.contains("belongs to cluster"));
    let renumbered = Node::start(settings(&[&a, &b]).node_id(7).build().unwrap()).await;
    assert!(renumbered.unwrap_err().to_string().contains("belongs to node 1, not 7"));
    assert_eq!(readable_partitions(&[&a, &b]).await, 2);
}

#[tokio::test]
async fn what_a_file_server_keeps_in_a_new_volume_does_not_stop_the_start() {
    let data_dir = TempDir::new().unwrap();
    let foreign = [".snapshot/hourly.0", "lost+found", ".Trash-1000", "#recycle", "@eaDir"];
    foreign.iter().for_each(|name| fs::create_dir_all(data_dir.path().join(name)).unwrap());
    for _ in 0..2 {
        start(&[data_dir.path()]).await.unwrap().stop().await.unwrap();
    }
    assert!(foreign.iter().all(|name| data_dir.path().join(name).is_dir()));
}

#[tokio::test]
async fn a_directory_of_kafka_or_of_anything_else_is_left_alone() {
    let data_dir = TempDir::new().unwrap();
    fs::create_dir(data_dir.path().join("orders-0")).unwrap();
    assert!(refusal(&[data_dir.path()]).await.contains("no identity file"));
    fs::write(data_dir.path().join("meta.properties"), "version=1").unwrap();
    assert!(refusal(&[data_dir.path()]).await.contains("Apache Kafka"));
    assert!(data_dir.path().join("orders-0").exists());
}

#[tokio::test]
async fn a_deleted_topic_is_not_revived_by_its_directory() {
    let (node, mut client, data_dir) = with_topic(&[]).await;
    let path = |name: &str| data_dir.path().join(name);
    let saved = TempDir::new().unwrap();
    client.produce("t", 0, batch("old")).await.unwrap();
    copy_files(&path("t-0"), &saved.path().join("t-0"));
    client.delete("t").await.unwrap();
    assert!(!path("t-0").exists());
    client.create("t", 1, &[]).await.unwrap();
    node.stop().await.unwrap();

    fs::rename(path("t-0"), path("backup-of-t-0")).unwrap();
    copy_files(&saved.path().join("t-0"), &path("t-0"));
    copy_files(&saved.path().join("t-0"), &path("t-1"));
    let node = start(&[data_dir.path()]).await.unwrap();
    assert_eq!(connect(&node).await.read_all("t", 0).await, Ok(vec![]));
    assert!(!path("t-1").exists() && path("backup-of-t-0").exists());
}
