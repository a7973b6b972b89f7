//! librdkafka's side of the client benchmark. `bench::clients::libraries` defines the commands.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    for line in io::stdin().lines() {
        match Vec::from_iter(line?.split(' '))[..] {
            ["version"] => println!("{}", rdkafka::util::get_rdkafka_version().1),
            ["produce", address, ca, topic, count, values, key_bytes, codec] => {
                let mut config = config(address, ca);
                config.set("compression.type", codec);
                let values = fs::read_to_string(values)?;
                let values = Vec::from_iter(values.lines());
                let values = values.iter().copied().cycle().take(count.parse()?);
                produce(&config, topic, values, key_bytes.parse()?)?;
            }
            ["consume", address, ca, topic, count, partitions] => {
                let config = config(address, ca);
                println!("{}", consume(&config, topic, count.parse()?, partitions.parse()?)?);
            }
            _ => bail!("unknown command"),
        }
        println!(".");
    }
    Ok(())
}

fn config(address: &str, ca: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address);
    if ca != "-" {
        config.set("security.protocol", "ssl").set("ssl.ca.location", ca);
    }
    config
}

#[derive(Default)]
struct Failures(AtomicUsize);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_err().into(), Ordering::Relaxed);
    }
}

fn produce<'a>(
    config: &ClientConfig,
    topic: &str,
    values: impl Iterator<Item = &'a str>,
    key_bytes: usize,
) -> Result<()> {
    let producer: BaseProducer<_> = (config.clone())
        .set("enable.idempotence", "true")
        .set("batch.size", "131072")
        .set("linger.ms", "5")
        .set("delivery.report.only.error", "true")
        .create_with_context(Failures::default())?;
    for value in values {
        let mut record = BaseRecord::to(topic).payload(value);
        record.key = (key_bytes > 0).then(|| &value[..key_bytes]);
        while let Err((error, refused)) = producer.send(record) {
            ensure!(error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), error);
            record = refused;
            // A poll with a timeout would spin for its last millisecond.
            thread::sleep(Duration::from_millis(1));
            producer.poll(Duration::ZERO);
        }
    }
    producer.flush(TIMEOUT)?;
    let failures = producer.context().0.load(Ordering::Relaxed);
    ensure!(failures == 0, "{failures} records were not delivered");
    Ok(())
}

fn consume(config: &ClientConfig, topic: &str, count: usize, partitions: i32) -> Result<usize> {
    let consumer: BaseConsumer = (config.clone())
        // It insists on a group, even to read partitions of its own choosing.
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        // By default it rests for a second whenever its queue is full.
        .set("fetch.queue.backoff.ms", "10")
        .create()?;
    let mut assignment = TopicPartitionList::new();
    for partition in 0..partitions {
        assignment.add_partition_offset(topic, partition, Offset::Beginning)?;
    }
    consumer.assign(&assignment)?;
    let mut bytes = 0;
    for _ in 0..count {
        let message = consumer.poll(TIMEOUT).context("no record came")??;
        bytes += message.payload().map_or(0, <[u8]>::len);
    }
    Ok(bytes)
}
