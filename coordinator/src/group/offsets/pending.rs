//! Offsets that were committed in transactions which have not ended.
//!
//! Of two records for one partition, the later in the log wins, however their transactions end.
//! Compaction goes by the same rule, so it cannot change what a replay gives.

use std::collections::BTreeMap;

use ottla_protocol::Str;
use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_record::{Decision, ProducerId};

use super::OFFSET_BYTES;

#[derive(Debug, Default, PartialEq)]
pub(super) struct PendingOffsets {
    by_topic: BTreeMap<Str, BTreeMap<i32, PendingCommits>>,
    held_bytes: usize,
}

/// In the order of the log, and at most one for each producer. Never empty.
type PendingCommits = Vec<(ProducerId, OffsetCommitValue)>;

impl PendingOffsets {
    pub(super) fn push(
        &mut self,
        topic: &str,
        partition: i32,
        producer: ProducerId,
        value: OffsetCommitValue,
    ) {
        let commits = self.by_topic.entry(Str::copy_of(topic)).or_default().entry(partition);
        let commits = commits.or_default();
        self.held_bytes -= size(commits);
        commits.retain(|(other, _)| *other != producer);
        commits.push((producer, value));
        self.held_bytes += size(commits);
    }

    /// Drops the partition's pending offsets, since a record outside any transaction follows them.
    pub(super) fn supersede(&mut self, topic: &str, partition: i32) {
        let Some(partitions) = self.by_topic.get_mut(topic) else { return };
        self.held_bytes -= partitions.remove(&partition).as_ref().map_or(0, size);
        if partitions.is_empty() {
            self.by_topic.remove(topic);
        }
    }

    /// Ends a transaction, and gives the offsets that count from now on.
    pub(super) fn end(
        &mut self,
        producer: ProducerId,
        decision: Decision,
    ) -> Vec<(Str, i32, OffsetCommitValue)> {
        let mut committed = Vec::new();
        self.by_topic.retain(|topic, partitions| {
            partitions.retain(|&partition, commits| {
                let Some(place) = commits.iter().position(|(it, _)| *it == producer) else {
                    return true;
                };
                self.held_bytes -= size(commits);
                let (_, value) = commits.remove(place);
                if decision == Decision::Commit {
                    commits.drain(..place);
                    committed.push((topic.clone(), partition, value));
                }
                self.held_bytes += size(commits);
                !commits.is_empty()
            });
            !partitions.is_empty()
        });
        committed
    }

    pub(super) fn has(&self, topic: &str, partition: i32) -> bool {
        self.by_topic.get(topic).is_some_and(|partitions| partitions.contains_key(&partition))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = (&Str, i32)> {
        self.by_topic.iter().flat_map(|(topic, all)| all.keys().map(move |&index| (topic, index)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }
}

fn size(commits: &PendingCommits) -> usize {
    commits.iter().map(|(_, value)| 2 * OFFSET_BYTES + value.metadata.len()).sum()
}
