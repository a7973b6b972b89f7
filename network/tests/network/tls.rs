//! Encrypted connections carry the same frames, and only between ends that trust each other.

use std::io::{self, Write};
use std::time::Duration;

use ottla_network::ServerOptions;
use ottla_network::tls::{self, ClientAuth, Identity, Pem, Policy, Roots};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, SanType,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::toy::{Client, DEADLINE, Fixture};

/// A self-signed certificate for `name`.
fn party(name: &str) -> (Identity, Roots) {
    let (mut params, key) =
        (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    let pem =
        Pem::parse((params.self_signed(&key).unwrap().pem() + &key.serialize_pem()).as_bytes())
            .unwrap();
    (Identity::new(&pem, &pem, None).unwrap(), Roots::new(&pem).unwrap())
}

async fn dial(toy: &Fixture, client: &tls::Client, name: &str) -> io::Result<Client> {
    client.connect(toy.connect().await.0, name).await.map(Client)
}

async fn start(policy: &Policy, clients: ClientAuth) -> (Fixture, tls::Server, Roots) {
    let (identity, roots) = party("server");
    let server = policy.server(&identity, clients).unwrap();
    (Fixture::start_with(ServerOptions::default(), Some(server.clone())).await, server, roots)
}

#[tokio::test]
async fn pipelined_frames_and_file_regions_arrive_whole() {
    let file = Vec::from_iter((0..8_000_000_u32).map(|n| (n % 251) as u8));
    for policy in [Policy::default(), Policy::default().versions(&["TLSv1.2"])] {
        let (toy, _, roots) = start(&policy, ClientAuth::None).await;
        (&*toy.file).write_all(&file).unwrap();
        let mut client = dial(&toy, &policy.client(&roots, None).unwrap(), "server").await.unwrap();

        let echoes = [1, 16_380, 70_000, 3].map(|len| vec![b'e'; len]);
        client
            .send(echoes.iter().chain([&b"f 1 7999999".to_vec(), &b"F 1 7999999".to_vec()]))
            .await;
        for echo in echoes {
            assert!(client.receive().await.unwrap() == echo);
        }
        for _ in ["from the file", "from memory"] {
            assert!(client.receive().await.unwrap() == [b"|", &file[1..], b"|"].concat());
        }
    }
}

#[tokio::test]
async fn a_client_trusts_only_its_roots_and_the_name_that_it_dialled() {
    let (toy, server, roots) = start(&Policy::default(), ClientAuth::None).await;
    let (newer, newer_roots) = party("server");
    let client = |roots, checks_name| {
        Policy::default().checks_name(checks_name).client(roots, None).unwrap()
    };
    assert!(dial(&toy, &client(&roots, true), "other").await.is_err());
    assert!(dial(&toy, &client(&newer_roots, false), "other").await.is_err());
    let mut open = dial(&toy, &client(&roots, false), "other").await.unwrap();

    server.replace(&Policy::default().server(&newer, ClientAuth::None).unwrap());
    assert!(dial(&toy, &client(&roots, true), "server").await.is_err());
    dial(&toy, &client(&newer_roots, true), "server").await.unwrap().ping().await;
    open.ping().await;
}

#[tokio::test]
async fn a_handler_learns_only_of_a_certificate_that_is_trusted() {
    let ((ann, trusted), (impostor, _)) = (party("ann"), party("ann"));
    for (clients, anonymous) in
        [(ClientAuth::Required(trusted.clone()), None), (ClientAuth::Requested(trusted), Some(""))]
    {
        let (toy, _, roots) = start(&Policy::default(), clients).await;
        for (identity, expected) in
            [(Some(&ann), Some("CN=ann")), (Some(&impostor), None), (None, anonymous)]
        {
            let tls = Policy::default().client(&roots, identity).unwrap();
            let mut client = dial(&toy, &tls, "server").await.unwrap();
            let _may_be_closed =
                tokio::io::AsyncWriteExt::write_all(&mut client.0, b"\0\0\0\x01w").await;
            assert_eq!(client.receive().await.as_deref(), expected.map(str::as_bytes));
        }
    }
}

#[tokio::test]
async fn a_handshake_that_never_begins_is_given_up_on() {
    let server = Policy::default().server(&party("server").0, ClientAuth::None).unwrap();
    let options = ServerOptions::default().probation(100, Duration::from_millis(100));
    assert_eq!(
        Fixture::start_with(options, Some(server)).await.connect().await.receive().await,
        None
    );
}

#[tokio::test]
async fn a_stalled_handshake_gives_its_place_to_one_who_waits() {
    let (identity, roots) = party("server");
    let server = Policy::default().server(&identity, ClientAuth::None).unwrap();
    let options = ServerOptions::default().max_connections(1).probation(100, 2 * DEADLINE);
    let toy = Fixture::start_with(options, Some(server)).await;
    let (_stalled, client) = (toy.connect().await, Policy::default().client(&roots, None).unwrap());
    let dialled = tokio::time::timeout(DEADLINE, dial(&toy, &client, "server")).await;
    dialled.unwrap().unwrap().ping().await;
}

/// A certificate as plain `openssl req -x509` makes it: self-signed, a CA's, and with no
/// subjectAltName.
fn as_by_openssl(name: &str, edit: impl FnOnce(&mut CertificateParams)) -> (Identity, Roots) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    edit(&mut params);
    let text = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
    let pem = Pem::parse(text.as_bytes()).unwrap();
    (Identity::new(&pem, &pem, None).unwrap(), Roots::new(&pem).unwrap())
}

