//! A topic as this node holds it. Immutable: a change replaces it in the registry.

use std::sync::Arc;

use ottla_controller::Topic;
use ottla_ids::TopicId;
use ottla_replication::{LeaderEpoch, NotLeading};

use super::{Partition, PartitionError};
use crate::config::TopicConfig;
use crate::metrics::Traffic;

pub(crate) struct HostedTopic {
    pub(super) metadata: Arc<Topic>,
    pub(super) config: TopicConfig,
    /// One for each of the topic's partitions.
    pub(super) slots: Vec<Slot>,
    /// Passed on to the topic that replaces this one.
    pub(crate) traffic: Traffic,
}

#[derive(Clone)]
pub(super) enum Slot {
    Open(Arc<Partition>),
    /// Assigned to this node, but its log did not open. It is tried again if that may help.
    Offline {
        may_recover: bool,
    },
    /// Its log has a later leader epoch than the metadata, which must be an older copy. It opens
    /// once the controller has raised the epoch.
    AheadOfMetadata {
        last_epoch: LeaderEpoch,
    },
    Elsewhere,
}

impl HostedTopic {
    pub(crate) fn id(&self) -> TopicId {
        self.metadata.id()
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        self.metadata.name()
    }

    pub(crate) fn config(&self) -> &TopicConfig {
        &self.config
    }

    pub(crate) fn partition(&self, index: i32) -> Result<&Arc<Partition>, PartitionError> {
        match usize::try_from(index).ok().and_then(|index| self.slots.get(index)) {
            Some(Slot::Open(partition)) => Ok(partition),
            Some(Slot::Offline { .. } | Slot::AheadOfMetadata { .. }) => {
                Err(PartitionError::Storage)
            }
            Some(Slot::Elsewhere) => Err(NotLeading::NotLeader.into()),
            None => Err(PartitionError::Unknown),
        }
    }

    /// Whether this node should hold the partition and cannot.
    pub(crate) fn is_offline(&self, index: i32) -> bool {
        match self.partition(index) {
            Ok(partition) => partition.is_lost(),
            Err(error) => matches!(error, PartitionError::Storage),
        }
    }

    /// The partitions that are open on this node, with their indexes, in order.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (i32, &Arc<Partition>)> {
        (0..).zip(&self.slots).filter_map(|(index, slot)| match slot {
            Slot::Open(partition) => Some((index, partition)),
            Slot::Offline { .. } | Slot::AheadOfMetadata { .. } | Slot::Elsewhere => None,
        })
    }

    pub(super) fn open_partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.partitions().map(|(_, partition)| partition)
    }
}

impl Slot {
    pub(super) fn is_worth_opening(&self) -> bool {
        matches!(self, Self::Offline { may_recover: true })
    }
}
