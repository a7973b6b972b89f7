//! A TCP proxy in front of a node's listener for peers. It can keep them from reaching the node,
//! while the node's own connections to them work.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use ottla_harness::{Broker, free_address};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::time::sleep;

const BUFFER_BYTES: usize = 64 << 10;
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// It forwards until it is dropped.
#[derive(Debug)]
pub(super) struct PeerProxy {
    is_cut: watch::Sender<bool>,
    _runtime: Runtime,
}

impl PeerProxy {
    /// `node` must not have been started yet.
    pub(super) fn start(node: &mut Broker) -> Result<Self> {
        let (inner, is_cut) = (free_address()?, watch::Sender::new(false));
        let (outer, watched) = (node.move_peer_listener(inner), is_cut.subscribe());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        runtime.spawn(async move {
            loop {
                if let Err(error) = serve_one_run(outer, inner, &watched).await {
                    eprintln!("warning: the proxy at {outer} failed: {error}");
                    sleep(100 * RETRY_AFTER).await;
                }
            }
        });
        Ok(Self { is_cut, _runtime: runtime })
    }

    pub(super) fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}

/// Listens only while the node does, since its peers take a refusal as proof that it is dead.
async fn serve_one_run(
    outer: SocketAddr,
    inner: SocketAddr,
    is_cut: &watch::Receiver<bool>,
) -> io::Result<()> {
    while TcpStream::connect(inner).await.is_err() {
        sleep(RETRY_AFTER).await;
    }
    let listener = TcpListener::bind(outer).await?;
    loop {
        let (peer, _) = listener.accept().await?;
        let Ok(node) = TcpStream::connect(inner).await else { return Ok(()) };
        tokio::spawn(forward(peer, node, is_cut.clone()));
    }
}

async fn forward(
    mut peer: TcpStream,
    mut node: TcpStream,
    is_cut: watch::Receiver<bool>,
) -> io::Result<()> {
    peer.set_nodelay(true)?;
    node.set_nodelay(true)?;
    let (peer, node) = (peer.split(), node.split());
    tokio::select! {
        ended = pump(peer.0, node.1, is_cut.clone()) => ended,
        ended = pump(node.0, peer.1, is_cut) => ended,
    }
}

/// Holds bytes back instead of dropping them, as TCP does across a broken link.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut is_cut: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let read = from.read(&mut buffer).await;
        is_cut.wait_for(|is_cut| !is_cut).await.map(drop).map_err(io::Error::other)?;
        match read? {
            0 => return Ok(()),
            len => to.write_all(&buffer[..len]).await?,
        }
    }
}
