//! The threads that coordinators run on.

use ottla_protocol::ErrorCode;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};

use super::*;

/// More than any default, so that the last threads belong to this test's node alone.
const THREADS: usize = 6;

/// How often the thread `name` of this process has gone to sleep for want of work.
fn sleeps_of(name: &str) -> u64 {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    // Other tests' threads may end meanwhile.
    let mut statuses =
        threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("status")).ok());
    let status = statuses.find(|it| it.starts_with(&format!("Name:\t{name}\n"))).expect(name);
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

/// Commits for one group in each shard, since these ids have consecutive hashes.
async fn commit_in_every_shard(client: &mut Client) {
    for group in 0..THREADS {
        let partitions = vec![CommitPartition { committed_offset: 7, ..Default::default() }];
        let request = OffsetCommitRequest {
            group_id: group.to_string().into(),
            topics: vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }],
            ..Default::default()
        };
        let code = loop {
            match client.call(8, &request).await.unwrap().topics[0].partitions[0].error_code {
                ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => continue,
                code => break code,
            }
        };
        assert_eq!(code, ErrorCode::NONE);
    }
}

#[tokio::test]
async fn shards_are_spread_over_as_many_threads_as_are_set() {
    let data_dir = TempDir::new().unwrap();
    let config = settings(&[data_dir.path()])
        .set("group.coordinator.threads", THREADS.to_string())
        .set("offsets.topic.num.partitions", THREADS.to_string());
    let node = Node::start(config.build().unwrap()).await.unwrap();
    let mut client = connect(&node).await;
    client.create("t", 1, &[]).await.unwrap();
    client
        .call(3, &FindCoordinatorRequest { key: "0".into(), ..Default::default() })
        .await
        .unwrap();
    commit_in_every_shard(&mut client).await;

    let last_two = || [THREADS - 2, THREADS - 1].map(|it| sleeps_of(&format!("groups-{it}")));
    let before = last_two();
    for _ in 0..5 {
        commit_in_every_shard(&mut client).await;
    }
    let after = last_two();
    assert!(after[0] > before[0] && after[1] > before[1], "{before:?}, and then {after:?}");
    node.stop().await.unwrap();
}
