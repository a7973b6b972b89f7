//! The transactional clients: a writer, a reader of what it commits, and two pipes that copy that.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use ottla_client::{
    Assignor, Client, Outcome as Ending, Pipe, ProducerBuilder, Record, Stop, Transaction,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::{POLL_INTERVAL, Phase, Shared, member, ok_if_transient, read_to_end, value_of};
use crate::cluster::{PARTITIONS, events};
use crate::{History, Log, Outcome, Value, check_copy};

pub(super) const NAME: &str = "transactions";
pub(super) const INPUT: &str = "input";
pub(super) const OUTPUT: &str = "output";
const GROUP: &str = "copy";
const WRITER: u32 = 0;

/// What these clients were told, and what was committed in the end.
#[derive(Default, Hash)]
pub(in crate::cluster) struct Account {
    pub(super) history: History,
    inputs: Vec<Log>,
    outputs: Vec<Log>,
}

impl Account {
    pub(super) fn check(&self) -> Result<()> {
        self.history.check(&self.inputs).context("in a transaction")?;
        check_copy(&self.inputs, &self.outputs)
    }
}

/// Returns once the faults are over, and all that was committed has been copied.
pub(super) async fn run(shared: &Shared, client: &Client, seed: u64) -> Result<()> {
    let pipes = try_join_all((1..=2).map(|id| copy(client, id, seed)));
    tokio::select! {
        biased;
        outcome = async { write(shared, client, seed).await?; finish(shared, client).await } => outcome,
        Err(error) = read(shared, client) => Err(error.context("the reader of transactions")),
        Err(error) = pipes => Err(error.context("a pipe")),
    }
}

fn producer(client: &Client) -> ProducerBuilder {
    let (builder, patience) = (client.producer().create_topics(false), Duration::from_secs(2));
    builder.delivery_timeout(patience).transaction_timeout(patience)
}

/// Writes until the faults are over, and then until it has committed once more.
async fn write(shared: &Shared, client: &Client, seed: u64) -> Result<()> {
    let (mut random, mut next) = (StdRng::seed_from_u64(seed), 0);
    loop {
        // Under the same id it fences its predecessor. Otherwise that has to time out.
        let id = format!("writer-{}", random.random_range(0..3));
        let Some(mut producer) = ok_if_transient(producer(client).build_transactional(id).await)?
        else {
            continue;
        };
        while let Ok(transaction) = producer.begin().await {
            let is_recovering = shared.borrow().phase == Phase::Recovering;
            let (first, mut sent) = (next, Vec::new());
            for _ in 0..random.random_range(1..6) {
                let (value, partition) =
                    (Value { writer: WRITER, number: next }, random.random_range(0..PARTITIONS));
                let record = Record::new(INPUT).partition(partition).value(value.to_string());
                if transaction.enqueue(record).await.is_ok() {
                    shared.borrow_mut().account.history.sent(value, Outcome::Unknown);
                    sent.push((value, partition));
                    next += 1;
                }
                sleep(Duration::from_millis(random.random_range(0..30))).await;
            }
            shared.borrow_mut().account.history.bound(WRITER, first..next);
            let (is_committed, goes_on) = end(transaction, &mut random).await;
            for (value, partition) in sent {
                let outcome = match is_committed {
                    Some(true) => Outcome::Acknowledged { partition, offset: None },
                    Some(false) => Outcome::Failed,
                    None => Outcome::Unknown,
                };
                shared.borrow_mut().account.history.sent(value, outcome);
            }
            if is_recovering && is_committed == Some(true) {
                return Ok(());
            }
            if !goes_on {
                break;
            }
        }
    }
}

