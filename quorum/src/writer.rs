//! Brings the quorum's files up to date with its memory. One round writes all that has changed
//! since the last, so a slow disk syncs less often and does not fall behind.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem};

use openraft::LogIdOptionExt;
use openraft::storage::IOFlushed;
use ottla_network::Pool;
use ottla_storage::{Error, ErrorKind};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::QuorumError;
use crate::contents::Contents;
use crate::engine::{LogId, Snapshot, Types};
use crate::files::Files;
use crate::remains::Remains;

/// How often a full disk is tried again.
pub(crate) const RETRY_EVERY: Duration = Duration::from_millis(100);

/// What the writer shares with the [`Store`](crate::store::Store).
pub(crate) struct Shared {
    memory: Mutex<Memory>,
    changed: Notify,
}

pub(crate) struct Memory {
    pub(crate) contents: Contents,
    pub(crate) salvaged: Remains,
    /// What openraft last said. The contents take it only when it is to be written.
    pub(crate) committed: Option<LogId>,
    /// Whether the newest membership has no voter but this node.
    pub(crate) is_sole_voter: bool,
    /// Counts the changes.
    pub(crate) version: u64,
    /// Of the last change of the vote, or the last installed snapshot.
    pub(crate) vote_version: u64,
    /// Of the last change that is on the disk.
    written_version: u64,
    /// Openraft's appends, each with its version, in order.
    pub(crate) callbacks: Vec<(u64, IOFlushed<Types>)>,
    pub(crate) durable_count: u64,
    pub(crate) pending_bytes: usize,
    pub(crate) pending_since: Option<Instant>,
    pub(crate) sets_aside: bool,
    pub(crate) wants_scrub: bool,
    is_full: bool,
    pub(crate) waits_for_room: bool,
    is_closing: bool,
    pub(crate) is_closed: bool,
    /// The first. Nothing is written after it.
    pub(crate) failure: Option<QuorumError>,
}

/// The work of one job on the pool.
struct Round {
    contents: Contents,
    version: u64,
    bytes: usize,
    began_at: Instant,
    sets_aside: bool,
    scrubs: bool,
    is_last: bool,
}

impl Shared {
    /// `contents` are those of the files.
    pub(crate) fn new(contents: Contents, salvaged: Remains) -> Self {
        let mut memory = Memory {
            committed: contents.state.committed,
            durable_count: contents.last_held().next_index(),
            contents,
            salvaged,
            is_sole_voter: true,
            version: 0,
            vote_version: 0,
            written_version: 0,
            callbacks: Vec::new(),
            pending_bytes: 0,
            pending_since: None,
            sets_aside: false,
            wants_scrub: false,
            is_full: false,
            waits_for_room: true,
            is_closing: false,
            is_closed: false,
            failure: None,
        };
        memory.count_voters();
        Self { memory: Mutex::new(memory), changed: Notify::new() }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change that is to be written, and gives its version, which `change` sees too.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Memory)) -> u64 {
        self.update(|memory| {
            memory.version += 1;
            memory.pending_since.get_or_insert_with(Instant::now);
            change(memory);
            memory.version
        })
    }

    /// Waits until the change with that version is on the disk.
    pub(crate) async fn written(&self, version: u64) -> Result<(), QuorumError> {
        self.wait_for(|memory| match &memory.failure {
            _ if memory.written_version >= version => Some(Ok(())),
            failure => failure.clone().map(Err),
        })
        .await
    }

    pub(crate) fn fail(&self, error: QuorumError) {
        self.update(|memory| {
            let error = memory.failure.get_or_insert(error);
            for (_, callback) in memory.callbacks.drain(..) {
                callback.io_completed(Err(io::Error::other(error.clone())));
            }
        });
    }

    pub(crate) fn begin_closing(&self) {
        self.update(|memory| memory.is_closing = true);
    }

    pub(crate) async fn wait_for<T>(&self, ready: impl Fn(&mut Memory) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = ready(&mut self.lock()) {
                return value;
            }
            changed.await;
        }
    }

    fn update<T>(&self, update: impl FnOnce(&mut Memory) -> T) -> T {
        let outcome = update(&mut self.lock());
        self.changed.notify_waiters();
        outcome
    }
}

impl Memory {
    pub(crate) fn count_voters(&mut self) {
        self.is_sole_voter =
            self.contents.members().iter().all(|&it| it == self.contents.state.voter);
    }

    pub(crate) fn keep_snapshot(&mut self, snapshot: Snapshot) {
        let last = snapshot.meta.last_log_id;
        if last > self.contents.in_snapshot() {
            self.contents.snapshot = Some(Arc::new(snapshot));
            // Should the snapshot be lost, the state still tells how much this node had.
            self.committed = self.committed.max(last);
            self.contents.state.committed = self.committed;
            self.count_voters();
        }
    }

    /// `Some(None)` once there is to be no further one.
    fn next_round(&mut self) -> Option<Option<Round>> {
        if self.failure.is_some() {
            return Some(None);
        }
        if self.is_closing {
            self.contents.state.committed = self.committed;
        } else if self.written_version == self.version {
            return None;
        }
        Some(Some(Round {
            contents: self.contents.clone(),
            version: self.version,
            bytes: self.pending_bytes,
            began_at: Instant::now(),
            sets_aside: mem::take(&mut self.sets_aside),
            // A running node can repair what a starting one cannot.
            scrubs: mem::take(&mut self.wants_scrub) || self.is_closing,
            is_last: self.is_closing,
        }))
    }

    fn on_written(&mut self, round: &Round) {
        if mem::take(&mut self.is_full) {
            tracing::info!("the metadata's disk has room again");
        }
        self.written_version = round.version;
        self.durable_count = round.contents.last_held().next_index();
        self.pending_bytes -= round.bytes;
        self.pending_since = (self.version > round.version).then_some(round.began_at);
        let done = self.callbacks.partition_point(|&(version, _)| version <= round.version);
        self.callbacks.drain(..done).for_each(|(_, callback)| callback.io_completed(Ok(())));
    }

    /// Returns whether the node can do without that round.
    fn on_full(&mut self, round: &Round, error: &Error) -> bool {
        if !mem::replace(&mut self.is_full, true) {
            tracing::error!("this node acknowledges no metadata until there is room: {error}");
        }
        self.wants_scrub |= round.scrubs;
        !round.sets_aside && (self.waits_for_room || !self.is_sole_voter)
    }
}

impl Round {
    /// Blocks.
    fn run(&self, files: &mut Files) -> Result<(), Error> {
        if self.sets_aside {
            files.set_aside();
        }
        files.write(&self.contents)?;
        if self.scrubs {
            files.scrub()?;
        }
        if self.is_last {
            files.checkpoint()?;
        }
        Ok(())
    }
}

/// Returns when the store is closed or has failed, having released the files.
pub(crate) async fn run(shared: Arc<Shared>, mut files: Files, pool: Pool) {
    while let Some(round) = shared.wait_for(Memory::next_round).await {
        let job = move || (round.run(&mut files), round, files);
        let (outcome, round, returned) = pool.run(job).await;
        files = returned;
        match outcome {
            Ok(()) => shared.update(|memory| memory.on_written(&round)),
            Err(error)
                if error.kind() == ErrorKind::Full
                    && shared.update(|memory| memory.on_full(&round, &error)) =>
            {
                sleep(RETRY_EVERY).await;
            }
            Err(error) => shared.fail(error.into()),
        }
        if round.is_last {
            shared.fail(QuorumError::Stopped);
        }
    }
    drop(files);
    shared.update(|memory| memory.is_closed = true);
}
