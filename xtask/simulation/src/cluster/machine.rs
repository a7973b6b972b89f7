//! One host: its disk, its clock, and the runs of its node.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use ottla_broker::{Build, Config, Node};
use ottla_network::{Host, PacketLoss, SimClock};
use ottla_storage::SimDisk;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;
use turmoil::Sim;

use super::files::{DATA, all_files};
use super::{NODES, Plan, events, host_name};

/// Short timers, so that a few seconds hold many failovers.
const FAILOVER_TIMERS: &[(&str, &str)] = &[
    ("broker.heartbeat.interval.ms", "100"),
    ("broker.session.timeout.ms", "600"),
    ("controller.quorum.fetch.timeout.ms", "500"),
    ("replica.lag.time.max.ms", "400"),
    ("replica.fetch.wait.max.ms", "100"),
    ("replica.fetch.backoff.ms", "40"),
    ("replica.socket.timeout.ms", "500"),
];

/// Upkeep is frequent, so that a few seconds hold all of it.
const SETTINGS: &[(&str, &str)] = &[
    ("num.network.threads", "1"),
    ("leader.imbalance.check.interval.seconds", "2"),
    ("log.flush.offset.checkpoint.interval.ms", "3000"),
    ("log.journal.bytes", "65536"),
    ("log.tail.bytes", "8192"),
    ("log.retention.check.interval.ms", "400"),
    ("log.cleaner.backoff.ms", "300"),
    ("log.cleaner.dedupe.buffer.size", "16384"),
    ("producer.id.expiration.check.interval.ms", "500"),
    ("offsets.retention.check.interval.ms", "500"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "2"),
    ("offsets.commit.timeout.ms", "1000"),
    ("group.min.session.timeout.ms", "1000"),
];

/// How the names of the pools and threads that wait for the disk begin.
const DISK_POOLS: [&str; 3] = ["dir", "quorum-io", "node-io"];

pub(super) struct Machine {
    pub(super) name: String,
    shared: Rc<Shared>,
}

struct Shared {
    id: usize,
    disk: RefCell<SimDisk>,
    random: RefCell<StdRng>,
    clock: SimClock,
    plan: Plan,
    /// That of the node's latest run.
    host: RefCell<Option<Host>>,
    /// Set while the disk is full.
    capacity: Cell<Option<u64>>,
    disk_delay: Cell<DiskDelay>,
    /// By the address that the node connects to.
    packet_losses: RefCell<BTreeMap<IpAddr, PacketLoss>>,
    clock_error_ms: Cell<i64>,
    state: Cell<State>,
    installed: Cell<Installed>,
    /// What the node ran when it last served.
    served_as: Cell<Option<Installed>>,
    stop: RefCell<Rc<Notify>>,
}

/// How long work waits for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DiskDelay {
    None,
    Slow(Duration),
    Hung,
}

/// The release that the node's next start runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Installed {
    Current,
    Next,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Down,
    Starting,
    Serving,
    Stopping,
}

impl Machine {
    pub(super) fn new(sim: &mut Sim<'static>, id: usize, plan: Plan, seed: u64) -> Self {
        let shared = Rc::new(Shared {
            id,
            disk: RefCell::new(SimDisk::new(seed)),
            random: RefCell::new(StdRng::seed_from_u64(seed)),
            clock: SimClock::default(),
            plan,
            host: RefCell::default(),
            capacity: Cell::new(None),
            disk_delay: Cell::new(DiskDelay::None),
            packet_losses: RefCell::default(),
            clock_error_ms: Cell::new(0),
            state: Cell::new(State::Starting),
            installed: Cell::new(Installed::Current),
            served_as: Cell::new(None),
            stop: RefCell::default(),
        });
        let (name, on_host) = (host_name(id), shared.clone());
        sim.host(&*name, move || on_host.clone().boot());
        Self { name, shared }
    }

    pub(super) fn disk(&self) -> SimDisk {
        self.shared.disk.borrow().clone()
    }

    pub(super) fn is_down(&self) -> bool {
        self.shared.state.get() == State::Down
    }

    pub(super) fn is_starting(&self) -> bool {
        self.shared.state.get() == State::Starting
    }

    pub(super) fn is_serving(&self) -> bool {
        self.shared.state.get() == State::Serving
    }

    pub(super) fn install(&self, release: Installed) {
        self.shared.installed.set(release);
    }

    pub(super) fn has_served_as_installed(&self) -> bool {
        self.shared.served_as.get() == Some(self.shared.installed.get())
    }

    /// Steps the wall clock. The error stays across restarts.
    pub(super) fn set_clock_error(&self, error_ms: i64) {
        let step_ms = error_ms - self.shared.clock_error_ms.replace(error_ms);
        self.shared.clock.set_skew_ms(self.shared.clock.skew_ms() + step_ms);
    }

    pub(super) fn is_hung(&self) -> bool {
        self.shared.disk_delay.get() == DiskDelay::Hung
    }

    /// Leaves the disk so many bytes, or with `None` all that the node wants.
    pub(super) fn set_free_bytes(&self, free_bytes: Option<u64>) {
        self.set_capacity(free_bytes.map(|free| self.disk().used_bytes() + free));
    }

    fn set_capacity(&self, capacity: Option<u64>) {
        self.disk().set_capacity(capacity.unwrap_or(u64::MAX));
        self.shared.capacity.set(capacity);
    }

