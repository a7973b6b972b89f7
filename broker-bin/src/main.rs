//! The `ottla` command: flags, signals and logging around the broker library.

mod logging;
mod serve;

use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use logging::{Format, Log};
use tracing::Level;

/// A streaming log that speaks Kafka's protocol.
///
/// With no command, runs `serve`.
#[derive(Debug, Parser)]
#[command(name = "ottla", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    /// Log more; twice for everything
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    verbose: u8,

    /// Log only errors
    #[arg(short, long, global = true)]
    quiet: bool,

    /// How to write log lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a node until SIGTERM or Ctrl-C
    Serve(serve::Args),
}

/// Why a command ended badly, in one line.
#[derive(Debug)]
enum Failure {
    Failed(String),
    BadInput(String),
    Interrupted(&'static str),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = match (cli.quiet, cli.verbose) {
        (true, _) => Level::ERROR,
        (_, 0) => Level::INFO,
        (_, 1) => Level::DEBUG,
        _ => Level::TRACE,
    };
    let log = match Log::start(level, cli.log_format) {
        Ok(log) => log,
        Err(error) => {
            eprintln!("error: cannot start the thread that writes the log: {error}");
            return ExitCode::FAILURE;
        }
    };
    let outcome = match cli.command.unwrap_or_else(|| Command::Serve(serve::Args::default())) {
        Command::Serve(args) => serve::run(args),
    };
    let (code, complaint) = match &outcome {
        Ok(()) => (0, None),
        Err(Failure::Failed(message)) => (1, Some(message.as_str())),
        Err(Failure::BadInput(message)) => (2, Some(message.as_str())),
        Err(Failure::Interrupted(message)) => (130, Some(*message)),
    };
    log.finish(complaint);
    ExitCode::from(code)
}
