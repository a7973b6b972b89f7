//! The differential run: starts Ottla and then Apache Kafka, runs the scenarios against each, and
//! compares what they observed.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Result, ensure};
use ottla_harness::console::Progress;
use ottla_harness::{Broker, BrokerKind, Cluster, Kafka, Program, target_dir};

use crate::compare::{self, Outcome};
use crate::run::Target;
use crate::table::{Depth, SCENARIOS, Scenario};
use crate::{drivers, transcript};

/// Run real clients and raw requests against Ottla and Apache Kafka, and compare the results
#[derive(Debug, clap::Parser)]
#[command(bin_name = "cargo xtask conformance")]
pub struct Options {
    /// Run only the scenarios whose names contain one of these
    filters: Vec<String>,
    /// Run against one broker, checking only what is expected of it
    #[arg(long, value_name = "BROKER")]
    only: Option<BrokerKind>,
    /// Run the lengthy scenarios against Ottla alone, and leave out the slowest
    #[arg(long)]
    quick: bool,
    /// Also run franz-go's own tests, Kafka Connect and MirrorMaker
    #[arg(long, conflicts_with = "quick")]
    full: bool,
    /// Run only the raw scenarios, which `cargo test` runs too
    #[arg(long)]
    raw: bool,
    /// Run the raw scenarios against Kafka alone, and rewrite their transcripts
    #[arg(long, conflicts_with_all = ["only", "quick", "running", "ottla"])]
    record: bool,
    /// Use the broker that already listens here, with whatever settings it has
    #[arg(long, value_name = "ADDRESS", requires = "only")]
    running: Option<SocketAddr>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
    /// Print every observation, not only the wrong ones
    #[arg(long, short)]
    verbose: bool,
    /// Be the driver of Ottla's client. Scenarios start this program again in that way
    #[arg(long, value_name = "ADDRESS", hide = true, exclusive = true)]
    driver: Option<String>,
}

impl Options {
    fn depth(&self) -> Depth {
        match (self.quick, self.full) {
            (true, _) => Depth::Quick,
            (_, true) => Depth::Full,
            _ => Depth::Usual,
        }
    }

    fn runs(&self, scenario: &Scenario, kind: BrokerKind) -> bool {
        let only = if self.record { Some(BrokerKind::Kafka) } else { self.only };
        only.is_none_or(|only| only == kind) && scenario.runs_on(kind, self.quick)
    }

    fn selects(&self, scenario: &Scenario) -> bool {
        let is_named = self.filters.iter().any(|filter| scenario.name.contains(filter));
        (is_named || self.filters.is_empty())
            && (scenario.is_raw || !(self.raw || self.record))
            && BROKERS.into_iter().any(|kind| self.runs(scenario, kind))
    }
}

const BROKERS: [BrokerKind; 2] = [BrokerKind::Ottla, BrokerKind::Kafka];

