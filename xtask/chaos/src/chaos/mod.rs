//! `cargo xtask chaos`: three real processes under load and seeded faults. `docs/testing.md` says
//! what is checked.

mod logs;
mod nemesis;
mod power;
mod proxy;
mod sickness;
mod streams;
mod transactions;
mod workload;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ottla_harness::console::{self, Progress};
use ottla_harness::disk::{self, FileSystem};
use ottla_harness::{Cluster, Program, target_dir};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use nemesis::{Fault, Nemesis};
use sickness::Hardware;
use transactions::Transactions;
use workload::Workload;

/// Short timers, so that a fault takes seconds.
const TIMERS: [&str; 6] = [
    "broker.heartbeat.interval.ms=100",
    "broker.session.timeout.ms=1000",
    "controller.quorum.fetch.timeout.ms=500",
    "replica.lag.time.max.ms=1000",
    "replica.fetch.wait.max.ms=200",
    "leader.imbalance.check.interval.seconds=1",
];
const SETTINGS: [&str; 3] = [
    "log.scrub.interval.ms=5000",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
];
const NO_MOUNTS: &str =
    "fill-disk and hang-disk need disks of their own; --no-mounts leaves them out";
const PARTITIONS: i32 = 6;
/// Fewer would mean that the faults met no load. A healthy run has several times as many.
const MIN_ACKNOWLEDGED_PER_FAULT: usize = 100;
const MIN_COMMITS_PER_FAULT: usize = 5;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How many faults to inflict
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    faults: u32,
    /// Chooses the faults, their nodes and their lengths [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Inflict only these kinds
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    only: Vec<Fault>,
    /// Leave out the kinds that mount disks, which takes root
    #[arg(long, conflicts_with_all = ["only", "streams", "power_cut"])]
    no_mounts: bool,
    /// Give the nodes their default timers, and not timers of about a second
    #[arg(long, conflicts_with = "power_cut")]
    default_timers: bool,
    /// Instead, have Kafka Streams count a million records while nodes and its instances are killed
    #[arg(long, conflicts_with_all = ["faults", "only"])]
    streams: bool,
    /// Instead, cut the power of nodes whose data is on this file system. Takes root
    #[arg(long, value_name = "FILE_SYSTEM", conflicts_with_all = ["faults", "only", "streams"])]
    power_cut: Option<FileSystem>,
    /// How many power cuts
    #[arg(long, default_value_t = 10, requires = "power_cut", value_parser = clap::value_parser!(u32).range(1..))]
    cuts: u32,
    /// How many nodes lose their power
    #[arg(long, default_value_t = 3, requires = "power_cut", value_parser = clap::value_parser!(u8).range(1..=3))]
    nodes: u8,
    /// A setting for every node
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
}

impl Options {
    /// The kinds of fault that the run draws.
    fn kinds(&self) -> Vec<Fault> {
        let kinds = if self.only.is_empty() { Fault::value_variants() } else { &self.only };
        kinds.iter().copied().filter(|kind| !(self.no_mounts && kind.needs_mounts())).collect()
    }
}

/// What became of one kind of fault.
#[derive(Debug, Default)]
struct FaultStats {
    faults: usize,
    acknowledged: usize,
    longest_wait: Duration,
    default_client_wait: Option<Duration>,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    if options.power_cut.is_some() {
        disk::isolate_mounts()?;
    } else if !options.streams && options.kinds().into_iter().any(Fault::needs_mounts) {
        disk::isolate_mounts().context(NO_MOUNTS)?;
    }
    let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let directory = target_dir().join("chaos");
    let program = Program::ottla(options.ottla.as_deref())?;
    eprintln!("Seed {seed}. The nodes' data and logs are in {}", directory.display());
    let timers = TIMERS.into_iter().filter(|_| !options.default_timers);
    let settings = Vec::from_iter(timers.chain(SETTINGS).chain(options.set.iter().map(|s| &**s)));
    let outcome = match options.power_cut {
        Some(file_system) => power::run(options, file_system, &program, seed, &directory),
        None if options.streams => {
            streams::run(Cluster::start(&program, &directory, &settings)?, seed, &directory)
        }
        None => inflict_faults(options, &program, &settings, seed, &directory),
    };
    outcome.with_context(|| format!("seed {seed}"))?;
    Ok(ExitCode::SUCCESS)
}

