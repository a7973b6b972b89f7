//! A copy of the workspace, with a target directory of its own, in which bugs do no harm.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla_harness::{Process, TestProgram, build_tests, cargo, tail, target_dir, workspace_dir};
use ottla_simulation::Exit;

use super::bug::Bug;

/// A test that takes this long with a bug in place is taken to hang.
const HANG: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TestResult {
    Passed,
    Failed,
    Hung,
}

/// The tests that a filter matches.
#[derive(Default)]
pub(super) struct Selection {
    pub(super) names: Vec<String>,
    /// Cargo's flags for the test binaries that hold them, so that no other is built.
    selectors: Vec<String>,
}

pub(super) struct Sandbox {
    tree: PathBuf,
    builds: PathBuf,
}

impl Sandbox {
    pub(super) fn prepare() -> Result<Self> {
        let builds = target_dir().join("planted");
        let sandbox = Self { tree: builds.join("tree"), builds };
        mirror(workspace_dir(), &sandbox.tree)?;
        Ok(sandbox)
    }

    /// Runs the crate's tests that match `filter`, with no bug in place. Fails if there are none,
    /// or if one fails.
    pub(super) fn passing_tests(
        &self,
        directory: &str,
        filter: &str,
        loom: bool,
    ) -> Result<Selection> {
        let mut found = Selection::default();
        let all = [if loom { "--lib" } else { "--tests" }.to_owned()];
        for (selector, mut test) in self.build(directory, loom, &all)? {
            let output = test.arg(filter).output()?;
            let text = String::from_utf8_lossy(&output.stdout);
            ensure!(
                output.status.success(),
                "{directory}: {filter} fails as it is:\n{}",
                tail(&text)
            );
            let passed =
                text.lines().filter_map(|l| l.strip_prefix("test ")?.strip_suffix(" ... ok"));
            found.selectors.extend(passed.clone().next().map(|_| selector));
            found.names.extend(passed.map(str::to_owned));
        }
        ensure!(!found.names.is_empty(), "{directory} has no test that matches {filter}");
        Ok(found)
    }

    pub(super) fn try_bug(&self, bug: &Bug, tests: &Selection) -> Result<TestResult> {
        let build = || self.build(bug.test_directory(), bug.loom, &tests.selectors);
        for (_, mut test) in self.with_bug(bug, build)? {
            let quiet = test.arg(&bug.test).stdout(Stdio::null()).stderr(Stdio::null());
            match Process::spawn(quiet)?.wait(HANG) {
                Ok(status) if status.success() => {}
                Ok(_) => return Ok(TestResult::Failed),
                Err(_) => return Ok(TestResult::Hung),
            }
        }
        Ok(TestResult::Passed)
    }

    /// Runs the simulator with `bug` in place. A failure counts as a catch, so `cargo xtask sim`
    /// must pass without the bug.
    pub(super) fn simulate_bug(&self, bug: &Bug) -> Result<TestResult> {
        let mut run = cargo(&self.tree);
        run.env("CARGO_TARGET_DIR", self.builds.join("plain"));
        run.args(["run", "--locked", "--package", "ottla-simulation", "--profile", "sim"]);
        let output =
            self.with_bug(bug, || Ok(run.args(["--", "--max-failures", "1"]).output()?))?;
        let complaints = String::from_utf8_lossy(&output.stderr);
        match output.status.code().and_then(Exit::from_code) {
            Some(Exit::Failed) => Ok(TestResult::Failed),
            Some(Exit::Passed | Exit::TooFewEvents) => Ok(TestResult::Passed),
            Some(Exit::Unfinished) => bail!("no check caught it:\n{}", tail(&complaints)),
            None => bail!("no seed was run:\n{}", tail(&complaints)),
        }
    }

    fn with_bug<T>(&self, bug: &Bug, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let path = bug.path(&self.tree);
        let source = fs::read_to_string(&path)?;
        fs::write(&path, bug.planted_in(&source)?)?;
        let outcome = work();
        fs::write(&path, source)?;
        outcome.with_context(|| format!("with the bug {:?}", bug.name))
    }

    /// Builds a crate's test programs. They are run directly, so that one that hangs can be ended.
    fn build(
        &self,
        directory: &str,
        loom: bool,
        selectors: &[String],
    ) -> Result<Vec<(String, Command)>> {
        let mut build = cargo(&self.tree.join(directory));
        build.args(["test", "--locked"]).args(selectors);
        if loom {
            build.env("RUSTFLAGS", "--cfg ottla_loom");
        } else {
            build.arg("--all-features");
        }
        let builds = self.builds.join(if loom { "loom" } else { "plain" });
        let programs = build_tests(build.env("CARGO_TARGET_DIR", builds));
        let command = |TestProgram { path, selector }| {
            let mut test = Command::new(path);
            test.current_dir(self.tree.join(directory)).env("RUST_BACKTRACE", "0");
            (selector, test)
        };
        Ok(programs.with_context(|| format!("in {directory}"))?.into_iter().map(command).collect())
    }
}

/// Makes `to` hold the sources in `from`. Files that are the same keep their times, and so their
/// builds.
fn mirror(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(to)? {
        let entry = entry?;
        if !from.join(entry.file_name()).exists() {
            let remove = if entry.path().is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(entry.path())?;
        }
    }
    for entry in fs::read_dir(from)? {
        let (name, source) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let is_at_top = from == workspace_dir();
        if source == target_dir()
            || (is_at_top && [".git", "data", "target"].iter().any(|n| name == *n))
        {
            continue;
        }
        if source.is_dir() {
            mirror(&source, &to.join(name))?;
        } else {
            let content = fs::read(&source)?;
            if fs::read(to.join(&name)).ok().as_ref() != Some(&content) {
                fs::write(to.join(name), content)?;
            }
        }
    }
    Ok(())
}
