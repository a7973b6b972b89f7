//! Connections outside a server.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::tls::Session;

/// A connection that its owner reads and writes itself. Dropping it closes it.
///
/// Under [TLS](crate::tls), the end of a write may stay in a buffer until the stream is flushed.
#[derive(Debug)]
pub struct Stream {
    pub(crate) socket: Socket,
    pub(crate) session: Option<Box<Session>>,
}

#[derive(Debug)]
pub(crate) enum Socket {
    Real(TcpStream),
    #[cfg(feature = "sim")]
    Simulated(super::SimSocket),
}

impl Stream {
    /// The subject of the certificate that the peer proved to be its own, as in RFC 2253. `None`
    /// without TLS, or if the peer showed no certificate.
    pub fn peer_subject(&self) -> Option<&str> {
        self.session.as_ref()?.peer_subject()
    }
}

impl From<Socket> for Stream {
    fn from(socket: Socket) -> Self {
        Self { socket, session: None }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self { socket, session: Some(session) } => session.poll_read(cx, socket, buffer),
            Self { socket, session: None } => Pin::new(socket).poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.session {
            Some(_) => self.poll_write_vectored(cx, &[IoSlice::new(bytes)]),
            None => Pin::new(&mut self.get_mut().socket).poll_write(cx, bytes),
        }
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self { socket, session: Some(session) } => session.poll_write(cx, socket, slices),
            Self { socket, session: None } => Pin::new(socket).poll_write_vectored(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.session.is_some() || self.socket.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self { socket, session: Some(session) } => session.poll_flush(cx, socket),
            Self { socket, session: None } => Pin::new(socket).poll_flush(cx),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, session } = self.get_mut();
        if let Some(session) = session {
            ready!(session.poll_close(cx, socket))?;
        }
        Pin::new(socket).poll_shutdown(cx)
    }
}

macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Socket::Real(socket) => Pin::new(socket).$method($($argument),*),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => Pin::new(socket).$method($($argument),*),
        }
    };
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Socket {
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
        matches!(self, Self::Real(_))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}
