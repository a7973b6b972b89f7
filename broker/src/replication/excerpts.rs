//! Asking other replicas for the batches that this one has lost, and answering them. Leaders and
//! followers do both.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_ids::{LeaderEpoch, NodeId, Offset};
use ottla_peer::{Call, Connection, Lane, Peers};
use ottla_storage::{Excerpt, Wanted};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::partitions::{IoClass, Partition, PartitionId, Partitions};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(super) struct ReadExcerpt {
    partition: PartitionId,
    start: Offset,
    end: Offset,
    epoch: LeaderEpoch,
    witness: Option<(Offset, LeaderEpoch)>,
}

/// The first two are an [`Excerpt`].
#[derive(Serialize, Deserialize)]
pub(crate) enum ExcerptReply {
    Whole {
        batches: Vec<u8>,
        end: Offset,
        compacted: Offset,
        is_last_resort: bool,
        /// Of its whole log.
        last_epoch: Option<LeaderEpoch>,
    },
    Lacking {
        until: Offset,
        last_epoch: Option<LeaderEpoch>,
    },
    /// It lacks them since its log start offset has passed them.
    Deleted {
        until: Offset,
        /// The partition's, as far as it knows.
        leader_epoch: Option<LeaderEpoch>,
    },
    /// It will soon be able to tell: it has only now met damage there, or is being truncated.
    Busy,
    /// Its node is down, or its log is out of use.
    Unavailable,
}

impl Call for ReadExcerpt {
    const KEY: u16 = 3;
    type Reply = ExcerptReply;
}

/// Connections to the other replicas, for as long as there is something to heal.
pub(crate) struct ExcerptClient {
    peers: Peers,
    connections: BTreeMap<NodeId, Connection>,
    /// A node that let a call wait in vain is left alone for as long again.
    silent_until: BTreeMap<NodeId, Instant>,
    waited: Duration,
}

impl ExcerptClient {
    pub(crate) fn new(peers: Peers) -> Self {
        Self {
            peers,
            connections: BTreeMap::new(),
            silent_until: BTreeMap::new(),
            waited: Duration::ZERO,
        }
    }

    pub(crate) async fn ask(
        &mut self,
        node: NodeId,
        partition: PartitionId,
        Wanted { offsets, epoch, witness }: &Wanted,
    ) -> ExcerptReply {
        let began = Instant::now();
        if self.silent_until.get(&node).is_some_and(|&until| began < until) {
            return ExcerptReply::Unavailable;
        }
        let open = || Connection::open(&self.peers, node, Lane::Data);
        let call = ReadExcerpt {
            partition,
            start: offsets.start,
            end: offsets.end,
            epoch: *epoch,
            witness: *witness,
        };
        let reply = self.connections.entry(node).or_insert_with(open).call(&call, TIMEOUT).await;
        self.waited += began.elapsed();
        reply.unwrap_or_else(|error| {
            tracing::debug!(node = node.get(), "cannot ask for damaged records: {error}");
            self.connections.remove(&node);
            self.silent_until.insert(node, Instant::now() + began.elapsed());
            ExcerptReply::Unavailable
        })
    }

    /// How long its calls have taken, in all.
    pub(crate) fn waited(&self) -> Duration {
        self.waited
    }

    /// An idle connection to a machine that has lost power would swallow the next call.
    pub(crate) fn disconnect(&mut self) {
        self.connections.clear();
    }
}

impl ReadExcerpt {
    pub(super) async fn serve(self, partitions: &Partitions) -> ExcerptReply {
        let wanted =
            Wanted { offsets: self.start..self.end, epoch: self.epoch, witness: self.witness };
        match partitions.get(self.partition).filter(|_| !wanted.offsets.is_empty()) {
            Some(partition) => read_excerpt(&partition, &wanted).await,
            None => ExcerptReply::Unavailable,
        }
    }
}

/// What this node's replica has.
pub(crate) async fn read_excerpt(partition: &Partition, wanted: &Wanted) -> ExcerptReply {
    if partition.is_lost() {
        return ExcerptReply::Unavailable;
    }
    let (read, start, last_epoch, may_be_older_copy) = partition.inspect(|state| {
        let log = state.replica.log();
        (
            log.read_excerpt(wanted),
            log.start_offset(),
            log.last_epoch(),
            state.replica.may_be_older_copy(),
        )
    });
    let Some(read) = read else { return ExcerptReply::Busy };
    match partition.data_dir().run(IoClass::ColdRead, move || read.run()).await {
        Ok(Excerpt::Whole { batches, end, compacted, is_last_resort }) => {
            // An older copy may hold values whose tombstones are gone.
            let is_last_resort = is_last_resort || may_be_older_copy;
            ExcerptReply::Whole { batches, end, compacted, is_last_resort, last_epoch }
        }
        Ok(Excerpt::Lacking { until }) if wanted.offsets.start < start => {
            ExcerptReply::Deleted { until, leader_epoch: partition.leader_epoch() }
        }
        Ok(Excerpt::Lacking { until }) => ExcerptReply::Lacking { until, last_epoch },
        Err(error) => {
            partition.report(&error);
            ExcerptReply::Busy
        }
    }
}
