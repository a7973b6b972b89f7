//! `cargo xtask package`: the last commit, used from outside the checkout as its users would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::peers::{self, Broker, Process, Program, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each reusable crate, what else its program needs, and the example that is that program.
const USERS: [(&str, &str, &str); 7] = [
    ("assignment", "", "assignment/examples/rebalance.rs"),
    ("broker", TOKIO, "broker/examples/test_cluster.rs"),
    ("client", TOKIO, "client/examples/produce_and_consume.rs"),
    (
        "network",
        "bytes = '1'\ntempfile = '3'\ntokio = { version = '1', features = ['macros', 'rt'] }",
        "network/examples/file_server.rs",
    ),
    ("record", "", "record/examples/round_trip.rs"),
    ("replication", "", "replication/examples/failover.rs"),
    ("storage", "", "storage/examples/write_ahead_log.rs"),
];
const TOKIO: &str = "tokio = { version = '1', features = ['macros', 'rt'] }";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Install unoptimised builds, which is much quicker
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let scratch = TempDir::new()?;
    let (root, clone) = (scratch.path(), scratch.path().join("clone"));
    output(Command::new("git").arg("clone").arg(peers::workspace()).arg(&clone), b"")?;
    cargo(&clone, &["package", "--workspace", "--locked"])?;
    let patches = unpack(root)?;

    let url = format!("file://{}", clone.display());
    let package = format!("packages/broker-bin-{VERSION}");
    let sources: [(&str, &[&str]); 3] = [
        ("path", &["--locked", "--path", "clone/broker-bin"]),
        ("git", &["--locked", "--git", &url, "broker-bin"]),
        ("package", &["--config", &patches, "--path", &package]),
    ];
    let mut nodes = Vec::new();
    for (name, source) in sources {
        let profile = if options.debug { "dev" } else { "release" };
        cargo(root, &[&["install", "--profile", profile, "--root", name], source].concat())?;
        nodes.push(serve_a_record(&root.join(name))?);
        println!("ok: installed from the {name}, and served a record");
    }
    for (name, others, example) in USERS {
        let project = root.join(format!("uses-{name}"));
        fs::create_dir_all(project.join("src"))?;
        fs::copy(clone.join(example), project.join("src/main.rs"))?;
        let manifest = format!(
            "[package]\nname = 'uses-{name}'\nedition = '2024'\n\
             [dependencies]\nottla-{name} = '{VERSION}'\n{others}\n"
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        let address = nodes[0].address().to_string();
        let mut arguments = vec!["run", "--config", &patches];
        arguments.extend((name == "client").then_some(&*address));
        cargo(&project, &arguments)?;
        println!("ok: a new project runs on ottla-{name}");
    }
    Ok(ExitCode::SUCCESS)
}

/// One for all the builds, so that other people's crates are seldom compiled twice.
fn target() -> PathBuf {
    peers::target().join("outside")
}

fn cargo(directory: &Path, arguments: &[&str]) -> Result<()> {
    let mut cargo = peers::cargo(directory);
    cargo.args(arguments).env("CARGO_TARGET_DIR", target());
    let status = Process::spawn(&mut cargo)?.wait(Duration::from_secs(3600))?;
    ensure!(status.success(), "cargo {} failed", arguments.join(" "));
    Ok(())
}

/// Unpacks the packages, and gives the path of a configuration that has them stand for a registry's.
fn unpack(root: &Path) -> Result<String> {
    let (packages, mut patches) = (root.join("packages"), "[patch.crates-io]\n".to_owned());
    fs::create_dir(&packages)?;
    for entry in fs::read_dir(target().join("package"))? {
        let archive = entry?.path();
        let file = archive.file_name().and_then(|name| name.to_str()).context("an odd name")?;
        let Some(name) = file.strip_suffix(&format!("-{VERSION}.crate")) else { continue };
        // With the present time, or Cargo would take an earlier run's build for this one's.
        output(Command::new("tar").arg("-xmzf").arg(&archive).current_dir(&packages), b"")?;
        if name.starts_with("ottla-") {
            patches += &format!("{name}.path = {:?}\n", packages.join(format!("{name}-{VERSION}")));
        }
    }
    let path = root.join("patches.toml");
    fs::write(&path, patches)?;
    Ok(path.display().to_string())
}

/// Starts the binary that is installed under `root`, and has it write and read a record.
fn serve_a_record(root: &Path) -> Result<Broker> {
    let binary = root.join("bin/ottla");
    let node = Broker::start(&Program::Ottla(binary.clone()), &root.join("node"), &[])?;
    let ottla = |words: &[&str], input: &[u8]| {
        output(Command::new(&binary).args(words).args(["-b", &node.address().to_string()]), input)
    };
    ottla(&["produce", "greetings"], b"hello\n")?;
    let (read, _) = ottla(&["consume", "greetings", "-g", "readers"], b"")?;
    ensure!(read == "hello\n", "wrote \"hello\", and read {read:?}");
    Ok(node)
}
