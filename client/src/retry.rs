//! Trying again until a deadline, and saying why when it passes.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::time::Duration;

use ottla_network::Host;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{Client, Endpoint, Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How long a topic that has just been created may take to be known to every broker.
pub(crate) const UNKNOWN_TOPIC_GRACE: Duration = Duration::from_secs(2);

tokio::task_local! {
    /// Whom the running attempt last waited for. An attempt that is cut off returns no error, and
    /// this is how its timeout still gets an address.
    static AWAITED: Cell<Option<(Endpoint, Awaited)>>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Awaited {
    Connection,
    Reply,
}

/// Tells the enclosing [`Retry::attempt`], if there is one, what it is waiting for.
pub(crate) fn note_wait(endpoint: &Endpoint, awaited: Awaited) {
    let _outside_an_attempt = AWAITED.try_with(|cell| cell.set(Some((endpoint.clone(), awaited))));
}

impl Client {
    /// Starts the clock of one call. `what` is a phrase that follows "trying to".
    pub(crate) fn retry(&self, what: impl Into<String>) -> Retry {
        Retry {
            client: self.clone(),
            what: what.into(),
            started: Instant::now(),
            limit: self.options().call_timeout,
            backoff: self.backoff(),
            last_cause: None,
            unknown_since: None,
            maybe_written: false,
        }
    }

    /// Runs `attempt`, but gives it up if the broker that it waits for is fenced. A frozen broker
    /// keeps its connections open, and would otherwise be waited for long after another took over.
    pub(crate) async fn unless_fenced<T>(
        &self,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let attempt = pin!(attempt);
        AWAITED.scope(Cell::new(None), self.watch(attempt)).await
    }

    async fn watch<T>(&self, attempt: Pin<&mut impl Future<Output = Result<T>>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = attempt => outcome,
            error = self.awaited_is_fenced() => Err(error),
        }
    }

    async fn awaited_is_fenced(&self) -> Error {
        let awaited_broker = || {
            let (endpoint, awaited) = AWAITED.with(|cell| {
                let noted = cell.take();
                cell.set(noted.clone());
                noted
            })?;
            Some((endpoint.broker_id()?, endpoint, awaited))
        };
        loop {
            sleep((self.options().call_timeout / 10).clamp(LONGEST_PAUSE, 3 * LONGEST_PAUSE)).await;
            if awaited_broker().is_none() {
                continue;
            }
            // A failure here says nothing of the awaited broker, and the attempt has its own
            // deadline.
            if let Ok(metadata) = AWAITED.scope(Cell::new(None), Box::pin(self.refresh(&[]))).await
                && let Some((id, endpoint, awaited)) = awaited_broker()
                && !metadata.brokers.contains_key(&id)
            {
                let error = unanswered(&endpoint).context("the cluster has fenced a broker");
                return error.written(matches!(awaited, Awaited::Reply));
            }
        }
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff { host: self.host().clone(), ceiling: FIRST_PAUSE }
    }
}

/// The attempts of one call.
#[derive(Debug)]
pub(crate) struct Retry {
    client: Client,
    what: String,
    started: Instant,
    limit: Duration,
    backoff: Backoff,
    last_cause: Option<Error>,
    unknown_since: Option<Instant>,
    /// Once an attempt has had an unknown outcome, no later refusal makes it known.
    maybe_written: bool,
}

impl Retry {
    pub(crate) fn within(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Repeats `attempt` until it succeeds, fails for good, or the deadline passes.
    pub(crate) async fn run<T, F>(mut self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let error = match self.attempt(attempt()).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            self.pause(error).await?;
        }
    }

    /// Runs `attempt`, and drops it at the deadline or [once its broker is
    /// fenced](Client::unless_fenced). Any error is for [`pause`](Self::pause).
    pub(crate) async fn attempt<T>(
        &mut self,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (deadline, attempt) = (self.deadline(), pin!(attempt));
        let attempt = self.client.watch(attempt);
        let watched =
            async { timeout_at(deadline, attempt).await.map_err(|_| AWAITED.with(Cell::take)) };
        match AWAITED.scope(Cell::new(None), watched).await {
            Ok(outcome) => outcome,
            Err(awaited) => {
                self.maybe_written |= matches!(awaited, Some((_, Awaited::Reply)));
                let silence = awaited.map(|(endpoint, awaited)| match awaited {
                    Awaited::Connection => unreachable(&endpoint, "no answer"),
                    Awaited::Reply => unanswered(&endpoint),
                });
                // An earlier failure says more than an attempt that may have had a millisecond.
                let cause = self.last_cause.take().or(silence);
                Err(self.timed_out(cause))
            }
        }
    }

    /// Waits before the next attempt, or gives the call's final error.
    pub(crate) async fn pause(&mut self, error: Error) -> Result<()> {
        self.maybe_written |= error.maybe_written();
        let now = Instant::now();
        let still_unknown = error.kind() == ErrorKind::UnknownTopic
            && now
                >= self
                    .deadline()
                    .min(*self.unknown_since.get_or_insert(now) + UNKNOWN_TOPIC_GRACE);
        let was_cut_off = error.kind() == ErrorKind::Timeout && now >= self.deadline();
        if still_unknown {
            return Err(error.retriable(false).written(self.maybe_written));
        }
        if was_cut_off || !error.is_retriable() {
            return Err(error.written(self.maybe_written));
        }
        tracing::debug!(%error, "trying again to {}", self.what);
        let resume = now + self.backoff.next();
        sleep_until(resume.min(self.deadline())).await;
        if resume >= self.deadline() {
            return Err(match error.kind() {
                ErrorKind::UnknownTopic => error.retriable(false).written(self.maybe_written),
                _ => self.timed_out(Some(error)),
            });
        }
        self.last_cause = Some(error);
        Ok(())
    }

    fn deadline(&self) -> Instant {
        // The cap keeps `Duration::MAX` from overflowing the clock.
        self.started + self.limit.min(Duration::from_secs(u32::MAX.into()))
    }

    fn timed_out(&self, cause: Option<Error>) -> Error {
        Error::timeout(self.limit, &self.what, cause).written(self.maybe_written)
    }
}

/// No connection to `endpoint` could be made.
pub(crate) fn unreachable(endpoint: &Endpoint, why: impl std::fmt::Display) -> Error {
    let message = match endpoint.broker_id() {
        Some(id) => format!("broker {id} advertises {endpoint}, which cannot be reached from here"),
        None => format!("bootstrap address {endpoint} cannot be reached"),
    };
    Error::new(ErrorKind::Unreachable, format!("{message} ({why})")).at(endpoint)
}

/// A request to `endpoint` has had no reply so far.
pub(crate) fn unanswered(endpoint: &Endpoint) -> Error {
    Error::new(ErrorKind::Timeout, format!("{} did not answer", endpoint.described())).at(endpoint)
}

/// Pauses that double up to a second, with jitter so that clients do not return all at once.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    host: Host,
    ceiling: Duration,
}

impl Backoff {
    pub(crate) fn next(&mut self) -> Duration {
        let [chance] = self.host.random_bytes();
        let pause = self.ceiling - self.ceiling * u32::from(chance) / 1024;
        self.ceiling = LONGEST_PAUSE.min(self.ceiling * 2);
        pause
    }

    pub(crate) fn reset(&mut self) {
        self.ceiling = FIRST_PAUSE;
    }
}
