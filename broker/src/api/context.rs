//! What holds for every request of one connection.

use std::ops::Deref;
use std::sync::Arc;

use ottla_coordinator::group::command::TopicFilter;
use ottla_ids::TopicId;
use ottla_network::{Peer, Purgatory, Watch};
use ottla_protocol::ErrorCode;

use super::Services;
use super::call::deadline_in;
use super::records::fetch::ColdReads;
use crate::metrics::ProcessorMeter;
use crate::partitions::{HostedTopic, Partitions};
use crate::security::{ClientSecurity, Operation, Resource, Throttle};

/// With a disk slower than this, a reader is better served by what is committed already.
const MAX_SYNC_WAIT_MS: i32 = 1000;

/// Dereferences to the connection's [`ClientSecurity`], since nearly every handler authorizes.
pub(super) struct ConnectionContext {
    security: ClientSecurity,
    pub(super) throttle: Throttle,
    listener: String,
    purgatory: Purgatory,
    pub(super) cold_reads: ColdReads,
    /// `None` if the node serves no metrics.
    pub(super) meter: Option<Arc<ProcessorMeter>>,
}

impl ConnectionContext {
    pub(super) fn new(peer: &Peer, services: &Services) -> Self {
        let Services { config, authorizer, quotas, meters, .. } = services;
        Self {
            security: ClientSecurity::new(peer, &config.security, authorizer.clone()),
            throttle: Throttle::new(quotas.clone(), peer.address().ip()),
            listener: config.listeners[peer.listener()].name.clone(),
            purgatory: peer.purgatory().clone(),
            cold_reads: ColdReads::new(),
            meter: meters.as_ref().map(|meters| meters.of(peer.processor())),
        }
    }

    /// The listener that the client came through, whose addresses it must be given.
    pub(super) fn listener(&self) -> &str {
        &self.listener
    }

    pub(super) fn purgatory(&self) -> &Purgatory {
        &self.purgatory
    }

    /// Waits for the syncs that still hide records which were acknowledged with acks=1, so that a
    /// client reads its own writes.
    pub(super) async fn await_syncs(&self, syncs: impl IntoIterator<Item = Watch>) {
        let deadline = deadline_in(MAX_SYNC_WAIT_MS);
        for sync in syncs {
            self.purgatory().park(deadline, sync).await;
        }
    }

    /// Which topics the client may describe, for a group to keep. `None` without an authorizer.
    pub(super) fn topic_filter(&self) -> Option<TopicFilter> {
        let principal = self.has_authorizer().then(|| self.principal().cloned())?;
        Some(TopicFilter(Arc::new(move |topic| {
            principal.as_ref().is_some_and(|it| it.may(Operation::Describe, Resource::Topic(topic)))
        })))
    }

    /// Resolves the topic that a request names, by its id if it has one, and authorizes
    /// `operation`.
    pub(super) fn topic(
        &self,
        partitions: &Partitions,
        operation: Operation,
        name: &str,
        id: Option<TopicId>,
    ) -> Result<Arc<HostedTopic>, ErrorCode> {
        let found = match id {
            Some(id) => {
                let found = partitions.by_id(id);
                Some(found.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?)
            }
            None => partitions.by_name(name),
        };
        self.authorize(operation, Resource::Topic(found.as_ref().map_or(name, |t| t.name())))?;
        found.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}

impl Deref for ConnectionContext {
    type Target = ClientSecurity;

    fn deref(&self) -> &ClientSecurity {
        &self.security
    }
}
