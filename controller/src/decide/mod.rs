//! The commands. Each reads an image, and says what to record and what to answer.

mod adopt;
mod alter_settings;
mod brokers;
mod change_set;
mod cluster;
mod create_topics;
mod delete_topics;
mod elect_leaders;
mod faults;
mod grow_topics;
mod partition_change;
mod placement;
mod reassign;
mod recover;
mod replicas;
mod upgrade;

pub use adopt::{Adoption, StrayReplicas};
pub use alter_settings::Scope;
pub use create_topics::{Created, Layout, NewTopic};
pub use delete_topics::TopicRef;
pub use elect_leaders::Election;
pub use grow_topics::Growth;
pub use reassign::{Move, MoveLimits};
pub use recover::{PartitionAtRisk, RecoveryPlan, spans_recovery};
pub use replicas::{IsrChange, LogReport, PartitionUpdates, ShortLeader};
pub use upgrade::UpgradeError;

use crate::{Delta, Image, Record};

/// The outcome of a command.
#[derive(Debug)]
#[must_use = "nothing has changed until the records are replayed"]
pub struct Decision<T> {
    /// To be committed all together, and replayed into the image that they were decided against.
    /// There may be none.
    pub records: Vec<Record>,
    /// The answer, which holds only once the records are committed.
    pub reply: T,
}

impl<T> Decision<T> {
    /// If `validate_only`, the same reply with nothing to record.
    pub fn dry_run_if(mut self, validate_only: bool) -> Self {
        if validate_only {
            self.records.clear();
        }
        self
    }

    /// Adds what `next` decides on the image that this decision leaves. This one was made on
    /// `image`.
    pub fn then(mut self, image: &Image, next: impl FnOnce(&Image) -> Decision<()>) -> Self {
        let mut image = image.clone();
        // Otherwise the caller's own replay will fail, and say why.
        if image.replay(&self.records, &mut Delta::default()).is_ok() {
            self.records.extend(next(&image).records);
        }
        self
    }
}
