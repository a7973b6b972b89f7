//! Gathers the evidence that a [`Clock`] judges by, and logs each change of the verdict.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ottla_ids::NodeId;
use ottla_network::{Host, Pool, Thread};
use ottla_storage::Folder;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout};

use super::Clock;
use super::trust::{Doubt, Evidence, Voters};
use ottla_peer::Peers;

/// Holds the last time that a sole voter trusted, since it has nobody to ask at its next start.
const FILE: &str = "trusted-time";
const MAGIC: [u8; 4] = *b"OTTT";
const VERSION: u16 = 1;
/// Well under the gap that makes a restart count as a jump.
const STORE_INTERVAL: Duration = Duration::from_secs(300);

const TICK: Duration = Duration::from_secs(1);
/// How often each voter is asked for its time. One that did not answer is asked at the next tick.
const COMPARE_INTERVAL: Duration = Duration::from_secs(10);
/// An answer that took longer, as across a pause of this process, no longer tells the time.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(2);
/// No working clock is outside this range, and no sum of times within it overflows.
const PLAUSIBLE_MS: std::ops::Range<i64> = 0..1 << 60;

struct ClockMonitor {
    clock: Clock,
    peers: Peers,
    /// The voters other than this node.
    others: Vec<NodeId>,
    /// Where [`FILE`] lies, if the node is the sole voter.
    home: Option<Folder>,
    pool: Pool,
    has_compared: Arc<SetOnce<()>>,
}

impl Clock {
    /// Returns once the clock is compared with a majority of the voters, so that a node which
    /// boots with a wrong one stamps nothing by it, or once that has had time to fail.
    pub(crate) async fn start(
        host: &Host,
        node: NodeId,
        peers: &Peers,
        home: Folder,
        pool: &Pool,
    ) -> io::Result<(Self, Thread)> {
        let others = Vec::from_iter(peers.voters().filter(|&voter| voter != node));
        let includes_self = others.is_empty() || others.len() < peers.voters().len();
        let count = others.len() + usize::from(includes_self);
        let clock = Self::new(host.clone(), Voters { count, includes_self });
        let has_compared = Arc::new(SetOnce::new());
        let monitor = ClockMonitor {
            clock: clock.clone(),
            peers: peers.clone(),
            home: others.is_empty().then_some(home),
            others,
            pool: pool.clone(),
            has_compared: has_compared.clone(),
        };
        monitor.recall().await;
        monitor.update(|_, _| {});
        let thread = host.spawn("clock", monitor.run())?;
        let _the_keeper_logs_a_failure = timeout(MAX_ROUND_TRIP, has_compared.wait()).await;
        Ok((clock, thread))
    }
}

impl ClockMonitor {
    async fn run(self) {
        let comparing = join_all(self.others.iter().map(|&voter| self.compare_with(voter)));
        tokio::select! {
            biased;
            _ = comparing, if !self.others.is_empty() => {}
            never = self.watch() => match never {},
            never = self.store() => match never {},
        }
    }

    async fn compare_with(&self, voter: NodeId) -> Infallible {
        loop {
            let asked_at = Instant::now();
            let answer = self.peers.probe(voter).await.map(|info| info.wall_ms);
            let is_prompt = asked_at.elapsed() <= MAX_ROUND_TRIP;
            match answer {
                Ok(wall_ms) if is_prompt && PLAUSIBLE_MS.contains(&wall_ms) => {
                    self.update(|evidence, at| evidence.on_reading(voter, wall_ms, at));
                    sleep(COMPARE_INTERVAL).await;
                }
                unusable => {
                    tracing::debug!(%voter, ?unusable, "cannot compare clocks");
                    sleep(TICK).await;
                }
            }
        }
    }

    async fn watch(&self) -> Infallible {
        let mut logged = None;
        // The first comparison has had its time by then.
        sleep(MAX_ROUND_TRIP).await;
        loop {
            self.update(|_, _| {});
            let time = self.clock.read();
            if std::mem::replace(&mut logged, time.doubt) != time.doubt {
                match time.doubt {
                    Some(doubt) => {
                        tracing::warn!(skew_seconds = time.skew_ms / 1000, "{doubt}");
                        tracing::debug!(milestone = crate::milestone::DISTRUSTED_CLOCKS);
                    }
                    None => tracing::info!("the clock is trusted again"),
                }
            }
            sleep(TICK).await;
        }
    }

    /// `change` is given the monotonic time.
    fn update(&self, change: impl FnOnce(&mut Evidence, i64)) {
        let (shared, monotonic_ms) = (&self.clock.0, self.clock.monotonic_ms());
        let mut evidence = Evidence::clone(&shared.evidence.load());
        change(&mut evidence, monotonic_ms);
        evidence.on_tick(shared.host.now_ms(), monotonic_ms);
        shared.evidence.store(Arc::new(evidence));
        if self.clock.read().doubt != Some(Doubt::Uncompared) {
            let _only_the_first_counts = self.has_compared.set(());
        }
    }

    async fn recall(&self) {
        let Some(home) = self.home.clone() else { return };
        let stored_ms = match self.pool.run(move || home.read_state(FILE, MAGIC, VERSION)).await {
            Ok(None) => return,
            Ok(Some(bytes)) => bytes.try_into().ok().map(i64::from_be_bytes),
            Err(error) => {
                tracing::warn!("cannot read the last trusted time: {error}");
                None
            }
        };
        // Taking an unknown time for 1970 makes the present one a jump, which has to hold.
        let stored_ms = stored_ms.filter(|ms| PLAUSIBLE_MS.contains(ms)).unwrap_or(0);
        let wall_ms = self.clock.0.host.now_ms();
        self.update(|evidence, at| evidence.on_restart(stored_ms, wall_ms, at));
    }

    async fn store(&self) -> Infallible {
        let Some(home) = &self.home else { return std::future::pending().await };
        loop {
            let trusted_ms = self.clock.0.evidence.load().trusted_ms(self.clock.monotonic_ms());
            if let Some(bytes) = trusted_ms.map(i64::to_be_bytes) {
                let home = home.clone();
                let write = move || home.write_state(FILE, MAGIC, VERSION, &bytes);
                if let Err(error) = self.pool.run(write).await {
                    tracing::warn!("cannot store the trusted time: {error}");
                }
            }
            sleep(STORE_INTERVAL).await;
        }
    }
}
