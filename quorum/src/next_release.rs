//! A release that exists only in tests, so that the next rolling upgrade is rehearsed before it is
//! needed. It has a format level with a record of its own, and a protocol version with a call of
//! its own, each added by the rules that a real release must follow.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use ottla_controller::{FormatLevel, Image, Release};
use ottla_peer::{Call, CallError, Router, Versions};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::committer::{self, CALL_TIMEOUT};
use crate::raft_node::RaftNode;
use crate::{Build, milestone};

const PING_EVERY: Duration = Duration::from_millis(300);

/// Asks the controller to count it in the metadata.
#[derive(Serialize, Deserialize)]
struct Ping;

impl Call for Ping {
    const KEY: u16 = u16::MAX;
    const SINCE: u16 = Versions::CURRENT.newest + 1;
    type Reply = ();
}

impl Build {
    /// A release past this one, which can share a cluster with it.
    pub fn next() -> Self {
        let levels = FormatLevel::CURRENT..=FormatLevel::NEXT;
        Self {
            release: Release { version: "next".to_owned(), levels },
            peer_versions: Versions { newest: Ping::SINCE, ..Versions::CURRENT },
        }
    }
}

fn is_next(local: &RaftNode) -> bool {
    local.release.levels.contains(&FormatLevel::NEXT)
}

pub(crate) fn route(local: &RaftNode, router: Router<Arc<RaftNode>>) -> Router<Arc<RaftNode>> {
    if !is_next(local) {
        return router;
    }
    router.on(|local, Ping| async move {
        match committer::decide(&local, Image::count_ping).await {
            Some(true) => tracing::debug!(milestone = milestone::NEWER_RECORDS),
            Some(false) => tracing::debug!(milestone = milestone::WITHHELD_RECORDS),
            None => {}
        }
    })
}

pub(crate) async fn send_pings(local: &RaftNode) -> Infallible {
    if !is_next(local) {
        return pending().await;
    }
    loop {
        sleep(PING_EVERY).await;
        let Some(leader) = local.leader().filter(|&it| it != local.me.node) else { continue };
        match local.channels.only_to(leader).call(&Ping, CALL_TIMEOUT).await {
            Err(CallError::Unsupported { .. }) => {
                tracing::debug!(milestone = milestone::WITHHELD_CALLS);
            }
            Err(CallError::Refused(why)) => panic!("a call reached a node that lacks it: {why}"),
            Ok(()) | Err(CallError::NotSent(_) | CallError::NoReply(_)) => {}
        }
    }
}
