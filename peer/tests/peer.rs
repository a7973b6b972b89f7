//! Two nodes on a simulated network. Node 1 calls node 2.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use ottla_ids::{ClusterId, DirectoryId, NodeId};
use ottla_network::{FileRegion, Host, HostPort, Listener, ServerOptions};
use ottla_peer::{
    Call, CallError, Channel, Connection, Lane, Peers, PeersOptions, Response, Router, Security,
    Versions,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

const SERVER: NodeId = NodeId::new(2);
const SECOND: Duration = Duration::from_secs(1);
const OLD: Versions = Versions { oldest: 1, newest: 1 };
const NEW: Versions = Versions { oldest: 1, newest: 2 };

macro_rules! calls {
    ($($name:ident($field:ty) = $key:literal since $since:literal -> $reply:ty;)+) => {$(
        #[derive(Serialize, Deserialize)]
        struct $name($field);

        impl Call for $name {
            const KEY: u16 = $key;
            const SINCE: u16 = $since;
            type Reply = $reply;
        }
    )+};
}

calls! {
    Sleep(u64) = 0 since 1 -> u64;
    Read(usize) = 1 since 1 -> ();
    Push(u8) = 2 since 1 -> ();
    Pushed(()) = 3 since 1 -> Vec<u8>;
    Newer(()) = 4 since 2 -> ();
    Unrouted(()) = 5 since 1 -> ();
}

/// So many bytes, each of which is its position.
struct Counting(usize);

impl FileRegion for Counting {
    fn size(&self) -> usize {
        self.0
    }

    fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        None
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        (offset..).zip(buffer).for_each(|(at, byte)| *byte = at as u8);
        Ok(())
    }
}

fn peers(node: i32, versions: Versions) -> Peers {
    let options = PeersOptions {
        node: NodeId::new(node),
        directory: DirectoryId::ZERO,
        voters: [(SERVER, HostPort { host: "server".into(), port: 9093 })].into(),
        security: Security::default(),
        versions,
    };
    let peers = Peers::new(Host::simulated(0), options);
    peers.enter(ClusterId::from_bytes([1; 16]));
    peers
}

async fn serve(versions: Versions) -> turmoil::Result {
    let host = Host::simulated(0);
    let listener = Listener::bind(&host, "0.0.0.0", 9093).await?;
    let (_thread, mut lanes) = peers(2, versions).listen(listener).await?;
    let router = Router::<Arc<Mutex<Vec<u8>>>>::new()
        .on(|_, Sleep(ms)| async move {
            sleep(Duration::from_millis(ms)).await;
            ms
        })
        .on(|_, Read(len)| async move {
            let mut response = Response::from(());
            response.push_region(Counting(len));
            response
        })
        .on_notification(|pushed, Push(byte)| {
            pushed.lock().unwrap().push(byte);
            Ok(())
        })
        .on(|pushed, Pushed(())| async move { pushed.lock().unwrap().clone() })
        .on(|_, Newer(())| async {});
    let (lane, options) = (lanes.take(Lane::Data).unwrap(), ServerOptions::default());
    let _server = router.serve(&host, lane, options, |_| Arc::default()).await?;
    std::future::pending().await
}

fn simulate(server: Versions, client: Versions, test: impl AsyncFnOnce(Peers) + 'static) {
    let mut builder = turmoil::Builder::new();
    builder.simulation_duration(100 * SECOND).max_message_latency(SECOND / 100).tcp_capacity(4096);
    let mut sim = builder.build();
    sim.host("server", move || serve(server));
    sim.client("client", async move {
        sleep(SECOND / 10).await;
        test(peers(1, client)).await;
        Ok(())
    });
    sim.run().unwrap();
}

fn channel(peers: &Peers) -> Channel {
    Channel::new(peers, SERVER, Lane::Data)
}

#[test]
fn a_slow_call_holds_up_no_other_and_each_gets_its_own_reply() {
    simulate(OLD, OLD, async |peers| {
        let (channel, began) = (&channel(&peers), Instant::now());
        let call =
            async |ms| (channel.call(&Sleep(ms), 9 * SECOND).await.unwrap(), began.elapsed());
        let replies = join_all([5000].into_iter().chain(0..500).map(call)).await;

        assert!(replies.iter().map(|&(ms, _)| ms).eq([5000].into_iter().chain(0..500)));
        assert!(replies[1..].iter().all(|&(_, took)| took < SECOND));
    });
}

#[test]
fn more_calls_than_may_be_in_flight_wait_their_turn() {
    simulate(OLD, OLD, async |peers| {
        let channel = channel(&peers);
        let replies = join_all((0..3000).map(|_| channel.call(&Sleep(900), 2 * SECOND))).await;
        assert!(replies.into_iter().all(|reply| reply.unwrap() == 900));
    });
}

