//! The cluster's users: deleting one, and what an authentication gives away about who exists.

use std::path::Path;

use ottla_broker::{ConfigBuilder, Node};
use ottla_protocol::ErrorCode;
use ottla_protocol::alter_configs::{self, AlterConfigsRequest};
use ottla_protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, Deletion, Upsertion,
};
use ottla_protocol::describe_configs::{self, DescribeConfigsRequest};
use ottla_protocol::metadata::MetadataRequest;
use ottla_protocol::sasl_authenticate::SaslAuthenticateRequest;
use ottla_protocol::sasl_handshake::SaslHandshakeRequest;
use ottla_sasl::scram::ScramClient;
use ottla_sasl::{Hash, Secret};
use tempfile::TempDir;

use super::{connect, settings};
use crate::client::{Client, FETCH, fetch_request};

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// For a node whose first user is `root`, with `password`.
fn locked(data_dir: &Path, password: &str) -> ConfigBuilder {
    let file = data_dir.join("password");
    std::fs::write(&file, password).unwrap();
    settings(&[&data_dir.join("data")])
        .set("listeners", "SASL_PLAINTEXT://127.0.0.1:0")
        .set("connection.failed.authentication.delay.ms", "0")
        .set("first.user.name", "root")
        .set("first.user.password.file", file.to_str().unwrap())
}

async fn start(settings: ConfigBuilder) -> Node {
    Node::start(settings.build().unwrap()).await.unwrap()
}

/// The connection, and the server's first message.
async fn begin(node: &Node, first: Vec<u8>) -> (Client, bytes::Bytes) {
    let mut client = connect(node).await;
    client.call(1, &SaslHandshakeRequest { mechanism: "SCRAM-SHA-256".into() }).await.unwrap();
    let reply = client.call(2, &SaslAuthenticateRequest { auth_bytes: first.into() }).await;
    (client, reply.unwrap().auth_bytes)
}

async fn log_in(node: &Node, user: &str, password: &str) -> Option<Client> {
    let (opening, first) = ScramClient::new(Hash::Sha256, user, &password.into(), [7; 24]);
    let (mut client, challenge) = begin(node, first).await;
    let auth_bytes = opening.answer(&challenge).unwrap().1.into();
    let reply = client.call(2, &SaslAuthenticateRequest { auth_bytes }).await.unwrap();
    (reply.error_code == ErrorCode::NONE).then_some(client)
}

/// The salt in base 64 and the iterations that a stranger is told for `user`.
async fn challenge(node: &Node, user: &str) -> (String, String) {
    let (_, message) = begin(node, format!("n,,n={user},r=nonce").into()).await;
    let (_, rest) = str::from_utf8(&message).unwrap().split_once(",s=").unwrap();
    let (salt, iterations) = rest.split_once(",i=").unwrap();
    (salt.to_owned(), iterations.to_owned())
}

/// Gives `user` the password `pw`, with a salt as librdkafka makes it.
async fn set(admin: &mut Client, user: &'static str, iterations: u32) {
    let salt = vec![200; 64];
    let upsertions = vec![Upsertion {
        name: user.into(),
        mechanism: 1,
        iterations: iterations as i32,
        salted_password: Hash::Sha256.salt(&Secret::from("pw"), &salt, iterations).into(),
        salt: salt.into(),
    }];
    let request = AlterUserScramCredentialsRequest { upsertions, deletions: vec![] };
    assert_eq!(admin.call(0, &request).await.unwrap().results[0].error_code, ErrorCode::NONE);
}

async fn delete(admin: &mut Client, user: &'static str) -> ErrorCode {
    let deletions = vec![Deletion { name: user.into(), mechanism: 1 }];
    let request = AlterUserScramCredentialsRequest { upsertions: vec![], deletions };
    admin.call(0, &request).await.unwrap().results[0].error_code
}

/// Two nodes of one cluster, of which only the first votes.
async fn pair(data_dirs: &[TempDir; 2]) -> [Node; 2] {
    let reserved = data_dirs.each_ref().map(|_| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        socket
    });
    let address = |index: usize| reserved[index].local_addr().unwrap().to_string();
    let node = |index: usize| {
        let settings = locked(data_dirs[index].path(), "pw").node_id(index as i32 + 1);
        start(settings.peers(&format!("1@{}", address(0))).cluster_listen(&address(index)))
    };
    [node(0).await, node(1).await]
}