    /// It stays across restarts.
    pub(super) fn set_disk_delay(&self, delay: DiskDelay) {
        self.shared.disk_delay.set(delay);
        self.shared.apply_faults();
    }

    /// For the connections that the node opens to `to`. It stays across restarts.
    pub(super) fn set_packet_loss(&self, to: IpAddr, loss: PacketLoss) {
        self.shared.packet_losses.borrow_mut().insert(to, loss);
        self.shared.apply_faults();
    }

    /// SIGTERM. It does nothing to a node that is still starting.
    pub(super) fn begin_stop(&self) {
        if self.is_serving() {
            self.shared.state.set(State::Stopping);
            self.shared.stop.borrow().notify_one();
        }
    }

    /// `kill -9`: the page cache stays, and the host refuses connections.
    pub(super) fn kill(&self, sim: &mut Sim<'static>) {
        self.disk().kill();
        self.shared.state.set(State::Down);
        sim.bounce(&*self.name);
    }

    /// What was not synced may be lost, and the host falls silent.
    pub(super) fn cut_power(&self, sim: &mut Sim<'static>) {
        let disk = self.disk();
        let full = self.shared.capacity.get().map(|capacity| (capacity, all_files(&disk, DATA)));
        disk.power_cut();
        // The simulated disk reuses a file's space before its deletion is durable, which no real
        // one does. A file that comes back must bring its space, or the disk would be overfull.
        if let Some((capacity, before)) = full {
            let returned = all_files(&disk, DATA).into_iter().filter(|it| !before.contains(it));
            let bytes =
                returned.flat_map(|it| disk.read(it)).map(|it| it.len() as u64).sum::<u64>();
            self.set_capacity(Some(capacity + bytes));
        }
        self.shared.state.set(State::Down);
        sim.crash(&*self.name);
    }

    /// It comes back with an empty disk.
    pub(super) fn wipe(&self, sim: &mut Sim<'static>) {
        self.kill(sim);
        self.shared.disk.replace(SimDisk::new(self.shared.random.borrow_mut().random()));
    }

    pub(super) fn start(&self, sim: &mut Sim<'static>) {
        if self.is_down() {
            self.disk().kill();
            self.shared.state.set(State::Starting);
            self.shared.stop.take();
            sim.bounce(&*self.name);
        }
    }
}

impl Shared {
    async fn boot(self: Rc<Self>) -> turmoil::Result {
        if self.state.get() != State::Down {
            self.serve().await.map_err(|error| format!("node {} failed: {error}", self.id))?;
            self.state.set(State::Down);
        }
        std::future::pending().await
    }

    async fn serve(&self) -> turmoil::Result {
        let (seed, skew_ms) = {
            let (mut random, max_skew_ms) = (self.random.borrow_mut(), self.plan.max_skew_ms());
            (random.random(), random.random_range(-max_skew_ms..max_skew_ms))
        };
        let (disk, stop) = (self.disk.borrow().clone(), self.stop.borrow().clone());
        self.clock.set_skew_ms(skew_ms + self.clock_error_ms.get());
        let (installed, host) = (self.installed.get(), Host::with_clock(seed, &self.clock));
        self.host.replace(Some(host.clone()));
        self.apply_faults();
        let build = if installed == Installed::Next { Build::next() } else { Build::current() };
        let node = Node::start_as(build, self.config()?, &disk, host).await?;
        self.served_as.set(Some(installed));
        self.state.set(State::Serving);
        let is_asked = tokio::select! {
            biased;
            () = node.failed() => false,
            () = stop.notified() => true,
        };
        let was_full = self.capacity.get().is_some();
        match node.stop().await {
            // With no room for its checkpoints it says so, and its next start recovers the logs.
            Err(error) if is_asked && (was_full || self.capacity.get().is_some()) => {
                tracing::info!("the stop was not clean: {error}");
                events::FULL_DISK_STOPS.count();
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    fn apply_faults(&self) {
        let Some(host) = &*self.host.borrow() else { return };
        let delay = self.disk_delay.get();
        let job_time = if let DiskDelay::Slow(time) = delay { time } else { Duration::ZERO };
        for pool in DISK_POOLS {
            host.set_job_time(pool, job_time);
            host.hold_jobs(pool, delay == DiskDelay::Hung);
        }
        self.packet_losses.borrow().iter().for_each(|(&to, &loss)| host.set_packet_loss(to, loss));
    }

    fn config(&self) -> turmoil::Result<Config> {
        let peers = Vec::from_iter((1..=NODES).map(|id| format!("{id}@{}:9093", host_name(id))));
        let threads = self.random.borrow_mut().random_range(1..=2).to_string();
        let builder = Config::builder()
            .set("num.replica.fetchers", &threads)
            .set("transaction.coordinator.threads", &threads)
            .node_id(self.id as i32)
            .data_dir(DATA)
            .listen("0.0.0.0:9092")
            .advertise(&format!("{}:9092", host_name(self.id)))
            .peers(&peers.join(","))
            .cluster_listen("0.0.0.0:9093");
        let builder = match self.plan.bit_flips {
            true => builder.set("log.scrub.interval.ms", "6000"),
            false => builder,
        };
        let timers = FAILOVER_TIMERS.iter().filter(|_| !self.plan.is_timed);
        let settings = SETTINGS.iter().chain(timers);
        Ok(settings.fold(builder, |builder, (key, value)| builder.set(key, value)).build()?)
    }
}