/// Tells whether it committed, if that is known, and whether its producer can go on.
async fn end(transaction: Transaction<'_>, random: &mut StdRng) -> (Option<bool>, bool) {
    match random.random_range(0..20) {
        0 => {
            events::ABANDONED_TRANSACTIONS.count();
            // As a crash would leave it.
            std::mem::forget(transaction);
            (Some(false), false)
        }
        1..4 => {
            events::ABORTS.count();
            (Some(false), transaction.abort().await.is_ok())
        }
        _ => match transaction.commit().await {
            Ok(Ending::Committed) => {
                events::COMMITS.count();
                (Some(true), true)
            }
            Ok(Ending::Aborted(_)) => (Some(false), true),
            Err(error) if error.maybe_written() => {
                events::UNKNOWN_COMMITS.count();
                (None, false)
            }
            Err(_) => (Some(false), false),
        },
    }
}

async fn read(shared: &Shared, client: &Client) -> Result<Infallible> {
    let mut reader = loop {
        let builder = client.reader(INPUT).fetch_max_wait(POLL_INTERVAL);
        if let Some(reader) = ok_if_transient(builder.build().await)? {
            break reader;
        }
    };
    loop {
        if let Some(Some(it)) = ok_if_transient(reader.recv().await)? {
            shared.borrow_mut().account.history.read(
                0,
                it.partition(),
                it.offset(),
                value_of(&it)?,
            );
        }
    }
}

async fn copy(client: &Client, id: u64, seed: u64) -> Result<Infallible> {
    let mut random = StdRng::seed_from_u64(seed.wrapping_add(id));
    let assignor = [Assignor::Range, Assignor::CooperativeSticky][seed as usize % 2];
    loop {
        let builder = member(client, GROUP, INPUT).assignor(assignor);
        let built = builder.build_transactional_with(format!("pipe-{id}"), producer(client));
        if let Some(mut pipe) = ok_if_transient(built.await)? {
            while copy_some(&mut pipe, &mut random).await? {}
        }
    }
}

/// Tells whether the pipe can go on.
async fn copy_some(pipe: &mut Pipe, random: &mut StdRng) -> Result<bool> {
    let (input, transaction) = match pipe.begin(20).await {
        Ok(begun) => begun,
        Err(error) => return Ok(!error.is_fatal()),
    };
    for record in &input {
        let copy = Record::new(OUTPUT).partition(record.partition());
        if transaction.enqueue(copy.value(value_of(record)?.to_string())).await.is_err() {
            return Ok(true);
        }
    }
    Ok(end(transaction, random).await.1)
}

/// Waits for every transaction to end, and for the pipes to say that they are done.
async fn finish(shared: &Shared, client: &Client) -> Result<()> {
    let inputs = read_settled(shared, client, INPUT).await?;
    shared
        .borrow_mut()
        .awaited
        .insert(NAME, "the pipes to reach the end of their input".to_owned());
    loop {
        let stored =
            ok_if_transient(client.admin().committed_offsets(GROUP).await)?.unwrap_or_default();
        let stored = BTreeMap::from_iter(stored.into_iter().map(|(it, at)| (it.partition(), at)));
        let is_copied = |(partition, log): (i32, &Log)| {
            log.last().is_none_or(|(last, _)| stored.get(&partition) > Some(last))
        };
        if (0..).zip(&inputs).all(is_copied) {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    let outputs = read_settled(shared, client, OUTPUT).await?;
    let account = &mut shared.borrow_mut().account;
    (account.inputs, account.outputs) = (inputs, outputs);
    Ok(())
}

/// Reads what is committed, once the last stable offset has caught up with all that is written.
async fn read_settled(shared: &Shared, client: &Client, topic: &str) -> Result<Vec<Log>> {
    loop {
        let awaited = format!("the last stable offset of {topic} to catch up");
        shared.borrow_mut().awaited.insert(NAME, awaited);
        sleep(POLL_INTERVAL).await;
        let Some(ends) = ok_if_transient(client.admin().topic_offsets(topic).await)? else {
            continue;
        };
        if ends.iter().any(|it| it.last_stable_offset() < it.end()) {
            continue;
        }
        let builder = client.reader(topic).stop(Stop::End);
        let Some(reader) = ok_if_transient(builder.build().await)? else { continue };
        return read_to_end(reader).await;
    }
}
