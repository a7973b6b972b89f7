//! The time from a producer to a consumer whose fetch is parked.

use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use ottla_harness::Broker;
use ottla_harness::wire::{self, Connection, batch, check, request};

use super::writes::check_acknowledged;
use super::{Durability, PRODUCE, SMALL, Writes, batch_for};
use crate::figure::Sample;
use crate::load;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};
use crate::topic::{FETCH, LedTopic, fetched};

pub(super) fn measure(
    testbed: &mut Testbed,
    durability: Durability,
    plan: Plan,
) -> Result<Vec<Sample>> {
    testbed.on_topic(&Writes { partitions: 1, durability, ..SMALL }, |testbed, led| {
        let delivery = || Delivery::at(led, durability);
        // Back to back for the most repetitions, and then paced, so that every fetch parks.
        let plan = Plan { warm_up: plan.warm_up / 2, ..plan };
        delivery()?.every(Duration::ZERO).run(testbed.nodes(), plan.warm_up)?;
        let samples = plan.repeat(|run| delivery()?.run(testbed.nodes(), run.time))?;
        led.read_back().map(|()| samples)
    })
}

/// A producer and a consumer of partition 0.
pub(crate) struct Delivery<'a> {
    led: &'a LedTopic,
    durability: Durability,
    producer: Connection,
    consumer: Connection,
    first_offset: i64,
    /// The consumer's fetch session, if it has one.
    session: Option<i32>,
    interval: Duration,
}

impl<'a> Delivery<'a> {
    /// From the end of the log, a record each millisecond.
    pub(crate) fn at(led: &'a LedTopic, durability: Durability) -> Result<Self> {
        Self::from_offset(led, durability, led.end_offsets()?[0])
    }

    pub(crate) fn from_offset(
        led: &'a LedTopic,
        durability: Durability,
        first_offset: i64,
    ) -> Result<Self> {
        let producer = Connection::over(load::connect(led.leaders[0])?)?;
        let consumer = Connection::over(load::connect(led.leaders[0])?)?;
        let interval = Duration::from_millis(1);
        Ok(Self { led, durability, producer, consumer, first_offset, session: None, interval })
    }

    pub(crate) fn every(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Has the consumer follow all other partitions too, in a fetch session.
    pub(crate) fn following_all(mut self) -> Result<Self> {
        let ends = (0..).zip(self.led.end_offsets()?);
        let all =
            request::fetch_from(&self.led.topic, ends.map(|(n, end)| request::position(n, end)));
        let opened = self.consumer.call(FETCH, &all.with_session_epoch(0))?;
        check(opened.error_code)?;
        ensure!(opened.session_id != 0, "the broker opened no fetch session");
        Ok(Self { session: Some(opened.session_id), ..self })
    }

    /// Latency counts from when a record was due, so a stall is charged to every record it delays.
    pub(crate) fn run(mut self, nodes: &[Broker], time: Duration) -> Result<Sample> {
        let batch = batch_for(&SMALL);
        let acks = self.durability.acks(nodes);
        let produce = request::produce(&self.led.topic, batch.clone()).with_acks(acks);
        let produce = wire::frame(PRODUCE, 0, &produce)?;
        let mut latencies = Histogram::<u64>::new(3)?;
        timed(nodes, || {
            let start = Instant::now() + Duration::from_millis(10);
            let mut sent = 0;
            while start.elapsed() < time {
                let latency = self.deliver(&produce, sent, start + self.interval * sent)?;
                latencies.record(latency.as_nanos().try_into()?)?;
                sent += 1;
            }
            self.led.acknowledge(sent.into());
            let micros = |quantile| Some(latencies.value_at_quantile(quantile) as f64 / 1e3);
            Ok(Sample {
                count: sent.into(),
                bytes: u64::from(sent) * batch.len() as u64,
                p50_micros: micros(0.5),
                p90_micros: micros(0.9),
                p99_micros: micros(0.99),
                p999_micros: micros(0.999),
                ..Sample::default()
            })
        })
    }

    fn deliver(&mut self, produce: &[u8], number: u32, due: Instant) -> Result<Duration> {
        let offset = self.first_offset + i64::from(number);
        let mut fetch = request::fetch(&self.led.topic, offset).with_max_wait_ms(10_000);
        if let Some(session) = self.session {
            fetch = fetch.with_session_id(session).with_session_epoch(number as i32 + 1);
        }
        self.consumer.send(FETCH, &fetch)?;
        pause_until(due);
        self.producer.write(produce)?;
        let delivery = self.consumer.receive::<FetchRequest>(FETCH)?;
        let latency = due.elapsed();

        let records = fetched(delivery.context("the broker closed the consumer")?)?;
        let offsets = records.iter().flat_map(|r| batch::split(r)).map(|b| b.base_offset());
        ensure!(offsets.eq([offset]), "record {number} was not delivered");
        let acknowledgement = self.producer.receive::<ProduceRequest>(PRODUCE)?;
        check_acknowledged(&acknowledgement.context("the broker closed the producer")?, 1)?;
        Ok(latency)
    }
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
