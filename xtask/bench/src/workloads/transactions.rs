//! Transactions from many producers at once, in the protocol of KIP-890.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::records::Compression;
use ottla_harness::wait_for;
use ottla_harness::wire::batch::{self, Batch};
use ottla_harness::wire::transaction::TxnProducer;
use ottla_harness::wire::{Connection, TIMEOUT, Topic, check, request};

use super::{Durability, INGEST, PRODUCE};
use crate::callers::{Caller, Callers};
use crate::figure::Sample;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};
use crate::topic::{FETCH, LedTopic};

const PRODUCERS: usize = 32;
/// Of one transaction.
const PARTITIONS: usize = 4;
/// For each of its partitions.
const RECORDS: usize = 3;
const TRANSACTIONAL: [u8; 2] = [0, 0x10];
const END_TXN: i16 = 5;
/// The markers of the last transaction are still being written.
const BUSY: i16 = ResponseError::ConcurrentTransactions.code();
const BACKOFF: Duration = Duration::from_millis(1);

pub(super) fn measure(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    let mut connection = Connection::open(testbed.address())?;
    connection.txn_producer("first", 60_000)?;
    testbed.change_durability("__transaction_state", Durability::Shipped, Durability::Unsynced)?;
    plan.repeat(|run| {
        // The topic stays: the coordinator's log grows, so no size shows that it has gone.
        let led = testbed.create_topic(&INGEST)?;
        let start = |_| connection.txn_producer(&testbed.new_name(), 60_000);
        let producers = (0..PRODUCERS).map(start).collect::<Result<Vec<_>>>()?;
        let mut callers = Callers::connect(testbed.address(), PRODUCERS)?;
        let sample = timed(testbed.nodes(), || {
            let end = Instant::now() + run.time;
            let commits = callers.each(async |caller| {
                commit_until(end, producers[caller.index].clone(), caller, &led.topic).await
            })?;
            Ok(Sample { count: commits.into_iter().sum(), ..Sample::default() })
        })?;
        led.acknowledge(sample.count * (PARTITIONS * RECORDS) as u64);
        check_committed(&mut connection, &led).map(|()| sample)
    })
}

async fn commit_until(
    end: Instant,
    mut producer: TxnProducer,
    caller: &mut Caller,
    topic: &Topic,
) -> Result<u64> {
    let records = [(batch::now_ms(), [b'x'; INGEST.value_bytes]); RECORDS];
    let batch = Batch::new(Compression::None, records).set(batch::ATTRIBUTES, TRANSACTIONAL);
    let own = (caller.index as i32..).take(PARTITIONS).map(|index| index % topic.partitions);
    let mut commits = 0;
    while Instant::now() < end {
        // Each transaction has an epoch of its own, so its sequences start at 0.
        let batch = bytes::Bytes::from(batch.clone().by(producer.id, producer.epoch, 0));
        let mut unwritten = Vec::from_iter(own.clone());
        loop {
            let batches = unwritten.iter().map(|&index| (index, Some(batch.clone())));
            let produce = request::produce_to(topic, batches)
                .with_transactional_id(Some(producer.name.clone()));
            let topics = caller.call(PRODUCE, &produce).await?.responses;
            let partitions = topics.iter().flat_map(|topic| &topic.partition_responses);
            for written in partitions.filter(|it| it.error_code != BUSY) {
                check(written.error_code)?;
                unwritten.retain(|&index| index != written.index);
            }
            if unwritten.is_empty() {
                break;
            }
            back_off(end).await?;
        }
        let ended = loop {
            match caller.call(END_TXN, &producer.end(true)).await? {
                busy if busy.error_code == BUSY => back_off(end).await?,
                ended => break ended,
            }
        };
        check(ended.error_code)?;
        (producer.id, producer.epoch) = (ended.producer_id.0, ended.producer_epoch);
        commits += 1;
    }
    Ok(commits)
}

async fn back_off(end: Instant) -> Result<()> {
    ensure!(end.elapsed() < TIMEOUT, "a transaction never finished");
    tokio::time::sleep(BACKOFF).await;
    Ok(())
}

/// Waits until no transaction is open, and reads the records back.
fn check_committed(connection: &mut Connection, led: &LedTopic) -> Result<()> {
    let starts = (0..led.topic.partitions).map(|index| request::position(index, 0));
    let read_committed = request::fetch_from(&led.topic, starts).with_isolation_level(1);
    wait_for("the last markers", TIMEOUT, || {
        let topics = connection.call(FETCH, &read_committed)?.responses;
        let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let aborted = partitions.clone().flat_map(|it| it.aborted_transactions.iter().flatten());
        ensure!(aborted.count() == 0, "a transaction that was committed shows as aborted");
        Ok(partitions.all(|it| it.last_stable_offset == it.high_watermark).then_some(()))
    })?;
    led.read_back()
}
