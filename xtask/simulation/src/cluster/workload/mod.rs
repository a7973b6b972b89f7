//! The clients. Every seed has two writers, a reader, a member of a group and a watcher of each
//! node. Its plan adds some of the others.

mod availability;
pub(super) mod compaction;
mod reassignment;
mod recreation;
mod retention;
mod transactions;
pub(super) mod upgrade;
mod writer;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use ottla_client::admin::{CreateTopic, HealthProblem, PartitionInfo};
use ottla_client::{
    Client, ConsumerBuilder, Error, ErrorKind, FetchedRecord, Record, Stop, TopicPartition,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use self::retention::Limit;
use self::transactions::{Account, INPUT, OUTPUT};
use self::writer::{ENDLESS, Writer};
use super::files::DATA;
use super::{Durability, NODES, PARTITIONS, Plan, TOPIC, events, host_name};
use crate::{History, Log, Value};

const GROUP: &str = "g";
const WRITERS: u32 = 2;
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Forming,
    Working,
    Recovering,
    Done,
}

/// What the clients and the world tell each other.
#[derive(Default)]
pub(super) struct SharedState {
    pub(super) phase: Phase,
    pub(super) finalization: upgrade::Finalization,
    /// What each workload that has not ended is waiting for, in case it never comes.
    awaited: BTreeMap<&'static str, String>,
    last_error: String,
    pub(super) history: History,
    pub(super) account: Account,
    pub(super) availability: availability::Account,
    pub(super) compaction: compaction::Account,
    pub(super) retention: BTreeMap<Limit, retention::Account>,
    /// The partitions, as read once all was repaired.
    pub(super) logs: Vec<Log>,
    /// Whether each node has been seen in every ISR since it was last in doubt.
    pub(super) is_whole: [bool; NODES],
    /// By the path of the partition's directory. Kept only beside bit flips.
    pub(super) high_watermarks: BTreeMap<String, i64>,
    doubts: u64,
    read: usize,
    /// Partitions and offsets, with what the group was given there.
    consumed: BTreeSet<(i32, i64, Value)>,
}

pub(super) type Shared = Rc<RefCell<SharedState>>;

impl SharedState {
    pub(super) fn doubt(&mut self, node: usize) {
        self.is_whole[node] = false;
        self.doubts += 1;
    }

    pub(super) fn blocked_on(&self) -> String {
        format!("{:?}; the last error was {:?}", self.awaited, self.last_error)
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

pub(super) async fn run(shared: Shared, plan: Plan, seed: u64) -> turmoil::Result {
    let client = connect_everywhere(seed)?;
    let mut topics = vec![new_topic(&client, &plan, TOPIC).partitions(PARTITIONS)];
    let mut jobs = Vec::from_iter(
        (0..WRITERS).map(|id| job(&shared, "the writers", write(&shared, &client, id, seed))),
    );
    add_workloads(&shared, &plan, seed, &mut topics, &mut jobs)?;
    let admin = client.admin().timeout(plan.deadline());
    while let Some(Err(error)) =
        admin.create_topics(topics.clone()).await.into_iter().find(Result::is_err)
    {
        shared.borrow_mut().last_error = error.to_string();
        sleep(POLL_INTERVAL).await;
    }
    let reader = client.reader(TOPIC).fetch_max_wait(POLL_INTERVAL).build().await?;
    let consumer = member(&client, GROUP, TOPIC).build().await?;
    shared.borrow_mut().phase = Phase::Working;

    let watchers = join_all((0..NODES).map(|node| watch(&shared, node, seed)));
    let outcome = tokio::select! {
        biased;
        outcome = async {
            try_join_all(jobs).await?;
            finish(&shared, &client).await?;
            await_health(&shared, &client, &plan).await;
            Ok(())
        } => outcome,
        Err(error) = read(&shared, reader) => Err(error),
        Err(error) = consume(&shared, &client, consumer) => Err(error),
        Err(error) = reread(&shared, &plan, seed), if plan.bit_flips => Err(error),
        Err(error) = watch_offsets(&shared, seed), if plan.bit_flips => Err(error),
        _ = watchers => unreachable!("they never end"),
    };
    outcome.map_err(|error| format!("{error:#}"))?;
    shared.borrow_mut().phase = Phase::Done;
    Ok(())
}

/// A workload that ends once it has got on again after the faults.
type Job<'a> = LocalBoxFuture<'a, Result<()>>;

fn job<'a>(
    shared: &'a Shared,
    name: &'static str,
    work: impl Future<Output = Result<()>> + 'a,
) -> Job<'a> {
    async move {
        shared.borrow_mut().awaited.insert(name, "a write".to_owned());
        work.await.context(name)?;
        shared.borrow_mut().awaited.remove(name);
        Ok(())
    }
    .boxed_local()
}

