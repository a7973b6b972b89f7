//! `cargo xtask`: builds and starts the program that does a task.
//!
//! Each program is a crate in this directory, and this one depends on none of them. A task
//! therefore builds only what it needs, and in the profile that suits it.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;

/// Ottla's long-running checks and benchmarks. Each has a --help of its own.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run real clients and raw requests against Ottla and Apache Kafka, and compare the results
    #[command(visible_alias = "interop")]
    Conformance(Forwarded),
    /// Measure Ottla beside Apache Kafka, or beside another build of itself
    Bench(Forwarded),
    /// Run a simulated cluster and its clients through the faults of many seeds
    Sim(Forwarded),
    /// Break three nodes, their disks and their links under load, and check that nothing is lost
    Chaos(Forwarded),
    /// Flood a node that has 512 MiB, and check that a good client is served throughout
    Abuse(Forwarded),
    /// Feed the parsers what libFuzzer comes up with
    Fuzz(Forwarded),
    /// Check the concurrent primitives with loom, and see each model fail against a planted bug
    Loom(Forwarded),
    /// See each safety test fail against a planted bug
    Planted(Forwarded),
    /// Install the last commit outside the checkout, and use each crate from a new project
    Package(Forwarded),
    /// Run a cluster of three nodes on this machine, until Ctrl-C
    Cluster(Forwarded),
}

/// The arguments of a task, which only its program understands.
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    /// Add --help to the task's name to list them
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Task {
    /// The arguments of `cargo run`.
    fn cargo_arguments(self) -> Vec<OsString> {
        let (package, profile, subcommand, task) = match self {
            Self::Conformance(task) => ("ottla-conformance", "dev", None, task),
            Self::Bench(task) if task.has("--unoptimised") => ("ottla-bench", "dev", None, task),
            Self::Bench(task) => ("ottla-bench", "load", None, task),
            Self::Sim(task) => ("ottla-simulation", "sim", None, task),
            Self::Chaos(task) => ("ottla-chaos", "dev", Some("chaos"), task),
            Self::Abuse(task) => ("ottla-chaos", "dev", Some("abuse"), task),
            Self::Fuzz(task) => ("ottla-checks", "dev", Some("fuzz"), task),
            Self::Loom(task) => ("ottla-checks", "dev", Some("loom"), task),
            Self::Planted(task) => ("ottla-checks", "dev", Some("planted"), task),
            Self::Package(task) => ("ottla-checks", "dev", Some("package"), task),
            Self::Cluster(task) => ("ottla-harness", "dev", None, task),
        };
        let fixed = ["--package", package, "--profile", profile, "--"];
        fixed.into_iter().chain(subcommand).map(OsString::from).chain(task.arguments).collect()
    }
}

impl Forwarded {
    fn has(&self, flag: &str) -> bool {
        self.arguments.iter().any(|argument| argument == flag)
    }
}

fn main() -> ExitCode {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg("run").args(Task::parse().cargo_arguments());
    // As in `ottla_harness::cargo`: these describe this package, and would have `ring` rebuilt.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    eprintln!("error: cannot run cargo: {}", cargo.exec());
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cargo_run(line: &str) -> String {
        let task = Task::try_parse_from(line.split(' ')).unwrap();
        task.cargo_arguments().join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn interop_is_a_name_for_the_conformance_suite() {
        assert_eq!(cargo_run("xtask interop --full"), cargo_run("xtask conformance --full"));
    }

    #[test]
    fn every_argument_reaches_the_program_even_help() {
        assert_eq!(
            cargo_run("xtask chaos --help --only strand,kill-all -h"),
            "--package ottla-chaos --profile dev -- chaos --help --only strand,kill-all -h"
        );
    }

    #[test]
    fn the_load_generator_is_optimised_unless_told_otherwise() {
        assert!(cargo_run("xtask bench small").contains("--profile load"));
        assert!(cargo_run("xtask bench small --unoptimised").contains("--profile dev"));
    }
}
