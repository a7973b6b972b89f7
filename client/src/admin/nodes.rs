//! Every node of a cluster, also those that are down, and which of them is the active controller.

use std::time::Duration;

use futures_util::future::join_all;

use super::{Admin, BrokerInfo, ClusterInfo, QuorumInfo, VoterInfo};
use crate::{Error, ErrorKind, Result};

/// The live brokers, the fenced ones and the voters. Made by [`Admin::describe_nodes`].
#[derive(Clone, Debug)]
pub struct Nodes {
    cluster: ClusterInfo,
    fenced: Vec<BrokerInfo>,
    quorum: Result<QuorumInfo>,
}

impl Admin {
    /// Every node that the cluster knows. It works with no quorum, and with no right to describe
    /// the cluster: [`Nodes::quorum`] then gives the error.
    ///
    /// Cancelling it changes nothing.
    pub async fn describe_nodes(&self) -> Result<Nodes> {
        let cluster = self.describe_cluster().await?;
        let mut fenced = match self.registered_brokers().await {
            Err(error) if error.kind() == ErrorKind::Unsupported => Vec::new(),
            registered => registered?,
        };
        fenced.retain(|broker| !cluster.is_live(broker.id()));
        Ok(Nodes { cluster, fenced, quorum: self.describe_quorum().await })
    }

    /// [Pings](Self::ping) all the live brokers at once, and gives the outcomes in their order.
    ///
    /// Cancelling it changes nothing.
    pub async fn ping_all(&self, cluster: &ClusterInfo) -> Vec<Result<Duration>> {
        join_all(cluster.brokers().iter().map(|broker| self.ping(broker.id()))).await
    }
}

impl Nodes {
    /// The cluster's id and its live brokers.
    pub fn cluster(&self) -> &ClusterInfo {
        &self.cluster
    }

    /// The brokers that are registered, but are down or still starting. Apache Kafka lists them
    /// from 4.0 on.
    pub fn fenced(&self) -> &[BrokerInfo] {
        &self.fenced
    }

    /// The metadata quorum.
    ///
    /// # Errors
    /// What [`Admin::describe_quorum`] gave.
    pub fn quorum(&self) -> Result<&QuorumInfo, &Error> {
        self.quorum.as_ref()
    }

    /// The active controller, if it is known.
    pub fn controller(&self) -> Option<i32> {
        match &self.quorum {
            Ok(quorum) => Some(quorum.leader()),
            // Only under ZooKeeper does Metadata name the real controller, and not just any broker.
            Err(error) if error.kind() == ErrorKind::Unsupported => self.cluster.controller(),
            Err(_) => None,
        }
    }

    /// The voters that have not registered as brokers.
    pub fn unregistered_voters(&self) -> impl Iterator<Item = &VoterInfo> {
        let brokers = || self.cluster.brokers().iter().chain(&self.fenced);
        self.voters().iter().filter(move |voter| brokers().all(|it| it.id() != voter.id()))
    }

    pub(super) fn voters(&self) -> &[VoterInfo] {
        self.quorum.as_ref().map_or(&[], QuorumInfo::voters)
    }
}
