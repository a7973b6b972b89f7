//! Nodes that prove themselves to each other, and those who try to pass for one.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ottla_broker::{Cluster, Config, ConfigBuilder, Node};
use ottla_network::tls::{Identity, Pem, Policy, Roots};
use ottla_network::{Host, Stream};
use ottla_sasl::Hash;
use ottla_sasl::scram::ScramClient;
use rcgen::{CertificateParams, DnType, KeyPair};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use crate::client::{Client, DEADLINE, batch};

const JAAS: &str = "ScramLoginModule required username=node password=pw user_app=pw user_root=pw;";

/// `NAME.pem` for each of them, with its key, and `all.pem`, which trusts them all.
fn certificates(names: &[&str]) -> TempDir {
    let (data_dir, mut all) = (TempDir::new().unwrap(), String::new());
    for name in names {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, *name);
        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap().pem();
        fs::write(data_dir.path().join(format!("{name}.pem")), key.serialize_pem() + &certificate)
            .unwrap();
        all += &certificate;
    }
    fs::write(data_dir.path().join("all.pem"), all).unwrap();
    data_dir
}

fn protected(protocol: &str, data_dir: &Path) -> [(&'static str, String); 5] {
    let file = |name| data_dir.join(name).display().to_string();
    [
        ("listener.security.protocol.map", format!("CONTROLLER:{protocol}")),
        ("ssl.keystore.location", file("node.pem")),
        ("ssl.truststore.location", file("all.pem")),
        ("sasl.jaas.config", JAAS.to_owned()),
        ("super.users", "User:root;User:CN=root".to_owned()),
    ]
}

/// The only voter of a cluster, and the port for its peers.
async fn voter(protocol: &str, data_dir: &Path) -> (Node, u16) {
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).and_then(|()| reserved.bind(([127, 0, 0, 1], 0).into())).unwrap();
    let port = reserved.local_addr().unwrap().port();
    let settings = Config::builder().listen("127.0.0.1:0").peers(&format!("1@127.0.0.1:{port}"));
    let set = |settings: ConfigBuilder, (key, value)| settings.set(key, value);
    let settings = protected(protocol, data_dir).into_iter().fold(settings, set);
    (Node::start(settings.data_dir(data_dir.join("data")).build().unwrap()).await.unwrap(), port)
}

async fn send_preface(port: u16, has_tls: bool, has_sasl: bool) -> Stream {
    let mut stream = Host::real().connect("127.0.0.1", port).await.unwrap();
    stream.write_all(b"\0\0\0\x08OTPR\x02\x04").await.unwrap();
    stream.write_all(&[has_tls.into(), has_sasl.into()]).await.unwrap();
    stream
}

async fn ask(stream: &mut Stream, message: &[u8]) -> Option<Vec<u8>> {
    stream.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await.ok()?;
    let mut answer = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut answer).await.ok().map(|_| answer)
}

/// Whether node 1 says what it is, as it does to any node.
async fn is_greeted(mut stream: Stream) -> bool {
    ask(&mut stream, b"OTPR\x02\x02\0\0\x01\x01").await.is_some()
}

async fn with_certificate(port: u16, own: &Path, trusted: &Path) -> Option<Stream> {
    let [own, trusted] = [own, trusted].map(|path| Pem::read(path).unwrap());
    let identity = Identity::new(&own, &own, None).unwrap();
    let tls = Policy::default().client(&Roots::new(&trusted).unwrap(), Some(&identity)).unwrap();
    tls.connect(send_preface(port, true, false).await, "127.0.0.1").await.ok()
}

#[tokio::test]
async fn records_are_replicated_under_each_protocol() {
    let data_dir = certificates(&["node"]);
    for protocol in ["SSL", "SASL_PLAINTEXT", "SASL_SSL"] {
        let settings = protected(protocol, data_dir.path()).into_iter();
        let builder =
            settings.fold(Cluster::builder().nodes(3), |it, (key, value)| it.set(key, value));
        let cluster = builder.start().await.unwrap();
        let connect = async |node| {
            Client::new(TcpStream::connect(cluster.address(node).unwrap()).await.unwrap())
        };
        connect(1).await.create("t", 1, &[("min.insync.replicas", "3")]).await.unwrap();

        let mut client = connect(cluster.leader("t", 0).await.unwrap()).await;
        assert_eq!(client.produce("t", 0, batch(&"x".repeat(900_000))).await, Ok(0), "{protocol}");
    }
}

#[tokio::test]
async fn a_clients_certificate_does_not_make_it_a_node() {
    let (data_dir, elsewhere) = (certificates(&["node", "root", "app"]), certificates(&["node"]));
    let (_node, port) = voter("SSL", data_dir.path()).await;
    for (from, name, is_node) in [
        (&data_dir, "node", true),
        (&data_dir, "root", true),
        (&data_dir, "app", false),
        (&elsewhere, "node", false),
    ] {
        let stream = with_certificate(
            port,
            &from.path().join(format!("{name}.pem")),
            &data_dir.path().join("all.pem"),
        )
        .await;
        assert_eq!(is_greeted(stream.unwrap()).await, is_node, "{name}");
    }
    assert!(!is_greeted(send_preface(port, false, false).await).await);
}

#[tokio::test]
async fn a_clients_password_does_not_make_it_a_node() {
    let data_dir = certificates(&[]);
    let (_node, port) = voter("SASL_PLAINTEXT", data_dir.path()).await;
    for (user, password, is_node) in
        [("node", "pw", true), ("root", "pw", true), ("app", "pw", false), ("node", "guess", false)]
    {
        let mut stream = send_preface(port, false, true).await;
        let (opening, claim) = ScramClient::new(Hash::Sha256, user, &password.into(), [0; 24]);
        let (_, proof) = opening.answer(&ask(&mut stream, &claim).await.unwrap()).unwrap();
        ask(&mut stream, &proof).await.unwrap();
        assert_eq!(is_greeted(stream).await, is_node, "{user} {password}");
    }
}

#[tokio::test]
async fn new_certificates_are_taken_up_without_a_restart() {
    let (data_dir, newer) = (certificates(&["node"]), certificates(&["node"]));
    let (_node, port) = voter("SSL", data_dir.path()).await;
    let [own, trusted] = ["node.pem", "all.pem"].map(|name| newer.path().join(name));
    assert!(with_certificate(port, &own, &trusted).await.is_none());

    for name in ["node.pem", "all.pem"] {
        fs::copy(newer.path().join(name), data_dir.path().join(name)).unwrap();
    }
    let taken_up = async {
        loop {
            if let Some(stream) = with_certificate(port, &own, &trusted).await
                && is_greeted(stream).await
            {
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(DEADLINE, taken_up).await.unwrap();
}
