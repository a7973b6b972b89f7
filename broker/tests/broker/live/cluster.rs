//! The cluster that other people's tests start.

use futures_util::future::try_join_all;
use ottla_broker::Cluster;
use ottla_protocol::ErrorCode;
use tokio::net::TcpStream;

use crate::client::{Client, batch};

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
