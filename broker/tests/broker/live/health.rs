//! `/livez` and `/readyz`, and the bounds of the HTTP port.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use ottla_broker::{Cluster, Node};
use ottla_protocol::ErrorCode;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::{connect, settings, start};
use crate::client::{DEADLINE, batch};

pub(super) async fn observed(data_dir: &Path, changes: &[(&str, &str)]) -> (Node, SocketAddr) {
    let builder = settings(&[data_dir]).http("127.0.0.1:0");
    let builder = changes.iter().fold(builder, |builder, &(key, value)| builder.set(key, value));
    let node = Node::start(builder.build().unwrap()).await.unwrap();
    let address = node.http_address().unwrap();
    (node, address)
}

/// The status and the body.
pub(super) async fn get(address: SocketAddr, target: &str) -> (u16, String) {
    exchange(address, &format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n")).await
}

async fn exchange(address: SocketAddr, request: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    let answer = rest_of(&mut socket).await;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.to_owned())
}

async fn rest_of(socket: &mut TcpStream) -> String {
    let mut answer = Vec::new();
    let read = timeout(DEADLINE, socket.read_to_end(&mut answer)).await.expect("it stays open");
    // A refusal that leaves the request unread ends in a reset.
    assert!(read.is_ok() || !answer.is_empty(), "{read:?}");
    String::from_utf8(answer).unwrap()
}

fn ok() -> (u16, String) {
    (200, "ok\n".to_owned())
}

#[tokio::test]
async fn the_port_is_open_only_when_asked_for_and_until_the_node_stops() {
    let data_dir = TempDir::new().unwrap();
    let (node, http) = observed(data_dir.path(), &[]).await;
    assert_eq!([get(http, "/livez").await, get(http, "/readyz").await], [ok(), ok()]);

    let other = TempDir::new().unwrap();
    let taken = settings(&[other.path()]).http(&http.to_string()).build().unwrap();
    assert!(Node::start(taken).await.unwrap_err().to_string().contains(&http.to_string()));
    assert_eq!(other.path().read_dir().unwrap().count(), 0);

    let mut idle = TcpStream::connect(http).await.unwrap();
    assert_eq!(get(http, "/metrics").await.0, 200);
    node.stop().await.unwrap();
    assert_eq!(rest_of(&mut idle).await, "");
    assert_eq!(start(&[data_dir.path()]).await.unwrap().http_address(), None);
}

#[tokio::test]
async fn a_lone_node_is_never_safe_to_restart() {
    let data_dir = TempDir::new().unwrap();
    let (node, http) = observed(data_dir.path(), &[]).await;
    connect(&node).await.create("t", 3, &[]).await.unwrap();
    let (status, reasons) = get(http, "/readyz?check=restart").await;
    assert_eq!((status, reasons.lines().count()), (503, 2), "{reasons}");
    assert!(reasons.contains("no quorum") && reasons.contains("3 partitions"), "{reasons}");
    assert_eq!(get(http, "/readyz?check=restrat").await.0, 400);
}

#[tokio::test]
async fn a_node_that_refuses_writes_for_space_is_live_but_not_ready() {
    let data_dir = TempDir::new().unwrap();
    let everything = (1_u64 << 60).to_string();
    let (node, http) = observed(data_dir.path(), &[("log.disk.reserve.bytes", &everything)]).await;
    let mut client = connect(&node).await;
    client.create("t", 1, &[]).await.unwrap();
    assert_eq!(client.produce("t", 0, batch("a")).await, Err(ErrorCode::KAFKA_STORAGE_ERROR));
    let (status, reasons) = get(http, "/readyz").await;
    assert!(status == 503 && reasons.contains("is full; free space"), "{status} {reasons}");
    assert_eq!(get(http, "/livez").await, ok());
}

/// Asks until the answer has that status, and `text` in its body.
async fn await_answer(address: SocketAddr, target: &str, status: u16, text: &str) {
    let mut last = None;
    let ask = async {
        while !last.as_ref().is_some_and(|it: &(u16, String)| it.0 == status && it.1.contains(text))
        {
            sleep(Duration::from_millis(50)).await;
            last = Some(get(address, target).await);
        }
    };
    let outcome = timeout(DEADLINE, ask).await;
    assert!(outcome.is_ok(), "{target} still answers {last:?}");
}

#[tokio::test]
async fn a_hung_disk_and_a_missing_voter_show_in_the_checks_and_in_the_metrics() {
    let builder = Cluster::builder().nodes(3).set("http.listener", "127.0.0.1:0");
    let cluster = builder.start().await.unwrap();
    let well = cluster.http_address(1).await.unwrap();
    let sick = cluster.http_address(2).await.unwrap();
    await_answer(well, "/readyz?check=cluster", 200, "ok").await;

    cluster.hang_disk(2).unwrap();
    await_answer(sick, "/readyz", 503, "does not answer; check the device").await;
    await_answer(well, "/readyz?check=cluster", 503, "node 2: the disk of").await;
    await_answer(well, "/metrics", 200, r#"problems{cause="disk_hung",node="2"} 1"#).await;
    await_answer(well, "/metrics", 200, "\nottla_cluster_healthy 0").await;
    await_answer(well, "/readyz", 200, "ok").await;

    cluster.heal();
    await_answer(sick, "/readyz", 200, "ok").await;
    await_answer(well, "/metrics", 200, "\nottla_cluster_healthy 1").await;

    cluster.kill(3).await.unwrap();
    await_answer(well, "/readyz?check=cluster", 503, "node 3 is down").await;
}

#[tokio::test]
async fn what_is_not_served_gets_its_status() {
    let data_dir = TempDir::new().unwrap();
    let (_node, http) = observed(data_dir.path(), &[]).await;
    let long = format!("GET /livez HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(40_000));
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n", 404),
        ("POST /livez HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 405),
        ("\0\0\0\x0a\0\x12\0\0\0\0\0\x01\0\0", 400),
        (&long, 431),
    ] {
        assert_eq!(exchange(http, request).await.0, status);
    }
    assert_eq!(exchange(http, "HEAD /readyz HTTP/1.0\r\n\r\n").await, (200, String::new()));
}

#[tokio::test]
async fn idle_connections_keep_no_probe_out_and_are_closed() {
    let data_dir = TempDir::new().unwrap();
    let (_node, http) = observed(data_dir.path(), &[]).await;
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(TcpStream::connect(http).await.unwrap());
    }
    assert_eq!(get(http, "/livez").await, ok());
    let is_open = |socket: &&TcpStream| {
        let copy = std::os::fd::AsFd::as_fd(*socket).try_clone_to_owned().unwrap();
        std::net::TcpStream::from(copy).peek(&mut [0]).is_err()
    };
    assert!(idle.iter().filter(is_open).count() <= 32);
    assert_eq!(rest_of(&mut idle[99]).await, "");
}
