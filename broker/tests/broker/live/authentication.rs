//! What a connection may do before it has authenticated, and after its SASL session has expired.

use bytes::Bytes;
use ottla_broker::{ConfigBuilder, Node};
use ottla_protocol::ErrorCode;
use ottla_protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, Deletion, Upsertion,
};
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::describe_configs::{DescribeConfigsRequest, Resource};
use ottla_protocol::metadata::MetadataRequest;
use ottla_protocol::sasl_authenticate::SaslAuthenticateRequest;
use ottla_protocol::sasl_handshake::SaslHandshakeRequest;
use ottla_sasl::scram::ScramClient;
use ottla_sasl::{Hash, Secret};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use super::{connect, settings};
use crate::client::Client;

/// A node at which `root`, `ann` and `bob` log in with the password `pw-NAME`.
pub(super) async fn start(more: impl FnOnce(ConfigBuilder) -> ConfigBuilder) -> (Node, TempDir) {
    let data_dir = TempDir::new().unwrap();
    let settings = settings(&[data_dir.path()])
        .set("listeners", "SASL_PLAINTEXT://127.0.0.1:0")
        .set("sasl.enabled.mechanisms", "PLAIN")
        .set("connection.failed.authentication.delay.ms", "0")
        .set(
            "sasl.jaas.config",
            "PlainLoginModule required user_root=pw-root user_ann=pw-ann user_bob=pw-bob;",
        );
    (Node::start(more(settings).build().unwrap()).await.unwrap(), data_dir)
}

pub(super) async fn connect_as(node: &Node, user: &str) -> Client {
    let mut client = connect(node).await;
    assert_eq!(log_in(&mut client, user, &format!("pw-{user}")).await, ErrorCode::NONE);
    client
}

async fn log_in(client: &mut Client, user: &str, password: &str) -> ErrorCode {
    client.call(1, &SaslHandshakeRequest { mechanism: "PLAIN".into() }).await.unwrap();
    let auth_bytes = Bytes::from(format!("\0{user}\0{password}"));
    client.call(2, &SaslAuthenticateRequest { auth_bytes }).await.unwrap().error_code
}

async fn is_served(client: &mut Client) -> bool {
    client.call(12, &MetadataRequest::default()).await.is_ok()
}

#[tokio::test]
async fn nothing_but_the_handshakes_is_served_before_authentication() {
    let (node, _data_dir) = start(|it| it).await;
    let mut stranger = connect(&node).await;
    stranger.call(0, &ApiVersionsRequest::default()).await.unwrap();
    assert!(!is_served(&mut stranger).await);

    let mut halfway = connect(&node).await;
    halfway.call(1, &SaslHandshakeRequest { mechanism: "PLAIN".into() }).await.unwrap();
    assert!(!is_served(&mut halfway).await);

    for (user, password) in [("ann", "pw-bob"), ("nobody", "pw-ann"), ("nobody", "")] {
        let mut guesser = connect(&node).await;
        assert_eq!(
            log_in(&mut guesser, user, password).await,
            ErrorCode::SASL_AUTHENTICATION_FAILED
        );
        assert!(!is_served(&mut guesser).await);
    }
    assert!(is_served(&mut connect_as(&node, "ann").await).await);
}

#[tokio::test]
async fn an_unauthenticated_client_gets_small_frames() {
    let (node, _data_dir) = start(|it| it.set("connections.max.login.ms", "3600000")).await;
    let mut stranger = connect(&node).await;
    stranger.socket.write_i32(20_000).await.unwrap();
    assert!(stranger.receive::<MetadataRequest>(12).await.is_err());

    let mut ann = connect_as(&node, "ann").await;
    assert_eq!(
        ann.describe(&"x".repeat(20_000), false).await.error_code,
        ErrorCode::INVALID_TOPIC_EXCEPTION
    );
}

#[tokio::test]
async fn an_unauthenticated_client_gets_little_time_however_busy() {
    let (node, _data_dir) = start(|it| it.set("connections.max.login.ms", "200")).await;
    assert!(connect(&node).await.receive::<MetadataRequest>(12).await.is_err());
    let mut chatty = connect(&node).await;
    let chat = async { while chatty.call(0, &ApiVersionsRequest::default()).await.is_ok() {} };
    tokio::time::timeout(crate::client::DEADLINE, chat).await.unwrap();
}

#[tokio::test]
async fn a_sasl_session_expires_and_is_renewed_only_by_the_same_user() {
    let (node, _data_dir) = start(|it| it.set("connections.max.reauth.ms", "200")).await;
    let mut client = connect_as(&node, "ann").await;
    assert_eq!(log_in(&mut client, "ann", "pw-ann").await, ErrorCode::NONE);
    assert_eq!(log_in(&mut client, "root", "pw-root").await, ErrorCode::SASL_AUTHENTICATION_FAILED);

    let mut client = connect_as(&node, "ann").await;
    let run_out = async { while is_served(&mut client).await {} };
    tokio::time::timeout(crate::client::DEADLINE, run_out).await.unwrap();
}

#[tokio::test]
async fn a_user_who_is_deleted_in_the_middle_of_authentication_stays_out() {
    let (node, _data_dir) =
        start(|it| it.set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256")).await;
    let (mut root, password) = (connect_as(&node, "root").await, Secret::from("pw".to_owned()));
    let upsertions = vec![Upsertion {
        name: "cy".into(),
        mechanism: 1,
        iterations: 4096,
        salt: "salt".into(),
        salted_password: Hash::Sha256.salt(&password, b"salt", 4096).into(),
    }];
    root.call(0, &AlterUserScramCredentialsRequest { upsertions, deletions: vec![] })
        .await
        .unwrap();

    let deletion = Deletion { name: "cy".into(), mechanism: 1 };
    for (deletions, expected) in
        [(vec![], ErrorCode::NONE), (vec![deletion], ErrorCode::SASL_AUTHENTICATION_FAILED)]
    {
        let mut cy = connect(&node).await;
        cy.call(1, &SaslHandshakeRequest { mechanism: "SCRAM-SHA-256".into() }).await.unwrap();
        let (opening, first) = ScramClient::new(Hash::Sha256, "cy", &password, [7; 24]);
        let challenge =
            cy.call(2, &SaslAuthenticateRequest { auth_bytes: first.into() }).await.unwrap();
        root.call(0, &AlterUserScramCredentialsRequest { upsertions: vec![], deletions })
            .await
            .unwrap();
        let auth_bytes = opening.answer(&challenge.auth_bytes).unwrap().1.into();
        assert_eq!(
            cy.call(2, &SaslAuthenticateRequest { auth_bytes }).await.unwrap().error_code,
            expected
        );
    }
}

#[tokio::test]
async fn describing_the_node_gives_no_secret_away() {
    let (node, _data_dir) = start(|it| it).await;
    let resources =
        vec![Resource { resource_type: 4, resource_name: "1".into(), configuration_keys: None }];
    let request =
        DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    let reply = connect_as(&node, "root").await.call(4, &request).await.unwrap();
    let jaas = reply.results[0].configs.iter().find(|it| it.name == "sasl.jaas.config").unwrap();
    assert!(jaas.is_sensitive && jaas.value.is_none() && !format!("{reply:?}").contains("pw-"));
}
