//! Requests that must not cost the node, or their sender, more than they should.

use std::time::Duration;

use ottla_protocol::ErrorCode;
use ottla_protocol::create_topics::CreateTopicsRequest;
use ottla_protocol::describe_configs::{DescribeConfigsRequest, Resource};
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use tokio::time::{Instant, sleep};

use super::{End, Machine, connect};
use crate::client::{Client, FETCH, batch, fetch_request, new_topic, records};

async fn commit(client: &mut Client, group: &'static str, retention_time_ms: i64) -> ErrorCode {
    let find = FindCoordinatorRequest { key: group.into(), ..Default::default() };
    client.call(3, &find).await.unwrap();
    let partitions = vec![CommitPartition::default()];
    let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
    let request = OffsetCommitRequest {
        group_id: group.into(),
        retention_time_ms,
        topics,
        ..Default::default()
    };
    client.call(4, &request).await.unwrap().topics[0].partitions[0].error_code
}

#[test]
fn groups_share_the_nodes_memory_also_after_a_restart_and_until_they_expire() {
    let machine = Machine::new(0)
        .set("offsets.topic.num.partitions", "2")
        .set("offsets.retention.check.interval.ms", "1000")
        .set("max.group.bytes.per.node", "100");
    machine.run(End::Stop, async {
        let mut client = connect().await;
        client.create("t", 1, &[]).await.unwrap();
        assert_eq!(commit(&mut client, "a", -1).await, ErrorCode::NONE);
        assert_eq!(commit(&mut client, "b", -1).await, ErrorCode::POLICY_VIOLATION);
    });
    machine.run(End::Kill, async {
        let mut client = connect().await;
        assert_eq!(commit(&mut client, "a", 2000).await, ErrorCode::NONE);
        assert_eq!(commit(&mut client, "b", -1).await, ErrorCode::POLICY_VIOLATION);
        sleep(Duration::from_secs(4)).await;
        assert_eq!(commit(&mut client, "b", -1).await, ErrorCode::NONE);
    });
}

#[test]
fn too_many_topics_are_refused_before_their_settings_are_looked_at() {
    Machine::new(0).run(End::Kill, async {
        let topic = |number| {
            new_topic(&format!("topic-with-a-name-as-long-as-{number:060}"), 1, &[("unknown", "1")])
        };
        let request =
            CreateTopicsRequest { topics: (0..10_001).map(topic).collect(), ..Default::default() };
        let results = connect().await.call(7, &request).await.unwrap().topics;
        let codes = Vec::from_iter(results.iter().map(|result| result.error_code));
        assert!(codes == [ErrorCode::POLICY_VIOLATION; 10_001]);
    });
}

#[test]
fn a_broker_is_described_once_however_its_number_is_spelled() {
    Machine::new(0).run(End::Kill, async {
        let broker = |name: &'static str| Resource {
            resource_type: 4,
            resource_name: name.into(),
            configuration_keys: None,
        };
        let resources = ["1", "01", "+001"].map(broker).into();
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        let results = connect().await.call(4, &request).await.unwrap().results;
        let seen = Vec::from_iter(results.iter().map(|r| (r.error_code, r.configs.is_empty())));
        let repeat = (ErrorCode::INVALID_REQUEST, true);
        assert_eq!(seen, [(ErrorCode::NONE, false), repeat, repeat]);
    });
}

#[test]
fn a_reader_in_an_older_segment_does_not_wait_for_its_minimum() {
    Machine::new(0).run(End::Kill, async {
        let mut client = connect().await;
        client.create("t", 1, &[("segment.bytes", "1048576")]).await.unwrap();
        for _ in 0..3 {
            client.produce("t", 0, batch(&"x".repeat(400_000))).await.unwrap();
        }
        let mut request = FetchRequest { min_bytes: 1 << 20, ..fetch_request("t", 0, 0, 30_000) };
        request.topics[0].partitions[0].partition_max_bytes = 1;
        let start = Instant::now();
        client.send(FETCH, &request).await.unwrap();
        assert_eq!(records(&client.fetched().await.unwrap()).len(), 1);
        assert!(start.elapsed() < Duration::from_secs(10));
    });
}
