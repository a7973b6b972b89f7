//! Where connections come from: TCP, turmoil's imitation of it, or a relay.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use socket2::{Domain, SockRef, Socket, Type};
use tokio::sync::mpsc;

use super::ServerOptions;
use super::stream::Accepted;
use crate::host::{self, Host, Kind, Stream};
use crate::tls;

/// Connections that the kernel holds while the acceptor is busy or at its limit.
const BACKLOG: i32 = 4096;
const ANY_IPV4: &str = "0.0.0.0";

/// Where connections come from: a port, or a [`Relay`](super::Relay).
enum Source<R> {
    Real(R),
    #[cfg(feature = "sim")]
    Simulated(turmoil::net::TcpListener),
    Relayed(mpsc::Receiver<(Accepted, SocketAddr)>),
}

/// A bound port that no server accepts from yet, or the far end of a [`Relay`](super::Relay). Peers
/// that connect meanwhile wait in its backlog.
pub struct Listener {
    socket: Source<std::net::TcpListener>,
    address: SocketAddr,
    pub(super) tls: Option<tls::Server>,
}

impl Listener {
    /// Binds `port` (0 for any free one) on a name or address; `""` and `0.0.0.0` mean every
    /// interface, over IPv6 as well, as in Java. Resolving a name blocks.
    ///
    /// # Errors
    /// When the name does not resolve or the port is not to be had.
    pub async fn bind(host: &Host, interface: &str, port: u16) -> io::Result<Self> {
        match &host.0 {
            Kind::Real => {
                let socket = bind_real(interface, port)?;
                let mut address = socket.local_addr()?;
                if interface == ANY_IPV4 {
                    address.set_ip(Ipv4Addr::UNSPECIFIED.into());
                }
                Ok(Self { address, socket: Source::Real(socket), tls: None })
            }
            #[cfg(feature = "sim")]
            Kind::Simulated(_) => {
                let interface = if interface.is_empty() { ANY_IPV4 } else { interface };
                let socket = turmoil::net::TcpListener::bind((interface, port)).await?;
                Ok(Self {
                    address: socket.local_addr()?,
                    socket: Source::Simulated(socket),
                    tls: None,
                })
            }
        }
    }

    pub(super) fn relayed(
        passed: mpsc::Receiver<(Accepted, SocketAddr)>,
        address: SocketAddr,
    ) -> Self {
        Self { socket: Source::Relayed(passed), address, tls: None }
    }

    /// Has a [`Server`](super::Server) speak TLS on it. File regions are then copied, not sent.
    #[must_use]
    pub fn with_tls(self, tls: tls::Server) -> Self {
        Self { tls: Some(tls), ..self }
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
        "" | ANY_IPV4 => {
            vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
        }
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
                // A dual-stack listener reports IPv4 peers in IPv6's notation.
                let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                Ok((Stream::from(host::Socket::Real(socket)).try_into()?, address))
            }
            #[cfg(feature = "sim")]
            Source::Simulated(listener) => {
                let (socket, address) = listener.accept().await?;
                Ok((Stream::from(host::Socket::Simulated(socket.into())).try_into()?, address))
            }
            Source::Relayed(passed) => match passed.recv().await {
                Some(connection) => Ok(connection),
                None => std::future::pending().await,
            },
        }
    }
}
