//! A topic as this node holds it. Immutable: a change replaces it in the registry.

use std::sync::Arc;

use ottla_controller::Topic;
use ottla_ids::TopicId;
use ottla_replication::{LeaderEpoch, NotLeading};

use super::{Partition, PartitionError};
use crate::config::TopicConfig;
use crate::metrics::Traffic;

/// A clone costs the same however many partitions there are.
#[derive(Clone)]
pub(crate) struct HostedTopic {
    pub(super) metadata: Arc<Topic>,
    pub(super) config: TopicConfig,
    /// One for each of the topic's partitions. Copied only when one of them changes.
    pub(super) slots: Arc<[Slot]>,
    /// Shared with the topic that replaces this one.
    pub(crate) traffic: Traffic,
}

/// What this node has of one partition.
#[derive(Clone)]
pub(super) enum Slot {
    /// It is not a replica.
    Elsewhere,
    /// Its log is being created or recovered.
    Opening,
    Open(Arc<Partition>),
    /// Its log did not open. It is tried again if that may help.
    Offline {
        may_recover: bool,
    },
    /// Its log has a later leader epoch than the metadata, which must be an older copy. It opens
    /// once the controller has raised the epoch.
    AheadOfMetadata {
        last_epoch: LeaderEpoch,
    },
}

impl HostedTopic {
    pub(crate) fn id(&self) -> TopicId {
        self.metadata.id()
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        self.metadata.name()
    }

    /// The metadata that its partitions have their roles from.
    pub(crate) fn metadata(&self) -> &Topic {
        &self.metadata
    }

    pub(crate) fn config(&self) -> &TopicConfig {
        &self.config
    }

    pub(crate) fn partition(&self, index: i32) -> Result<&Arc<Partition>, PartitionError> {
        match self.slot(index) {
            Some(Slot::Open(partition)) => Ok(partition),
            Some(Slot::Opening) => Err(PartitionError::Opening),
            Some(Slot::Offline { .. } | Slot::AheadOfMetadata { .. }) => {
                Err(PartitionError::Storage)
            }
            Some(Slot::Elsewhere) => Err(NotLeading::NotLeader.into()),
            None => Err(PartitionError::Unknown),
        }
    }

    pub(crate) fn is_opening(&self, index: i32) -> bool {
        matches!(self.slot(index), Some(Slot::Opening))
    }

    /// Whether this node should hold the partition and cannot.
    pub(crate) fn is_offline(&self, index: i32) -> bool {
        self.failed_to_open(index) || self.partition(index).is_ok_and(|it| it.is_lost())
    }

    pub(crate) fn failed_to_open(&self, index: i32) -> bool {
        matches!(self.slot(index), Some(Slot::Offline { .. } | Slot::AheadOfMetadata { .. }))
    }

    /// The last leader epoch in the partition's log, if the metadata has yet to reach it.
    pub(crate) fn epoch_ahead_of_metadata(&self, index: i32) -> Option<LeaderEpoch> {
        match self.slot(index)? {
            &Slot::AheadOfMetadata { last_epoch } => Some(last_epoch),
            _ => None,
        }
    }

    /// The partitions that are open on this node, with their indexes, in order.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (i32, &Arc<Partition>)> {
        (0..).zip(&*self.slots).filter_map(|(index, slot)| match slot {
            Slot::Open(partition) => Some((index, partition)),
            _ => None,
        })
    }

    pub(super) fn set_slot(&mut self, index: usize, slot: Slot) {
        Arc::make_mut(&mut self.slots)[index] = slot;
    }

    fn slot(&self, index: i32) -> Option<&Slot> {
        self.slots.get(usize::try_from(index).ok()?)
    }
}
