//! The traffic of each row, on a topic that is ready for it. Every reply is checked.

use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{hint, slice, thread};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use hdrhistogram::Histogram;
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::Request;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::load::{self, CONNECTIONS, Lane, Limit};
use super::rows::{BACKLOG, Durability, SMALL, Sample, Writes};
use crate::peers::{Broker, wait_for};
use crate::wire::batch::{self, Batch, now_ms};
use crate::wire::{self, Connection, Topic, check, request};

// What Kafka's newest client sends.
pub(super) const PRODUCE: i16 = 13;
const FETCH: i16 = 18;

/// A batch of 100 B records that look like log lines, and compress like them.
pub(super) fn batch_for(writes: &Writes) -> Bytes {
    let mut random = StdRng::seed_from_u64(0);
    let now = now_ms();
    let records = (0..writes.records_per_batch).map(|_| {
        let (user, item): (u32, u64) = (random.random_range(0..1_000_000), random.random());
        let action = ["view", "click", "order", "leave"][random.random_range(0..4)];
        let took = random.random_range(0..5000);
        let line =
            format!(r#"{{"user":{user},"action":"{action}","item":"{item:x}","ms":{took}}}"#);
        (now, format!("{line:100}"))
    });
    Batch::new(writes.compression, records).into()
}

/// Runs `work`, and fills in how long it took and what it cost the `nodes` together.
pub(super) fn timed(nodes: &[Broker], work: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    let processes = nodes.iter().map(Broker::process).collect::<Result<Vec<_>>>()?;
    let cpu_time = || processes.iter().map(|process| process.cpu_time()).sum::<Option<Duration>>();
    let (cpu, start) = (cpu_time(), Instant::now());
    let sample = work()?;
    let seconds = start.elapsed().as_secs_f64();
    let used = cpu_time().zip(cpu).map(|(after, before)| (after - before).as_secs_f64());
    Ok(Sample { seconds, broker_cpu_seconds: used, ..sample })
}

fn open_lanes<R: Request>(
    address: SocketAddr,
    version: i16,
    cycle: impl Fn(i32) -> Vec<R>,
) -> Result<[Lane; CONNECTIONS]> {
    let lanes = (0..CONNECTIONS as i32).map(|lane| Lane::open(address, version, &cycle(lane)));
    lanes.collect::<Result<Vec<_>>>()?.try_into().map_err(|_| anyhow!("a lane is missing"))
}

pub(super) fn check_acknowledged(response: &ProduceResponse, partitions: i32) -> Result<()> {
    let mut acknowledged = 0;
    for partition in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
        check(partition.error_code)?;
        acknowledged += 1;
    }
    ensure!(acknowledged == partitions, "{acknowledged} of {partitions} batches were acknowledged");
    Ok(())
}

/// The records of each partition of a fetch that must have succeeded.
fn fetched(response: FetchResponse) -> Result<Vec<Bytes>> {
    check(response.error_code)?;
    let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
    partitions.map(|p| check(p.error_code).and(p.records.context("null records"))).collect()
}

/// Writes for `time` or up to the byte limit. Also returns how many records were acknowledged.
pub(super) fn write(
    broker: &Broker,
    topic: &Topic,
    writes: &Writes,
    time: Duration,
) -> Result<(Sample, usize)> {
    let (batch, width) = (batch_for(writes), writes.partitions_per_request);
    let acks = if writes.durability == Durability::Unsynced { 1 } else { -1 };
    // Each connection visits every partition in turn, starting from a different one.
    let mut lanes = open_lanes(broker.address(), PRODUCE, |lane| {
        let steps = ((writes.partitions + width - 1) / width).max(16);
        let request = |step: i32| {
            let first = (lane * steps / CONNECTIONS as i32 + step) * width;
            let partitions = (first..first + width).map(|n| n % writes.partitions);
            request::produce_to(topic, partitions.map(|n| (n, Some(batch.clone())))).with_acks(acks)
        };
        (0..steps).map(request).collect()
    })?;
    let request_bytes = batch.len() * width as usize;
    let limit = Limit { requests: writes.max_bytes / request_bytes, time };
    let sample = timed(slice::from_ref(broker), || {
        let checked = |_, response| check_acknowledged(&response, width);
        let requests = load::drive::<ProduceRequest, _>(&mut lanes, limit, checked)? as u64;
        Ok(Sample { requests, bytes: requests * request_bytes as u64, ..Sample::default() })
    })?;
    let records = sample.requests as usize * width as usize * writes.records_per_batch;
    Ok((sample, records))
}

/// Reads the whole topic, which must hold `acknowledged` records.
pub(super) fn read_back(broker: &Broker, topic: &Topic, acknowledged: usize) -> Result<()> {
    let mut connection = Connection::open(broker.address())?;
    let mut total = 0;
    for (partition, end) in (0..).zip(connection.end_offsets(topic)?) {
        total += read_partition(&mut connection, topic, partition, end)?;
    }
    ensure!(
        total == acknowledged,
        "{acknowledged} records were acknowledged but {total} read back"
    );
    Ok(())
}

/// Reads up to `end`, checking each batch's CRC and offsets, and counts the records.
pub(super) fn read_partition(
    connection: &mut Connection,
    topic: &Topic,
    partition: i32,
    end: i64,
) -> Result<usize> {
    let mut next = 0;
    while next < end {
        let fetch = request::fetch_from(topic, [request::position(partition, next)]);
        // A synced topic may show its last records a moment after it acknowledged them.
        let records = fetched(connection.call(FETCH, &fetch.with_max_wait_ms(5000))?)?;
        let before = next;
        for stored in records.iter().flat_map(|records| batch::split(records)) {
            let crc = crc32c::crc32c(&stored.0[batch::ATTRIBUTES..]).to_be_bytes();
            let intact = stored.base_offset() == next && crc == stored.field(batch::CRC);
            ensure!(intact, "partition {partition} is damaged at offset {next}");
            next = stored.end_offset();
        }
        ensure!(next > before, "partition {partition} has nothing at {next}, below its end");
    }
    Ok(next as usize)
}

