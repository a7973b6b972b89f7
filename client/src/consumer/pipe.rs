//! Consuming, transforming and producing as one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::group::Group;
use super::offset_tracker::OwnershipState;
use super::{Ack, Consumer};
use crate::producer::{Coordinator, ProducerIdAndEpoch};
use crate::{ErrorKind, FetchedRecord, Result, Transaction, TransactionalProducer};

/// A member of a group whose offsets move only in its transactions, together with what it writes.
/// So each record that it reads takes effect exactly once. Made by
/// [`ConsumerBuilder::build_transactional`](super::ConsumerBuilder::build_transactional).
///
/// ```no_run
/// # use ottla_client::{Outcome, Record};
/// # async fn example(client: ottla_client::Client) -> ottla_client::Result<()> {
/// let mut pipe = client.consumer("shout").topics(["raw"]).build_transactional("shout-0").await?;
/// loop {
///     let (input, transaction) = pipe.begin(500).await?;
///     for record in &input {
///         let loud = record.value().unwrap_or_default().to_ascii_uppercase();
///         transaction.enqueue(Record::new("loud").value(loud)).await?;
///     }
///     if let Outcome::Aborted(why) = transaction.commit().await? {
///         eprintln!("these will come again: {why}");
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
#[doc(alias = "send_offsets_to_transaction")]
pub struct Pipe {
    consumer: Consumer,
    producer: TransactionalProducer,
}

/// What a transaction has read. Dropping it rewinds the consumer.
pub(crate) struct ConsumedInput {
    group: Arc<Group>,
    acks: Vec<Ack>,
    offsets: super::group::Offsets,
}

impl Pipe {
    pub(super) fn new(consumer: Consumer, producer: TransactionalProducer) -> Self {
        Self { consumer, producer }
    }

    /// Waits for a record, adds those that are at hand up to `max` in all, and begins a transaction
    /// that consumes them. Unless that commits they come again, here or to another member.
    ///
    /// Cancelling it loses nothing.
    ///
    /// # Errors
    /// As [`Consumer::recv`] and [`TransactionalProducer::begin`].
    pub async fn begin(&mut self, max: usize) -> Result<(Vec<FetchedRecord>, Transaction<'_>)> {
        let mut transaction = self.producer.begin().await?;
        let messages = loop {
            match self.consumer.recv_batch(max).await {
                // The consumer has just rewound to where the aborted transaction began.
                Err(error) if error.kind() == ErrorKind::Unacked => {}
                messages => break messages?,
            }
        };
        let (records, acks): (_, Vec<_>) = messages.into_iter().map(|it| it.split()).unzip();
        let mut offsets = BTreeMap::new();
        for run in acks.chunk_by(|a, b| Arc::ptr_eq(a.ownership(), b.ownership())) {
            let ownership = run[0].ownership();
            let end = ownership.lock().end().expect("something has been delivered");
            // If the partition was lost and assigned again meanwhile, keep the first ownership, so
            // that the commit fails.
            offsets.entry(ownership.partition.clone()).or_insert_with(|| (end, ownership.clone()));
        }
        // Also commit past the markers and aborted records that other partitions have skipped.
        for ownership in self.consumer.group.ownerships() {
            let tracker = ownership.lock();
            let is_idle = tracker.state == OwnershipState::Owned && tracker.len() == 0;
            if let Some(end) = tracker.uncommitted().filter(|_| is_idle) {
                offsets
                    .entry(ownership.partition.clone())
                    .or_insert_with(|| (end, ownership.clone()));
            }
        }
        transaction.consume(ConsumedInput { group: self.consumer.group.clone(), acks, offsets });
        Ok((records, transaction))
    }

    /// Waits until the last transaction has ended, and leaves the group.
    ///
    /// If cancelled, that goes on in the background.
    ///
    /// # Errors
    /// As [`TransactionalProducer::close`].
    pub async fn close(self) -> Result<()> {
        let ended = self.producer.close().await;
        ended.and(self.consumer.close().await)
    }
}

impl ConsumedInput {
    /// Writes the offsets that follow it, to count if the transaction commits.
    pub(crate) async fn commit_in_transaction(
        &self,
        coordinator: &Coordinator,
        id_and_epoch: ProducerIdAndEpoch,
    ) -> Result<()> {
        self.group.commit_in_transaction(coordinator, id_and_epoch, &self.offsets).await
    }

    pub(crate) fn ack(self) {
        self.acks.into_iter().for_each(Ack::ack);
        self.offsets
            .values()
            .for_each(|(end, ownership)| ownership.lock().committed = Some(end.offset));
    }
}
