//! `ottla completions`.

use clap_complete::Shell;

use crate::failure::Failure;
use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The shell that is to load the script
    shell: Shell,
}

pub(crate) fn run(args: Args, mut root: clap::Command) -> Result<(), Failure> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "ottla", &mut script);
    output::print(&script)
}
