//! One round of syncs, in its steps. Another round may be at any step meanwhile.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use super::SyncTarget;
use crate::journal::{Cover, LARGE_BYTES};
use crate::{Error, PendingSync, Synced};

/// Below this size, the partial pages and the metadata of a segment's own sync outweigh the bytes
/// that it saves.
const WRITE_ONCE_BYTES: usize = 8 << 10;

/// The logs that are synced together.
#[must_use = "the logs' waiters hang unless the round is synced and published"]
pub struct SyncRound {
    syncs: Vec<PendingSync>,
    targets: Vec<Arc<dyn SyncTarget>>,
    large_bytes: usize,
}

/// A round whose bytes are on their way to the disk.
#[must_use = "the logs' waiters hang unless the round is synced and published"]
pub struct WrittenRound {
    round: SyncRound,
    covers: Vec<Cover>,
}

/// A round whose outcomes are not yet known to its logs.
#[must_use = "the logs' waiters hang unless the round is published"]
pub struct SyncedRound {
    outcomes: Vec<Result<Synced, Error>>,
    targets: Vec<Arc<dyn SyncTarget>>,
}

impl SyncRound {
    pub(super) fn begin(targets: Vec<Arc<dyn SyncTarget>>) -> Option<Self> {
        let begin = |target: Arc<dyn SyncTarget>| Some((target.begin_sync()?, target));
        let (syncs, targets): (Vec<_>, _) = targets.into_iter().filter_map(begin).unzip();
        (!syncs.is_empty()).then_some(Self { syncs, targets, large_bytes: LARGE_BYTES })
    }

    /// How many logs it syncs.
    pub fn logs(&self) -> usize {
        self.syncs.len()
    }

    /// Has each log with 8 KiB or more to sync skip the journal, which otherwise takes 192 KiB. That
    /// makes more syncs and writes fewer bytes, so it suits a disk whose throughput is the limit.
    pub fn write_once(self) -> Self {
        Self { large_bytes: WRITE_ONCE_BYTES, ..self }
    }

    /// Syncs all the logs: through their data directory's journal, but for each that has much to
    /// sync, which is written only to its segment. Blocks, and takes no log's lock.
    pub fn sync(self) -> SyncedRound {
        self.write().sync()
    }

    /// The first half of [`Self::sync`], which writes the journal. Blocks.
    pub fn write(self) -> WrittenRound {
        let data_dir = self.syncs[0].data_dir();
        let covers = data_dir.journal().write(data_dir, &self.syncs, self.large_bytes);
        WrittenRound { round: self, covers }
    }
}

impl WrittenRound {
    /// The second half of [`SyncRound::sync`]. Blocks.
    pub fn sync(self) -> SyncedRound {
        let Self { round: SyncRound { syncs, targets, .. }, covers } = self;
        let mut covered = vec![false; syncs.len()];
        // The last record's sync covers the earlier ones in its file.
        for (record, members) in covers.iter().rev() {
            if record.sync(syncs[0].data_dir()).is_ok() {
                members.iter().for_each(|&member| covered[member] = true);
            }
        }
        let others = syncs.iter().zip(&covered).filter(|&(_, &is_covered)| !is_covered);
        let files = Vec::from_iter(others.flat_map(|(pending, _)| pending.files()));
        if files.len() > 1 {
            // The device then works on all of them while we wait for the first.
            for file in files {
                // The file's own sync meets an error again.
                if file.write_tail().is_ok() && file.is_dirty() {
                    file.start_writeback();
                }
            }
        }
        let sync = |(pending, is_covered): (PendingSync, bool)| match is_covered {
            true => Ok(pending.into_synced()),
            false => pending.sync(),
        };
        SyncedRound { outcomes: syncs.into_iter().zip(covered).map(sync).collect(), targets }
    }
}

impl SyncedRound {
    /// Hands each target its outcome.
    pub fn publish(self) {
        let mut waiters = Vec::new();
        for (target, outcome) in self.targets.into_iter().zip(self.outcomes) {
            target.end_sync(outcome, &mut waiters);
        }
        waiters.into_iter().for_each(Waker::wake);
    }
}

impl fmt::Debug for SyncRound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SyncRound").field(&self.syncs).finish()
    }
}

impl fmt::Debug for WrittenRound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WrittenRound").field(&self.round.syncs).finish()
    }
}

impl fmt::Debug for SyncedRound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SyncedRound").field(&self.outcomes).finish()
    }
}
