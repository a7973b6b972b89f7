//! Runs commands from stdin on Ottla's client. `drivers` defines them; this driver has
//! `write`, `login`, `join`, `leave` and those about transactions.

mod transactions;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ottla_client::{Client, ConsumerBuilder, ErrorKind, Event, Record, TopicPartition};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

pub(crate) fn run(address: &str) -> Result<ExitCode> {
    let (runtime, mut members) = (Runtime::new()?, BTreeMap::new());
    let mut lines = io::stdin().lines();
    while let Some(line) = lines.next().transpose()? {
        let mut client = Client::builder(address);
        match Vec::from_iter(line.split_whitespace())[..] {
            ["write", topic, ref settings @ ..] => {
                let records = lines.by_ref().take_while(|line| !matches!(line.as_deref(), Ok(".")));
                let client = runtime.block_on(client.connect())?;
                runtime.block_on(write(&client, topic, settings, records))?;
            }
            ["login", topic, address, ref settings @ ..] => {
                let client = pairs(settings)?
                    .iter()
                    .fold(Client::builder(address), |c, (key, value)| c.set(key, value));
                let write = async {
                    let producer = client.connect().await?.producer().build().await?;
                    producer.send(Record::new(topic).value("x")).await
                };
                match runtime.block_on(write) {
                    Err(error) if error.kind() == ErrorKind::Authentication => println!("refused"),
                    outcome => outcome.map(|_| println!("written"))?,
                }
            }
            ["join", group, name, history, topic, ref settings @ ..] => {
                let mut settings = pairs(settings)?;
                // Neither is an option of a consumer here.
                settings.remove("group.id");
                if let Some(id) = settings.remove("client.id") {
                    client = client.client_id(id);
                }
                let consumer = runtime.block_on(client.connect())?.consumer(group).topics([topic]);
                let consumer = settings.iter().fold(consumer, |c, (key, value)| c.set(key, value));
                let history = File::options().append(true).open(history)?;
                let (stay, leaving) = oneshot::channel();
                let task =
                    runtime.spawn(Member { name: name.into(), history }.run(consumer, leaving));
                members.insert(format!("{group} {name}"), (stay, task));
            }
            ["leave", group, name] => {
                let (stay, task) =
                    members.remove(&format!("{group} {name}")).context("no such member")?;
                drop(stay);
                runtime.block_on(task)??;
            }
            ["transact", id, topic, ref steps @ ..] => {
                let client = runtime.block_on(client.connect())?;
                runtime.block_on(transactions::transact(&client, id, topic, steps, &mut lines))?;
            }
            ["copy", group, input, output, count] => {
                let client = runtime.block_on(client.connect())?;
                runtime.block_on(transactions::copy(
                    &client,
                    group,
                    input,
                    output,
                    count.parse()?,
                ))?;
            }
            ["visible", topic] => {
                let client = runtime.block_on(client.connect())?;
                runtime.block_on(transactions::visible(&client, topic))?;
            }
            _ => bail!("unknown command {line:?}"),
        }
        println!(".");
    }
    Ok(ExitCode::SUCCESS)
}

async fn write(
    client: &Client,
    topic: &str,
    settings: &[&str],
    lines: impl Iterator<Item = io::Result<String>>,
) -> Result<()> {
    let producer =
        pairs(settings)?.iter().fold(client.producer(), |p, (key, value)| p.set(key, value));
    let (producer, mut deliveries) = (producer.build().await?, Vec::new());
    for line in lines {
        let line = line?;
        deliveries.push(producer.enqueue(record(topic, &line)?).await?);
    }
    producer.close().await?;
    for delivery in deliveries {
        println!("{}", delivery.await?.offset().unwrap_or(-1));
    }
    Ok(())
}

fn record<'a>(topic: &'a str, line: &'a str) -> Result<Record<'a>> {
    let [time, key, value, headers] = Vec::from_iter(line.split('\t'))[..] else {
        bail!("{line:?} is not a record");
    };
    let mut record = Record::new(topic);
    if !time.is_empty() {
        record = record.timestamp_ms(time.parse()?);
    }
    if key != "NULL" {
        record = record.key(key);
    }
    if value != "NULL" {
        record = record.value(value);
    }
    let headers = headers.split(',').filter_map(|header| header.split_once('='));
    Ok(headers.fold(record, |record, (key, value)| record.header(key, value)))
}

fn pairs<'a>(settings: &[&'a str]) -> Result<BTreeMap<&'a str, &'a str>> {
    settings.iter().map(|setting| setting.split_once('=').context("a setting has no =")).collect()
}

/// A consumer in a group. `drivers::consumer_group` defines what it notes.
struct Member {
    name: String,
    history: File,
}

impl Member {
    async fn run(self, consumer: ConsumerBuilder, leaving: oneshot::Receiver<()>) -> Result<()> {
        let outcome = self.consume(consumer, leaving).await;
        outcome.or_else(|error| self.note(&format!("failed {error:#}").replace('\n', " ")))
    }

    async fn consume(
        &self,
        consumer: ConsumerBuilder,
        mut leaving: oneshot::Receiver<()>,
    ) -> Result<()> {
        let mut consumer = consumer.build().await?;
        loop {
            let event = tokio::select! {
                biased;
                _ = &mut leaving => break,
                event = consumer.next_event() => event?,
            };
            match event {
                Event::Message(message) => {
                    let value = String::from_utf8_lossy(message.value().unwrap_or_default());
                    let (topic, partition) = (message.topic(), message.partition());
                    self.note(&format!("read {topic}/{partition} {} {value}", message.offset()))?;
                    message.ack();
                }
                Event::Assigned(assigned) => {
                    self.note_partitions("gained", assigned.partitions())?
                }
                Event::Revoking(revoking) => {
                    self.note_partitions("released", revoking.partitions())?
                }
                Event::Lost(partitions) => self.note_partitions("released", &partitions)?,
                event => bail!("unknown event {event:?}"),
            }
        }
        self.note_partitions("released", &consumer.partitions())?;
        Ok(consumer.close().await?)
    }

    fn note_partitions(&self, event: &str, partitions: &[TopicPartition]) -> Result<()> {
        let names = partitions.iter().map(|each| format!(" {}/{}", each.topic(), each.partition()));
        self.note(&format!("{event}{}", String::from_iter(names)))
    }

    fn note(&self, event: &str) -> Result<()> {
        Ok((&self.history).write_all(format!("{} {event}\n", self.name).as_bytes())?)
    }
}
