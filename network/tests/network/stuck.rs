//! Clients are not left waiting for a processor that is stuck.

use std::time::Duration;

use ottla_network::ServerOptions;
use tokio::time::{sleep, timeout};

use crate::toy::{Client, DEADLINE, Fixture};

/// Blocks the first processor, which gets the first connection.
async fn block(toy: &Fixture) -> Client {
    let mut client = toy.connect().await;
    client.send(["x1"]).await;
    let blocked = async {
        while toy.started.lock().unwrap().is_empty() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(DEADLINE, blocked).await.unwrap();
    client
}

#[tokio::test]
async fn a_stuck_processor_loses_its_connections_and_gets_no_more() {
    let toy = Fixture::start(ServerOptions::default().processors(2)).await;
    let mut blocked = block(&toy).await;
    let (mut bystander, mut queued) = (toy.connect().await, toy.connect().await);
    // Once this is served, the acceptor has dealt out the one before it.
    toy.connect().await.ping().await;

    toy.server.connections().set_stuck(0, true);
    assert_eq!((blocked.receive().await, queued.receive().await), (None, None));
    bystander.ping().await;
    for _ in 0..4 {
        toy.connect().await.ping().await;
    }
    toy.gate.advance(1);
}

#[tokio::test]
async fn while_all_processors_are_stuck_new_connections_are_closed() {
    let toy = Fixture::start(ServerOptions::default().processors(1)).await;
    let _blocked = block(&toy).await;
    toy.server.connections().set_stuck(0, true);
    assert_eq!(toy.connect().await.receive().await, None);

    toy.gate.advance(1);
    toy.server.connections().set_stuck(0, false);
    toy.connect().await.ping().await;
}

#[tokio::test]
async fn closing_all_connections_ends_parked_requests_and_spares_later_connections() {
    let toy = Fixture::start(ServerOptions::default()).await;
    let mut parked = toy.connect().await;
    parked.send(["b1"]).await;
    toy.started(1).await;
    toy.server.connections().close_all();
    assert_eq!(parked.receive().await, None);
    toy.connect().await.ping().await;
}
