//! What xtask's programs share. It starts brokers and clusters, fetches other people's clients, and
//! has a [raw Kafka client](wire). All the files that it makes are in Cargo's target directory.

mod broker;
mod cargo;
mod certificates;
mod cluster;
pub mod console;
pub mod disk;
mod external;
mod ports;
mod process;
mod repl;
pub mod wire;
mod write_probe;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result, bail};
pub use broker::{Broker, BrokerKind, Program, ottla_binary};
pub use cargo::{TestProgram, build_release, build_tests, cargo, workspace_packages};
pub use certificates::{certificates, write_certificates};
pub use cluster::Cluster;
pub use external::{Kafka, RocketMq, franz_go_tests, go_driver, node, python};
pub use ports::free_address;
pub use process::{Process, find_tool, output, tail};
pub use repl::Repl;
pub use write_probe::WriteProbe;

/// The root of the workspace.
pub fn workspace_dir() -> &'static Path {
    let mut ancestors = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    ancestors.nth(2).expect("this crate is in xtask, which is in the workspace")
}

/// Cargo's target directory.
pub fn target_dir() -> PathBuf {
    workspace_dir().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Makes `path` an empty directory, whatever it held.
pub fn empty_directory(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => fs::create_dir_all(path),
    }
    .with_context(|| format!("cannot empty {}", path.display()))
}

/// Calls `probe` until it gives a value, fails, or `limit` has passed.
///
/// The pause is a fiftieth of the time waited so far: a short wait is timed closely, and a long
/// one leaves the cores to whatever it waits for.
pub fn wait_for<T>(
    what: &str,
    limit: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        if start.elapsed() > limit {
            bail!("timed out after {} waiting for {what}", console::duration(limit));
        }
        let pause = start.elapsed() / 50;
        thread::sleep(pause.clamp(Duration::from_micros(500), Duration::from_millis(100)));
    }
}
