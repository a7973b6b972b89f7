//! Simulated connections that lose packets by who opened them and by their size, which turmoil's
//! own partitions cannot tell apart.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::TcpStream;

use crate::lock::Lock;

/// More than this at once makes a large packet. It is a little under Ethernet's MTU.
const SMALL_PACKET_BYTES: usize = 1400;

/// What is lost on the connections that one simulated host opens to another.
///
/// Nothing is sent again, so a connection that has lost a packet is silent until it is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PacketLoss {
    /// The link works.
    #[default]
    None,
    /// Every packet, and so no connection can be opened either.
    All,
    /// Whatever the host writes in a piece of over 1,400 bytes.
    LargeSent,
    /// Whatever it would read in a piece of over 1,400 bytes.
    LargeReceived,
}

/// One host's losses, by the address that it connects to.
#[derive(Clone, Debug)]
pub(super) struct Losses(Arc<Lock<BTreeMap<IpAddr, PacketLoss>>>);

#[derive(Debug)]
pub(crate) struct SimSocket {
    pub(crate) stream: TcpStream,
    /// If this host has opened it.
    link: Option<(Losses, IpAddr)>,
    is_silent: bool,
}

impl Losses {
    pub(super) fn new() -> Self {
        Self(Arc::new(Lock::new(BTreeMap::new())))
    }

    pub(super) fn set(&self, to: IpAddr, loss: PacketLoss) {
        self.0.lock().insert(to, loss);
    }

    pub(super) async fn connect(&self, address: SocketAddr) -> io::Result<SimSocket> {
        if self.to(address.ip()) == PacketLoss::All {
            return std::future::pending().await;
        }
        let link = Some((self.clone(), address.ip()));
        Ok(SimSocket { link, ..TcpStream::connect(address).await?.into() })
    }

    fn to(&self, address: IpAddr) -> PacketLoss {
        self.0.lock().get(&address).copied().unwrap_or_default()
    }
}

impl SimSocket {
    /// Whether `len` bytes are lost, given the kind of loss that strikes large ones going that way.
    fn loses(&mut self, len: usize, of_large: PacketLoss) -> bool {
        let loss = self.link.as_ref().map(|(losses, to)| losses.to(*to)).unwrap_or_default();
        self.is_silent |= loss == PacketLoss::All || loss == of_large && len > SMALL_PACKET_BYTES;
        self.is_silent
    }
}

impl From<TcpStream> for SimSocket {
    fn from(stream: TcpStream) -> Self {
        Self { stream, link: None, is_silent: false }
    }
}

impl AsyncRead for SimSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        if self.loses(buffer.filled().len() - before, PacketLoss::LargeReceived) {
            buffer.set_filled(before);
            return Poll::Pending;
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for SimSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.loses(bytes.len(), PacketLoss::LargeSent) {
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
