//! One port for several servers: the caller accepts, reads a greeting, and passes the connection
//! on.

use std::io;
use std::net::SocketAddr;

use tokio::sync::mpsc;

use super::listener::{ActiveListener, Listener};
use super::stream::Accepted;
use crate::Stream;

/// Connections that wait for a server to start or to take them.
const QUEUE_LEN: usize = 64;

/// Accepts connections for a caller that speaks on them itself.
pub struct Acceptor(ActiveListener);

/// Feeds the [`Listener`] that [`Relay::new`] made with it.
#[derive(Clone)]
pub struct Relay(mpsc::Sender<(Accepted, SocketAddr)>);

impl Acceptor {
    /// Takes `listener` over, on the caller's runtime. Its [TLS](Listener::with_tls) is not
    /// applied: streams come plain, for the caller to [secure](crate::tls::Server::accept).
    ///
    /// # Errors
    /// When the runtime cannot watch another socket.
    pub fn new(listener: Listener) -> io::Result<Self> {
        listener.activate().map(Self)
    }

    /// Waits for the next connection, outlasting any lack of descriptors. Cancelling loses none.
    pub async fn accept(&mut self) -> (Stream, SocketAddr) {
        loop {
            let (socket, address) = super::next_connection(&mut self.0).await;
            match socket.activate() {
                Ok(stream) => return (stream, address),
                Err(error) => tracing::debug!(%address, %error, "connection ended"),
            }
        }
    }
}

impl Relay {
    /// A relay, and a listener for a [`Server`](crate::Server) that gets only what is passed to it.
    /// `address` is what that listener reports as its own.
    pub fn new(address: SocketAddr) -> (Self, Listener) {
        let (sender, passed) = mpsc::channel(QUEUE_LEN);
        (Self(sender), Listener::relayed(passed, address))
    }

    /// Hands over `stream`, which comes from `peer`. The server reads on from where the caller has.
    /// An encrypted stream stays so, and its listener must then have no TLS of its own.
    ///
    /// # Errors
    /// When the server has stopped, or 64 connections wait for it. The connection is then closed.
    pub fn pass(&self, stream: Stream, peer: SocketAddr) -> io::Result<()> {
        let passed = self.0.try_send((stream.try_into()?, peer));
        passed.map_err(|_| io::Error::other("the server is taking no connections"))
    }
}

impl std::fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Acceptor").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Relay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Relay").finish_non_exhaustive()
    }
}
