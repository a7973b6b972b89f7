//! A real file system that fills up.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use ottla_broker::Node;
use tempfile::TempDir;

use super::{connect, settings};
use crate::full_disk::{DISK_BYTES, RESERVE, check_kept, filled_by_another, filled_by_producers};

async fn start(data_dir: &Path) -> Node {
    Node::start(settings(&[data_dir]).set(RESERVE.0, RESERVE.1).build().unwrap()).await.unwrap()
}

async fn restart_and_check(node: Node, data_dir: &Path, count: usize) {
    node.stop().await.unwrap();
    let node = start(data_dir).await;
    check_kept(&mut connect(&node).await, count).await;
    node.stop().await.unwrap();
}

fn take_all_space(path: &Path) {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    let error = io::copy(&mut io::repeat(1).take(DISK_BYTES), &mut file).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
}

/// One test, since both halves need the disk to themselves.
#[tokio::test]
#[ignore = "needs a small file system: run it under .ci/small-disk"]
async fn a_full_file_system_serves_reads_and_deletions_and_then_writes_again() {
    let disk = std::env::var_os("SMALL_DISK").expect(".ci/small-disk sets SMALL_DISK");

    let data_dir = TempDir::new_in(&disk).unwrap();
    let node = start(data_dir.path()).await;
    let count = filled_by_producers(&mut connect(&node).await).await;
    restart_and_check(node, data_dir.path(), count).await;
    data_dir.close().unwrap();

    let data_dir = TempDir::new_in(&disk).unwrap();
    let (data, hoard) = (data_dir.path().join("data"), data_dir.path().join("hoard"));
    let hog = |takes| if takes { take_all_space(&hoard) } else { fs::remove_file(&hoard).unwrap() };
    let node = start(&data).await;
    let count = filled_by_another(&mut connect(&node).await, hog).await;
    restart_and_check(node, &data, count).await;
}
