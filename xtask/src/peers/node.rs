//! Node.js, with the pinned KafkaJS.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::{empty_folder, find_tool, output, target, workspace};

/// `node`, set to find the packages. They are installed anew when the pins have changed.
pub(crate) fn node() -> Result<Command> {
    let pins = fs::read(workspace().join("xtask/clients/node/package.json"))?;
    let folder = target().join("peers/node");
    let (manifest, packages) = (folder.join("package.json"), folder.join("node_modules"));
    if !packages.is_dir() || fs::read(&manifest).ok().as_ref() != Some(&pins) {
        eprintln!("Fetching KafkaJS");
        empty_folder(&folder)?;
        fs::write(manifest, pins)?;
        let mut npm = Command::new(find_tool("npm", "npm")?);
        output(npm.args(["install", "--ignore-scripts", "--no-audit"]).current_dir(&folder), b"")?;
    }
    let mut node = Command::new(find_tool("node", "nodejs")?);
    node.env("NODE_PATH", packages);
    Ok(node)
}
