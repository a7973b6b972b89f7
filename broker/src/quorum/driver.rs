//! The one task that decides commands and proposes their records.

use std::collections::BTreeSet;
use std::sync::Arc;

use openraft::Raft;
use openraft::rt::WatchReceiver;
use ottla_controller::{ClusterId, Delta, Image, Record};
use tokio::sync::{Notify, mpsc};

use super::engine::{self, NoPeers, Records, Types, Voter};
use super::feed::Feed;
use super::state_machine::StateMachine;
use super::store::Store;
use super::{QuorumError, QuorumOptions, Sizes};

/// Decides against the committed image.
pub(super) type Command = Box<dyn FnOnce(&Image) -> Proposal + Send>;

pub(super) struct Proposal {
    pub(super) records: Vec<Record>,
    /// Told whether the records were committed, or dropped if the quorum stops.
    pub(super) answer: Box<dyn FnOnce(Result<(), QuorumError>) + Send>,
}

pub(super) struct Driver {
    raft: Raft<Types, StateMachine>,
    store: Store,
    feed: Arc<Feed>,
    max_entry_bytes: usize,
}

impl Driver {
    /// Returns once this node leads a founded cluster, and `feed` has all that is committed.
    pub(super) async fn start(
        options: QuorumOptions,
        sizes: Sizes,
        feed: Arc<Feed>,
    ) -> Result<Self, QuorumError> {
        let QuorumOptions { folder, pool, node, directory, cluster, .. } = options;
        let voter = Voter { node, directory };
        let store = Store::open(folder, pool, voter, sizes.segment_bytes).await?;
        let machine = StateMachine::new(store.clone(), feed.clone(), sizes.snapshot_after_bytes);
        let config = Arc::new(engine::config());
        let raft = match Raft::new(voter, config, NoPeers, store.clone(), machine).await {
            Ok(raft) => raft,
            Err(fatal) => {
                return Err(store.close().await.err().unwrap_or(QuorumError::engine(fatal)));
            }
        };
        let driver = Self { raft, store, feed, max_entry_bytes: sizes.max_entry_bytes };
        let ready = async {
            driver.lead(voter).await?;
            driver.found(cluster).await
        };
        match ready.await {
            Ok(()) => Ok(driver),
            Err(error) => Err(driver.stop(error).await),
        }
    }

    /// Serves commands until `stop` is notified, the last handle is dropped, or Raft fails.
    pub(super) async fn run(self, mut commands: mpsc::Receiver<Command>, stop: Arc<Notify>) {
        let reason = loop {
            let command = tokio::select! {
                biased;
                () = stop.notified() => break QuorumError::Stopped,
                failure = self.failure() => break failure,
                command = commands.recv() => command,
            };
            let Some(command) = command else { break QuorumError::Stopped };
            let Proposal { records, answer } = command(&self.feed.image());
            match self.commit(&records).await {
                Err(failure @ QuorumError::Engine(_)) => break failure,
                outcome => answer(outcome),
            }
        };
        self.feed.end(self.stop(reason).await);
    }

    /// Nobody else can win an election, so there is no timeout to wait for.
    async fn lead(&self, voter: Voter) -> Result<(), QuorumError> {
        if self.raft.is_initialized().await.map_err(QuorumError::engine)? {
            self.raft.trigger().elect(false).await.map_err(QuorumError::engine)?;
        } else {
            self.raft.initialize(BTreeSet::from([voter])).await.map_err(QuorumError::engine)?;
        }
        // An entry of its own term commits all that came before it.
        let mut metrics = self.raft.metrics();
        let caught_up = metrics.wait_until(|now| {
            let leads = now.state.is_leader();
            let last = now.last_log_index.map(|index| (now.current_term, index));
            let applied = now.last_applied.map(|id| (id.leader_id.term, id.index));
            now.running_state.is_err() || (leads && applied == last)
        });
        caught_up.await.map_err(QuorumError::engine)?.running_state.map_err(QuorumError::engine)
    }

    async fn found(&self, expected: ClusterId) -> Result<(), QuorumError> {
        let founding = self.feed.image().found_cluster(expected);
        if founding.reply != expected {
            return Err(QuorumError::WrongCluster { found: founding.reply, expected });
        }
        self.commit(&founding.records).await
    }

    /// Returns once the records are synced, replayed and published.
    async fn commit(&self, records: &[Record]) -> Result<(), QuorumError> {
        if records.is_empty() {
            return Ok(());
        }
        let encoded = Records::encode(records);
        let (bytes, limit) = (encoded.0.len(), self.max_entry_bytes);
        if bytes > limit {
            return Err(QuorumError::TooLarge { bytes, limit });
        }
        // A committed entry that does not replay would stop every start-up from then on.
        let mut rehearsal = Image::clone(&self.feed.image());
        rehearsal.replay(records, &mut Delta::default()).map_err(QuorumError::Refused)?;
        self.raft.client_write(encoded).await.map(drop).map_err(QuorumError::engine)
    }

    async fn failure(&self) -> QuorumError {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_and_update().running_state {
                return QuorumError::engine(fatal);
            }
            if let Err(gone) = metrics.changed().await {
                return QuorumError::engine(gone);
            }
        }
    }

    /// Returns the root cause, which is the store's failure if it has had one.
    async fn stop(&self, reason: QuorumError) -> QuorumError {
        let stopped = self.raft.shutdown().await.map_err(QuorumError::engine);
        self.store.close().await.and(stopped).err().unwrap_or(reason)
    }
}

/// Nobody is left waiting when the runtime is dropped with the task on it.
impl Drop for Driver {
    fn drop(&mut self) {
        self.feed.end(QuorumError::Stopped);
    }
}
