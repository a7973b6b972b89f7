//! Three nodes and their clients under turmoil, on simulated disks.
//!
//! A run has four acts: the cluster forms; faults strike while the clients work; all is mended and
//! the clients must get on again; the nodes stop and their disks are read.

mod counts;
mod machine;
mod nemesis;
mod replicas;
mod transactions;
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

use self::machine::Machine;
use self::nemesis::Nemesis;
use self::workload::{Act, Notebook};

const NODES: usize = 3;
const TOPIC: &str = "t";
const PARTITIONS: i32 = 3;
const CLIENT_HOST: &str = "client";

/// The network delivers this often. Timers are finer.
const TICK: Duration = Duration::from_millis(5);
const TIME_OF_FAULTS: Duration = Duration::from_secs(12);
/// For anything that must happen once no fault stands in its way.
const PATIENCE: Duration = Duration::from_secs(30);

/// What a run that passed has done.
#[derive(Debug)]
pub struct Report {
    /// How often things happened.
    pub counts: Counts,
    /// Of the history and of every disk operation. The same seed gives the same one, within a build.
    pub digest: u64,
}

/// How the topic is kept, which decides the faults that it has to survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Durability {
    /// `ack.fsync=auto`: only one node at a time may be without what it had written.
    Replicated,
    /// `ack.fsync=always`: all may lose power at once.
    Synced,
    /// `min.insync.replicas=1`: that syncs too, but a disk may hold the only copy.
    Lone,
}

struct World {
    sim: turmoil::Sim<'static>,
    random: StdRng,
    max_latency_ms: u64,
    machines: Vec<Machine>,
    notebook: Rc<RefCell<Notebook>>,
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
    let (acknowledged, digest) =
        outcome.unwrap_or_else(|_| Err(anyhow!("a panic, shown above")))?;
    Ok(Report { counts: counts.with_acknowledged(acknowledged), digest })
}

fn run(seed: u64) -> Result<(usize, u64)> {
    let mut random = StdRng::seed_from_u64(seed);
    let durability = match random.random_range(0..10) {
        0..6 => Durability::Replicated,
        6..8 => Durability::Synced,
        _ => Durability::Lone,
    };
    let max_latency_ms = random.random_range(1..40);
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .simulation_duration(Duration::MAX)
        .tick_duration(TICK)
        .max_message_latency(Duration::from_millis(max_latency_ms))
        .tcp_capacity(4096)
        .build();
    let machines = (1..=NODES).map(|id| Machine::new(&mut sim, id, random.random())).collect();
    let notebook = Rc::new(RefCell::new(Notebook::default()));
    sim.client(CLIENT_HOST, workload::run(notebook.clone(), durability, random.random()));
    let mut world = World { sim, random, max_latency_ms, machines, notebook };

    world.await_act(Act::Working, "the cluster to form")?;
    Nemesis::new(durability).strike(&mut world, TIME_OF_FAULTS)?;
    world.notebook.borrow_mut().act = Act::Recovering;
    world.await_act(Act::Done, "progress to resume")?;
    world.machines.iter().for_each(Machine::begin_stop);
    world.run_until("the nodes to stop", |world| world.machines.iter().all(Machine::is_down))?;

    let notebook = world.notebook.borrow();
    notebook.check()?;
    replicas::check(&world.machines, &notebook.logs)?;
    let mut digest = DefaultHasher::new();
    (&notebook.history, &notebook.account).hash(&mut digest);
    world.machines.iter().for_each(|machine| machine.disk().digest().hash(&mut digest));
    Ok((notebook.history.acknowledged(), digest.finish()))
}

impl World {
    fn step(&mut self) -> Result<()> {
        self.sim.step().map(drop).map_err(|error| anyhow!("{error}"))
    }

    fn run_for(&mut self, time: Duration) -> Result<()> {
        (0..time.as_millis().div_ceil(TICK.as_millis())).try_for_each(|_| self.step())
    }

    fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = self.sim.elapsed() + PATIENCE;
        while !holds(self) {
            ensure!(
                self.sim.elapsed() < deadline,
                "waited in vain for {what}: {}",
                self.notebook.borrow().awaited
            );
            self.step()?;
        }
        Ok(())
    }

    /// Runs until a node passes `milestone` and gives that node, or else for all of `time`.
    fn lie_in_wait(&mut self, milestone: &str, time: Duration) -> Result<Option<usize>> {
        let deadline = self.sim.elapsed() + time;
        counts::take_sighting(milestone);
        while self.sim.elapsed() < deadline {
            self.step()?;
            if let Some(host) = counts::take_sighting(milestone) {
                return Ok(self.machines.iter().position(|machine| machine.name == host));
            }
        }
        Ok(None)
    }

    fn await_act(&mut self, act: Act, what: &str) -> Result<()> {
        self.run_until(what, |world| world.notebook.borrow().act == act)
    }
}

fn host_name(id: usize) -> String {
    format!("n{id}")
}