fn inflict_faults(
    options: &Options,
    program: &Program,
    settings: &[&str],
    seed: u64,
    directory: &Path,
) -> Result<()> {
    let (python, kinds) = (ottla_harness::python()?, &options.kinds());
    let (hardware, mut cluster) = Hardware::start(program, directory, settings, kinds)?;
    let transactions = Transactions::start(&python, &mut cluster, directory)?;
    let topic = cluster.create_topic("chaos", PARTITIONS, &["segment.bytes=1048576"])?;
    let workload =
        Workload::start(&python, &cluster.bootstrap(), &topic, directory.join("clients.log"))?;
    let mut nemesis = Nemesis::new(cluster, workload, topic, seed);
    nemesis.await_writes()?;
    nemesis.workload.take_longest_wait();

    let plan = plan(kinds, options.faults as usize, &mut nemesis.random);
    let (mut by_kind, start) = (BTreeMap::<_, FaultStats>::new(), Instant::now());
    let progress = Progress::new(plan.len());
    for (number, &fault) in (1..).zip(&plan) {
        let before = nemesis.workload.acknowledged.len();
        let inflicted = nemesis.inflict(fault, &hardware);
        let default_client_wait =
            inflicted.with_context(|| format!("fault {number}, {fault:?}"))?;
        let (stats, wait) =
            (by_kind.entry(fault).or_default(), nemesis.workload.take_longest_wait());
        stats.faults += 1;
        stats.acknowledged += nemesis.workload.acknowledged.len() - before;
        stats.longest_wait = stats.longest_wait.max(wait);
        stats.default_client_wait = stats.default_client_wait.max(default_client_wait);
        progress
            .step(&format!("fault {number}, {fault:?}: a send waited {}", console::duration(wait)));
    }
    drop(progress);
    nemesis.workload.stop_writing();
    let commits = transactions.finish()?;
    ensure!(commits >= plan.len() * MIN_COMMITS_PER_FAULT, "only {commits} transactions committed");
    let records = check_history(&mut nemesis)?;
    let truncations = nemesis.truncations()?;

    println!("{}", table(&by_kind));
    for kind in kinds {
        let FaultStats { faults, acknowledged, .. } = by_kind.remove(kind).unwrap_or_default();
        ensure!(faults >= plan.len() / kinds.len(), "{kind:?} came only {faults} times");
        let is_loaded = acknowledged >= faults * MIN_ACKNOWLEDGED_PER_FAULT;
        ensure!(is_loaded, "only {acknowledged} records were acknowledged during {kind:?}");
    }
    let strandings = plan.iter().filter(|&&fault| fault == Fault::Strand).count();
    ensure!(truncations >= strandings / 4, "only {truncations} logs were truncated");
    println!(
        "\nSeed {seed} passed: {} faults in {}, {records} records acknowledged and read, no \
         failed send, {truncations} truncations, {commits} transactions committed and copied once.",
        plan.len(),
        console::duration(start.elapsed()),
    );
    Ok(())
}

fn table(by_kind: &BTreeMap<Fault, FaultStats>) -> console::Table {
    let header =
        ["Fault", "Times", "Acknowledged", "Longest wait of a send", "With default settings"];
    let mut table = console::Table::new(&header, 1..5);
    for (fault, stats) in by_kind {
        table.add_row([
            format!("{fault:?}"),
            stats.faults.to_string(),
            stats.acknowledged.to_string(),
            console::duration(stats.longest_wait),
            stats.default_client_wait.map_or_else(|| "-".to_owned(), console::duration),
        ]);
    }
    table
}

/// Every kind equally often, in a random order.
fn plan(kinds: &[Fault], faults: usize, random: &mut StdRng) -> Vec<Fault> {
    let mut plan = Vec::from_iter(kinds.iter().copied().cycle().take(faults));
    plan.shuffle(random);
    plan
}

/// Kills the nodes, checks the clients' history against the logs, and returns how many records were
/// acknowledged.
fn check_history(nemesis: &mut Nemesis) -> Result<usize> {
    nemesis.await_clients("the last acknowledgement", Workload::is_drained)?;
    nemesis.await_in_sync()?;
    // A lost record would keep the reader waiting. The history's error names that record, so it is
    // reported first.
    let caught_up = nemesis.await_clients("the reader", |it| it.reads >= it.acknowledged.len());
    for node in &mut nemesis.cluster.nodes {
        node.kill()?;
    }
    nemesis.workload.history.check(&logs::read(&nemesis.cluster, &nemesis.topic)?)?;
    caught_up.map(|()| nemesis.workload.acknowledged.len())
}
