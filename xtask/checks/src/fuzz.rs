//! `cargo xtask fuzz`: builds `xtask/fuzz` with coverage counters, and runs each target under
//! libFuzzer.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ottla_harness::{output, tail, target_dir, workspace_dir};

const TARGETS: [&str; 6] = ["wire", "batch", "segment", "journal", "settings", "login"];

/// What `cargo fuzz` passes, less the sanitizers, which would need a nightly compiler.
const FLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The targets to run [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    // With a target named, build scripts are built without the counters, which they could not link.
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]), b"")?.0;
    let mut cargo = ottla_harness::cargo(workspace_dir());
    cargo.args(["build", "--package", "ottla-fuzz", "--profile", "fuzz", "--target", host.trim()]);
    ensure!(
        cargo.env("RUSTFLAGS", FLAGS).status()?.success(),
        "the build failed; it needs a C++ compiler"
    );
    let program = target_dir().join(host.trim()).join("fuzz/ottla-fuzz");

    let mut is_clean = true;
    for target in TARGETS
        .iter()
        .filter(|&it| options.targets.is_empty() || options.targets.iter().any(|name| name == it))
    {
        let directory = target_dir().join("fuzzing").join(target);
        let (corpus, log) = (directory.join("corpus"), directory.join("log"));
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = Command::new(&program);
        fuzzer
            .env("OTTLA_FUZZ_TARGET", target)
            .env("OTTLA_FUZZ_CORPUS", &corpus)
            .current_dir(&directory);
        // On a disk, recovery would spend its time in syncs.
        fuzzer.envs(Some(("TMPDIR", "/dev/shm")).filter(|(_, memory)| Path::new(memory).is_dir()));
        fuzzer
            .args(["-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"])
            .arg(format!("-max_total_time={}", options.seconds));
        let passed = fuzzer
            .arg(&corpus)
            .stderr(fs::File::create(&log)?)
            .status()
            .context("cannot run the fuzzer")?
            .success();
        let said = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        match passed {
            true => println!("{target}: {}", said.lines().last().unwrap_or_default()),
            false => {
                println!("{target}: FOUND something; see {}\n{}", log.display(), tail(&said))
            }
        }
        is_clean &= passed;
    }
    Ok(if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
