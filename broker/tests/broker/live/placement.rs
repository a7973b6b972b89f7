//! What a cluster tells of its replicas, and the requests that move them and their leaders.

use std::time::Duration;

use ottla_broker::Cluster;
use ottla_protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, MovedPartition, MovedTopic,
};
use ottla_protocol::create_topics::CreateTopicsRequest;
use ottla_protocol::describe_cluster::DescribeClusterRequest;
use ottla_protocol::describe_topic_partitions::DescribeTopicPartitionsRequest;
use ottla_protocol::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use ottla_protocol::incremental_alter_configs as configs;
use ottla_protocol::list_partition_reassignments::ListPartitionReassignmentsRequest;
use ottla_protocol::metadata::MetadataRequest;
use ottla_protocol::unregister_broker::UnregisterBrokerRequest;
use ottla_protocol::{ErrorCode, create_topics};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::health::get;
use super::metrics::scrape;
use crate::client::{Client, DEADLINE, batch};

/// Five nodes, of which the last two have no vote, and `t-0` on `replicas` with one record.
async fn with_partition(replicas: &[i32]) -> Cluster {
    let builder = Cluster::builder().nodes(5).set("http.listener", "127.0.0.1:0");
    let cluster = builder.set("auto.leader.rebalance.enable", "false").start().await.unwrap();
    let assignment = create_topics::Assignment { partition_index: 0, broker_ids: replicas.into() };
    let topic = create_topics::NewTopic {
        name: "t".into(),
        num_partitions: -1,
        replication_factor: -1,
        assignments: vec![assignment],
        configs: Vec::new(),
    };
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    let mut client = connect(&cluster, replicas[0]).await;
    assert_eq!(client.call(7, &request).await.unwrap().topics[0].error_code, ErrorCode::NONE);
    client.produce("t", 0, batch("a")).await.unwrap();
    cluster
}

async fn connect(cluster: &Cluster, node: i32) -> Client {
    Client::new(TcpStream::connect(cluster.address(node).unwrap()).await.unwrap())
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(DEADLINE, wait).await.expect(what);
}

/// Stops a node, and waits until node 1 no longer tells clients of it.
async fn take_down(cluster: &Cluster, node: i32) {
    cluster.stop(node).await.unwrap();
    let client = &mut connect(cluster, 1).await;
    let brokers = async |client: &mut Client| client.call(12, &MetadataRequest::default()).await;
    eventually("it is fenced", async || {
        brokers(client).await.unwrap().brokers.iter().all(|broker| broker.node_id != node)
    })
    .await;
}

