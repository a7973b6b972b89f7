//! A client and three nodes, all with default settings, while one node is sick. They are also
//! examples of the test cluster's faults. How soon writes resume is checked in simulated time.

use std::ops::Range;
use std::time::Duration;

use ottla_broker::{Cluster, ClusterError};
use ottla_client::admin::{Health, HealthProblem};
use ottla_client::{Client, Producer, Record, Stop};

use crate::harness::{eventually, number, soon};

const TOPIC: &str = "orders";

/// A topic with one partition, which has the records 0 to 9.
struct Orders {
    cluster: Cluster,
    client: Client,
    producer: Producer,
    first_leader: i32,
}

impl Orders {
    async fn start() -> Self {
        let cluster = Cluster::builder().nodes(3).start().await.unwrap();
        let client = Client::builder(cluster.bootstrap()).connect_lazy().unwrap();
        client.admin().create_topic(TOPIC).partitions(1).replicas(3).await.unwrap();
        let producer = client.producer().build().await.unwrap();
        cluster.wait_in_sync().await.unwrap();
        let first_leader = cluster.leader(TOPIC, 0).await.unwrap();
        let orders = Self { cluster, client, producer, first_leader };
        orders.write(0..10).await;
        orders
    }

    /// Each record is a batch, and is larger than a packet and than a block of the disk.
    async fn write(&self, numbers: Range<i32>) {
        for number in numbers {
            let record = Record::new(TOPIC).key(vec![0; 5000]).value(number.to_string());
            soon(self.producer.send(record)).await.unwrap();
        }
    }

    async fn assert_holds(&self, numbers: Range<i32>) {
        let mut reader = self.client.reader(TOPIC).stop(Stop::End).build().await.unwrap();
        let mut read = Vec::new();
        while let Some(record) = soon(reader.recv()).await.unwrap() {
            read.push(number(&record));
        }
        assert_eq!(read, Vec::from_iter(numbers));
    }

    async fn await_health(&self, what: &str, holds: impl Fn(&Health) -> bool) {
        eventually(what, async || self.client.admin().health().await.is_ok_and(|it| holds(&it)))
            .await;
    }
}

/// The leader is replaced and health names the cause, with no record lost or doubled. Once the
/// fault ends, the cluster is healthy again by itself.
async fn assert_leader_is_replaced(
    cause: &str,
    sicken: impl FnOnce(&Cluster, i32) -> Result<(), ClusterError>,
) {
    let orders = Orders::start().await;
    let (cluster, sick) = (&orders.cluster, orders.first_leader);

    sicken(cluster, sick).unwrap();
    orders.write(10..15).await;
    let is_named = |problem: &HealthProblem| match problem {
        HealthProblem::Fault(fault) => fault.node() == Some(sick) && fault.cause() == cause,
        _ => false,
    };
    orders.await_health("health names the fault", |it| it.problems().iter().any(is_named)).await;
    eventually("another node leads", async || cluster.leader(TOPIC, 0).await.unwrap() != sick)
        .await;
    orders.write(15..20).await;
    orders.assert_holds(0..20).await;

    cluster.heal();
    orders.await_health("the cluster is healthy", Health::is_healthy).await;
    orders.assert_holds(0..20).await;
}

fn others(node: i32) -> impl Iterator<Item = i32> {
    (1..=3).filter(move |&other| other != node)
}

#[tokio::test]
async fn a_leader_with_a_full_disk_is_replaced() {
    assert_leader_is_replaced("disk_full", Cluster::fill_disk).await;
}

#[tokio::test]
async fn a_leader_with_a_hung_disk_is_replaced() {
    assert_leader_is_replaced("disk_hung", Cluster::hang_disk).await;
}

#[tokio::test]
async fn a_leader_with_a_slow_disk_is_replaced() {
    let slow_down = |cluster: &Cluster, node| cluster.slow_disk(node, Duration::from_millis(500));
    assert_leader_is_replaced("disk_slow", slow_down).await;
}

#[tokio::test]
async fn a_leader_that_no_node_can_connect_to_is_replaced() {
    let cut = |cluster: &Cluster, node| others(node).try_for_each(|it| cluster.cut_link(it, node));
    assert_leader_is_replaced("unreachable", cut).await;
}

#[tokio::test]
async fn a_leader_whose_large_packets_are_dropped_is_replaced() {
    assert_leader_is_replaced("unreachable", Cluster::drop_large_packets).await;
}

#[tokio::test]
async fn replicas_that_are_corrupted_in_different_places_heal_each_other() {
    let orders = Orders::start().await;
    let cluster = &orders.cluster;
    for node in 1..=3 {
        cluster.corrupt(node, TOPIC, 0, 2 * i64::from(node)).await.unwrap();
    }
    orders.assert_holds(0..10).await;

    // The next leader meets its own damage, and the first one's copy is not there to help.
    let leader = cluster.leader(TOPIC, 0).await.unwrap();
    cluster.kill(leader).await.unwrap();
    orders.assert_holds(0..10).await;
    cluster.restart(leader).await.unwrap();
    orders.await_health("the cluster is healthy", Health::is_healthy).await;
}