/// Each has a client of its own, so that a request which a node holds delays none of the others.
fn add_workloads<'a>(
    shared: &'a Shared,
    plan: &Plan,
    seed: u64,
    topics: &mut Vec<CreateTopic>,
    jobs: &mut Vec<Job<'a>>,
) -> Result<()> {
    let mut random = StdRng::seed_from_u64(!seed);
    let mut next_client = || {
        let seed = random.random();
        connect_everywhere(seed).map(|client| (client, seed))
    };
    let mut movable = Vec::from_iter((0..PARTITIONS).map(|it| TopicPartition::new(TOPIC, it)));
    if plan.is_timed {
        let (client, seed) = next_client()?;
        let topic = client.admin().create_topic(availability::TOPIC).if_missing();
        topics.push(topic.partitions(NODES as i32).replicas(3));
        let work = async move { availability::run(shared, &client, !seed).await };
        jobs.push(job(shared, availability::TOPIC, work));
    }
    if plan.transactions {
        let (client, seed) = next_client()?;
        topics
            .extend([INPUT, OUTPUT].map(|it| new_topic(&client, plan, it).partitions(PARTITIONS)));
        movable.push(TopicPartition::new(INPUT, 0));
        let work = async move { transactions::run(shared, &client, seed).await };
        jobs.push(job(shared, transactions::NAME, work));
    }
    if plan.compaction {
        let (client, seed) = next_client()?;
        topics.push(with(new_topic(&client, plan, compaction::TOPIC), compaction::SETTINGS));
        movable.push(TopicPartition::new(compaction::TOPIC, 0));
        let work = async move { compaction::run(shared, &client, seed).await };
        jobs.push(job(shared, compaction::TOPIC, work));
    }
    for limit in Limit::ALL.into_iter().filter(|_| plan.retention) {
        let ((client, _), max_skew_ms) = (next_client()?, plan.max_skew_ms());
        topics.push(with(new_topic(&client, plan, limit.topic()), &limit.settings()));
        let work = async move { retention::run(shared, &client, limit, max_skew_ms).await };
        jobs.push(job(shared, limit.topic(), work));
    }
    if plan.recreation {
        let (client, seed) = next_client()?;
        let topic = new_topic(&client, plan, recreation::TOPIC);
        let work = async move { recreation::run(shared, &client, topic, seed).await };
        jobs.push(job(shared, recreation::TOPIC, work));
    }
    if plan.upgrade {
        let (client, _) = next_client()?;
        jobs.push(job(shared, upgrade::NAME, async move { upgrade::run(shared, &client).await }));
    }
    if plan.reassignment {
        let (client, seed) = next_client()?;
        let work = async move { reassignment::run(shared, &client, &movable, seed).await };
        jobs.push(job(shared, reassignment::NAME, work));
    }
    Ok(())
}

/// With one partition, unless the caller says otherwise.
fn new_topic(client: &Client, plan: &Plan, name: &str) -> CreateTopic {
    let topic = client.admin().create_topic(name).partitions(1).replicas(3).if_missing();
    // A small index ends a segment every few dozen batches.
    let topic = with(topic, &[("segment.index.bytes", "240"), ("index.interval.bytes", "0")]);
    match plan.durability {
        Durability::Default => topic,
        Durability::Replicated => topic.config("ack.fsync", "auto"),
        Durability::Lone => topic.config("ack.fsync", "auto").config("min.insync.replicas", "1"),
    }
}

fn with(topic: CreateTopic, settings: &[(&str, impl AsRef<str>)]) -> CreateTopic {
    settings.iter().fold(topic, |topic, (key, value)| topic.config(*key, value.as_ref()))
}

fn all_nodes() -> String {
    Vec::from_iter((1..=NODES).map(host_name)).join(",")
}

fn connect_everywhere(seed: u64) -> Result<Client, Error> {
    connect(&all_nodes(), seed)
}

