//! TLS and SASL, against a node of this workspace.

use std::time::{Duration, Instant};

use ottla_broker::Cluster;
use ottla_client::{Client, ClientBuilder, ErrorKind, Record, Sasl, Tls};

/// A node that wants TLS and SASL, whose first user is `root`, and its certificate.
async fn start() -> (Cluster, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "pw\n").unwrap();
    let cluster = Cluster::builder()
        .set("listeners", "SASL_SSL://127.0.0.1:0")
        .set("ssl.keystore.key", made.signing_key.serialize_pem() + &made.cert.pem())
        .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
        .set("connections.max.reauth.ms", "1000")
        .set("first.user.name", "root")
        .set("first.user.password.file", password.path().to_str().unwrap());
    (cluster.start().await.unwrap(), made.cert.pem())
}

fn builder((cluster, certificate): &(Cluster, String)) -> ClientBuilder {
    Client::builder(cluster.bootstrap()).tls(Tls::ca_pem(certificate))
}

async fn refusal(builder: ClientBuilder) -> String {
    format!("{:?}", builder.connect().await.unwrap_err())
}

#[tokio::test]
async fn a_user_gets_in_by_each_mechanism_from_creation_until_deletion() {
    let node = start().await;
    let admin =
        builder(&node).sasl(Sasl::scram_sha512("root", "pw")).connect().await.unwrap().admin();
    admin.set_password("ann, é", "hunter2").await.unwrap();
    node.0.restart(1).await.unwrap();
    for mechanism in [Sasl::plain, Sasl::scram_sha256, Sasl::scram_sha512] {
        let right = builder(&node).sasl(mechanism("ann, é", "hunter2"));
        assert!(
            !format!("{right:?}{:?}", right.clone().connect().await.unwrap()).contains("hunter2")
        );
        let said = refusal(builder(&node).sasl(mechanism("ann, é", "hunter3"))).await;
        assert!(said.starts_with("Authentication") && !said.contains("hunter"), "{said}");
    }
    admin.delete_user("ann, é").await.unwrap();
    assert!(
        refusal(builder(&node).sasl(Sasl::plain("ann, é", "hunter2"))).await.contains("is wrong")
    );
    assert_eq!(admin.delete_user("ann, é").await.unwrap_err().kind(), ErrorKind::UnknownUser);
}

#[tokio::test]
async fn a_client_that_is_set_up_wrongly_is_told_what_is_missing() {
    let (node, other) = (start().await, start().await);
    let sasl = || Sasl::plain("root", "pw");
    for (builder, expected) in [
        (Client::builder(node.0.bootstrap()).sasl(sasl()), "speaks TLS"),
        (builder(&node).tls(Tls::ca_pem(&other.1)).sasl(sasl()), "TLS with"),
        (builder(&node).connect_timeout(Duration::from_secs(3)), "may want SASL authentication"),
        (builder(&node).set("security.protocol", "plaintext"), "leaves out"),
        (builder(&node).set("sasl.username", "root"), "SASL authentication takes"),
        (builder(&node).tls(Tls::ca_file("/no/such.pem")), "/no/such.pem"),
    ] {
        let said = refusal(builder).await;
        assert!(said.contains(expected), "{said}");
    }
}

#[tokio::test]
async fn records_flow_across_reauthentication() {
    let node = start().await;
    let client = builder(&node).sasl(Sasl::scram_sha256("root", "pw")).connect().await.unwrap();
    let producer = client.producer().set("enable.idempotence", "false").build().await.unwrap();
    let (start, value, mut sent) = (Instant::now(), vec![7; 200_000], 0);
    while start.elapsed() < Duration::from_millis(2500) {
        assert_eq!(
            producer.send(Record::new("t").value(&value[..])).await.unwrap().offset(),
            Some(sent)
        );
        sent += 1;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let mut reader = client.reader("t").build().await.unwrap();
    for _ in 0..sent {
        assert!(reader.recv().await.unwrap().unwrap().value() == Some(&value[..]));
    }
}

#[tokio::test]
async fn authorities_are_read_from_a_directory() {
    let (node, other) = (start().await, start().await);
    let directory = tempfile::tempdir().unwrap();
    let trusting = || {
        let builder = Client::builder(node.0.bootstrap()).sasl(Sasl::plain("root", "pw"));
        builder.set("ssl.ca.location", directory.path().to_str().unwrap())
    };
    std::fs::write(directory.path().join("README"), "no certificate").unwrap();
    let said = refusal(trusting()).await;
    assert!(said.contains("no certificate in this directory"), "{said}");
    std::fs::write(directory.path().join("other.pem"), &other.1).unwrap();
    assert!(refusal(trusting()).await.contains("TLS with"));

    std::fs::write(directory.path().join("1a2b3c4d.0"), &node.1).unwrap();

    trusting().connect().await.unwrap();
}
