//! Moves the other workloads' partitions between two and three replicas. Their checks judge it.

use std::time::Duration;

use anyhow::Result;
use ottla_client::{Client, TopicPartition};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::{CALL_TIMEOUT, POLL_INTERVAL, Phase, Shared, ok_if_transient};
use crate::cluster::{NODES, events};

pub(super) const NAME: &str = "reassignment";
/// After so many looks at a move that has not ended, the next one may replace it.
const LOOKS: usize = 8;

/// Returns once the faults are over, and each partition is on every node again.
pub(super) async fn run(
    shared: &Shared,
    client: &Client,
    partitions: &[TopicPartition],
    seed: u64,
) -> Result<()> {
    let (mut random, everywhere) = (StdRng::seed_from_u64(seed), Vec::from_iter(1..=NODES as i32));
    while shared.borrow().phase == Phase::Working {
        let partition = partitions.choose(&mut random).expect("there is always a topic");
        let mut target = everywhere.clone();
        target.shuffle(&mut random);
        target.truncate(if random.random_bool(0.7) { NODES - 1 } else { NODES });
        start(client, partition, &target).await?;
        if random.random_bool(0.25) {
            events::CANCELLED_REASSIGNMENTS.count();
            for outcome in client.admin().cancel_reassignments([partition.clone()]).await {
                ok_if_transient(outcome)?;
            }
        } else {
            for _ in 0..LOOKS {
                if has_arrived(client, partition, &target).await? {
                    events::REASSIGNMENTS.count();
                    break;
                }
                sleep(POLL_INTERVAL).await;
            }
        }
        sleep(Duration::from_millis(random.random_range(0..400))).await;
    }

    // A request that timed out may still be carried out, for as long as a node holds it.
    sleep(CALL_TIMEOUT).await;
    for partition in partitions {
        shared.borrow_mut().awaited.insert(NAME, format!("{partition} to be on every node"));
        while !has_arrived(client, partition, &everywhere).await? {
            start(client, partition, &everywhere).await?;
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

async fn start(client: &Client, partition: &TopicPartition, target: &[i32]) -> Result<()> {
    for outcome in client.admin().reassign([(partition.clone(), target.to_vec())]).await {
        ok_if_transient(outcome)?;
    }
    Ok(())
}

async fn has_arrived(client: &Client, partition: &TopicPartition, target: &[i32]) -> Result<bool> {
    let topic = ok_if_transient(client.admin().describe_topic(partition.topic()).await)?;
    Ok(topic.iter().flat_map(|topic| topic.partitions()).any(|it| {
        it.partition() == partition.partition()
            && it.replicas() == target
            && it.isr().len() == target.len()
    }))
}
