//! The clients: two writers, a reader, a member of a group, a watcher of each node, and those that
//! use transactions.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_client::{Client, ConsumerBuilder, Error, ErrorKind, FetchedRecord, Record, Stop};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::transactions::{self, Account, INPUT, OUTPUT};
use super::{Durability, NODES, PARTITIONS, TOPIC, host_name};
use crate::{History, Log, Outcome, Value};

const GROUP: &str = "g";
const WRITERS: u32 = 2;
pub(super) const GLANCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Act {
    #[default]
    Forming,
    Working,
    Recovering,
    Done,
}

/// What the clients and the world tell each other.
#[derive(Default)]
pub(super) struct Notebook {
    pub(super) act: Act,
    /// What the clients are waiting for, in case it never comes.
    pub(super) awaited: String,
    pub(super) history: History,
    pub(super) account: Account,
    /// The partitions, as read once all was mended.
    pub(super) logs: Vec<Log>,
    /// Whether each node has been seen in every ISR since it was last in doubt.
    pub(super) is_whole: [bool; NODES],
    doubts: u64,
    read: usize,
    /// Partitions and offsets, with what the group was given there.
    consumed: BTreeSet<(i32, i64, Value)>,
}

pub(super) type Notes = Rc<RefCell<Notebook>>;

impl Notebook {
    pub(super) fn doubt(&mut self, node: usize) {
        self.is_whole[node] = false;
        self.doubts += 1;
    }

    pub(super) fn check(&self) -> Result<()> {
        self.history.check(&self.logs)?;
        self.account.check()?;
        let logs = (0..).zip(&self.logs);
        let all = logs.flat_map(|(partition, log)| {
            log.iter().map(move |&(at, value)| (partition, at, value))
        });
        let odd = all.collect::<BTreeSet<_>>().symmetric_difference(&self.consumed).next().copied();
        ensure!(odd.is_none(), "the group and the log differ in {odd:?}");
        Ok(())
    }
}

pub(super) async fn run(notes: Notes, durability: Durability, seed: u64) -> turmoil::Result {
    let everywhere = Vec::from_iter((1..=NODES).map(host_name)).join(",");
    let client = connect(&everywhere, seed)?;
    let fsync = if durability == Durability::Synced { "always" } else { "auto" };
    let min_in_sync = if durability == Durability::Lone { "1" } else { "2" };
    let admin = client.admin().timeout(super::PATIENCE);
    for name in [TOPIC, INPUT, OUTPUT] {
        // A small index ends a segment every few dozen batches.
        let topic = admin.create_topic(name).partitions(PARTITIONS).replicas(3).if_missing();
        let topic = topic
            .config("ack.fsync", fsync)
            .config("min.insync.replicas", min_in_sync)
            .config("segment.index.bytes", "240")
            .config("index.interval.bytes", "0");
        while let Err(error) = topic.clone().await {
            notes.borrow_mut().awaited = error.to_string();
            sleep(GLANCE).await;
        }
    }
    let reader = client.reader(TOPIC).fetch_max_wait(GLANCE).build().await?;
    let consumer = member(&client, GROUP, TOPIC).build().await?;
    // Of its own, so that a request which a coordinator holds delays none of the others.
    let transactional = connect(&everywhere, !seed)?;
    notes.borrow_mut().act = Act::Working;

    let writers = try_join_all((0..WRITERS).map(|id| write(&notes, &client, id, seed)));
    let watchers = join_all((0..NODES).map(|node| watch(&notes, node, seed)));
    let outcome = tokio::select! {
        biased;
        outcome = async {
            try_join(writers, transactions::run(&notes, &transactional, seed)).await?;
            finish(&notes, &client).await
        } => outcome,
        Err(error) = read(&notes, reader) => Err(error),
        Err(error) = consume(&notes, &client, consumer) => Err(error),
        _ = watchers => unreachable!("they never end"),
    };
    outcome.map_err(|error| format!("{error:#}"))?;
    notes.borrow_mut().act = Act::Done;
    Ok(())
}

fn connect(bootstrap: &str, seed: u64) -> Result<Client, Error> {
    let builder =
        Client::builder(bootstrap).simulated(seed).connect_timeout(Duration::from_millis(500));
    builder
        .request_timeout(Duration::from_secs(1))
        .call_timeout(Duration::from_secs(3))
        .connect_lazy()
}

pub(super) fn member(client: &Client, group: &str, topic: &str) -> ConsumerBuilder {
    (client.consumer(group).topics([topic]).fetch_max_wait(GLANCE))
        .session_timeout(Duration::from_secs(2))
        .heartbeat_interval(Duration::from_millis(300))
        .max_poll_interval(Duration::from_secs(4))
}

