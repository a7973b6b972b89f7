//! One partition: its replica under its lock, its role, and its part in syncs and checkpoints.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use ottla_network::{WaitList, Watch};
use ottla_replication::{Assignment, LeaderEpoch, Marks, NotLeading, Offset, Position, Replica};
use ottla_storage::{Error, IoJob, PendingSync, SyncTarget, Synced};

use super::gate::Gate;
use super::status::StatusBoard;
use super::{DataDir, PartitionError, Status, logs};
use crate::config::TopicConfig;

pub(crate) struct Partition {
    pub(super) data_dir: Arc<DataDir>,
    state: Mutex<State>,
    board: StatusBoard,
    /// Follows [`State::revision`].
    news: WaitList,
    /// Set if a cut failed half-way. Only the next start can tell what the log holds.
    is_broken: AtomicBool,
}

pub(super) struct State {
    pub(super) replica: Replica,
    /// Follows the high watermark for one leadership, and closes with it, or when too few replicas
    /// are in sync. So a write that waits here is never acknowledged on the strength of a later
    /// leader's records.
    pub(super) committed: WaitList,
    /// The end of the last batch that waits only for this node's disk, and whose producer did not.
    pub(super) acknowledged_early: Offset,
    /// For one leadership.
    pub(super) gate: Gate,
    /// The epoch of a leader that lacks committed records, until the controller has been told.
    pub(super) short_leader: Option<LeaderEpoch>,
    /// Rises with each assignment, and each change of `outline`.
    revision: i64,
    outline: Outline,
}

/// What the other replicas should hear of without delay.
#[derive(Default, PartialEq)]
enum Outline {
    #[default]
    Nothing,
    /// The marks are without the high watermark.
    Leading {
        end: Offset,
        marks: Marks,
        deleted_by_all: Option<Offset>,
    },
    Following(Position),
}

