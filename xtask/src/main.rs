//! Ottla's long-running checks and benchmarks.

mod abuse;
mod bench;
mod chaos;
mod driver;
mod fuzz;
mod interop;
mod local;
mod package;
mod peers;
mod planted;
mod wire;

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// Ottla's long-running checks and benchmarks.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run real clients and raw requests against Ottla and Apache Kafka, and compare the results
    Interop(interop::Options),
    /// Measure Ottla beside Apache Kafka: one node, three nodes, and the clients
    Bench(bench::Options),
    /// Kill, freeze and restart three nodes under load, and check that nothing is lost
    Chaos(chaos::Options),
    /// Flood a node that has 512 MiB, and check that a good client is served throughout
    Abuse(abuse::Options),
    /// Feed the parsers what libFuzzer comes up with
    Fuzz(fuzz::Options),
    /// Install the last commit outside the checkout, and use each crate from a new project
    Package(package::Options),
    /// Run a cluster of three nodes on this machine, until Ctrl-C
    Cluster(local::Options),
    /// Run a simulated cluster and its clients through the faults of many seeds
    #[command(disable_help_flag = true)]
    Sim {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check the concurrent primitives with loom, and see each model fail against a planted bug
    Loom {
        /// Plant no bugs
        #[arg(long)]
        quick: bool,
    },
    /// See each safety test fail against a planted bug
    Planted(planted::Options),
    /// Ottla's client, as interop starts it
    #[command(hide = true)]
    Driver { address: String },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Interop(options) => interop::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Chaos(options) => chaos::run(&options),
        Task::Abuse(options) => abuse::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Package(options) => package::run(&options),
        Task::Cluster(options) => local::run(&options),
        Task::Sim { arguments } => simulate(&arguments),
        Task::Loom { quick } => planted::loom(quick),
        Task::Planted(options) => planted::run(&options),
        Task::Driver { address } => driver::run(&address),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// The simulator is a program of its own, so that the other tasks need not build a broker.
fn simulate(arguments: &[String]) -> anyhow::Result<ExitCode> {
    let mut cargo = peers::cargo(peers::workspace());
    cargo.args(["run", "--package", "ottla-simulation", "--profile", "sim", "--"]).args(arguments);
    Err(cargo.exec()).context("cannot run cargo")
}
