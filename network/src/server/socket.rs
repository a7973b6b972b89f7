//! TCP, or turmoil's imitation of it, behind one set of calls.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::BorrowedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::BytesMut;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;

use super::ServerOptions;
use crate::host::{self, Host, Kind};

/// Connections that the kernel holds while the acceptor is busy or at its limit.
const BACKLOG: i32 = 4096;

/// The real thing or the simulated one.
enum Either<R, #[cfg(feature = "sim")] S> {
    Real(R),
    #[cfg(feature = "sim")]
    Simulated(S),
}

macro_rules! either {
    ($real:ty, $simulated:ident) => {
        cfg_select! {
            feature = "sim" => { Either<$real, turmoil::net::$simulated> }
            _ => { Either<$real> }
        }
    };
}

/// Where connections come from: a port, or a [`Relay`](super::Relay).
enum Source<R> {
    Real(R),
    #[cfg(feature = "sim")]
    Simulated(turmoil::net::TcpListener),
    Relayed(mpsc::Receiver<(Accepted, SocketAddr)>),
}

/// A bound port that no server accepts from yet. Peers that connect meanwhile wait in its backlog.
pub struct Listener {
    socket: Source<std::net::TcpListener>,
    address: SocketAddr,
}

impl Listener {
    /// Binds `port` (0 for any free one) on a name or address; `""` means every interface.
    /// Resolving a name blocks.
    ///
    /// # Errors
    /// When the name does not resolve or the port is not to be had.
    pub async fn bind(host: &Host, interface: &str, port: u16) -> io::Result<Self> {
        match &host.0 {
            Kind::Real => {
                let socket = bind_real(interface, port)?;
                Ok(Self { address: socket.local_addr()?, socket: Source::Real(socket) })
            }
            #[cfg(feature = "sim")]
            Kind::Simulated(_) => {
                let interface = if interface.is_empty() { "0.0.0.0" } else { interface };
                let socket = turmoil::net::TcpListener::bind((interface, port)).await?;
                Ok(Self { address: socket.local_addr()?, socket: Source::Simulated(socket) })
            }
        }
    }

    pub(super) fn relayed(
        passed: mpsc::Receiver<(Accepted, SocketAddr)>,
        address: SocketAddr,
    ) -> Self {
        Self { socket: Source::Relayed(passed), address }
    }

