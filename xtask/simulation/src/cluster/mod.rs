//! Three nodes and their clients under turmoil, on simulated disks.
//!
//! A run has four phases: the cluster forms; faults strike while the clients work; all is repaired
//! and the clients must get on again; the nodes stop and their disks are read.

mod counts;
mod events;
mod files;
mod machine;
mod nemesis;
mod plan;
mod replicas;
mod workload;

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
pub use counts::Counts;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::events::Event;
use self::machine::Machine;
use self::nemesis::Nemesis;
use self::plan::{Durability, Plan};
use self::workload::{Phase, SharedState};

const NODES: usize = 3;
const TOPIC: &str = "t";
const PARTITIONS: i32 = 3;
const CLIENT_HOST: &str = "client";

/// The network delivers this often. Timers are finer.
const TICK: Duration = Duration::from_millis(5);
const TIME_OF_FAULTS: Duration = Duration::from_secs(12);

/// What a run that passed has done.
#[derive(Debug)]
pub struct Report {
    /// How often things happened.
    pub counts: Counts,
    /// Of the history and of every disk operation. The same seed gives the same one, within a
    /// build.
    pub digest: u64,
}

struct World {
    sim: turmoil::Sim<'static>,
    random: StdRng,
    plan: Plan,
    max_latency_ms: u64,
    machines: Vec<Machine>,
    shared: Rc<RefCell<SharedState>>,
}

/// Runs one seed. If `is_verbose`, its faults and the nodes' logs go to stderr.
///
/// It goes the same way each time only as the one run of a process: Tokio numbers tasks across the
/// process, and drops those of a killed node in an order that follows from their numbers.
///
/// # Errors
/// If a promise is broken, progress does not resume, or anything panics.
pub fn simulate(seed: u64, is_verbose: bool) -> Result<Report> {
    let (outcome, counts) = counts::gather(is_verbose, || catch_unwind(|| run(seed)));
    let digest = outcome.unwrap_or_else(|_| Err(anyhow!("a panic, shown above")))?;
    ensure!(
        counts.of(events::RECORDS_LOST) == 0,
        "a node found no whole copy of some records, and there was one"
    );
    ensure!(
        counts.of(events::JUMPS_BACK) > 0 || counts.of(events::REFUSED_TIMESTAMPS) == 0,
        "a node refused a record as invalid, and no clock was behind"
    );
    Ok(Report { counts, digest })
}

fn run(seed: u64) -> Result<u64> {
    let mut random = StdRng::seed_from_u64(seed);
    let plan = Plan::draw(&mut random);
    tracing::info!("{plan:?}");
    let max_latency_ms = random.random_range(1..plan.latency_limit_ms());
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .simulation_duration(Duration::MAX)
        .tick_duration(TICK)
        .max_message_latency(Duration::from_millis(max_latency_ms))
        .tcp_capacity(4096)
        .build();
    let machines =
        (1..=NODES).map(|id| Machine::new(&mut sim, id, plan, random.random())).collect();
    let shared = Rc::new(RefCell::new(SharedState::default()));
    sim.client(CLIENT_HOST, workload::run(shared.clone(), plan, random.random()));
    let mut world = World { sim, random, plan, max_latency_ms, machines, shared };

    world.await_phase(Phase::Working, "the cluster to form")?;
    if plan.is_timed {
        nemesis::time_sickness(&mut world, TIME_OF_FAULTS)?;
    } else {
        Nemesis::default().strike(&mut world, TIME_OF_FAULTS)?;
    }
    world.shared.borrow_mut().phase = Phase::Recovering;
    world.await_phase(Phase::Done, "progress to resume")?;
    world.machines.iter().for_each(Machine::begin_stop);
    world.run_until("the nodes to stop", |world| world.machines.iter().all(Machine::is_down))?;

    let shared = world.shared.borrow();
    shared.check()?;
    let now_ms = world.sim.since_epoch().as_millis() as i64;
    replicas::check(&world.machines, &plan, &shared, now_ms)?;
    events::ACKNOWLEDGEMENTS.count_many(shared.history.acknowledged());
    let mut digest = DefaultHasher::new();
    (&shared.history, &shared.account, &shared.compaction, &shared.retention).hash(&mut digest);
    world.machines.iter().for_each(|machine| machine.disk().digest().hash(&mut digest));
    Ok(digest.finish())
}

impl World {
    fn step(&mut self) -> Result<()> {
        self.sim.step().map(drop).map_err(|error| anyhow!("{error}"))
    }

    fn run_for(&mut self, time: Duration) -> Result<()> {
        (0..time.as_millis().div_ceil(TICK.as_millis())).try_for_each(|_| self.step())
    }

    fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = self.sim.elapsed() + self.plan.deadline();
        while !holds(self) {
            ensure!(
                self.sim.elapsed() < deadline,
                "waited in vain for {what}: {}",
                self.shared.borrow().blocked_on()
            );
            self.step()?;
        }
        Ok(())
    }

    /// Runs until a node passes `milestone` and gives that node, or else for all of `time`.
    fn run_until_milestone(&mut self, milestone: Event, time: Duration) -> Result<Option<usize>> {
        let deadline = self.sim.elapsed() + time;
        counts::take_last_host(milestone.name);
        while self.sim.elapsed() < deadline {
            self.step()?;
            if let Some(host) = counts::take_last_host(milestone.name) {
                return Ok(self.machines.iter().position(|machine| machine.name == host));
            }
        }
        Ok(None)
    }

    fn await_phase(&mut self, phase: Phase, what: &str) -> Result<()> {
        self.run_until(what, |world| world.shared.borrow().phase == phase)
    }
}

fn host_name(id: usize) -> String {
    format!("n{id}")
}
