//! Committed offsets, through the faults of the disk.

use std::io;

use ottla_protocol::ErrorCode;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::OffsetFetchRequest;
use ottla_storage::SimDisk;

use super::{End, Machine, connect, try_connect};
use crate::client::Client;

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
