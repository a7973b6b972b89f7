//! Getting a connection: to one broker, or to whichever answers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ottla_protocol::{ErrorCode, Request};
use tokio::time::{sleep, timeout};

use crate::connection::Connection;
use crate::retry::{Awaited, note_wait, unanswered};
use crate::{Client, Endpoint, Error, Result};

/// How long a silent address has to itself before the next is tried beside it.
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Locked while a connection is being opened, so that concurrent callers share it.
type Slot<T> = tokio::sync::Mutex<Option<T>>;

#[derive(Debug)]
pub(super) struct Pool {
    bootstrap: Vec<Endpoint>,
    /// The connection for requests that any broker can answer, and the rotation at which it was
    /// chosen.
    any: Slot<(Connection, usize)>,
    /// Which address is tried first for `any`.
    rotation: AtomicUsize,
    brokers: Mutex<BTreeMap<i32, Arc<Slot<Connection>>>>,
}

impl Pool {
    pub(super) fn new(bootstrap: Vec<Endpoint>) -> Self {
        Self {
            bootstrap,
            any: Slot::default(),
            rotation: AtomicUsize::new(0),
            brokers: Mutex::default(),
        }
    }

    /// Makes later requests for any broker go to the next address.
    pub(super) fn rotate_any_broker(&self) {
        self.rotation.fetch_add(1, Ordering::Relaxed);
    }
}

impl Client {
    /// One attempt at any broker.
    pub(crate) async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        let connection = self.any_connection().await?;
        self.with_short_timeout(&connection, connection.call(request)).await
    }

    /// Makes later requests for any broker go to the next address.
    pub(crate) fn rotate_any_broker(&self) {
        self.cluster().pool.rotate_any_broker();
    }

    /// Gives up on a silent broker while a call still has time to ask another.
    pub(crate) async fn with_short_timeout<T>(
        &self,
        asked: &Connection,
        reply: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = (self.options().call_timeout / 6).max(Duration::from_secs(1));
        timeout(limit, reply).await.unwrap_or_else(|_| {
            self.cluster().pool.rotate_any_broker();
            Err(unanswered(asked.endpoint()).written(true))
        })
    }

    /// The connection to `node` that all handles share. A broker answers in order, so this is for
    /// requests that it answers at once.
    pub(crate) async fn connection(&self, node: i32) -> Result<Connection> {
        let endpoint = self.endpoint_of(node).await?;
        let slot = {
            let known = self.metadata();
            let mut slots = self.cluster().pool.brokers.lock().expect("nothing panics under it");
            slots.retain(|id, _| known.brokers.contains_key(id));
            slots.entry(node).or_default().clone()
        };
        note_wait(&endpoint, Awaited::Connection);
        let mut slot = slot.lock().await;
        match &*slot {
            Some(open) if !open.is_closed() && *open.endpoint() == endpoint => Ok(open.clone()),
            _ => {
                let options = Arc::new(self.options().for_calls());
                Ok(slot.insert(Connection::open(self.host(), &endpoint, &options).await?).clone())
            }
        }
    }

    /// A new connection to `node`, for requests that the broker may hold.
    pub(crate) async fn dedicated_connection(&self, node: i32) -> Result<Connection> {
        self.open(&self.endpoint_of(node).await?).await
    }

    /// A shared connection to some broker. The bootstrap addresses stay among the candidates, so a
    /// cluster whose brokers have all moved is found again.
    pub(crate) async fn any_connection(&self) -> Result<Connection> {
        let pool = &self.cluster().pool;
        note_wait(&pool.bootstrap[0], Awaited::Connection);
        let mut slot = pool.any.lock().await;
        match slot.take() {
            Some((open, _)) if open.is_closed() => pool.rotate_any_broker(),
            Some((open, rotation)) if rotation == pool.rotation.load(Ordering::Relaxed) => {
                return Ok(slot.insert((open, rotation)).0.clone());
            }
            _ => {}
        }
        let rotation = pool.rotation.load(Ordering::Relaxed);
        let mut candidates = pool.bootstrap.clone();
        candidates.extend(self.metadata().brokers.values().map(|broker| broker.endpoint.clone()));
        let first = rotation % candidates.len();
        candidates.rotate_left(first);
        let connection = self.open_first(&candidates).await?;
        *slot = Some((connection.clone(), rotation));
        Ok(connection)
    }

    /// Tries the candidates in order, without waiting long for any one.
    async fn open_first(&self, candidates: &[Endpoint]) -> Result<Connection> {
        let mut untried = candidates.iter();
        let mut opening = FuturesUnordered::new();
        let mut failures = Vec::new();
        loop {
            opening.extend(untried.next().map(|endpoint| self.open(endpoint)));
            tokio::select! {
                biased;
                outcome = opening.next() => match outcome {
                    Some(Ok(connection)) => return Ok(connection),
                    Some(Err(error)) => failures.push(error),
                    None => break,
                },
                () = sleep(CONNECTION_ATTEMPT_DELAY), if untried.len() > 0 => {}
            }
        }
        // Prefer a retriable error, since the call may succeed while any address may recover. Then
        // prefer a bootstrap address, which the user knows.
        let rank = |error: &Error| {
            (!error.is_retriable(), error.endpoint().and_then(Endpoint::broker_id).is_some())
        };
        Err(failures.into_iter().min_by_key(rank).expect("there is a bootstrap address"))
    }

    async fn open(&self, endpoint: &Endpoint) -> Result<Connection> {
        Connection::open(self.host(), endpoint, self.options()).await
    }

    async fn endpoint_of(&self, node: i32) -> Result<Endpoint> {
        let mut metadata = self.metadata();
        if !metadata.brokers.contains_key(&node) {
            metadata = self.refresh(&[]).await?;
        }
        metadata.brokers.get(&node).map(|broker| broker.endpoint.clone()).ok_or_else(|| {
            let absent = format!("broker {node} is not among the cluster's live brokers");
            Error::from_code(ErrorCode::BROKER_NOT_AVAILABLE, Some(&absent))
        })
    }
}
