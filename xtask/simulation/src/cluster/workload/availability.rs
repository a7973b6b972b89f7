//! A producer with default settings that times its writes to a partition on each node, and an
//! observer of who leads them and of the cluster's health.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use ottla_client::admin::{Health, HealthProblem};
use ottla_client::{Client, Producer, Record};
use tokio::time::sleep;

use super::{POLL_INTERVAL, Phase, Shared, all_nodes};
use crate::cluster::{NODES, events};

pub(super) const TOPIC: &str = "timed";
const PAUSE: Duration = Duration::from_millis(100);
const HEALTH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(in crate::cluster) struct Account {
    partitions: [Timeline; NODES],
    /// By the latest check.
    is_healthy: bool,
    /// The nodes and causes that health has named.
    faults: BTreeSet<(i32, String)>,
}

#[derive(Default)]
struct Timeline {
    /// When the write that is under way was sent.
    sent_at: Option<Duration>,
    has_taken_writes: bool,
    longest_wait: Duration,
    /// Each that was seen, in order.
    leaders: Vec<i32>,
    has_preferred_leader: bool,
}

impl Account {
    /// Forgets the waits, the changes of leader and the faults so far.
    pub(in crate::cluster) fn reset(&mut self) {
        self.faults.clear();
        for timeline in &mut self.partitions {
            timeline.longest_wait = Duration::ZERO;
            timeline.leaders.drain(..timeline.leaders.len().saturating_sub(1));
        }
    }

    pub(in crate::cluster) fn is_calm(&self) -> bool {
        let is_settled = |it: &Timeline| it.has_taken_writes && it.has_preferred_leader;
        self.is_healthy && self.partitions.iter().all(is_settled)
    }

    pub(in crate::cluster) fn causes(&self, node: usize) -> BTreeSet<String> {
        let own = self.faults.iter().filter(|(id, _)| *id == node as i32 + 1);
        own.map(|(_, cause)| cause.clone()).collect()
    }

    /// Fails if a write has waited for too long by `now`, or a partition changed leaders too often.
    pub(in crate::cluster) fn check(
        &self,
        now: Duration,
        max_wait: Duration,
        max_moves: usize,
    ) -> Result<()> {
        for (index, Timeline { sent_at, longest_wait, leaders, .. }) in
            self.partitions.iter().enumerate()
        {
            let wait = sent_at.map_or(Duration::ZERO, |at| now.saturating_sub(at));
            let wait = wait.max(*longest_wait);
            ensure!(
                wait <= max_wait,
                "{TOPIC}-{index} took no write for {wait:?}, and the limit is {max_wait:?}"
            );
            let moves = leaders.len().saturating_sub(1);
            ensure!(moves <= max_moves, "the leadership of {TOPIC}-{index} flapped: {leaders:?}");
            events::TIMED_MOVES.count_many(moves);
        }
        Ok(())
    }
}

/// Returns once the faults are over.
pub(super) async fn run(shared: &Shared, observer: &Client, seed: u64) -> Result<()> {
    let client = Client::builder(all_nodes()).simulated(seed).connect_lazy()?;
    let producer = client.producer().build().await?;
    tokio::select! {
        biased;
        outcome = try_join_all((0..NODES).map(|it| write(shared, &producer, it))) => outcome.map(drop),
        never = watch_leaders(shared, observer) => match never {},
        never = watch_health(shared, observer) => match never {},
    }
}

async fn write(shared: &Shared, producer: &Producer, partition: usize) -> Result<()> {
    let now = || turmoil::sim_elapsed().expect("this runs on a host");
    while shared.borrow().phase == Phase::Working {
        let sent_at = now();
        shared.borrow_mut().availability.partitions[partition].sent_at = Some(sent_at);
        // It fills a large packet.
        let record = Record::new(TOPIC).partition(partition as i32).value(vec![0; 1500]);
        producer.send(record).await.context("a producer with default settings")?;
        {
            let timeline = &mut shared.borrow_mut().availability.partitions[partition];
            (timeline.sent_at, timeline.has_taken_writes) = (None, true);
            timeline.longest_wait = timeline.longest_wait.max(now() - sent_at);
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

async fn watch_leaders(shared: &Shared, client: &Client) -> Infallible {
    loop {
        sleep(POLL_INTERVAL).await;
        let Ok(topic) = client.admin().describe_topic(TOPIC).await else { continue };
        let timelines = &mut shared.borrow_mut().availability.partitions;
        for (timeline, partition) in timelines.iter_mut().zip(topic.partitions()) {
            let leader = partition.leader();
            timeline.has_preferred_leader = leader == partition.replicas().first().copied();
            timeline.leaders.extend(leader);
            timeline.leaders.dedup();
        }
    }
}

async fn watch_health(shared: &Shared, client: &Client) -> Infallible {
    loop {
        sleep(HEALTH_INTERVAL).await;
        let health = client.admin().health().await;
        let shared = &mut *shared.borrow_mut();
        shared.availability.is_healthy = health.as_ref().is_ok_and(Health::is_healthy);
        let problems = health.as_ref().map_or(&[][..], Health::problems);
        for problem in problems {
            if let HealthProblem::Fault(fault) = problem {
                let named = fault.node().map(|node| (node, fault.cause().to_owned()));
                shared.availability.faults.extend(named);
            }
        }
        let problems = Vec::from_iter(problems.iter().map(ToString::to_string));
        shared.awaited.insert(TOPIC, problems.join("; "));
    }
}
