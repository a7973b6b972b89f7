//! The calling end of one connection: a task that writes requests, and hands each reply to its
//! caller.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::{Buf, Bytes};
use ottla_ids::NodeId;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::call::{NO_REPLY, RequestFrame, Status};
use crate::frame::FrameReader;
use crate::{Call, CallError, Lane, Peers};

/// Further callers wait. It is below what a server takes on one connection, so no call is ever left
/// unread behind calls that wait for it.
pub(crate) const MAX_IN_FLIGHT: usize = 1024;
/// A large request gets a millisecond more for each this many bytes.
const BYTES_PER_MS: usize = 1024;
/// For the socket to take a notification. Calls that are queued behind it have no deadline yet.
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);

/// One connection to one node. Clones share it, and it closes when the last is dropped.
///
/// Requests reach the other node in the order of the calls. Once the connection has broken, every
/// call fails: a [`Channel`](crate::Channel) opens another.
#[derive(Clone, Debug)]
pub struct Connection {
    requests: mpsc::Sender<Request>,
    in_flight: Arc<Semaphore>,
}

struct Request {
    frame: RequestFrame,
    since: u16,
    timeout: Duration,
    /// `None` for a notification.
    caller: Option<Caller>,
}

struct Caller {
    /// Gets what follows the correlation id.
    reply: oneshot::Sender<Result<Bytes, CallError>>,
    /// Held until the reply comes, even if the caller has left, so that retries cannot pile up.
    _in_flight: OwnedSemaphorePermit,
}

impl Connection {
    /// Begins to connect, on the current runtime. Calls wait for that, and fail if it does.
    pub fn open(peers: &Peers, node: NodeId, lane: Lane) -> Self {
        Self::open_on(&Handle::current(), peers, node, lane, MAX_IN_FLIGHT)
    }

