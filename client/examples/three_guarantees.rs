//! Copies ten numbers three ways, each with a crash in the middle, and prints what arrives.
//!
//! It needs a broker: the one that its argument names, or else the one at 127.0.0.1:9092.

use std::time::{Duration, UNIX_EPOCH};

use ottla_client::{Client, Outcome, Record, Result, Stop};

/// Each copier stops dead at this number, and is started again.
const FATAL: &[u8] = b"4";
const LAST: &[u8] = b"9";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let bootstrap = std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into());
    let client = Client::connect(bootstrap).await?;
    let input = format!("numbers-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis());
    let outputs =
        ["at-most-once", "at-least-once", "exactly-once"].map(|it| format!("{input}-{it}"));
    for topic in outputs.iter().chain([&input]) {
        client.admin().create_topic(topic).partitions(1).await?;
    }
    let producer = client.producer().build().await?;
    for number in 0..10 {
        producer.enqueue(Record::new(&input).value(number.to_string())).await?;
    }
    producer.close().await?;

    at_most_once(&client, &input, &outputs[0]).await?;
    for stop_at in [FATAL, LAST] {
        at_least_once(&client, &input, &outputs[1], stop_at).await?;
        exactly_once(&client, &input, &outputs[2], stop_at).await?;
    }
    // A commit is answered once it is decided. Readers see it when each partition has its marker.
    while !client.admin().describe_transaction(&outputs[2]).await?.partitions().is_empty() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    for topic in &outputs {
        let mut reader = client.reader(topic).stop(Stop::End).build().await?;
        print!("{topic}:");
        while let Some(record) = reader.recv().await? {
            print!(" {}", String::from_utf8_lossy(record.value().unwrap_or_default()));
        }
        println!();
    }
    Ok(())
}

/// The offset is stored before the work. What was stored for but not done is never seen again, so a
/// second run would find nothing.
async fn at_most_once(client: &Client, input: &str, output: &str) -> Result<()> {
    let producer = client.producer().build().await?;
    let mut consumer = client.consumer(output).topics([input]).build_at_most_once().await?;
    loop {
        let record = consumer.recv().await?;
        let value = record.value().unwrap_or_default();
        if value == FATAL {
            return consumer.close().await;
        }
        producer.send(Record::new(output).value(value)).await?;
    }
}

/// The offset is stored after the work. What was done but not stored for is done again.
async fn at_least_once(client: &Client, input: &str, output: &str, stop_at: &[u8]) -> Result<()> {
    let producer = client.producer().build().await?;
    let mut consumer = client.consumer(output).topics([input]).build().await?;
    loop {
        let message = consumer.recv().await?;
        let value = message.value().unwrap_or_default();
        producer.send(Record::new(output).value(value)).await?;
        if value == stop_at {
            drop(message);
            return consumer.close().await;
        }
        message.ack();
    }
}

/// The offset and the work are one transaction. Either both count or neither does.
async fn exactly_once(client: &Client, input: &str, output: &str, stop_at: &[u8]) -> Result<()> {
    let mut pipe = client.consumer(output).topics([input]).build_transactional(output).await?;
    loop {
        let (records, transaction) = pipe.begin(1).await?;
        let value = records[0].value().unwrap_or_default();
        transaction.enqueue(Record::new(output).value(value)).await?.await?;
        if value == FATAL && stop_at == FATAL {
            drop(transaction);
            return pipe.close().await;
        }
        if matches!(transaction.commit().await?, Outcome::Committed) && value == LAST {
            return pipe.close().await;
        }
    }
}
