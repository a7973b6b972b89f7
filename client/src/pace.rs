//! The timing of a background task that looks at all its work whenever anything happens.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::connection::Connection;
use crate::retry::{Backoff, UNKNOWN_TOPIC_GRACE};
use crate::{Client, Error, ErrorKind, Result};

/// A new leader is noticed within this time.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// The moment of one look, and the earliest at which the next is needed.
pub(crate) struct Alarm {
    now: Instant,
    next: Option<Instant>,
}

impl Alarm {
    pub(crate) fn new() -> Self {
        Self { now: Instant::now(), next: None }
    }

    /// If `time` has not come, the alarm will ring when it does.
    pub(crate) fn has_come(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    pub(crate) async fn ring(&self) {
        match self.next {
            Some(time) => sleep_until(time).await,
            None => std::future::pending().await,
        }
    }
}

/// Keeps attempts at one thing from overlapping, and from following a failure too soon.
pub(crate) struct Pace {
    backoff: Backoff,
    resumes_at: Option<Instant>,
    is_running: bool,
}

impl Pace {
    pub(crate) fn new(client: &Client) -> Self {
        Self { backoff: client.backoff(), resumes_at: None, is_running: false }
    }

    pub(crate) fn is_over(&self, alarm: &mut Alarm) -> bool {
        self.resumes_at.is_none_or(|time| alarm.has_come(time))
    }

    /// Tells whether an attempt is to be made now. If so, [`end`](Self::end) must follow.
    pub(crate) fn begin(&mut self, alarm: &mut Alarm) -> bool {
        let may_begin = !self.is_running && self.is_over(alarm);
        self.is_running |= may_begin;
        may_begin
    }

    /// Failures that come together count as one.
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
pub(crate) struct Refresher {
    max_age: Duration,
    /// `None` while a request is under way.
    last: Option<Instant>,
    is_wanted: bool,
}

impl Refresher {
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
    pub(crate) fn begin(&mut self, alarm: &mut Alarm) -> bool {
        let pause = if self.is_wanted { REFRESH_PAUSE } else { self.max_age };
        let is_due = self.last.take_if(|last| alarm.has_come(*last + pause)).is_some();
        self.is_wanted &= !is_due;
        is_due
    }

    pub(crate) fn end(&mut self) {
        self.last = Some(Instant::now());
    }
}

/// A task's own connection to one broker.
pub(crate) struct Link {
    connection: Option<Connection>,
    pace: Pace,
    in_flight: usize,
}

impl Link {
    pub(crate) fn new(client: &Client) -> Self {
        Self { connection: None, pace: Pace::new(client), in_flight: 0 }
    }

    /// If it is time to connect, the attempt. Its outcome is for [`opened`](Self::opened).
    pub(crate) fn open(
        &mut self,
        client: &Client,
        node: i32,
        alarm: &mut Alarm,
    ) -> Option<impl Future<Output = Result<Connection>> + use<>> {
        // Requests on a broken connection have all failed before any goes out on the next.
        self.connection.take_if(|connection| self.in_flight == 0 && connection.is_closed());
        let client =
            (self.connection.is_none() && self.pace.begin(alarm)).then(|| client.clone())?;
        Some(async move { client.unless_fenced(client.dedicated(node)).await })
    }

    pub(crate) fn opened(&mut self, outcome: Result<Connection>) -> Result<()> {
        self.pace.end(outcome.is_ok());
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

    /// The connection of a link that was ready, for one request. [`take_back`](Self::take_back)
    /// must follow.
    pub(crate) fn lend(&mut self) -> &Connection {
        self.in_flight += 1;
        self.connection.as_ref().expect("the link was ready")
    }

    pub(crate) fn take_back(&mut self) {
        self.in_flight -= 1;
    }
}

/// What has kept a partition from getting on, if anything.
#[derive(Default)]
pub(crate) struct Trouble {
    cause: Option<Error>,
    since: Option<Instant>,
    unknown_since: Option<Instant>,
}

impl Trouble {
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

    /// The cause, if waiting will not help.
    pub(crate) fn lasting(&self, alarm: &mut Alarm) -> Option<Error> {
        let is_gone =
            self.unknown_since.is_some_and(|since| alarm.has_come(since + UNKNOWN_TOPIC_GRACE));
        let cause = self.cause.as_ref().filter(|cause| is_gone || !cause.is_retriable())?;
        Some(cause.clone().retriable(false))
    }
}
