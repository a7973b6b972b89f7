//! Effects and replies keep the order of their requests.

use ottla_network::ServerOptions;
use tokio::io::AsyncWriteExt;

use crate::toy::{Fixture, frames};

#[tokio::test]
async fn overlapping_waits_start_together_and_answer_in_order() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let mut client = toy.connect().await;
    client.send(["o2", "s", "o0", "o1"]).await;
    assert_eq!(toy.started(4).await, ["o2", "s", "o0", "o1"]);
    toy.gate.advance(1);
    toy.gate.advance(2);
    client.expect(&["o2", "o0", "o1"]).await;
}

#[tokio::test]
async fn a_barrier_waits_for_earlier_requests_and_holds_back_later_ones() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let mut client = toy.connect().await;
    client.send(["o1", "b2", "o0"]).await;
    assert_eq!(toy.started(1).await, ["o1"]);
    toy.gate.advance(1);
    client.expect(&["o1"]).await;
    assert_eq!(toy.started(2).await, ["o1", "b2"]);
    toy.gate.advance(2);
    client.expect(&["b2", "o0"]).await;
}

#[tokio::test]
async fn slow_work_holds_back_later_requests_but_not_earlier_replies() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let mut client = toy.connect().await;
    client.send(["o1", "h2", "o0"]).await;
    assert_eq!(toy.started(2).await, ["o1", "h2"]);
    toy.gate.advance(1);
    client.expect(&["o1"]).await;
    toy.gate.advance(2);
    client.expect(&["h2", "o0"]).await;
}

#[tokio::test]
async fn a_refusal_closes_after_the_earlier_replies_and_before_the_later_requests() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let mut client = toy.connect().await;
    client.send(["echo", "c", "never"]).await;
    client.expect(&["echo"]).await;
    assert_eq!(client.receive().await, None);
    assert_eq!(toy.started(2).await, ["echo", "c"]);
}

#[tokio::test]
async fn a_peer_that_stops_sending_still_has_its_requests_served() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let mut client = toy.connect().await;
    client.send(["s", "o1"]).await;
    client.0.shutdown().await.unwrap();
    assert_eq!(toy.started(2).await, ["s", "o1"]);
    toy.gate.advance(1);
    client.expect(&["o1"]).await;
    assert_eq!(client.receive().await, None);
}

#[tokio::test]
async fn frames_of_any_size_survive_any_split() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let sizes = [0, 1, 5, 4092, 70_000, (256 << 10) - 4, 256 << 10, 3, 3_000_000, 2];
    let requests = sizes.map(|size| (0..size).map(|i| 128 + (i % 127) as u8).collect::<Vec<u8>>());
    for piece in [1021, 65_537, usize::MAX] {
        let (mut reader, mut writer) = tokio::io::split(toy.connect().await.0);
        let wire = frames(&requests);
        let mut echoed = Vec::new();
        let write = async {
            for piece in wire.chunks(piece) {
                writer.write_all(piece).await.unwrap();
            }
            writer.shutdown().await.unwrap();
        };
        let read = tokio::io::AsyncReadExt::read_to_end(&mut reader, &mut echoed);
        tokio::join!(write, read).1.unwrap();
        assert!(echoed == wire, "in pieces of {piece}");
    }
}

#[tokio::test]
async fn stopping_closes_connections_and_frees_the_port() {
    let toy = Fixture::start(ServerOptions::default().processors(2)).await;
    let mut client = toy.connect().await;
    client.send(["b9"]).await;
    toy.started(1).await;
    toy.server.stop().await;
    assert_eq!(client.receive().await, None);
    tokio::net::TcpListener::bind(toy.address).await.unwrap();
}
