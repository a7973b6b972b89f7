//! Connections outside a server.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};

use super::{Host, Kind};

/// A connection that its owner reads and writes itself. Dropping it closes it.
#[derive(Debug)]
pub struct Stream(pub(crate) Socket);

#[derive(Debug)]
pub(crate) enum Socket {
    Real(TcpStream),
    #[cfg(feature = "sim")]
    Simulated(turmoil::net::TcpStream),
}

impl Host {
    /// Connects to a name or an address, with Nagle's algorithm off. The name is resolved anew on
    /// each call, and its addresses are tried in turn. The deadline is the caller's to set.
    ///
    /// # Errors
    /// [`io::ErrorKind::NotFound`] if the name does not resolve, and otherwise the last address's.
    pub async fn connect(&self, name: &str, port: u16) -> io::Result<Stream> {
        match &self.0 {
            Kind::Real => {
                let addresses = lookup_host((name, port)).await.map_err(unresolved)?;
                let socket = TcpStream::connect(&*addresses.collect::<Vec<_>>()).await?;
                socket.set_nodelay(true)?;
                Ok(Stream(Socket::Real(socket)))
            }
            #[cfg(feature = "sim")]
            Kind::Simulated(_) => {
                let socket = turmoil::net::TcpStream::connect((name, port)).await?;
                Ok(Stream(Socket::Simulated(socket)))
            }
        }
    }
}

/// The resolver's own failures have no error number, and a different text on every system.
fn unresolved(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(_) => error,
        None => io::Error::new(io::ErrorKind::NotFound, "name not found"),
    }
}

macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match &mut $stream.get_mut().0 {
            Socket::Real(socket) => Pin::new(socket).$method($($argument),*),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => Pin::new(socket).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        matches!(self.0, Socket::Real(_))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}
