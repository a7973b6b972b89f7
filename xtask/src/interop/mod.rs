//! `cargo xtask interop`: every scenario runs against Apache Kafka and against Ottla. What it
//! observes must be what it expects, and the same on both.

mod assignors;
mod client;
mod clients;
mod cluster_tools;
mod connect;
mod differences;
mod exactly_once;
mod files;
mod franz_go;
mod groups;
mod libraries;
mod mirror;
mod raw;
mod records;
mod run;
mod rust;
mod schemas;
mod secured;
mod show;
mod table;
mod team;
mod tool_modes;
mod tools;
mod verdict;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::peers::{self, Broker, Cluster, Kafka, Kind, Program};
use run::{Run, Target};
use table::{Depth, SCENARIOS, Scenario};
use verdict::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Run only the scenarios whose names contain one of these
    filters: Vec<String>,
    /// Run against one broker, checking only what is expected of it
    #[arg(long, value_name = "BROKER")]
    only: Option<Kind>,
    /// Run the lengthy scenarios against Ottla alone, and leave out the slowest
    #[arg(long)]
    quick: bool,
    /// Also run franz-go's own tests, Kafka Connect and MirrorMaker
    #[arg(long, conflicts_with = "quick")]
    full: bool,
    /// Use the broker that already listens here, with whatever settings it has
    #[arg(long, value_name = "ADDRESS", requires = "only")]
    running: Option<SocketAddr>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
    /// Print every observation, not only the wrong ones
    #[arg(long, short)]
    verbose: bool,
}

impl Options {
    fn depth(&self) -> Depth {
        match (self.quick, self.full) {
            (true, _) => Depth::Quick,
            (_, true) => Depth::Full,
            _ => Depth::Usual,
        }
    }

    fn selects(&self, scenario: &Scenario) -> bool {
        let named = self.filters.iter().any(|filter| scenario.name.contains(filter));
        (named || self.filters.is_empty())
            && self.only.is_none_or(|only| scenario.runs_on(only, self.quick))
    }
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let mut scenarios: Vec<_> = SCENARIOS.iter().filter(|s| options.selects(s)).collect();
    ensure!(!scenarios.is_empty(), "no scenario's name contains any of {:?}", options.filters);
    for left in scenarios.extract_if(.., |scenario| scenario.depth > options.depth()) {
        let run = if left.depth == Depth::Full { "with --full" } else { "without --quick" };
        println!("NOT RUN: {}, which is left to a run {run}", left.name);
    }
    ensure!(!scenarios.is_empty(), "no scenario is left to run");
    let kafka = Kafka::fetch()?;
    let mut outcomes: Vec<Vec<Outcome>> = scenarios.iter().map(|_| Vec::new()).collect();
    for kind in [Kind::Ottla, Kind::Kafka] {
        if options.only.is_some_and(|only| only != kind) {
            continue;
        }
        let (indexes, scenarios): (Vec<_>, Vec<_>) = scenarios
            .iter()
            .copied()
            .enumerate()
            .filter(|(_, s)| s.runs_on(kind, options.quick))
            .unzip();
        let mut record = |index: usize, outcome| outcomes[indexes[index]].push(outcome);
        if let Some(address) = options.running {
            for (index, scenario) in scenarios.iter().enumerate() {
                record(index, play(scenario, kind, Target::Running(address), &kafka));
            }
            continue;
        }
        let program = match kind {
            Kind::Kafka => Program::Kafka(kafka.clone()),
            Kind::Ottla => Program::ottla(options.ottla.as_deref())?,
        };
        play_all(&scenarios, &program, &kafka, record)?;
    }
    let rows: Vec<_> = scenarios.iter().map(|scenario| scenario.name).zip(outcomes).collect();
    let failed = verdict::report(&rows, options.verbose);
    println!("\n{} passed, {failed} failed", rows.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Neighbours in the table that ask for the same settings share a broker: a JVM is slow to start.
fn play_all(
    scenarios: &[&Scenario],
    program: &Program,
    kafka: &Kafka,
    mut record: impl FnMut(usize, Outcome),
) -> Result<()> {
    let kind = program.kind();
    let mut index = 0;
    for (number, group) in scenarios.chunk_by(|a, b| a.settings == b.settings).enumerate() {
        let directory = peers::target().join(format!("interop/{kind}-{number}").to_lowercase());
        if group[0].on_three_nodes {
            for outcome in play_on_cluster(group, program, kafka, &directory)? {
                record(index, outcome);
                index += 1;
            }
            continue;
        }
        let mut broker = Broker::start(program, &directory, group[0].settings)?;
        let mut all_as_expected = true;
        for together in group.chunk_by(|a, b| a.side_by_side && b.side_by_side) {
            broker.ensure_running()?;
            let mut outcomes = match together {
                [alone] => vec![play(alone, kind, Target::Started(&mut broker), kafka)],
                _ => play_side_by_side(together, kind, broker.address(), kafka),
            };
            if let Err(death) = broker.check_alive() {
                outcomes[0].error = Some(death);
            }
            for outcome in outcomes {
                all_as_expected &= outcome.is_as_expected();
                record(index, outcome);
                index += 1;
            }
        }
        if all_as_expected {
            broker.discard()?;
        } else {
            eprintln!("{kind}'s log and data are kept in {}", directory.display());
        }
    }
    Ok(())
}

fn play_on_cluster(
    scenarios: &[&Scenario],
    program: &Program,
    kafka: &Kafka,
    directory: &Path,
) -> Result<Vec<Outcome>> {
    let mut cluster = Cluster::start(program, directory, scenarios[0].settings)?;
    let mut outcomes = Vec::new();
    for scenario in scenarios {
        cluster.ensure_running()?;
        let mut outcome = play(scenario, program.kind(), Target::Cluster(&mut cluster), kafka);
        outcome.error = cluster.check_alive().err().or(outcome.error);
        outcomes.push(outcome);
    }
    if outcomes.iter().all(Outcome::is_as_expected) {
        cluster.nodes.into_iter().try_for_each(Broker::discard)?;
    } else {
        eprintln!("{}'s logs and data are kept in {}", program.kind(), directory.display());
    }
    Ok(outcomes)
}

fn play_side_by_side(
    scenarios: &[&Scenario],
    kind: Kind,
    address: SocketAddr,
    kafka: &Kafka,
) -> Vec<Outcome> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(scenarios.iter().map(|scenario| {
            scope.spawn(move || play(scenario, kind, Target::Running(address), kafka))
        }));
        threads.into_iter().map(|thread| thread.join().expect("a scenario panicked")).collect()
    })
}

fn play(scenario: &Scenario, kind: Kind, target: Target<'_>, kafka: &Kafka) -> Outcome {
    let start = Instant::now();
    let mut run = Run::new(kind, target, kafka);
    let error = run.meet_broker().and_then(|()| (scenario.play)(&mut run)).err();
    let outcome = Outcome { kind, observations: run.finish(), error, took: start.elapsed() };
    eprintln!("{kind}: {} ... {}", scenario.name, outcome.summary());
    outcome
}
