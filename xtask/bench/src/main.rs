//! `cargo xtask bench`: Ottla beside Apache Kafka, or beside another build of itself, under the
//! same load. `docs/benchmarks.md` gives the method.

mod bare;
mod baseline;
mod callers;
mod charts;
mod clients;
mod comparison;
mod disk;
mod figure;
mod load;
mod long_link;
mod machine;
mod plan;
mod report;
mod results;
mod rocketmq;
mod row;
mod session;
mod sick_disks;
mod tables;
mod testbed;
mod threads;
mod topic;
mod workloads;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ottla_harness::{BrokerKind, console};

use crate::results::Results;
use crate::row::Tier;
use crate::session::Session;
use crate::testbed::bench_dir;

/// Measure Ottla beside Apache Kafka, or beside another build of itself
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Run only these rows, or those whose names start with these words. docs/benchmarks.md lists
    /// them [default: the headline rows]
    filters: Vec<String>,
    /// Run every row that the manual's results have
    #[arg(long, conflicts_with = "filters")]
    full: bool,
    /// Keep what the last run has measured, and measure only the rest
    #[arg(long, conflicts_with = "baseline")]
    resume: bool,
    /// Measured runs per row [default: 3, and 1 for a sustained row]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    runs: Option<u8>,
    /// The longest that a run sends for, such as `5s` [default: the row's own]
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// The longest that a JVM warms up for a row. A short one tests the row, and wrongs the JVM
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    warm_up: Option<Duration>,
    /// Measure one broker alone, and no bare loop. With `ottla`, its clients are measured alone too
    #[arg(long, value_name = "BROKER")]
    only: Option<BrokerKind>,
    /// Measure the bare loops, even with --only
    #[arg(long, requires = "only")]
    bare: bool,
    /// Measure Ottla beside this other `ottla` binary, in turns, and not beside Kafka
    #[arg(long, value_name = "PATH", conflicts_with = "only")]
    baseline: Option<PathBuf>,
    /// A broker setting for Ottla, and for the baseline
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
    /// Use this `ottla-bench-client` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla_client: Option<PathBuf>,
    /// Keep the unoptimised load generator. This tests the benchmark; the figures mean nothing
    #[arg(long)]
    unoptimised: bool,
}

fn main() -> ExitCode {
    console::exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<ExitCode> {
    let tables = match &options.filters[..] {
        [] => row::up_to(if options.full { Tier::Full } else { Tier::Headline }),
        filters => row::named(filters)?,
    };
    ensure!(
        options.unoptimised || !cfg!(debug_assertions),
        "this load generator is not optimised; start it with `cargo xtask bench`"
    );
    rlimit::increase_nofile_limit(1 << 20).context("cannot raise the limit on descriptors")?;
    let mut session = start_session(options)?;
    match &options.baseline {
        Some(baseline) => baseline::run(options, baseline, tables, &mut session)?,
        None => comparison::run(options, tables, &mut session)?,
    }
    eprintln!("Every run's raw figures are in {}", session.file.display());
    Ok(if session.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn start_session(options: &Options) -> Result<Session> {
    fs::create_dir_all(bench_dir())?;
    let name = if options.baseline.is_some() { "baseline.json" } else { "results.json" };
    let file = bench_dir().join(name);
    let results = if options.resume { Results::load(&file)? } else { Results::new() };
    let Options { runs, time, .. } = *options;
    // An unoptimised run only tests the benchmark, so it need not wait for a JIT compiler.
    let max_warm_up = options.warm_up.or(cfg!(debug_assertions).then_some(Duration::ZERO));
    let mut session = Session { results, file, runs, time, max_warm_up, failures: Vec::new() };
    if options.resume {
        session.note("The run was made in parts, with `--resume`.");
    }
    if let Some(runs) = runs {
        session.note(format!("Runs per row: {runs}."));
    }
    if let Some(time) = time {
        session.note(format!("A run sent for {} at most.", console::duration(time)));
    }
    if let Some(most) = options.warm_up {
        session.note(format!("**A JVM warmed up for {} at most.**", console::duration(most)));
    }
    if cfg!(debug_assertions) {
        session.note("The load generator was not optimised: these figures mean nothing.");
    }
    if !options.set.is_empty() {
        session.note(format!("Ottla ran with `{}`.", options.set.join("`, `")));
    }
    Ok(session)
}
