//! The entries of the `planted-bugs.toml` files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ottla_harness::{workspace_dir, workspace_packages};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    bug: Vec<Bug>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Bug {
    /// The crate's directory, relative to the workspace.
    #[serde(skip)]
    pub(super) directory: String,
    pub(super) name: String,
    /// Relative to the crate.
    file: PathBuf,
    /// Must occur exactly once in the file.
    find: String,
    replace: String,
    /// A filter for the tests of which one must fail.
    pub(super) test: String,
    /// The directory of the crate that has those tests, if it is not this one.
    tests_in: Option<String>,
    #[serde(default)]
    pub(super) loom: bool,
    /// Whether the simulator of a whole cluster must catch it too.
    #[serde(default)]
    pub(super) simulated: bool,
}

impl Bug {
    /// Fails if any bug no longer fits the source.
    pub(super) fn load_all() -> Result<Vec<Self>> {
        let mut bugs = Vec::new();
        for package in workspace_packages(workspace_dir())? {
            let path = package.manifest_path.with_file_name("planted-bugs.toml");
            if !path.is_file() {
                continue;
            }
            let list: List = toml::from_str(&fs::read_to_string(&path)?)
                .with_context(|| format!("cannot read {path}"))?;
            let directory = path.strip_prefix(workspace_dir())?.parent().context("no directory")?;
            bugs.extend(
                list.bug.into_iter().map(|bug| Self { directory: directory.to_string(), ..bug }),
            );
        }
        ensure!(!bugs.is_empty(), "no crate of the workspace has a planted-bugs.toml");
        bugs.sort_by(|a, b| a.directory.cmp(&b.directory));
        for bug in &bugs {
            let source = fs::read_to_string(bug.path(workspace_dir()));
            let lost = || format!("cannot read the file of {:?} in {}", bug.name, bug.directory);
            bug.planted_in(&source.with_context(lost)?)?;
            let tests = bug.test_directory();
            let is_crate = workspace_dir().join(tests).join("Cargo.toml").is_file();
            ensure!(is_crate, "the tests of {:?} are in {tests}, which is no crate", bug.name);
        }
        Ok(bugs)
    }

    /// The directory of the crate whose tests must catch it.
    pub(super) fn test_directory(&self) -> &str {
        self.tests_in.as_ref().unwrap_or(&self.directory)
    }

    pub(super) fn path(&self, root: &Path) -> PathBuf {
        root.join(&self.directory).join(&self.file)
    }

    pub(super) fn planted_in(&self, source: &str) -> Result<String> {
        let count = source.matches(&self.find).count();
        ensure!(
            count == 1,
            "the text of {:?} occurs {count} times in {}; update {}/planted-bugs.toml",
            self.name,
            self.file.display(),
            self.directory
        );
        Ok(source.replace(&self.find, &self.replace))
    }
}
