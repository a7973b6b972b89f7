//! Data goes to stdout, as a table or as JSON. All else goes to stderr.

pub(crate) mod envelope;
mod progress;
mod table;
mod text;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use progress::Progress;
use serde_json::Value;
pub(crate) use table::Table;
pub use text::Escaped;
pub(crate) use text::{SafeJson, counted, listed, or_dash, write_for_terminal};

use crate::failure::{Exit, Failure};

/// How records are laid out in a stream of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum RecordFormat {
    /// One value on each line
    Lines,
    /// Values byte for byte; all of stdin is one
    Raw,
    /// One JSON object on each line, with key, value, headers and timestamp
    Envelope,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Output {
    json: bool,
    quiet: bool,
}

impl Output {
    pub(crate) fn new(json: bool, quiet: bool) -> Self {
        Self { json, quiet }
    }

    pub(crate) fn is_json(self) -> bool {
        self.json
    }

    pub(crate) fn is_quiet(self) -> bool {
        self.quiet
    }

    /// Prints a command's answer in the form that was asked for. A closed pipe is no error here, so
    /// that the exit code of a check does not depend on who reads it.
    pub(crate) fn show(self, json: Value, tables: &[Table]) -> Result<(), Failure> {
        let bold = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let text = if self.json {
            format!("{}\n", SafeJson(&json.to_string()))
        } else {
            table::render(tables, bold)
        };
        print(text.as_bytes())
    }

    /// Reports a change: in words on stderr, or as JSON on stdout.
    pub(crate) fn done(self, json: Value, message: impl Display) -> Result<(), Failure> {
        if !self.json {
            self.note(message);
        }
        self.show(json, &[])
    }

    pub(crate) fn note(self, message: impl Display) {
        if !self.quiet {
            to_stderr(format_args!("{}\n", Escaped(&message.to_string())));
        }
    }

    pub(crate) fn progress(self) -> Progress {
        Progress { is_wanted: !self.quiet }
    }
}

pub(crate) fn print(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(unwritable) {
        Err(failure) if failure.exit == Exit::ClosedPipe => Ok(()),
        outcome => outcome,
    }
}

/// For an error of stdout.
pub(crate) fn unwritable(error: io::Error) -> Failure {
    let exit =
        if error.kind() == io::ErrorKind::BrokenPipe { Exit::ClosedPipe } else { Exit::Failed };
    Failure::new(exit, format!("cannot write to stdout: {error}"))
}

/// Unlike `eprint!`, does not panic if stderr is closed.
pub(crate) fn to_stderr(text: impl Display) {
    let _nowhere_to_report_it = io::stderr().write_all(text.to_string().as_bytes());
}
