//! Programs in Go, from the module in `xtask/clients/go`. Go's own cache makes a second build
//! quick.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;

use crate::{find_tool, output, target_dir, workspace_dir};

/// The driver for Sarama, kafka-go and franz-go.
pub fn go_driver() -> Result<PathBuf> {
    build("driver", &["build"], ".")
}

/// The program of franz-go's own tests.
pub fn franz_go_tests() -> Result<PathBuf> {
    build("franz-go", &["test", "-c", "-vet=off"], "github.com/twmb/franz-go/pkg/kgo")
}

fn build(name: &str, verb: &[&str], package: &str) -> Result<PathBuf> {
    // Scenarios that run side by side must not all build it.
    static BUILDING: Mutex<()> = Mutex::new(());
    let _building = BUILDING.lock();
    let program = target_dir().join("external/go").join(name);
    let mut go = Command::new(find_tool("go", "golang")?);
    go.current_dir(workspace_dir().join("xtask/clients/go"));
    output(go.args(verb).args(["-buildvcs=false", "-o"]).arg(&program).arg(package), b"")?;
    Ok(program)
}
