//! A compacted topic, whose keys are written, overwritten and deleted for a while and then left.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla_client::{Client, Record, Stop, TopicPartition};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use super::writer::{ENDLESS, Writer};
use super::{POLL_INTERVAL, Shared, ok_if_transient};
use crate::cluster::events;
use crate::cluster::replicas::Replica;
use crate::{Outcome, Value};

pub(in crate::cluster) const TOPIC: &str = "compacted";
pub(super) const SETTINGS: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "1000"),
    ("min.cleanable.dirty.ratio", "0.1"),
    ("segment.index.bytes", "120"),
];
/// A reader that takes longer than `delete.retention.ms`, less the clocks' skew, may miss a
/// tombstone.
const BRIEF_READ: Duration = Duration::from_millis(800);

/// Every write, by its number.
#[derive(Default, Hash)]
pub(in crate::cluster) struct Account(BTreeMap<u64, Write>);

#[derive(Hash)]
struct Write {
    key: u64,
    is_tombstone: bool,
    outcome: Outcome,
}

/// The last record of each key that a reader or a replica has. `None` is a tombstone.
type View = BTreeMap<u64, Option<u64>>;

impl Account {
    pub(in crate::cluster) fn check_replica(&self, replica: &Replica) -> Result<()> {
        let mut view = View::new();
        for entry in &replica.entries {
            let value = Some(entry.value()).filter(|value| !value.is_empty());
            self.apply(&mut view, entry.offset().get(), entry.key(), value)?;
        }
        self.check(&view, &self.settled())
    }

    /// The last write of each key, if it was acknowledged.
    fn settled(&self) -> BTreeMap<u64, u64> {
        let writes = self.0.iter().filter(|(_, write)| write.outcome != Outcome::Failed);
        let mut last = BTreeMap::from_iter(writes.map(|(&number, write)| (write.key, number)));
        last.retain(|_, number| self.0[number].outcome != Outcome::Unknown);
        last
    }

    fn last_acknowledged_offset(&self) -> Option<i64> {
        let offset = |write: &Write| match write.outcome {
            Outcome::Acknowledged { offset, .. } => offset,
            Outcome::Unknown | Outcome::Failed => None,
        };
        self.0.values().filter_map(offset).max()
    }

    fn apply(
        &self,
        view: &mut View,
        offset: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<()> {
        let key = str::from_utf8(key.context("a record has no key")?)?.parse()?;
        let Some(value) = value else {
            view.insert(key, None);
            return Ok(());
        };
        let value: Value = str::from_utf8(value)?.parse()?;
        let write = self.0.get(&value.number).with_context(|| format!("{value} was never sent"))?;
        let is_in_place = match write.outcome {
            Outcome::Acknowledged { offset: at, .. } => at.is_none_or(|at| at == offset),
            Outcome::Unknown => true,
            Outcome::Failed => false,
        };
        ensure!(
            is_in_place && write.key == key,
            "{value} is at {offset} with key {key}, but had key {} and {:?}",
            write.key,
            write.outcome
        );
        view.insert(key, Some(value.number));
        Ok(())
    }

    fn check(&self, view: &View, settled: &BTreeMap<u64, u64>) -> Result<()> {
        for (key, &last) in settled {
            match (view.get(key).copied().flatten(), self.0[&last].is_tombstone) {
                (None, true) => {}
                (Some(old), true) => bail!("deleted key {key} has returned, with write {old}"),
                (found, false) => ensure!(
                    found == Some(last),
                    "key {key} has lost its last value, write {last}, and has {found:?}"
                ),
            }
        }
        Ok(())
    }
}

/// Returns once the faults are over, and a reader has then seen the whole topic.
pub(super) async fn run(shared: &Shared, client: &Client, seed: u64) -> Result<()> {
    tokio::select! {
        biased;
        outcome = write(shared, client, seed) => outcome?,
        Err(error) = keep_reading(shared, client) => return Err(error),
    }
    shared.borrow_mut().awaited.insert(TOPIC, "a reader to reach its end".to_owned());
    let (view, records) = loop {
        if let Some(read) = read(shared, client).await? {
            break read;
        }
    };
    let account = &shared.borrow().compaction;
    let written =
        account.0.values().filter(|it| matches!(it.outcome, Outcome::Acknowledged { .. }));
    events::COMPACTED_RECORDS.count_many(written.count().saturating_sub(records));
    let gone = account.settled().into_keys().filter(|key| !view.contains_key(key));
    events::DROPPED_TOMBSTONES.count_many(gone.count());
    Ok(())
}

async fn write(shared: &Shared, client: &Client, seed: u64) -> Result<()> {
    let make = |value: Value, random: &mut StdRng| {
        let (key, is_tombstone) =
            (value.number / 8 + random.random_range(0..6), random.random_bool(0.35));
        let write = Write { key, is_tombstone, outcome: Outcome::Failed };
        shared.borrow_mut().compaction.0.insert(value.number, write);
        let record = Record::new(TOPIC).key(key.to_string());
        if is_tombstone { record } else { record.value(value.to_string()) }
    };
    let note = |value: Value, outcome| {
        let writes = &mut shared.borrow_mut().compaction.0;
        writes.get_mut(&value.number).expect("it was noted when it was made").outcome = outcome;
    };
    let writer = Writer { shared, client, id: 0, partitions: 1, delivery_timeout: ENDLESS };
    writer.run(StdRng::seed_from_u64(seed), make, note).await
}

async fn keep_reading(shared: &Shared, client: &Client) -> Result<Infallible> {
    loop {
        sleep(3 * POLL_INTERVAL).await;
        read(shared, client).await?;
    }
}

/// Reads the topic to its end, and checks the keys that were not written meanwhile. Gives what it
/// saw, and in how many records, unless it was too slow to judge the deleted keys, or a deposed
/// leader gave it an old end. The seed cannot end before one read has reached every write.
async fn read(shared: &Shared, client: &Client) -> Result<Option<(View, usize)>> {
    let mut settled = shared.borrow().compaction.settled();
    let last_acknowledged = shared.borrow().compaction.last_acknowledged_offset();
    let builder = client.reader(TOPIC).stop(Stop::End).fetch_max_wait(POLL_INTERVAL);
    let Some(mut reader) = ok_if_transient(builder.build().await)? else { return Ok(None) };
    let (mut view, mut records, began) = (View::new(), 0, Instant::now());
    loop {
        let Some(next) = ok_if_transient(reader.recv().await)? else { continue };
        let Some(it) = next else { break };
        shared.borrow().compaction.apply(&mut view, it.offset(), it.key(), it.value())?;
        records += 1;
    }
    let end = reader.position(&TopicPartition::new(TOPIC, 0)).context("the reader has no end")?;
    if Some(end) <= last_acknowledged {
        return Ok(None);
    }
    let (account, is_brief) = (&shared.borrow().compaction, began.elapsed() < BRIEF_READ);
    let still = account.settled();
    settled.retain(|key, last| {
        still.get(key) == Some(last) && (is_brief || !account.0[last].is_tombstone)
    });
    account.check(&view, &settled)?;
    events::COMPACTED_READS.count();
    Ok(is_brief.then_some((view, records)))
}
