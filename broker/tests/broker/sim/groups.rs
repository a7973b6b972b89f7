//! Committed offsets, through the faults of the disk.

use std::io;

use ottla_protocol::ErrorCode;
use ottla_protocol::create_topics::CreateTopicsRequest;
use ottla_protocol::delete_topics::DeleteTopicsRequest;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::list_groups::ListGroupsRequest;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::OffsetFetchRequest;
use ottla_storage::SimDisk;

use super::{End, Machine, connect, try_connect};
use crate::client::{Client, new_topic};

const COMMITS: i64 = 5;

fn machine() -> Machine {
    Machine::new(0).set("offsets.topic.num.partitions", "1")
}

async fn find_coordinator(client: &mut Client) -> io::Result<()> {
    client
        .call(3, &FindCoordinatorRequest { key: "g".into(), ..Default::default() })
        .await
        .map(drop)
}

/// Gives the last offset that was acknowledged, or -1.
async fn commit_until_refused() -> i64 {
    let mut acknowledged = -1;
    let _errors_are_expected: io::Result<()> = async {
        let mut client = try_connect().await?;
        client.create("t", 1, &[]).await?;
        find_coordinator(&mut client).await?;
        for committed_offset in 0..COMMITS {
            let partitions = vec![CommitPartition { committed_offset, ..Default::default() }];
            let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
            let request =
                OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
            if client.call(8, &request).await?.topics[0].partitions[0].error_code != ErrorCode::NONE
            {
                break;
            }
            acknowledged = committed_offset;
        }
        Ok(())
    }
    .await;
    acknowledged
}

/// Asks at once after a start, when the coordinator may still be loading.
async fn committed() -> i64 {
    let mut client = connect().await;
    find_coordinator(&mut client).await.unwrap();
    let request = OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() };
    let response = client.call(7, &request).await.unwrap();
    assert_eq!(response.error_code, ErrorCode::NONE);
    response.topics.first().map_or(-1, |topic| topic.partitions[0].committed_offset)
}

#[test]
fn a_power_cut_at_every_operation_keeps_every_acknowledged_offset() {
    let unharmed = machine();
    assert_eq!(unharmed.run(End::Stop, commit_until_refused()), COMMITS - 1);
    for operation in 0..unharmed.disk.operations() {
        let machine = machine();
        machine.disk.cut_power_at(operation);
        let (acknowledged, _) =
            machine.try_run_then(End::Stop, SimDisk::power_cut, commit_until_refused());
        let kept = machine.run(End::Kill, committed());
        assert!(kept >= acknowledged.unwrap_or(-1), "operation {operation}: {kept} is left");
    }
}

#[test]
fn the_offsets_of_a_deleted_topic_are_removed_and_not_only_hidden() {
    let machine = machine();
    machine.run(End::Stop, async {
        let mut client = connect().await;
        client.create("t", 1, &[]).await.unwrap();
        find_coordinator(&mut client).await.unwrap();
        let partitions = vec![CommitPartition { committed_offset: 7, ..Default::default() }];
        let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
        let commit = OffsetCommitRequest {
            group_id: "g".into(),
            retention_time_ms: 3_600_000,
            topics,
            ..Default::default()
        };
        client.call(2, &commit).await.unwrap();
    });
    machine.run(End::Stop, async {
        assert_eq!(committed().await, 7);
        let mut client = connect().await;
        let delete = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
        client.call(5, &delete).await.unwrap();
        client.create("t", 1, &[]).await.unwrap();
        assert_eq!(committed().await, -1);
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let listed = client.call(4, &ListGroupsRequest::default()).await.unwrap();
        assert_eq!(listed.groups, []);
    });
    assert_eq!(machine.run(End::Stop, committed()), -1);
}

#[test]
fn a_client_may_create_the_offsets_topic_but_only_as_a_compacted_one() {
    Machine::new(0).run(End::Stop, async {
        let mut client = connect().await;
        let mut create = async |name, settings| {
            let topics = vec![new_topic(name, 3, settings)];
            let request = CreateTopicsRequest { topics, ..Default::default() };
            client.call(7, &request).await.unwrap().topics.remove(0)
        };
        let name = "__consumer_offsets";
        let expiring = create(name, &[("cleanup.policy", "compact,delete")]).await;
        assert_eq!(expiring.error_code, ErrorCode::INVALID_CONFIG);
        let created = create(name, &[]).await;
        assert_eq!((created.error_code, created.num_partitions), (ErrorCode::NONE, 3));
        let mut settings = created.configs.iter().flatten();
        let policy = settings.find(|setting| setting.name == "cleanup.policy").unwrap();
        assert_eq!(policy.value.as_deref(), Some("compact"));
        assert_eq!(create(name, &[]).await.error_code, ErrorCode::TOPIC_ALREADY_EXISTS);
        assert_eq!(create("__cluster_metadata", &[]).await.error_code, ErrorCode::INVALID_REQUEST);
        assert_eq!(commit_until_refused().await, COMMITS - 1);
    });
}

#[test]
fn offsets_outlast_a_start_on_metadata_that_does_not_know_their_topic() {
    let machine = machine();
    machine.run(End::Stop, committed());
    let older = machine.disk.backup(0);
    let last = machine.run(End::Stop, commit_until_refused());
    let newer = machine.disk.backup(0);

    super::older_metadata::restore_metadata(&machine, &older);
    machine.run(End::Stop, async {
        assert_eq!(committed().await, -1);
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    });

    super::older_metadata::restore_metadata(&machine, &newer);
    assert_eq!((last, machine.run(End::Stop, committed())), (COMMITS - 1, last));
}
