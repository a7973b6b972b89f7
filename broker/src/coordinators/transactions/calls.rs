//! The transactions lane: what coordinators and partition leaders ask of each other.

use std::io;
use std::time::Duration;

use ottla_ids::{LeaderEpoch, Offset, ProducerId};
use ottla_network::{Host, Listener, Server, ServerOptions};
use ottla_peer::{Call, Router};
use ottla_protocol::ErrorCode;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{TransactionCoordinator, WRITE_TIMEOUT};

/// The most partitions that one call names, so that it fits a frame.
pub(super) const MAX_PARTITIONS: usize = 1024;
const MAX_FRAME_BYTES: usize = 1 << 20;
/// Longer than the other node takes to give up, so that only silence runs it out.
pub(super) const CALL_TIMEOUT: Duration = WRITE_TIMEOUT.saturating_add(Duration::from_secs(1));
/// A verification waits for its producer's last markers. If one of those is stuck, the call must
/// soon give its place on the channel to other producers.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(1);

/// From a leader to a coordinator: are these partitions in the producer's open transaction? Kafka
/// sends AddPartitionsToTxn for this (KIP-890).
#[derive(Serialize, Deserialize)]
pub(super) struct VerifyPartitions {
    pub(super) transactional_id: String,
    pub(super) producer_id: ProducerId,
    pub(super) producer_epoch: i16,
    /// If false, the coordinator first adds the partitions.
    pub(super) verify_only: bool,
    pub(super) partitions: Vec<TopicPartition>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TopicPartition {
    pub(super) topic: String,
    pub(super) index: i32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Verification {
    /// See [`Reply::as_of`](ottla_coordinator::transaction::Reply::as_of).
    pub(super) as_of: Offset,
    pub(super) coordinator_epoch: LeaderEpoch,
    /// For each partition, whether it is in the transaction.
    pub(super) includes: Vec<bool>,
}

/// From a coordinator to a leader: end the producer's transaction in these partitions.
#[derive(Serialize, Deserialize)]
pub(super) struct WriteTxnMarkers {
    pub(super) producer_id: ProducerId,
    pub(super) producer_epoch: i16,
    pub(super) is_commit: bool,
    pub(super) coordinator_epoch: LeaderEpoch,
    /// See [`TxnMarker::decided_at`](ottla_coordinator::runtime::TxnMarker::decided_at).
    pub(super) decided_at: Offset,
    pub(super) targets: Vec<MarkerTarget>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MarkerTarget {
    pub(super) topic: String,
    pub(super) index: i32,
    /// A later leader has no verification by which to tell that a delayed marker is late, so only
    /// the leader of this epoch takes it.
    pub(super) leader_epoch: LeaderEpoch,
}

impl Call for VerifyPartitions {
    const KEY: u16 = 1;
    /// The error is one of Kafka's codes.
    type Reply = Result<Verification, i16>;
}

impl Call for WriteTxnMarkers {
    const KEY: u16 = 2;
    /// One of Kafka's error codes for each target.
    type Reply = Vec<i16>;
}

impl TransactionCoordinator {
    /// Answers the other nodes' calls, on a thread of its own.
    pub(crate) async fn serve_peers(&self, host: &Host, listener: Listener) -> io::Result<Server> {
        let router = Router::new().on(Self::on_verify_partitions).on(Self::on_write_txn_markers);
        let options = ServerOptions::default().name("markers").processors(1);
        let (options, this) = (options.max_frame_bytes(MAX_FRAME_BYTES), self.clone());
        router.serve(host, listener, options, move |_| this.clone()).await
    }

    async fn on_verify_partitions(self, call: VerifyPartitions) -> Result<Verification, i16> {
        let verified = timeout(VERIFY_TIMEOUT, self.verify_as_coordinator(call)).await;
        verified.unwrap_or(Err(ErrorCode::CONCURRENT_TRANSACTIONS)).map_err(|code| code.0)
    }

    async fn on_write_txn_markers(self, call: WriteTxnMarkers) -> Vec<i16> {
        let codes = self.0.coordinator.marker_writer.write_all(&call).await;
        codes.into_iter().map(|code| code.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(message: &impl Serialize) -> Vec<u8> {
        postcard::to_extend(message, Vec::new()).unwrap()
    }

    /// A change that fails here stops nodes of two releases from talking to each other.
    #[test]
    fn calls_keep_their_bytes() {
        let (producer_id, coordinator_epoch) = (ProducerId::new(1), LeaderEpoch::new(3));
        let verify = VerifyPartitions {
            transactional_id: "x".into(),
            producer_id,
            producer_epoch: 2,
            verify_only: true,
            partitions: vec![TopicPartition { topic: "t".into(), index: 5 }],
        };
        assert_eq!(bytes_of(&verify), [1, b'x', 2, 4, 1, 1, 1, b't', 10]);
        let verified: <VerifyPartitions as Call>::Reply =
            Ok(Verification { as_of: Offset::new(4), coordinator_epoch, includes: vec![true] });
        assert_eq!(bytes_of(&verified), [0, 8, 6, 1, 1]);

        let leader_epoch = LeaderEpoch::new(6);
        let write = WriteTxnMarkers {
            producer_id,
            producer_epoch: 2,
            is_commit: true,
            coordinator_epoch,
            decided_at: Offset::new(4),
            targets: vec![MarkerTarget { topic: "t".into(), index: 5, leader_epoch }],
        };
        assert_eq!(bytes_of(&write), [2, 4, 1, 6, 8, 1, 1, b't', 10, 12]);
        assert_eq!([VerifyPartitions::KEY, WriteTxnMarkers::KEY], [1, 2]);
    }
}
