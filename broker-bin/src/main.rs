//! The `ottla` command: a node, and the subcommands of [`ottla_cli`] for any Kafka cluster.

mod logging;
mod memory;
mod recover;
mod serve;
mod signals;

use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use ottla_cli::{Exit, Failure, NodeArgs, Options};
use tracing::Level;

use crate::logging::{Format, Logger};
use crate::signals::Signals;

/// Requests and replies are often freed by another thread than the one that made them, which in
/// glibc takes a lock.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A streaming log that speaks Kafka's protocol.
///
/// With no command, runs `serve`.
#[derive(Debug, Parser)]
#[command(name = "ottla", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    options: Options,

    /// Log more; twice for everything
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    #[arg(help_heading = "Output")]
    verbose: u8,

    /// How to write log lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    #[arg(help_heading = "Output")]
    log_format: Format,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a node until SIGTERM or Ctrl-C
    Serve(NodeArgs),
    #[command(flatten)]
    Tool(ottla_cli::Command),
}

fn main() -> ExitCode {
    let Cli { command, mut options, verbose, log_format } = Cli::parse();
    options.gather_settings(Cli::command());
    let command = command.unwrap_or_else(|| Command::Serve(NodeArgs::default()));
    let level = match verbose {
        _ if options.quiet => Level::ERROR,
        0 if matches!(command, Command::Serve(_)) => Level::INFO,
        0 => Level::WARN,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let logger = match Logger::start(level, log_format) {
        Ok(logger) => logger,
        Err(error) => {
            eprintln!("error: cannot start the thread that writes the log: {error}");
            return ExitCode::FAILURE;
        }
    };
    let outcome = match command {
        Command::Serve(args) => serve::run(args, &options),
        Command::Tool(command) => match command.as_recovery() {
            Some(args) => recover::run(args, &options),
            None => run_tool(command, &options),
        },
    };
    let failure = outcome.err().filter(|failure| failure.exit != Exit::ClosedPipe);
    logger.finish(failure.as_ref());
    ExitCode::from(failure.map_or(0, |failure| failure.exit as u8))
}

/// Runs `command` on this thread, where it may block on stdout. The client's tasks have another.
fn run_tool(command: ottla_cli::Command, options: &Options) -> Result<(), Failure> {
    let failed = |error| Failure::failed(format!("cannot start: {error}"));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(failed)?;
    let outcome = runtime.block_on(async {
        tokio::spawn(Signals::listen().map_err(failed)?.interrupt(options.interrupter()));
        command.run(options, Cli::command).await
    });
    // A name look-up cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
