//! ACLs and quotas, as an authenticated client meets them.

use std::collections::BTreeMap;

use futures_util::future::LocalBoxFuture;
use ottla_broker::Node;
use ottla_ids::TopicId;
use ottla_protocol::alter_client_quotas::{AlterClientQuotasRequest, Change, EntityPart, Entry};
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ottla_protocol::create_acls::{CreateAclsRequest, Creation};
use ottla_protocol::describe_log_dirs::DescribeLogDirsRequest;
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::list_groups::ListGroupsRequest;
use ottla_protocol::list_transactions::ListTransactionsRequest;
use ottla_protocol::metadata::MetadataRequest;
use ottla_protocol::offset_commit::OffsetCommitRequest;
use ottla_protocol::schema::{self, Reflect, specimen};
use ottla_protocol::{ErrorCode, Records, Request, encode_response};
use tempfile::TempDir;
use tokio::time::timeout;

use super::authentication::{self, connect_as};
use crate::client::{Client, DEADLINE, FETCH, PRODUCE, batch, fetch_request, produce_request};

const NAME: &str = "classified";
const DENIALS: [ErrorCode; 4] = [
    ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    ErrorCode::GROUP_AUTHORIZATION_FAILED,
    ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
    ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
];
/// They tell what any client must know to get in and find its way.
const OPEN_TO_ALL: [&str; 4] =
    ["ApiVersions", "SaslHandshake", "SaslAuthenticate", "DescribeCluster"];
/// They leave out what a client may not see.
const FILTERED: [&str; 2] = ["ListGroups", "ListTransactions"];

/// A node with a topic, a group and a transactional id of that name, and a super user's client.
async fn start() -> (Node, Client, TopicId, TempDir) {
    let (node, data_dir) = authentication::start(|it| {
        it.set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("super.users", "User:root")
            .set("offsets.topic.num.partitions", "1")
            .set("transaction.state.log.num.partitions", "1")
            .set("quota.window.num", "1")
    })
    .await;
    let mut root = connect_as(&node, "root").await;
    let id = root.describe(NAME, true).await.topic_id;
    for key_type in [0, 1] {
        root.call(3, &FindCoordinatorRequest { key_type, ..specimen(3, NAME, id) }).await.unwrap();
    }
    let commit = OffsetCommitRequest { member_id: "".into(), ..specimen(6, NAME, id) };
    let init = InitProducerIdRequest { transaction_timeout_ms: 1000, ..specimen(2, NAME, id) };
    let loaded = async {
        while !errors(&mut root, 6, &commit).await.is_empty() {}
        while !errors(&mut root, 2, &init).await.is_empty() {}
    };
    timeout(DEADLINE, loaded).await.unwrap();
    (node, root, id, data_dir)
}

async fn errors<R: Request>(client: &mut Client, version: i16, request: &R) -> Vec<ErrorCode> {
    let response = client.call(version, request).await.unwrap();
    encode_response::<R>(0, version, &response)
        .unwrap()
        .errors
        .iter()
        .map(|&(code, _)| code)
        .collect()
}

/// Lets `ann` read a resource.
async fn allow(root: &mut Client, resource_type: i8, name: &'static str) {
    let creation = Creation {
        resource_type,
        resource_name: name.into(),
        principal: "User:ann".into(),
        host: "127.0.0.1".into(),
        operation: 3,
        permission_type: 3,
        ..Default::default()
    };
    assert_eq!(errors(root, 3, &CreateAclsRequest { creations: vec![creation] }).await, []);
}

type Probe = for<'a> fn(&'a mut Client, i16, TopicId) -> LocalBoxFuture<'a, Vec<ErrorCode>>;

