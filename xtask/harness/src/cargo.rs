//! Building Rust programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Message, MetadataCommand, Package, TargetKind};

use crate::{Process, tail};

/// The Cargo that started this program, to be run in `directory`.
pub fn cargo(directory: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(directory);
    // `cargo run` describes the running package in these. The build script of `ring` watches them,
    // so `ring` and all that uses it would be rebuilt whenever another program starts the build.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// The members of the workspace at `root`, as `cargo metadata` describes them.
pub fn workspace_packages(root: &Path) -> Result<Vec<Package>> {
    let metadata = MetadataCommand::new().current_dir(root).no_deps().exec();
    Ok(metadata.with_context(|| format!("cannot list the crates in {}", root.display()))?.packages)
}

/// Builds the package in `directory` for release, and returns the path of its binary `program`.
pub fn build_release(directory: &Path, target: &Path, program: &str) -> Result<PathBuf> {
    let mut build = cargo(directory);
    build.args(["build", "--release", "--target-dir"]).arg(target);
    let status = Process::spawn(&mut build)?.wait(Duration::from_secs(3600))?;
    ensure!(status.success(), "{program} did not build");
    Ok(target.join("release").join(program))
}

/// A test binary that Cargo has built.
#[derive(Debug)]
pub struct TestProgram {
    /// Where the binary is.
    pub path: PathBuf,
    /// The flag with which `cargo test` builds this one alone.
    pub selector: String,
}

/// Builds the binaries that `build`, a `cargo test`, would run.
pub fn build_tests(build: &mut Command) -> Result<Vec<TestProgram>> {
    let output = build.args(["--no-run", "--message-format=json-render-diagnostics"]).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the tests do not build:\n{}", tail(&errors));
    let mut programs = Vec::new();
    for message in Message::parse_stream(&output.stdout[..]) {
        let Message::CompilerArtifact(artifact) = message? else { continue };
        let Some(path) = artifact.executable.filter(|_| artifact.profile.test) else { continue };
        let selector = match artifact.target.kind[..] {
            [TargetKind::Bin] => format!("--bin={}", artifact.target.name),
            [TargetKind::Test] => format!("--test={}", artifact.target.name),
            _ => "--lib".to_owned(),
        };
        programs.push(TestProgram { path: path.into(), selector });
    }
    Ok(programs)
}
