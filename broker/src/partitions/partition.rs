//! One partition: its replica under its lock, and the one way to change it.

use std::mem;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard, Weak};
use std::task::Waker;

use ottla_network::{WaitList, Watch};
use ottla_replication::{LeaderEpoch, LeaderOffsets, NotLeading, Offset, Position, Replica};
use ottla_storage::{Error, IoJob, PendingSync, SyncTarget, Synced};

use super::lock::PartitionLock;
use super::status::PublishedStatus;
use super::verification::TxnVerification;
use super::{CopySyncs, DataDir, IoClass, PartitionError, PartitionId, Status};

pub(crate) struct Partition {
    id: PartitionId,
    pub(super) data_dir: Arc<DataDir>,
    state: PartitionLock<State>,
    pub(super) status: PublishedStatus,
    /// Follows [`State::version`].
    version_waiters: WaitList,
    /// Set if a truncation failed half-way. Only the next start can tell what the log holds.
    is_broken: AtomicBool,
    /// To hand to the syncer.
    this: Weak<Self>,
}

pub(crate) struct State {
    pub(crate) replica: Replica,
    /// The epoch of a leader that lacks committed records, until the controller has been told.
    pub(crate) short_leader: Option<LeaderEpoch>,
    /// End of the last acks=0 or acks=1 batch that waits only for this node's sync. Fetches wait
    /// for it, so that a client reads its own writes.
    pub(super) acked_before_sync: Offset,
    /// For one leader epoch.
    pub(super) verification: TxnVerification,
    /// Follows the high watermark for one leader epoch. It closes when that ends, or when the ISR
    /// gets too small, so a write that waits here is never acknowledged because a later leader's
    /// records have reached its offset.
    commit_waiters: WaitList,
    /// Rises when it begins or ceases to lead, and with each change of [`Summary::replication`].
    version: i64,
    /// As of the end of the last mutation.
    summary: Summary,
}

/// All about a replica that somebody waits for. A mutation's effects follow from comparing two.
#[derive(Clone, Copy)]
struct Summary {
    /// The epoch in which it leads.
    leader_epoch: Option<LeaderEpoch>,
    can_commit: bool,
    high_watermark: Offset,
    log_start: Offset,
    /// The LEO, if the high watermark waits for this replica's disk.
    sync_to: Option<Offset>,
    wants_checkpoint: bool,
    replication: ReplicationState,
}

/// What the other replicas should hear of without delay.
#[derive(Clone, Copy, PartialEq)]
enum ReplicationState {
    /// It has no role, or no other replica.
    Idle,
    Leading {
        leader_epoch: LeaderEpoch,
        partition_epoch: i32,
        log_end: Offset,
        /// Without the two that fetches move. See
        /// [`LeaderSession::on_changed`](ottla_replication::fetch::LeaderSession::on_changed).
        offsets: LeaderOffsets,
        deleted_by_all: Option<Offset>,
    },
    Following(Position),
}

