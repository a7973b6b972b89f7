//! The task that owns a socket.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::faults::{self, MAX_FIRST_REPLY_BYTES};
use super::inbox::Inbox;
use super::login::Login;
use super::outbox::Outbox;
use crate::options::Options;
use crate::retry::unanswered;
use crate::{Endpoint, Result};

/// The most requests that are in flight on a connection, and the most that wait behind those.
pub(super) const MAX_IN_FLIGHT: usize = 1024;

#[derive(Debug)]
pub(super) struct Job {
    pub(super) correlation_id: i32,
    pub(super) pieces: Vec<Bytes>,
    /// If not, `reply` gets an empty frame once the request is written.
    pub(super) expects_reply: bool,
    pub(super) deadline: Instant,
    pub(super) reply: oneshot::Sender<Result<Bytes>>,
}

/// No request times out before this moment, since a broker has said that it will read none for a
/// while. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub(super) struct Grace(Arc<Mutex<Option<Instant>>>);

impl Grace {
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
    /// The place of its last byte in the outgoing stream, plus one.
    end: u64,
}

struct Driver {
    endpoint: Endpoint,
    login: Option<Login>,
    /// Waits for the requests before it to end, and then for a new login.
    held: Option<Job>,
    grace: Grace,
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
    options: Arc<Options>,
    login: Option<Login>,
    grace: Grace,
) {
    let mut driver = Driver {
        endpoint,
        login,
        held: None,
        grace,
        outbox: Outbox::default(),
        unanswered: VecDeque::new(),
        unwritten: VecDeque::new(),
    };
    let Err(error) = driver.serve(stream, &mut jobs, &options).await else { return };
    tracing::debug!(%error, "a connection ended");
    // Closed first, so that whoever hears of the failure does not pick this connection again.
    jobs.close();
    for request in driver.unanswered.into_iter().chain(driver.unwritten) {
        // A broker acts on whole frames only.
        let maybe_written = request.end <= driver.outbox.written();
        let _abandoned = request.reply.send(Err(error.clone().written(maybe_written)));
    }
    if let Some(job) = driver.held {
        let _abandoned = job.reply.send(Err(error.clone()));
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
        options: &Options,
    ) -> Result<()> {
        let Options { max_reply_bytes, max_idle, .. } = *options;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut inbox = Inbox::default();
        let mut has_answered = false;
        let mut has_handles = true;
        // The alarm may be early but never late, so that a busy connection seldom moves it.
        let mut used_at = Instant::now();
        let mut alarm = pin!(sleep_until(used_at + max_idle));
        while has_handles || !self.outbox.is_empty() {
            if self.is_at_rest()
                && let Some((login, job)) = self.login.as_mut().zip(self.held.as_ref())
            {
                let mut stream = tokio::io::join(&mut reader, &mut writer);
                let deadline = job.deadline.max(self.grace.end().unwrap_or(job.deadline));
                let renewed = timeout_at(deadline, Box::pin(login.run(&mut stream))).await;
                renewed.map_err(|_| unanswered(&self.endpoint))??;
                self.held.take().into_iter().for_each(|job| self.admit(job));
            }
            let in_flight = self.unanswered.len() + self.unwritten.len();
            let has_room = in_flight < MAX_IN_FLIGHT && self.held.is_none();
            let reply_limit = if has_answered { max_reply_bytes } else { MAX_FIRST_REPLY_BYTES };
            tokio::select! {
                biased;
                job = jobs.recv(), if has_handles && has_room => {
                    let Some(job) = job else {
                        has_handles = false;
                        continue;
                    };
                    used_at = Instant::now();
                    if job.deadline < alarm.deadline() {
                        alarm.as_mut().reset(job.deadline);
                    }
                    match self.login.as_ref().is_some_and(Login::is_due) {
                        true => self.held = Some(job),
                        false => self.admit(job),
                    }
                }
                frame = inbox.read(&mut reader, reply_limit) => {
                    let frame = frame.map_err(|it| faults::unreadable(&self.endpoint, it, has_answered))?;
                    self.on_reply(frame)?;
                    (has_answered, used_at) = (true, Instant::now());
                }
                written = self.outbox.write(&mut writer), if !self.outbox.is_empty() => {
                    written.map_err(|error| faults::broken(&self.endpoint, &error))?;
                    self.on_written();
                }
                () = &mut alarm => match self.next_deadline() {
                    Some(deadline) if deadline <= Instant::now() => {
                        return Err(unanswered(&self.endpoint).context("request.timeout.ms passed"));
                    }
                    Some(deadline) => alarm.as_mut().reset(deadline.min(Instant::now() + max_idle)),
                    None if used_at.elapsed() >= max_idle => return Err(faults::idle(&self.endpoint)),
                    None => alarm.as_mut().reset(used_at + max_idle),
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
        let written = self.outbox.flushed();
        while let Some(request) = self.unwritten.pop_front_if(|request| request.end <= written) {
            let _abandoned = request.reply.send(Ok(Bytes::new()));
        }
    }

    fn on_reply(&mut self, frame: Bytes) -> Result<()> {
        let id = frame.first_chunk().copied().map(i32::from_be_bytes);
        let Some(request) =
            self.unanswered.pop_front_if(|oldest| Some(oldest.correlation_id) == id)
        else {
            return Err(faults::foreign(&self.endpoint, "sent a reply that belongs to no request"));
        };
        let _abandoned = request.reply.send(Ok(frame));
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        let deadlines =
            self.unanswered.iter().chain(&self.unwritten).map(|request| request.deadline);
        let nearest = deadlines.chain(self.held.as_ref().map(|job| job.deadline)).min()?;
        Some(nearest.max(self.grace.end().unwrap_or(nearest)))
    }

    fn is_at_rest(&self) -> bool {
        self.outbox.is_empty() && self.unanswered.is_empty()
    }
}
