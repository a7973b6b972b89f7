//! Shows what a destructive command is about to do, and asks before it does.

use std::io::{self, IsTerminal};

use crate::failure::Failure;
use crate::output::{Escaped, Output, Table, to_stderr};

#[derive(Debug, clap::Args)]
pub(crate) struct Confirmation {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    /// `action` is a phrase that follows "This will".
    pub(crate) fn ask(
        &self,
        out: Output,
        action: &str,
        details: Option<Table>,
    ) -> Result<(), Failure> {
        if !(self.yes && out.is_quiet()) {
            let details = details.map(|table| table.render(false)).unwrap_or_default();
            to_stderr(format_args!("This will {}.\n{details}", Escaped(action)));
        }
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Failure::bad_input("nothing was changed: add --yes to go ahead"));
        }
        to_stderr("Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin()
            .read_line(&mut answer)
            .map_err(|error| Failure::failed(format!("cannot read the answer: {error}")))?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::failed("nothing was changed")),
        }
    }
}
