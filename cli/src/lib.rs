//! The subcommands of `ottla` that use and administer a cluster. They work on any Kafka broker.
//!
//! A subcommand parses its flags, calls [`ottla_client`] and prints the answer. What it works out
//! on the way, such as a cluster's health or a reassignment plan, belongs in
//! [`ottla_client::admin`], where other programs can use it too.
//!
//! The binary owns the process: the runtime, signals, the log and the exit code.

mod acl;
mod cluster;
mod completions;
mod confirm;
mod connection;
mod consume;
mod credentials;
mod failure;
mod group;
mod interrupt;
mod log;
mod node;
mod offset_changes;
mod output;
mod position;
mod produce;
mod quota;
mod topic;
mod txn;
mod units;
mod user;

pub use self::cluster::RecoverArgs;
use self::connection::ConnectionArgs;
pub use self::credentials::refuse_secret;
pub use self::failure::{Exit, Failure};
pub use self::interrupt::Interrupter;
pub use self::node::NodeArgs;
pub use self::output::Escaped;
use self::output::Output;

/// The flags that every subcommand takes.
#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten, next_help_heading = "Reaching a cluster")]
    connection: ConnectionArgs,

    /// Print JSON in place of tables
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,

    /// Print only data and errors
    #[arg(short, long, global = true, help_heading = "Output")]
    pub quiet: bool,
}

/// A subcommand with its arguments.
#[derive(Debug, clap::Subcommand)]
#[allow(private_interfaces, reason = "only clap makes and reads the variants")]
pub enum Command {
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
    /// List, create and delete SCRAM users
    #[command(subcommand)]
    User(user::Command),
    /// List, add and delete ACLs
    #[command(subcommand)]
    Acl(acl::Command),
    /// List, set and delete quotas on bytes per second
    #[command(subcommand)]
    Quota(quota::Command),
    /// Read a log's files, with no node running and without changing them
    #[command(subcommand)]
    Log(log::Command),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

impl Options {
    /// Takes `-X` from every level of the process's command line, which `root` describes. Call it
    /// once, after parsing.
    pub fn gather_settings(&mut self, root: clap::Command) {
        self.connection.gather_settings(root);
    }

    /// The handle by which a signal reaches the subcommand.
    pub fn interrupter(&self) -> Interrupter {
        self.connection.interrupter()
    }

    /// Fails if a flag for reaching a cluster was given to `command`, which would ignore it.
    pub fn refuse_cluster_flags(&self, command: &str) -> Result<(), Failure> {
        self.connection.refuse(command)
    }
}

impl Command {
    /// The arguments of `ottla cluster recover`, which the caller must carry out itself.
    pub fn as_recovery(&self) -> Option<&RecoverArgs> {
        match self {
            Self::Cluster(cluster::Command::Recover(args)) => Some(args),
            _ => None,
        }
    }

    /// Runs any other subcommand. `root` describes the whole command line, for completions.
    ///
    /// It blocks on stdin and stdout, so the runtime needs another thread for the client's tasks.
    pub async fn run(self, options: &Options, root: fn() -> clap::Command) -> Result<(), Failure> {
        let connection = &options.connection;
        let out = Output::new(options.json, options.quiet);
        match self {
            Self::Produce(args) => produce::run(args, connection, out).await,
            Self::Consume(args) => consume::run(args, connection, out).await,
            Self::Topic(command) => topic::run(command, connection, out).await,
            Self::Group(command) => group::run(command, connection, out).await,
            Self::Txn(command) => txn::run(command, connection, out).await,
            Self::Cluster(command) => cluster::run(command, connection, out).await,
            Self::User(command) => user::run(command, connection, out).await,
            Self::Acl(command) => acl::run(command, connection, out).await,
            Self::Quota(command) => quota::run(command, connection, out).await,
            Self::Log(command) => connection.refuse("log").and_then(|()| log::run(command, out)),
            Self::Completions(args) => completions::run(args, root()),
        }
    }
}
