//! Which keys a transaction marker concerns.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::Str;
use ottla_record::ProducerId;

/// The keys that each open transaction has written records for. Changed only by replay.
#[derive(Debug, Default)]
pub(super) struct OpenTransactions(BTreeMap<ProducerId, BTreeSet<Str>>);

impl OpenTransactions {
    pub(super) fn add(&mut self, producer: ProducerId, key: &str) {
        self.0.entry(producer).or_default().insert(Str::copy_of(key));
    }

    /// Forgets the transaction of `producer`, and gives its keys.
    pub(super) fn end(&mut self, producer: ProducerId) -> BTreeSet<Str> {
        self.0.remove(&producer).unwrap_or_default()
    }
}
