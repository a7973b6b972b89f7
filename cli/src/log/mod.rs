//! `ottla log`. It reads segments itself, since opening a log would lock its directory and repair
//! it. From the storage crate it takes only the read-only summary of a log's checkpoint.

mod dump;
mod files;
mod segment_reader;
mod verify;

use std::path::PathBuf;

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
    match command {
        Command::Dump { path, records } => dump::run(&files::find(&path)?, records, out),
        Command::Verify { path } => verify::run(&files::find(&path)?, out),
    }
}
