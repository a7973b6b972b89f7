//! A node whose metadata waits for a slow, hung or full disk.
//!
//! Raft sends a follower nothing more until it has acknowledged what it has. Such a node would
//! answer clients from ever older metadata, and not learn that its partitions have other leaders.
//! So it fetches the committed entries itself, and replays them from memory.

use std::convert::Infallible;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::raft::AppendEntriesRequest;
use tokio::time::{Instant, sleep, timeout};

use crate::calls::{AppendEntries, FetchEntries};
use crate::contents::entry_bytes;
use crate::raft_node::RaftNode;
use crate::server;

/// A sound disk has written a change by then.
const STALLED_AFTER: Duration = Duration::from_millis(50);
const FETCH_EVERY: Duration = Duration::from_millis(25);
/// An answer ends with the entry that passes this.
const FETCH_BYTES: usize = 1 << 20;
/// With this much waiting for its disk, a node stays on the metadata that it has.
const MAX_PENDING_BYTES: usize = 64 << 20;

pub(crate) async fn run(local: &RaftNode) -> Infallible {
    loop {
        local.store.stalled_for(STALLED_AFTER).await;
        // Openraft takes the entries at once, and would answer when they are written.
        let next = sleep(FETCH_EVERY);
        if let Some(append) = fetch(local).await {
            let _nobody_awaits_the_answer = timeout(FETCH_EVERY, take(local, append)).await;
        }
        next.await;
    }
}

/// Waits until this node has replayed as far as `position`, which is committed.
pub(crate) async fn reach(local: &RaftNode, position: u64) {
    let hasten = async {
        if local.store.is_writing()
            && let Some(append) = fetch(local).await
        {
            take(local, append).await;
        }
        std::future::pending().await
    };
    tokio::select! { biased; () = local.publisher.reached(position) => {}, () = hasten => {} }
}

/// `None` unless the leader has committed entries that this node has yet to replay.
async fn fetch(local: &RaftNode) -> Option<AppendEntries> {
    let has_room = local.store.pending_bytes() < MAX_PENDING_BYTES;
    let leader = local.leader().filter(|&leader| leader != local.me.node && has_room)?;
    let call = FetchEntries { from: local.publisher.position() };
    let append = local.call_leader(leader, &call).await??;
    local.state().leader_heard_at = Instant::now();
    append.has_entries().then_some(append)
}

async fn take(local: &RaftNode, append: AppendEntries) {
    if let Err(error) = server::follow(local, append).await {
        tracing::debug!(%error, "the entries that this node fetched were not taken");
    }
}

/// The committed entries from `from` on, as this node would send them if it leads. `None` also if
/// they have left the log.
pub(crate) fn as_leader(local: &RaftNode, from: u64) -> Option<AppendEntries> {
    let (vote, committed) =
        local.with_metrics(|now| now.state.is_leader().then_some((now.vote, now.last_applied)))?;
    // A leader that has fallen silent must not be kept in office by this.
    if !vote.committed || local.state().sessions.hears_minority() {
        return None;
    }
    let contents = local.store.read(Clone::clone);
    let before = from.min(committed.next_index()).checked_sub(1)?;
    let previous = contents.entries.get(&before).map(|entry| entry.log_id);
    let previous = previous.or(contents.state.purged.filter(|it| it.index == before))?;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for (_, entry) in contents.entries.range(before + 1..) {
        if Some(entry.log_id) > committed || bytes > FETCH_BYTES {
            break;
        }
        bytes += entry_bytes(entry);
        entries.push(entry.clone());
    }
    let request = AppendEntriesRequest {
        vote,
        prev_log_id: Some(previous),
        entries,
        leader_commit: committed,
    };
    Some(AppendEntries::new(request, local.acknowledged.all()))
}
