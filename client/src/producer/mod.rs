//! Writing records.
//!
//! A handle copies each record into its partition's open batch in the record accumulator, under one
//! lock. The sender, one task, drains the batches from there and owns everything else: connections,
//! retries and the sequences that give idempotence.

mod batch;
mod builder;
mod delivery;
mod idempotence;
mod partitioner;
mod record;
mod record_accumulator;
mod request;
mod sender;
mod shared;
mod transaction;

use std::fmt;
use std::sync::Arc;

pub use builder::{Acks, Compression, ProducerBuilder};
pub use delivery::{Delivery, RecordMetadata};
pub use partitioner::Partitioner;
pub use record::{Payload, Record, Refused};
pub(crate) use transaction::{Coordinator, ProducerIdAndEpoch};
pub use transaction::{Outcome, Transaction, TransactionalProducer};

use tokio::task::coop;

use self::builder::Options;
use self::sender::Sender;
use self::shared::Shared;
use crate::background::RECORDS_PER_BUDGET_UNIT;
use crate::{Client, Error, ErrorKind, Result};

/// Writes records to any topics. Cheap to clone, and clones share their batches. Made by
/// [`Client::producer`].
///
/// Records reach a partition in the order in which they were queued.
///
/// Dropping the last clone never blocks. What is queued is still sent while the runtime lives, and
/// a warning gives the count. Only [`close`](Self::close) can say whether it arrived.
pub struct Producer {
    handles: Arc<Handles>,
    /// Tells this clone's records from the others'.
    owner: Arc<()>,
}

/// Dropped with the last clone.
struct Handles(Arc<Shared>);

impl Producer {
    fn start(client: Client, mut options: Options, coordinator: Option<Arc<Coordinator>>) -> Self {
        options.batch_bytes = options.batch_bytes.min(options.max_record_bytes);
        let shared = Arc::new(Shared::new(client, options, coordinator));
        tokio::spawn(Sender::new(shared.clone()).run());
        Self { handles: Arc::new(Handles(shared)), owner: Arc::new(()) }
    }

    /// Queues `record`, and returns without waiting for the broker. It waits only for room in the
    /// buffer, first come first served, and for the partitions of a topic that is new to it.
    ///
    /// If cancelled, nothing was queued.
    ///
    /// # Errors
    /// If the record is too large, its topic or partition does not exist, there is no room within
    /// the [delivery timeout](ProducerBuilder::delivery_timeout), or the producer is closed.
    #[inline]
    pub async fn enqueue(&self, record: Record<'_>) -> Result<Delivery, Refused> {
        // A loop of these calls must yield, since the sender may share its thread. But a call may
        // yield only once it has joined the wait queue, or the records of one task could be
        // reordered.
        let at_once = match coop::has_budget_remaining() {
            true => self.shared().try_push(&record, &self.owner),
            false => Ok(None),
        };
        let queued = match at_once {
            Ok(Some(delivery)) => {
                if delivery.index().is_multiple_of(RECORDS_PER_BUDGET_UNIT) {
                    // Ready at once, since some remains.
                    coop::consume_budget().await;
                }
                return Ok(delivery);
            }
            Ok(None) => Box::pin(self.shared().push_when_possible(&record, &self.owner)).await,
            Err(error) => {
                coop::consume_budget().await;
                Err(error)
            }
        };
        queued.map_err(|error| Refused::new(error, record))
    }

    /// Like [`enqueue`](Self::enqueue), but never waits, and can be called from any thread.
    ///
    /// # Errors
    /// Also [`BufferFull`](ErrorKind::BufferFull) if it would have to. The first record for a topic
    /// always does, and starts the look-up.
    pub fn try_enqueue(&self, record: Record<'_>) -> Result<Delivery, Refused> {
        let error = match self.shared().try_push(&record, &self.owner) {
            Ok(Some(delivery)) => return Ok(delivery),
            Ok(None) => self.shared().look_up_in_background(&record).err().unwrap_or_else(|| {
                Error::new(ErrorKind::BufferFull, "the record cannot be queued without waiting")
            }),
            Err(error) => error,
        };
        Err(Refused::new(error, record))
    }

    /// Queues `record`, sends its batch without lingering, and waits for the broker.
    ///
    /// Awaiting one of these after another costs a round trip each. For many records, use
    /// [`enqueue`](Self::enqueue) and then [`flush`](Self::flush).
    ///
    /// If cancelled, the record may still be written.
    ///
    /// # Errors
    /// As [`enqueue`](Self::enqueue), or if the broker refuses it or cannot be reached in time. See
    /// [`Error::maybe_written`].
    pub async fn send(&self, record: Record<'_>) -> Result<RecordMetadata> {
        let delivery = self.enqueue(record).await?;
        self.shared().end_linger();
        delivery.await
    }

    /// Waits until every record queued so far has been written or has failed, which is within the
    /// [delivery timeout](ProducerBuilder::delivery_timeout) and the time of one more request.
    ///
    /// Cancelling it loses nothing, and no failure goes unreported.
    ///
    /// # Errors
    /// If records have failed that were queued through this clone, or through one that has been
    /// dropped. Each is reported once, and not at all if its [`Delivery`] has given the error.
    pub async fn flush(&self) -> Result<()> {
        self.shared().drain().await;
        self.shared().lock().failures.report(Some(&Arc::downgrade(&self.owner)))
    }

    /// Closes the producer for all its clones, and flushes it. Records that are not written within
    /// the client's [`call_timeout`](crate::ClientBuilder::call_timeout) fail.
    ///
    /// If cancelled, it closes all the same, and failures go to the log.
    ///
    /// # Errors
    /// As [`flush`](Self::flush), for the records of all clones.
    pub async fn close(self) -> Result<()> {
        self.shared().begin_closing();
        self.shared().drain().await;
        self.shared().lock().failures.report(None)
    }

    #[inline]
    fn shared(&self) -> &Arc<Shared> {
        &self.handles.0
    }
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self { handles: self.handles.clone(), owner: Arc::new(()) }
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        let unsent = self.0.lock().unfinished_records();
        if unsent > 0 {
            tracing::warn!(
                unsent,
                "a producer was dropped without close(); its records may be lost"
            );
        }
        self.0.begin_closing();
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("options", &self.shared().options).finish_non_exhaustive()
    }
}
