//! The task that owns a socket.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::authenticator::SaslClientAuthenticator;
use super::errors::{self, MAX_FIRST_REPLY_BYTES};
use super::frame_reader::FrameReader;
use super::frame_writer::FrameWriter;
use crate::options::Options;
use crate::retry::unanswered;
use crate::{Endpoint, Result};

/// The most requests that are in flight on a connection, and the most that wait behind those.
pub(super) const MAX_IN_FLIGHT: usize = 1024;

#[derive(Debug)]
pub(super) struct QueuedRequest {
    pub(super) correlation_id: i32,
    pub(super) pieces: Vec<Bytes>,
    /// False for acks=0: `reply` then gets an empty frame once the request is written.
    pub(super) expects_reply: bool,
    pub(super) deadline: Instant,
    pub(super) reply: oneshot::Sender<Result<Bytes>>,
}

/// No request times out before this time, since the broker is throttling the client and reads none
/// meanwhile. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub(super) struct ThrottleDeadline(Arc<Mutex<Option<Instant>>>);

impl ThrottleDeadline {
    pub(super) fn extend_by(&self, time: Duration) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now() + time);
    }

    fn end(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct InFlight {
    correlation_id: i32,
    deadline: Instant,
    reply: oneshot::Sender<Result<Bytes>>,
    /// The position in the outgoing stream just past its last byte.
    end: u64,
}

struct Driver {
    endpoint: Endpoint,
    authenticator: Option<SaslClientAuthenticator>,
    /// A request that waits for those in flight to end, and then for re-authentication.
    held: Option<QueuedRequest>,
    throttle: ThrottleDeadline,
    outgoing: FrameWriter,
    /// Requests that end with their reply, oldest first.
    unanswered: VecDeque<InFlight>,
    /// Requests that end when they are written, oldest first.
    unwritten: VecDeque<InFlight>,
}

/// Serves `requests` until they end or the connection breaks, and answers every one.
pub(super) async fn run(
    stream: impl AsyncRead + AsyncWrite,
    mut requests: mpsc::Receiver<QueuedRequest>,
    endpoint: Endpoint,
    options: Arc<Options>,
    authenticator: Option<SaslClientAuthenticator>,
    throttle: ThrottleDeadline,
) {
    let mut driver = Driver {
        endpoint,
        authenticator,
        held: None,
        throttle,
        outgoing: FrameWriter::default(),
        unanswered: VecDeque::new(),
        unwritten: VecDeque::new(),
    };
    let Err(error) = driver.serve(stream, &mut requests, &options).await else { return };
    tracing::debug!(%error, "a connection ended");
    // Closed first, so that whoever hears of the failure does not pick this connection again.
    requests.close();
    for request in driver.unanswered.into_iter().chain(driver.unwritten) {
        // A broker acts on whole frames only, so a request that was cut short had no effect.
        let maybe_written = request.end <= driver.outgoing.written();
        let _abandoned = request.reply.send(Err(error.clone().written(maybe_written)));
    }
    if let Some(request) = driver.held {
        let _abandoned = request.reply.send(Err(error.clone()));
    }
    while let Some(request) = requests.recv().await {
        let _abandoned = request.reply.send(Err(error.clone()));
    }
}

impl Driver {
    async fn serve(
        &mut self,
        stream: impl AsyncRead + AsyncWrite,
        requests: &mut mpsc::Receiver<QueuedRequest>,
        options: &Options,
    ) -> Result<()> {
        let Options { max_reply_bytes, max_idle, .. } = *options;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut frame_reader = FrameReader::default();
        let mut has_answered = false;
        let mut has_handles = true;
        // The timer may be early but never late, so that a busy connection seldom resets it.
        let mut used_at = Instant::now();
        let mut timer = pin!(sleep_until(used_at + max_idle));
        while has_handles || !self.outgoing.is_empty() {
            if self.is_idle()
                && let Some((authenticator, request)) =
                    self.authenticator.as_mut().zip(self.held.as_ref())
            {
                let mut stream = tokio::io::join(&mut reader, &mut writer);
                let deadline =
                    request.deadline.max(self.throttle.end().unwrap_or(request.deadline));
                let renewed = timeout_at(deadline, Box::pin(authenticator.run(&mut stream))).await;
                renewed.map_err(|_| unanswered(&self.endpoint))??;
                self.held.take().into_iter().for_each(|request| self.start(request));
            }
            let in_flight = self.unanswered.len() + self.unwritten.len();
            let has_room = in_flight < MAX_IN_FLIGHT && self.held.is_none();
            let reply_limit = if has_answered { max_reply_bytes } else { MAX_FIRST_REPLY_BYTES };
            tokio::select! {
                biased;
                request = requests.recv(), if has_handles && has_room => {
                    let Some(request) = request else {
                        has_handles = false;
                        continue;
                    };
                    used_at = Instant::now();
                    if request.deadline < timer.deadline() {
                        timer.as_mut().reset(request.deadline);
                    }
                    match self.authenticator.as_ref().is_some_and(SaslClientAuthenticator::is_due) {
                        true => self.held = Some(request),
                        false => self.start(request),
                    }
                }
                frame = frame_reader.read(&mut reader, reply_limit) => {
                    let unreadable = |it| errors::unreadable(&self.endpoint, it, has_answered);
                    self.on_reply(frame.map_err(unreadable)?)?;
                    (has_answered, used_at) = (true, Instant::now());
                }
                written = self.outgoing.write(&mut writer), if !self.outgoing.is_empty() => {
                    written.map_err(|error| errors::broken(&self.endpoint, &error))?;
                    self.on_written();
                }
                () = &mut timer => match self.next_deadline() {
                    Some(deadline) if deadline <= Instant::now() => {
                        return Err(unanswered(&self.endpoint).context("request.timeout.ms passed"));
                    }
                    Some(deadline) => timer.as_mut().reset(deadline.min(Instant::now() + max_idle)),
                    None if used_at.elapsed() >= max_idle => {
                        return Err(errors::idle(&self.endpoint));
                    }
                    None => timer.as_mut().reset(used_at + max_idle),
                },
            }
        }
        Ok(())
    }

    fn start(&mut self, request: QueuedRequest) {
        let QueuedRequest { correlation_id, pieces, expects_reply, deadline, reply } = request;
        let end = self.outgoing.push(pieces);
        let queue = if expects_reply { &mut self.unanswered } else { &mut self.unwritten };
        queue.push_back(InFlight { correlation_id, deadline, reply, end });
    }

    fn on_written(&mut self) {
        let written = self.outgoing.flushed();
        while let Some(request) = self.unwritten.pop_front_if(|request| request.end <= written) {
            let _abandoned = request.reply.send(Ok(Bytes::new()));
        }
    }

    fn on_reply(&mut self, frame: Bytes) -> Result<()> {
        let id = frame.first_chunk().copied().map(i32::from_be_bytes);
        let Some(request) =
            self.unanswered.pop_front_if(|oldest| Some(oldest.correlation_id) == id)
        else {
            return Err(errors::protocol_error(
                &self.endpoint,
                "sent a reply that belongs to no request",
            ));
        };
        let _abandoned = request.reply.send(Ok(frame));
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        let deadlines =
            self.unanswered.iter().chain(&self.unwritten).map(|request| request.deadline);
        let nearest = deadlines.chain(self.held.as_ref().map(|request| request.deadline)).min()?;
        Some(nearest.max(self.throttle.end().unwrap_or(nearest)))
    }

    fn is_idle(&self) -> bool {
        self.outgoing.is_empty() && self.unanswered.is_empty()
    }
}
