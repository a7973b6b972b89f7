//! Which open logs of a directory are damaged, or are suspected to be.
//!
//! Whoever meets damage only names a place. The healer surveys that segment, and keeps what it
//! finds here for readers and for the node's health.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_ids::Offset;
use ottla_storage::Error;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{DataDir, lock};
use crate::partitions::{Partition, PartitionError, PartitionId};

/// Places that wait for a survey, in one directory. Any further one is noted when it is met again.
const MAX_SUSPECTS: usize = 4096;

/// What a survey has confirmed of one replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Damage {
    /// Those that it cannot serve, in order.
    pub(crate) offsets: Vec<Range<Offset>>,
    pub(crate) since: Instant,
    /// For some of them, every other replica has answered that it lacks them, or there is none.
    pub(crate) has_no_whole_copy: bool,
}

#[derive(Default)]
pub(crate) struct DamagedLogs {
    suspects: Mutex<BTreeSet<(PartitionId, Offset)>>,
    suspected: Notify,
    /// By the base offset of the segment.
    confirmed: Mutex<BTreeMap<PartitionId, BTreeMap<Offset, Damage>>>,
    healed_stretches: AtomicU64,
    healed_bytes: AtomicU64,
}

impl DamagedLogs {
    /// Resolves once a place has been suspected since the last such wait.
    pub(crate) async fn suspected(&self) {
        self.suspected.notified().await;
    }

    pub(crate) fn take_suspects(&self) -> BTreeSet<(PartitionId, Offset)> {
        std::mem::take(&mut lock(&self.suspects))
    }

    /// Notes, or with `None` forgets, the damage of the segment at `base`.
    pub(crate) fn set(&self, id: PartitionId, base: Offset, damage: Option<Damage>) {
        let mut confirmed = lock(&self.confirmed);
        let segments = confirmed.entry(id).or_default();
        match damage {
            Some(damage) => segments.insert(base, damage),
            None => segments.remove(&base),
        };
        if segments.is_empty() {
            confirmed.remove(&id);
        }
    }

    pub(crate) fn count_healed(&self, stretches: usize, bytes: u64) {
        self.healed_stretches.fetch_add(stretches as u64, Ordering::Relaxed);
        self.healed_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The stretches, and their bytes, since the node started.
    pub(crate) fn healed(&self) -> (u64, u64) {
        (self.healed_stretches.load(Ordering::Relaxed), self.healed_bytes.load(Ordering::Relaxed))
    }

    /// Asks for a survey, unless the place is known. Returns whether it has no whole copy.
    fn suspect(&self, id: PartitionId, offset: Offset) -> bool {
        let holds = |range: &Range<Offset>| range.start == offset || range.contains(&offset);
        let known = lock(&self.confirmed).get(&id).and_then(|segments| {
            let (_, damage) = segments.range(..=offset).next_back()?;
            damage.offsets.iter().any(holds).then_some(damage.has_no_whole_copy)
        });
        if known.is_none() {
            let mut suspects = lock(&self.suspects);
            if suspects.len() < MAX_SUSPECTS {
                suspects.insert((id, offset));
            }
            self.suspected.notify_one();
        }
        known == Some(true)
    }
}

impl DataDir {
    /// The replicas here whose damage is confirmed and not healed. Takes no partition's lock.
    pub(crate) fn damage(&self) -> Vec<(PartitionId, Damage)> {
        let merge = |mut all: Damage, next: Damage| {
            all.offsets.extend(next.offsets);
            all.since = all.since.min(next.since);
            all.has_no_whole_copy |= next.has_no_whole_copy;
            all
        };
        (lock(&self.damaged_logs.confirmed).iter())
            .filter_map(|(&id, segments)| Some((id, segments.values().cloned().reduce(merge)?)))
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
        match self.data_dir.damaged_logs.suspect(self.id(), offset) {
            true => PartitionError::Damaged,
            false => PartitionError::Healing,
        }
    }

    /// Has the whole segment that holds `offset` surveyed, and healed if it is damaged.
    pub(crate) fn suspect(&self, offset: Offset) {
        self.data_dir.damaged_logs.suspect(self.id(), offset);
    }
}
