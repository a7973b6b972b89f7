//! The reactor: acceptor threads hand connections to N processor threads, which keep them for life.

mod budget;
mod connection;
mod connections;
mod handler;
mod handoff;
mod inbox;
mod listener;
mod memory;
mod options;
mod outbox;
mod quotas;
mod relay;
mod reply;
mod stalls;
mod stream;
mod writer;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use connection::Connection;
pub use connections::Connections;
use connections::Registration;
pub use handler::{Handler, Outcome, Peer};
use handoff::{Load, ServerId, Task};
use listener::ActiveListener;
pub use listener::Listener;
use memory::Memory;
pub use options::ServerOptions;
use quotas::{ConnectionQuotas, ConnectionSlot};
pub use relay::{Acceptor, Relay};
pub use reply::{FileRegion, Reply};
pub use stalls::Stalls;
use stream::Accepted;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use crate::lock::Lock;
use crate::{Host, Pulse, Purgatory, Stream, Thread, tls};

/// A frame starts with the length of the rest, as a big-endian `i32`.
const PREFIX_BYTES: usize = 4;
/// Connections that wait for one processor to pick them up.
const HANDOVER_QUEUE_LEN: usize = 64;
/// After this long a connection goes to the next processor instead.
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(250);

/// The pause after a failed accept, whose usual cause, a lack of descriptors, takes time to pass.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

/// Serves connections until it is stopped or dropped. Dropping it does not wait for its threads.
///
/// The process must ignore `SIGPIPE`, as Rust programs do by default: `sendfile` cannot suppress
/// it.
#[derive(Debug)]
pub struct Server {
    processors: Vec<Thread>,
    acceptors: Vec<Thread>,
    stalls: Stalls,
    connections: Connections,
}

/// What all connections of a server share.
struct Shared {
    options: ServerOptions,
    memory: Memory,
    quotas: ConnectionQuotas,
    /// By listener.
    tls: Vec<Option<tls::Server>>,
    stalls: Stalls,
    connections: Connections,
}

/// What the connections of one processor share.
struct Local {
    heavy_reply_lock: Mutex<()>,
    load: Lock<Load>,
}

struct NewConnection {
    /// First, so that it is dropped before the socket.
    registration: Registration,
    socket: Accepted,
    address: SocketAddr,
    listener: usize,
    slot: ConnectionSlot,
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
enum CloseReason {
    #[error("the peer closed it")]
    HungUp,
    #[error("the server closed all its connections")]
    AllClosed,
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
    #[error("the TLS handshake failed: {0}")]
    Handshake(io::Error),
    #[error("the peer did not authenticate in time")]
    NotAdmitted,
    #[error("it held memory and made no progress, while memory was short")]
    HeldMemory,
    #[error("it had sent no request, and others waited for a connection slot")]
    UnusedSlot,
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
        let shared = Arc::new(Shared {
            memory: Memory::new(options.memory_budget_bytes),
            quotas: ConnectionQuotas::new(&options),
            tls: listeners.iter().map(|listener| listener.tls.clone()).collect(),
            stalls: Stalls::default(),
            connections: Connections::new(options.processors),
            options,
        });
        let (mut processors, mut acceptors, mut queues) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..shared.options.processors {
            let (sender, new_connections) = mpsc::channel(HANDOVER_QUEUE_LEN);
            let main = process(index, new_connections, shared.clone(), new_handler.clone());
            processors.push(host.spawn(&format!("{}-{index}", shared.options.name), main)?);
            queues.push(sender);
        }
        for (index, listener) in listeners.into_iter().enumerate() {
            listener.configure(&shared.options)?;
            acceptors.push(start_acceptor(host, listener, index, &shared, queues.clone()).await?);
        }
        let (stalls, connections) = (shared.stalls.clone(), shared.connections.clone());
        Ok(Self { processors, acceptors, stalls, connections })
    }

    /// The threads that own connections, in the order of [`Peer::processor`].
    pub fn processors(&self) -> impl Iterator<Item = Pulse> {
        self.processors.iter().map(Thread::pulse)
    }

    /// For how long connections have held up their processors.
    pub fn stalls(&self) -> Stalls {
        self.stalls.clone()
    }

