//! A broker, as the cluster knows it.

use ottla_replication::NodeId;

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
}

/// A broker's latest registration.
#[derive(Debug, PartialEq, Eq)]
pub struct Broker {
    pub(crate) registration: Registration,
    pub(crate) epoch: BrokerEpoch,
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
