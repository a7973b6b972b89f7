//! The quorum as its leader sees it.

use std::time::Duration;

use openraft::{Instant as _, LogIdOptionExt};
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::seat::Seat;
use super::wire::Request;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) leader: i32,
    pub(crate) term: u64,
    /// The number of committed entries.
    pub(crate) committed: u64,
    /// In order of id.
    pub(crate) members: Vec<Progress>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) node: i32,
    pub(crate) directory: [u8; 16],
    pub(crate) is_voter: bool,
    /// The number of entries that it holds, if it has answered this leader.
    pub(crate) held: Option<u64>,
    /// The time since then.
    pub(crate) silent_ms: Option<u64>,
    /// Its host and port for peers.
    pub(crate) address: Option<(String, u16)>,
}

/// `None` if no leader answers.
pub(super) async fn ask_leader(seat: &Seat) -> Option<Description> {
    match seat.leader()? {
        leader if leader == seat.me.node => as_leader(seat),
        leader => Link::new(&seat.peers, leader).call(&Request::Describe, TIMEOUT).await.ok()?,
    }
}

/// `None` unless this node leads, and a majority has answered it lately.
pub(super) fn as_leader(seat: &Seat) -> Option<Description> {
    let now = seat.with_metrics(Clone::clone);
    let (held, heard) = (now.replication.as_ref()?, now.heartbeat.as_ref()?);
    let members = now.membership_config.membership();
    let is_backed =
        now.last_quorum_acked.is_some_and(|at| at.elapsed() < seat.liveness.controller_timeout);
    if !is_backed && members.voter_ids().count() > 1 {
        return None;
    }
    let progress = members.nodes().map(|(&member, _)| {
        let silence = heard.get(&member).copied().flatten().map(|at| at.elapsed());
        Progress {
            node: member.node.get(),
            directory: member.directory.to_bytes(),
            is_voter: members.voter_ids().any(|voter| voter == member),
            held: held.get(&member).copied().flatten().map(|last| last.index + 1),
            silent_ms: if member == seat.me {
                Some(0)
            } else {
                silence.map(|it| it.as_millis() as u64)
            },
            address: seat.peers.address(member.node, None).map(|it| (it.host, it.port)),
        }
    });
    Some(Description {
        leader: seat.me.node.get(),
        term: now.current_term,
        committed: now.last_applied.next_index(),
        members: progress.collect(),
    })
}
