//! Peers that misbehave hurt only themselves.

use std::time::Duration;

use ottla_network::ServerOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::toy::{DEADLINE, Fixture, frames};

const SHORT: Duration = Duration::from_millis(200);

#[tokio::test]
async fn an_impossible_length_closes_that_connection_alone() {
    let toy = Fixture::start(ServerOptions::default().max_frame_bytes(100)).await;
    let mut bystander = toy.connect().await;
    for claimed in [-1, 101, i32::MAX] {
        let mut client = toy.connect().await;
        client.0.write_i32(claimed).await.unwrap();
        assert_eq!(client.receive().await, None);
        bystander.ping().await;
    }
}

#[tokio::test]
async fn a_silent_connection_is_closed_but_a_parked_one_is_not() {
    let toy = Fixture::start(ServerOptions::default().idle_timeout(SHORT)).await;
    let mut parked = toy.connect().await;
    parked.send(["b1"]).await;
    for _ in 0..2 {
        assert_eq!(toy.connect().await.receive().await, None);
    }
    toy.gate.advance(1);
    parked.expect(&["b1"]).await;
    assert_eq!(parked.receive().await, None);
}

#[tokio::test]
async fn a_frame_that_trickles_in_is_given_up_on() {
    let toy = Fixture::start(ServerOptions::default().stall_timeout(SHORT)).await;
    let mut client = toy.connect().await;
    client.0.write_i32(50_000).await.unwrap();
    let trickle = async {
        while client.0.write_u8(0).await.is_ok() {
            tokio::time::sleep(SHORT / 20).await;
        }
    };
    tokio::time::timeout(DEADLINE, trickle).await.expect("the connection stayed open");
}

#[tokio::test]
async fn a_peer_that_never_reads_is_served_only_so_far_and_then_dropped() {
    let toy = Fixture::start(ServerOptions::default().stall_timeout(SHORT)).await;
    let mut client = toy.connect().await;
    let (request, mut sent) = (frames([vec![b'e'; 1 << 20]]), 0);
    let flood = async {
        while client.0.write_all(&request).await.is_ok() {
            sent += 1;
            assert!(sent < 100, "the server keeps taking requests whose replies nobody reads");
        }
    };
    tokio::time::timeout(DEADLINE, flood).await.expect("the connection stayed open");
}

#[tokio::test]
async fn waiting_replies_are_bounded_in_number() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let mut client = toy.connect().await;
    client.send(["o1"; 1000]).await;
    assert_eq!(toy.started(128).await.len(), 128);
    toy.gate.advance(1);
    client.expect(&["o1"; 1000]).await;
}

#[tokio::test]
async fn stalled_large_frames_use_up_the_budget_but_starve_no_small_request() {
    let options = ServerOptions::default()
        .memory_budget_bytes(1 << 20)
        .socket_buffer_bytes(None, Some(64 << 10))
        .stall_timeout(2 * DEADLINE);
    let toy = Fixture::start(options).await;
    let frame = frames([vec![b's'; 16 << 20]]);
    let (most, last) = frame.split_at(frame.len() - 1);

    let mut overdrawn = toy.connect().await;
    overdrawn.0.write_all(most).await.unwrap();
    let mut second = toy.connect().await;
    let mut write = std::pin::pin!(second.0.write_all(&frame));
    let pings = async {
        for _ in 0..200 {
            toy.connect().await.ping().await;
        }
    };
    tokio::select! {
        _ = &mut write => panic!("a second frame was read beyond the budget"),
        () = pings => {}
    }
    overdrawn.0.write_all(last).await.unwrap();
    write.await.unwrap();
    toy.started(2).await;
}

#[tokio::test]
async fn a_large_frame_behind_a_parked_request_is_left_unread_until_its_turn() {
    let options = ServerOptions::default().memory_budget_bytes(1 << 20);
    let toy = Fixture::start(options.socket_buffer_bytes(None, Some(64 << 10))).await;
    let frame = frames([vec![b's'; 16 << 20]]);
    let mut parked = toy.connect().await;
    parked.send(["b1"]).await;
    toy.started(1).await;

    let mut write = std::pin::pin!(parked.0.write_all(&frame));
    let others = async {
        for _ in 0..3 {
            let mut other = toy.connect().await;
            other.0.write_all(&frame).await.unwrap();
            other.ping().await;
        }
    };
    tokio::select! {
        biased;
        _ = &mut write => panic!("the frame was read while it could not be served"),
        served = tokio::time::timeout(DEADLINE, others) => served.unwrap(),
    }
    toy.gate.advance(1);
    write.await.unwrap();
    toy.started(5).await;
}