fn connect(bootstrap: &str, seed: u64) -> Result<Client, Error> {
    let builder =
        Client::builder(bootstrap).simulated(seed).connect_timeout(Duration::from_millis(500));
    builder.request_timeout(Duration::from_secs(1)).call_timeout(CALL_TIMEOUT).connect_lazy()
}

fn member(client: &Client, group: &str, topic: &str) -> ConsumerBuilder {
    (client.consumer(group).topics([topic]).fetch_max_wait(POLL_INTERVAL))
        .session_timeout(Duration::from_secs(2))
        .heartbeat_interval(Duration::from_millis(300))
        .max_poll_interval(Duration::from_secs(4))
}

async fn write(shared: &Shared, client: &Client, id: u32, seed: u64) -> Result<()> {
    // One gives up soon, and so meets unknown outcomes and new epochs.
    let delivery_timeout = if id == 0 { Duration::from_secs(2) } else { ENDLESS };
    let make = |value: Value, random: &mut StdRng| {
        // Some span several sectors, so that they can be torn.
        let text = format!("{:1$}", value.to_string(), random.random_range(0..700));
        Record::new(TOPIC).partition(random.random_range(0..PARTITIONS)).value(text)
    };
    let note = |value, outcome| shared.borrow_mut().history.sent(value, outcome);
    let writer = Writer { shared, client, id, partitions: PARTITIONS, delivery_timeout };
    writer.run(StdRng::seed_from_u64(seed.wrapping_add(id.into())), make, note).await
}

async fn read(shared: &Shared, mut reader: ottla_client::Reader) -> Result<Infallible> {
    loop {
        if let Some(Some(record)) = ok_if_transient(reader.recv().await).context("the reader")? {
            let mut shared = shared.borrow_mut();
            shared.history.read(0, record.partition(), record.offset(), value_of(&record)?);
            shared.read += 1;
        }
    }
}

/// Reads from the start again and again, so that damage to old segments meets a reader. Small
/// fetches make the nodes search their indexes.
async fn reread(shared: &Shared, plan: &Plan, seed: u64) -> Result<Infallible> {
    let mut random = StdRng::seed_from_u64(seed.rotate_left(1));
    let (client, mut id) = (connect_everywhere(random.random())?, 0);
    loop {
        sleep(POLL_INTERVAL).await;
        id += 1;
        let topic = if plan.transactions && random.random_bool(0.4) { INPUT } else { TOPIC };
        let builder = client.reader(topic).stop(Stop::End).fetch_max_wait(POLL_INTERVAL);
        let builder = builder.partition_fetch_bytes(random.random_range(2000..20_000));
        let Some(mut reader) = ok_if_transient(builder.build().await)? else { continue };
        events::REREADS.count();
        while let Ok(next) = timeout(3 * POLL_INTERVAL, reader.recv()).await
            && let Some(Some(it)) = ok_if_transient(next).context("a reader from the start")?
        {
            let shared = &mut *shared.borrow_mut();
            let history =
                if topic == TOPIC { &mut shared.history } else { &mut shared.account.history };
            history.read(id, it.partition(), it.offset(), value_of(&it)?);
        }
    }
}

