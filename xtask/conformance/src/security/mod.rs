//! Both brokers from the very same settings, with TLS, SASL and ACLs.
//!
//! Scenarios set things up through the first listener, whose anonymous user is a super user.

pub(crate) mod authentication;
pub(crate) mod authorization;
pub(crate) mod management;

use std::fmt::Debug;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use ottla_harness::wait_for;
use ottla_harness::wire::request::text;
use ottla_harness::wire::{Connection, TIMEOUT, check, error_name};

use crate::run::Run;

pub(crate) const SETTINGS: &[&str] = &[
    "listeners=PLAINTEXT://{clients},CONTROLLER://{peers},LOGIN://{0},SECURE://{1},MUTUAL://{2}",
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT,LOGIN:SASL_PLAINTEXT,SECURE:SASL_SSL,MUTUAL:SSL",
    "controller.listener.names=CONTROLLER",
    "inter.broker.listener.name=PLAINTEXT",
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS;User:node",
    "ssl.keystore.type=PEM",
    "ssl.keystore.location={tls}/node.pem",
    "ssl.truststore.type=PEM",
    "ssl.truststore.location={tls}/ca.pem",
    "listener.name.mutual.ssl.client.auth=required",
    "sasl.enabled.mechanisms=PLAIN",
    "sasl.mechanism.controller.protocol=PLAIN",
    r#"listener.name.controller.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="node" password="pw" user_node="pw";"#,
    r#"listener.name.login.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="pw" user_slow="pw";"#,
    "listener.name.secure.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    r#"listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_app="right";"#,
    "listener.name.secure.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
    "listener.name.secure.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
];

/// The further listeners, in the order of [`SETTINGS`].
#[derive(Clone, Copy)]
enum Listener {
    SaslPlaintext,
    SaslSsl,
    /// SSL, with clients' certificates.
    MutualTls,
}

fn address(run: &mut Run, listener: Listener) -> Result<SocketAddr> {
    run.spare_address(listener as usize)
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

fn plain(user: &str, password: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into())
}

fn connect_as(run: &mut Run, user: &str) -> Result<Connection> {
    let mut connection = Connection::open(address(run, Listener::SaslPlaintext)?)?;
    check(connection.call(1, &handshake("PLAIN"))?.error_code)?;
    check(connection.call(2, &plain(user, "pw"))?.error_code)?;
    Ok(connection)
}

/// `words` are as in `allow read topic`. A name that ends in `..` is a prefix.
fn acl(user: &str, words: &str, name: &str) -> AclCreation {
    let code = |first: i8, known: &str| {
        let place = known.split(' ').position(|word| words.split(' ').any(|it| it == word));
        first + place.expect("each part of an ACL is named") as i8
    };
    let operations = "all read write create delete alter describe cluster-action describe-configs \
                      alter-configs idempotent-write";
    let resource_type = code(2, "topic group cluster transactional-id");
    let name = if resource_type == 4 { "kafka-cluster" } else { name };
    AclCreation::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name.trim_end_matches("..")))
        .with_resource_pattern_type(if name.ends_with("..") { 4 } else { 3 })
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(code(2, operations))
        .with_permission_type(code(2, "deny allow"))
}

/// Finds every ACL of `principal`'s.
fn acls_of(principal: Option<&str>) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(1)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(1)
        .with_principal_filter(principal.map(text))
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1)
}

/// Removes what `found` finds.
fn deletion(found: DescribeAclsRequest) -> DeleteAclsRequest {
    DeleteAclsRequest::default().with_filters(vec![
        DeleteAclsFilter::default()
            .with_resource_type_filter(found.resource_type_filter)
            .with_resource_name_filter(found.resource_name_filter)
            .with_pattern_type_filter(found.pattern_type_filter)
            .with_principal_filter(found.principal_filter)
            .with_host_filter(found.host_filter)
            .with_operation(found.operation)
            .with_permission_type(found.permission_type),
    ])
}

fn acl_count(run: &Run) -> Result<usize> {
    Ok(run.call(3, &acls_of(None))?.resources.iter().map(|it| it.acls.len()).sum())
}

/// Kafka's brokers learn of a change only after it has been acknowledged.
fn await_acl_count(run: &Run, count: usize) -> Result<()> {
    wait_for("the ACLs to change", TIMEOUT, || Ok((acl_count(run)? == count).then_some(())))
}

/// Adds ACLs that are new, and waits until they are in force.
fn add(run: &Run, acls: Vec<AclCreation>) -> Result<()> {
    let count = acl_count(run)? + acls.len();
    let reply = run.call(3, &CreateAclsRequest::default().with_creations(acls))?;
    ensure!(reply.results.iter().all(|it| it.error_code == 0), "an ACL was refused: {reply:?}");
    await_acl_count(run, count)
}

/// The error codes in a response of any API, in order.
fn codes(response: &impl Debug) -> String {
    let text = format!("{response:?}");
    let numbers =
        text.split("error_code: ").skip(1).filter_map(|it| it.split(',').next()?.parse().ok());
    Vec::from_iter(numbers.map(error_name)).join(" ")
}
