//! A broker's stand-in on the network, which loses what a test tells it to.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use ottla_protocol::ApiKey;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

use super::Broker;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// The connection breaks before the broker has the request.
    LoseRequest,
    /// It breaks after the broker has answered.
    LoseReply,
    /// The handshake does not offer version 2 of the transaction protocol.
    HideTransactionVersion,
}

type Rule = Box<dyn FnMut(ApiKey) -> Option<Fault> + Send>;

pub(crate) struct Proxy {
    address: SocketAddr,
    rule: Arc<Mutex<Rule>>,
    task: AbortHandle,
}

impl Proxy {
    pub(crate) async fn start(broker: &Broker) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, target) =
            (listener.local_addr().unwrap(), broker.bootstrap().parse().unwrap());
        let rule = Arc::new(Mutex::new(Box::new(|_| None) as Rule));
        let shared = rule.clone();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, address, target, shared.clone()));
            }
        });
        Self { address, rule, task: task.abort_handle() }
    }

    pub(crate) fn bootstrap(&self) -> String {
        self.address.to_string()
    }

    /// `rule` is asked about each request from now on.
    pub(crate) fn set(&self, rule: impl FnMut(ApiKey) -> Option<Fault> + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One request at a time, so it is no use for acks=0.
async fn relay(
    mut client: TcpStream,
    own: SocketAddr,
    target: SocketAddr,
    rule: Arc<Mutex<Rule>>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    let on_wire = |address: SocketAddr| {
        [&b"127.0.0.1"[..], &i32::from(address.port()).to_be_bytes()].concat()
    };
    let (real, ours) = (on_wire(target), on_wire(own));
    loop {
        let request = frame(&mut client).await?;
        let fault = rule.lock().unwrap()(ApiKey(i16::from_be_bytes([request[4], request[5]])));
        if fault == Some(Fault::LoseRequest) {
            return Ok(());
        }
        broker.write_all(&request).await?;
        let mut reply = frame(&mut broker).await?;
        if fault == Some(Fault::LoseReply) {
            return Ok(());
        }
        if let Some(at) = reply.windows(real.len()).position(|window| window == real) {
            reply[at..at + ours.len()].copy_from_slice(&ours);
        }
        let feature = b"transaction.version";
        while fault == Some(Fault::HideTransactionVersion)
            && let Some(at) = reply.windows(feature.len()).position(|window| window == feature)
        {
            reply[at] = b'_';
        }
        client.write_all(&reply).await?;
    }
}

async fn frame(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let len = socket.read_u32().await?;
    let mut frame = len.to_be_bytes().to_vec();
    frame.resize(4 + len as usize, 0);
    socket.read_exact(&mut frame[4..]).await.map(|_| frame)
}
