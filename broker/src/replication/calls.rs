//! The fetch protocol's messages, as calls of the data lane.

use ottla_peer::Call;
use ottla_replication::fetch::{FetchRequest, FetchResponse, PositionUpdate};
use serde::{Deserialize, Serialize};

/// The batches follow the reply as its payload.
#[derive(Serialize, Deserialize)]
pub(super) struct Fetch(pub(super) FetchRequest);

/// A notification, which the leader takes in while a [`Fetch`] waits.
#[derive(Serialize, Deserialize)]
pub(super) struct UpdatePositions(pub(super) PositionUpdate);

impl Call for Fetch {
    const KEY: u16 = 1;
    type Reply = FetchResponse;
}

impl Call for UpdatePositions {
    const KEY: u16 = 2;
    type Reply = ();
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use ottla_ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, TopicId};
    use ottla_replication::fetch::{
        FetchLimits, FetcherId, LeaderSession, PartitionId, PositionReport,
    };
    use ottla_replication::{Answer, FetchOutcome, LeaderOffsets, LogEnd, Position};

    use super::*;

    /// A change that fails here stops nodes of two releases from replicating to each other.
    #[test]
    fn fetches_keep_their_bytes() {
        let (at, epoch) = (Offset::new, LeaderEpoch::new);
        let partition = PartitionId { topic: TopicId::from_bytes([9; 16]), index: 1 };
        let log_end = LogEnd { leader_epoch: epoch(2), offset: at(3), last_epoch: Some(epoch(4)) };
        let position = Position {
            log_end,
            durable: at(5),
            durable_start: at(6),
            compacted: at(7),
            needs_producers: true,
        };
        let fetcher =
            FetcherId { node: NodeId::new(1), broker_epoch: BrokerEpoch::new(2), number: 3 };
        let limits = FetchLimits { max_wait_ms: 4, max_bytes: 5, partition_max_bytes: 6 };
        let reports = vec![PositionReport { partition, position: Some(position) }];
        let report = [&[1][..], &[9; 16], &[2, 1, 4, 6, 1, 8, 10, 12, 14, 1]].concat();
        let update = UpdatePositions(PositionUpdate { reports: reports.clone() });
        assert_eq!(postcard::to_stdvec(&update).unwrap(), report);
        let fetch = Fetch(FetchRequest { fetcher, limits, reports });
        assert_eq!(
            postcard::to_stdvec(&fetch).unwrap(),
            [&[2, 4, 3, 4, 5, 6], &report[..]].concat()
        );

        let offsets = LeaderOffsets {
            high_watermark: at(1),
            start: at(2),
            compacted: at(3),
            compacted_by_all: at(4),
            tombstones_dropped_below: at(5),
            syncs: true,
        };
        for (outcome, encoded) in [
            (FetchOutcome::UpToDate, &[0][..]),
            (FetchOutcome::Batches(7), &[1, 7]),
            (FetchOutcome::Diverged { epoch: epoch(1), end: at(2) }, &[2, 2, 4]),
            (FetchOutcome::Restart, &[3]),
        ] {
            let (epochs, producers) = (vec![(epoch(1), at(2))], Some(vec![7]));
            let mut session = LeaderSession::new(Instant::now());
            let mut round = session.begin_round(&limits, Instant::now());
            round
                .push(partition, Answer { log_end, offsets, outcome, epochs, producers }, |&it| it);
            let head = [2, 4, 6, 1, 8, 2, 4, 6, 8, 10, 1];
            let expected = [&[1][..], &[9; 16], &head, encoded, &[1, 2, 4, 1, 1, 7]].concat();
            assert_eq!(postcard::to_stdvec(&round.finish().unwrap().0).unwrap(), expected);
        }
    }
}
