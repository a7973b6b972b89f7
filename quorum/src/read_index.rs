//! Linearizable reads by Raft's ReadIndex: the leader confirms with a majority that it still leads,
//! and the reader waits until it has replayed as much. Nothing is written, and no queue is joined.

use std::time::Duration;

use openraft::ReadPolicy;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::calls::ReadIndex;
use crate::committer::COMMIT_TIMEOUT;
use crate::proposer::RETRY_AFTER;
use crate::raft_node::RaftNode;
use crate::stalled;

/// How long to wait for a leader's entries before asking again who leads.
pub(crate) const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// Lets readers that wait together share one call to the leader.
#[derive(Debug, Default)]
pub(crate) struct SharedReads {
    /// When the last read that succeeded had begun.
    confirmed_at: Mutex<Option<Instant>>,
}

impl SharedReads {
    /// Returns once this node has replayed all that was committed before the call.
    pub(crate) async fn catch_up(&self, local: &RaftNode) {
        let asked_at = Instant::now();
        let mut confirmed_at = self.confirmed_at.lock().await;
        while *confirmed_at <= Some(asked_at) {
            let began_at = Instant::now();
            if try_catch_up(local).await {
                *confirmed_at = Some(began_at);
                return;
            }
            sleep(RETRY_AFTER).await;
        }
    }
}

/// Returns whether this node has replayed all that was committed before the call.
pub(crate) async fn try_catch_up(local: &RaftNode) -> bool {
    let replayed = local.publisher.position();
    let position = match local.leader() {
        Some(leader) if leader == local.me.node => as_leader(local).await,
        Some(leader) => local.call_leader(leader, &ReadIndex).await.flatten(),
        None => None,
    };
    // A leader that is behind this node has been restored, and their metadata has forked.
    let Some(position) = position.filter(|&position| position >= replayed) else { return false };
    timeout(CATCH_UP_TIMEOUT, stalled::reach(local, position)).await.is_ok()
}

/// The newest committed position, if this node leads. A leader that is cut off does not know that
/// it has been replaced, so it asks a majority.
pub(crate) async fn as_leader(local: &RaftNode) -> Option<u64> {
    if !local.is_alone() {
        let confirmed = local.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        timeout(COMMIT_TIMEOUT, confirmed).await.ok()?.ok()?;
    }
    Some(local.publisher.position())
}
