//! How the programs show tables, progress, durations and failure.

use std::process::ExitCode;
use std::time::Duration;

use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Table};
use indicatif::{ProgressBar, ProgressFinish};

/// A table that is aligned in a terminal and is Markdown too, so that it can be pasted into the
/// manual. The columns whose indexes are in `numeric` are aligned to the right.
pub fn table(header: &[&str], numeric: impl IntoIterator<Item = usize>) -> Table {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(header);
    for index in numeric {
        let column = table.column_mut(index).expect("the header has such a column");
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

/// A line on stderr for each step that is done, above a bar if stderr is a terminal.
#[derive(Debug)]
pub struct Progress(ProgressBar);

impl Progress {
    /// For work that has this many `steps`.
    pub fn new(steps: usize) -> Self {
        Self(ProgressBar::new(steps as u64).with_finish(ProgressFinish::AndClear))
    }

    /// Counts a step as done, and says what came of it.
    pub fn step(&self, line: &str) {
        self.note(line);
        self.0.inc(1);
    }

    /// Prints a line that ends no step.
    pub fn note(&self, line: &str) {
        // `ProgressBar::println` would print nothing into a log file.
        self.0.suspend(|| eprintln!("{line}"));
    }
}

/// Such as `1s 250ms`, or `3m 20s`: to the millisecond below ten seconds, and then to the second.
pub fn duration(duration: Duration) -> String {
    let millis = if duration.as_secs() < 10 { duration.subsec_millis() } else { 0 };
    humantime::format_duration(Duration::new(duration.as_secs(), millis * 1_000_000)).to_string()
}

/// What `main` returns. An error is printed first, with its causes.
pub fn exit_code(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
