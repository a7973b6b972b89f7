//! `cargo xtask planted` and `cargo xtask loom`: proof that the safety tests can fail.
//!
//! Each crate lists bugs in its `planted-bugs.toml`. They are planted one at a time in a copy of
//! the workspace, so the shipped code holds no trace of them.

mod bug;
mod sandbox;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use bug::Bug;
use sandbox::{Sandbox, TestResult};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Plant only the bugs whose crate or name contains one of these words
    filters: Vec<String>,

    /// Only check that each bug still fits the source
    #[arg(long)]
    check: bool,

    /// Plant the bugs that the simulator must catch, and run that instead of the tests
    #[arg(long)]
    simulated: bool,
}

/// Plants the bugs that ordinary tests must catch.
pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let bugs = Bug::load_all()?;
    if options.check {
        println!("{} bugs fit the source", bugs.len());
        return Ok(ExitCode::SUCCESS);
    }
    let is_chosen = |bug: &Bug| {
        let matches = |word: &String| bug.directory.contains(word) || bug.name.contains(word);
        !bug.loom && (options.filters.is_empty() || options.filters.iter().any(matches))
    };
    let (sandbox, mut bugs) =
        (Sandbox::prepare()?, Vec::from_iter(bugs.into_iter().filter(is_chosen)));
    if options.simulated {
        bugs.retain(|bug| bug.simulated);
        return try_each(&bugs, |bug| sandbox.simulate_bug(bug));
    }
    plant(&sandbox, &bugs)
}

/// Runs every loom model, and then, unless it `is_quick`, plants the bugs that they must catch.
pub(crate) fn loom(is_quick: bool) -> Result<ExitCode> {
    let bugs: Vec<Bug> = Bug::load_all()?.into_iter().filter(|bug| bug.loom).collect();
    let sandbox = Sandbox::prepare()?;
    for directory in bugs.iter().map(Bug::test_directory).collect::<BTreeSet<_>>() {
        for model in sandbox.passing_tests(directory, "loom_models", true)?.names {
            println!("holds   {directory}: {model}");
            let has_bug = bugs
                .iter()
                .any(|bug| bug.test_directory() == directory && model.contains(&bug.test));
            ensure!(has_bug, "no planted bug shows that {model} can fail");
        }
    }
    if is_quick { Ok(ExitCode::SUCCESS) } else { plant(&sandbox, &bugs) }
}

fn plant(sandbox: &Sandbox, bugs: &[Bug]) -> Result<ExitCode> {
    // A test that fails anyway would seem to catch everything.
    let tests: BTreeSet<_> =
        bugs.iter().map(|bug| (bug.test_directory(), &bug.test, bug.loom)).collect();
    let mut selections = BTreeMap::new();
    for key @ (directory, test, loom) in tests {
        selections.insert(key, sandbox.passing_tests(directory, test, loom)?);
    }
    try_each(bugs, |bug| {
        sandbox.try_bug(bug, &selections[&(bug.test_directory(), &bug.test, bug.loom)])
    })
}

fn try_each(bugs: &[Bug], try_bug: impl Fn(&Bug) -> Result<TestResult>) -> Result<ExitCode> {
    ensure!(!bugs.is_empty(), "no bug matches");
    let mut missed = 0;
    for bug in bugs {
        let result = try_bug(bug).inspect_err(|error| eprintln!("{error:#}")).ok();
        missed += usize::from(result.is_none_or(|it| it == TestResult::Passed));
        let word = match result {
            Some(TestResult::Failed) => "caught",
            Some(TestResult::Hung) => "hangs",
            Some(TestResult::Passed) => "MISSED",
            None => "BROKEN",
        };
        println!("{word:<7} {}: {}", bug.directory, bug.name);
    }
    println!("{} passed, {missed} failed", bugs.len() - missed);
    Ok(if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
