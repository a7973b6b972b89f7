//! A TCP proxy between a node's peers and its listener, so that a test can break their links.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use ottla_ids::NodeId;
use ottla_network::{Acceptor, Host, Listener, Stream, Thread};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

const BUFFER_BYTES: usize = 64 << 10;
/// More than this at once makes a large packet. It is a little under Ethernet's MTU.
const SMALL_PACKET_BYTES: usize = 1400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LinkFault {
    Isolated(NodeId),
    /// Nothing passes on the connections that `from` opens to `to`.
    Cut {
        from: NodeId,
        to: NodeId,
    },
    DropsLargePackets(NodeId),
}

impl LinkFault {
    pub(super) fn involves(self, node: NodeId) -> bool {
        match self {
            Self::Isolated(it) | Self::DropsLargePackets(it) => it == node,
            Self::Cut { from, to } => from == node || to == node,
        }
    }
}

#[derive(Clone)]
pub(super) struct PeerProxy {
    pub(super) node: NodeId,
    /// What the peers are told.
    pub(super) outer: SocketAddr,
    /// Where the node listens.
    pub(super) inner: SocketAddr,
    pub(super) faults: watch::Receiver<BTreeSet<LinkFault>>,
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
        self.until_passable(caller, caller, greeting.len()).await?;
        let mut to = Host::real().connect(&self.inner.ip().to_string(), self.inner.port()).await?;
        to.write_all(&greeting).await?;
        let (from, to) = (tokio::io::split(from), tokio::io::split(to));
        tokio::select! {
            biased;
            ended = self.pump(caller, caller, from.0, to.1) => ended,
            ended = self.pump(caller, self.node, to.0, from.1) => ended,
        }
    }

    /// Holds bytes back instead of dropping them, as TCP does across a broken link.
    async fn pump(
        &self,
        caller: NodeId,
        sender: NodeId,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let read = from.read(&mut buffer).await;
            self.until_passable(caller, sender, *read.as_ref().unwrap_or(&0)).await?;
            match read? {
                0 => return Ok(()),
                len => to.write_all(&buffer[..len]).await?,
            }
        }
    }

    /// Waits until `len` bytes from `sender` can pass on a connection that `caller` has opened.
    async fn until_passable(&self, caller: NodeId, sender: NodeId, len: usize) -> io::Result<()> {
        let blocks = |fault: &LinkFault| match *fault {
            LinkFault::Isolated(node) => node == caller || node == self.node,
            LinkFault::Cut { from, to } => from == caller && to == self.node,
            LinkFault::DropsLargePackets(node) => node == sender && len > SMALL_PACKET_BYTES,
        };
        let mut faults = self.faults.clone();
        let passable = faults.wait_for(|faults| !faults.iter().any(blocks));
        passable.await.map(drop).map_err(io::Error::other)
    }
}
