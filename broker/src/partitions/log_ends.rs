//! Where each log began and ended at a clean shutdown. The controller trusts a node that stopped
//! cleanly to hold all that it confirmed, so the next start checks that no log is an older copy.

use std::collections::BTreeMap;

use ottla_replication::{LeaderEpoch, Replica};
use serde::{Deserialize, Serialize};

use super::{PartitionId, Partitions};

/// One log. It is stored in postcard, so the order of the fields is the format.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredLogEnd {
    topic: [u8; 16],
    index: i32,
    extent: Extent,
    /// See [`Replica::may_be_older_copy`].
    may_be_older_copy: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Extent {
    start: i64,
    end: i64,
    last_epoch: Option<i32>,
}

/// What a starting node knows about the age of its logs.
pub(crate) enum LastRun {
    /// It stopped cleanly, with these logs. Release 0.1.0 did not list them.
    Clean(Option<Vec<StoredLogEnd>>),
    /// Any log may be an older copy, or may only have lost its unsynced tail.
    Unclean,
    /// The other voters know of a later run than the one that left these files.
    Restored,
}

impl Extent {
    fn of(replica: &Replica) -> Self {
        let log = replica.log();
        let last_epoch = log.last_epoch().map(LeaderEpoch::get);
        Self { start: log.durable_start_offset().get(), end: log.end_offset().get(), last_epoch }
    }
}

impl Partitions {
    pub(crate) fn log_ends(&self) -> Vec<StoredLogEnd> {
        let mut ends = Vec::new();
        for topic in self.topics() {
            for (index, partition) in topic.partitions().filter(|(_, it)| !it.is_lost()) {
                ends.push(partition.inspect(|state| StoredLogEnd {
                    topic: topic.id().to_bytes(),
                    index,
                    extent: Extent::of(&state.replica),
                    may_be_older_copy: state.replica.may_be_older_copy(),
                }));
            }
        }
        ends
    }

    /// Marks each log that may be an older copy, and returns those that are known to be.
    pub(crate) fn check_log_ends(&self, last_run: &LastRun) -> Vec<PartitionId> {
        let listed = match last_run {
            LastRun::Clean(None) => return Vec::new(),
            LastRun::Clean(Some(ends)) => &ends[..],
            LastRun::Unclean | LastRun::Restored => &[],
        };
        let listed: BTreeMap<_, _> = listed.iter().map(|it| ((it.topic, it.index), it)).collect();
        let mut stale = Vec::new();
        for topic in self.topics() {
            let is_replicated =
                |index: usize| topic.metadata.partitions()[index].replicas().len() > 1;
            for (index, partition) in topic.partitions().filter(|it| is_replicated(it.0 as usize)) {
                let extent = partition.inspect(|state| Extent::of(&state.replica));
                let noted = listed.get(&(topic.id().to_bytes(), index));
                let is_uncompared = noted.is_some_and(|noted| noted.may_be_older_copy);
                let may_lack_synced_records = (matches!(last_run, LastRun::Unclean)
                    || is_uncompared)
                    && (partition.data_dir().storage.may_lack_synced_records()
                        || partition.inspect(|it| it.replica.log().recovery().has_cut_damage()));
                let is_stale = matches!(last_run, LastRun::Restored)
                    || may_lack_synced_records
                    || noted.is_some_and(|noted| noted.extent != extent);
                if is_stale || noted.is_none_or(|noted| noted.may_be_older_copy) {
                    partition.mutate(|state| state.replica.suspect_older_copy());
                }
                if is_stale {
                    stale.push(partition.id());
                }
            }
        }
        stale
    }
}
