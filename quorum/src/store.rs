//! Openraft's storage. It is all in memory, and the [`writer`](crate::writer) brings the disk up to
//! date behind it. So a slow, hung, full or damaged disk keeps no node from reading the log, from
//! replaying what is committed or from leading: it only delays what that node may promise.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use ottla_network::Pool;
use ottla_storage::{ErrorKind, Folder};
use tokio::time::{sleep, sleep_until, timeout};

use crate::QuorumError;
use crate::contents::{Contents, Loss, VotersState, entry_bytes};
use crate::engine::{self, Entry, LogId, Snapshot, Types, Vote, Voter};
use crate::files::Files;
use crate::generation::Generation;
use crate::remains::Remains;
use crate::writer::{self, Memory, Shared};

/// How long openraft is kept waiting for a candidate's own vote, so that the time for an election
/// need not cover two disks one after the other.
const OWN_VOTE_WAIT: Duration = Duration::from_secs(1);

/// A handle on the quorum's log, vote and snapshot. The writer ends when the last one is dropped.
#[derive(Clone)]
pub(crate) struct Store {
    shared: Arc<Shared>,
    pub(crate) pool: Pool,
    pub(crate) path: PathBuf,
    _closing: Arc<CloseOnDrop>,
}

struct CloseOnDrop(Arc<Shared>);

