//! Founding the cluster and giving out producer ids.

use std::ops::Range;

use crate::record::{ClusterRecord, Kind};
use crate::{ClusterId, Decision, FormatLevel, Image, Record};

const PRODUCER_ID_BLOCK_LEN: i64 = 1000;

impl Image {
    /// Founds the cluster as `id`, at format `level`, unless it is founded already.
    ///
    /// The reply is the id that the cluster then has. No other command's records replay before
    /// this one's.
    pub fn found_cluster(&self, id: ClusterId, level: FormatLevel) -> Decision<ClusterId> {
        if let Some(founded) = self.cluster_id() {
            return Decision { records: Vec::new(), reply: founded };
        }
        let cluster = ClusterRecord { id: id.to_bytes(), format_level: level.get() };
        Decision { records: vec![Record(Kind::Cluster(cluster))], reply: id }
    }

    /// Passes over so many producer ids that none which newer metadata gave out can come again. For
    /// metadata that turns out to be an older copy. `random` keeps two restores of one copy apart.
    pub fn skip_producer_ids(&self, random: u32) -> Decision<()> {
        let skipped = (1 << 32) + (i64::from(random) << 8);
        let next = self.next_producer_id.saturating_add(skipped);
        Decision { records: vec![Record(Kind::ProducerIds { next })], reply: () }
    }

    /// The first producer id that has not been given out.
    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// Gives out 1,000 producer ids that nobody has had before.
    pub fn allocate_producer_ids(&self) -> Decision<Range<i64>> {
        let first = self.next_producer_id;
        let next = first.saturating_add(PRODUCER_ID_BLOCK_LEN);
        Decision { records: vec![Record(Kind::ProducerIds { next })], reply: first..next }
    }
}