/// Whether a request gets its reply, when each end shows an identity and trusts some roots.
async fn meet(server: (&Identity, &Roots), client: (&Identity, &Roots), name: &str) -> bool {
    let accepting = Policy::default().server(server.0, ClientAuth::Required(server.1.clone()));
    let toy = Fixture::start_with(ServerOptions::default(), Some(accepting.unwrap())).await;
    let dialling = Policy::default().client(client.1, Some(client.0)).unwrap();
    let Ok(Client(mut stream)) = dial(&toy, &dialling, name).await else { return false };
    let exchange = async {
        stream.write_all(b"\0\0\0\x01e").await?;
        stream.flush().await?;
        stream.read_u32().await
    };
    tokio::time::timeout(DEADLINE, exchange).await.unwrap().is_ok()
}

#[tokio::test]
async fn a_self_signed_ca_certificate_that_is_trusted_as_it_is_serves_both_ends() {
    let (plain, roots) = as_by_openssl("Node.example", |_| {});
    assert!(meet((&plain, &roots), (&plain, &roots), "node.example").await);

    let (named, roots) = as_by_openssl("any", |params| {
        params.subject_alt_names = vec![SanType::IpAddress([127, 0, 0, 1].into())];
    });
    assert!(meet((&named, &roots), (&named, &roots), "127.0.0.1").await);
}

#[tokio::test]
async fn a_certificate_that_is_trusted_as_it_is_still_needs_its_name_dates_and_purpose() {
    let (good, good_roots) = as_by_openssl("node", |_| {});
    assert!(!meet((&good, &good_roots), (&good, &good_roots), "other").await);
    let (named, roots) = as_by_openssl("node", |params| {
        params.subject_alt_names = vec![SanType::DnsName("other".try_into().unwrap())];
    });
    assert!(!meet((&named, &good_roots), (&good, &roots), "node").await);

    let flaws: [fn(&mut CertificateParams); 3] = [
        |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1),
        |params| params.not_before = rcgen::date_time_ymd(4000, 1, 1),
        |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning],
    ];
    for flaw in flaws {
        let (flawed, roots) = as_by_openssl("node", flaw);
        assert!(!meet((&flawed, &good_roots), (&good, &roots), "node").await);
        assert!(!meet((&good, &roots), (&flawed, &good_roots), "node").await);
    }

    let (namesake, _) = as_by_openssl("node", |_| {});
    assert!(!meet((&namesake, &good_roots), (&good, &good_roots), "node").await);
    assert!(!meet((&good, &good_roots), (&namesake, &good_roots), "node").await);
}
