//! A virtual environment with the pinned Python clients.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;

use crate::{empty_directory, find_tool, output, target_dir, workspace_dir};

/// The environment's interpreter. The environment is built anew when the pins have changed.
pub fn python() -> Result<PathBuf> {
    // Scenarios that run side by side must not all build it.
    static BUILDING: Mutex<()> = Mutex::new(());
    let _building = BUILDING.lock();
    let pins = workspace_dir().join("xtask/clients/requirements.txt");
    let venv = target_dir().join("external/python");
    let (python, installed) = (venv.join("bin/python"), venv.join("requirements.txt"));
    if !python.exists() || fs::read(&installed).ok() != Some(fs::read(&pins)?) {
        eprintln!("Fetching the Python clients");
        empty_directory(&venv)?;
        let system = find_tool("python3", "python3-venv")?;
        output(Command::new(system).args(["-m", "venv"]).arg(&venv), b"")?;
        output(Command::new(&python).args(["-m", "pip", "install", "-qr"]).arg(&pins), b"")?;
        fs::copy(&pins, &installed)?;
    }
    Ok(python)
}
