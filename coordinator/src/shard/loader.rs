//! Building a shard from its log.

use std::collections::BTreeMap;

use bytes::Bytes;
use ottla_protocol::Str;
use ottla_record::Batch;

use super::Shard;
use super::line::Job;
use super::runner::Runner;
use crate::group::{Group, Work};
use crate::record::Encoded;
use crate::{Context, LoadError, Settings, limits};

/// A shard that is being read from its log, which may have been compacted up to any point. It holds
/// the groups that exist so far, and nothing else of what it has read.
#[derive(Debug, Default)]
pub struct Loader {
    groups: BTreeMap<Str, Group>,
}

impl Loader {
    /// Applies the next batch of the log. After an error the loader is of no use.
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        batch.verify_checksum()?;
        if batch.header().is_control() {
            return Ok(());
        }
        for record in batch.records(2 * limits::WRITE_BYTES)?.iter() {
            let record = record?;
            let key = Bytes::copy_from_slice(record.key().unwrap_or_default());
            let encoded = Encoded { key, value: record.value().map(Bytes::copy_from_slice) };
            let Some((id, record)) = encoded.decode()? else { continue };
            let group = match self.groups.get_mut(&id) {
                Some(group) => group,
                None => self.groups.entry(Str::copy_of(&id)).or_default(),
            };
            group.replay(record);
            if !group.exists() {
                self.groups.remove(&id);
            }
        }
        Ok(())
    }

    /// Puts the groups to work, once the whole log is replayed. Every session starts afresh.
    pub fn finish(self, settings: Settings, context: Context<'_>) -> Shard {
        let mut shard =
            Shard { seats: BTreeMap::new(), runner: Runner::new(settings), held_bytes: 0 };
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
