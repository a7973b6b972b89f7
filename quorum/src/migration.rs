//! The one upgrade that stops all nodes: from Ottla 0.1, whose protocol no later release speaks.

use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NotFound};
use std::time::Duration;

use futures_util::future::join_all;
use ottla_controller::{Broker, FormatLevel};
use tokio::time::sleep;

use crate::raft_node::RaftNode;

const ASK_EVERY: Duration = Duration::from_secs(1);

/// Returns once each other node runs a later release or is known not to run, or the cluster has been
/// migrated.
///
/// A node of 0.1 that hangs or is cut off could never rejoin. It would go on leading its partitions
/// when it came back, and acknowledge writes with acks=1 that the cluster then loses.
pub(crate) async fn wait_until_0_1_has_stopped(local: &RaftNode) {
    while let image = local.publisher.image()
        && image.format_level() == FormatLevel::FIRST
    {
        let doubt = |node| async move {
            let error = local.peers.probe(node).await.err()?;
            let is_stopped = matches!(error.kind(), ConnectionRefused | HostUnreachable | NotFound);
            (!is_stopped).then(|| format!("node {node}: {error}"))
        };
        let others = image.brokers().map(Broker::id).filter(|&node| node != local.me.node);
        let doubts = Vec::from_iter(join_all(others.map(doubt)).await.into_iter().flatten());
        if doubts.is_empty() {
            return;
        }
        tracing::warn!(
            "waiting to migrate the metadata until no node can still be running Ottla 0.1; {}",
            doubts.join("; ")
        );
        sleep(ASK_EVERY).await;
    }
}
