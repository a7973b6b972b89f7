//! Calls to other nodes. A call may wait for a commit, so each has a connection to itself.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ottla_ids::NodeId;
use ottla_network::Stream;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::wire::{self, Call};
use ottla_peer::{Lane, Peers, is_still_open, read_frame, write_frame};

/// Further calls wait for their turn.
const CONNECTIONS_PER_NODE: usize = 32;
/// Longer than the other node takes to give up, so that only silence runs it out.
const TIMEOUT: Duration = super::PATIENCE.saturating_add(Duration::from_secs(1));

pub(super) struct Links {
    peers: Peers,
    lines: Mutex<BTreeMap<NodeId, Arc<Line>>>,
}

struct Line {
    turns: Semaphore,
    idle: Mutex<Vec<Stream>>,
}

impl Links {
    pub(super) fn new(peers: Peers) -> Self {
        Self { peers, lines: Mutex::default() }
    }

    /// After an error, or if cancelled, the call may still take effect.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        node: NodeId,
        call: &Call,
    ) -> io::Result<T> {
        let fresh = || Line { turns: Semaphore::new(CONNECTIONS_PER_NODE), idle: Mutex::default() };
        let line = lock(&self.lines).entry(node).or_insert_with(|| Arc::new(fresh())).clone();
        let exchange = async {
            let _turn = line.turns.acquire().await.map_err(io::Error::other)?;
            let mut stream = match line.take_idle() {
                Some(stream) => stream,
                None => self.peers.connect(node, Lane::Transactions).await?,
            };
            write_frame(&mut stream, &wire::encode(call)).await?;
            let answer = read_frame(&mut stream, wire::MAX_FRAME_BYTES).await?;
            lock(&line.idle).push(stream);
            postcard::from_bytes(&answer).map_err(io::Error::other)
        };
        let answer = timeout(TIMEOUT, exchange).await.unwrap_or_else(|late| {
            // Whatever silenced this connection has probably silenced the others.
            lock(&line.idle).clear();
            Err(late.into())
        });
        answer.inspect_err(
            |error| tracing::debug!(%node, "a call about a transaction failed: {error}"),
        )
    }
}

impl Line {
    fn take_idle(&self) -> Option<Stream> {
        std::iter::from_fn(|| lock(&self.idle).pop())
            .find_map(|mut stream| is_still_open(&mut stream).then_some(stream))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
