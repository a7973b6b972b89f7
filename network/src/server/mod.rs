//! The reactor: acceptors deal connections out to processors, which keep them.

mod budget;
mod connection;
mod handler;
mod inbox;
mod options;
mod outbox;
mod relay;
mod reply;
mod socket;
mod stalls;
mod writer;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use budget::Budget;
use connection::Connection;
pub use handler::{Handler, Outcome, Peer};
pub use options::ServerOptions;
pub use relay::{Acceptor, Relay};
pub use reply::{FileRegion, Reply};
pub use socket::Listener;
use socket::{Accepted, ActiveListener};
pub use stalls::Stalls;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::{Host, Pulse, Purgatory, Thread};

/// A frame starts with the length of the rest, as a big-endian `i32`.
const PREFIX_BYTES: usize = 4;
/// Connections that wait for one processor to pick them up.
const HANDOVER_QUEUE_LEN: usize = 64;
/// The pause after a failed accept, whose usual cause, a lack of descriptors, takes time to pass.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

/// Serves connections until it is stopped or dropped.
///
/// The process must ignore `SIGPIPE`, as Rust programs do by default: `sendfile` cannot suppress it.
#[derive(Debug)]
pub struct Server {
    processors: Vec<Thread>,
    acceptors: Vec<Thread>,
    stalls: Stalls,
}

/// What all connections of a server share.
struct Shared {
    options: ServerOptions,
    budget: Budget,
    /// For small frames, once `budget` has run out.
    reserve: Budget,
    connection_slots: Arc<Semaphore>,
    stalls: Stalls,
}

struct Arrival {
    socket: Accepted,
    address: SocketAddr,
    listener: usize,
    slot: OwnedSemaphorePermit,
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error("the peer closed it")]
    HungUp,
    #[error("it was idle for too long")]
    Idle,
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error("a frame claims {claimed} bytes, outside 0 to {max}; is the peer using TLS or HTTP?")]
    BadLength { claimed: i32, max: usize },
    #[error("a frame stayed incomplete for too long")]
    HalfSent,
    #[error("the peer stopped reading its replies")]
    NotReading,
    #[error("a reply of {0} bytes does not fit a frame")]
    ReplyTooLong(usize),
    #[error("a file could not be sent: {0}")]
    File(io::Error),
    #[error("{0}")]
    Refused(String),
}

impl Server {
    /// Starts the threads. `new_handler` is called for each connection, on its processor.
    ///
    /// # Errors
    /// When the system refuses a thread, a descriptor or a socket option.
    pub async fn start<H: Handler>(
        host: &Host,
        listeners: Vec<Listener>,
        options: ServerOptions,
        new_handler: impl Fn(Peer) -> H + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let reserve_bytes = options.memory_budget_bytes / 8;
        let shared = Arc::new(Shared {
            budget: Budget::new(options.memory_budget_bytes - reserve_bytes),
            reserve: Budget::new(reserve_bytes),
            connection_slots: Arc::new(Semaphore::new(options.max_connections)),
            stalls: Stalls::default(),
            options,
        });
        let (mut processors, mut acceptors, mut queues) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..shared.options.processors {
            let (sender, arrivals) = mpsc::channel(HANDOVER_QUEUE_LEN);
            let main = process(index, arrivals, shared.clone(), new_handler.clone());
            processors.push(host.spawn(&format!("{}-{index}", shared.options.name), main)?);
            queues.push(sender);
        }
        for (index, listener) in listeners.into_iter().enumerate() {
            listener.configure(&shared.options)?;
            acceptors.push(start_acceptor(host, listener, index, &shared, queues.clone()).await?);
        }
        Ok(Self { processors, acceptors, stalls: shared.stalls.clone() })
    }

    /// The threads that own connections, in the order of [`Peer::processor`].
    pub fn processors(&self) -> impl Iterator<Item = Pulse> {
        self.processors.iter().map(Thread::pulse)
    }

    /// For how long connections have held up their processors.
    pub fn stalls(&self) -> Stalls {
        self.stalls.clone()
    }

    /// The threads that accept connections, in the order of the listeners.
    pub fn acceptors(&self) -> impl Iterator<Item = Pulse> {
        self.acceptors.iter().map(Thread::pulse)
    }

    /// Closes the listeners and every connection, and waits until all handlers have been dropped.
    /// Requests under way get no reply.
    pub async fn stop(self) {
        for thread in self.processors.into_iter().chain(self.acceptors).rev() {
            thread.stop().await;
        }
    }
}

async fn start_acceptor(
    host: &Host,
    listener: Listener,
    index: usize,
    shared: &Shared,
    processors: Vec<mpsc::Sender<Arrival>>,
) -> io::Result<Thread> {
    let slots = shared.connection_slots.clone();
    let (failure, failed) = oneshot::channel();
    let thread = host.spawn(&format!("acceptor-{index}"), async move {
        match listener.activate() {
            Ok(listener) => {
                drop(failure);
                accept(listener, index, slots, processors).await;
            }
            Err(error) => drop(failure.send(error)),
        }
    })?;
    failed.await.map_or(Ok(thread), Err)
}

async fn accept(
    mut listener: ActiveListener,
    index: usize,
    slots: Arc<Semaphore>,
    processors: Vec<mpsc::Sender<Arrival>>,
) {
    for processor in processors.iter().cycle() {
        let (socket, address) = next_connection(&mut listener).await;
        // Taken after the accept, so that a quiet listener does not sit on the last slot.
        let Ok(slot) = slots.clone().acquire_owned().await else { return };
        if processor.send(Arrival { socket, address, listener: index, slot }).await.is_err() {
            return;
        }
    }
}

async fn next_connection(listener: &mut ActiveListener) -> (Accepted, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
}

async fn process<H: Handler>(
    processor: usize,
    mut arrivals: mpsc::Receiver<Arrival>,
    shared: Arc<Shared>,
    new_handler: impl Fn(Peer) -> H,
) {
    let purgatory = Purgatory::new();
    let mut deadlines = std::pin::pin!(purgatory.drive());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            never = &mut deadlines => match never {},
            Some(ended) = connections.join_next() => {
                if let Err(Ok(panic)) = ended.map_err(tokio::task::JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic);
                }
            }
            Some(arrival) = arrivals.recv() => {
                let Arrival { address, listener, .. } = arrival;
                let purgatory = purgatory.clone();
                let handler = new_handler(Peer { address, listener, processor, purgatory });
                connections.spawn(serve(arrival, shared.clone(), handler));
            }
        }
    }
}

async fn serve(arrival: Arrival, shared: Arc<Shared>, handler: impl Handler) {
    let ending = match arrival.socket.activate() {
        Ok(stream) => {
            let serving = std::pin::pin!(Connection::new(stream, &shared).serve(handler));
            shared.stalls.watch(serving).await
        }
        Err(error) => Ending::Socket(error),
    };
    let peer = arrival.address;
    match ending {
        Ending::HungUp | Ending::Idle | Ending::Socket(_) => {
            tracing::debug!(%peer, "connection ended: {ending}");
        }
        _ => tracing::warn!(%peer, "closed a connection: {ending}"),
    }
    drop(arrival.slot);
}