struct Probes(BTreeMap<i16, (&'static str, Probe)>);

impl schema::Visitor for Probes {
    fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
        let probe: Probe = |client, version, id| {
            Box::pin(
                async move { errors(client, version, &specimen::<R>(version, NAME, id)).await },
            )
        };
        self.0.insert(R::KEY.0, (R::NAME, probe));
    }
}

#[tokio::test]
async fn every_api_in_the_table_of_handlers_denies_a_user_without_rights() {
    let (node, _, id, _data_dir) = start().await;
    let (mut probes, mut ann) = (Probes(BTreeMap::new()), connect_as(&node, "ann").await);
    schema::visit_all(&mut probes);
    let mut served = Vec::new();
    for api in ann.call(0, &ApiVersionsRequest::default()).await.unwrap().api_keys {
        let (name, probe) = probes.0[&api.api_key];
        if OPEN_TO_ALL.contains(&name) || FILTERED.contains(&name) {
            continue;
        }
        // Earlier ones are only advertised, or have no place for an error and count among the
        // lists.
        let lowest =
            if matches!(name, "Produce" | "DescribeLogDirs") { 3 } else { api.min_version };
        // These have a place for a topic's id, and refuse it before they look at anything.
        for version in
            (lowest..=api.max_version).filter(|it| !(name == "Metadata" && matches!(it, 10 | 11)))
        {
            let codes = probe(&mut ann, version, id).await;
            let is_denied = !codes.is_empty() && codes.iter().all(|code| DENIALS.contains(code));
            served.extend((!is_denied).then(|| format!("{name} v{version} answered {codes:?}")));
        }
    }
    assert!(served.is_empty(), "{served:#?}");
}

#[tokio::test]
async fn lists_leave_out_what_a_user_may_not_see() {
    let (node, root, _, _data_dir) = start().await;
    for (mut client, sees) in [(root, true), (connect_as(&node, "ann").await, false)] {
        let topics = MetadataRequest { topics: None, ..Default::default() };
        let logs = DescribeLogDirsRequest { topics: None };
        let answers = [
            format!("{:?}", client.call(12, &topics).await),
            format!("{:?}", client.call(5, &ListGroupsRequest::default()).await),
            format!("{:?}", client.call(2, &ListTransactionsRequest::default()).await),
            format!("{:?}", client.call(2, &logs).await),
        ];
        assert_eq!(answers.map(|answer| answer.contains(NAME)), [sees; 4]);
    }
    let missing = connect_as(&node, "ann").await.describe("missing", true).await;
    assert_eq!(missing.error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
}

#[tokio::test]
async fn an_acl_applies_at_once_and_lets_no_client_pose_as_a_replica() {
    let (node, mut root, _, _data_dir) = start().await;
    let (mut ann, mut bob) = (connect_as(&node, "ann").await, connect_as(&node, "bob").await);
    root.produce(NAME, 0, batch("a")).await.unwrap();
    allow(&mut root, 2, NAME).await;

    assert_eq!(ann.read_all(NAME, 0).await.unwrap(), ["a"]);
    assert_eq!(ann.produce(NAME, 0, batch("b")).await, Err(DENIALS[0]));
    assert_eq!(bob.read_all(NAME, 0).await, Err(DENIALS[0]));
    let as_replica = FetchRequest { replica_id: 2, ..fetch_request(NAME, 0, 0, 0) };
    assert_eq!(errors(&mut ann, FETCH, &as_replica).await, [DENIALS[0]]);
    assert_eq!(errors(&mut root, FETCH, &as_replica).await, [ErrorCode::NOT_LEADER_OR_FOLLOWER]);
}

#[tokio::test]
async fn a_pattern_matches_a_topic_only_once_its_member_may_see_it() {
    let (node, mut root, id, _data_dir) = start().await;
    allow(&mut root, 3, "g").await;
    let mut ann = connect_as(&node, "ann").await;
    let join = ConsumerGroupHeartbeatRequest {
        group_id: "g".into(),
        member_id: "m".into(),
        rebalance_timeout_ms: 60_000,
        subscribed_topic_regex: Some(".*".into()),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    for expected in [vec![], vec![id]] {
        let share = ann.call(1, &join).await.unwrap().assignment.unwrap().topic_partitions;
        assert_eq!(Vec::from_iter(share.iter().map(|it| it.topic_id)), expected);
        allow(&mut root, 2, NAME).await;
    }
}

#[tokio::test]
async fn a_client_over_its_quota_is_told_so_and_is_not_heard_meanwhile() {
    let (node, mut root, _, _data_dir) = start().await;
    let entity = vec![EntityPart { entity_type: "user".into(), entity_name: Some("root".into()) }];
    let rate = |key: &'static str| Change { key: key.into(), value: 10.0, remove: false };
    let entries =
        vec![Entry { entity, ops: vec![rate("producer_byte_rate"), rate("consumer_byte_rate")] }];
    assert_eq!(
        errors(&mut root, 1, &AlterClientQuotasRequest { entries, validate_only: false }).await,
        []
    );

    let large = produce_request(NAME, 0, -1, batch(&"x".repeat(100_000)));
    assert_eq!(root.call(PRODUCE, &large).await.unwrap().throttle_time_ms, 600_000);
    root.send(PRODUCE, &large).await.unwrap();

    allow(&mut connect_as(&node, "root").await, 2, NAME).await;
    assert_eq!(connect_as(&node, "ann").await.read_all(NAME, 0).await.unwrap().len(), 1);
    for has_records in [true, false] {
        let mut anew = connect_as(&node, "root").await;
        let read = anew.call(FETCH, &fetch_request(NAME, 0, 0, 0)).await.unwrap();
        let records = read.responses[0].partitions[0].records.as_ref();
        assert_eq!(
            (read.throttle_time_ms, records.is_some_and(|it| *it != Records::EMPTY)),
            (600_000, has_records)
        );
    }
}
