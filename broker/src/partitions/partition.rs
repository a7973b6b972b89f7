//! One partition: its replica under its lock, its role, and its part in syncs and checkpoints.

use std::sync::{Arc, Mutex, MutexGuard};

use ottla_network::WaitList;
use ottla_replication::{Leadership, NotLeading, Offset, Replica};
use ottla_storage::{Chore, Error, SyncTarget, SyncTicket, Synced};

use super::status::StatusBoard;
use super::{DataFolder, PartitionError, Status, logs};
use crate::config::TopicConfig;

pub(crate) struct Partition {
    pub(super) folder: Arc<DataFolder>,
    state: Mutex<State>,
    board: StatusBoard,
}

pub(super) struct State {
    pub(super) replica: Replica,
    /// Follows the high watermark for one leadership, and closes with it. So a write that waits
    /// here is never acknowledged on the strength of a later leader's records.
    pub(super) committed: WaitList,
    /// The end of the last batch whose producer did not wait for it to commit.
    pub(super) acknowledged_early: Offset,
}

impl Partition {
    pub(super) fn new(folder: Arc<DataFolder>, replica: Replica) -> Self {
        let committed = WaitList::new(replica.high_watermark().get());
        let board = StatusBoard::default();
        board.post(&replica);
        Self {
            folder,
            board,
            state: Mutex::new(State { replica, committed, acknowledged_early: Offset::ZERO }),
        }
    }

    /// Applies the topic's settings for segments, indexes, retention and compaction from now on.
    pub(super) fn configure(&self, config: &TopicConfig) {
        let applied = self.lock().replica.set_options(logs::options(config));
        applied.expect("the table of settings allows only what a log takes");
    }

    /// Takes no lock.
    pub(crate) fn status(&self) -> Status {
        self.board.status()
    }

    /// Takes no lock.
    pub(crate) fn is_leading(&self) -> bool {
        self.board.is_leading()
    }

    pub(crate) fn folder(&self) -> &Arc<DataFolder> {
        &self.folder
    }

    pub(super) fn lead(self: &Arc<Self>, leadership: Leadership) {
        let mut state = self.lock();
        let ended = state.replica.lead(leadership).then(|| {
            let fresh = WaitList::new(state.replica.high_watermark().get());
            std::mem::replace(&mut state.committed, fresh)
        });
        self.carry_on(state);
        if let Some(ended) = ended {
            ended.close();
        }
    }

    /// Stops serving, and fails all who wait.
    pub(super) fn resign(&self) {
        let mut state = self.lock();
        state.replica.resign();
        self.board.post(&state.replica);
        let ended = state.committed.clone();
        drop(state);
        ended.close();
    }

    /// Asks again for a sync that could not be made.
    pub(super) fn resume_syncing(self: &Arc<Self>) {
        self.carry_on(self.lock());
    }

    pub(super) fn wants_checkpoint(&self) -> bool {
        self.lock().replica.log().wants_checkpoint()
    }

    pub(super) async fn checkpoint(&self) -> Result<(), Error> {
        let chore = self.lock().replica.begin_checkpoint();
        match chore {
            Some(chore) => self.run(chore).await,
            None => Ok(()),
        }
    }

    pub(super) fn expire_producers(&self, idle_since_ms: i64) {
        self.lock().replica.expire_producers(idle_since_ms);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a thread panicked while it held a partition")
    }

    /// Unlocks after a change, and sets going whatever the change calls for.
    pub(super) fn carry_on(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let wants_sync = state.replica.request_sync();
        let wants_checkpoint = state.replica.log().wants_checkpoint();
        self.wake_waiters(state);
        if wants_sync {
            // Refused only while the node stops, when no reply is owed any more.
            self.folder.syncer.enqueue(self.clone());
        }
        if wants_checkpoint {
            self.folder.bells.checkpoint_wanted.notify_one();
        }
    }

    pub(super) async fn run(&self, chore: Chore) -> Result<(), Error> {
        let done = self.folder.pool.run(move || chore.run()).await?;
        self.change(|replica| replica.finish(done));
        Ok(())
    }

    /// Makes a change that appends nothing and leaves the high watermark alone.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Replica) -> T) -> T {
        let mut state = self.lock();
        let start = state.replica.log().start_offset();
        let outcome = change(&mut state.replica);
        self.board.post(&state.replica);
        let readers =
            (state.replica.log().start_offset() != start).then(|| state.committed.clone());
        drop(state);
        if let Some(readers) = readers {
            readers.nudge();
        }
        outcome
    }

    /// A partition of a failed folder has resigned, but its clients should hear the real reason.
    pub(super) fn not_leading(&self, why: NotLeading) -> PartitionError {
        if self.folder.is_failed() { PartitionError::Storage } else { why.into() }
    }

    fn wake_waiters(&self, state: MutexGuard<'_, State>) {
        self.board.post(&state.replica);
        let (committed, high_watermark) = (state.committed.clone(), state.replica.high_watermark());
        drop(state);
        committed.advance(high_watermark.get());
    }
}

impl SyncTarget for Partition {
    fn begin_sync(&self) -> Option<SyncTicket> {
        self.lock().replica.begin_sync()
    }

    fn end_sync(&self, outcome: Result<Synced, Error>) {
        match outcome {
            Ok(synced) => {
                let mut state = self.lock();
                state.replica.end_sync(synced);
                self.wake_waiters(state);
            }
            Err(error) => {
                self.folder.report(&error);
                self.folder.bells.sync_failed.notify_one();
            }
        }
    }
}
