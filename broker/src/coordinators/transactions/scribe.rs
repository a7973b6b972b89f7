//! Writes markers to the partitions that this node leads.

use std::sync::Arc;

use futures_util::future::join_all;
use ottla_coordinator::transaction::Producer;
use ottla_protocol::ErrorCode;
use ottla_record::{Decision, LeaderEpoch, Marker, Offset, ProducerId};
use tokio::time::timeout;

use super::PATIENCE;
use super::wire::{Markers, Target};
use crate::config::OFFSETS_TOPIC;
use crate::coordinators::GroupCoordinator;
use crate::partitions::{AppendOrigin, PartitionError, Partitions};

#[derive(Clone)]
pub(super) struct Scribe {
    pub(super) partitions: Arc<Partitions>,
    pub(super) groups: GroupCoordinator,
}

/// One marker for one partition. See [`AppendOrigin::Marker`].
#[derive(Clone, Copy)]
pub(in crate::coordinators) struct Marking {
    pub(in crate::coordinators) producer: Producer,
    pub(in crate::coordinators) marker: Marker,
    pub(in crate::coordinators) leader_epoch: Option<LeaderEpoch>,
    pub(in crate::coordinators) decided_at: Option<Offset>,
}

impl Scribe {
    /// Gives an error code for each target.
    pub(super) async fn write_all(&self, markers: &Markers) -> Vec<i16> {
        let (id, epoch) = markers.producer;
        let decision = if markers.commits { Decision::Commit } else { Decision::Abort };
        let write = async |target: &Target| {
            let marking = Marking {
                producer: Producer { id: ProducerId::new(id), epoch },
                marker: Marker::new(decision, markers.coordinator_epoch),
                leader_epoch: Some(LeaderEpoch::new(target.leader_epoch)),
                decided_at: Some(Offset::new(markers.decided_at)),
            };
            self.write(&target.topic, target.index, marking).await.err().unwrap_or_default().0
        };
        join_all(markers.targets.iter().map(write)).await
    }

    /// Returns once the marker is committed.
    pub(super) async fn write(
        &self,
        topic: &str,
        index: i32,
        it: Marking,
    ) -> Result<(), ErrorCode> {
        let writing = async {
            let hosted = self.partitions.by_name(topic).ok_or(PartitionError::Unknown)?;
            let partition = hosted.partition(index)?;
            // Its coordinator holds offsets that wait for this marker.
            if topic == OFFSETS_TOPIC {
                return self.groups.mark(index, it).await;
            }
            let now_ms = self.partitions.now_ms();
            let batch = it.marker.to_batch(it.producer.id, it.producer.epoch, now_ms);
            let origin = AppendOrigin::Marker { epoch: it.leader_epoch, decided_at: it.decided_at };
            match partition.append(&batch, origin, now_ms).await?.commit {
                Some(commit) => Ok(commit.wait().await?),
                None => Ok(()),
            }
        };
        timeout(PATIENCE, writing).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }
}
