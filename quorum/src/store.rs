//! Carries openraft's storage calls to the pool, where they may block.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, mem};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use ottla_network::Pool;
use ottla_storage::Folder;

use crate::QuorumError;
use crate::engine::{Entry, LogId, Types, Vote, Voter};
use crate::files::Files;

/// A handle on the quorum's files. Each call has been synced by the time that it returns.
#[derive(Clone)]
pub(crate) struct Store {
    pool: Pool,
    /// Locked only on the pool. The first error takes the place of the files, so that nothing is
    /// written after a failure, and the cause is still known when openraft has stopped.
    files: Arc<Mutex<Result<Files, QuorumError>>>,
}

impl Store {
    pub(crate) async fn open(
        data_dir: Folder,
        pool: Pool,
        voter: Voter,
        segment_bytes: u64,
    ) -> Result<Self, QuorumError> {
        let files = pool.run(move || Files::open(data_dir, voter, segment_bytes)).await?;
        Ok(Self { pool, files: Arc::new(Mutex::new(Ok(files))) })
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Files) -> Result<T, QuorumError> + Send + 'static,
    ) -> io::Result<T> {
        let result = self.with_slot(|slot| {
            let files = slot.as_mut().map_err(|failure| failure.clone())?;
            job(files).inspect_err(|failure| *slot = Err(failure.clone()))
        });
        result.await.map_err(io::Error::other)
    }

    /// Releases the log and the directory, whoever still holds a handle. Returns the first failure.
    pub(crate) async fn close(&self) -> Result<(), QuorumError> {
        self.with_slot(|slot| mem::replace(slot, Err(QuorumError::Stopped))?.close()).await
    }

    async fn with_slot<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Result<Files, QuorumError>) -> T + Send + 'static,
    ) -> T {
        let files = self.files.clone();
        self.pool.run(move || job(&mut files.lock().unwrap_or_else(PoisonError::into_inner))).await
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.run(move |files| files.entries(start..end)).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.run(|files| Ok(files.state().vote)).await
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.run(|files| {
            Ok(LogState { last_purged_log_id: files.state().purged, last_log_id: files.last()? })
        })
        .await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, &vote: &Vote) -> io::Result<()> {
        self.run(move |files| files.update_state(|state| state.vote = Some(vote))).await
    }

    /// Openraft waits for this before it applies the entries, and so before anyone is answered.
    /// It is what lets start-up tell a log that has lost its end from one with a torn tail.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.run(move |files| files.update_state(|state| state.committed = committed)).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        self.run(|files| Ok(files.state().committed)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.run(move |files| files.append(&entries)).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.run(move |files| files.truncate_from(last.next_index())).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.run(move |files| files.purge(last)).await
    }
}
