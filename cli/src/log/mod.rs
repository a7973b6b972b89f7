//! `ottla log`. It reads segments itself, since opening a log would lock its directory and repair
//! it. From the storage crate it takes only what changes nothing.

mod dump;
mod files;
mod segment_reader;
mod verify;

use std::path::{Path, PathBuf};

use ottla_storage::{Disk, Folder};

use crate::failure::Failure;
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Print each batch
    Dump {
        /// A .log file, a partition's directory, or a data directory
        path: PathBuf,
        /// Print each record too
        #[arg(long)]
        records: bool,
    },
    /// Check every batch, and that nothing that was synced is missing
    Verify {
        /// A .log file, a partition's directory, or a data directory
        path: PathBuf,
    },
}

pub(crate) fn run(command: Command, out: Output) -> Result<(), Failure> {
    match &command {
        Command::Dump { path, records } => dump::run(&files::find(path)?, *records, out)?,
        Command::Verify { path } => verify::run(&files::find(path)?, out)?,
    }
    let (Command::Dump { path, .. } | Command::Verify { path }) = command;
    // A segment lies two levels below its data directory.
    let is_behind = |path: &Path| Folder::awaits_replay(&Disk::real(), path);
    if path.canonicalize().is_ok_and(|path| path.ancestors().take(3).any(is_behind)) {
        out.note(
            "The node is running or has crashed, so its newest records may not be in these segments \
             yet. They are after a start and an orderly stop.",
        );
    }
    Ok(())
}
