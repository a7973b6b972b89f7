//! The checks that build the workspace anew: with a bug planted, under loom, with a fuzzer's
//! coverage counters, or from its packages.

mod fuzz;
mod package;
mod planted;

use std::process::ExitCode;

use clap::Parser;
use ottla_harness::console;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Feed the parsers what libFuzzer comes up with
    Fuzz(fuzz::Options),
    /// Check the concurrent primitives with loom, and see each model fail against a planted bug
    Loom {
        /// Plant no bugs
        #[arg(long)]
        quick: bool,
    },
    /// See each safety test fail against a planted bug
    Planted(planted::Options),
    /// Install the last commit outside the checkout, and use each crate from a new project
    Package(package::Options),
}

fn main() -> ExitCode {
    console::exit_code(match Task::parse() {
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Loom { quick } => planted::loom(quick),
        Task::Planted(options) => planted::run(&options),
        Task::Package(options) => package::run(&options),
    })
}
