//! Writes transaction markers to the partitions that this node leads.

use std::sync::Arc;

use futures_util::future::join_all;
use ottla_coordinator::Producer;
use ottla_coordinator::runtime::TxnMarker;
use ottla_ids::LeaderEpoch;
use ottla_protocol::ErrorCode;
use ottla_record::{Decision, Marker};
use tokio::time::timeout;

use super::WRITE_TIMEOUT;
use super::calls::{MarkerTarget, WriteTxnMarkers};
use crate::config::OFFSETS_TOPIC;
use crate::coordinators::GroupCoordinator;
use crate::partitions::{AppendOrigin, PartitionError, Partitions};

#[derive(Clone)]
pub(super) struct MarkerWriter {
    pub(super) partitions: Arc<Partitions>,
    pub(super) groups: GroupCoordinator,
}

impl MarkerWriter {
    /// Gives an error code for each target.
    pub(super) async fn write_all(&self, call: &WriteTxnMarkers) -> Vec<ErrorCode> {
        let decision = if call.is_commit { Decision::Commit } else { Decision::Abort };
        let marker = TxnMarker {
            producer: Producer { id: call.producer_id, epoch: call.producer_epoch },
            marker: Marker::new(decision, call.coordinator_epoch.get()),
            decided_at: Some(call.decided_at),
        };
        let write = async |MarkerTarget { topic, index, leader_epoch }: &MarkerTarget| {
            self.write(topic, *index, marker, Some(*leader_epoch)).await.err().unwrap_or_default()
        };
        join_all(call.targets.iter().map(write)).await
    }

    /// Returns once the marker is committed. With a `leader_epoch`, the partition must be in it.
    pub(super) async fn write(
        &self,
        topic: &str,
        index: i32,
        marker: TxnMarker,
        leader_epoch: Option<LeaderEpoch>,
    ) -> Result<(), ErrorCode> {
        let writing = async {
            let hosted = self.partitions.by_name(topic).ok_or(PartitionError::Unknown)?;
            let partition = hosted.partition(index)?;
            // The group coordinator has to replay the marker, or its offsets would stay pending.
            if topic == OFFSETS_TOPIC {
                return self.groups.write_marker(index, marker, leader_epoch).await;
            }
            let now_ms = self.partitions.now_ms();
            let origin =
                AppendOrigin::Marker { epoch: leader_epoch, decided_at: marker.decided_at };
            match partition.append(&marker.to_batch(now_ms), origin, now_ms).await?.commit {
                Some(commit) => Ok(commit.wait().await?),
                None => Ok(()),
            }
        };
        timeout(WRITE_TIMEOUT, writing).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }
}
