//! A topic that is deleted and created again, over and over, under one producer that never stops.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_client::admin::CreateTopic;
use ottla_client::{Client, Error, ErrorKind, Record, Stop};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::writer::outcome_of;
use super::{POLL_INTERVAL, Phase, Shared, ok_if_transient, value_of};
use crate::cluster::events;
use crate::{History, Log, Outcome, Value};

pub(super) const TOPIC: &str = "recreated";
const INVALID_REPLICATION_FACTOR: i16 = 38;

type TopicId = [u8; 16];

/// Returns once the faults are over, and the last topic of the name has then taken a record.
pub(super) async fn run(
    shared: &Shared,
    client: &Client,
    topic: CreateTopic,
    seed: u64,
) -> Result<()> {
    let life = Lifecycle { shared, client, sends: RefCell::default() };
    tokio::select! {
        biased;
        outcome = life.cycle(topic, StdRng::seed_from_u64(seed)) => outcome,
        Err(error) = life.write() => Err(error),
    }
}

struct Lifecycle<'a> {
    shared: &'a Shared,
    client: &'a Client,
    /// By number.
    sends: RefCell<BTreeMap<u64, Outcome>>,
}

/// One of the topics that have had the name.
struct Incarnation {
    id: TopicId,
    /// The records that were acknowledged before anyone asked to delete its predecessor.
    older: BTreeSet<u64>,
    /// The first record that was sent after it was known to exist.
    first_own: u64,
}

impl Lifecycle<'_> {
    async fn write(&self) -> Result<Infallible> {
        let builder = self.client.producer().create_topics(false);
        let producer = builder.delivery_timeout(Duration::from_secs(3)).build().await?;
        let mut deliveries = FuturesUnordered::new();
        loop {
            sleep(Duration::from_millis(40)).await;
            while let Some(Some((number, receipt))) = deliveries.next().now_or_never() {
                self.sends.borrow_mut().insert(number, outcome_of(self.shared, &receipt));
            }
            let number = self.sends.borrow().len() as u64;
            self.sends.borrow_mut().insert(number, Outcome::Unknown);
            let record = Record::new(TOPIC).value(Value { writer: 0, number }.to_string());
            match producer.enqueue(record).await {
                Ok(delivery) => deliveries.push(delivery.map(move |receipt| (number, receipt))),
                Err(refusal) if refusal.error().is_fatal() => bail!("the producer died: {refusal}"),
                Err(_) => drop(self.sends.borrow_mut().insert(number, Outcome::Failed)),
            }
        }
    }

    async fn cycle(&self, topic: CreateTopic, mut random: StdRng) -> Result<()> {
        let (mut deleted, mut older) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let id = self.create(&topic, &deleted).await?;
            let present = Incarnation { id, older, first_own: self.sends.borrow().len() as u64 };
            sleep(Duration::from_millis(random.random_range(100..2000))).await;
            let is_last = self.shared.borrow().phase == Phase::Recovering;
            self.awaits("the producer to go on");
            while is_last && self.acknowledged().range(present.first_own..).next().is_none() {
                sleep(POLL_INTERVAL).await;
            }
            self.verify(&present).await?;
            if is_last {
                return Ok(());
            }
            older = self.acknowledged();
            self.delete().await?;
            deleted.insert(id);
            events::RECREATIONS.count();
            sleep(Duration::from_millis(random.random_range(0..300))).await;
        }
    }

    async fn create(&self, topic: &CreateTopic, deleted: &BTreeSet<TopicId>) -> Result<TopicId> {
        self.awaits("its creation");
        loop {
            let is_made = match topic.clone().await {
                // Every node is fenced just now.
                Err(error) if error.code() == Some(INVALID_REPLICATION_FACTOR) => false,
                outcome => unless_absent(outcome)?.is_some(),
            };
            match if is_made { self.id().await? } else { None } {
                // A node that was behind may have said that there was no such topic to delete.
                Some(id) if deleted.contains(&id) => self.delete().await?,
                Some(id) => return Ok(id),
                None => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn delete(&self) -> Result<()> {
        self.awaits("its deletion");
        loop {
            match self.client.admin().delete_topic(TOPIC).await {
                Err(error) if error.kind() == ErrorKind::UnknownTopic => return Ok(()),
                outcome if ok_if_transient(outcome.clone())?.is_some() => return Ok(()),
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Checks that the topic has no record of a predecessor's, and lacks none of its own.
    async fn verify(&self, present: &Incarnation) -> Result<()> {
        self.awaits("a reader to reach its end");
        let (promised, log) = loop {
            let promised = self.acknowledged();
            if let Some(log) = self.read(present.id).await? {
                break (promised, log);
            }
            sleep(POLL_INTERVAL).await;
        };
        for (offset, value) in &log {
            ensure!(
                !present.older.contains(&value.number),
                "{value} of a deleted topic is at {offset}"
            );
        }
        let mut history = History::default();
        for (&number, &outcome) in self.sends.borrow().iter() {
            let is_known = outcome == Outcome::Failed
                || number >= present.first_own && promised.contains(&number);
            let outcome = if is_known { outcome } else { Outcome::Unknown };
            history.sent(Value { writer: 0, number }, outcome);
        }
        history.check(&[log])
    }

    /// `None` if a fault is in the way, such as a node that still knows a predecessor.
    async fn read(&self, id: TopicId) -> Result<Option<Log>> {
        let builder = self.client.reader(TOPIC).stop(Stop::End).fetch_max_wait(POLL_INTERVAL);
        if self.id().await? != Some(id) {
            return Ok(None);
        }
        let Some(mut reader) = unless_absent(builder.build().await)? else { return Ok(None) };
        let mut log = Log::new();
        loop {
            match unless_absent(reader.recv().await)? {
                Some(Some(record)) => log.push((record.offset(), value_of(&record)?)),
                Some(None) => return Ok((self.id().await? == Some(id)).then_some(log)),
                None => return Ok(None),
            }
        }
    }

    async fn id(&self) -> Result<Option<TopicId>> {
        let topic = unless_absent(self.client.admin().describe_topic(TOPIC).await)?;
        Ok(topic.and_then(|topic| topic.id()))
    }

    fn acknowledged(&self) -> BTreeSet<u64> {
        let sends = self.sends.borrow();
        let acknowledged =
            sends.iter().filter(|(_, it)| matches!(it, Outcome::Acknowledged { .. }));
        acknowledged.map(|(&number, _)| number).collect()
    }

    fn awaits(&self, what: &str) {
        self.shared.borrow_mut().awaited.insert(TOPIC, what.to_owned());
    }
}

/// Like [`ok_if_transient`], where a node may not have heard of the topic yet, or still names its
/// predecessor.
fn unless_absent<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error)
            if matches!(error.kind(), ErrorKind::UnknownTopic | ErrorKind::OffsetOutOfRange) =>
        {
            Ok(None)
        }
        outcome => ok_if_transient(outcome),
    }
}
