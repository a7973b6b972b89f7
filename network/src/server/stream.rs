//! What a server needs of a connection beyond reads and writes.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use socket2::SockRef;
use tokio::io::AsyncReadExt;

use crate::host::{Socket, Stream, tune};
use crate::tls::Session;

/// A connection on its way from the acceptor's runtime to a processor's.
pub(super) struct Accepted {
    socket: Detached,
    session: Option<Box<Session>>,
}

enum Detached {
    Real(std::net::TcpStream),
    #[cfg(feature = "sim")]
    Simulated(crate::host::SimSocket),
}

impl Accepted {
    pub(super) fn raw_fd(&self) -> Option<RawFd> {
        match &self.socket {
            Detached::Real(socket) => Some(socket.as_raw_fd()),
            #[cfg(feature = "sim")]
            Detached::Simulated(_) => None,
        }
    }

    /// Registers with the caller's runtime.
    pub(super) fn activate(self) -> io::Result<Stream> {
        let socket = match self.socket {
            Detached::Real(socket) => {
                tune(SockRef::from(&socket))?;
                SockRef::from(&socket).set_keepalive(true)?;
                Socket::Real(tokio::net::TcpStream::from_std(socket)?)
            }
            #[cfg(feature = "sim")]
            Detached::Simulated(socket) => Socket::Simulated(socket),
        };
        Ok(Stream { socket, session: self.session })
    }
}

impl TryFrom<Stream> for Accepted {
    type Error = io::Error;

    fn try_from(Stream { socket, session }: Stream) -> io::Result<Self> {
        let socket = match socket {
            Socket::Real(socket) => Detached::Real(socket.into_std()?),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => Detached::Simulated(socket),
        };
        Ok(Self { socket, session })
    }
}

impl Stream {
    pub(super) fn raw_fd(&self) -> Option<RawFd> {
        match &self.socket {
            Socket::Real(socket) => Some(socket.as_raw_fd()),
            #[cfg(feature = "sim")]
            Socket::Simulated(_) => None,
        }
    }

    /// Resolves when a read is likely to find something, so that a quiet peer needs no buffer.
    pub(super) fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.socket {
            _ if self.session.as_ref().is_some_and(|it| it.has_input()) => Poll::Ready(Ok(())),
            Socket::Real(socket) => socket.poll_read_ready(cx),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => {
                socket.stream.poll_peek(cx, &mut tokio::io::ReadBuf::new(&mut [0])).map_ok(drop)
            }
        }
    }

    /// Reads into the spare capacity of `buffer`, which must have some. 0 is the end of the stream.
    pub(super) fn poll_read_into(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        debug_assert!(buffer.capacity() > buffer.len(), "the buffer would grow uncharged");
        pin!(self.read_buf(buffer)).poll(cx)
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.session.is_some()
    }

    pub(super) fn unflushed_bytes(&self) -> usize {
        self.session.as_ref().map_or(0, |session| session.unflushed_bytes())
    }

    pub(super) fn can_send_file(&self) -> bool {
        cfg!(target_os = "linux") && !self.is_encrypted() && matches!(self.socket, Socket::Real(_))
    }

    /// Sends up to `len` bytes of `file` straight from the page cache. 0 is the end of the file.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        file: BorrowedFd<'_>,
        position: u64,
        len: usize,
    ) -> Poll<io::Result<usize>> {
        #[cfg(target_os = "linux")]
        if let Self { socket: Socket::Real(socket), session: None } = &*self {
            let mut position = position.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
            loop {
                std::task::ready!(socket.poll_write_ready(cx))?;
                let sent = socket.try_io(tokio::io::Interest::WRITABLE, || {
                    Ok(nix::sys::sendfile::sendfile64(socket, file, Some(&mut position), len)?)
                });
                match sent {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    sent => return Poll::Ready(sent),
                }
            }
        }
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
