//! Which open logs of a directory are damaged, or are suspected to be.
//!
//! Whoever meets damage only names a place. The healer scans that segment, and keeps what it
//! finds here for readers and for the node's health.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_ids::{NodeId, Offset};
use ottla_record::BatchHeader;
use ottla_storage::{Error, Log};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::{DataDir, lock};
use crate::partitions::{Partition, PartitionError, PartitionId};

/// Places that wait for a scan, in one directory. Any further one is noted when it is met again.
const MAX_SUSPECTS: usize = 4096;
/// Requests to discard that wait for one directory's healer.
const MAX_DISCARDS: usize = 16;

/// What a scan has confirmed of one replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Damage {
    /// Those that have no whole copy, or if none do all that it cannot serve. In order.
    pub(crate) offsets: Vec<Range<Offset>>,
    pub(crate) since: Instant,
    /// For some of them, every other replica has answered that it lacks them, or there is none.
    pub(crate) has_no_whole_copy: bool,
}

/// An operator's request to discard the records of a partition that no replica has whole.
pub(crate) struct DiscardRequest {
    pub(crate) partition: PartitionId,
    /// The offsets that may go, in order. With `None` nothing does, and the answer is a plan.
    pub(crate) agreed: Option<Vec<Range<Offset>>>,
    /// Whether they go even if a replica cannot be asked for them.
    pub(crate) ignores_unavailable: bool,
}

