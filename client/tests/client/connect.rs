//! Connecting, and what the errors say when that fails.

use std::time::Duration;

use ottla_client::{Client, ErrorKind, Record};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket};

use crate::harness::{Broker, Proxy, at_every_await_point, eventually, fill, soon, unique};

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
        eventually("no task is left", async || tasks() == 0).await;
    })
    .await;

    assert!(drops > 2);
}

#[tokio::test]
async fn a_commit_outlasts_a_proxy_that_has_forgotten_its_connection() {
    let broker = Broker::start().await;
    let (proxy, topic) = (Proxy::start(&broker).await, broker.topic(1).await);
    fill(&broker.client().await, &topic, 1, 0..1).await;
    let client = Client::builder(proxy.bootstrap()).call_timeout(Duration::from_secs(12));
    let client = client.connect().await.unwrap();
    let mut consumer = client.consumer(unique("group")).topics([&topic]).build().await.unwrap();
    let message = soon(consumer.recv()).await.unwrap();

    proxy.forget_connections();
    message.ack();

    consumer.commit().await.unwrap();
}

#[tokio::test]
async fn idle_connections_are_closed_and_opened_again_when_needed() {
    let broker = Broker::start().await;
    let (proxy, topic) = (Proxy::start(&broker).await, broker.topic(1).await);
    let client = Client::builder(proxy.bootstrap()).set("connections.max.idle.ms", "100");
    let producer = client.connect().await.unwrap().producer().build().await.unwrap();

    for offset in 0..2 {
        let receipt = producer.send(Record::new(&topic).value("v")).await.unwrap();
        assert_eq!(receipt.offset(), Some(offset));
        eventually("no connection is left", async || proxy.open_connections() == 0).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_quiet_connection_is_probed_by_tcp_keepalive_within_a_minute() {
    const KEEPALIVE_TIMER: &str = "02:";
    const MINUTE_IN_TICKS: u64 = 6000;
    let broker = Broker::start().await;
    let proxy = Proxy::start(&broker).await;
    let port: u16 = proxy.bootstrap().rsplit_once(':').unwrap().1.parse().unwrap();

    let _client = Client::connect(proxy.bootstrap()).await.unwrap();

    let is_probed = |socket: &str| {
        let columns = Vec::from_iter(socket.split_whitespace());
        let ticks = columns[5].strip_prefix(KEEPALIVE_TIMER);
        columns[2].ends_with(&format!(":{port:04X}"))
            && ticks.is_some_and(|it| u64::from_str_radix(it, 16).unwrap() <= MINUTE_IN_TICKS)
    };
    let sockets = || std::fs::read_to_string("/proc/net/tcp").unwrap();
    eventually("its timer runs", async || sockets().lines().any(is_probed)).await;
}
