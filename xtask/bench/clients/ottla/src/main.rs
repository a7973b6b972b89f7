//! The Rust client's side of the client benchmark. `bench::clients` defines the commands.

use std::{env, io};

use anyhow::{Context, Result, bail};
use ottla_client::{Client, Record, Start};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = env::args().nth(1).context("no address")?;
    // This blocks the runtime only between commands, when it has nothing to do.
    for line in io::stdin().lines() {
        let (line, client) = (line?, Client::connect(&address).await?);
        match Vec::from_iter(line.split(' '))[..] {
            ["produce", topic, count, value] => {
                produce(&client, topic, count.parse()?, value).await?;
            }
            ["send", topic, count, value] => send(&client, topic, count.parse()?, value).await?,
            ["consume", topic, count, _] => {
                println!("{}", consume(&client, topic, count.parse()?).await?);
            }
            _ => bail!("unknown command"),
        }
        println!(".");
    }
    Ok(())
}

async fn produce(client: &Client, topic: &str, count: usize, value: &str) -> Result<()> {
    let producer = client.producer().batch_bytes(128 << 10).build().await?;
    for _ in 0..count {
        producer.enqueue(Record::new(topic).value(value)).await?;
    }
    Ok(producer.close().await?)
}

async fn send(client: &Client, topic: &str, count: usize, value: &str) -> Result<()> {
    let producer = client.producer().build().await?;
    for _ in 0..count {
        producer.send(Record::new(topic).value(value)).await?;
    }
    Ok(producer.close().await?)
}

async fn consume(client: &Client, topic: &str, count: usize) -> Result<usize> {
    let mut reader = client.reader(topic).start(Start::Earliest).build().await?;
    let mut bytes = 0;
    for _ in 0..count {
        let record = reader.recv().await?.context("the reader stopped")?;
        bytes += record.value().map_or(0, |value| value.len());
    }
    Ok(bytes)
}
