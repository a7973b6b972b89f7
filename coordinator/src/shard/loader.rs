//! Building a shard from its log.

use std::collections::BTreeMap;

use ottla_protocol::Str;
use ottla_record::Batch;

use super::line::Job;
use super::runner::Runner;
use super::{Involved, Shard};
use crate::group::{Group, Work};
use crate::record::Encoded;
use crate::{Context, LoadError, Settings};

/// A shard that is being read from its log, which may have been compacted up to any point. It holds
/// the groups that exist so far, and nothing else of what it has read.
#[derive(Debug, Default)]
pub struct Loader {
    groups: BTreeMap<Str, Group>,
    involved: Involved,
}

impl Loader {
    /// Applies the next batch of the log. Records of an unknown type are skipped.
    ///
    /// # Errors
    /// If the batch is damaged, or holds a value that only a later release can read. The loader is
    /// then of no use.
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        let producer = batch.header().producer().map(|stamp| stamp.id());
        let producer = producer.filter(|_| batch.header().is_transactional());
        Encoded::read_all(batch, |encoded| {
            if let Some((id, record)) = encoded.decode()? {
                self.involved.note(producer, &id);
                self.change(&id, |group| group.replay(record, producer));
            }
            Ok(())
        })?;
        if let Some((producer, marker)) = producer.zip(batch.marker()) {
            for id in self.involved.take(producer) {
                self.change(&id, |group| group.end_transaction(producer, marker.decision()));
            }
        }
        Ok(())
    }

    fn change(&mut self, id: &str, change: impl FnOnce(&mut Group)) {
        let group = match self.groups.get_mut(id) {
            Some(group) => group,
            None => self.groups.entry(Str::copy_of(id)).or_default(),
        };
        change(group);
        if !group.exists() {
            self.groups.remove(id);
        }
    }

    /// Puts the groups to work, once the whole log is replayed. Every session starts afresh.
    pub fn finish(self, settings: Settings, context: Context<'_>) -> Shard {
        let mut shard = Shard {
            seats: BTreeMap::new(),
            runner: Runner::new(settings, self.involved),
            held_bytes: 0,
        };
        for (id, group) in self.groups {
            shard.seat(id.clone(), group, context);
            shard.with_seat(&id, context, |runner, seat| {
                runner.submit(seat, Job::new(Work::Resume, None), context);
                runner.submit(seat, Job::new(Work::Prune, None), context);
            });
        }
        shard
    }
}
