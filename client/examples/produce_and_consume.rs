//! Writes some orders, and bills them as a member of a group.
//!
//! It needs a broker: the one that its argument names, or else the one at 127.0.0.1:9092.

use ottla_client::{Client, Compression, Record, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let bootstrap = std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into());
    let client = Client::connect(bootstrap).await?;
    client.admin().create_topic("orders").partitions(3).if_missing().await?;

    let producer = client.producer().compression(Compression::Lz4).build().await?;
    for id in 0..5 {
        let order = Record::new("orders").key(id.to_string()).value(format!("order {id}"));
        producer.enqueue(order).await?; // Waits for room in the buffer only.
    }
    producer.close().await?; // Fails if any of them did.

    let mut consumer = client.consumer("billing").topics(["orders"]).build().await?;
    for _ in 0..5 {
        let message = consumer.recv().await?;
        let order = String::from_utf8_lossy(message.value().unwrap_or_default());
        println!("{} at {}: {order}", message.topic_partition(), message.offset());
        message.ack(); // Only now can its offset be committed.
    }
    consumer.close().await?;

    for partition in client.admin().group_lag("billing").await? {
        println!("{} is {:?} behind", partition.topic_partition(), partition.lag());
    }
    Ok(())
}
