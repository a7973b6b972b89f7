//! The task that owns a socket.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::in_words;
use super::inbox::{Inbox, ReadError};
use super::outbox::Outbox;
use crate::retry::unanswered;
use crate::{Endpoint, Error, ErrorKind, Result};

/// The most requests that are in flight on a connection, and the most that wait behind those.
pub(super) const MAX_IN_FLIGHT: usize = 1024;

/// A reply to the handshake is a few hundred bytes. What another protocol opens with, read as a
/// length, is far more.
const MAX_FIRST_REPLY_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Job {
    pub(super) correlation_id: i32,
    pub(super) pieces: Vec<Bytes>,
    /// If not, `reply` gets an empty frame once the request is written.
    pub(super) expects_reply: bool,
    pub(super) deadline: Instant,
    pub(super) reply: oneshot::Sender<Result<Bytes>>,
}

struct InFlight {
    correlation_id: i32,
    deadline: Instant,
    reply: oneshot::Sender<Result<Bytes>>,
    /// The place of its last byte in the outgoing stream, plus one.
    end: u64,
}

struct Driver {
    endpoint: Endpoint,
    outbox: Outbox,
    /// Requests that end with their reply, oldest first.
    unanswered: VecDeque<InFlight>,
    /// Requests that end when they are written, oldest first.
    unwritten: VecDeque<InFlight>,
}

/// Serves `jobs` until they end or the connection breaks, and answers every one.
pub(super) async fn run(
    stream: impl AsyncRead + AsyncWrite,
    mut jobs: mpsc::Receiver<Job>,
    endpoint: Endpoint,
    max_reply_bytes: usize,
) {
    let mut driver = Driver {
        endpoint,
        outbox: Outbox::default(),
        unanswered: VecDeque::new(),
        unwritten: VecDeque::new(),
    };
    let Err(error) = driver.serve(stream, &mut jobs, max_reply_bytes).await else { return };
    tracing::debug!(%error, "a connection ended");
    // Closed first, so that whoever hears of the failure does not pick this connection again.
    jobs.close();
    for request in driver.unanswered.into_iter().chain(driver.unwritten) {
        // A broker acts on whole frames only.
        let maybe_written = request.end <= driver.outbox.written();
        let _abandoned = request.reply.send(Err(error.clone().written(maybe_written)));
    }
    while let Some(job) = jobs.recv().await {
        let _abandoned = job.reply.send(Err(error.clone()));
    }
}

impl Driver {
    async fn serve(
        &mut self,
        stream: impl AsyncRead + AsyncWrite,
        jobs: &mut mpsc::Receiver<Job>,
        max_reply_bytes: usize,
    ) -> Result<()> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut inbox = Inbox::default();
        let mut has_answered = false;
        let mut has_handles = true;
        // The alarm may be early but never late, so that a busy connection seldom moves it.
        let mut alarm = pin!(sleep_until(Instant::now()));
        let mut alarm_is_set = false;
        while has_handles || !self.outbox.is_empty() {
            let has_room = self.unanswered.len() + self.unwritten.len() < MAX_IN_FLIGHT;
            let reply_limit = if has_answered { max_reply_bytes } else { MAX_FIRST_REPLY_BYTES };
            tokio::select! {
                biased;
                job = jobs.recv(), if has_handles && has_room => {
                    let Some(job) = job else {
                        has_handles = false;
                        continue;
                    };
                    if !alarm_is_set || job.deadline < alarm.deadline() {
                        alarm.as_mut().reset(job.deadline);
                        alarm_is_set = true;
                    }
                    self.admit(job);
                }
                frame = inbox.read(&mut reader, reply_limit) => {
                    let frame = frame.map_err(|error| self.unreadable(error, has_answered))?;
                    self.on_reply(frame)?;
                    has_answered = true;
                }
                written = self.outbox.write(&mut writer), if !self.outbox.is_empty() => {
                    written.map_err(|error| self.broken(&error))?;
                    self.on_written();
                }
                () = &mut alarm, if alarm_is_set => match self.next_deadline() {
                    Some(deadline) if deadline <= Instant::now() => {
                        return Err(unanswered(&self.endpoint).context("request.timeout.ms passed"));
                    }
                    Some(deadline) => alarm.as_mut().reset(deadline),
                    None => alarm_is_set = false,
                },
            }
        }
        Ok(())
    }

    fn admit(&mut self, job: Job) {
        let Job { correlation_id, pieces, expects_reply, deadline, reply } = job;
        let end = self.outbox.push(pieces);
        let queue = if expects_reply { &mut self.unanswered } else { &mut self.unwritten };
        queue.push_back(InFlight { correlation_id, deadline, reply, end });
    }

    fn on_written(&mut self) {
        let written = self.outbox.written();
        while let Some(request) = self.unwritten.pop_front_if(|request| request.end <= written) {
            let _abandoned = request.reply.send(Ok(Bytes::new()));
        }
    }

    fn on_reply(&mut self, frame: Bytes) -> Result<()> {
        let id = frame.first_chunk().copied().map(i32::from_be_bytes);
        let Some(request) =
            self.unanswered.pop_front_if(|oldest| Some(oldest.correlation_id) == id)
        else {
            return Err(self.foreign("sent a reply that belongs to no request"));
        };
        let _abandoned = request.reply.send(Ok(frame));
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.unanswered.iter().chain(&self.unwritten).map(|request| request.deadline).min()
    }

    fn unreadable(&self, error: ReadError, has_answered: bool) -> Error {
        match error {
            ReadError::Io(error) => self.broken(&error),
            ReadError::Length(len) if has_answered => self
                .foreign(&format!("sent a reply of {len} bytes, over receive.message.max.bytes")),
            ReadError::Length(len) => self.foreign(match &len.to_be_bytes() {
                b"HTTP" => "speaks HTTP, not Kafka's protocol",
                [0x15 | 0x16, 0x03, ..] => "speaks TLS, and the client does not",
                _ => "does not speak Kafka's protocol",
            }),
        }
    }

    fn broken(&self, error: &io::Error) -> Error {
        let (who, why) = (self.endpoint.described(), in_words(error));
        let message = format!("the connection to {who} was lost ({why})");
        Error::new(ErrorKind::Disconnected, message).at(&self.endpoint)
    }

    fn foreign(&self, what: &str) -> Error {
        Error::protocol(format!("{} {what}", self.endpoint.described())).at(&self.endpoint)
    }
}
