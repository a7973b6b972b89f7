//! Connecting, and what the errors say when that fails.

use std::time::Duration;

use ottla_client::{Client, ErrorKind};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket};

use crate::harness::{Broker, at_every_await_point};

/// An address that refuses connections for as long as the socket is kept.
fn dead_address() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[tokio::test]
async fn one_dead_address_does_not_fail_connect() {
    let broker = Broker::start().await;
    let (_held, dead) = dead_address();

    // The first address to be tried is picked at random.
    for _ in 0..8 {
        Client::connect(format!("{dead},{}", broker.bootstrap())).await.unwrap();
    }
}

#[tokio::test]
async fn refused_connection_is_named_with_its_address() {
    let (_held, dead) = dead_address();

    let builder = Client::builder(&dead).connect_timeout(Duration::from_secs(1));
    let error = builder.connect().await.unwrap_err();

    assert_eq!(error.last_cause().unwrap().kind(), ErrorKind::Unreachable);
    assert_eq!(
        error.to_string(),
        format!(
            "timed out after 1s trying to connect: \
             bootstrap address {dead} cannot be reached (connection refused)"
        )
    );
}

#[tokio::test]
async fn web_server_is_recognised_at_once() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        socket
    };

    let (outcome, _socket) = tokio::join!(Client::connect(&address), answer);

    assert!(outcome.unwrap_err().to_string().ends_with("speaks HTTP, not Kafka's protocol"));
}

#[tokio::test]
async fn connect_can_be_dropped_anywhere() {
    let broker = Broker::start().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();

    let drops = at_every_await_point(async |cut| {
        drop(cut.run(Client::connect(broker.bootstrap())).await.map(Result::unwrap));
        crate::harness::eventually("no task is left", async || tasks() == 0).await;
    })
    .await;

    assert!(drops > 2);
}