enum Caller<'a> {
    Appender,
    Fetcher(&'a mut CopySyncs),
    /// It wakes the waiters itself.
    Syncer(&'a mut Vec<Waker>),
    Other,
}

/// What a mutation calls for once the lock is released.
struct Effects {
    /// The waiters of a leader epoch that has ended, or that can no longer commit.
    failed: Option<WaitList>,
    /// The present waiters, if the high watermark or the log start offset has moved.
    woken: Option<WaitList>,
    high_watermark: Offset,
    has_start_moved: bool,
    new_version: Option<i64>,
    /// Whether it has more to sync, all of which the journal can take.
    has_small_sync: bool,
    needs_sync: bool,
    needs_checkpoint: bool,
}

impl Partition {
    /// `replica` must have no role yet.
    pub(super) fn new(id: PartitionId, data_dir: Arc<DataDir>, replica: Replica) -> Arc<Self> {
        let status = PublishedStatus::new(&replica);
        let state = State {
            short_leader: None,
            acked_before_sync: Offset::ZERO,
            verification: TxnVerification::default(),
            commit_waiters: WaitList::new(replica.high_watermark().get()),
            version: 0,
            // So that the first mutation asks for a checkpoint of what recovery has read.
            summary: Summary { wants_checkpoint: false, ..Summary::of(&replica) },
            replica,
        };
        Arc::new_cyclic(|this| Self {
            id,
            data_dir,
            state: PartitionLock::new(state),
            status,
            version_waiters: WaitList::new(0),
            is_broken: AtomicBool::new(false),
            this: this.clone(),
        })
    }

    pub(crate) fn id(&self) -> PartitionId {
        self.id
    }

    pub(crate) fn data_dir(&self) -> &Arc<DataDir> {
        &self.data_dir
    }

    /// The log's directory, for messages.
    pub(crate) fn path(&self) -> PathBuf {
        self.inspect(|state| state.replica.log().path().to_owned())
    }

    /// Takes no lock.
    pub(crate) fn status(&self) -> Status {
        self.status.load()
    }

    /// Takes no lock.
    pub(crate) fn is_leading(&self) -> bool {
        self.status.is_leading()
    }

    /// The latest that this replica has been told of.
    pub(crate) fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.inspect(|state| state.replica.assignment().map(|it| it.leader_epoch))
    }

    /// Runs `read` under the lock. It must not block.
    pub(crate) fn inspect<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.lock())
    }

    /// Runs `change` under the lock, and then does all that follows from it: wakes fetches and
    /// writes, fails those of a leader epoch that has ended, and asks for a sync or a checkpoint.
    /// `change` must not block.
    pub(crate) fn mutate<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.mutate_as(Caller::Other, change)
    }

    /// Like [`Self::mutate`], for a task that appends. Its thread may be given the sync to do.
    pub(crate) fn mutate_appending<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.mutate_as(Caller::Appender, change)
    }

    /// Like [`Self::mutate`], for a fetcher. The sync is left to `syncs`.
    pub(crate) fn mutate_copying<T>(
        &self,
        syncs: &mut CopySyncs,
        change: impl FnOnce(&mut State) -> T,
    ) -> T {
        self.mutate_as(Caller::Fetcher(syncs), change)
    }

    /// Like [`Self::mutate`], unless the lock stays taken, as by an append to a disk that hangs.
    /// For a thread that serves all partitions.
    pub(crate) fn try_mutate<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.state.lock_unless_stuck()?;
        let outcome = change(&mut state);
        self.unlock(state, Caller::Other);
        Some(outcome)
    }

    /// Resolves when the role, or what the other replicas should hear of, has moved on from
    /// `state`.
    pub(crate) fn next_change(&self, state: &State) -> Watch {
        self.version_waiters.watch(state.version + 1)
    }

    /// Whether its log is out of use until the next start.
    pub(crate) fn is_lost(&self) -> bool {
        self.data_dir.is_failed() || self.is_broken.load(Ordering::Relaxed)
    }

    /// Call it within a mutation, so that no assignment can slip in.
    pub(crate) fn mark_broken(&self) {
        self.data_dir.has_broken_log.store(true, Ordering::Relaxed);
        self.is_broken.store(true, Ordering::Relaxed);
    }

    /// Stops leading or following, and fails all who wait.
    pub(crate) fn resign(&self) {
        self.mutate(|state| state.replica.resign());
    }

    /// Asks again for a sync that could not be made.
    pub(crate) fn retry_sync(&self) {
        self.mutate(|state| state.summary.sync_to = None);
    }

    /// Runs a job that the log has handed out, and gives the log its result.
    pub(crate) async fn run(&self, class: IoClass, job: IoJob) -> Result<(), Error> {
        let done = self.data_dir.run(class, move || job.run()).await?;
        self.mutate(|state| state.replica.finish(done));
        Ok(())
    }

    /// A partition of a failed directory has resigned, but its clients should hear the real reason.
    pub(super) fn not_leading(&self, why: NotLeading) -> PartitionError {
        if self.is_lost() { PartitionError::Storage } else { why.into() }
    }

    fn mutate_as<T>(&self, caller: Caller<'_>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let outcome = change(&mut state);
        self.unlock(state, caller);
        outcome
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn unlock(&self, mut state: MutexGuard<'_, State>, mut caller: Caller<'_>) {
        self.status.store(&state.replica);
        let effects = state.take_effects();
        drop(state);
        let mut advance = |waiters: &WaitList, position| match &mut caller {
            Caller::Syncer(later) => waiters.advance_quietly(position, later),
            _ => waiters.advance(position),
        };
        if let Some(waiters) = effects.woken {
            advance(&waiters, effects.high_watermark.get());
            if effects.has_start_moved {
                waiters.nudge();
            }
        }
        if let Some(version) = effects.new_version {
            advance(&self.version_waiters, version);
        }
        if matches!(caller, Caller::Appender | Caller::Fetcher(_)) {
            self.data_dir.signals.tails_held.raise();
        }
        let this = || self.this.upgrade().expect("the caller holds the partition");
        match caller {
            Caller::Appender if effects.has_small_sync => {
                self.data_dir.sync_append(effects.needs_sync.then(this));
            }
            _ if !effects.needs_sync => {}
            Caller::Fetcher(syncs) if effects.has_small_sync => syncs.add(this()),
            _ => self.data_dir.request_sync(this()),
        }
        if effects.needs_checkpoint {
            self.data_dir.signals.checkpoints.add(self.id);
        }
        if let Some(waiters) = effects.failed {
            waiters.close();
        }
    }
}