#[tokio::test]
async fn a_connection_over_the_limit_waits_for_a_slot() {
    let toy = Fixture::start(ServerOptions::default().max_connections(1)).await;
    let mut first = toy.connect().await;
    first.ping().await;
    let mut second = toy.connect().await;
    second.send(["patient"]).await;
    for _ in 0..20 {
        first.ping().await;
    }
    assert!(tokio::time::timeout(Duration::ZERO, second.receive()).await.is_err());
    drop(first);
    second.expect(&["patient"]).await;
}

#[tokio::test]
async fn resting_connections_take_nothing_from_the_budget() {
    // Four read buffers would use it up.
    let toy = Fixture::start(ServerOptions::default().memory_budget_bytes(1 << 20)).await;
    let (request, mut crowd) = (vec![b'e'; 100 << 10], Vec::new());
    for _ in 0..200 {
        let mut client = toy.connect().await;
        client.send([&request[..], b"b1"]).await;
        assert_eq!(client.receive().await.as_ref(), Some(&request));
        crowd.push(client);
    }
    toy.gate.advance(1);
    for client in &mut crowd {
        client.expect(&["b1"]).await;
    }
}

#[tokio::test]
async fn silent_connections_give_their_places_to_those_who_wait() {
    let toy = Fixture::start(ServerOptions::default().max_connections(2)).await;
    let (mut resident, mut silent) = (toy.connect().await, toy.connect().await);
    resident.ping().await;
    toy.connect().await.ping().await;
    assert_eq!(silent.receive().await, None);
    resident.ping().await;
}

#[tokio::test]
async fn half_sent_frames_give_their_memory_to_those_who_wait() {
    let toy = Fixture::start(ServerOptions::default().memory_budget_bytes(1 << 20)).await;
    let (request, mut hoarders) = (frames([vec![b'e'; 4 << 20]]), Vec::new());
    for _ in 0..2 {
        hoarders.push(toy.connect().await);
        hoarders.last_mut().unwrap().0.write_all(&request[..request.len() - 1]).await.unwrap();
    }
    let mut client = toy.connect().await;
    tokio::time::timeout(DEADLINE, client.0.write_all(&request)).await.unwrap().unwrap();
    assert_eq!(client.receive().await.unwrap().len(), 4 << 20);
}

#[tokio::test]
async fn a_line_of_half_sent_frames_holds_up_no_client_that_has_been_served() {
    let toy = Fixture::start(ServerOptions::default().memory_budget_bytes(1 << 20)).await;
    let (request, mut hoarders) = (frames([vec![b'e'; 100 << 10]]), Vec::new());
    for _ in 0..200 {
        hoarders.push(toy.connect().await);
        hoarders.last_mut().unwrap().0.write_all(&request[..30 << 10]).await.unwrap();
    }
    let mut client = toy.connect().await;
    client.ping().await;
    tokio::time::timeout(DEADLINE, client.0.write_all(&request)).await.unwrap().unwrap();
    assert_eq!(client.receive().await.unwrap().len(), 100 << 10);
    // They are closed a few at a time, so behind them it would have outlasted nearly all.
    let mut open = 0;
    for hoarder in &mut hoarders {
        let (mut byte, at_once) = ([0], Duration::ZERO);
        open +=
            usize::from(tokio::time::timeout(at_once, hoarder.0.read(&mut byte)).await.is_err());
    }
    assert!(open > 50, "only {open} were left");
}

#[tokio::test]
async fn unread_replies_do_not_pile_up_past_the_budget() {
    let toy = Fixture::start(ServerOptions::default().memory_budget_bytes(1 << 20)).await;
    let (mut first, mut second) = (toy.connect().await, toy.connect().await);
    for client in [&mut first, &mut second] {
        client.send(["m"]).await;
    }
    toy.started(2).await;
    let (first, second) = tokio::join!(first.receive(), second.receive());
    assert!(first.is_none() || second.is_none());
}
