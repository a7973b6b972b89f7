//! Answers greetings at the cluster's listener, and sends each connection down its lane.

use std::io;
use std::net::SocketAddr;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ottla_network::{Acceptor, Listener, Relay, Stream, Thread};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::greeting::{self, Hello, Lane};
use super::{CONNECT_TIMEOUT, Peers};

/// Further connections wait in the listener's backlog.
const MAX_GREETINGS: usize = 64;

/// The listeners for the lanes' servers. Connections wait in them until those start.
pub(crate) struct Lanes {
    pub(crate) control: Listener,
    pub(crate) data: Listener,
    pub(crate) transactions: Listener,
}

impl Peers {
    /// Serves `listener` until the thread is stopped.
    pub(crate) async fn open_door(&self, listener: Listener) -> io::Result<(Thread, Lanes)> {
        let (to_control, control) = Relay::new(listener.local_addr());
        let (to_data, data) = Relay::new(listener.local_addr());
        let (to_transactions, transactions) = Relay::new(listener.local_addr());
        let door = Door { peers: self.clone(), to_control, to_data, to_transactions };
        let (failure, failed) = oneshot::channel();
        let thread = self.0.host.spawn("peer-door", async move {
            match Acceptor::new(listener) {
                Ok(acceptor) => {
                    drop(failure);
                    door.serve(acceptor).await;
                }
                Err(error) => drop(failure.send(error)),
            }
        })?;
        failed.await.map_or(Ok((thread, Lanes { control, data, transactions })), Err)
    }
}

struct Door {
    peers: Peers,
    to_control: Relay,
    to_data: Relay,
    to_transactions: Relay,
}

impl Door {
    async fn serve(&self, mut acceptor: Acceptor) {
        let mut greetings = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = greetings.next() => {}
                (stream, peer) = acceptor.accept(), if greetings.len() < MAX_GREETINGS => {
                    greetings.push(self.admit(stream, peer));
                }
            }
        }
    }

    async fn admit(&self, stream: Stream, peer: SocketAddr) {
        let greeted = timeout(CONNECT_TIMEOUT, self.greet(stream, peer)).await;
        match greeted.unwrap_or_else(|late| Err(late.into())) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(%peer, "closed a connection to the cluster's listener: {error}");
            }
            Err(error) => tracing::debug!(%peer, "connection ended: {error}"),
        }
    }

    /// The caller learns from the answer why it is turned away, and reports that itself.
    async fn greet(&self, stream: Stream, peer: SocketAddr) -> io::Result<()> {
        let mut stream = self.peers.0.proof.demand(stream).await?;
        let hello: Hello = greeting::receive(&mut stream).await?;
        let standing = self.peers.standing();
        greeting::send(&mut stream, &standing).await?;
        match hello.lane.filter(|_| hello.is_meant_for(&standing)) {
            Some(Lane::Control) => self.to_control.pass(stream, peer),
            Some(Lane::Data) => self.to_data.pass(stream, peer),
            Some(Lane::Transactions) => self.to_transactions.pass(stream, peer),
            None => Ok(()),
        }
    }
}
