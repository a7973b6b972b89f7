//! Fetches, starts and stops the programs that the tasks drive. All their files live in `target/`.

mod broker;
mod cargo;
mod certificates;
mod cluster;
mod dialogue;
mod go;
mod java;
mod node;
mod process;
mod python;
mod seat;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{Context, Result, bail};

pub(crate) use broker::{Broker, Kind, Program};
pub(crate) use cargo::{TestProgram, build_release, build_tests, cargo};
pub(crate) use certificates::certificates;
pub(crate) use cluster::Cluster;
pub(crate) use dialogue::Dialogue;
pub(crate) use go::{franz_go_tests, go_driver};
pub(crate) use java::Kafka;
pub(crate) use node::node;
pub(crate) use process::{Process, find_tool, output, tail};
pub(crate) use python::python;

/// The root of the workspace.
pub(crate) fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a member of the workspace")
}

/// Cargo's target directory.
pub(crate) fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// An address on loopback that nothing listens on.
pub(crate) fn free_address() -> Result<SocketAddr> {
    seat::Seat::spare(&[])
}

/// Makes `path` an empty directory, whatever it held.
pub(crate) fn empty_directory(path: &Path) -> Result<()> {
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
pub(crate) fn wait_for<T>(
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
            bail!("waited {limit:?} in vain for {what}");
        }
        let pause = start.elapsed() / 50;
        thread::sleep(pause.clamp(Duration::from_micros(500), Duration::from_millis(100)));
    }
}
