//! The driver's commands about transactions.

use std::io;
use std::time::Duration;

use anyhow::Result;
use ottla_client::{Client, ErrorKind, Outcome, Record, Stop, Transaction};

pub(super) async fn transact(
    client: &Client,
    id: &str,
    topic: &str,
    steps: &[&str],
    lines: &mut impl Iterator<Item = io::Result<String>>,
) -> Result<()> {
    let mut producer = client.producer().build_transactional(id).await?;
    for steps in steps.split_inclusive(|step| matches!(*step, "commit" | "abort")) {
        let transaction = producer.begin().await?;
        for &step in &steps[..steps.len() - 1] {
            if step == "pause" {
                println!(".");
                lines.next().transpose()?;
            } else {
                write(&transaction, topic, step).await?;
            }
        }
        let outcome = match steps[steps.len() - 1] {
            "commit" => transaction.commit().await.map(|it| matches!(it, Outcome::Committed)),
            _ => transaction.abort().await.map(|()| false),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Fenced => println!("fenced"),
            outcome => println!("{}", if outcome? { "committed" } else { "aborted" }),
        }
    }
    Ok(())
}

pub(super) async fn copy(
    client: &Client,
    group: &str,
    input: &str,
    output: &str,
    mut count: usize,
) -> Result<()> {
    let builder = client.consumer(group).topics([input]).fetch_max_wait(Duration::from_millis(20));
    let (mut pipe, mut rounds) = (builder.build_transactional(group).await?, 0);
    while count > 0 {
        let (records, transaction) = pipe.begin(10).await?;
        for record in &records {
            write(&transaction, output, str::from_utf8(record.value().unwrap_or_default())?)
                .await?;
        }
        rounds += 1;
        if rounds % 3 != 0 && matches!(transaction.commit().await?, Outcome::Committed) {
            count = count.saturating_sub(records.len());
        }
    }
    Ok(pipe.close().await?)
}

pub(super) async fn visible(client: &Client, topic: &str) -> Result<()> {
    let mut reader = client.reader(topic).stop(Stop::End).build().await?;
    while let Some(record) = reader.recv().await? {
        println!("{}", String::from_utf8_lossy(record.value().unwrap_or_default()));
    }
    Ok(())
}

async fn write(transaction: &Transaction<'_>, topic: &str, value: &str) -> Result<()> {
    let record = Record::new(topic).partition(value.parse::<i32>()? % 2).value(value);
    Ok(transaction.enqueue(record).await?.await.map(drop)?)
}
