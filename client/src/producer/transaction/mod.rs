//! Writing records that readers see all of, or none.

mod added_partitions;
mod coordinator;
mod manager;

use std::fmt;
use std::sync::Arc;

pub(super) use added_partitions::AddedPartitions;
pub(crate) use coordinator::{Coordinator, ProducerIdAndEpoch};
pub(super) use manager::CurrentTransaction;
use manager::TransactionManager;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinHandle;

use super::{Delivery, Options, Producer, Record, Refused};
use crate::consumer::ConsumedInput;
use crate::{Client, Error, Result};

/// Writes to any topics in transactions, one at a time. Made by
/// [`ProducerBuilder::build_transactional`](super::ProducerBuilder::build_transactional).
///
/// ```no_run
/// # use ottla_client::{Outcome, Record};
/// # async fn example(client: ottla_client::Client) -> ottla_client::Result<()> {
/// let mut producer = client.producer().build_transactional("bank-0").await?;
/// let transaction = producer.begin().await?;
/// transaction.enqueue(Record::new("debits").key("ann").value("10")).await?;
/// transaction.enqueue(Record::new("credits").key("bob").value("10")).await?;
/// if let Outcome::Aborted(why) = transaction.commit().await? {
///     println!("neither counts: {why}");
/// }
/// # Ok(())
/// # }
/// ```
pub struct TransactionalProducer {
    producer: Producer,
    /// Held from the beginning of a transaction until the task that ends it is done.
    manager: Arc<Mutex<TransactionManager>>,
}

/// Records that become visible together, to those who read what is committed. Dropping it aborts,
/// in the background.
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction<'a> {
    producer: &'a Producer,
    /// `None` once it is ending.
    manager: Option<OwnedMutexGuard<TransactionManager>>,
    input: Option<ConsumedInput>,
}

/// How a commit went. The producer can go on either way.
///
/// There will never be a third case: an outcome that is unknown is an error of
/// [`commit`](Transaction::commit).
#[derive(Clone, Debug)]
#[must_use = "the transaction may have been aborted"]
pub enum Outcome {
    /// All of it counts.
    Committed,
    /// None of it does, for this reason.
    Aborted(Error),
}

impl TransactionalProducer {
    pub(super) async fn start(client: Client, options: Options, id: String) -> Result<Self> {
        let coordinator = Arc::new(Coordinator::find(&client, &id).await?);
        let id_and_epoch = coordinator.init(options.transaction_timeout, None).await;
        let id_and_epoch = id_and_epoch.map_err(|error| coordinator.about(error).written(false))?;
        let producer = Producer::start(client, options, Some(coordinator.clone()));
        let manager = TransactionManager::new(producer.shared().clone(), coordinator, id_and_epoch);
        Ok(Self { producer, manager: Arc::new(Mutex::new(manager)) })
    }

    /// Begins a transaction, once the last has ended. The broker hears of it with its first record.
    ///
    /// Cancelling it loses nothing.
    ///
    /// # Errors
    /// If the last has yet to be aborted, and that fails again. Unless the error
    /// [is fatal](Error::is_fatal), the producer stays usable.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        let mut manager = self.manager.clone().lock_owned().await;
        manager.abort().await?;
        manager.begin();
        Ok(Transaction { producer: &self.producer, manager: Some(manager), input: None })
    }

    /// Waits until the last transaction has ended.
    ///
    /// If cancelled, that goes on in the background.
    ///
    /// # Errors
    /// As [`begin`](Self::begin). The broker then aborts it when its time is up.
    pub async fn close(self) -> Result<()> {
        self.manager.lock().await.abort().await
    }
}

impl Transaction<'_> {
    /// Queues `record`, as [`Producer::enqueue`] does. If it is not written, the transaction cannot
    /// commit. A record that is refused here is no part of it.
    pub async fn enqueue(&self, record: Record<'_>) -> Result<Delivery, Refused> {
        self.producer.enqueue(record).await
    }

    /// Waits for its records, and commits it if all were written.
    ///
    /// If cancelled once it has been polled, it runs to its end all the same.
    ///
    /// # Errors
    /// Only [fatal](Error::is_fatal) ones. Another producer has taken the id, or the coordinator
    /// did not answer in time and it [may have committed](Error::maybe_written). A new producer
    /// with the same id settles it one way or the other.
    pub async fn commit(mut self) -> Result<Outcome> {
        let ending = self.end(|mut manager, input| async move {
            let outcome = manager.commit(input.as_ref()).await;
            input
                .filter(|_| matches!(outcome, Ok(Outcome::Committed)))
                .into_iter()
                .for_each(ConsumedInput::ack);
            outcome
        });
        ending.await.unwrap_or_else(|_| Err(Error::runtime_gone().written(true)))
    }

    /// Withdraws the records that have yet to be sent, and aborts.
    ///
    /// If cancelled, it runs to its end all the same.
    ///
    /// # Errors
    /// If the coordinator could not be told. It never commits even so.
    pub async fn abort(mut self) -> Result<()> {
        self.end(abort).await.unwrap_or_else(|_| Err(Error::runtime_gone()))
    }

    /// Makes the offsets of `input` part of the transaction.
    pub(crate) fn consume(&mut self, input: ConsumedInput) {
        self.input = Some(input);
    }

    /// `how` must drop the input before it unlocks the manager, so that the consumer has rewound
    /// when the next transaction reads.
    fn end<F>(
        &mut self,
        how: impl FnOnce(OwnedMutexGuard<TransactionManager>, Option<ConsumedInput>) -> F,
    ) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let manager = self.manager.take().expect("a transaction ends once");
        self.producer.shared().runtime.spawn(how(manager, self.input.take()))
    }
}

async fn abort(
    mut manager: OwnedMutexGuard<TransactionManager>,
    input: Option<ConsumedInput>,
) -> Result<()> {
    drop(input);
    manager.abort().await
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.manager.is_some() {
            // If it fails, the next transaction tries again before it begins.
            self.end(abort);
        }
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransactionalProducer").field(&self.producer).finish()
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