    /// A way to close the connections from another thread.
    pub fn connections(&self) -> Connections {
        self.connections.clone()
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
    shared: &Arc<Shared>,
    processors: Vec<mpsc::Sender<NewConnection>>,
) -> io::Result<Thread> {
    let shared = shared.clone();
    let (failure, failed) = oneshot::channel();
    let thread = host.spawn(&format!("acceptor-{index}"), async move {
        match listener.activate() {
            Ok(listener) => {
                drop(failure);
                accept(listener, index, &shared, processors).await;
            }
            Err(error) => drop(failure.send(error)),
        }
    })?;
    failed.await.map_or(Ok(thread), Err)
}

async fn accept(
    mut listener: ActiveListener,
    index: usize,
    shared: &Shared,
    processors: Vec<mpsc::Sender<NewConnection>>,
) {
    let mut turns = (0..processors.len()).cycle();
    loop {
        let (socket, address) = next_connection(&mut listener).await;
        // Taken after the accept, so that a quiet listener does not sit on the last slot.
        let Some(slot) = shared.quotas.admit(address.ip(), &shared.options).await else {
            tracing::warn!(peer = %address, "closed a connection: its address has too many");
            continue;
        };
        let Some((processor, place)) = next_processor(&mut turns, &processors, shared).await else {
            continue;
        };
        let registration = shared.connections.register(processor, socket.raw_fd(), None);
        // Again, since a processor that was found stuck just now did not have this connection.
        if !shared.connections.is_stuck(processor) {
            place.send(NewConnection { registration, socket, address, listener: index, slot });
        }
    }
}

/// A place in the queue of the next processor that is not stuck. `None` if all are, or have ended.
async fn next_processor<'a>(
    turns: &mut impl Iterator<Item = usize>,
    processors: &'a [mpsc::Sender<NewConnection>],
    shared: &Shared,
) -> Option<(usize, mpsc::Permit<'a, NewConnection>)> {
    loop {
        let mut round = turns.by_ref().take(processors.len());
        let processor = round.find(|&it| !shared.connections.is_stuck(it))?;
        if let Ok(place) = timeout(HANDOVER_TIMEOUT, processors[processor].reserve()).await {
            return Some((processor, place.ok()?));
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
    mut new_connections: mpsc::Receiver<NewConnection>,
    shared: Arc<Shared>,
    new_handler: impl Fn(Peer) -> H + Clone + Send + 'static,
) {
    let purgatory = Purgatory::new();
    let mut deadlines = std::pin::pin!(purgatory.drive());
    let mut connections = JoinSet::new();
    let local =
        Arc::new(Local { heavy_reply_lock: Mutex::new(()), load: Lock::new(Load::default()) });
    loop {
        tokio::select! {
            biased;
            never = &mut deadlines => match never {},
            Some(ended) = connections.join_next() => {
                if let Err(Ok(panic)) = ended.map_err(tokio::task::JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic);
                }
            }
            Some(accepted) = new_connections.recv() => {
                let NewConnection { address, listener, .. } = accepted;
                let purgatory = purgatory.clone();
                let peer = Peer { address, listener, processor, purgatory, subject: None };
                let (shared, local) = (shared.clone(), local.clone());
                connections.spawn(serve(accepted, peer, shared, local, new_handler.clone()));
            }
        }
    }
}

async fn serve<H: Handler>(
    accepted: NewConnection,
    peer: Peer,
    shared: Arc<Shared>,
    local: Arc<Local>,
    new_handler: impl FnOnce(Peer) -> H,
) {
    let admit_by = Instant::now() + shared.options.probation_timeout;
    // A handshake that fails closes the socket.
    drop(accepted.registration);
    let reason = match open(accepted.socket, accepted.listener, &shared, admit_by).await {
        Ok(stream) => {
            let subject = stream.peer_subject().map(str::to_owned);
            let home = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            let task = Task::new(ServerId(Arc::as_ptr(&shared).addr()), home.clone());
            let registration =
                shared.connections.register(peer.processor, stream.raw_fd(), Some(home));
            let connection = Connection::new(registration, stream, task.clone(), &shared, admit_by);
            let handler = new_handler(Peer { subject, ..peer });
            let serving = Box::pin(connection.serve(handler, local.clone()));
            shared.stalls.watch(std::pin::pin!(task.run(serving, &local.load))).await
        }
        Err(reason) => reason,
    };
    let peer = accepted.address;
    match reason {
        CloseReason::HungUp
        | CloseReason::AllClosed
        | CloseReason::Idle
        | CloseReason::Socket(_) => {
            tracing::debug!(%peer, "connection ended: {reason}");
        }
        _ => tracing::warn!(%peer, "closed a connection: {reason}"),
    }
    drop(accepted.slot);
}

async fn open(
    socket: Accepted,
    listener: usize,
    shared: &Shared,
    by: Instant,
) -> Result<Stream, CloseReason> {
    let stream = socket.activate()?;
    let Some(tls) = &shared.tls[listener] else { return Ok(stream) };
    // Boxed, or every connection would carry room for a handshake.
    let mut handshake = Box::pin(tls.accept(stream));
    let secured = loop {
        let review = by.min(Instant::now() + connection::GRACE_UNDER_PRESSURE);
        match timeout_at(review, &mut handshake).await {
            Ok(secured) => break secured,
            Err(_) if review == by => return Err(CloseReason::NotAdmitted),
            Err(_) if shared.quotas.is_full() => return Err(CloseReason::UnusedSlot),
            Err(_) => {}
        }
    };
    secured.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => CloseReason::Handshake(error),
        _ => CloseReason::Socket(error),
    })
}
