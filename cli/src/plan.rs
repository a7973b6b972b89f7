//! Showing what is about to be lost, and getting a yes.

use std::io::{self, IsTerminal};

use ottla_client::admin::OffsetChange;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::{Escaped, Output, Table, or_dash, to_stderr};

#[derive(Debug, clap::Args)]
pub(crate) struct Consent {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// `action` is a phrase that follows "This will".
    pub(crate) fn obtain(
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

/// `what` names the offset that moves.
pub(crate) fn table(what: &str, changes: &[OffsetChange]) -> Table {
    let mut table = Table::new(&["PARTITION", what, &format!("NEW-{what}")]);
    for change in changes {
        table.row(&[&change.topic_partition().partition(), &or_dash(change.from()), &change.to()]);
    }
    table
}

pub(crate) fn json(changes: &[OffsetChange]) -> Value {
    let one = |change: &OffsetChange| {
        let partition = change.topic_partition().partition();
        json!({"partition": partition, "from": change.from(), "to": change.to()})
    };
    changes.iter().map(one).collect()
}
