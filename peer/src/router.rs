//! The answering end: decodes each request, and hands it to the handler of its key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use ottla_network::{
    FileRegion, Handler, Host, Listener, Outcome, Peer, Reply, Server, ServerOptions,
};

use crate::Call;
use crate::call::{NO_REPLY, Status, encode_reply, split_request};

/// Takes the connection's state, the correlation id and the call's bytes.
type Route<S> = Box<dyn Fn(&S, u32, &[u8]) -> postcard::Result<Outcome> + Send + Sync>;

/// The handlers of one lane. `S` is the state that each connection has.
///
/// Handlers are called in the order of the requests, on the connection's thread, and must not
/// block. The futures that they return run side by side, and are dropped if the connection closes.
pub struct Router<S> {
    routes: BTreeMap<u16, Route<S>>,
}

/// A handler's answer. A plain reply converts into one.
pub struct Response<R> {
    reply: Result<R, String>,
    payload: Reply,
}

impl<S: Clone + Send + Sync + 'static> Router<S> {
    /// Knows no call yet.
    pub fn new() -> Self {
        Self { routes: BTreeMap::new() }
    }

    /// Answers each `C` with what `handler` gives.
    ///
    /// # Panics
    /// If another call has the same key.
    #[must_use]
    pub fn on<C: Call, F>(self, handler: impl Fn(S, C) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: Into<Response<C::Reply>>> + Send + 'static,
    {
        self.route::<C>(move |state, id, call| {
            if id == NO_REPLY {
                return Outcome::close("a call that has a reply was sent as a notification");
            }
            let response = handler(state.clone(), call);
            Outcome::unordered(async move { response.await.into().finish(id) })
        })
    }

    /// Hands each `C` to `handler`, and sends no reply. An error closes the connection.
    ///
    /// # Panics
    /// If another call has the same key.
    #[must_use]
    pub fn on_notification<C: Call<Reply = ()>>(
        self,
        handler: impl Fn(&S, C) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.route::<C>(move |state, _, call| {
            handler(state, call).map_or_else(Outcome::close, |()| Outcome::silence())
        })
    }

    fn route<C: Call>(
        mut self,
        handler: impl Fn(&S, u32, C) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        let route = move |state: &S, id, bytes: &[u8]| {
            postcard::from_bytes(bytes).map(|call| handler(state, id, call))
        };
        let other = self.routes.insert(C::KEY, Box::new(route));
        assert!(other.is_none(), "two calls have the key {}", C::KEY);
        self
    }

    /// Serves `listener`, which is one of [`Lanes`](crate::Lanes), on threads of its own.
    /// `new_state` is called for each connection.
    ///
    /// # Errors
    /// When the system refuses a thread.
    pub async fn serve(
        self,
        host: &Host,
        listener: Listener,
        options: ServerOptions,
        new_state: impl Fn(&Peer) -> S + Clone + Send + 'static,
    ) -> io::Result<Server> {
        let router = Arc::new(self);
        let new_handler =
            move |peer| Dispatcher { router: router.clone(), state: new_state(&peer) };
        Server::start(host, vec![listener], options, new_handler).await
    }
}

impl<S: Clone + Send + Sync + 'static> Default for Router<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: serde::Serialize> Response<R> {
    /// Makes the caller's call fail with [`CallError::Refused`](crate::CallError::Refused).
    pub fn refuse(why: impl fmt::Display) -> Self {
        Self { reply: Err(why.to_string()), payload: Bytes::new().into() }
    }

    /// Appends a region of a file to the [payload](crate::Connection::call_with_payload). A large
    /// one leaves by `sendfile`.
    pub fn push_region(&mut self, region: impl FileRegion) {
        self.payload.push_region(region, Bytes::new());
    }

    fn finish(self, id: u32) -> Reply {
        let head = match &self.reply {
            Ok(reply) => encode_reply(id, Status::Replied, reply),
            Err(why) => encode_reply(id, Status::Refused, why),
        };
        self.payload.after(head.into())
    }
}

impl<R> From<R> for Response<R> {
    fn from(reply: R) -> Self {
        Self { reply: Ok(reply), payload: Bytes::new().into() }
    }
}

struct Dispatcher<S> {
    router: Arc<Router<S>>,
    state: S,
}

impl<S: Send + Sync + 'static> Handler for Dispatcher<S> {
    async fn handle(&mut self, frame: Bytes) -> Outcome {
        let Some((id, key, call)) = split_request(&frame) else {
            return Outcome::close("a node's request has no header");
        };
        let why = match self.router.routes.get(&key).map(|route| route(&self.state, id, call)) {
            Some(Ok(outcome)) => return outcome,
            Some(Err(error)) => format!("call {key} is malformed: {error}"),
            None => format!("this lane has no call {key}"),
        };
        match id {
            NO_REPLY => Outcome::close(why),
            _ => Outcome::reply(Response::<()>::refuse(why).finish(id)),
        }
    }
}

impl<S> fmt::Debug for Router<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("keys", &self.routes.keys()).finish()
    }
}

impl<R> fmt::Debug for Response<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("payload", &self.payload).finish_non_exhaustive()
    }
}
