//! Two topics that keep little: one for seconds, and one up to a few records' size.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ottla_client::{Client, Producer, Record};
use tokio::time::sleep;

use super::writer::{ENDLESS, outcome_of};
use super::{POLL_INTERVAL, Phase, Shared, ok_if_transient};
use crate::cluster::events;
use crate::cluster::replicas::Replica;
use crate::{Outcome, Value};

const RETENTION_MS: i64 = 3000;
const RETENTION_BYTES: i64 = 3000;
const VALUE_BYTES: usize = 200;
/// Each batch has one record, so that offsets can be turned into bytes.
const BATCH_BYTES: i64 = VALUE_BYTES as i64 + 70;
/// A segment ends after five batches, or one more if it was copied.
const SEGMENT_INDEX_BYTES: &str = "60";
const SEGMENT_BATCHES: i64 = 8;
/// For the followers to hear of the leader's start offset.
const FOLLOWERS_DELAY: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::cluster) enum Limit {
    Time,
    Size,
}

impl Limit {
    pub(in crate::cluster) const ALL: [Self; 2] = [Self::Time, Self::Size];

    pub(in crate::cluster) fn topic(self) -> &'static str {
        match self {
            Self::Time => "kept-by-time",
            Self::Size => "kept-by-size",
        }
    }

    pub(super) fn settings(self) -> [(&'static str, String); 3] {
        let (ms, bytes) = match self {
            Self::Time => (RETENTION_MS, -1),
            Self::Size => (-1, RETENTION_BYTES),
        };
        [
            ("retention.ms", ms.to_string()),
            ("retention.bytes", bytes.to_string()),
            ("segment.index.bytes", SEGMENT_INDEX_BYTES.to_owned()),
        ]
    }
}

#[derive(Hash)]
pub(in crate::cluster) struct Account {
    limit: Limit,
    max_skew_ms: i64,
    /// By offset, each with the true time at which it was sent.
    acknowledged: BTreeMap<i64, (Value, i64)>,
    /// No replica's log can end beyond this.
    max_end: i64,
    /// The start offset once all that was due had gone.
    last_start: i64,
}

impl Account {
    pub(in crate::cluster) fn check_replica(&self, replica: &Replica, now_ms: i64) -> Result<()> {
        let start = replica.start;
        self.check_start(start, now_ms)?;
        ensure!(
            start >= self.last_start,
            "it starts at {start}, and its leader at {}",
            self.last_start
        );
        let held = BTreeMap::from_iter(replica.values()?);
        for (offset, (value, _)) in self.acknowledged.range(start..) {
            ensure!(held.get(offset) == Some(value), "{value} is missing at {offset}");
        }
        Ok(())
    }

    /// Checks that nothing has gone early from a log that starts at `start`.
    fn check_start(&self, start: i64, now_ms: i64) -> Result<()> {
        let Some((offset, (_, sent_ms))) = self.acknowledged.range(..start).next_back() else {
            return Ok(());
        };
        let (age_ms, left_bytes) = (now_ms - sent_ms, (self.max_end - start) * BATCH_BYTES);
        match self.limit {
            Limit::Time => ensure!(
                age_ms + self.max_skew_ms >= RETENTION_MS,
                "the record at {offset} has gone after {age_ms} ms"
            ),
            Limit::Size => ensure!(
                left_bytes >= RETENTION_BYTES,
                "the record at {offset} has gone, which leaves {left_bytes} bytes at most"
            ),
        }
        Ok(())
    }
}

/// Returns once the faults are over, and all that is due has gone.
pub(super) async fn run(
    shared: &Shared,
    client: &Client,
    limit: Limit,
    max_skew_ms: i64,
) -> Result<()> {
    let acknowledged = BTreeMap::new();
    let account = Account { limit, max_skew_ms, acknowledged, max_end: 0, last_start: 0 };
    shared.borrow_mut().retention.insert(limit, account);
    let producer = client.producer().delivery_timeout(ENDLESS).create_topics(false).build().await?;
    let topic = Topic { shared, client, producer, limit };
    let start = topic.work().await?;
    topic.with_account(|account| account.last_start = start);
    let event =
        if limit == Limit::Time { events::EXPIRED_BY_TIME } else { events::EXPIRED_BY_SIZE };
    event.count_many(start as usize);
    sleep(FOLLOWERS_DELAY).await;
    Ok(())
}

struct Topic<'a> {
    shared: &'a Shared,
    client: &'a Client,
    producer: Producer,
    limit: Limit,
}

impl Topic<'_> {
    /// Gives the last start offset.
    async fn work(&self) -> Result<i64> {
        let mut number = 0;
        tokio::select! {
            biased;
            () = async {
                while self.shared.borrow().phase == Phase::Working {
                    self.write(&mut number).await;
                }
            } => {}
            Err(error) = self.watch() => return Err(error),
        }
        loop {
            // A follower's segments may be longer, and one of them may lead now.
            if self.limit == Limit::Size {
                self.write(&mut number).await;
            }
            sleep(POLL_INTERVAL).await;
            let Some((start, end)) = self.look().await? else { continue };
            let may_stay = match self.limit {
                Limit::Time => 0,
                Limit::Size => RETENTION_BYTES / BATCH_BYTES + SEGMENT_BATCHES,
            };
            if end - start <= may_stay {
                return Ok(start);
            }
            let awaited = format!("retention to take more of {start}..{end}");
            self.shared.borrow_mut().awaited.insert(self.limit.topic(), awaited);
        }
    }

    async fn write(&self, number: &mut u64) {
        sleep(Duration::from_millis(20)).await;
        let (value, sent_ms) = (Value { writer: 0, number: *number }, true_time_ms());
        *number += 1;
        self.with_account(|account| account.max_end += 1);
        let text = format!("{:VALUE_BYTES$}", value.to_string());
        let record = Record::new(self.limit.topic()).value(text).timestamp_ms(sent_ms);
        let outcome = outcome_of(self.shared, &self.producer.send(record).await);
        self.with_account(|account| match outcome {
            Outcome::Acknowledged { offset, .. } => {
                account.acknowledged.extend(offset.map(|offset| (offset, (value, sent_ms))));
            }
            Outcome::Failed => account.max_end -= 1,
            Outcome::Unknown => {}
        });
    }

    async fn watch(&self) -> Result<Infallible> {
        loop {
            sleep(POLL_INTERVAL).await;
            self.look().await?;
        }
    }

    /// Checks the partition's start. Gives that and its end, if it has a leader.
    async fn look(&self) -> Result<Option<(i64, i64)>> {
        let offsets = ok_if_transient(self.client.admin().topic_offsets(self.limit.topic()).await)?;
        let Some(it) = offsets.unwrap_or_default().pop() else { return Ok(None) };
        self.with_account(|account| account.check_start(it.start(), true_time_ms()))
            .with_context(|| format!("the start is {}", it.start()))?;
        Ok(Some((it.start(), it.end())))
    }

    fn with_account<T>(&self, change: impl FnOnce(&mut Account) -> T) -> T {
        change(
            self.shared.borrow_mut().retention.get_mut(&self.limit).expect("it was opened first"),
        )
    }
}

fn true_time_ms() -> i64 {
    turmoil::since_epoch().expect("clients run on a simulated host").as_millis() as i64
}
