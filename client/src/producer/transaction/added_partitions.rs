//! The partitions that AddPartitionsToTxn has added to the transaction. Only the protocol before
//! KIP-890 needs that request.

use std::collections::BTreeSet;

use crate::background::{RetryBackoff, Wakeup};
use crate::{Client, TopicPartition};

pub(in crate::producer) struct AddedPartitions {
    /// The number of the transaction that `added` belongs to.
    number: u64,
    added: BTreeSet<TopicPartition>,
    backoff: RetryBackoff,
}

impl AddedPartitions {
    pub(in crate::producer) fn new(client: &Client) -> Self {
        Self { number: 0, added: BTreeSet::new(), backoff: RetryBackoff::new(client) }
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
        wakeup: &mut Wakeup,
    ) -> Option<Vec<TopicPartition>> {
        self.backoff.begin(wakeup).then(|| wanted.difference(&self.added).cloned().collect())
    }

    /// Tells whether the attempt was for the present transaction.
    pub(in crate::producer) fn end(
        &mut self,
        number: u64,
        added: Option<&[TopicPartition]>,
    ) -> bool {
        self.backoff.end(added.is_some());
        if number == self.number {
            self.added.extend(added.into_iter().flatten().cloned());
        }
        number == self.number
    }
}
