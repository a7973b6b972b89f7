//! Encrypted connections carry the same frames, and only between those who believe each other.

use std::io::{self, Write};
use std::time::Duration;

use ottla_network::ServerOptions;
use ottla_network::tls::{self, ClientAuth, Identity, Pem, Policy, Roots};
use rcgen::{CertificateParams, DnType, KeyPair};

use crate::toy::{Client, DEADLINE, Fixture};

/// A certificate for `name` that vouches for itself.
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
        client.send(echoes.iter().chain([&b"f 1 7999999".to_vec()])).await;
        for echo in echoes {
            assert!(client.receive().await.unwrap() == echo);
        }
        assert!(client.receive().await.unwrap() == [b"|", &file[1..], b"|"].concat());
    }
}

#[tokio::test]
async fn a_client_believes_only_its_roots_and_the_name_that_it_dialled() {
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
async fn a_handler_learns_only_of_a_certificate_that_is_believed() {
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
