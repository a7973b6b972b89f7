//! `cargo xtask conformance`.

use std::process::ExitCode;

use clap::Parser;
use ottla_conformance::Options;
use ottla_harness::console;

fn main() -> ExitCode {
    console::exit_code(ottla_conformance::run(&Options::parse()))
}
