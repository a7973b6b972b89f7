//! A TCP proxy between a node's peers and its listener, so that a test can cut the node off.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use ottla_ids::NodeId;
use ottla_network::{Acceptor, Host, Listener, Stream, Thread};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct PeerProxy {
    pub(super) node: NodeId,
    /// What the peers are told.
    pub(super) outer: SocketAddr,
    /// Where the node listens.
    pub(super) inner: SocketAddr,
    pub(super) isolated: watch::Receiver<BTreeSet<NodeId>>,
}

impl PeerProxy {
    /// Forwards until the thread is stopped. Connections are then refused, as by a dead process.
    pub(super) async fn start(self) -> io::Result<Thread> {
        let (host, outer) = (Host::real(), self.outer);
        let listener = Listener::bind(&host, &outer.ip().to_string(), outer.port()).await?;
        host.spawn("proxy", async move {
            let mut acceptor = Acceptor::new(listener).expect("a new runtime watches a socket");
            loop {
                tokio::spawn(self.clone().forward(acceptor.accept().await.0));
            }
        })
    }

    async fn forward(self, mut from: Stream) -> io::Result<()> {
        let (caller, greeting) = ottla_peer::peek_caller(&mut from).await?;
        self.until_connected(caller).await?;
        let mut to = Host::real().connect(&self.inner.ip().to_string(), self.inner.port()).await?;
        to.write_all(&greeting).await?;
        let (from, to) = (tokio::io::split(from), tokio::io::split(to));
        tokio::select! {
            biased;
            ended = self.pump(caller, from.0, to.1) => ended,
            ended = self.pump(caller, to.0, from.1) => ended,
        }
    }

    /// Holds bytes back instead of dropping them, as TCP does across a broken link.
    async fn pump(
        &self,
        caller: NodeId,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let read = from.read(&mut buffer).await;
            self.until_connected(caller).await?;
            match read? {
                0 => return Ok(()),
                len => to.write_all(&buffer[..len]).await?,
            }
        }
    }

    async fn until_connected(&self, caller: NodeId) -> io::Result<()> {
        let mut isolated = self.isolated.clone();
        let connected =
            isolated.wait_for(|cut| !cut.contains(&caller) && !cut.contains(&self.node));
        connected.await.map(drop).map_err(io::Error::other)
    }
}
