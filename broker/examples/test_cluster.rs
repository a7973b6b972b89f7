//! Three nodes in one process lose their controller: `cargo run -p ottla-broker --example
//! test_cluster`

use ottla_broker::{Cluster, ClusterError};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), ClusterError> {
    let cluster = Cluster::builder().nodes(3).set("num.partitions", "6").start().await?;
    println!("point any Kafka client at {}", cluster.bootstrap());

    let first = cluster.controller().await?;
    cluster.kill(first).await?;
    let second = cluster.controller().await?;
    assert_ne!(second, first);
    println!("node {second} has taken over from node {first}");

    cluster.restart(first).await?;
    cluster.wait_in_sync().await
}
