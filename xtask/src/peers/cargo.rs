//! Building Rust programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Process, tail};

/// The Cargo that started this program, to be run in `directory`.
pub(crate) fn cargo(directory: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(directory);
    cargo
}

/// Builds the package in `directory` for release, and gives its `program`.
pub(crate) fn build_release(directory: &Path, target: &Path, program: &str) -> Result<PathBuf> {
    let mut build = cargo(directory);
    build.args(["build", "--release", "--target-dir"]).arg(target);
    let status = Process::spawn(&mut build)?.wait(Duration::from_secs(3600))?;
    ensure!(status.success(), "{program} did not build");
    Ok(target.join("release").join(program))
}

pub(crate) struct TestProgram {
    pub(crate) path: PathBuf,
    /// The flag with which `cargo test` builds this one alone.
    pub(crate) selector: String,
}

/// Gives the programs that `build`, a `cargo test`, would run.
pub(crate) fn build_tests(build: &mut Command) -> Result<Vec<TestProgram>> {
    let output = build.args(["--no-run", "--message-format=json-render-diagnostics"]).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the tests do not build:\n{}", tail(&errors));
    let mut programs = Vec::new();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter() {
        let message: serde_json::Value = message?;
        let path = message["executable"].as_str().filter(|_| message["profile"]["test"] == true);
        let target = &message["target"];
        let selector = match (target["kind"][0].as_str(), target["name"].as_str()) {
            (Some(kind @ ("bin" | "test")), Some(name)) => format!("--{kind}={name}"),
            _ => "--lib".to_owned(),
        };
        programs.extend(path.map(|path| TestProgram { path: path.into(), selector }));
    }
    Ok(programs)
}
