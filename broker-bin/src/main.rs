//! The `ottla` command: flags, signals and logging around the broker library.

mod serve;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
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
    start_logging(&cli);
    let outcome = match cli.command.unwrap_or_else(|| Command::Serve(serve::Args::default())) {
        Command::Serve(args) => serve::run(args),
    };
    let (code, message) = match &outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Failed(message)) => (1, message.as_str()),
        Err(Failure::BadInput(message)) => (2, message.as_str()),
        Err(Failure::Interrupted(message)) => (130, *message),
    };
    eprintln!("error: {message}");
    ExitCode::from(code)
}

fn start_logging(cli: &Cli) {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    let level = match (cli.quiet, cli.verbose) {
        (true, _) => Level::ERROR,
        (_, 0) => Level::INFO,
        (_, 1) => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Libraries narrate their normal work, and the node reports their failures itself.
    let others = if cli.verbose >= 2 { LevelFilter::INFO } else { LevelFilter::OFF };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        // Reporting a closed stderr on stderr would panic.
        .log_internal_errors(false);
    let filter = Targets::new().with_default(others).with_target("ottla", level);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
