//! Which partitions a coordinator has been told of. Only the older protocol needs to tell it.

use std::collections::BTreeSet;

use crate::pace::{Alarm, Pace};
use crate::{Client, TopicPartition};

pub(in crate::producer) struct Roster {
    /// Of the transaction that `added` is about.
    number: u64,
    added: BTreeSet<TopicPartition>,
    pace: Pace,
}

impl Roster {
    pub(in crate::producer) fn new(client: &Client) -> Self {
        Self { number: 0, added: BTreeSet::new(), pace: Pace::new(client) }
    }

    pub(in crate::producer) fn has(&mut self, number: u64, partition: &TopicPartition) -> bool {
        if std::mem::replace(&mut self.number, number) != number {
            self.added.clear();
        }
        self.added.contains(partition)
    }

    /// Those of `wanted` to add, if it is time for an attempt. [`end`](Self::end) must follow.
    pub(in crate::producer) fn begin(
        &mut self,
        wanted: &BTreeSet<TopicPartition>,
        alarm: &mut Alarm,
    ) -> Option<Vec<TopicPartition>> {
        self.pace.begin(alarm).then(|| wanted.difference(&self.added).cloned().collect())
    }

    /// Tells whether the attempt was for the present transaction.
    pub(in crate::producer) fn end(
        &mut self,
        number: u64,
        added: Option<&[TopicPartition]>,
    ) -> bool {
        self.pace.end(added.is_some());
        if number == self.number {
            self.added.extend(added.into_iter().flatten().cloned());
        }
        number == self.number
    }
}
