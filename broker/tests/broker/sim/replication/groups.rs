//! A group coordinator that moves.

use ottla_protocol::create_acls::{CreateAclsRequest, Creation};
use ottla_protocol::delete_topics::DeleteTopicsRequest;
use ottla_protocol::heartbeat::HeartbeatRequest;
use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::{OffsetFetchRequest, OffsetFetchResponse};
use ottla_protocol::sync_group::SyncGroupRequest;

use super::*;

async fn fetch_offsets(client: &mut Client) -> OffsetFetchResponse {
    let fetch = OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() };
    client.call(7, &fetch).await.unwrap()
}

/// Commits an offset of "t" with a retention of its own, and moves the coordinator to node 2. That
/// node cannot end its load until its link to node 3 is released.
async fn loading_coordinator(fleet: &Fleet) -> Client {
    let offsets = NewTopic {
        assignments: vec![Assignment { partition_index: 0, broker_ids: vec![1, 2, 3] }],
        ..new_topic("__consumer_offsets", -1, &[])
    };
    let request = CreateTopicsRequest { topics: vec![offsets], ..Default::default() };
    let created = connect(0).await.call(7, &request).await.unwrap().topics.remove(0);
    assert_eq!(created.error_code, ErrorCode::NONE);
    let mut old = create(1, &[1], &[]).await;

    let partitions = vec![CommitPartition { committed_offset: 7, ..Default::default() }];
    let commit = OffsetCommitRequest {
        group_id: "g".into(),
        retention_time_ms: 3_600_000,
        topics: vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }],
        ..Default::default()
    };
    let committed = old.call(2, &commit).await.unwrap();
    assert_eq!(committed.topics[0].partitions[0].error_code, ErrorCode::NONE);
    hold(3, &[1, 2]);
    old.send(2, &commit).await.unwrap();
    sleep(Duration::from_millis(500)).await;
    fleet.cut_power(1).await;

    let mut new = connect(2).await;
    let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
    eventually(async || fetch_offsets(&mut new).await.error_code == loading).await;
    new
}

/// Java's consumer takes COORDINATOR_LOAD_IN_PROGRESS for fatal in a sync and in a heartbeat.
#[test]
fn a_loading_coordinator_answers_each_request_with_a_code_that_clients_recover_from() {
    simulate(&[], async |fleet| {
        let mut new = loading_coordinator(fleet).await;
        let sync = SyncGroupRequest { group_id: "g".into(), ..Default::default() };
        assert_eq!(new.call(3, &sync).await.unwrap().error_code, ErrorCode::REBALANCE_IN_PROGRESS);
        let beat = HeartbeatRequest { group_id: "g".into(), ..Default::default() };
        assert_eq!(new.call(3, &beat).await.unwrap().error_code, ErrorCode::NONE);
    });
}

#[test]
fn a_commit_with_a_retention_does_not_pass_to_a_topic_that_is_created_again_during_a_load() {
    simulate(&[], async |fleet| {
        let mut new = loading_coordinator(fleet).await;
        let delete = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
        assert_eq!(new.call(5, &delete).await.unwrap().responses[0].error_code, ErrorCode::NONE);
        create(1, &[2], &[]).await;
        release(3, &[2]);
        eventually(async || fetch_offsets(&mut new).await.error_code == ErrorCode::NONE).await;
        assert_eq!(fetch_offsets(&mut new).await.topics, []);
    });
}

#[test]
fn an_offset_fetch_that_is_not_authorized_does_not_wait_for_the_quorum() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let settings =
        [("authorizer.class.name", authorizer), ("allow.everyone.if.no.acl.found", "true")];
    simulate(&settings, async |_| {
        let mut client = connect(1).await;
        // With an ACL for another user, the group is no longer open to everyone.
        let (group, literal, all, allow) = (3, 3, 2, 3);
        let acl = Creation {
            resource_type: group,
            resource_name: "g".into(),
            resource_pattern_type: literal,
            principal: "User:other".into(),
            host: "*".into(),
            operation: all,
            permission_type: allow,
        };
        let created = client.call(3, &CreateAclsRequest { creations: vec![acl] }).await.unwrap();
        assert_eq!(created.results[0].error_code, ErrorCode::NONE);
        hold(1, &[0]);
        let fetched = timeout(Duration::from_millis(100), fetch_offsets(&mut client)).await;
        assert_eq!(fetched.unwrap().error_code, ErrorCode::GROUP_AUTHORIZATION_FAILED);
    });
}