/// Writes until the faults are over, and then until every partition has taken a record.
async fn write(notes: &Notes, client: &Client, writer: u32, seed: u64) -> Result<()> {
    let mut random = StdRng::seed_from_u64(seed + u64::from(writer));
    // One gives up soon, and so meets unknown outcomes and new epochs.
    let timeout = Duration::from_secs(if writer == 0 { 2 } else { 60 });
    let producer = client.producer().delivery_timeout(timeout).create_topics(false).build().await?;
    let (mut deliveries, mut unproven) =
        (FuturesUnordered::new(), BTreeSet::from_iter(0..PARTITIONS));
    for number in 0.. {
        sleep(Duration::from_millis(random.random_range(0..60))).await;
        while let Some(Some(proven)) = deliveries.next().now_or_never() {
            unproven.retain(|&partition| Some(partition) != proven);
        }
        let (value, is_recovering) =
            (Value { writer, number }, notes.borrow().act == Act::Recovering);
        if unproven.is_empty() {
            break;
        }
        // Some span several sectors, so that they can be torn.
        let text = format!("{:1$}", value.to_string(), random.random_range(0..700));
        let record = Record::new(TOPIC).partition(random.random_range(0..PARTITIONS)).value(text);
        let Ok(delivery) = producer.enqueue(record).await else { continue };
        notes.borrow_mut().history.sent(value, Outcome::Unknown);
        deliveries.push(async move {
            let receipt = delivery.await;
            let outcome = match &receipt {
                Ok(receipt) => Outcome::Acknowledged {
                    partition: receipt.partition(),
                    offset: receipt.offset(),
                },
                Err(error) if error.maybe_written() => Outcome::Unknown,
                Err(_) => Outcome::Failed,
            };
            let mut notes = notes.borrow_mut();
            notes.history.sent(value, outcome);
            let receipt = receipt.inspect_err(|error| notes.awaited = error.to_string());
            receipt.ok().filter(|_| is_recovering).map(|receipt| receipt.partition())
        });
    }
    deliveries.count().await;
    Ok(())
}

async fn read(notes: &Notes, mut reader: ottla_client::Reader) -> Result<Infallible> {
    loop {
        if let Some(Some(record)) = patiently(reader.recv().await).context("the reader")? {
            let mut notes = notes.borrow_mut();
            notes.history.read(0, record.partition(), record.offset(), value_of(&record)?);
            notes.read += 1;
        }
    }
}

/// Also checks that a commit which was acknowledged never goes back.
async fn consume(
    notes: &Notes,
    client: &Client,
    mut consumer: ottla_client::Consumer,
) -> Result<Infallible> {
    let mut promised = BTreeMap::new();
    loop {
        let mut reached = BTreeMap::new();
        for message in patiently(consumer.recv_batch(usize::MAX).await)
            .context("the group")?
            .unwrap_or_default()
        {
            let (partition, offset) = (message.partition(), message.offset());
            ensure!(
                promised.get(&partition) <= Some(&offset),
                "offset {offset} of partition {partition} came again after its commit"
            );
            notes.borrow_mut().consumed.insert((partition, offset, value_of(&message)?));
            reached.insert(partition, offset + 1);
            message.ack();
        }
        if patiently(consumer.commit().await)?.is_some() {
            promised.extend(reached);
        }
        if let Some(stored) = patiently(client.admin().committed_offsets(GROUP).await)? {
            let stored = BTreeMap::from_iter(
                stored.into_iter().map(|(one, offset)| (one.partition(), offset)),
            );
            let is_kept =
                promised.iter().all(|(partition, offset)| stored.get(partition) >= Some(offset));
            ensure!(is_kept, "the group committed {promised:?}, and then had {stored:?}");
        }
        sleep(GLANCE).await;
    }
}

/// A node that serves has seen its own registration, so an ISR that it shows is from after its fault.
async fn watch(notes: &Notes, node: usize, seed: u64) -> Infallible {
    loop {
        sleep(GLANCE).await;
        let doubts = notes.borrow().doubts;
        // A new client each time, since one that knows the cluster may ask another node.
        if !notes.borrow().is_whole[node]
            && let Ok(client) = connect(&host_name(node + 1), seed)
            && is_in_sync(&client, &[node as i32 + 1]).await
        {
            let mut notes = notes.borrow_mut();
            notes.is_whole[node] = notes.doubts == doubts;
        }
    }
}

async fn is_in_sync(client: &Client, nodes: &[i32]) -> bool {
    let Ok(topics) = client.admin().list_topics().await else { return false };
    let mut partitions = topics.iter().flat_map(|topic| topic.partitions());
    !topics.is_empty()
        && partitions.all(|partition| nodes.iter().all(|node| partition.in_sync().contains(node)))
}

/// Waits for the replicas and the readers to catch up, and reads the topic once more.
async fn finish(notes: &Notes, client: &Client) -> Result<()> {
    notes.borrow_mut().awaited = "the replicas to be in sync".to_owned();
    while !is_in_sync(client, &[1, 2, 3]).await {
        sleep(GLANCE).await;
    }
    loop {
        let mut logs = vec![Log::new(); PARTITIONS as usize];
        if let Some(reader) = patiently(client.reader(TOPIC).stop(Stop::End).build().await)? {
            logs = read_to_end(reader).await?;
        }
        {
            let (mut notes, total) = (notes.borrow_mut(), logs.iter().map(Vec::len).sum());
            // A reader that has seen more than there is would otherwise be waited for in vain.
            if total > 0 && notes.read >= total && notes.consumed.len() >= total {
                notes.logs = logs;
                return Ok(());
            }
            notes.awaited = format!(
                "{total} records, of which {} are read and {} consumed",
                notes.read,
                notes.consumed.len()
            );
        }
        sleep(GLANCE).await;
    }
}

/// All that a reader which stops at the end is given, by partition.
pub(super) async fn read_to_end(mut reader: ottla_client::Reader) -> Result<Vec<Log>> {
    let mut logs = vec![Log::new(); PARTITIONS as usize];
    while let Some(record) = reader.recv().await? {
        logs[record.partition() as usize].push((record.offset(), value_of(&record)?));
    }
    Ok(logs)
}

/// `None` for the errors that faults excuse.
pub(super) fn patiently<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Evicted) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(super) fn value_of(record: &FetchedRecord) -> Result<Value> {
    str::from_utf8(record.value().unwrap_or_default())?.parse()
}