    pub(crate) fn open_on(
        runtime: &Handle,
        peers: &Peers,
        node: NodeId,
        lane: Lane,
        max_in_flight: usize,
    ) -> Self {
        let (requests, queue) = mpsc::channel(max_in_flight);
        runtime.spawn(drive(peers.clone(), node, lane, queue));
        Self { requests, in_flight: Arc::new(Semaphore::new(max_in_flight)) }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    /// Sends `call` and waits for its reply.
    ///
    /// If none has come `timeout` after the call was sent, or after the last part of a large reply
    /// arrived, the connection counts as broken and is
    /// closed, whether or not the caller still waits. So `timeout` should exceed the time after
    /// which the handler gives up. A call that is cancelled may still take effect.
    ///
    /// # Errors
    /// See [`CallError`].
    pub async fn call<C: Call>(&self, call: &C, timeout: Duration) -> Result<C::Reply, CallError> {
        Ok(self.call_with_payload(call, timeout).await?.0)
    }

    /// Like [`Self::call`], and also gives the bytes that [follow](crate::Response::push_region)
    /// the reply. Their buffer is used again if they are dropped before the next reply arrives.
    ///
    /// # Errors
    /// See [`CallError`].
    pub async fn call_with_payload<C: Call>(
        &self,
        call: &C,
        timeout: Duration,
    ) -> Result<(C::Reply, Bytes), CallError> {
        self.send(call, timeout).await?.await
    }

    /// Like [`Self::call_with_payload`], in two steps. It returns once the call is queued, so that
    /// nothing sent later can overtake it, and gives the wait for the reply.
    ///
    /// # Errors
    /// See [`CallError`].
    pub async fn send<C: Call>(
        &self,
        call: &C,
        timeout: Duration,
    ) -> Result<impl Future<Output = Result<(C::Reply, Bytes), CallError>> + use<C>, CallError>
    {
        let frame = RequestFrame::new(call)?;
        let permit = self.in_flight.clone().acquire_owned().await.expect("it is never closed");
        let (reply, replied) = oneshot::channel();
        let caller = Some(Caller { reply, _in_flight: permit });
        self.queue(Request { frame, since: C::SINCE, timeout, caller }).await?;
        let runtime_ended = |_| CallError::no_reply(io::ErrorKind::ConnectionAborted);
        Ok(async move { decode::<C>(replied.await.map_err(runtime_ended)??) })
    }

    /// Queues `call` for a handler that [sends no reply](crate::Router::on_notification). It is
    /// dropped if the other node's release lacks it, or the connection breaks.
    ///
    /// # Errors
    /// [`CallError::NotSent`] if the connection has broken already.
    pub async fn notify<C: Call<Reply = ()>>(&self, call: &C) -> Result<(), CallError> {
        let frame = RequestFrame::new(call)?;
        self.queue(Request { frame, since: C::SINCE, timeout: NOTIFY_TIMEOUT, caller: None }).await
    }

    async fn queue(&self, request: Request) -> Result<(), CallError> {
        let sent = self.requests.send(request).await;
        sent.map_err(|_| CallError::not_sent(io::Error::other("the connection has closed")))
    }
}

fn decode<C: Call>(frame: Bytes) -> Result<(C::Reply, Bytes), CallError> {
    let malformed = |_| CallError::no_reply(invalid("its reply is malformed"));
    match frame.split_first() {
        Some((&status, body)) if status == Status::Replied as u8 => {
            let (reply, payload) = postcard::take_from_bytes(body).map_err(malformed)?;
            Ok((reply, frame.slice_ref(payload)))
        }
        Some((_, why)) => Err(CallError::Refused(postcard::from_bytes(why).map_err(malformed)?)),
        None => Err(malformed(postcard::Error::DeserializeUnexpectedEnd)),
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// Connects, serves the callers until the connection breaks, and then tells those that are left.
async fn drive(peers: Peers, node: NodeId, lane: Lane, mut queue: mpsc::Receiver<Request>) {
    let pending = Pending::default();
    let Err(error) = async {
        let (stream, version) = peers.connect(node, lane).await?;
        let (reader, writer) = tokio::io::split(stream);
        tokio::select! {
            biased;
            ended = pending.read_replies(reader) => ended,
            ended = pending.write_requests(writer, &mut queue, version) => ended,
            ended = pending.watch_deadlines() => ended,
        }
    }
    .await;
    let error = Arc::new(error);
    queue.close();
    for (caller, _) in std::mem::take(&mut pending.lock().calls).into_values() {
        caller.answer(Err(CallError::NoReply(error.clone())));
    }
    while let Some(request) = queue.recv().await {
        request.fail(CallError::NotSent(error.clone()));
    }
}

impl Request {
    fn fail(self, error: CallError) {
        if let Some(caller) = self.caller {
            caller.answer(Err(error));
        }
    }
}

impl Caller {
    fn answer(self, outcome: Result<Bytes, CallError>) {
        let _caller_may_have_left = self.reply.send(outcome);
    }
}

/// The calls that have been sent and not answered.
#[derive(Default)]
struct Pending {
    state: Mutex<State>,
    has_earlier_deadline: Notify,
}

#[derive(Default)]
struct State {
    last_id: u32,
    /// By correlation id.
    calls: BTreeMap<u32, (Caller, Deadline)>,
    /// When a part of a large reply last arrived.
    progress_at: Option<Instant>,
    /// When the deadlines are next looked at. Most calls leave it alone, since moving a timer
    /// costs.
    next_check: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Deadline {
    sent_at: Instant,
    timeout: Duration,
}

impl Deadline {
    /// It counts from the last progress, or a reply that takes a slow link longer than the timeout
    /// would be asked for again and again, and never arrive.
    fn at(self, progress_at: Option<Instant>) -> Instant {
        progress_at.map_or(self.sent_at, |it| it.max(self.sent_at)) + self.timeout
    }
}

impl Pending {
    async fn write_requests(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        queue: &mut mpsc::Receiver<Request>,
        version: u16,
    ) -> io::Result<Infallible> {
        while let Some(request) = queue.recv().await {
            if request.since > version {
                let since = request.since;
                request.fail(CallError::Unsupported { version, since });
                continue;
            }
            let Request { frame, timeout, caller, .. } = request;
            let timeout = timeout + Duration::from_millis((frame.len() / BYTES_PER_MS) as u64);
            let deadline = Deadline { sent_at: Instant::now(), timeout };
            let id = caller.map_or(NO_REPLY, |caller| self.add(caller, deadline));
            let write = async {
                writer.write_all(&frame.with_id(id)).await?;
                writer.flush().await
            };
            timeout_at(deadline.at(None), write).await??;
        }
        Err(io::Error::other("nobody uses the connection"))
    }

    async fn read_replies(&self, reader: impl AsyncRead + Unpin) -> io::Result<Infallible> {
        let mut frames = FrameReader::new(reader);
        loop {
            let mut frame = frames.next(|| self.lock().progress_at = Some(Instant::now())).await?;
            let call = frame.try_get_u32().ok().and_then(|id| self.lock().calls.remove(&id));
            let (caller, _) =
                call.ok_or_else(|| invalid("it answered a call that was not made"))?;
            caller.answer(Ok(frame));
        }
    }

    async fn watch_deadlines(&self) -> io::Result<Infallible> {
        loop {
            let earliest = {
                let mut state = self.lock();
                let deadlines = state.calls.values().map(|(_, it)| it.at(state.progress_at));
                state.next_check = deadlines.min();
                state.next_check
            };
            match earliest {
                Some(deadline) if deadline <= Instant::now() => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                Some(deadline) => tokio::select! {
                    biased;
                    () = self.has_earlier_deadline.notified() => {}
                    () = sleep_until(deadline) => {}
                },
                None => self.has_earlier_deadline.notified().await,
            }
        }
    }

    /// Returns the call's correlation id.
    fn add(&self, caller: Caller, deadline: Deadline) -> u32 {
        let mut state = self.lock();
        let id = state.last_id.checked_add(1).unwrap_or(NO_REPLY + 1);
        state.last_id = id;
        state.calls.insert(id, (caller, deadline));
        if state.next_check.is_none_or(|next_check| deadline.at(None) < next_check) {
            self.has_earlier_deadline.notify_one();
        }
        id
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
