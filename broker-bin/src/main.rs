//! The `ottla` command: a node, and the tools to use and look after any Kafka cluster.

mod acl;
mod cluster;
mod completions;
mod consume;
mod credentials;
mod failure;
mod group;
mod log;
mod logging;
mod memory;
mod output;
mod plan;
mod position;
mod produce;
mod quota;
mod remote;
mod serve;
mod signals;
mod topic;
mod txn;
mod user;

use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use failure::{Exit, Failure};
use logging::{Format, Log};
use output::Output;
use remote::Remote;
use tracing::Level;

/// A streaming log that speaks Kafka's protocol.
///
/// With no command, runs `serve`.
#[derive(Debug, Parser)]
#[command(name = "ottla", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten, next_help_heading = "Reaching a cluster")]
    remote: Remote,

    /// Print JSON in place of tables
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,

    /// Log more; twice for everything
    #[arg(short, long, global = true, help_heading = "Output", action = ArgAction::Count, conflicts_with = "quiet")]
    verbose: u8,

    /// Print only data and errors
    #[arg(short, long, global = true, help_heading = "Output")]
    quiet: bool,

    /// How to write log lines
    #[arg(
        long,
        global = true,
        help_heading = "Output",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a node until SIGTERM or Ctrl-C
    Serve(serve::Args),
    /// Write records from stdin to a topic
    Produce(produce::Args),
    /// Print the records of topics
    Consume(consume::Args),
    /// List, describe, create, alter, trim and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// List, describe, reset and delete consumer groups
    #[command(subcommand)]
    Group(group::Command),
    /// List, describe and abort transactions, and find the one that holds readers back
    #[command(subcommand)]
    Txn(txn::Command),
    /// Describe the cluster, check its health, and move replicas between brokers
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// List, create and delete the users who log in with a password
    #[command(subcommand)]
    User(user::Command),
    /// List, add and delete access rules
    #[command(subcommand)]
    Acl(acl::Command),
    /// List, set and delete limits on bytes per second
    #[command(subcommand)]
    Quota(quota::Command),
    /// Read a log's files, with no node running and without changing them
    #[command(subcommand)]
    Log(log::Command),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let mut cli = Cli::parse();
    cli.remote.gather_settings(<Cli as clap::CommandFactory>::command());
    let command = cli.command.take().unwrap_or_else(|| Command::Serve(serve::Args::default()));
    let level = match (cli.quiet, cli.verbose) {
        (true, _) => Level::ERROR,
        (_, 0) if matches!(command, Command::Serve(_)) => Level::INFO,
        (_, 0) => Level::WARN,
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
    let outcome = run(command, &cli.remote, Output::new(cli.json, cli.quiet));
    let failure = outcome.err().filter(|failure| failure.exit != Exit::ClosedPipe);
    log.finish(failure.as_ref());
    ExitCode::from(failure.map_or(0, |failure| failure.exit as u8))
}

fn run(command: Command, remote: &Remote, out: Output) -> Result<(), Failure> {
    match command {
        Command::Serve(_) if out.is_json() => {
            Err(Failure::bad_input("serve prints no data: for its log, use --log-format json"))
        }
        Command::Serve(args) => remote.refuse("serve").and_then(|()| serve::run(args)),
        Command::Produce(args) => remote.run(produce::run(args, remote, out)),
        Command::Consume(args) => remote.run(consume::run(args, remote, out)),
        Command::Topic(command) => remote.run(topic::run(command, remote, out)),
        Command::Group(command) => remote.run(group::run(command, remote, out)),
        Command::Txn(command) => remote.run(txn::run(command, remote, out)),
        Command::Cluster(command) => remote.run(cluster::run(command, remote, out)),
        Command::User(command) => remote.run(user::run(command, remote, out)),
        Command::Acl(command) => remote.run(acl::run(command, remote, out)),
        Command::Quota(command) => remote.run(quota::run(command, remote, out)),
        Command::Log(command) => remote.refuse("log").and_then(|()| log::run(command, out)),
        Command::Completions(args) => completions::run(args),
    }
}
