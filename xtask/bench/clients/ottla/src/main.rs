//! The Rust client's side of the client benchmark. `bench::clients::libraries` defines the
//! commands.

use std::{fs, io};

use anyhow::{Context, Result, bail};
use ottla_client::{Client, Record, Start, Tls};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // This blocks the runtime only between commands, when it has nothing to do.
    for line in io::stdin().lines() {
        let line = line?;
        let [verb, address, ca, topic, count, ref rest @ ..] = Vec::from_iter(line.split(' '))[..]
        else {
            bail!("the command is too short");
        };
        let builder = Client::builder(address);
        let client = if ca == "-" { builder } else { builder.tls(Tls::ca_file(ca)) };
        let (client, count) = (client.connect().await?, count.parse()?);
        match (verb, rest) {
            ("produce" | "send", &[values, key_bytes, codec]) => {
                let (values, key_bytes) = (fs::read_to_string(values)?, key_bytes.parse()?);
                let values = Vec::from_iter(values.lines());
                let records = values.iter().cycle().take(count).map(|&value| {
                    let record = Record::new(topic).value(value);
                    if key_bytes == 0 { record } else { record.key(&value[..key_bytes]) }
                });
                produce(&client, records, codec, verb == "send").await?;
            }
            ("consume", _) => println!("{}", consume(&client, topic, count).await?),
            _ => bail!("unknown command"),
        }
        println!(".");
    }
    Ok(())
}

async fn produce(
    client: &Client,
    records: impl Iterator<Item = Record<'_>>,
    codec: &str,
    awaits_each: bool,
) -> Result<()> {
    let producer = client.producer().batch_bytes(128 << 10).set("compression.type", codec);
    let producer = producer.build().await?;
    for record in records {
        if awaits_each {
            producer.send(record).await?;
        } else {
            producer.enqueue(record).await?;
        }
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
