//! A broker, as the cluster knows it.

use ottla_ids::NodeId;

use crate::{BrokerEpoch, DirectoryId};

/// What a broker says about itself each time that its process starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// Who it is.
    pub node: NodeId,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// Where clients reach it, one for each listener.
    pub endpoints: Vec<Endpoint>,
    /// The log directories that can take new replicas.
    pub directories: Vec<DirectoryId>,
    /// Where other nodes reach it, unless it runs alone.
    pub cluster_endpoint: Option<Endpoint>,
    /// The epoch of its last run, if that ended with every log synced.
    pub clean_epoch: Option<BrokerEpoch>,
    /// The `min.insync.replicas` that it was started with.
    pub min_isr: usize,
    /// The `unclean.leader.election.enable` that it was started with.
    pub unclean_election: bool,
}

/// A broker's latest registration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub(crate) registration: Registration,
    pub(crate) epoch: BrokerEpoch,
    pub(crate) state: BrokerState,
}

/// What changes during one run of a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BrokerState {
    pub(crate) is_fenced: bool,
    pub(crate) is_stopping: bool,
}

impl BrokerState {
    pub(crate) const STARTING: Self = Self { is_fenced: true, is_stopping: false };
}

impl Broker {
    /// Who it is.
    pub fn id(&self) -> NodeId {
        self.registration.node
    }

    /// Which run of its process registered.
    pub fn epoch(&self) -> BrokerEpoch {
        self.epoch
    }

    /// Whether it has yet to catch up after its start, or has gone silent. Clients are not told of
    /// it.
    pub fn is_fenced(&self) -> bool {
        self.state.is_fenced
    }

    /// Whether this run has said that it will end.
    pub(crate) fn is_stopping(&self) -> bool {
        self.state.is_stopping
    }

    /// Whether it may be elected and join ISRs: it is neither fenced nor stopping.
    pub fn is_active(&self) -> bool {
        !self.is_fenced() && !self.is_stopping()
    }

    /// Where other nodes reach it, unless it runs alone.
    pub fn cluster_endpoint(&self) -> Option<&Endpoint> {
        self.registration.cluster_endpoint.as_ref()
    }

    /// Its `broker.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.registration.rack.as_deref()
    }

    /// Where clients reach it, in the order that it gave.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.registration.endpoints
    }

    /// Where clients of the listener with exactly this name reach it.
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints().iter().find(|endpoint| endpoint.listener == listener)
    }

    /// The log directories that it started with. Its replicas may name others, which are missing.
    pub fn directories(&self) -> &[DirectoryId] {
        &self.registration.directories
    }
}

/// The address that a broker advertises for one listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    listener: String,
    host: String,
    port: u16,
}

impl Endpoint {
    /// Says that clients of `listener` connect to `host` and `port`.
    pub fn new(listener: impl Into<String>, host: impl Into<String>, port: u16) -> Self {
        Self { listener: listener.into(), host: host.into(), port }
    }

    /// The listener's name, such as `PLAINTEXT`.
    pub fn listener(&self) -> &str {
        &self.listener
    }

    /// A host name or an IP address.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }
}
