//! Takes a node's ISR changes and log reports to the controller, as Kafka's AlterPartition does.
//!
//! They travel as commands and not as records, so they cannot be overtaken by another commit and
//! have to be decided again. But a command that the network holds up could undo a later one. So
//! each names the leader's term and has a sequence number, and the leader takes them only in order.

use std::collections::BTreeMap;

use ottla_controller::{Image, PartitionUpdates};
use ottla_ids::{BrokerEpoch, NodeId};
use tokio::time::sleep;

use crate::calls::UpdatePartitions;
use crate::committer;
use crate::proposer::RETRY_AFTER;
use crate::raft_node::RaftNode;

/// A batch ends once it has this many too, which keeps it far below the size of one entry.
pub(crate) const MAX_PER_CALL: usize = 10_000;

/// Returns once a leader has decided `updates`, and this node has replayed that.
pub(crate) async fn send(local: &RaftNode, epoch: BrokerEpoch, updates: PartitionUpdates) {
    let node = local.me.node;
    let mut call = UpdatePartitions { node, epoch, term: 0, sequence: 0, updates };
    loop {
        call.term = local.with_metrics(|now| now.current_term);
        call.sequence = local.state().next_sequence();
        let position = match local.leader() {
            Some(leader) if leader == node => committer::update(local, call.clone()).await,
            Some(leader) => local.call_leader(leader, &call).await.flatten(),
            None => None,
        };
        match position {
            Some(position) => return local.publisher.reached(position).await,
            None => sleep(RETRY_AFTER).await,
        }
    }
}

/// The last call that the leader has taken from each registered broker.
#[derive(Default)]
pub(crate) struct Sequences(BTreeMap<NodeId, (BrokerEpoch, u64)>);

impl Sequences {
    /// Whether the leader of `term` may decide `call`.
    pub(crate) fn admit(&mut self, call: &UpdatePartitions, term: u64, image: &Image) -> bool {
        let rank = (call.epoch, call.sequence);
        let is_in_order = call.term == term && self.0.get(&call.node).is_none_or(|&it| it < rank);
        if is_in_order && image.broker(call.node).is_some() {
            self.0.insert(call.node, rank);
        }
        is_in_order && call.updates.len() <= MAX_PER_CALL
    }
}
