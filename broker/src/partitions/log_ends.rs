//! Where each log ended at a clean shutdown. The controller trusts a node that stopped cleanly to
//! hold all that it confirmed, so the next start checks that no log is an older copy.

use std::collections::BTreeMap;

use ottla_controller::TopicId;
use ottla_replication::{LeaderEpoch, Offset};

use super::{Key, Partitions};

/// Topic id, partition, last leader epoch and end offset, as they are stored.
pub(crate) type StoredLogEnd = ([u8; 16], i32, Option<i32>, i64);

/// What a starting node knows about the age of its logs.
pub(crate) enum LastRun {
    /// It stopped cleanly, with these logs. Release 0.1.0 did not list them.
    Clean(Option<Vec<StoredLogEnd>>),
    /// Any log may be an older copy, or may only have lost its unsynced tail.
    Unclean,
    /// The other voters know of a later run than the one that left these files.
    Restored,
}

impl Partitions {
    /// Leaves out a log that has yet to be compared with its leader's.
    pub(crate) fn log_ends(&self) -> Vec<StoredLogEnd> {
        let mut ends = Vec::new();
        for topic in self.topics() {
            for (index, partition) in topic.partitions().filter(|(_, it)| !it.is_lost()) {
                let replica = &partition.lock().replica;
                if !replica.may_be_older_copy() {
                    let (epoch, end) = (replica.log().last_epoch(), replica.log().end_offset());
                    let epoch = epoch.map(LeaderEpoch::get);
                    ends.push((topic.id().to_bytes(), index, epoch, end.get()));
                }
            }
        }
        ends
    }

    /// Marks each log that may be an older copy, and returns those that are known to be.
    pub(super) fn check_log_ends(&self, last_run: &LastRun) -> Vec<Key> {
        let listed = match last_run {
            LastRun::Clean(None) => return Vec::new(),
            LastRun::Clean(Some(ends)) => &ends[..],
            LastRun::Unclean | LastRun::Restored => &[],
        };
        let read = |&(topic, index, epoch, end): &StoredLogEnd| {
            ((TopicId::from_bytes(topic), index), (epoch.map(LeaderEpoch::new), Offset::new(end)))
        };
        let (listed, mut stale): (BTreeMap<_, _>, _) = (listed.iter().map(read).collect(), vec![]);
        for topic in self.topics() {
            let is_replicated =
                |index: usize| topic.metadata.partitions()[index].replicas().len() > 1;
            for (index, partition) in topic.partitions().filter(|it| is_replicated(it.0 as usize)) {
                let (key, replica) = ((topic.id(), index), &mut partition.lock().replica);
                let found = (replica.log().last_epoch(), replica.log().end_offset());
                if listed.get(&key) == Some(&found) {
                    continue;
                }
                replica.suspect_older_copy();
                if listed.contains_key(&key) || matches!(last_run, LastRun::Restored) {
                    stale.push(key);
                }
            }
        }
        stale
    }
}
