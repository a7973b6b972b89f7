//! What became of a record: told to whoever waits, and otherwise kept for a flush.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};

use crate::{Error, Result};

/// Beyond this many, failures are only counted, and any handle's flush reports them.
const MAX_FAILURES_KEPT: usize = 1024;

/// Resolves when a queued record has been written, or has failed for good.
///
/// Dropping it does not withdraw the record. If that then fails, the next
/// [`flush`](super::Producer::flush) says so.
#[doc(alias = "DeliveryFuture")]
pub struct Delivery {
    result: Arc<ProduceResult>,
    index: u32,
    timestamp_ms: i64,
}

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordMetadata {
    partition: i32,
    offset: Option<i64>,
    timestamp_ms: i64,
}

/// Where some records that follow each other were written.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AppendInfo {
    pub(super) first_offset: Option<i64>,
    pub(super) append_time_ms: Option<i64>,
}

/// The outcomes of the records of one batch, which their [`Delivery`] futures wait for. A batch
/// that is split has several.
pub(super) struct ProduceResult {
    partition: i32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outcomes: Vec<(Range<u32>, Result<AppendInfo>)>,
    waiters: BTreeMap<u32, Waker>,
    /// The records whose [`Delivery`] has given their error.
    reported: BTreeSet<u32>,
}

impl ProduceResult {
    pub(super) fn new(partition: i32) -> Arc<Self> {
        Arc::new(Self { partition, state: Mutex::default() })
    }

    pub(super) fn complete(&self, records: Range<u32>, outcome: Result<AppendInfo>) {
        let mut state = self.lock();
        let waiters = Vec::from_iter(state.waiters.extract_if(records.clone(), |_, _| true));
        state.outcomes.push((records, outcome));
        drop(state);
        waiters.into_iter().for_each(|(_, waker)| waker.wake());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under it")
    }
}

impl Delivery {
    #[inline]
    pub(super) fn new(result: Arc<ProduceResult>, index: u32, timestamp_ms: i64) -> Self {
        Self { result, index, timestamp_ms }
    }

    /// The record's place in its batch.
    #[inline]
    pub(super) fn index(&self) -> u32 {
        self.index
    }
}

impl Future for Delivery {
    type Output = Result<RecordMetadata>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.result.lock();
        let found = state.outcomes.iter().find(|(records, _)| records.contains(&self.index));
        Poll::Ready(match found.cloned() {
            Some((records, Ok(append_info))) => Ok(RecordMetadata {
                partition: self.result.partition,
                offset: append_info
                    .first_offset
                    .map(|first| first + i64::from(self.index - records.start)),
                timestamp_ms: append_info.append_time_ms.unwrap_or(self.timestamp_ms),
            }),
            Some((_, Err(error))) => {
                state.reported.insert(self.index);
                Err(error)
            }
            None => {
                state.waiters.insert(self.index, cx.waker().clone());
                return Poll::Pending;
            }
        })
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("partition", &self.result.partition)
            .finish_non_exhaustive()
    }
}

impl RecordMetadata {
    /// The partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The offset. `None` with [`Acks::None`](super::Acks::None), or if the broker no longer knew
    /// where it had put a batch that was sent again.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The record's time in milliseconds since 1970: the broker's, if it gave one.
    pub fn timestamp_ms(&self) -> i64 {
        self.timestamp_ms
    }
}

/// Identifies one clone of a producer.
pub(super) type Owner = Weak<()>;

/// Failed records that nobody may have heard of.
#[derive(Default)]
pub(super) struct Failures {
    kept: VecDeque<Failure>,
    overflow: Option<FailureSummary>,
}

pub(super) struct Failure {
    pub(super) result: Arc<ProduceResult>,
    pub(super) records: Range<u32>,
    pub(super) owner: Owner,
    pub(super) error: Error,
}

struct FailureSummary {
    records: usize,
    first: Error,
    maybe_written: bool,
}

impl Failures {
    pub(super) fn push(&mut self, failure: Failure) {
        self.kept.push_back(failure);
        if self.kept.len() > MAX_FAILURES_KEPT
            && let Some(oldest) = self.kept.pop_front()
        {
            oldest.add_to(&mut self.overflow);
        }
    }

    /// Removes and reports the failures of `owner`, or of all clones, and those of clones that are
    /// gone.
    pub(super) fn report(&mut self, owner: Option<&Owner>) -> Result<()> {
        let mut summary = self.overflow.take();
        self.kept.retain(|failure| {
            let is_ours = failure.owner.strong_count() == 0
                || owner.is_none_or(|ours| ours.ptr_eq(&failure.owner));
            if is_ours {
                failure.add_to(&mut summary);
            }
            !is_ours
        });
        summary.map_or(Ok(()), |FailureSummary { records, first, maybe_written }| {
            let error = match records {
                1 => first.context("a record failed"),
                _ => first.context(format_args!("{records} records failed; the first")),
            };
            Err(error.written(maybe_written))
        })
    }
}

impl Failure {
    fn add_to(&self, summary: &mut Option<FailureSummary>) {
        let unreported =
            self.records.len() - self.result.lock().reported.range(self.records.clone()).count();
        if unreported > 0 {
            let first = self.error.clone();
            let summary =
                summary.get_or_insert(FailureSummary { records: 0, first, maybe_written: false });
            summary.records += unreported;
            summary.maybe_written |= self.error.maybe_written();
        }
    }
}
