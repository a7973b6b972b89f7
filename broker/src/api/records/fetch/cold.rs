//! Reads that wait for the disk, and go on behind a connection's fetches when they take long.
//!
//! Such a read keeps nothing. It leaves its batches checked and in the page cache, where a later
//! fetch finds them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ottla_network::{Purgatory, WaitList, Watch};
use ottla_protocol::ErrorCode;
use ottla_record::Offset;
use tokio::task::AbortHandle;

use super::partitions::PartitionKey;
use crate::partitions::Fetched;

/// For this long a pass over a fetch's partitions waits for the disk: enough for a sound SSD.
const PATIENCE: Duration = Duration::from_millis(5);
/// It waits this much more for each partition, or a fetch of thousands would spend its time on
/// passes that each read only a few.
const PATIENCE_PER_PARTITION: Duration = Duration::from_micros(50);
/// Reads that go on behind one connection. Its other cold partitions wait for one of them to end.
const MAX_RUNNING: usize = 8;
/// Those, and the ones that have ended and whose partitions have not been read since.
const MAX_REMEMBERED: usize = 64;

/// The reads that one connection's fetches have stopped waiting for. They are the connection's and
/// not a session's, since librdkafka opens none.
pub(in crate::api) struct ColdReads {
    state: Arc<Mutex<State>>,
    /// Stands at [`State::ended`].
    ended: WaitList,
}

#[derive(Default)]
struct State {
    /// Oldest first, and at most one for a partition.
    reads: VecDeque<BackgroundRead>,
    ended: i64,
}

struct BackgroundRead {
    key: PartitionKey,
    offset: Offset,
    /// `None` once it has ended.
    task: Option<AbortHandle>,
}

pub(super) enum ColdRead {
    Done(Result<Fetched, ErrorCode>),
    /// It is worth trying again when this resolves.
    Later(Watch),
}

/// Until when a pass over so many partitions, which begins now, waits for the disk.
pub(super) fn patience(partitions: usize) -> Instant {
    let extra = PATIENCE_PER_PARTITION.saturating_mul(partitions.try_into().unwrap_or(u32::MAX));
    (tokio::time::Instant::now() + PATIENCE + extra).into_std()
}

impl ColdReads {
    pub(in crate::api) fn new() -> Self {
        Self { state: Arc::default(), ended: WaitList::new(0) }
    }

    /// Runs `read`, which is of a partition that is cold at `offset`, and waits for it `until` then.
    pub(super) async fn read(
        &self,
        (key, offset): (&PartitionKey, Offset),
        purgatory: &Purgatory,
        until: Instant,
        read: impl Future<Output = Result<Fetched, ErrorCode>> + Send + 'static,
    ) -> ColdRead {
        let was_read_in_vain = {
            let mut state = lock(&self.state);
            let running = || state.reads.iter().filter(|it| it.task.is_some());
            if running().count() >= MAX_RUNNING || running().any(|it| it.key == *key) {
                return ColdRead::Later(self.ended.watch(state.ended + 1));
            }
            state.take_ended(key).is_some_and(|it| it.offset == offset)
        };
        let mut read = Box::pin(read);
        // What does not stay in the cache, or fails, would otherwise never reach the client.
        if was_read_in_vain {
            return ColdRead::Done(read.await);
        }
        let is_patient = tokio::time::Instant::now().into_std() < until;
        if is_patient && let Some(fetched) = purgatory.park(until, &mut read).await {
            return ColdRead::Done(fetched);
        }
        ColdRead::Later(self.go_on(key, offset, read))
    }

    /// Notes that the partition has given records without the disk.
    pub(super) fn note_warm(&self, key: &PartitionKey) {
        lock(&self.state).take_ended(key);
    }

    fn go_on(
        &self,
        key: &PartitionKey,
        offset: Offset,
        read: impl Future + Send + 'static,
    ) -> Watch {
        let mut state = lock(&self.state);
        let (shared, ended, own_key) = (self.state.clone(), self.ended.clone(), key.clone());
        let task = tokio::spawn(async move {
            read.await;
            let mut state = lock(&shared);
            state.reads.iter_mut().filter(|it| it.key == own_key).for_each(|it| it.task = None);
            state.ended += 1;
            let count = state.ended;
            drop(state);
            ended.advance(count);
        });
        if state.reads.len() >= MAX_REMEMBERED
            && let Some(oldest) = state.reads.iter().position(|it| it.task.is_none())
        {
            state.reads.remove(oldest);
        }
        let task = Some(task.abort_handle());
        state.reads.push_back(BackgroundRead { key: key.clone(), offset, task });
        self.ended.watch(state.ended + 1)
    }
}

impl Drop for ColdReads {
    fn drop(&mut self) {
        let reads = std::mem::take(&mut lock(&self.state).reads);
        reads.into_iter().filter_map(|it| it.task).for_each(|task| task.abort());
    }
}

impl State {
    fn take_ended(&mut self, key: &PartitionKey) -> Option<BackgroundRead> {
        let index = self.reads.iter().position(|it| it.task.is_none() && it.key == *key)?;
        self.reads.remove(index)
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("a thread panicked while it held the cold reads")
}
