//! Lets tests compare a live shard with one that was loaded from its log.

use super::{Group, Membership};

impl Group {
    /// All that replay has built, if anything, and nothing that lives only in memory.
    pub fn replayed_state(&self) -> Option<impl PartialEq> {
        let (classic, consumer) = match &self.membership {
            Membership::Simple => (None, None),
            Membership::Classic(classic) => (classic.replayed_state(), None),
            Membership::Consumer(consumer) => (None, Some(consumer.replayed_state())),
        };
        let is_any = classic.is_some() || consumer.is_some() || !self.offsets.is_empty();
        is_any.then_some((&self.offsets, classic, consumer))
    }
}
