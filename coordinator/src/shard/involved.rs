//! Which groups a marker concerns.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::Str;
use ottla_record::ProducerId;

/// The groups that each open transaction has committed offsets for. Changed only by replay.
#[derive(Debug, Default)]
pub(super) struct Involved(BTreeMap<ProducerId, BTreeSet<Str>>);

impl Involved {
    pub(super) fn note(&mut self, producer: Option<ProducerId>, group: &str) {
        if let Some(producer) = producer {
            self.0.entry(producer).or_default().insert(Str::copy_of(group));
        }
    }

    pub(super) fn take(&mut self, producer: ProducerId) -> BTreeSet<Str> {
        self.0.remove(&producer).unwrap_or_default()
    }
}
