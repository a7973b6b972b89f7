//! `cargo xtask chaos`: three real processes under load and seeded faults. `docs/testing.md` says
//! what is checked.

mod disk;
mod faults;
mod logs;
mod power;
mod streams;
mod transactions;
mod workload;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::peers::{self, Cluster, Program};
use crate::wire::Topic;
use disk::FileSystem;
use faults::{Fault, Stage};
use transactions::Transactions;
use workload::Workload;

/// Short timers, so that a fault takes seconds.
const SETTINGS: [&str; 8] = [
    "broker.heartbeat.interval.ms=100",
    "broker.session.timeout.ms=1000",
    "controller.quorum.fetch.timeout.ms=500",
    "replica.lag.time.max.ms=1000",
    "replica.fetch.wait.max.ms=200",
    "leader.imbalance.check.interval.seconds=1",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
];
const PARTITIONS: i32 = 6;
/// A fault lasts long enough for several times as many.
const MIN_ACKNOWLEDGED_PER_FAULT: usize = 100;
const MIN_COMMITS_PER_FAULT: usize = 5;
/// What a follower logs when it has truncated.
const TRUNCATION: &str = "cut a log to match its leader's";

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

/// What became of one kind of fault.
#[derive(Debug, Default)]
struct Tally {
    faults: usize,
    acknowledged: usize,
    longest_wait: Duration,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    if options.power_cut.is_some() {
        disk::isolate_mounts()?;
    }
    let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let directory = peers::target().join("chaos");
    let program = Program::ottla(options.ottla.as_deref())?;
    eprintln!("Seed {seed}. The nodes' data and logs are in {}", directory.display());
    let settings = Vec::from_iter(SETTINGS.into_iter().chain(options.set.iter().map(|s| &**s)));
    let cluster = || Cluster::start(&program, &directory, &settings);
    let outcome = match options.power_cut {
        Some(file_system) => power::play(options, file_system, &program, seed, &directory),
        None if options.streams => streams::play(cluster()?, seed, &directory),
        None => play(options, cluster()?, seed, &directory),
    };
    outcome.with_context(|| format!("seed {seed}"))?;
    Ok(ExitCode::SUCCESS)
}

fn play(options: &Options, mut cluster: Cluster, seed: u64, directory: &Path) -> Result<()> {
    let python = peers::python()?;
    let transactions = Transactions::start(&python, &mut cluster, directory)?;
    let topic = cluster.create_topic("chaos", PARTITIONS, &["segment.bytes=1048576"])?;
    let workload =
        Workload::start(&python, &cluster.bootstrap(), &topic, directory.join("clients.log"))?;
    let mut stage = Stage { cluster, workload, random: StdRng::seed_from_u64(seed) };
    stage.await_writes()?;
    stage.workload.take_longest_wait();

    let kinds = if options.only.is_empty() { Fault::value_variants() } else { &options.only };
    let plan = plan(kinds, options.faults as usize, &mut stage.random);
    let (mut tallies, start) = (BTreeMap::<_, Tally>::new(), Instant::now());
    for (number, &fault) in (1..).zip(&plan) {
        let before = stage.workload.acknowledged.len();
        stage.inflict(fault).with_context(|| format!("fault {number}, {fault:?}"))?;
        let (tally, wait) = (tallies.entry(fault).or_default(), stage.workload.take_longest_wait());
        tally.faults += 1;
        tally.acknowledged += stage.workload.acknowledged.len() - before;
        tally.longest_wait = tally.longest_wait.max(wait);
        eprintln!("{:.0?}: fault {number}, {fault:?}: a send waited {wait:.1?}", start.elapsed());
    }
    stage.workload.stop_writing();
    let commits = transactions.finish()?;
    ensure!(commits >= plan.len() * MIN_COMMITS_PER_FAULT, "only {commits} transactions committed");
    let records = check_history(&mut stage, &topic)?;
    let mut truncations = 0;
    for node in &stage.cluster.nodes {
        truncations += fs::read_to_string(node.log())?.matches(TRUNCATION).count();
    }

    println!("| Fault | Times | Acknowledged | Longest wait of a send |\n|---|--:|--:|--:|");
    for (fault, Tally { faults, acknowledged, longest_wait }) in &tallies {
        println!("| {fault:?} | {faults} | {acknowledged} | {longest_wait:.1?} |");
    }
    for kind in kinds {
        let Tally { faults, acknowledged, .. } = tallies.remove(kind).unwrap_or_default();
        ensure!(faults >= plan.len() / kinds.len(), "{kind:?} came only {faults} times");
        let is_loaded = acknowledged >= faults * MIN_ACKNOWLEDGED_PER_FAULT;
        ensure!(is_loaded, "only {acknowledged} records were acknowledged during {kind:?}");
    }
    let strandings = plan.iter().filter(|&&fault| fault == Fault::Strand).count();
    ensure!(truncations >= strandings / 4, "only {truncations} logs were truncated");
    println!(
        "\nSeed {seed} passed: {} faults in {:.0?}, {records} records acknowledged and read, no \
         failed send, {truncations} truncations, {commits} transactions committed and copied once.",
        plan.len(),
        start.elapsed(),
    );
    Ok(())
}

/// Every kind equally often, in a random order.
fn plan(kinds: &[Fault], faults: usize, random: &mut StdRng) -> Vec<Fault> {
    let mut plan = Vec::from_iter(kinds.iter().copied().cycle().take(faults));
    plan.shuffle(random);
    plan
}

/// Ends the cluster, and sets the history against the logs. Counts their records.
fn check_history(stage: &mut Stage, topic: &Topic) -> Result<usize> {
    stage.await_clients("the last acknowledgement", Workload::is_drained)?;
    stage.await_in_sync()?;
    // A lost record would keep the reader waiting, and the history names it.
    let caught_up = stage.await_clients("the reader", |it| it.reads >= it.acknowledged.len());
    for node in &mut stage.cluster.nodes {
        node.kill()?;
    }
    stage.workload.history.check(&logs::read(&stage.cluster, topic)?)?;
    caught_up.map(|()| stage.workload.acknowledged.len())
}
