//! The traffic of each row, on a topic that is ready for it. Every reply is checked.

use std::net::SocketAddr;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::Request;
use ottla_client::Client;
use ottla_client::admin::Admin;
use ottla_harness::wire::batch::{self, Batch, now_ms};
use ottla_harness::wire::{Connection, Topic, check, request};
use ottla_harness::{Broker, wait_for};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::load::{self, CONNECTIONS, Limit, Pipeline};
use crate::rows::{BACKLOG, Durability, SMALL, Sample, Writes};

// What Kafka's newest client sends.
pub(crate) const PRODUCE: i16 = 13;
pub(crate) const FETCH: i16 = 18;

pub(crate) const CREATION: Duration = Duration::from_secs(300);

/// A batch of 100 B records that look like log lines, and compress like them.
pub(crate) fn batch_for(writes: &Writes) -> Bytes {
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
    if writes.has_keys {
        let pairs = Vec::from_iter(records.zip(0..).map(|((_, line), n)| format!("{n}={line}")));
        let pairs = Vec::from_iter(pairs.iter().map(String::as_str));
        return Batch::keyed(writes.compression, now, &pairs).into();
    }
    Batch::new(writes.compression, records).into()
}

/// Runs `work`, and fills in how long it took and what it cost the `nodes` together.
pub(crate) fn timed(nodes: &[Broker], work: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    let processes = nodes.iter().map(Broker::process).collect::<Result<Vec<_>>>()?;
    let cpu_time = || processes.iter().map(|process| process.cpu_time()).sum::<Option<Duration>>();
    let (cpu, start) = (cpu_time(), Instant::now());
    let sample = work()?;
    let seconds = start.elapsed().as_secs_f64();
    let used = cpu_time().zip(cpu).map(|(after, before)| (after - before).as_secs_f64());
    Ok(Sample { seconds, broker_cpu_seconds: used, ..sample })
}

fn open_pipelines<R: Request>(
    address: SocketAddr,
    version: i16,
    cycle: impl Fn(i32) -> Vec<R>,
) -> Result<[Pipeline; CONNECTIONS]> {
    let pipelines =
        (0..CONNECTIONS as i32).map(|pipeline| Pipeline::open(address, version, &cycle(pipeline)));
    pipelines.collect::<Result<Vec<_>>>()?.try_into().map_err(|_| anyhow!("a pipeline is missing"))
}

pub(crate) fn check_acknowledged(response: &ProduceResponse, partitions: i32) -> Result<()> {
    let mut acknowledged = 0;
    for partition in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
        check(partition.error_code)?;
        acknowledged += 1;
    }
    ensure!(acknowledged == partitions, "{acknowledged} of {partitions} batches were acknowledged");
    Ok(())
}

/// The records of each partition of a fetch that must have succeeded.
pub(crate) fn fetched(response: FetchResponse) -> Result<Vec<Bytes>> {
    check(response.error_code)?;
    let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
    partitions.map(|p| check(p.error_code).and(p.records.context("null records"))).collect()
}

/// Writes for `time` or up to the byte limit. Also returns how many records were acknowledged.
pub(crate) fn write(
    broker: &Broker,
    topic: &Topic,
    writes: &Writes,
    time: Duration,
) -> Result<(Sample, usize)> {
    write_to(slice::from_ref(broker), broker.address(), topic, writes, time)
}

pub(crate) fn write_to(
    nodes: &[Broker],
    address: SocketAddr,
    topic: &Topic,
    writes: &Writes,
    time: Duration,
) -> Result<(Sample, usize)> {
    let (batch, width) = (batch_for(writes), writes.partitions_per_request);
    let acks = if writes.durability == Durability::Unsynced && width == 1 { 1 } else { -1 };
    // Each connection visits every partition in turn, starting from a different one.
    let mut pipelines = open_pipelines(address, PRODUCE, |pipeline| {
        let steps = ((writes.partitions + width - 1) / width).max(16);
        let request = |step: i32| {
            let first = (pipeline * steps / CONNECTIONS as i32 + step) * width;
            let partitions = (first..first + width).map(|n| n % writes.partitions);
            request::produce_to(topic, partitions.map(|n| (n, Some(batch.clone())))).with_acks(acks)
        };
        (0..steps).map(request).collect()
    })?;
    let request_bytes = batch.len() * width as usize;
    let limit = Limit { requests: writes.max_bytes / request_bytes, time };
    let sample = timed(nodes, || {
        let checked = |_, response| check_acknowledged(&response, width);
        let requests = load::drive::<ProduceRequest, _>(&mut pipelines, limit, checked)? as u64;
        Ok(Sample { requests, bytes: requests * request_bytes as u64, ..Sample::default() })
    })?;
    let records = sample.requests as usize * width as usize * writes.records_per_batch;
    Ok((sample, records))
}

/// Reads the whole topic, which must hold `acknowledged` records.
pub(crate) fn read_back(broker: &Broker, topic: &Topic, acknowledged: usize) -> Result<()> {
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
pub(crate) fn read_partition(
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
pub(crate) fn catch_up(broker: &Broker, topic: &Topic, time: Duration) -> Result<Sample> {
    let ends = Connection::open(broker.address())?.end_offsets(topic)?;
    let end = ends.into_iter().min().context("the topic has no partitions")?;
    catch_up_to(slice::from_ref(broker), broker.address(), topic, end, time)
}

pub(crate) fn catch_up_to(
    nodes: &[Broker],
    address: SocketAddr,
    topic: &Topic,
    end: i64,
    time: Duration,
) -> Result<Sample> {
    let batch_bytes = batch_for(&BACKLOG).len();
    let batches_per_read = (1 << 20) / batch_bytes;
    // All batches are alike, so each read's offset is known without waiting for the one before.
    let stride = (batches_per_read * BACKLOG.records_per_batch) as i64;
    let steps = end / stride;
    let width = BACKLOG.partitions / CONNECTIONS as i32;
    let mut pipelines = open_pipelines(address, FETCH, |pipeline| {
        let request = |step| {
            let partitions = pipeline * width..(pipeline + 1) * width;
            request::fetch_from(topic, partitions.map(|n| request::position(n, step * stride)))
        };
        (0..steps).map(request).collect()
    })?;
    timed(nodes, || {
        let limit = Limit { requests: usize::MAX, time };
        let requests = load::drive::<FetchRequest, _>(&mut pipelines, limit, |step, response| {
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

/// Times `kill -9`, a new process, and the acknowledgement of one more record.
pub(crate) fn restart(broker: &mut Broker, topic: &Topic) -> Result<Sample> {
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

/// Makes a change through Ottla's client, which may take as long as creating 10,000 partitions.
pub(crate) fn administer(
    broker: &Broker,
    change: impl AsyncFnOnce(Admin) -> ottla_client::Result<()>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async {
        let client = Client::connect(broker.address().to_string()).await?;
        change(client.admin().timeout(CREATION)).await
    })?)
}
