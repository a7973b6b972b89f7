//! What the sender and the fetcher share: timers, backoff, metadata refresh and connections.
//!
//! Each is one task that makes a pass over all its partitions whenever anything happens, and then
//! sleeps until the next event or its [`Wakeup`].

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::connection::Connection;
use crate::retry::{Backoff, UNKNOWN_TOPIC_GRACE};
use crate::{Client, Error, ErrorKind, Result};

/// A task yields after 128 units of tokio's budget. That costs a system call, which is as much as
/// dozens of records cost, so this many share a unit.
pub(crate) const RECORDS_PER_BUDGET_UNIT: u32 = 8;

/// A new leader is noticed within this time.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// The time of one pass, and the earliest time at which the next pass is needed.
pub(crate) struct Wakeup {
    now: Instant,
    next: Option<Instant>,
}

impl Wakeup {
    pub(crate) fn new() -> Self {
        Self { now: Instant::now(), next: None }
    }

    /// Whether `time` has come. If not, [`sleep`](Self::sleep) ends no later than then.
    pub(crate) fn is_due(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    pub(crate) async fn sleep(&self) {
        match self.next {
            Some(time) => sleep_until(time).await,
            None => std::future::pending().await,
        }
    }
}

/// Keeps attempts at one thing from overlapping, and from following a failure too soon.
pub(crate) struct RetryBackoff {
    backoff: Backoff,
    resumes_at: Option<Instant>,
    is_running: bool,
}

impl RetryBackoff {
    pub(crate) fn new(client: &Client) -> Self {
        Self { backoff: client.backoff(), resumes_at: None, is_running: false }
    }

    pub(crate) fn is_over(&self, wakeup: &mut Wakeup) -> bool {
        self.resumes_at.is_none_or(|time| wakeup.is_due(time))
    }

    /// Tells whether an attempt is to be made now. If so, [`end`](Self::end) must follow.
    pub(crate) fn begin(&mut self, wakeup: &mut Wakeup) -> bool {
        let may_begin = !self.is_running && self.is_over(wakeup);
        self.is_running |= may_begin;
        may_begin
    }

    /// Ends an attempt. Failures within one backoff period raise the backoff only once.
    pub(crate) fn end(&mut self, has_succeeded: bool) {
        self.is_running = false;
        if has_succeeded {
            self.backoff.reset();
            self.resumes_at = None;
        } else if self.resumes_at.is_none_or(|time| time <= Instant::now()) {
            self.resumes_at = Some(Instant::now() + self.backoff.next());
        }
    }
}

/// Decides when to ask for metadata: when it is old, or something suggests that it is wrong.
pub(crate) struct MetadataRefresher {
    max_age: Duration,
    /// `None` while a request is under way.
    last: Option<Instant>,
    is_wanted: bool,
}

impl MetadataRefresher {
    pub(crate) fn new(client: &Client) -> Self {
        Self {
            max_age: client.options().metadata_max_age,
            last: Some(Instant::now()),
            is_wanted: false,
        }
    }

    pub(crate) fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Tells whether to ask now. If so, [`end`](Self::end) must follow.
    pub(crate) fn begin(&mut self, wakeup: &mut Wakeup) -> bool {
        let pause = if self.is_wanted { REFRESH_PAUSE } else { self.max_age };
        let is_due = self.last.take_if(|last| wakeup.is_due(*last + pause)).is_some();
        self.is_wanted &= !is_due;
        is_due
    }

    pub(crate) fn end(&mut self) {
        self.last = Some(Instant::now());
    }
}

/// A task's own connection to one broker.
pub(crate) struct BrokerConnection {
    connection: Option<Connection>,
    backoff: RetryBackoff,
    in_flight: usize,
}

impl BrokerConnection {
    pub(crate) fn new(client: &Client) -> Self {
        Self { connection: None, backoff: RetryBackoff::new(client), in_flight: 0 }
    }

    /// If it is time to connect, the attempt. Its outcome is for [`opened`](Self::opened).
    pub(crate) fn open(
        &mut self,
        client: &Client,
        node: i32,
        wakeup: &mut Wakeup,
    ) -> Option<impl Future<Output = Result<Connection>> + use<>> {
        // Reconnect only once all requests on the broken connection have failed, so that none is
        // overtaken.
        self.connection.take_if(|connection| self.in_flight == 0 && connection.is_closed());
        let client =
            (self.connection.is_none() && self.backoff.begin(wakeup)).then(|| client.clone())?;
        Some(async move { client.unless_fenced(client.dedicated_connection(node)).await })
    }

    pub(crate) fn opened(&mut self, outcome: Result<Connection>) -> Result<()> {
        self.backoff.end(outcome.is_ok());
        self.connection = Some(outcome?);
        Ok(())
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.is_closed())
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.connection.as_ref().is_some_and(Connection::is_closed)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The connection, for one request. It must [be ready](Self::is_ready), and
    /// [`end_request`](Self::end_request) must follow.
    pub(crate) fn begin_request(&mut self) -> &Connection {
        self.in_flight += 1;
        self.connection.as_ref().expect("the connection was ready")
    }

    pub(crate) fn end_request(&mut self) {
        self.in_flight -= 1;
    }
}

/// The error that has last kept a partition from making progress, and since when it has made none.
#[derive(Default)]
pub(crate) struct LastError {
    cause: Option<Error>,
    since: Option<Instant>,
    unknown_since: Option<Instant>,
}

impl LastError {
    pub(crate) fn note(&mut self, error: Error) {
        self.since.get_or_insert_with(Instant::now);
        let is_unknown = error.kind() == ErrorKind::UnknownTopic;
        self.unknown_since = is_unknown.then(|| self.unknown_since.unwrap_or_else(Instant::now));
        self.cause = Some(error);
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn cause(&self) -> Option<Error> {
        self.cause.clone()
    }

    pub(crate) fn since(&self) -> Option<Instant> {
        self.since
    }

    /// The error, if no retry can cure it.
    pub(crate) fn permanent(&self, wakeup: &mut Wakeup) -> Option<Error> {
        let is_gone =
            self.unknown_since.is_some_and(|since| wakeup.is_due(since + UNKNOWN_TOPIC_GRACE));
        let cause = self.cause.as_ref().filter(|cause| is_gone || !cause.is_retriable())?;
        Some(cause.clone().retriable(false))
    }
}
