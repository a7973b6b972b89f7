//! Real Ottla processes under stress: faults while clients work, and floods.

mod abuse;
mod chaos;

use std::process::ExitCode;

use clap::Parser;
use ottla_harness::console;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Break three nodes, their disks and their links under load, and check that nothing is lost
    Chaos(chaos::Options),
    /// Flood a node that has 512 MiB, and check that a good client is served throughout
    Abuse(abuse::Options),
}

fn main() -> ExitCode {
    console::exit_code(match Task::parse() {
        Task::Chaos(options) => chaos::run(&options),
        Task::Abuse(options) => abuse::run(&options),
    })
}
