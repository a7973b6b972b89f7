//! Producer ids, epochs and sequence numbers.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use ottla_harness::wait_for;
use ottla_harness::wire::{TIMEOUT, Topic, request};

use crate::compare::Expected;
use crate::run::Run;

const OUT_OF_ORDER: &str = "OUT_OF_ORDER_SEQUENCE_NUMBER base=-1";

/// Gets a producer id. Kafka refuses until its controller has granted it a block of them.
pub(super) fn new_producer(run: &Run) -> Result<i64> {
    wait_for("a producer id", TIMEOUT, || {
        let response = run.call(4, &request::init_producer_id())?;
        Ok((response.error_code == 0).then_some(response.producer_id.0))
    })
}

fn repeat_of(offset: i32) -> Expected {
    let why = "Kafka reports an append time for a repeat even on a topic that keeps none";
    let words = format!("ok base={offset} start=0");
    Expected::different(&words, &words, why)
}

/// One producer id writing to one partition.
struct Producer {
    topic: Topic,
    id: i64,
}

impl Producer {
    fn on_new_topic(run: &mut Run) -> Result<Self> {
        Ok(Self { topic: run.topic("t", 1, &[])?, id: new_producer(run)? })
    }

    /// Writes two records.
    fn write(
        &self,
        run: &mut Run,
        label: &str,
        (epoch, sequence): (i16, i32),
        expected: impl Into<Expected>,
    ) -> Result<()> {
        let batch = run.batch(&["a", "b"]).by(self.id, epoch, sequence);
        let label = format!("{label}: epoch {epoch}, sequence {sequence}");
        run.ask(&label, 9, &request::produce(&self.topic, batch), expected)
    }
}

pub(crate) fn sequences(run: &mut Run) -> Result<()> {
    let producer = Producer::on_new_topic(run)?;
    producer.write(run, "first", (0, 0), "ok base=0")?;
    producer.write(run, "a repeat", (0, 0), repeat_of(0))?;
    producer.write(run, "a gap", (0, 3), OUT_OF_ORDER)?;
    producer.write(run, "an overlap", (0, 1), OUT_OF_ORDER)?;
    for sequence in [2, 4, 6, 8, 10] {
        producer.write(run, "next", (0, sequence), format!("ok base={sequence}"))?;
    }
    producer.write(run, "a repeat from five back", (0, 2), repeat_of(2))?;
    producer.write(run, "a repeat from six back", (0, 0), OUT_OF_ORDER)?;
    run.see_ends("each was written once", &producer.topic, &[12])?;

    let wrapping = Producer { id: new_producer(run)?, ..producer };
    wrapping.write(run, "across the largest sequence", (0, i32::MAX), "ok base=12")?;
    wrapping.write(run, "after the wrap", (0, 1), "ok base=14")?;
    let stored = "producer=some producer_epoch=0 sequence=1";
    run.ask("as stored", 12, &request::fetch(&wrapping.topic, 14), stored)
}

pub(crate) fn epochs(run: &mut Run) -> Result<()> {
    let producer = Producer::on_new_topic(run)?;
    producer.write(run, "first", (0, 0), "ok base=0")?;
    producer.write(run, "a bump that keeps counting", (1, 2), OUT_OF_ORDER)?;
    producer.write(run, "a bump that starts over", (1, 0), "ok base=2")?;
    producer.write(run, "the old epoch", (0, 2), "INVALID_PRODUCER_EPOCH base=-1")?;
    producer.write(run, "a repeat from the old epoch", (0, 0), "INVALID_PRODUCER_EPOCH base=-1")?;
    producer.write(run, "a leap", (7, 0), "ok base=4")?;
    run.see_ends("three were written", &producer.topic, &[6])
}

pub(crate) fn unknown_producers(run: &mut Run) -> Result<()> {
    let producer = Producer::on_new_topic(run)?;
    producer.write(run, "mid-sequence on a log that never held a record", (0, 2), "ok base=0")?;
    let used = run.topic("used", 1, &[])?;
    run.append(&used, 0, run.batch(&["x"]))?;
    let producer = Producer { topic: used, ..producer };
    producer.write(run, "mid-sequence on any other log", (3, 40), "ok base=1")?;
    let invented = Producer { id: 1 << 40, ..producer };
    invented.write(run, "an id that was never issued", (0, 0), "ok base=3")
}

pub(crate) fn init_producer_id(run: &mut Run) -> Result<()> {
    let first = new_producer(run)?;
    run.see("ids differ", new_producer(run)? != first, "true");
    let fresh = request::init_producer_id;
    let again = |id: i64, epoch| fresh().with_producer_id(id.into()).with_producer_epoch(epoch);
    run.ask("with an id and epoch", 4, &again(first, 0), "ok id=some epoch=0")?;
    run.see("gives a new id", run.call(4, &again(first, 0))?.producer_id.0 != first, "true");
    run.ask("an id without an epoch", 4, &again(first, -1), "INVALID_REQUEST id=-1 epoch=-1")?;
    run.ask("an epoch without an id", 4, &again(-1, 0), "INVALID_REQUEST id=-1 epoch=-1")?;
    run.ask("a negative timeout", 4, &fresh().with_transaction_timeout_ms(-1), "ok epoch=0")?;
    let unnamed = fresh().with_transactional_id(Some(request::text("").into()));
    run.ask("an empty transactional id", 4, &unnamed, "INVALID_REQUEST id=-1")
}

pub(crate) fn retry_is_recognised_after_a_crash(run: &mut Run) -> Result<()> {
    let producer = Producer::on_new_topic(run)?;
    for sequence in [0, 2, 4, 6, 8] {
        producer.write(run, "first", (0, sequence), format!("ok base={sequence}"))?;
    }
    for sequence in [0, 2, 4, 6, 8] {
        producer.write(run, "again", (0, sequence), repeat_of(sequence))?;
    }
    run.crash_broker()?;
    run.await_topic("t")?;
    for sequence in [0, 2, 4, 6] {
        let why = "after a crash Kafka remembers one batch per producer, not five";
        let expected = Expected::different(OUT_OF_ORDER, &format!("ok base={sequence}"), why);
        producer.write(run, "after kill -9", (0, sequence), expected)?;
    }
    producer.write(run, "after kill -9", (0, 8), repeat_of(8))?;
    run.see("a later id is new", new_producer(run)? > producer.id, "true");
    run.see_ends("five batches are in the log", &producer.topic, &[10])
}

pub(crate) fn expired_state_is_not_an_error(run: &mut Run) -> Result<()> {
    let producer = Producer::on_new_topic(run)?;
    producer.write(run, "first", (0, 0), "ok base=0")?;
    thread::sleep(Duration::from_secs(5));
    producer.write(run, "five seconds later", (0, 2), "ok base=2")
}