/// Also checks that a commit which was acknowledged never goes back.
async fn consume(
    shared: &Shared,
    client: &Client,
    mut consumer: ottla_client::Consumer,
) -> Result<Infallible> {
    let mut promised = BTreeMap::new();
    loop {
        let mut reached = BTreeMap::new();
        for message in ok_if_transient(consumer.recv_batch(usize::MAX).await)
            .context("the group")?
            .unwrap_or_default()
        {
            let (partition, offset) = (message.partition(), message.offset());
            ensure!(
                promised.get(&partition) <= Some(&offset),
                "offset {offset} of partition {partition} came again after its commit"
            );
            shared.borrow_mut().consumed.insert((partition, offset, value_of(&message)?));
            reached.insert(partition, offset + 1);
            message.ack();
        }
        if ok_if_transient(consumer.commit().await)?.is_some() {
            promised.extend(reached);
        }
        if let Some(stored) = ok_if_transient(client.admin().committed_offsets(GROUP).await)? {
            let stored = BTreeMap::from_iter(
                stored.into_iter().map(|(one, offset)| (one.partition(), offset)),
            );
            let is_kept =
                promised.iter().all(|(partition, offset)| stored.get(partition) >= Some(offset));
            ensure!(is_kept, "the group committed {promised:?}, and then had {stored:?}");
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// A node that serves has seen its own registration, so an ISR that it shows is from after its
/// fault.
async fn watch(shared: &Shared, node: usize, seed: u64) -> Infallible {
    loop {
        sleep(POLL_INTERVAL).await;
        let doubts = shared.borrow().doubts;
        // A new client each time, since one that knows the cluster may ask another node.
        if !shared.borrow().is_whole[node]
            && let Ok(client) = connect(&host_name(node + 1), seed)
            && is_in_sync(&client, &[node as i32 + 1]).await
        {
            let mut shared = shared.borrow_mut();
            shared.is_whole[node] = shared.doubts == doubts;
        }
    }
}

/// Tells the nemesis which batches are committed, and so must have a copy.
async fn watch_offsets(shared: &Shared, seed: u64) -> Result<Infallible> {
    let admin = connect_everywhere(seed.rotate_left(2))?.admin();
    loop {
        sleep(2 * POLL_INTERVAL).await;
        let Some(topics) = ok_if_transient(admin.list_topics().await)? else { continue };
        let ranges = join_all(topics.iter().map(|it| admin.topic_offsets(it.name()))).await;
        // A topic may have been deleted meanwhile.
        for range in ranges.into_iter().flatten().flatten() {
            let directory = format!("{DATA}/{}", range.topic_partition());
            shared.borrow_mut().high_watermarks.insert(directory, range.end());
        }
    }
}

async fn is_in_sync(client: &Client, nodes: &[i32]) -> bool {
    let Ok(topics) = client.admin().list_topics().await else { return false };
    let mut partitions = topics.iter().flat_map(|topic| topic.partitions());
    let is_whole = |partition: PartitionInfo<'_>| {
        let mut holders = nodes.iter().filter(|node| partition.replicas().contains(node));
        // A move may have taken the partition from a node that lost it, and left one copy.
        let has_two_copies = partition.isr().len() >= partition.replicas().len().min(2);
        has_two_copies && holders.all(|node| partition.isr().contains(node))
    };
    !topics.is_empty() && partitions.all(is_whole)
}

/// Waits for the replicas and the readers to catch up, and reads the topic once more.
async fn finish(shared: &Shared, client: &Client) -> Result<()> {
    shared.borrow_mut().awaited.insert(TOPIC, "the replicas to be in sync".to_owned());
    while !is_in_sync(client, &[1, 2, 3]).await {
        sleep(POLL_INTERVAL).await;
    }
    loop {
        let mut logs = vec![Log::new(); PARTITIONS as usize];
        if let Some(reader) = ok_if_transient(client.reader(TOPIC).stop(Stop::End).build().await)? {
            logs = read_to_end(reader).await?;
        }
        {
            let (mut shared, total) = (shared.borrow_mut(), logs.iter().map(Vec::len).sum());
            // A reader that has seen more than there is would otherwise be waited for in vain.
            if total > 0 && shared.read >= total && shared.consumed.len() >= total {
                shared.logs = logs;
                return Ok(());
            }
            let awaited = format!(
                "{total} records, of which {} are read and {} consumed",
                shared.read,
                shared.consumed.len()
            );
            shared.awaited.insert(TOPIC, awaited);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Waits until health is green. Only a log that a restore has left stray may need the operator.
async fn await_health(shared: &Shared, client: &Client, plan: &Plan) {
    loop {
        let problems = match client.admin().health().await {
            Ok(health) => Vec::from_iter(
                (health.problems().iter())
                    .filter(|it| !(plan.restores && matches!(it, HealthProblem::StrayLogs(..))))
                    .map(ToString::to_string),
            ),
            Err(error) => vec![error.to_string()],
        };
        if problems.is_empty() {
            return;
        }
        shared.borrow_mut().awaited.insert(TOPIC, format!("health: {}", problems.join("; ")));
        sleep(POLL_INTERVAL).await;
    }
}

/// All that a reader which stops at the end is given, by partition.
async fn read_to_end(mut reader: ottla_client::Reader) -> Result<Vec<Log>> {
    let mut logs = vec![Log::new(); PARTITIONS as usize];
    while let Some(record) = reader.recv().await? {
        logs[record.partition() as usize].push((record.offset(), value_of(&record)?));
    }
    Ok(logs)
}

/// `None` for the errors that faults excuse. Damage is none of them, since another replica has the
/// records whole.
fn ok_if_transient<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Evicted) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn value_of(record: &FetchedRecord) -> Result<Value> {
    str::from_utf8(record.value().unwrap_or_default())?.parse()
}
