//! Leader hints (KIP-951): tell a client that came to the wrong broker where to go, which saves it
//! a round of Metadata.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_controller::{Image, Topic};
use ottla_ids::NodeId;
use ottla_protocol::{ErrorCode, Str};

/// The leaders that one response names.
pub(in crate::api) struct LeaderHints<'a> {
    image: &'a Image,
    named: BTreeSet<NodeId>,
}

impl<'a> LeaderHints<'a> {
    pub(in crate::api) fn new(image: &'a Image) -> Self {
        Self { image, named: BTreeSet::new() }
    }

    /// The partition's leader and its epoch, if `code` says that the client should know them.
    pub(in crate::api) fn name(
        &mut self,
        code: ErrorCode,
        topic: Option<&Arc<Topic>>,
        index: i32,
    ) -> Option<(i32, i32)> {
        let is_wrong_leader =
            matches!(code, ErrorCode::FENCED_LEADER_EPOCH | ErrorCode::NOT_LEADER_OR_FOLLOWER);
        let partition = topic.filter(|_| is_wrong_leader)?.partitions().get(index as usize)?;
        let leader = partition.leader()?;
        self.named.insert(leader);
        Some((leader.get(), partition.leader_epoch().get()))
    }

    /// The id, host, port and rack of each that was named.
    pub(in crate::api) fn endpoints(
        self,
        listener: &str,
    ) -> impl Iterator<Item = (i32, Str, i32, Option<Str>)> {
        self.named.into_iter().filter_map(move |leader| {
            let broker = self.image.broker(leader)?;
            let endpoint = broker.endpoint(listener)?;
            let (host, rack) = (Str::copy_of(endpoint.host()), broker.rack().map(Str::copy_of));
            Some((leader.get(), host, endpoint.port().into(), rack))
        })
    }
}
