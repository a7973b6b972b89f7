//! How Ctrl-C or SIGTERM reaches a subcommand that has work to finish first.

use std::time::Duration;

use tokio::sync::watch;

use crate::failure::Failure;

/// The end that whoever receives the process's signals holds.
#[derive(Debug)]
pub struct Interrupter {
    pub(crate) sender: watch::Sender<bool>,
    pub(crate) grace_period: Duration,
}

/// The end that a subcommand holds for as long as it needs a grace period.
pub(crate) struct Interruption(pub(crate) watch::Receiver<bool>);

impl Interrupter {
    /// Tells the subcommand to stop, and returns how long it may take. That is zero unless it has
    /// records to deliver or offsets to commit.
    pub fn interrupt(self) -> Duration {
        if self.sender.send(true).is_ok() { self.grace_period } else { Duration::ZERO }
    }
}

impl Interruption {
    pub(crate) fn check(&self) -> Result<(), Failure> {
        if *self.0.borrow() { Err(Failure::interrupted("interrupted")) } else { Ok(()) }
    }

    pub(crate) async fn wait(&mut self) -> Failure {
        self.0.wait_for(|&has_come| has_come).await.expect("the sender outlives the command");
        Failure::interrupted("interrupted")
    }
}
