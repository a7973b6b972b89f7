//! `ottla cluster`.

mod describe;
mod health;
mod moves;
mod recover;
mod strays;
mod upgrade;

use std::time::Duration;

pub use self::recover::RecoverArgs;
use crate::confirm::Confirmation;
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::output::Output;
use crate::units::duration;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show the controller and every node with its version, and which brokers can be reached from
    /// here
    Describe,
    /// Check that every node is up and has no fault, and that every partition has a leader and all replicas in its ISR
    Health {
        /// Keep checking for this long, until it is healthy
        #[arg(long, value_name = "TIME", value_parser = duration)]
        wait: Option<Duration>,
    },
    /// Spread replicas and leaders evenly over the brokers and racks, as after adding a node
    Rebalance(moves::PlanArgs),
    /// Move every replica off a broker, and remove the broker if it is down
    Decommission {
        /// Its node id
        broker: i32,
        #[command(flatten)]
        args: moves::PlanArgs,
    },
    /// Show the partitions whose replicas are being moved
    Moves {
        /// First give them back the replicas that they had
        #[arg(long)]
        cancel: bool,
        /// First wait until there are none
        #[arg(long)]
        wait: bool,
    },
    /// Show, adopt or delete the logs that brokers have set aside
    Strays {
        #[command(subcommand)]
        action: Option<strays::Action>,
    },
    /// Make a stopped node the only voter, after most voters have lost their disks
    ///
    /// Run it on that node's machine, with the flags of its `ottla serve`. It shows what may be
    /// lost, and asks. First start the lost voters on empty directories, or name them in --lost.
    Recover(Box<RecoverArgs>),
    /// Let retention and compaction delete records again, after a recovery has paused them
    ///
    /// First check each topic's retention and cleanup.policy, which may be older than you expect.
    ResumeCleanup(Confirmation),
    /// Show how far a rolling upgrade has come, or finalize it
    Upgrade {
        #[command(subcommand)]
        action: Option<upgrade::Action>,
    },
}

pub(crate) async fn run(
    command: Command,
    connection: &ConnectionArgs,
    out: Output,
) -> Result<(), Failure> {
    let admin = async || connection.connect().await.map(|client| client.admin());
    match command {
        Command::Describe => describe::run(&admin().await?, out).await,
        Command::Health { wait } => health::run(connection, wait.unwrap_or_default(), out).await,
        Command::Rebalance(args) => moves::rebalance(&admin().await?, &args, out).await,
        Command::Decommission { broker, args } => {
            moves::decommission(&admin().await?, broker, &args, out).await
        }
        Command::Strays { action } => {
            strays::run(&admin().await?, action.unwrap_or(strays::Action::List), out).await
        }
        Command::Recover(_) => unreachable!("the binary carries it out"),
        Command::ResumeCleanup(confirmation) => {
            recover::resume_cleanup(&admin().await?, &confirmation, out).await
        }
        Command::Upgrade { action } => {
            upgrade::run(&admin().await?, action.unwrap_or(upgrade::Action::Status), out).await
        }
        Command::Moves { cancel, wait } => {
            let admin = admin().await?;
            if cancel {
                moves::cancel(&admin).await?;
            }
            if wait {
                moves::wait(&admin, out).await?;
            }
            moves::show(&admin, out).await
        }
    }
}