#[tokio::test]
async fn deleting_a_user_closes_their_connections_on_every_node() {
    let data_dirs = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let [first, second] = pair(&data_dirs).await;
    let mut root = log_in(&second, "root", "pw").await.unwrap();
    root.create("t", 2, &[]).await.unwrap();
    set(&mut root, "ann", 4096).await;
    let mut parked = log_in(&second, "ann", "pw").await.unwrap();
    // A new password ends no session, so that passwords can be changed under load.
    set(&mut root, "ann", 8192).await;
    let led_here = parked.describe("t", false).await.partitions;
    let index = led_here.iter().find(|it| it.leader_id == 2).unwrap().partition_index;
    parked.send(FETCH, &fetch_request("t", index, 0, i32::MAX)).await.unwrap();
    let mut other_root = log_in(&first, "root", "pw").await.unwrap();
    set(&mut other_root, "ann", 4096).await;
    let mut idle = log_in(&first, "ann", "pw").await.unwrap();

    assert_eq!(delete(&mut other_root, "ann").await, ErrorCode::NONE);

    for client in [&mut parked, &mut idle] {
        let end = tokio::io::AsyncReadExt::read_u8(&mut client.socket);
        let end = tokio::time::timeout(crate::client::DEADLINE, end).await;
        assert!(end.expect("the connection stays open").is_err());
    }
    root.call(12, &MetadataRequest::default()).await.unwrap();
}

#[tokio::test]
async fn the_last_super_user_cannot_be_deleted() {
    for (authorizer, stand_in) in [(AUTHORIZER, "second"), ("", "ann")] {
        let data_dir = TempDir::new().unwrap();
        let settings = locked(data_dir.path(), "pw").set("authorizer.class.name", authorizer);
        let node = start(settings.set("super.users", "User:root;User:second")).await;
        let mut root = log_in(&node, "root", "pw").await.unwrap();
        if !authorizer.is_empty() {
            set(&mut root, "ann", 4096).await;
        }
        assert_eq!(delete(&mut root, "root").await, ErrorCode::INVALID_REQUEST);
        assert!(log_in(&node, "root", "pw").await.is_some());

        set(&mut root, stand_in, 4096).await;
        assert_eq!(delete(&mut root, "root").await, ErrorCode::NONE);
        assert!(log_in(&node, "root", "pw").await.is_none());
    }
}

#[tokio::test]
async fn whoever_can_restart_a_node_gets_back_in_but_only_by_asking_for_it() {
    let data_dir = TempDir::new().unwrap();
    for (password, reset, valid) in [
        ("lost", "false", "lost"),
        ("new", "false", "lost"),
        ("new", "true", "new"),
        ("other", "false", "new"),
    ] {
        let node = start(locked(data_dir.path(), password).set("first.user.reset", reset)).await;
        for tried in ["lost", "new", "other"] {
            assert_eq!(log_in(&node, "root", tried).await.is_some(), tried == valid, "{tried}");
        }
        node.stop().await.unwrap();
    }
}

#[tokio::test]
async fn an_unknown_user_is_challenged_like_the_real_ones() {
    let data_dir = TempDir::new().unwrap();
    let node = start(locked(data_dir.path(), "pw")).await;
    set(&mut log_in(&node, "root", "pw").await.unwrap(), "ann", 8192).await;
    let mut looks = [Vec::new(), Vec::new()];
    let strangers = Vec::from_iter((0..40).map(|number| format!("stranger{number}")));
    for (looks, users) in looks.iter_mut().zip([vec!["root".into(), "ann".into()], strangers]) {
        for user in users {
            let (salt, iterations) = challenge(&node, &user).await;
            looks.push((salt.len(), iterations));
        }
        looks.sort_unstable();
        looks.dedup();
    }
    assert_eq!(looks[0], looks[1]);
}

#[tokio::test]
async fn a_decoy_is_the_same_on_every_node_and_after_a_restart_and_its_key_is_out_of_reach() {
    let data_dirs = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let [first, second] = pair(&data_dirs).await;
    let decoy = challenge(&first, "nobody").await;
    assert_eq!(challenge(&second, "nobody").await, decoy);
    drop((first, second));

    let data_dir = TempDir::new().unwrap();
    let node = start(locked(data_dir.path(), "pw")).await;
    let before = challenge(&node, "nobody").await;
    assert_ne!(before, decoy);
    let mut root = log_in(&node, "root", "pw").await.unwrap();
    let all = describe_configs::Resource {
        resource_type: 4,
        configuration_keys: None,
        ..Default::default()
    };
    let describe = DescribeConfigsRequest { resources: vec![all], ..Default::default() };
    assert_eq!(root.call(4, &describe).await.unwrap().results[0].configs.len(), 0);
    let resources = vec![alter_configs::Resource { resource_type: 4, ..Default::default() }];
    let clear = AlterConfigsRequest { resources, validate_only: false };
    assert_eq!(root.call(2, &clear).await.unwrap().responses[0].error_code, ErrorCode::NONE);
    node.stop().await.unwrap();
    assert_eq!(challenge(&start(locked(data_dir.path(), "pw")).await, "nobody").await, before);
}