async fn reassign(client: &mut Client, replicas: Option<&[i32]>) -> ErrorCode {
    let partition = MovedPartition { partition_index: 0, replicas: replicas.map(Vec::from) };
    let topics = vec![MovedTopic { name: "t".into(), partitions: vec![partition] }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    client.call(1, &request).await.unwrap().responses[0].partitions[0].error_code
}

/// The replicas, those being added and those being removed.
async fn moves(client: &mut Client) -> Vec<[Vec<i32>; 3]> {
    let listed = client.call(0, &ListPartitionReassignmentsRequest::default()).await.unwrap();
    assert_eq!(listed.error_code, ErrorCode::NONE);
    let all = listed.topics.into_iter().flat_map(|topic| topic.partitions);
    all.map(|it| [it.replicas, it.adding_replicas, it.removing_replicas]).collect()
}

async fn elect(client: &mut Client, election_type: i8, named: bool) -> Vec<ErrorCode> {
    let topic_partitions =
        named.then(|| vec![TopicPartitions { topic: "t".into(), partitions: vec![0] }]);
    let request = ElectLeadersRequest { election_type, topic_partitions, ..Default::default() };
    let topics = client.call(2, &request).await.unwrap().replica_election_results;
    topics.iter().flat_map(|it| &it.partition_result).map(|it| it.error_code).collect()
}

async fn sum(cluster: &Cluster, nodes: &[i32], series: &str) -> f64 {
    let mut sum = 0.0;
    for &node in nodes {
        sum += scrape(cluster.http_address(node).await.unwrap()).await.value(series, &[]);
    }
    sum
}

#[tokio::test]
async fn a_partition_moves_with_its_records_and_its_old_broker_can_then_be_removed() {
    let cluster = with_partition(&[4, 1]).await;
    let client = &mut connect(&cluster, 3).await;
    let unregister = UnregisterBrokerRequest { broker_id: 4 };
    assert_eq!(client.call(0, &unregister).await.unwrap().error_code, ErrorCode::INVALID_REQUEST);
    take_down(&cluster, 5).await;

    assert_eq!(reassign(client, Some(&[9])).await, ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    assert_eq!(reassign(client, Some(&[5, 1])).await, ErrorCode::NONE);
    assert_eq!(moves(&mut connect(&cluster, 2).await).await, [[vec![5, 1, 4], vec![5], vec![4]]]);
    assert_eq!(reassign(client, None).await, ErrorCode::NONE);
    assert_eq!(reassign(client, None).await, ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    assert_eq!(client.describe("t", false).await.partitions[0].replica_nodes, [4, 1]);

    assert_eq!(reassign(client, Some(&[3, 2])).await, ErrorCode::NONE);
    eventually("the move ends", async || moves(client).await.is_empty()).await;
    eventually("the new leader serves the record", async || {
        client.read_all("t", 0).await.is_ok_and(|values| values == ["a"])
    })
    .await;

    take_down(&cluster, 4).await;
    for code in [ErrorCode::NONE, ErrorCode::BROKER_ID_NOT_REGISTERED] {
        assert_eq!(client.call(0, &unregister).await.unwrap().error_code, code);
    }
    let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
    let brokers = client.call(2, &request).await.unwrap().brokers;
    let fenced: Vec<_> = brokers.iter().map(|it| (it.broker_id, it.is_fenced)).collect();
    assert_eq!(fenced, [(1, false), (2, false), (3, false), (5, true)]);
}

#[tokio::test]
async fn the_preferred_leader_is_elected_on_request_once_it_is_back() {
    let cluster = with_partition(&[4, 2, 3]).await;
    let client = &mut connect(&cluster, 1).await;
    assert_eq!(elect(client, 0, true).await, [ErrorCode::ELECTION_NOT_NEEDED]);
    assert_eq!(elect(client, 0, false).await, []);
    assert_eq!(elect(client, 2, true).await, [ErrorCode::INVALID_REQUEST]);

    take_down(&cluster, 4).await;
    let partition = client.describe("t", false).await.partitions.remove(0);
    assert_eq!((partition.leader_id, partition.offline_replicas), (2, vec![4]));
    assert_eq!(elect(client, 0, false).await, [ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE]);

    cluster.restart(4).await.unwrap();
    cluster.wait_in_sync().await.unwrap();
    assert_eq!(elect(client, 0, false).await, [ErrorCode::NONE]);
    assert_eq!(client.describe("t", false).await.partitions[0].leader_id, 4);
}

#[tokio::test]
async fn a_partition_waits_for_its_eligible_replicas_until_an_unclean_election_is_asked_for() {
    let cluster = with_partition(&[4, 5, 3]).await;
    for node in [3, 5, 4] {
        take_down(&cluster, node).await;
    }
    cluster.restart(3).await.unwrap();
    let client = &mut connect(&cluster, 3).await;

    let request = DescribeTopicPartitionsRequest::default();
    let partition = client.call(0, &request).await.unwrap().topics.remove(0).partitions.remove(0);
    assert_eq!((partition.error_code, partition.leader_id), (ErrorCode::LEADER_NOT_AVAILABLE, -1));
    assert_eq!(partition.eligible_leader_replicas, Some(vec![5, 4]));
    let offline = "kafka_controller_kafkacontroller_offlinepartitionscount";
    assert_eq!(sum(&cluster, &[1, 2, 3], offline).await, 1.0);

    assert_eq!(elect(client, 1, false).await, [ErrorCode::NONE]);
    assert_eq!(client.describe("t", false).await.partitions[0].leader_id, 3);
    let unclean = "kafka_controller_controllerstats_uncleanleaderelections_total";
    assert_eq!(sum(&cluster, &[1, 2, 3], unclean).await, 1.0);
}

#[tokio::test]
async fn a_node_is_safe_to_restart_only_while_the_quorum_and_its_partitions_can_spare_it() {
    let cluster = with_partition(&[4, 2, 3]).await;
    let check = async |node| {
        get(cluster.http_address(node).await.unwrap(), "/readyz?check=restart").await.1
    };
    for node in 1..=5 {
        assert_eq!(check(node).await, "ok\n");
    }

    take_down(&cluster, 3).await;
    let quorum = "without this node the metadata has no quorum\n";
    let partition = "without this node 1 partitions are below min.insync.replicas, such as t-0\n";
    for (node, verdict) in [(1, quorum), (4, partition), (5, "ok\n")] {
        eventually(verdict, async || check(node).await == verdict).await;
    }
    for series in [
        "kafka_controller_kafkacontroller_activecontrollercount",
        "kafka_controller_kafkacontroller_fencedbrokercount",
        "kafka_server_replicamanager_underreplicatedpartitions",
        "kafka_server_replicamanager_atminisrpartitioncount",
        "kafka_server_replicamanager_isrshrinks_total",
    ] {
        eventually(series, async || sum(&cluster, &[1, 2, 4, 5], series).await == 1.0).await;
    }

    cluster.restart(3).await.unwrap();
    eventually("it is safe again", async || check(4).await == "ok\n").await;
    assert_eq!(sum(&cluster, &[4], "kafka_server_replicamanager_isrexpands_total").await, 1.0);
}

#[tokio::test]
async fn the_minimum_isr_can_be_set_for_all_nodes_but_not_for_one() {
    let cluster = Cluster::builder().start().await.unwrap();
    for (node, code) in [("1", ErrorCode::INVALID_CONFIG), ("", ErrorCode::NONE)] {
        let (name, value) = ("min.insync.replicas".into(), Some("2".into()));
        let configs = vec![configs::Change { name, config_operation: 0, value }];
        let resource = configs::Resource { resource_type: 4, resource_name: node.into(), configs };
        let request = configs::IncrementalAlterConfigsRequest {
            resources: vec![resource],
            validate_only: false,
        };
        let reply = connect(&cluster, 1).await.call(1, &request).await.unwrap();
        assert_eq!(reply.responses[0].error_code, code);
    }
}