impl Partition {
    pub(super) fn new(data_dir: Arc<DataDir>, replica: Replica) -> Self {
        let committed = WaitList::new(replica.high_watermark().get());
        let board = StatusBoard::default();
        board.post(&replica);
        let (gate, revision, outline, is_broken) = Default::default();
        let (acknowledged_early, short_leader) = (Offset::ZERO, None);
        let state =
            State { replica, committed, acknowledged_early, gate, short_leader, revision, outline };
        Self { data_dir, board, state: Mutex::new(state), news: WaitList::new(0), is_broken }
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

    pub(crate) fn data_dir(&self) -> &Arc<DataDir> {
        &self.data_dir
    }

    /// Whether its log is out of use until the next start.
    pub(super) fn is_lost(&self) -> bool {
        self.data_dir.is_failed() || self.is_broken.load(Ordering::Relaxed)
    }

    /// Call it under the lock, so that no assignment can slip in.
    pub(super) fn give_up(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub(super) fn assign(self: &Arc<Self>, assignment: Assignment) {
        if self.is_lost() || self.lock().replica.assignment() != Some(&assignment) {
            self.change_role(|replica| match self.is_lost() {
                true => replica.resign(),
                false => replica.assign(assignment),
            });
        }
    }

    /// Stops leading or following, and fails all who wait.
    pub(super) fn resign(self: &Arc<Self>) {
        self.change_role(Replica::resign);
    }

    /// Makes a change that may begin or end a leadership.
    pub(super) fn change_role<T>(self: &Arc<Self>, change: impl FnOnce(&mut Replica) -> T) -> T {
        let mut state = self.lock();
        let (epoch, could_commit) = (state.replica.check_leading(None), state.replica.can_commit());
        let outcome = change(&mut state.replica);
        let is_new_term = state.replica.check_leading(None) != epoch;
        if is_new_term {
            state.gate = Gate::default();
        }
        let is_over = is_new_term || (could_commit && !state.replica.can_commit());
        let ended = is_over.then(|| {
            state.acknowledged_early = Offset::ZERO;
            let fresh = WaitList::new(state.replica.high_watermark().get());
            mem::replace(&mut state.committed, fresh)
        });
        state.revision += 1;
        let revision = state.revision;
        self.carry_on(state);
        self.news.advance(revision);
        if let Some(ended) = ended {
            ended.close();
        }
        outcome
    }

    /// Resolves when the role or the outline has moved on from `state`.
    pub(super) fn next_news(&self, state: &State) -> Watch {
        self.news.watch(state.revision + 1)
    }

    /// Asks again for a sync that could not be made.
    pub(super) fn resume_syncing(self: &Arc<Self>) {
        self.carry_on(self.lock());
    }

    pub(super) fn wants_checkpoint(&self) -> bool {
        self.lock().replica.log().wants_checkpoint()
    }

    pub(super) fn begin_checkpoint(&self) -> Option<IoJob> {
        self.lock().replica.begin_checkpoint()
    }

    pub(super) fn begin_writeback(&self) -> Option<IoJob> {
        self.lock().replica.begin_writeback()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a thread panicked while it held a partition")
    }

    /// Unlocks after a change, and sets going whatever the change calls for.
    pub(super) fn carry_on(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let wants_sync = state.replica.request_sync();
        let wants_checkpoint = state.replica.log().wants_checkpoint();
        self.publish(state);
        if wants_sync {
            // Refused only while the node stops, when no reply is owed any more.
            self.data_dir.syncer.enqueue(self.clone());
        }
        if wants_checkpoint {
            self.data_dir.bells.checkpoint_wanted.notify_one();
        }
    }

    pub(super) async fn run(&self, job: IoJob) -> Result<(), Error> {
        let done = self.data_dir.pool.run(move || job.run()).await?;
        self.change(|replica| replica.finish(done));
        Ok(())
    }

    /// Makes a change that appends nothing and leaves the high watermark alone.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Replica) -> T) -> T {
        let mut state = self.lock();
        let start = state.replica.log().start_offset();
        let outcome = change(&mut state.replica);
        let readers =
            (state.replica.log().start_offset() != start).then(|| state.committed.clone());
        self.publish(state);
        if let Some(readers) = readers {
            readers.nudge();
        }
        outcome
    }

    /// A partition of a failed directory has resigned, but its clients should hear the real reason.
    pub(super) fn not_leading(&self, why: NotLeading) -> PartitionError {
        if self.is_lost() { PartitionError::Storage } else { why.into() }
    }

    /// Unlocks after a change, and wakes those who wait for it.
    pub(super) fn publish(&self, mut state: MutexGuard<'_, State>) {
        self.board.post(&state.replica);
        let outline = Outline::of(&state.replica);
        let revision = (outline != state.outline).then(|| {
            (state.outline, state.revision) = (outline, state.revision + 1);
            state.revision
        });
        let (committed, high_watermark) = (state.committed.clone(), state.replica.high_watermark());
        drop(state);
        committed.advance(high_watermark.get());
        if let Some(revision) = revision {
            self.news.advance(revision);
        }
    }
}

impl Outline {
    fn of(replica: &Replica) -> Self {
        if replica.assignment().is_none_or(|assignment| assignment.replicas.len() == 1) {
            return Self::Nothing;
        }
        match replica.marks() {
            Some(marks) => Self::Leading {
                end: replica.log().end_offset(),
                marks: Marks { high_watermark: Offset::ZERO, ..marks },
                deleted_by_all: replica.deleted_by_all(),
            },
            None => replica.position().map_or(Self::Nothing, Self::Following),
        }
    }
}

impl SyncTarget for Partition {
    fn begin_sync(&self) -> Option<PendingSync> {
        self.lock().replica.begin_sync()
    }

    fn end_sync(&self, outcome: Result<Synced, Error>) {
        match outcome {
            Ok(synced) => {
                let mut state = self.lock();
                state.replica.end_sync(synced);
                self.publish(state);
            }
            Err(error) => {
                self.data_dir.report(&error);
                self.data_dir.bells.sync_failed.notify_one();
            }
        }
    }
}
