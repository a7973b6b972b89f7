//! Runs the raw scenarios against a node in the caller's process, with Kafka's side taken from its
//! transcripts.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ottla_harness::BrokerKind;

use crate::run::Target;
use crate::table::{SCENARIOS, Scenario};
use crate::{compare, transcript};

/// One Ottla node that runs in this process. The tests implement this, so that the suite itself
/// does not link a broker.
pub trait EmbeddedNode: Debug {
    /// Its listeners for clients, in the order of its settings.
    fn addresses(&self) -> &[SocketAddr];

    /// The directory that holds a directory per partition.
    fn data_dir(&self) -> PathBuf;

    /// Ends it as `kill -9` would, and starts it again on the same data. Its addresses may change.
    fn crash(&mut self) -> Result<()>;
}

/// A scenario that speaks the protocol itself, and of which Kafka's transcript is kept.
#[derive(Debug, Clone, Copy)]
pub struct RawScenario(&'static Scenario);

impl RawScenario {
    /// Every one, in the order of the table.
    pub fn all() -> impl Iterator<Item = Self> {
        SCENARIOS.iter().filter(|scenario| scenario.is_raw).map(Self)
    }

    /// Such as `fetch::size_limits`.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The settings that its node must have, as [`Broker::start`](ottla_harness::Broker::start)
    /// takes them.
    pub fn settings(self) -> &'static [&'static str] {
        self.0.settings
    }

    /// The file that holds what Kafka answered.
    pub fn transcript(self) -> PathBuf {
        transcript::path(self.name())
    }

    /// Runs the scenario. The error shows each answer that is not as expected, or not Kafka's.
    pub fn check(self, node: &mut (dyn EmbeddedNode + 'static)) -> Result<()> {
        let ottla = self.0.run(BrokerKind::Ottla, Target::Embedded(node), None);
        let kafka = transcript::load(self.name(), &ottla)?;
        let (passed, details) = compare::judge(&[ottla, kafka], false);
        ensure!(
            passed,
            "\n{details}  If the scenario itself has changed, {}",
            transcript::advice(self.name())
        );
        Ok(())
    }
}
