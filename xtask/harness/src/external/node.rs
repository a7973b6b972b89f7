//! Node.js, with the pinned KafkaJS.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::{empty_directory, find_tool, output, target_dir, workspace_dir};

/// `node`, set to find the packages. They are installed anew when the pins have changed.
pub fn node() -> Result<Command> {
    let pins = fs::read(workspace_dir().join("xtask/clients/node/package.json"))?;
    let directory = target_dir().join("external/node");
    let (manifest, packages) = (directory.join("package.json"), directory.join("node_modules"));
    if !packages.is_dir() || fs::read(&manifest).ok().as_ref() != Some(&pins) {
        eprintln!("Fetching KafkaJS");
        empty_directory(&directory)?;
        fs::write(manifest, pins)?;
        let mut npm = Command::new(find_tool("npm", "npm")?);
        output(
            npm.args(["install", "--ignore-scripts", "--no-audit"]).current_dir(&directory),
            b"",
        )?;
    }
    let mut node = Command::new(find_tool("node", "nodejs")?);
    node.env("NODE_PATH", packages);
    Ok(node)
}
