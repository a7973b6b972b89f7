//! Consuming, transforming and producing as one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::group::Group;
use super::ledger::Stage;
use super::{Ack, Consumer};
use crate::producer::{Coordinator, Incarnation};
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
pub struct Pipe {
    consumer: Consumer,
    producer: TransactionalProducer,
}

/// What a transaction has read. Dropping it rewinds the consumer.
pub(crate) struct Input {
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
                // It has just gone back to where the last transaction began.
                Err(error) if error.kind() == ErrorKind::Unacked => {}
                messages => break messages?,
            }
        };
        let (records, acks): (_, Vec<_>) = messages.into_iter().map(|it| it.split()).unzip();
        let mut offsets = BTreeMap::new();
        for run in acks.chunk_by(|a, b| Arc::ptr_eq(a.claim(), b.claim())) {
            let claim = run[0].claim();
            let end = claim.lock().end().expect("something has been delivered");
            // The first, should the partition have been lost and assigned again meanwhile.
            offsets.entry(claim.partition.clone()).or_insert_with(|| (end, claim.clone()));
        }
        // Markers and aborted records that other partitions have been read past.
        for claim in self.consumer.group.claims() {
            let ledger = claim.lock();
            let is_idle = ledger.stage == Stage::Held && ledger.len() == 0;
            if let Some(end) = ledger.uncommitted().filter(|_| is_idle) {
                offsets.entry(claim.partition.clone()).or_insert_with(|| (end, claim.clone()));
            }
        }
        transaction.consume(Input { group: self.consumer.group.clone(), acks, offsets });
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

impl Input {
    /// Writes the offsets that follow it, to count if the transaction commits.
    pub(crate) async fn stage(&self, coordinator: &Coordinator, by: Incarnation) -> Result<()> {
        self.group.stage(coordinator, by, &self.offsets).await
    }

    pub(crate) fn ack(self) {
        self.acks.into_iter().for_each(Ack::ack);
        self.offsets.values().for_each(|(end, claim)| claim.lock().stored = Some(end.offset));
    }
}