    /// The address that was bound, with the port that the system chose.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Gives up the socket, which is non-blocking, to a server of another protocol.
    ///
    /// # Errors
    /// On a simulated host, or behind a relay: neither has a socket of the system.
    pub fn into_std(self) -> io::Result<std::net::TcpListener> {
        match self.socket {
            Source::Real(socket) => Ok(socket),
            #[cfg(feature = "sim")]
            Source::Simulated(_) => Err(io::ErrorKind::Unsupported.into()),
            Source::Relayed(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Accepted sockets inherit these sizes, which must be known before the handshake.
    pub(super) fn configure(&self, options: &ServerOptions) -> io::Result<()> {
        match &self.socket {
            Source::Real(socket) => {
                let socket = SockRef::from(socket);
                options.send_buffer_bytes.map_or(Ok(()), |n| socket.set_send_buffer_size(n))?;
                options.receive_buffer_bytes.map_or(Ok(()), |n| socket.set_recv_buffer_size(n))
            }
            #[cfg(feature = "sim")]
            Source::Simulated(_) => Ok(()),
            Source::Relayed(_) => Ok(()),
        }
    }

    /// Registers with the caller's runtime.
    pub(super) fn activate(self) -> io::Result<ActiveListener> {
        Ok(ActiveListener(match self.socket {
            Source::Real(socket) => Source::Real(tokio::net::TcpListener::from_std(socket)?),
            #[cfg(feature = "sim")]
            Source::Simulated(socket) => Source::Simulated(socket),
            Source::Relayed(passed) => Source::Relayed(passed),
        }))
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Listener").field(&self.address).finish()
    }
}

fn bind_real(interface: &str, port: u16) -> io::Result<std::net::TcpListener> {
    let candidates: Vec<SocketAddr> = match interface {
        "" => vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()],
        name => {
            // IPv4 first, as Java has it: `localhost` must answer on 127.0.0.1.
            let mut addresses: Vec<_> = (name, port).to_socket_addrs()?.collect();
            addresses.sort_by_key(SocketAddr::is_ipv6);
            addresses
        }
    };
    let mut outcome = Err(io::Error::new(io::ErrorKind::NotFound, "the name has no address"));
    for address in candidates {
        outcome = listen(address);
        // A taken port must not be hidden by settling for another address family.
        if !outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse) {
            break;
        }
    }
    outcome
}

fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // A restart must not wait for the last run's connections to leave TIME_WAIT.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub(super) struct ActiveListener(Source<tokio::net::TcpListener>);

impl ActiveListener {
    pub(super) async fn accept(&mut self) -> io::Result<(Accepted, SocketAddr)> {
        match &mut self.0 {
            Source::Real(listener) => {
                let (socket, address) = listener.accept().await?;
                Ok((Accepted(Either::Real(socket.into_std()?)), address))
            }
            #[cfg(feature = "sim")]
            Source::Simulated(listener) => {
                let (socket, address) = listener.accept().await?;
                Ok((Accepted(Either::Simulated(socket)), address))
            }
            Source::Relayed(passed) => match passed.recv().await {
                Some(connection) => Ok(connection),
                None => std::future::pending().await,
            },
        }
    }
}

/// A connection on its way from the acceptor's runtime to a processor's.
pub(super) struct Accepted(either!(std::net::TcpStream, TcpStream));

impl Accepted {
    /// Registers with the caller's runtime.
    pub(super) fn activate(self) -> io::Result<Stream> {
        Ok(Stream(match self.0 {
            Either::Real(socket) => {
                socket.set_nodelay(true)?;
                SockRef::from(&socket).set_keepalive(true)?;
                Either::Real(tokio::net::TcpStream::from_std(socket)?)
            }
            #[cfg(feature = "sim")]
            Either::Simulated(socket) => Either::Simulated(socket),
        }))
    }
}

impl TryFrom<host::Stream> for Accepted {
    type Error = io::Error;

    fn try_from(stream: host::Stream) -> io::Result<Self> {
        Ok(Self(match stream.0 {
            host::Socket::Real(socket) => Either::Real(socket.into_std()?),
            #[cfg(feature = "sim")]
            host::Socket::Simulated(socket) => Either::Simulated(socket),
        }))
    }
}

impl From<Stream> for host::Stream {
    fn from(stream: Stream) -> Self {
        Self(match stream.0 {
            Either::Real(socket) => host::Socket::Real(socket),
            #[cfg(feature = "sim")]
            Either::Simulated(socket) => host::Socket::Simulated(socket),
        })
    }
}

pub(super) struct Stream(either!(tokio::net::TcpStream, TcpStream));

impl Stream {
    /// Resolves when a read is likely to find something, so that a quiet peer needs no buffer.
    pub(super) fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Either::Real(socket) => socket.poll_read_ready(cx),
            #[cfg(feature = "sim")]
            Either::Simulated(socket) => {
                socket.poll_peek(cx, &mut tokio::io::ReadBuf::new(&mut [0])).map_ok(drop)
            }
        }
    }

    /// Reads into the spare capacity of `buffer`, which must have some. 0 is the end of the stream.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        debug_assert!(buffer.capacity() > buffer.len(), "the buffer would grow uncharged");
        match &mut self.0 {
            Either::Real(socket) => pin!(socket.read_buf(buffer)).poll(cx),
            #[cfg(feature = "sim")]
            Either::Simulated(socket) => pin!(socket.read_buf(buffer)).poll(cx),
        }
    }

    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Either::Real(socket) => Pin::new(socket).poll_write(cx, bytes),
            #[cfg(feature = "sim")]
            Either::Simulated(socket) => Pin::new(socket).poll_write(cx, bytes),
        }
    }

    pub(super) fn can_send_file(&self) -> bool {
        cfg!(target_os = "linux") && matches!(self.0, Either::Real(_))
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
        #[cfg_attr(not(feature = "sim"), expect(irrefutable_let_patterns))]
        if let Either::Real(socket) = &self.0 {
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
