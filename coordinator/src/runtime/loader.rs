//! Building a shard from its log.

use std::collections::BTreeMap;

use ottla_protocol::Str;
use ottla_record::Batch;

use super::open_transactions::OpenTransactions;
use super::{Environment, RawRecord, RecordOrigin, Shard, StateMachine};
use crate::LoadError;

/// A shard that is being read from its log, which may have been compacted up to any point. It holds
/// the keys that exist so far, and nothing else of what it has read.
#[derive(Debug, Default)]
#[doc(alias = "CoordinatorLoader")]
pub struct Loader<M> {
    machines: BTreeMap<Str, M>,
    open_transactions: OpenTransactions,
}

impl<M: StateMachine> Loader<M> {
    /// Applies the next batch of the log. As in Kafka, records of an unknown type are skipped.
    ///
    /// # Errors
    /// If the batch is damaged, or holds a value that only a later release can read. The loader is
    /// then of no use.
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        let header = batch.header();
        let transaction = header.producer().filter(|_| header.is_transactional()).map(|it| it.id());
        let origin = RecordOrigin { transaction, batch_end: header.next_offset() };
        RawRecord::read_all(batch, |record| {
            if let Some((key, record)) = M::decode(record)? {
                if let Some(producer) = transaction {
                    self.open_transactions.add(producer, &key);
                }
                self.update(&key, |machine| machine.replay(record, origin));
            }
            Ok(())
        })?;
        if let Some((producer, marker)) = transaction.zip(batch.marker()) {
            for key in self.open_transactions.end(producer) {
                self.update(&key, |machine| machine.replay_marker(producer, marker.decision()));
            }
        }
        Ok(())
    }

    /// Puts the keys to work, once the whole log is replayed. Each gets an
    /// [`Event::Loaded`](super::Event::Loaded).
    pub fn finish(self, settings: M::Settings, env: Environment<'_>) -> Shard<M> {
        Shard::new(self.machines, self.open_transactions, settings, env)
    }

    fn update(&mut self, key: &str, change: impl FnOnce(&mut M)) {
        let machine = match self.machines.get_mut(key) {
            Some(machine) => machine,
            None => self.machines.entry(Str::copy_of(key)).or_default(),
        };
        change(machine);
        if !machine.exists() {
            self.machines.remove(key);
        }
    }
}
