//! How the programs show tables, progress, durations and failure.

use std::fmt;
use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use tabwriter::TabWriter;

/// A table that is aligned in a terminal and is Markdown too, so that it can be pasted into the
/// manual.
#[derive(Debug)]
pub struct Table {
    lines: Vec<String>,
}

impl Table {
    /// Markdown aligns the columns whose indexes are in `numeric` to the right.
    pub fn new(header: &[&str], numeric: Range<usize>) -> Self {
        let rule = |index| if numeric.contains(&index) { "--:" } else { "---" };
        let mut table = Self { lines: Vec::new() };
        table.add_row(header);
        table.add_row((0..header.len()).map(rule));
        table
    }

    /// No cell may hold a tab or a line break.
    pub fn add_row(&mut self, cells: impl IntoIterator<Item: fmt::Display>) {
        let cells = cells.into_iter().map(|cell| format!("| {cell}\t"));
        self.lines.push(String::from_iter(cells) + "|");
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut aligned = TabWriter::new(Vec::new()).padding(1);
        aligned.write_all(self.lines.join("\n").as_bytes()).expect("a vector takes any bytes");
        let bytes = aligned.into_inner().expect("a vector takes any bytes");
        f.write_str(&String::from_utf8_lossy(&bytes))
    }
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
