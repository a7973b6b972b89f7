//! Ottla's long-running checks and benchmarks.

mod bench;
mod interop;
mod peers;
mod wire;

use std::process::ExitCode;

use clap::Parser;

/// Ottla's long-running checks and benchmarks.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run real clients and raw requests against Ottla and Apache Kafka, and compare the results
    Interop(interop::Options),
    /// Measure one node of Ottla beside one node of Apache Kafka
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Interop(options) => interop::run(&options),
        Task::Bench(options) => bench::run(&options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
