//! Several nodes as one cluster: who controls it, who is in it, and who leads.

use ottla_broker::Cluster;
use ottla_protocol::ErrorCode;
use ottla_protocol::describe_quorum::{DescribeQuorumRequest, ReplicaState, RequestedTopic};
use tokio::net::TcpStream;

use crate::client::Client;

async fn connect(cluster: &Cluster, node: i32) -> Client {
    Client::new(TcpStream::connect(cluster.address(node).unwrap()).await.unwrap())
}

async fn create(cluster: &Cluster, node: i32, topic: &'static str) {
    let created = connect(cluster, node).await.create(topic, 3, &[]).await;
    assert_eq!(created.unwrap(), ErrorCode::NONE);
}

async fn leaders(cluster: &Cluster, topic: &str) -> Vec<i32> {
    let mut leaders = Vec::new();
    for partition in 0..3 {
        leaders.push(cluster.leader(topic, partition).await.unwrap());
    }
    leaders
}

#[tokio::test]
async fn any_node_takes_a_change_and_all_learn_of_it() {
    let cluster = Cluster::builder().nodes(4).start().await.unwrap();
    for (node, topic) in (1..).zip(["a", "b", "c", "d"]) {
        create(&cluster, node, topic).await;
        assert_eq!(leaders(&cluster, topic).await.len(), 3);
    }
    let again = connect(&cluster, 4).await.create("a", 1, &[]).await;
    assert_eq!(again.unwrap(), ErrorCode::TOPIC_ALREADY_EXISTS);
}

#[tokio::test]
async fn a_killed_controller_is_replaced_and_fenced_without_waiting_for_its_session() {
    let builder = Cluster::builder().nodes(3).set("broker.session.timeout.ms", "3600000");
    let cluster = builder.start().await.unwrap();
    create(&cluster, 1, "t").await;
    let controller = cluster.controller().await.unwrap();

    cluster.kill(controller).await.unwrap();

    assert_ne!(cluster.controller().await.unwrap(), controller);
    assert!(!leaders(&cluster, "t").await.contains(&controller));
    cluster.restart(controller).await.unwrap();
    create(&cluster, controller, "u").await;
}

#[tokio::test]
async fn an_isolated_node_is_fenced_and_returns_by_itself() {
    let cluster = Cluster::builder().nodes(3).start().await.unwrap();
    let controller = cluster.controller().await.unwrap();

    cluster.isolate(controller).unwrap();
    cluster.wait_in_sync().await.unwrap();
    assert_ne!(cluster.controller().await.unwrap(), controller);

    cluster.heal();
    cluster.wait_in_sync().await.unwrap();
    create(&cluster, controller, "t").await;
}

#[tokio::test]
async fn every_voter_can_be_wiped_in_turn() {
    let cluster = Cluster::builder().nodes(3).start().await.unwrap();
    for node in 1..=3 {
        cluster.wipe(node).await.unwrap();
        cluster.restart(node).await.unwrap();
    }
    cluster.wait_in_sync().await.unwrap();
    create(&cluster, 1, "t").await;
}

#[tokio::test]
async fn a_cluster_stops_node_by_node_and_starts_again() {
    let cluster = Cluster::builder().nodes(3).start().await.unwrap();
    create(&cluster, 1, "t").await;
    for node in 1..=3 {
        cluster.stop(node).await.unwrap();
    }
    cluster.restart_all().await.unwrap();
    assert_eq!(leaders(&cluster, "t").await.len(), 3);
}

#[tokio::test]
async fn any_node_describes_the_quorum() {
    let describe = async |cluster: &Cluster, node, name: &'static str| {
        let partitions = vec![Default::default()];
        let topics = vec![RequestedTopic { topic_name: name.into(), partitions }];
        let mut client = connect(cluster, node).await;
        let mut response = client.call(2, &DescribeQuorumRequest { topics }).await.unwrap();
        response.topics.remove(0).partitions.remove(0)
    };
    let ids = |states: &[ReplicaState]| states.iter().map(|it| it.replica_id).collect::<Vec<_>>();
    for (nodes, voters, observers) in [(1, &[1][..], &[][..]), (4, &[1, 2, 3], &[4])] {
        let cluster = Cluster::builder().nodes(nodes).start().await.unwrap();
        for node in 1..=nodes {
            let log = describe(&cluster, node, "__cluster_metadata").await;
            assert_eq!(log.leader_id, cluster.controller().await.unwrap());
            assert_eq!([ids(&log.current_voters), ids(&log.observers)], [voters, observers]);
            let leader = &log.current_voters[log.leader_id as usize - 1];
            assert!(leader.log_end_offset >= log.high_watermark && log.high_watermark > 0);
        }
        let other = describe(&cluster, 1, "t").await;
        assert_eq!(other.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }
}