impl Store {
    /// See [`Files::open`].
    pub(crate) async fn open(
        data_dir: Folder,
        pool: Pool,
        voter: Voter,
        segment_bytes: u64,
        can_copy: bool,
    ) -> Result<Self, QuorumError> {
        let path = data_dir.path().to_owned();
        let open = move || {
            let files = Files::open(data_dir, voter, segment_bytes, can_copy)?;
            Ok::<_, QuorumError>((files.salvage()?, files))
        };
        let mut has_warned = false;
        // Recovery notes any damage that it finds, which takes room.
        let (salvaged, files) = loop {
            match pool.run(open.clone()).await {
                Err(QuorumError::Storage(error)) if error.kind() == ErrorKind::Full => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("waiting for room to open the metadata: {error}");
                    }
                    sleep(writer::RETRY_EVERY).await;
                }
                outcome => break outcome?,
            }
        };
        let shared = Arc::new(Shared::new(files.contents().clone(), salvaged));
        tokio::spawn(writer::run(shared.clone(), files, pool.clone()));
        let store = Self { _closing: Arc::new(CloseOnDrop(shared.clone())), shared, pool, path };
        // The first write finishes what a crash has cut short, and replaces damaged files.
        store.shared.change(|_| ());
        Ok(store)
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Contents) -> T) -> T {
        read(&self.shared.lock().contents)
    }

    /// Waits until the disk holds every change so far.
    pub(crate) async fn flushed(&self) -> io::Result<()> {
        let version = self.shared.lock().version;
        self.written(version).await
    }

    /// Waits until the disk holds the latest vote or installed snapshot, and all before it.
    ///
    /// Openraft takes those for written as soon as it has handed them over. So nothing that it
    /// answers may leave the node before this has returned.
    pub(crate) async fn vote_flushed(&self) -> io::Result<()> {
        let version = self.shared.lock().vote_version;
        self.written(version).await
    }

    /// How many entries the disk holds.
    pub(crate) fn durable_count(&self) -> u64 {
        self.shared.lock().durable_count
    }

    /// About the size of the entries that it lacks.
    pub(crate) fn pending_bytes(&self) -> usize {
        self.shared.lock().pending_bytes
    }

    /// Whether it lacks any change.
    pub(crate) fn is_writing(&self) -> bool {
        self.shared.lock().pending_since.is_some()
    }

    /// How long the oldest change that it lacks has waited.
    fn pending_for(&self) -> Duration {
        self.shared.lock().pending_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Resolves once some change has waited that long for the disk.
    pub(crate) async fn stalled_for(&self, limit: Duration) {
        while self.pending_for() < limit {
            sleep_until(self.shared.wait_for(|memory| memory.pending_since).await + limit).await;
        }
    }

    /// See [`Files::salvage`].
    pub(crate) fn salvaged(&self) -> Remains {
        self.shared.lock().salvaged.clone()
    }

    /// Frees their memory.
    pub(crate) fn forget_salvaged(&self) {
        self.shared.lock().salvaged = Remains::default();
    }

    /// See [`Remains::extend`]. Only once openraft has stopped.
    pub(crate) fn extend_from(&self, remains: &Remains) {
        self.shared.change(|memory| {
            if let Some(longer) = remains.extend(&memory.contents) {
                memory.committed = memory.committed.max(longer.state.committed);
                memory.contents = longer;
            }
        });
    }

    /// Stores what only has to trail the truth: the committed position, and `acknowledged`.
    pub(crate) fn save_progress(&self, acknowledged: Vec<(Voter, u64)>, now_ms: i64) {
        let memory = self.shared.lock();
        let has_changed = acknowledged != memory.contents.voters.acknowledged;
        if has_changed || memory.committed != memory.contents.state.committed {
            drop(memory);
            self.shared.change(|memory| {
                memory.contents.state.committed = memory.committed;
                if has_changed {
                    memory.contents.voters =
                        VotersState { acknowledged, changed_at_ms: Some(now_ms) };
                }
            });
        }
    }

    pub(crate) fn set_loss(&self, loss: Loss) {
        if self.read(|contents| contents.state.loss != loss) {
            self.shared.change(|memory| memory.contents.state.loss = loss);
        }
    }

    /// Keeps `snapshot`, unless the present one covers as much, and waits for the disk.
    pub(crate) async fn save_snapshot(&self, snapshot: Snapshot) -> io::Result<()> {
        self.written(self.shared.change(|memory| memory.keep_snapshot(snapshot))).await
    }

    /// Like [`Self::save_snapshot`] for one from the leader, which a node must be able to replay
    /// whatever its disk does. See [`Self::vote_flushed`].
    pub(crate) async fn install_snapshot(&self, snapshot: Snapshot) -> io::Result<()> {
        if snapshot.meta.last_log_id <= self.read(Contents::in_snapshot) {
            return Ok(());
        }
        self.change(|memory| {
            memory.keep_snapshot(snapshot);
            memory.vote_version = memory.version;
        })
        .await
    }

    /// Sets the files aside, and starts afresh with the same vote, or in a `successor` generation.
    /// Only once openraft has stopped.
    pub(crate) fn forget_entries(&self, successor: Option<Generation>) {
        self.shared.change(|memory| {
            let old = &memory.contents;
            let vote = successor.map(|it| engine::vote_for_nobody(it.first_term()));
            memory.contents = Contents::empty(old.state.voter, vote.or(old.state.vote));
            (memory.committed, memory.sets_aside) = (None, true);
        });
    }

    /// See [`Files::scrub`].
    pub(crate) async fn scrub(&self) -> io::Result<()> {
        self.written(self.shared.change(|memory| memory.wants_scrub = true)).await
    }

    /// Stops all writing, and has [`Self::close`] give `error` as the cause.
    pub(crate) fn fail(&self, error: QuorumError) -> io::Error {
        self.shared.fail(error.clone());
        io::Error::other(error)
    }

    /// Resolves when a write has failed for good.
    pub(crate) async fn failure(&self) -> QuorumError {
        self.shared.wait_for(|memory| memory.failure.clone()).await
    }

    /// From now on a sole voter fails on a full disk, so that the wait for room cannot keep it from
    /// stopping.
    pub(crate) fn stop_waiting_for_room(&self) {
        self.shared.lock().waits_for_room = false;
    }

    /// Writes what is left, and releases the log and the directory, whoever still holds a handle.
    /// Returns the first failure.
    pub(crate) async fn close(&self) -> Result<(), QuorumError> {
        self.shared.begin_closing();
        self.shared.wait_for(|memory| memory.is_closed.then_some(())).await;
        match self.failure().await {
            QuorumError::Stopped => Ok(()),
            failure => Err(failure),
        }
    }

    async fn written(&self, version: u64) -> io::Result<()> {
        self.shared.written(version).await.map_err(io::Error::other)
    }

    /// A sole voter waits for its disk. No other node could make up for what a crash takes back,
    /// and an observer must not be sent what this node may yet forget.
    async fn change(&self, change: impl FnOnce(&mut Memory)) -> io::Result<()> {
        let is_sole_voter = self.shared.lock().is_sole_voter;
        let version = self.shared.change(change);
        if is_sole_voter { self.written(version).await } else { Ok(()) }
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.fail(QuorumError::Stopped);
        self.0.begin_closing();
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let entries = self.read(|contents| contents.entries.clone());
        let wanted = entries.range((range.start_bound().cloned(), std::ops::Bound::Unbounded));
        let wanted = wanted.take_while(|(index, _)| range.contains(*index));
        Ok(wanted.map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.read(|contents| contents.state.vote))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(self.read(|it| LogState { last_purged_log_id: it.state.purged, last_log_id: it.last() }))
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    /// Openraft does nothing else meanwhile, so this returns early. See [`Store::vote_flushed`].
    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        self.change(|memory| {
            (memory.contents.state.vote, memory.vote_version) = (Some(vote), memory.version);
        })
        .await?;
        if !vote.committed && vote.leader_id.voted_for == self.read(|it| it.state.voter) {
            return timeout(OWN_VOTE_WAIT, self.vote_flushed()).await.unwrap_or(Ok(()));
        }
        Ok(())
    }

    /// Openraft waits for this before it applies the entries, and so before anyone is answered. It
    /// is what lets a sole voter tell a log that has lost its end from one with a torn tail. Any
    /// other node asks the voters as it starts, and stores this only now and then.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        {
            let mut memory = self.shared.lock();
            memory.committed = committed;
            if !memory.is_sole_voter {
                return Ok(());
            }
        }
        self.change(|memory| memory.contents.state.committed = committed).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.shared.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.change(|memory| {
            let has_members =
                entries.iter().any(|it| matches!(it.payload, EntryPayload::Membership(_)));
            memory.pending_bytes += entries.iter().map(entry_bytes).sum::<usize>();
            memory.callbacks.push((memory.version, flushed));
            memory.contents.append(entries);
            if has_members {
                memory.count_voters();
            }
        })
        .await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change(|memory| {
            memory.contents.truncate_from(last.next_index());
            memory.count_voters();
        })
        .await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.change(|memory| memory.contents.purge(Some(last))).await
    }
}
