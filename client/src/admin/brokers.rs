//! The cluster and its brokers.

use std::time::Duration;

use tokio::time::Instant;

use super::Admin;
use crate::cluster::Broker;
use crate::{Endpoint, Result};

/// A cluster, as one of its brokers sees it.
#[derive(Clone, Debug)]
pub struct ClusterInfo {
    id: Option<String>,
    controller: Option<i32>,
    brokers: Vec<BrokerInfo>,
}

/// A live broker.
#[derive(Clone, Debug)]
pub struct BrokerInfo(Broker);

impl Admin {
    /// The cluster's id and its live brokers. Only one broker is asked, so this works even if the
    /// advertised addresses do not: see [`ping`](Self::ping).
    ///
    /// Cancelling it changes nothing.
    pub async fn describe_cluster(&self) -> Result<ClusterInfo> {
        let what = "describe the cluster".to_owned();
        let metadata = self.read(what, || self.client.refresh(&[])).await?;
        Ok(ClusterInfo {
            id: metadata.cluster_id.as_deref().map(str::to_owned),
            controller: metadata.controller,
            brokers: metadata.brokers.values().cloned().map(BrokerInfo).collect(),
        })
    }

    /// Connects anew to the address that a broker advertises, and gives the time until it has
    /// answered a request. Unlike other calls it makes one attempt only.
    ///
    /// Cancelling it changes nothing.
    pub async fn ping(&self, broker: i32) -> Result<Duration> {
        let started = Instant::now();
        let mut retry = self.retry(format!("reach broker {broker}"));
        let connected = retry.attempt(self.client.dedicated(broker)).await;
        connected.map(|_| started.elapsed()).map_err(|error| error.written(false))
    }
}

impl ClusterInfo {
    /// The id that the cluster was given when it was founded.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The broker that takes changes to topics. Apache Kafka names any one, which passes them on.
    pub fn controller(&self) -> Option<i32> {
        self.controller
    }

    /// The live brokers, by id.
    pub fn brokers(&self) -> &[BrokerInfo] {
        &self.brokers
    }
}

impl BrokerInfo {
    /// Its `node.id`.
    pub fn id(&self) -> i32 {
        self.0.id
    }

    /// The address that it advertises.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// Its `broker.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.0.rack.as_deref()
    }
}
