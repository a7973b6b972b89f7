//! What a protocol plugs into the server.

use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;

use super::reply::Reply;
use crate::Purgatory;

/// Answers the requests of one connection.
///
/// Requests reach [`Self::handle`] one at a time and in order, and replies leave in that order. A
/// request's effects belong in `handle`, which holds back the later requests until it returns.
/// Mere waiting belongs in [`Outcome::later`], where requests that allow it overlap.
///
/// A panic in a handler is not contained: it ends the processor and all its connections, and each
/// acceptor stops when it next deals a connection to that processor.
pub trait Handler: Send + Sync + 'static {
    /// Whether `request` may start while earlier requests that also said so are still waiting.
    /// Any other request waits for all before it, and all after it wait for it.
    fn may_overlap(&self, request: &[u8]) -> bool {
        let _ = request;
        false
    }

    /// Whether the peer has proved that it belongs. Until this has once been true, the connection
    /// is on [probation](crate::ServerOptions::probation).
    fn is_admitted(&self) -> bool {
        true
    }

    /// Ready, with the reason to log, once the peer has lost its right to the connection. That then
    /// closes at once, with only the replies that are ready. It is not polled again.
    fn poll_revoked(&self, cx: &mut Context<'_>) -> Poll<&'static str> {
        let _ = cx;
        Poll::Pending
    }

    /// No request starts before this moment, and little more is read. Replies still leave.
    fn muted_until(&self) -> Option<Instant> {
        None
    }

    /// Carries out a request: a frame without its length.
    ///
    /// This runs on the connection's processor, so it must not block. It is dropped half-way only
    /// when the server stops. `request` shares the connection's buffer, which counts against the
    /// memory budget only until this returns: copy what must live longer.
    fn handle(&mut self, request: Bytes) -> impl Future<Output = Outcome> + Send;
}

/// What becomes of a request.
pub struct Outcome(pub(super) Action);

pub(super) enum Action {
    Reply(Reply),
    Later { held_bytes: usize, outcome: Pin<Box<dyn Future<Output = Outcome> + Send>> },
    Unordered(Pin<Box<dyn Future<Output = Reply> + Send>>),
    Last(Reply, String),
    Silence,
    Close(String),
}

impl Outcome {
    /// Sends `reply`.
    pub fn reply(reply: impl Into<Reply>) -> Self {
        Self(Action::Reply(reply.into()))
    }

    /// Keeps the request's place among the replies until `outcome` resolves.
    ///
    /// `outcome` is first polled when all earlier replies are on their way, and is dropped if the
    /// peer leaves. `held_bytes` is roughly the memory that it holds, for the budget. When another
    /// connection's request wakes it, that connection's processor may be the one to poll it.
    pub fn later(held_bytes: usize, outcome: impl Future<Output = Self> + Send + 'static) -> Self {
        Self(Action::Later { held_bytes, outcome: Box::pin(outcome) })
    }

    /// Sends `reply` whenever it resolves, ahead of earlier replies that are not ready. For a
    /// protocol whose replies name their requests.
    ///
    /// Later requests do not wait for it. It is dropped if the peer leaves. A connection with 4,096
    /// of them outstanding admits no further request.
    pub fn unordered(reply: impl Future<Output = Reply> + Send + 'static) -> Self {
        Self(Action::Unordered(Box::pin(reply)))
    }

    /// Sends `reply`, and then closes the connection and logs `reason`.
    pub fn last_reply(reply: impl Into<Reply>, reason: impl fmt::Display) -> Self {
        Self(Action::Last(reply.into(), reason.to_string()))
    }

    /// Sends nothing.
    pub fn silence() -> Self {
        Self(Action::Silence)
    }

    /// Closes the connection once the earlier replies have left, and logs `reason`.
    pub fn close(reason: impl fmt::Display) -> Self {
        Self(Action::Close(reason.to_string()))
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Action::Reply(reply) | Action::Last(reply, _) => reply.fmt(f),
            Action::Later { .. } => f.write_str("Later"),
            Action::Unordered(_) => f.write_str("Unordered"),
            Action::Silence => f.write_str("Silence"),
            Action::Close(reason) => f.debug_tuple("Close").field(reason).finish(),
        }
    }
}

/// A new connection, as told to whoever makes its [`Handler`].
#[derive(Debug)]
pub struct Peer {
    pub(super) address: SocketAddr,
    pub(super) listener: usize,
    pub(super) processor: usize,
    pub(super) purgatory: Purgatory,
    pub(super) subject: Option<String>,
}

impl Peer {
    /// Where the connection comes from.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The subject of the peer's certificate, if it showed one. See
    /// [`Stream::peer_subject`](crate::Stream::peer_subject).
    pub fn subject(&self) -> Option<&str> {
        self.subject.as_deref()
    }

    /// Which of the server's listeners accepted it, counted from 0 in the order given.
    pub fn listener(&self) -> usize {
        self.listener
    }

    /// Which processor owns it for life, counted from 0. State that is kept per processor is
    /// seldom contended.
    pub fn processor(&self) -> usize {
        self.processor
    }

    /// The purgatory of the processor that owns the connection.
    pub fn purgatory(&self) -> &Purgatory {
        &self.purgatory
    }
}
