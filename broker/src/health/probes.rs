//! Times the node's disks, threads and links, whether or not clients are using them. So a node that
//! has lost all its leaderships can still show that it has recovered.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ottla_controller::{Broker, Image, SyncTimes};
use ottla_ids::{BrokerEpoch, NodeId};
use ottla_network::Pulse;
use ottla_peer::{Call, Channel, Lane, Peers};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::NodeHealth;
use crate::partitions::{DataDir, IoClass, Partitions};

/// Waits are counted in steps of this, so that a pause of the whole process counts as one step.
const STEP: Duration = Duration::from_millis(250);

/// How many of a disk's probes are judged together.
const SAMPLES: usize = 5;

const LINK_INTERVAL: Duration = Duration::from_secs(1);

/// More than a jumbo frame, since a link may pass heartbeats and drop whole packets.
const ECHO_BYTES: usize = 16 << 10;

/// In a larger cluster each node probes this many of those that follow it by id.
const MAX_LINKS: usize = 16;

/// A call of the data lane that is answered with its own text.
#[derive(Serialize, Deserialize)]
pub(crate) struct Echo(pub(crate) String);

impl Call for Echo {
    const KEY: u16 = 0;
    type Reply = String;
}

/// The link to one run of another node.
struct Link {
    channel: Channel,
    /// When the first of the latest probes that all failed began, and how many they are.
    failures: Option<(Instant, u32)>,
    last_failed_at: Option<Instant>,
}

/// Syncs a byte and measures the free space.
pub(super) async fn disk(
    health: &NodeHealth,
    data_dir: &Arc<DataDir>,
    interval: Duration,
) -> Infallible {
    let mut recent = VecDeque::with_capacity(SAMPLES + 1);
    loop {
        sleep(interval).await;
        let (probed, started) = (data_dir.clone(), Instant::now());
        let note_wait =
            |wait| health.measured().disks.entry(data_dir.id).or_default().stalled_for = wait;
        counting_wait(data_dir.run(IoClass::Probe, move || probed.probe()), note_wait).await;

        recent.push_front(started.elapsed());
        recent.truncate(SAMPLES);
        let mut sorted = Vec::from_iter(recent.iter().copied());
        sorted.sort_unstable();
        // Until there are enough, the quickest says nothing.
        let min = if sorted.len() == SAMPLES { sorted[0] } else { Duration::ZERO };
        let times =
            SyncTimes { min, median: sorted[sorted.len() / 2], max: sorted[sorted.len() - 1] };
        health.measured().disks.entry(data_dir.id).or_default().sync_times = times;
    }
}

/// `place` is the thread's in [`Measurements::stuck_for`](super::Measurements::stuck_for).
pub(super) async fn thread(
    health: &NodeHealth,
    place: usize,
    pulse: &Pulse,
    interval: Duration,
) -> Infallible {
    loop {
        sleep(interval).await;
        counting_wait(pulse.turn(), |wait| health.measured().stuck_for[place] = wait).await;
    }
}

/// A link is broken once two probes or more have failed over a span of `patience`.
pub(super) async fn links(
    partitions: &Partitions,
    peers: &Peers,
    node: NodeId,
    patience: Duration,
) -> Infallible {
    let (mut links, echo) = (BTreeMap::<_, Link>::new(), Echo(".".repeat(ECHO_BYTES)));
    loop {
        let (started, health) = (Instant::now(), &partitions.health);
        // A node that is cut off is fenced for that. Its links start afresh when it is back.
        let targets = match health.is_cut_off() {
            true => Vec::new(),
            false => partitions.with_image(|image| link_targets(image, node)),
        };
        links.retain(|target, _| targets.contains(target));
        for target in targets {
            let channel = || Channel::new(peers, target.0, Lane::Data);
            links.entry(target).or_insert_with(|| Link {
                channel: channel(),
                failures: None,
                last_failed_at: None,
            });
        }
        join_all(links.values_mut().map(|link| link.probe(&echo, started, patience / 2))).await;

        let is_broken = |link: &Link| {
            link.failures.is_some_and(|(since, count)| count > 1 && since.elapsed() >= patience)
        };
        let is_doubtful =
            |link: &Link| link.last_failed_at.is_some_and(|at| at.elapsed() < patience);
        let select = |is_wanted: &dyn Fn(&Link) -> bool| {
            Vec::from_iter(links.iter().filter(|it| is_wanted(it.1)).map(|(target, _)| target.0))
        };
        {
            let mut measured = health.measured();
            measured.broken_links = select(&is_broken);
            measured.doubtful_links = select(&is_doubtful);
        }
        sleep_until(started + LINK_INTERVAL).await;
    }
}

impl Link {
    async fn probe(&mut self, echo: &Echo, started: Instant, limit: Duration) {
        // The call's own timeout closes a silent connection, but does not cover connecting.
        let reply = timeout(limit + STEP, self.channel.call(echo, limit)).await;
        let (since, count) = self.failures.unwrap_or((started, 0));
        self.failures = (!matches!(reply, Ok(Ok(_)))).then_some((since, count + 1));
        self.last_failed_at = self.failures.map(|_| Instant::now()).or(self.last_failed_at);
    }
}

fn link_targets(image: &Image, node: NodeId) -> Vec<(NodeId, BrokerEpoch)> {
    if !image.broker(node).is_some_and(Broker::is_active) {
        return Vec::new();
    }
    let active = || image.brokers().filter(|it| it.is_active()).map(|it| (it.id(), it.epoch()));
    let in_turn = active().filter(|it| it.0 > node).chain(active().filter(|it| it.0 < node));
    in_turn.take(MAX_LINKS).collect()
}

/// Tells `note` how long `work` has taken so far, and zero once it is done.
async fn counting_wait(work: impl Future<Output = ()>, note: impl Fn(Duration)) {
    let (mut work, mut wait) = (pin!(work), Duration::ZERO);
    while timeout(STEP, &mut work).await.is_err() {
        wait += STEP;
        note(wait);
    }
    note(Duration::ZERO);
}
