//! The controller listener: answers greetings, and passes each connection to its lane's server.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ottla_network::{Acceptor, Listener, Relay, Stream, Thread};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::greeting::{self, FirstRelease, Hello};
use crate::peers::CONNECT_TIMEOUT;
use crate::{Lane, Peers};

/// Further connections wait in the listener's backlog.
const MAX_GREETINGS: usize = 64;
/// A node that is turned away tries again many times a second.
const WARN_EVERY: Duration = Duration::from_secs(5);

/// The listeners for the lanes' servers. Connections wait in them until those start.
#[derive(Debug)]
pub struct Lanes([Option<Listener>; Lane::ALL.len()]);

impl Lanes {
    /// The listener that gets the connections of `lane`, unless it has been taken.
    pub fn take(&mut self, lane: Lane) -> Option<Listener> {
        self.0[lane as usize].take()
    }
}

impl Peers {
    /// Serves `listener` until the thread is stopped.
    ///
    /// # Errors
    /// When the system refuses a thread or a descriptor.
    pub async fn listen(&self, listener: Listener) -> io::Result<(Thread, Lanes)> {
        let mut relays = Vec::new();
        let lanes = Lanes(Lane::ALL.map(|_| {
            let (relay, lane) = Relay::new(listener.local_addr());
            relays.push(relay);
            Some(lane)
        }));
        let greeter = Greeter { peers: self.clone(), relays };
        let (failure, failed) = oneshot::channel();
        let thread = self.host().spawn("peer-acceptor", async move {
            match Acceptor::new(listener) {
                Ok(acceptor) => {
                    drop(failure);
                    greeter.serve(acceptor).await;
                }
                Err(error) => drop(failure.send(error)),
            }
        })?;
        failed.await.map_or(Ok((thread, lanes)), Err)
    }
}

struct Greeter {
    peers: Peers,
    /// By the lane's number.
    relays: Vec<Relay>,
}

impl Greeter {
    async fn serve(&self, mut acceptor: Acceptor) {
        let (mut greetings, mut next_warning) = (FuturesUnordered::new(), Instant::now());
        loop {
            tokio::select! {
                biased;
                Some(greeted) = greetings.next() => {
                    if let Err((peer, error)) = greeted {
                        self.report(peer, &error, &mut next_warning);
                    }
                }
                (stream, peer) = acceptor.accept(), if greetings.len() < MAX_GREETINGS => {
                    greetings.push(async move {
                        let greeted = timeout(CONNECT_TIMEOUT, self.greet(stream, peer)).await;
                        greeted.unwrap_or_else(|late| Err(late.into())).map_err(|it| (peer, it))
                    });
                }
            }
        }
    }

    /// A caller that has authenticated learns from the answer why it is turned away, and reports
    /// that itself.
    async fn greet(&self, stream: Stream, peer: SocketAddr) -> io::Result<()> {
        let mut stream = self.peers.authenticator().accept(stream).await?;
        let hello: Hello = greeting::receive(&mut stream).await?;
        let own = self.peers.own_info();
        greeting::send(&mut stream, &own).await?;
        let is_admitted = hello.to == own.node
            && own.cluster.is_some()
            && hello.cluster == own.cluster
            && own.versions.negotiate(hello.versions).is_some();
        let relay = hello.lane.and_then(|lane| self.relays.get(usize::from(lane)));
        relay.filter(|_| is_admitted).map_or(Ok(()), |relay| relay.pass(stream, peer))
    }

    fn report(&self, peer: SocketAddr, error: &io::Error, next_warning: &mut Instant) {
        if error.get_ref().is_some_and(|cause| cause.is::<FirstRelease>()) {
            self.peers.on_greeted_by_0_1(peer.ip());
        }
        if error.kind() == io::ErrorKind::InvalidData && *next_warning <= Instant::now() {
            *next_warning = Instant::now() + WARN_EVERY;
            tracing::warn!(%peer, "closed a connection to the controller listener: {error}");
        } else {
            tracing::debug!(%peer, "connection ended: {error}");
        }
    }
}
