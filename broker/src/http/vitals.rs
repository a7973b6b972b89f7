//! What the node shows of itself: more and more, as it starts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use ottla_ids::NodeId;
use ottla_network::{Pulse, Stalls};

use crate::Config;
use crate::coordinators::{GroupCoordinator, TransactionCoordinator};
use crate::health::Checker;
use crate::metrics::RequestMeters;
use crate::partitions::Partitions;
use ottla_quorum::Quorum;

pub(crate) struct Vitals {
    pub(super) config: Arc<Config>,
    pub(crate) requests: RequestMeters,
    pub(super) recovering: OnceLock<(Quorum, Arc<Partitions>)>,
    pub(super) serving: OnceLock<Serving>,
    is_stopping: AtomicBool,
}

/// The parts that exist once clients are served.
pub(crate) struct Serving {
    pub(crate) processors: Vec<Pulse>,
    pub(crate) stalls: Stalls,
    /// The other threads that must never block. A syncer is not one of them.
    pub(crate) event_loops: Vec<Pulse>,
    pub(crate) groups: GroupCoordinator,
    pub(crate) transactions: TransactionCoordinator,
}

impl Vitals {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            requests: RequestMeters::new(config.network_threads),
            config,
            recovering: OnceLock::new(),
            serving: OnceLock::new(),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// The metadata is loaded, and the logs are about to be opened.
    pub(crate) fn on_recovering(&self, quorum: Quorum, partitions: Arc<Partitions>) {
        assert!(self.recovering.set((quorum, partitions)).is_ok(), "a node recovers once");
    }

    pub(crate) fn on_serving(&self, serving: Serving) {
        assert!(self.serving.set(serving).is_ok(), "a node starts serving once");
    }

    pub(crate) fn on_stopping(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    pub(super) fn partitions(&self) -> Option<&Partitions> {
        self.recovering.get().map(|(_, partitions)| &**partitions)
    }

    pub(super) fn checker(&self) -> Option<Checker<'_>> {
        let (quorum, partitions) = self.recovering.get()?;
        Some(Checker { node: self.config.node_id, partitions, quorum })
    }

    pub(super) fn has_quorum_stopped(&self) -> bool {
        self.recovering.get().is_some_and(|(quorum, _)| quorum.failed().now_or_never().is_some())
    }

    /// As far as this node knows.
    pub(super) fn controller(&self) -> Option<NodeId> {
        self.recovering.get()?.0.leader().filter(|_| !self.has_quorum_stopped())
    }
}
