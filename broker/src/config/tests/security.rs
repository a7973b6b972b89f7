use std::time::Duration;

use ottla_sasl::{Hash, Mechanism};

use super::{assert_refused, builder, config};
use crate::config::ConfigBuilder;

const CLUSTER: &str = "controller.quorum.voters=1@localhost:1,2@localhost:2";
const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const SASL: &str = "listeners=IN://localhost:1 listener.security.protocol.map=IN:SASL_PLAINTEXT";

/// A listener with TLS, whose key is written into the settings on one line.
fn encrypted(settings: &str) -> ConfigBuilder {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let [key, chain] =
        [made.signing_key.serialize_pem(), made.cert.pem()].map(|it| it.replace('\n', " "));
    builder(&format!("listeners=SSL://localhost:1 {settings}"))
        .set("listener.name.ssl.ssl.keystore.key", key)
        .set("ssl.keystore.certificate.chain", chain)
}

#[test]
fn a_listeners_own_settings_win_and_stay_hidden() {
    let settings = builder(&format!("{SASL} sasl.enabled.mechanisms=GSSAPI"))
        .set("listener.name.in.sasl.enabled.mechanisms", "PLAIN")
        .set(
            "listener.name.in.plain.sasl.jaas.config",
            r#"a.PlainLoginModule required user_ann="hunter2";"#,
        );
    assert!(!format!("{settings:?}").contains("hunter2"));
    let config = settings.build().unwrap();

    let sasl = config.security.listeners[0].sasl.as_ref().unwrap();
    assert_eq!(
        (&sasl.mechanisms[..], sasl.accounts["ann"].expose()),
        (&[Mechanism::Plain][..], "hunter2")
    );
    assert_eq!(config.warnings(), [""; 0]);
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn a_scope_counts_in_any_case_and_for_one_mechanism() {
    let config =
        config(&format!("{SASL} listener.name.IN.SCRAM-SHA-256.connections.max.reauth.ms=7"));
    let sasl = config.security.listeners[0].sasl.as_ref().unwrap();
    let lifetimes = Hash::ALL.map(|hash| sasl.session_lifetime(Mechanism::Scram(hash)));
    assert_eq!(lifetimes, [Some(Duration::from_millis(7)), None]);
}

#[test]
fn a_lone_voter_needs_no_protection_for_replicas() {
    let lone = "controller.quorum.voters=1@localhost:2 inter.broker.listener.name=IN";
    assert_eq!(
        config(&format!("{SASL} {lone}")).security.peers.to_security().protocol().to_string(),
        "PLAINTEXT"
    );
}

#[test]
fn a_nodes_certificate_needs_a_subject() {
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name = rcgen::DistinguishedName::new();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    let settings = builder(&format!("{CLUSTER} listener.security.protocol.map=CONTROLLER:SSL"))
        .set("ssl.keystore.key", key.serialize_pem())
        .set("ssl.keystore.certificate.chain", &certificate)
        .set("ssl.truststore.certificates", &certificate);
    assert_refused(settings.build(), "common name");
}

#[test]
fn no_error_quotes_a_secret() {
    for (settings, key) in [
        (builder(SASL), "listener.name.in.scram-sha-256.sasl.jaas.config"),
        (builder(SASL), "sasl.jaas.config"),
        (encrypted(""), "listener.name.ssl.ssl.keystore.key"),
    ] {
        let message = settings.set(key, "hunter2").build().unwrap_err().to_string();
        assert!(message.contains(key) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn protection_that_cannot_be_given_stops_start_up() {
    encrypted("ssl.enabled.protocols=TLSv1.2,TLSv1 ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,X").build().unwrap();
    encrypted("ssl.cipher.suites=TLS_AES_256_GCM_SHA384").build().unwrap();
    for (settings, expected) in [
        (encrypted("ssl.client.auth=required"), "ssl.truststore.location"),
        (encrypted("ssl.enabled.protocols=TLSv1.1"), "no cipher suite"),
        (encrypted("ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA"), "no cipher suite"),
        (encrypted("ssl.keystore.location=x"), "remove one"),
        (encrypted("listener.name.ssl.principal.builder.class=Mine"), "Java classes"),
        (builder(&format!("{SASL} sasl.enabled.mechanisms=PLAIN,OAUTHBEARER")), "no others"),
        (
            builder(&format!(
                "{SASL} listener.name.in.scram-sha-512.sasl.server.callback.handler.class=Ldap"
            )),
            "Java classes",
        ),
        (builder(&format!("{AUTHORIZER} super.users=ann")), "User:ann"),
        (builder("first.user.name=ann"), "first.user.password.file"),
        (builder(&format!("{CLUSTER} {AUTHORIZER}")), "pose as a node"),
        (builder(&format!("{CLUSTER} security.inter.broker.protocol=SSL")), "add CONTROLLER:SSL"),
        (
            builder(&format!("{CLUSTER} {SASL} inter.broker.listener.name=in")),
            "add CONTROLLER:SASL_PLAINTEXT",
        ),
        (
            builder(&format!("{CLUSTER} listener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT")),
            "give a username",
        ),
    ] {
        assert_refused(settings.build(), expected);
    }
}

#[test]
fn an_open_listener_beyond_loopback_warns() {
    for (settings, is_open) in [
        ("listeners=PLAINTEXT://10.0.0.1:1", true),
        ("controller.quorum.voters=1@10.0.0.1:1", true),
        ("listeners=SASL_PLAINTEXT://10.0.0.1:1", false),
        (CLUSTER, false),
    ] {
        assert_eq!(
            config(settings).warnings().concat().contains("no authentication"),
            is_open,
            "{settings}"
        );
    }
}

#[test]
fn a_memory_limit_lowers_only_what_was_left_alone() {
    let small = config("memory.limit.bytes=536870912 max.partitions.per.node=50000");
    assert_eq!((small.memory_budget_bytes, small.groups.max_group_bytes), (64 << 20, 32 << 20));
    assert_eq!((small.max_partitions, small.connections.affordable), (50_000, 8192));
    let with_tls = encrypted("memory.limit.bytes=536870912").build().unwrap();
    assert_eq!(with_tls.connections.affordable, 1024);
    assert_eq!(config("memory.limit.bytes=68719476736").memory_budget_bytes, 128 << 20);
}