#[test]
fn a_payload_of_any_size_follows_its_reply() {
    simulate(OLD, OLD, async |peers| {
        let connection = Connection::open(&peers, SERVER, Lane::Data);
        let mut kept = Vec::new();
        for len in [0, 100, 300_000, 17_000, 1 << 20, 5, 200_000] {
            let ((), payload) = connection.call_with_payload(&Read(len), SECOND).await.unwrap();
            assert_eq!(payload.len(), len);
            kept.push(payload);
        }
        let counts = |payload: &[u8]| (0..).zip(payload).all(|(at, &byte)| byte == at as u8);
        assert!(kept.iter().all(|payload| counts(payload)));
    });
}

#[test]
fn notifications_arrive_in_order_while_a_call_waits() {
    simulate(OLD, OLD, async |peers| {
        let connection = Connection::open(&peers, SERVER, Lane::Data);
        assert!(timeout(SECOND, connection.call(&Sleep(50_000), 60 * SECOND)).await.is_err());
        for byte in 0..5 {
            connection.notify(&Push(byte)).await.unwrap();
        }
        assert_eq!(connection.call(&Pushed(()), SECOND).await.unwrap(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_silent_connection_is_replaced_though_every_caller_left_early() {
    simulate(OLD, OLD, async |peers| {
        let channel = channel(&peers);
        channel.call(&Sleep(0), SECOND).await.unwrap();
        turmoil::partition("client", "server");
        assert!(timeout(SECOND / 10, channel.call(&Sleep(0), SECOND)).await.is_err());
        turmoil::repair("client", "server");

        sleep(SECOND).await;

        assert_eq!(timeout(SECOND / 2, channel.call(&Sleep(1), SECOND)).await.unwrap().unwrap(), 1);
    });
}

/// Passes the server's bytes on at 100 KB a second.
async fn slow_link() -> turmoil::Result {
    let listener = turmoil::net::TcpListener::bind("0.0.0.0:9093").await?;
    let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
    let server = turmoil::net::TcpStream::connect("behind:9093").await?;
    let (mut from_server, mut to_server) = server.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    let mut buffer = [0; 10_000];
    while let len @ 1.. = from_server.read(&mut buffer).await? {
        to_client.write_all(&buffer[..len]).await?;
        sleep(SECOND / 10).await;
    }
    Ok(())
}

#[test]
fn a_reply_that_keeps_arriving_may_take_longer_than_the_timeout() {
    let mut sim = turmoil::Builder::new().max_message_latency(SECOND / 100).build();
    sim.host("behind", || serve(OLD));
    sim.host("server", slow_link);
    sim.client("client", async {
        sleep(SECOND / 10).await;
        let (connection, began) =
            (Connection::open(&peers(1, OLD), SERVER, Lane::Data), Instant::now());
        let ((), payload) = connection.call_with_payload(&Read(400_000), SECOND).await?;
        assert!(payload.len() == 400_000 && began.elapsed() > 3 * SECOND);
        Ok(())
    });
    sim.run().unwrap();
}

#[test]
fn an_error_says_whether_the_call_may_have_taken_effect() {
    simulate(OLD, OLD, async |peers| {
        let channel = channel(&peers);
        let late = channel.call(&Sleep(5000), SECOND).await;
        assert!(matches!(late, Err(CallError::NoReply(_))), "{late:?}");

        turmoil::partition("client", "server");
        let unreachable = channel.call(&Sleep(0), SECOND).await;
        assert!(matches!(unreachable, Err(CallError::NotSent(_))), "{unreachable:?}");
    });
}

#[test]
fn an_unknown_call_is_refused_and_the_connection_goes_on() {
    simulate(OLD, OLD, async |peers| {
        let connection = Connection::open(&peers, SERVER, Lane::Data);
        let unknown = connection.call(&Unrouted(()), SECOND).await;
        assert!(matches!(unknown, Err(CallError::Refused(_))), "{unknown:?}");
        connection.call(&Sleep(0), SECOND).await.unwrap();
    });
}

#[test]
fn a_newer_call_goes_only_to_a_node_that_speaks_its_version() {
    simulate(NEW, NEW, async |peers| channel(&peers).call(&Newer(()), SECOND).await.unwrap());
    simulate(OLD, NEW, async |peers| {
        let channel = channel(&peers);
        let newer = channel.call(&Newer(()), SECOND).await;
        assert!(matches!(newer, Err(CallError::Unsupported { version: 1, since: 2 })), "{newer:?}");
        channel.call(&Sleep(0), SECOND).await.unwrap();
    });
}

#[test]
fn nodes_with_no_version_in_common_say_so() {
    simulate(OLD, Versions { oldest: 2, newest: 3 }, async |peers| {
        let error = channel(&peers).call(&Sleep(0), SECOND).await.unwrap_err().to_string();
        assert!(error.contains("versions 1 to 1") && error.contains("2 to 3"), "{error}");
    });
}

#[test]
fn an_announced_address_stops_hiding_the_registered_one_when_it_is_withdrawn() {
    simulate(OLD, OLD, async |peers| {
        let (node, at) = (NodeId::new(4), |port| HostPort { host: "n4".into(), port });
        peers.set_announced(node, Some(at(1)));
        peers.set_registered([(node, at(2))].into());
        assert_eq!(peers.address(node), Some(at(1)));
        peers.set_announced(node, None);
        assert_eq!(peers.address(node), Some(at(2)));
    });
}