/// Runs the scenarios that `options` select, and prints a table of the results.
pub fn run(options: &Options) -> Result<ExitCode> {
    if let Some(address) = &options.driver {
        return drivers::rust::run(address);
    }
    let mut scenarios = Vec::from_iter(SCENARIOS.iter().filter(|it| options.selects(it)));
    ensure!(!scenarios.is_empty(), "no scenario's name contains any of {:?}", options.filters);
    for left in scenarios.extract_if(.., |scenario| scenario.depth > options.depth()) {
        let run = if left.depth == Depth::Full { "with --full" } else { "without --quick" };
        println!("NOT RUN: {}, which is left to a run {run}", left.name);
    }
    ensure!(!scenarios.is_empty(), "no scenario is left to run");

    let kafka = Kafka::fetch()?;
    let mut rows = Vec::from_iter(scenarios.iter().map(|scenario| (scenario.name, Vec::new())));
    for kind in BROKERS {
        let own = scenarios.iter().zip(&mut rows).filter(|(it, _)| options.runs(it, kind));
        let (scenarios, rows): (Vec<&Scenario>, Vec<_>) = own.unzip();
        if scenarios.is_empty() {
            continue;
        }
        let outcomes = run_against(kind, &scenarios, &kafka, options)?;
        for ((_, row), outcome) in rows.into_iter().zip(outcomes) {
            row.push(outcome);
        }
    }
    let failed = compare::report(&rows, options.verbose);
    println!("\n{} passed, {failed} failed", rows.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The outcome of each of `scenarios` on one broker, in their order.
fn run_against(
    kind: BrokerKind,
    scenarios: &[&Scenario],
    kafka: &Kafka,
    options: &Options,
) -> Result<Vec<Outcome>> {
    let runner = || Runner { kind, kafka, progress: Progress::new(scenarios.len()) };
    if let Some(address) = options.running {
        // Its settings are unknown, so its answers say nothing about the transcripts.
        let runner = runner();
        return Ok(scenarios.iter().map(|it| runner.one(it, Target::Running(address))).collect());
    }
    let program = match kind {
        BrokerKind::Kafka => Program::Kafka(kafka.clone()),
        BrokerKind::Ottla => Program::ottla(options.ottla.as_deref())?,
    };
    let mut outcomes = runner().all(scenarios, &program)?;
    for (scenario, outcome) in scenarios.iter().zip(&mut outcomes) {
        if kind == BrokerKind::Kafka && scenario.is_raw && outcome.is_as_expected() {
            let keep = if options.record { transcript::record } else { transcript::check_fresh };
            outcome.error = keep(scenario.name, outcome).err();
        }
    }
    Ok(outcomes)
}

/// Runs scenarios against brokers of one kind.
struct Runner<'a> {
    kind: BrokerKind,
    /// For its tools and its Java client, whichever broker is under test.
    kafka: &'a Kafka,
    progress: Progress,
}

impl Runner<'_> {
    /// Adjacent scenarios that ask for the same settings share a broker, since a JVM is slow to
    /// start.
    fn all(&self, scenarios: &[&Scenario], program: &Program) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for (number, sharing) in scenarios.chunk_by(|a, b| a.settings == b.settings).enumerate() {
            let name = format!("{}-{number}", self.kind).to_lowercase();
            let directory = target_dir().join("conformance").join(name);
            let run = if sharing[0].on_three_nodes { Self::on_cluster } else { Self::on_one_node };
            outcomes.extend(run(self, sharing, program, &directory)?);
        }
        Ok(outcomes)
    }

    fn on_one_node(
        &self,
        scenarios: &[&Scenario],
        program: &Program,
        directory: &Path,
    ) -> Result<Vec<Outcome>> {
        let mut broker = Broker::start(program, directory, scenarios[0].settings)?;
        let mut outcomes = Vec::new();
        for together in scenarios.chunk_by(|a, b| a.side_by_side && b.side_by_side) {
            broker.ensure_running()?;
            let mut latest = match together {
                [alone] => vec![self.one(alone, Target::Started(&mut broker))],
                _ => self.side_by_side(together, broker.address()),
            };
            if let Err(death) = broker.check_alive() {
                latest[0].error = Some(death);
            }
            outcomes.extend(latest);
        }
        self.clean_up(vec![broker], &outcomes, directory)?;
        Ok(outcomes)
    }

    fn on_cluster(
        &self,
        scenarios: &[&Scenario],
        program: &Program,
        directory: &Path,
    ) -> Result<Vec<Outcome>> {
        let mut cluster = Cluster::start(program, directory, scenarios[0].settings)?;
        let mut outcomes = Vec::new();
        for scenario in scenarios {
            cluster.ensure_running()?;
            let mut outcome = self.one(scenario, Target::Cluster(&mut cluster));
            outcome.error = cluster.check_alive().err().or(outcome.error);
            outcomes.push(outcome);
        }
        self.clean_up(cluster.nodes, &outcomes, directory)?;
        Ok(outcomes)
    }

    fn side_by_side(&self, scenarios: &[&Scenario], address: SocketAddr) -> Vec<Outcome> {
        thread::scope(|scope| {
            let spawn = |it| scope.spawn(move || self.one(it, Target::Running(address)));
            let threads = Vec::from_iter(scenarios.iter().copied().map(spawn));
            threads.into_iter().map(|thread| thread.join().expect("a scenario panicked")).collect()
        })
    }

    fn one(&self, scenario: &Scenario, target: Target<'_>) -> Outcome {
        let outcome = scenario.run(self.kind, target, Some(self.kafka));
        self.progress.step(&format!("{}: {} ... {}", self.kind, scenario.name, outcome.summary()));
        outcome
    }

    /// Ends the nodes, and deletes their data unless it may explain a failure.
    fn clean_up(&self, nodes: Vec<Broker>, outcomes: &[Outcome], directory: &Path) -> Result<()> {
        if outcomes.iter().all(Outcome::is_as_expected) {
            return nodes.into_iter().try_for_each(Broker::discard);
        }
        let kept = format!("{}'s logs and data are kept in {}", self.kind, directory.display());
        self.progress.note(&kept);
        Ok(())
    }
}