impl State {
    /// Resolves once the high watermark has reached `offset`. Fails if the leader epoch ends first,
    /// or the ISR gets too small.
    pub(super) fn committed(&self, offset: Offset) -> Watch {
        self.commit_waiters.watch(offset.get())
    }

    fn take_effects(&mut self) -> Effects {
        let after = Summary::of(&self.replica);
        let before = mem::replace(&mut self.summary, after);
        let is_new_epoch = after.leader_epoch != before.leader_epoch;
        if is_new_epoch {
            self.verification = TxnVerification::default();
        }
        let fails_waiters = is_new_epoch || (before.can_commit && !after.can_commit);
        let failed = fails_waiters.then(|| {
            self.acked_before_sync = Offset::ZERO;
            mem::replace(&mut self.commit_waiters, WaitList::new(after.high_watermark.get()))
        });
        let has_start_moved = after.log_start != before.log_start;
        let wakes_waiters = has_start_moved || after.high_watermark != before.high_watermark;
        let has_more_to_sync = after.sync_to != before.sync_to;
        Effects {
            failed,
            woken: wakes_waiters.then(|| self.commit_waiters.clone()),
            high_watermark: after.high_watermark,
            has_start_moved,
            new_version: (is_new_epoch || after.replication != before.replication).then(|| {
                self.version += 1;
                self.version
            }),
            has_small_sync: has_more_to_sync && self.replica.log().has_small_sync(),
            // Only on a change, or the start of each sync would ask for another.
            needs_sync: has_more_to_sync && self.replica.request_sync(),
            needs_checkpoint: after.wants_checkpoint && !before.wants_checkpoint,
        }
    }
}

impl Summary {
    fn of(replica: &Replica) -> Self {
        let log = replica.log();
        Self {
            leader_epoch: replica.check_leading(None).ok(),
            can_commit: replica.can_commit(),
            high_watermark: replica.high_watermark(),
            log_start: log.start_offset(),
            sync_to: replica.must_sync().then(|| log.end_offset()),
            wants_checkpoint: log.wants_checkpoint(),
            replication: ReplicationState::of(replica),
        }
    }
}

impl ReplicationState {
    fn of(replica: &Replica) -> Self {
        let Some(assignment) = replica.assignment().filter(|it| it.replicas.len() > 1) else {
            return Self::Idle;
        };
        match replica.leader_offsets() {
            Some(offsets) => Self::Leading {
                leader_epoch: assignment.leader_epoch,
                partition_epoch: assignment.partition_epoch,
                log_end: replica.log().end_offset(),
                offsets: LeaderOffsets {
                    high_watermark: Offset::ZERO,
                    compacted_by_all: Offset::ZERO,
                    ..offsets
                },
                deleted_by_all: replica.deleted_by_all(),
            },
            None => replica.position().map_or(Self::Idle, Self::Following),
        }
    }
}

impl SyncTarget for Partition {
    fn begin_sync(&self) -> Option<PendingSync> {
        self.mutate(|state| state.replica.begin_sync())
    }

    fn end_sync(&self, outcome: Result<Synced, Error>, waiters: &mut Vec<Waker>) {
        match outcome {
            Ok(synced) => {
                self.mutate_as(Caller::Syncer(waiters), |state| state.replica.end_sync(synced))
            }
            Err(error) => {
                self.data_dir.report(&error);
                self.data_dir.signals.sync_failed.notify_one();
            }
        }
    }
}