/// Reads a [`BACKLOG`] again and again for `time`: 1 MiB from each of four partitions per request.
pub(super) fn catch_up(broker: &Broker, topic: &Topic, time: Duration) -> Result<Sample> {
    let batch_bytes = batch_for(&BACKLOG).len();
    let batches_per_read = (1 << 20) / batch_bytes;
    // All batches are alike, so each read's offset is known without waiting for the one before.
    let stride = (batches_per_read * BACKLOG.records_per_batch) as i64;
    let ends = Connection::open(broker.address())?.end_offsets(topic)?;
    let steps = ends.into_iter().min().context("the topic has no partitions")? / stride;
    let width = BACKLOG.partitions / CONNECTIONS as i32;
    let mut lanes = open_lanes(broker.address(), FETCH, |lane| {
        let request = |step| {
            let partitions = lane * width..(lane + 1) * width;
            request::fetch_from(topic, partitions.map(|n| request::position(n, step * stride)))
        };
        (0..steps).map(request).collect()
    })?;
    timed(slice::from_ref(broker), || {
        let limit = Limit { requests: usize::MAX, time };
        let requests = load::drive::<FetchRequest, _>(&mut lanes, limit, |step, response| {
            let wanted = (step as i64 * stride..).step_by(BACKLOG.records_per_batch);
            let wanted = wanted.take(batches_per_read);
            let whole = |records: &&Bytes| {
                batch::split(records).map(|b| b.base_offset()).eq(wanted.clone())
            };
            let complete = fetched(response)?.iter().filter(whole).count();
            ensure!(complete == width as usize, "a fetch did not return the batches asked for");
            Ok(())
        })? as u64;
        let bytes = requests * width as u64 * (batches_per_read * batch_bytes) as u64;
        Ok(Sample { requests, bytes, ..Sample::default() })
    })
}

/// Sends a record every `interval` for `time` to the `leader` of a partition on which a fetch is
/// parked. A lone node is asked for acks=1, and a cluster for acks=all.
///
/// Latency counts from when a record was due, so a stall is charged to every record it delays.
pub(super) fn deliver(
    nodes: &[Broker],
    leader: SocketAddr,
    topic: &Topic,
    interval: Duration,
    time: Duration,
) -> Result<Sample> {
    let batch = batch_for(&SMALL);
    let acks = if nodes.len() == 1 { 1 } else { -1 };
    let produce = wire::frame(PRODUCE, 0, &request::produce(topic, batch.clone()).with_acks(acks))?;
    let first = Connection::open(leader)?.end_offsets(topic)?[0];
    let fetch = |offset| request::fetch(topic, offset).with_max_wait_ms(10_000);
    let mut producer = Connection::over(load::connect(leader)?)?;
    let mut consumer = Connection::over(load::connect(leader)?)?;
    let mut latencies = Histogram::<u64>::new(3)?;
    timed(nodes, || {
        let start = Instant::now() + Duration::from_millis(10);
        let mut sent = 0;
        while start.elapsed() < time {
            let offset = first + i64::from(sent);
            consumer.send(FETCH, &fetch(offset))?;
            let due = start + interval * sent;
            pause_until(due);
            producer.write(&produce)?;
            let delivery = consumer.receive::<FetchRequest>(FETCH)?;
            latencies.record(due.elapsed().as_nanos().try_into()?)?;

            let records = fetched(delivery.context("the broker closed the consumer")?)?;
            let offsets = records.iter().flat_map(|r| batch::split(r)).map(|b| b.base_offset());
            ensure!(offsets.eq([offset]), "record {sent} was not delivered");
            let acknowledgement = producer.receive::<ProduceRequest>(PRODUCE)?;
            check_acknowledged(&acknowledgement.context("the broker closed the producer")?, 1)?;
            sent += 1;
        }
        let micros = |quantile| Some(latencies.value_at_quantile(quantile) as f64 / 1e3);
        Ok(Sample {
            requests: sent.into(),
            bytes: u64::from(sent) * batch.len() as u64,
            p50_micros: micros(0.5),
            p99_micros: micros(0.99),
            p90_micros: micros(0.9),
            p999_micros: micros(0.999),
            ..Sample::default()
        })
    })
}

/// Sleeps for most of the wait and spins for the rest: a sleep alone overshoots by about as much
/// as the latencies being measured.
fn pause_until(due: Instant) {
    const SPIN: Duration = Duration::from_micros(300);
    thread::sleep(due.saturating_duration_since(Instant::now() + SPIN));
    while Instant::now() < due {
        hint::spin_loop();
    }
}

/// Times `kill -9`, a new process, and the acknowledgement of one more record.
pub(super) fn restart(broker: &mut Broker, topic: &Topic) -> Result<Sample> {
    let produce = request::produce(topic, batch_for(&SMALL)).with_acks(1);
    let start = Instant::now();
    broker.kill()?;
    broker.launch()?;
    wait_for("an acknowledgement", Duration::from_secs(180), || {
        broker.check_alive()?;
        // Until the partition is back, the broker refuses the connection or the write.
        let written = Connection::open(broker.address())
            .and_then(|mut connection| connection.call(PRODUCE, &produce))
            .and_then(|response| check_acknowledged(&response, 1));
        Ok(written.ok())
    })?;
    Ok(Sample { seconds: start.elapsed().as_secs_f64(), requests: 1, ..Sample::default() })
}
