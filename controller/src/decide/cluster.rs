//! Founding the cluster, registering brokers and giving out producer ids.

use std::iter;
use std::ops::Range;

use ottla_replication::NodeId;

use crate::record::{ClusterRecord, FORMAT_LEVEL, Kind, Leadership};
use crate::{Broker, BrokerEpoch, ClusterId, Decision, Image, Record, Registration, Topic};

const PRODUCER_ID_BLOCK_LEN: i64 = 1000;

impl Image {
    /// Founds the cluster as `id`, at this release's format level, unless it is founded already.
    ///
    /// The reply is the id that the cluster then has. No other command's records replay before
    /// this one's.
    pub fn found_cluster(&self, id: ClusterId) -> Decision<ClusterId> {
        if let Some(founded) = self.cluster_id() {
            return Decision { records: Vec::new(), reply: founded };
        }
        let cluster = ClusterRecord { id: id.to_bytes(), format_level: FORMAT_LEVEL };
        Decision { records: vec![Record(Kind::Cluster(cluster))], reply: id }
    }

    /// Registers a broker whose process has just started, under a new broker epoch.
    ///
    /// Each partition that it leads gets a new leader epoch. The last process may have lost the
    /// end of a log, and this one must not write other records at those offsets in the same epoch.
    pub fn register_broker(&self, registration: Registration) -> Decision<BrokerEpoch> {
        let node = registration.node;
        let epoch = BrokerEpoch::new(self.last_broker_epoch.get().saturating_add(1));
        let broker = Kind::Broker((&Broker { registration, epoch }).into());
        let renewals = self.topics().filter_map(|topic| renew_leaderships(topic, node));
        Decision { records: iter::once(broker).chain(renewals).map(Record).collect(), reply: epoch }
    }

    /// Gives out 1,000 producer ids that nobody has had before.
    pub fn allocate_producer_ids(&self) -> Decision<Range<i64>> {
        let first = self.next_producer_id;
        let next = first.saturating_add(PRODUCER_ID_BLOCK_LEN);
        Decision { records: vec![Record(Kind::ProducerIds { next })], reply: first..next }
    }
}

fn renew_leaderships(topic: &Topic, leader: NodeId) -> Option<Kind> {
    let partitions: Vec<_> = (0..)
        .zip(topic.partitions())
        .filter(|(_, partition)| partition.leader == Some(leader))
        .map(|(index, partition)| {
            let mut leadership = Leadership::from(partition);
            // An epoch that cannot rise any more is refused at replay.
            leadership.leader_epoch = leadership.leader_epoch.saturating_add(1);
            leadership.partition_epoch = leadership.partition_epoch.saturating_add(1);
            (index, leadership)
        })
        .collect();
    (!partitions.is_empty()).then(|| Kind::Leaderships { topic: topic.id.to_bytes(), partitions })
}