/// What has been discarded, or would be.
#[derive(Default)]
pub(crate) struct Discarded {
    pub(crate) offsets: Vec<Range<Offset>>,
    /// The replicas that could not be asked.
    pub(crate) unavailable: BTreeSet<NodeId>,
    /// In a plan: whether transactions that are open at those offsets may be aborted.
    pub(crate) may_abort_transactions: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DiscardError {
    #[error("a replica is still looking into the damage; try again")]
    Busy,
    #[error("more is damaged than the plan showed; make a new plan")]
    Outdated,
    #[error("broker {0} may have these records whole, but cannot be asked; bring it back first")]
    Unavailable(NodeId),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

type DiscardReply = oneshot::Sender<Result<Discarded, DiscardError>>;
/// By the base offset of the segment, and with its end.
type DamagedSegments = BTreeMap<Offset, (Offset, Damage)>;

#[derive(Default)]
pub(crate) struct DamagedLogs {
    suspects: Mutex<BTreeSet<(PartitionId, Offset)>>,
    discards: Mutex<VecDeque<(DiscardRequest, DiscardReply)>>,
    has_work: Notify,
    confirmed: Mutex<BTreeMap<PartitionId, DamagedSegments>>,
    healed_ranges: AtomicU64,
    healed_bytes: AtomicU64,
}

impl DamagedLogs {
    /// Resolves once a place has been suspected, or a discard asked for, since the last such wait.
    pub(crate) async fn has_work(&self) {
        self.has_work.notified().await;
    }

    pub(crate) fn take_suspects(&self) -> BTreeSet<(PartitionId, Offset)> {
        std::mem::take(&mut lock(&self.suspects))
    }

    /// The next request that somebody still waits for.
    pub(crate) fn take_discard(&self) -> Option<(DiscardRequest, DiscardReply)> {
        let mut discards = lock(&self.discards);
        discards.retain(|(_, reply)| !reply.is_closed());
        discards.pop_front()
    }

    /// Notes, or with `None` forgets, the damage of the segment with those offsets.
    pub(crate) fn set(&self, id: PartitionId, segment: Range<Offset>, damage: Option<Damage>) {
        let mut confirmed = lock(&self.confirmed);
        let segments = confirmed.entry(id).or_default();
        match damage {
            Some(damage) => segments.insert(segment.start, (segment.end, damage)),
            None => segments.remove(&segment.start),
        };
        if segments.is_empty() {
            confirmed.remove(&id);
        }
    }

    /// Whether the replica has damage that is confirmed and not healed.
    pub(crate) fn has(&self, id: PartitionId) -> bool {
        lock(&self.confirmed).contains_key(&id)
    }

    pub(super) fn forget(&self, id: PartitionId) {
        lock(&self.confirmed).remove(&id);
    }

    pub(crate) fn count_healed(&self, ranges: usize, bytes: u64) {
        self.healed_ranges.fetch_add(ranges as u64, Ordering::Relaxed);
        self.healed_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The ranges, and their bytes, since the node started.
    pub(crate) fn healed(&self) -> (u64, u64) {
        (self.healed_ranges.load(Ordering::Relaxed), self.healed_bytes.load(Ordering::Relaxed))
    }

    fn suspect(&self, id: PartitionId, offset: Offset) {
        let mut suspects = lock(&self.suspects);
        if suspects.len() < MAX_SUSPECTS {
            suspects.insert((id, offset));
        }
        drop(suspects);
        self.has_work.notify_one();
    }

    /// Whether the segment that holds `offset` has records without a whole copy.
    fn waits_for_operator(&self, id: PartitionId, offset: Offset) -> bool {
        let confirmed = lock(&self.confirmed);
        let segment = confirmed.get(&id).and_then(|it| it.range(..=offset).next_back());
        segment.is_some_and(|(_, (end, damage))| offset < *end && damage.has_no_whole_copy)
    }
}

impl DiscardRequest {
    /// Has the directory's healer carry it out. That goes on if the call is cancelled meanwhile.
    pub(crate) async fn submit(self, data_dir: &DataDir) -> Result<Discarded, DiscardError> {
        let (reply, outcome) = oneshot::channel();
        {
            let mut discards = lock(&data_dir.damaged_logs.discards);
            if discards.len() == MAX_DISCARDS {
                return Err(DiscardError::Busy);
            }
            discards.push_back((self, reply));
        }
        data_dir.damaged_logs.has_work.notify_one();
        outcome.await.unwrap_or(Err(DiscardError::Busy))
    }
}

impl DataDir {
    /// The replicas here whose damage is confirmed and not healed. Takes no partition's lock.
    pub(crate) fn damage(&self) -> Vec<(PartitionId, Damage)> {
        let merge = |mut all: Damage, next: Damage| {
            if next.has_no_whole_copy && !all.has_no_whole_copy {
                all.offsets.clear();
            }
            if next.has_no_whole_copy || !all.has_no_whole_copy {
                all.offsets.extend(next.offsets);
            }
            all.since = all.since.min(next.since);
            all.has_no_whole_copy |= next.has_no_whole_copy;
            all
        };
        (lock(&self.damaged_logs.confirmed).iter())
            .filter_map(|(&id, segments)| {
                Some((id, segments.values().map(|it| it.1.clone()).reduce(merge)?))
            })
            .collect()
    }
}

impl Partition {
    /// Like [`DataDir::report`], and has damage in a segment healed. Takes no partition's lock.
    pub(crate) fn report(&self, error: &Error) -> PartitionError {
        let Some(offset) = error.damaged_offset().filter(|_| !self.data_dir.is_failed()) else {
            return self.data_dir.report(error);
        };
        self.data_dir.report_damage(error);
        self.suspect(offset);
        match self.data_dir.damaged_logs.waits_for_operator(self.id(), offset) {
            true => PartitionError::Damaged,
            false => PartitionError::Healing,
        }
    }

    /// Refuses an idempotent producer's batch that may be a retry of one which recovery could not
    /// read. Records that no replica has whole are not waited for, since no reader can get those.
    pub(crate) fn check_knows_retries(
        &self,
        batch: &BatchHeader,
        log: &Log,
    ) -> Result<(), PartitionError> {
        let mut unread =
            log.unread_offsets().into_iter().map(|it| it.start.max(log.start_offset()));
        let may_heal =
            |&offset: &Offset| !self.data_dir.damaged_logs.waits_for_operator(self.id(), offset);
        let Some(offset) = batch.producer().and_then(|_| unread.find(may_heal)) else {
            return Ok(());
        };
        // The healer may have forgotten the place in a restart.
        self.suspect(offset);
        Err(PartitionError::Healing)
    }

    /// Has the whole segment that holds `offset` scanned, and healed if it is damaged.
    pub(crate) fn suspect(&self, offset: Offset) {
        self.data_dir.damaged_logs.suspect(self.id(), offset);
    }
}
