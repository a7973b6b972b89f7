//! The cluster that other people's tests start.

use std::time::Duration;

use futures_util::future::try_join_all;
use ottla_broker::Cluster;
use ottla_protocol::ErrorCode;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::client::{Client, DEADLINE, PRODUCE, batch, produce_request};

async fn connect(cluster: &Cluster) -> Client {
    Client::new(TcpStream::connect(cluster.bootstrap()).await.unwrap())
}

#[tokio::test]
async fn a_killed_node_refuses_connections_and_returns_with_its_records() {
    let cluster = Cluster::builder().start().await.unwrap();
    let mut client = connect(&cluster).await;
    assert_eq!(client.create("t", 1, &[]).await.unwrap(), ErrorCode::NONE);
    client.produce("t", 0, batch("kept")).await.unwrap();

    cluster.kill(1).await.unwrap();
    assert!(TcpStream::connect(cluster.bootstrap()).await.is_err());
    cluster.restart(1).await.unwrap();
    assert_eq!(connect(&cluster).await.offset_at("t", -1).await.0, 1);
}

#[tokio::test]
async fn fifty_clusters_share_a_process_and_nothing_else() {
    let clusters = try_join_all((0..50).map(|_| Cluster::builder().start())).await.unwrap();
    for cluster in &clusters {
        assert_eq!(connect(cluster).await.create("t", 1, &[]).await.unwrap(), ErrorCode::NONE);
    }
}

#[tokio::test]
async fn dropping_a_cluster_closes_its_connections() {
    let cluster = Cluster::builder().start().await.unwrap();
    let mut client = connect(&cluster).await;
    drop(cluster);
    assert!(client.create("t", 1, &[]).await.is_err());
}

#[tokio::test]
async fn a_bad_setting_or_node_id_is_named() {
    let error = Cluster::builder().set("num.partitions", "many").start().await.unwrap_err();
    assert!(error.to_string().contains("num.partitions"), "{error}");
    let cluster = Cluster::builder().start().await.unwrap();
    assert!(cluster.kill(7).await.unwrap_err().to_string().contains("no node 7"));
}

/// One node with one record in the topic `t`.
async fn with_record() -> (Cluster, Client) {
    let cluster = Cluster::builder().start().await.unwrap();
    let mut client = connect(&cluster).await;
    assert_eq!(client.create("t", 1, &[]).await.unwrap(), ErrorCode::NONE);
    client.produce("t", 0, batch("first")).await.unwrap();
    (cluster, client)
}

#[tokio::test]
async fn a_filled_disk_refuses_writes_until_it_is_healed() {
    // More than the segment has taken ahead.
    let ((cluster, mut client), large) = (with_record().await, batch(&"x".repeat(100_000)));
    cluster.fill_disk(1).unwrap();
    assert!(client.produce("t", 0, large.clone()).await.is_err());
    assert_eq!(client.read_all("t", 0).await.unwrap(), ["first"]);

    cluster.heal_disk(1).unwrap();
    let written = async {
        while client.produce("t", 0, large.clone()).await != Ok(1) {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(DEADLINE, written).await.unwrap();
}

#[tokio::test]
async fn a_hung_or_slow_disk_holds_up_writes_but_not_the_end_of_its_node() {
    let (cluster, _) = with_record().await;
    let assert_stuck = async || {
        let mut client = connect(&cluster).await;
        client.send(PRODUCE, &produce_request("t", 0, -1, batch("more"))).await.unwrap();
        assert!(timeout(Duration::from_millis(200), client.acknowledgement()).await.is_err());
    };
    cluster.slow_disk(1, 10 * DEADLINE).unwrap();
    assert_stuck().await;
    timeout(DEADLINE, cluster.restart(1)).await.unwrap().unwrap();
    cluster.heal();

    cluster.hang_disk(1).unwrap();
    assert_stuck().await;
    timeout(DEADLINE, cluster.kill(1)).await.unwrap().unwrap();
    timeout(DEADLINE, cluster.restart(1)).await.unwrap().unwrap();
    assert_stuck().await;
    drop(cluster);
}

#[tokio::test]
async fn a_corrupted_batch_is_not_served() {
    let (cluster, mut client) = with_record().await;
    let missing = cluster.corrupt(1, "t", 0, 1).await.unwrap_err();
    assert!(missing.to_string().contains("offset 1"), "{missing}");
    assert_eq!(client.read_all("t", 0).await.unwrap(), ["first"]);

    cluster.corrupt(1, "t", 0, 0).await.unwrap();
    assert!(client.read_all("t", 0).await.is_err());
}
